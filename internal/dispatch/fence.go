package dispatch

import (
	"slices"
	"time"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/table"
	"github.com/katacron/katacron/proto"
)

var fencesTable = table.Named[time.Time]("ledger.fences") // by project

func fenceOf(v *fold.View, project proto.UID) time.Time {
	at, _ := fencesTable.Get(v.Side(), project[:])
	return at
}

// fenceFor returns the fence as it applies to a job. One that was set by a clock which ran ahead would stop
// the job until then, so it follows the rule for a clock that is set back.
func fenceFor(v *fold.View, project proto.UID, job *proto.Job) time.Time {
	fence, setBackTo := fenceOf(v, project), v.SteadySince()
	if step, setBack := v.ClockSetBack(); setBack && fence.After(step.To) {
		setBackTo = step.To
	} else if !v.IsAhead(fence) {
		return fence
	}
	occurrences, _ := job.Definition.Trigger.Cadence(job.CreatedAt) // nil in a zone that is missing here
	if occurrences != nil && !occurrences.RepeatsAfterSetBack(fence.Sub(setBackTo)) {
		return fence
	}
	return setBackTo
}

// Fence is for an owner that has lost the record of a project's claims. It will grant nothing that
// was due up to the given time, and will record what the log does not account for as a gap.
func Fence(tx *fold.Tx, project proto.UID, at time.Time) {
	raiseFence(tx, project, at)
	// A gap starts where the log ends now. Runs that spokes hand back later may leave holes between them.
	l := ledgerOf(tx.View)
	for _, uid := range slices.Collect(tx.JobUIDs(project)) {
		job, _ := fold.Definition[proto.JobDefinition](tx.View, project, uid)
		if everClaimable(tx.View, project, &job) {
			l.MarkHandled(uid, proto.Due{At: handledThrough(tx.View, project, &job)})
		}
	}
}

func raiseFence(tx *fold.Tx, project proto.UID, at time.Time) {
	if at.After(fenceOf(tx.View, project)) {
		fencesTable.Put(tx.Side(), project[:], new(at.UTC()))
	}
}

// Merge moves the fence and the cursors of a project to the one that it was merged into. Claims are
// stored by job, so they need no moving.
func Merge(tx *fold.Tx, source, target proto.UID) {
	raiseFence(tx, target, fenceOf(tx.View, source))
	ledgerOf(tx.View).MoveCursors(source, target)
}
