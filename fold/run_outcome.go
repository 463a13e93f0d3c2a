package fold

import (
	"encoding/binary"
	"iter"
	"slices"
	"time"

	"github.com/katacron/katacron/proto"
)

// A job's list of runs holds each one's status and start, so that a day of them can be drawn without reading any. The
// runs themselves lie all over the file.

// storedStatuses gives each status the byte that stands for it.
var storedStatuses = []proto.RunStatus{
	proto.RunRunning, proto.RunSucceeded, proto.RunFailed, proto.RunCancelled, proto.RunUnknown,
}

// outcomeAt is where the outcome starts in an entry's value: the status, and then how many milliseconds before its
// creation the run started.
const outcomeAt = labelHashAt + shortHashSize

func appendOutcome(value []byte, row pointer, run *proto.RunDocument) []byte {
	var startedBefore int64
	if !run.StartedAt.IsZero() {
		startedBefore = row.Created - run.StartedAt.UnixMilli()
	}
	value = append(value, byte(slices.Index(storedStatuses, run.Status)))
	return binary.AppendVarint(value, startedBefore)
}

// RunOutcome is what a job's list holds of a run.
type RunOutcome struct {
	UID    proto.UID
	Status proto.RunStatus
	// StartedAt is CreatedAt if the run has not said when it started.
	CreatedAt, StartedAt time.Time
}

// RunOutcomes yields those of a job's runs, in the order of Runs and at a fraction of its cost.
func (v *View) RunOutcomes(project, job proto.UID) iter.Seq[RunOutcome] {
	return func(yield func(RunOutcome) bool) {
		for key, value := range v.tx.Descend(runListsTable, pair(project, job), nil) {
			startedBefore, size := binary.Varint(value[min(outcomeAt+1, len(value)):])
			if size <= 0 || int(value[outcomeAt]) >= len(storedStatuses) {
				v.damaged("the outcome of run %s cannot be read", lastUID(key))
				return
			}
			o := RunOutcome{UID: lastUID(key), Status: storedStatuses[value[outcomeAt]], CreatedAt: keyTime(key)}
			o.StartedAt = time.UnixMilli(o.CreatedAt.UnixMilli() - startedBefore).UTC()
			if !yield(o) {
				return
			}
		}
	}
}
