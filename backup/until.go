package backup

import (
	"math"
	"time"

	"github.com/katacron/katacron/eventlog"
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/proto"
)

// pastLog is a log as it stood at some instant.
type pastLog struct {
	// last is the ID of the last event that it had taken in.
	last int64
	// A merge moves a project's earlier events too. mergedInto holds the merges that had been made by then,
	// and mergedLater the projects that were merged afterwards.
	mergedInto  map[proto.UID]proto.UID
	mergedLater map[proto.UID]bool
}

// logAt returns the whole log for the zero instant.
func logAt(v *fold.View, instant time.Time) (pastLog, error) {
	past := pastLog{mergedInto: map[proto.UID]proto.UID{}, mergedLater: map[proto.UID]bool{}}
	if instant.IsZero() {
		past.last = math.MaxInt64
		return past, nil
	}
	var merges []proto.Event
	for r := range v.Records(0) {
		if r.ReceivedMS <= instant.UnixMilli() {
			past.last = r.Seq
		}
		if v.Envelope(r).Type == proto.ProjectMerged {
			merges = append(merges, v.Event(r))
		}
	}
	if past.last == 0 {
		return past, proto.Errorf(proto.CodeValidation,
			"--until: the daemon had no event yet at %s", instant.UTC().Format(time.RFC3339))
	}
	for _, event := range merges {
		var merge proto.ProjectMerge
		_ = proto.Decode(event.Payload, &merge) // the fold has read it
		if event.ID <= past.last {
			past.mergedInto[merge.SourceUID] = event.ProjectUID
		} else {
			past.mergedLater[merge.SourceUID] = true
		}
	}
	return past, nil
}

// projectOf returns the project that held an event, given the one that it was written in.
func (p pastLog) projectOf(r eventlog.Record, writtenIn proto.UID) proto.UID {
	project := writtenIn
	// The count bounds a chain of merges that an altered file has made a ring.
	for range len(p.mergedInto) {
		if target, merged := p.mergedInto[project]; merged {
			project = target
		}
	}
	if p.mergedLater[project] {
		return project
	}
	return r.Stream
}
