package jobfile

import (
	"testing"
	"time"

	"github.com/katacron/katacron/proto"
)

func TestTheLatestVersionThatSwitchedAJobOffDecidesWhoPausedIt(t *testing.T) {
	start := time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	version := func(author string, second int, changes ...proto.FieldChange) proto.Version {
		at := start.Add(time.Duration(second) * time.Second)
		return proto.Version{Author: author, CreatedAt: at, Changes: changes}
	}
	createdOff := version("ci", 0, proto.FieldChange{Field: "definition.enabled", To: "false"})
	on := version("ci", 1, proto.FieldChange{Field: "definition.enabled", From: "false", To: "true"})
	off := version("dana", 2, proto.FieldChange{Field: "definition.enabled", From: "true", To: "false"})
	edit := version("dana", 3, proto.FieldChange{Field: "definition.overlap", From: `"allow"`, To: `"forbid"`})
	byFile := off
	byFile.PausedByFile = true
	for name, c := range map[string]struct {
		later  []proto.Version
		manual bool
	}{
		"never on":                  {[]proto.Version{edit}, false},
		"by a file":                 {[]proto.Version{on, byFile, edit}, false},
		"by a file, after a person": {[]proto.Version{on, off, on, byFile}, false},
		"by a person":               {[]proto.Version{on, off, edit}, true},
		"by a person, after a file": {[]proto.Version{on, byFile, on, off}, true},
	} {
		got := ManualPause(proto.History{Versions: append([]proto.Version{createdOff}, c.later...)})
		if (got != nil) != c.manual || got != nil && *got != (Pause{Reason: PauseKept, By: "dana", At: off.CreatedAt}) {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}
