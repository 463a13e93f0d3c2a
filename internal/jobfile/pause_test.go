package jobfile

import (
	"testing"
	"time"

	"github.com/katacron/katacron/proto"
)

func TestOnlyAPromptRepeatByTheSameWriterMarksAPauseAsAFiles(t *testing.T) {
	start := time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	version := func(author string, second int, changes ...proto.FieldChange) proto.Version {
		at := start.Add(time.Duration(second) * time.Second)
		return proto.Version{Author: author, CreatedAt: at, Changes: changes}
	}
	createdOff := version("ci", 0, proto.FieldChange{Field: "definition.enabled", To: "false"})
	on := version("ci", 1, proto.FieldChange{Field: "definition.enabled", From: "false", To: "true"})
	off := version("dana", 2, proto.FieldChange{Field: "definition.enabled", From: "true", To: "false"})
	edit := version("dana", 3, proto.FieldChange{Field: "definition.overlap", From: `"allow"`, To: `"forbid"`})
	repeat := version("dana", 3)
	elsewhere := repeat
	elsewhere.Origin = newUID()
	for name, c := range map[string]struct {
		later  []proto.Version
		manual bool
	}{
		"never on":            {[]proto.Version{edit}, false},
		"repeated":            {[]proto.Version{on, off, repeat, edit}, false},
		"paused":              {[]proto.Version{on, off}, true},
		"edited and repeated": {[]proto.Version{on, off, edit, repeat}, true},
		"saved again later":   {[]proto.Version{on, off, version("dana", 60)}, true},
		"saved by another":    {[]proto.Version{on, off, version("ci", 3)}, true},
		"saved elsewhere":     {[]proto.Version{on, off, elsewhere}, true},
		"paused after a file": {[]proto.Version{on, off, repeat, on, off}, true},
	} {
		got := ManualPause(proto.History{Versions: append([]proto.Version{createdOff}, c.later...)})
		if (got != nil) != c.manual || got != nil && *got != (Pause{PauseKept, "dana", off.CreatedAt}) {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}
