package cron

import (
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/proto"
)

// Observe records a report of a run, attributed to at.Actor. A report that changes nothing is a
// replay, which emits no event whatever revision it expects.
func Observe(tx *fold.Tx, at Target, o proto.Observation) (run proto.Run, replayed bool, err error) {
	o.Actor = at.Actor
	next := proto.RunDocument{UID: at.UID, RunIdentity: o.RunIdentity, Evidence: o.UTC(), CreatedAt: tx.Now()}
	current, known := tx.Run(at.Project, at.UID)
	switch {
	case !known && tx.RunAnywhere(at.UID):
		return run, false, proto.Errorf(proto.CodeCronConflict,
			"run %s belongs to another project; a run's identity cannot change", at.UID)
	case !known && tx.WasPruned(at.Project, at.UID):
		return run, false, proto.Errorf(proto.CodeCronConflict,
			"run %s had finished, and was pruned by the project's retention", at.UID).
			WithHint("give each execution its own run UID")
	case !known && o.ExpectedRevision != 0:
		return run, false, proto.Errorf(proto.CodeCronConflict,
			"expected_revision: run %s is new, so it must be 0, not %d", at.UID, o.ExpectedRevision)
	case !known:
		if issue := o.IssueUID; !issue.IsZero() {
			if _, ok := tx.IssueHead(at.Project, issue); !ok {
				return run, false, proto.Errorf(proto.CodeValidation,
					"issue_uid: %s is not an issue in this project", issue)
			}
		}
	case current.RunIdentity != next.RunIdentity:
		field := current.Differs(next.RunIdentity)
		return run, false, proto.Errorf(proto.CodeCronConflict,
			"%s: run %s was recorded with another value, and a run's identity cannot change", field, at.UID).
			WithHint("give each execution its own run UID").
			WithData("current", tx.WithNames(at.Project, current))
	case current.UTC() == next.Evidence:
		return tx.WithNames(at.Project, current), true, nil
	case current.Revision != o.ExpectedRevision:
		return run, false, proto.Errorf(proto.CodeCronConflict,
			"expected_revision: run %s is at revision %d, not %d", at.UID, current.Revision, o.ExpectedRevision).
			WithData("current", tx.WithNames(at.Project, current))
	default:
		next.CreatedAt = current.CreatedAt
	}
	draft := fold.Draft{Project: at.Project, Type: proto.RunObserved, Actor: at.Actor, Payload: &next}
	if current.Status == proto.RunRunning && next.Status == proto.RunUnknown {
		// The outcome may be known elsewhere, if this daemon's home is a copy or was put back.
		draft.LowestClock, draft.BeatsUntil = true, current.UpdatedAt
	}
	if err := tx.Emit(draft); err != nil {
		return run, false, err
	}
	run, _ = tx.Run(at.Project, at.UID)
	return tx.WithNames(at.Project, run), false, nil
}
