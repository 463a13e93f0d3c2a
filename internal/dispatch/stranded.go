package dispatch

import (
	"iter"
	"slices"
	"time"

	"github.com/katacron/katacron/cron"
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/proto"
)

// StrandedTriggers is the agenda work that ends the triggers which no machine is going to run. Left waiting, those of
// chains and backfills would run whenever another machine joined or the job was restored, long after an operator
// had seen them end and made up for them.
type StrandedTriggers struct{}

// One commit skips at most this many.
const maxStrandedAtOnce = 1000

// All implements agenda.Work.
func (StrandedTriggers) All(v *fold.View, project proto.UID) iter.Seq[proto.UID] {
	return v.JobsWithPendingTriggers(project)
}

// MayAdvanceDue implements agenda.Work.
func (StrandedTriggers) MayAdvanceDue(change fold.Change) bool {
	isMachines := change.Type == proto.OccurrenceSkipped && change.Actor != proto.SystemActor
	return isMachines || change.Type == proto.JobUpdated || change.Type == proto.JobDeleted ||
		change.Type == proto.MachineConfigured
}

// Affected implements agenda.Work. The subject is a job, or a machine that may have been the last that could run one.
func (s StrandedTriggers) Affected(v *fold.View, project, subject proto.UID) iter.Seq[proto.UID] {
	if _, isJob := fold.Definition[proto.JobDefinition](v, project, subject); isJob {
		return slices.Values([]proto.UID{subject})
	}
	return s.All(v, project)
}

// Due implements agenda.Work.
func (StrandedTriggers) Due(v *fold.View, project, uid proto.UID) (time.Time, error) {
	job, _ := fold.Definition[proto.JobDefinition](v, project, uid)
	if len(findStranded(v, project, &job)) == 0 {
		return time.Time{}, nil
	}
	return v.Now(), nil
}

// Do implements agenda.Work.
func (StrandedTriggers) Do(tx *fold.Tx, project, uid proto.UID) (int, error) {
	job, _ := fold.Definition[proto.JobDefinition](tx.View, project, uid)
	stranded := findStranded(tx.View, project, &job)
	for _, s := range stranded {
		var err error
		if step := s.trigger.Backfill; step != nil && job.Deleted() {
			at := cron.Target{Project: project, UID: uid, Actor: proto.SystemActor}
			cancellation := &proto.Signal{JobUID: uid, CancelledBackfill: step.UID}
			_, err = emitSignal(tx, at, proto.JobBackfillCancelled, cancellation)
		} else {
			err = skipTrigger(tx, project, &job, &s.trigger, s.why)
		}
		if err != nil {
			return 0, err
		}
	}
	return len(stranded), nil
}

type strandedTrigger struct {
	trigger proto.Signal
	why     string
}

func findStranded(v *fold.View, project proto.UID, job *proto.Job) (stranded []strandedTrigger) {
	if !v.IsActiveOwner(project) {
		return nil
	}
	var waiting []proto.Signal
	for trigger := range v.PendingTriggers(project, job.UID) {
		if !handled(v, project, job.UID, trigger.Due()) {
			waiting = append(waiting, trigger)
		}
	}
	if len(waiting) == 0 {
		return nil
	}
	slices.SortFunc(waiting, func(a, b proto.Signal) int { return a.CreatedAt.Compare(b.CreatedAt) })
	reader := newFateReader(v, project, job, waiting[0].CreatedAt)
	for _, trigger := range waiting {
		var why string
		switch skip := reader.skippedByAll(&trigger); {
		case trigger.CreatedAt.Before(reader.placedAt):
			why = proto.SkipDetailChanged
		case trigger.After == nil && trigger.Backfill == nil:
			continue // one that was given by hand waits for another machine, and for the job to be restored
		case job.Deleted():
			why = proto.SkipDetailDeleted
		case skip != nil:
			why = "none of the job's machines could start it (" + string(skip.Reason) + ")"
		default:
			continue
		}
		if stranded = append(stranded, strandedTrigger{trigger, why}); len(stranded) == maxStrandedAtOnce {
			break
		}
	}
	return stranded
}
