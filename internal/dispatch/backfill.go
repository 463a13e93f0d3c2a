package dispatch

import (
	"cmp"
	"slices"

	"github.com/katacron/katacron/cron"
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/proto"
)

// A backfill is one trigger for each of its occurrences, all given in one commit. So it needs nobody to drive it,
// and goes on through whatever a trigger does.

// A list shows this many backfills.
const listedBackfills = 20

// StartBackfill triggers a job for the occurrences that a valid request selects.
func StartBackfill(tx *fold.Tx, at cron.Target, req *proto.BackfillRequest) (out proto.BackfillResponse, err error) {
	job, err := getRunnable(tx.View, at)
	if err := cmp.Or(err, checkHasAllRuns(tx.View, at.Project, "start a backfill")); err != nil {
		return out, err
	}
	uid := cmp.Or(req.UID, tx.NewUID())
	if known, ok := backfillOf(tx.View, at.Project, &job, uid); ok {
		return proto.BackfillResponse{Backfill: &known, Replayed: true}, nil
	}
	steps, plan, err := planBackfill(tx.View, at.Project, &job, req)
	out.Plan = plan
	if err != nil || req.DryRun || len(steps) == 0 {
		return out, err
	}
	if job.Definition.IsPausedAt(tx.Now()) {
		return out, proto.Errorf(proto.CodeCronConflict, "job %q is paused, so nothing would run", job.Name).
			WithHint("resume it first")
	}
	for _, step := range steps {
		step.UID = uid
		trigger := proto.Signal{JobUID: job.UID, ID: step.Key(), Backfill: &step}
		if _, err := emitSignal(tx, at, trigger.TriggerType(), &trigger); err != nil {
			return out, err
		}
	}
	out.Backfill = &proto.Backfill{
		UID: uid, JobUID: job.UID, CreatedAt: tx.Now(), State: proto.BackfillRunning,
		First: steps[0].Occurrence, Last: steps[len(steps)-1].Occurrence, Count: plan.Count, Waiting: plan.Count,
	}
	return out, nil
}

// forEachStep calls visit with the trigger of each of a backfill's occurrences that wanted selects, and its fates.
func forEachStep(
	v *fold.View, project proto.UID, job *proto.Job, backfill proto.UID,
	wanted func(*proto.BackfillStep) bool, visit func(*proto.Signal, []fate),
) {
	var reader *fateReader
	for step := range v.BackfillSteps(project, job.UID, backfill) {
		if !wanted(&step) {
			continue
		}
		trigger, _ := v.Signal(project, proto.TriggerUID(job.UID, step.Key()))
		if reader == nil {
			reader = newFateReader(v, project, job, trigger.CreatedAt)
		}
		visit(&trigger, reader.fatesOf(&trigger))
	}
}

func everyStep(*proto.BackfillStep) bool { return true }

func backfillOf(v *fold.View, project proto.UID, job *proto.Job, uid proto.UID) (proto.Backfill, bool) {
	b := proto.Backfill{UID: uid, JobUID: job.UID, State: proto.BackfillFinished}
	isCancelled := slices.Contains(v.CancelledBackfills(project, job.UID), uid)
	forEachStep(v, project, job, uid, everyStep, func(trigger *proto.Signal, fates []fate) {
		b.CreatedAt, b.Last = trigger.CreatedAt, trigger.Backfill.Occurrence
		b.First = cmp.Or(b.First, b.Last)
		asked := max(len(trigger.Backfill.Machines), len(fates), 1)
		b.Count += asked
		b.Skipped += asked - len(fates) // those machines no longer have the job
		for _, f := range fates {
			*counterOf(&b, &f, isCancelled)++
		}
	})
	if isCancelled {
		b.State = proto.BackfillCancelled
	} else if b.Waiting+b.Running > 0 {
		b.State = proto.BackfillRunning
	}
	return b, b.Count > 0
}

func counterOf(b *proto.Backfill, f *fate, isCancelled bool) *int {
	switch {
	case f.waits():
		return &b.Waiting
	case f.pruned:
		return &b.Pruned
	case !f.isHandled() && isCancelled:
		return &b.Cancelled
	case f.run == nil:
		return &b.Skipped
	}
	switch f.run.Status {
	case proto.RunRunning:
		return &b.Running
	case proto.RunSucceeded:
		return &b.Succeeded
	case proto.RunCancelled:
		return &b.Cancelled
	default:
		return &b.Failed
	}
}

// BackfillProgress says how far one of a job's backfills has got.
func BackfillProgress(v *fold.View, project proto.UID, job *proto.Job, uid proto.UID) (proto.BackfillProgress, error) {
	if err := checkHasAllRuns(v, project, "follow a backfill"); err != nil {
		return proto.BackfillProgress{}, err
	}
	backfill, ok := backfillOf(v, project, job, uid)
	if !ok {
		return proto.BackfillProgress{}, proto.Errorf(proto.CodeNotFound, "job %q has no backfill %s", job.Name, uid)
	}
	return proto.BackfillProgress{Backfill: backfill}, nil
}

// ListBackfills returns a job's latest backfills.
func ListBackfills(v *fold.View, project proto.UID, job *proto.Job) (list proto.BackfillList, err error) {
	if err := checkHasAllRuns(v, project, "list backfills"); err != nil {
		return list, err
	}
	for uid := range v.Backfills(project, job.UID) {
		backfill, _ := backfillOf(v, project, job, uid)
		if list.Backfills = append(list.Backfills, backfill); len(list.Backfills) == listedBackfills {
			break
		}
	}
	return list, nil
}

// RunningBackfill returns a job's latest backfill if that has not ended, and otherwise nil. A spoke cannot tell.
func RunningBackfill(v *fold.View, project proto.UID, job *proto.Job) *proto.Backfill {
	for uid := range v.Backfills(project, job.UID) {
		progress, err := BackfillProgress(v, project, job, uid)
		if err == nil && progress.Backfill.State == proto.BackfillRunning {
			return &progress.Backfill
		}
		break
	}
	return nil
}

// CancelBackfills cancels each of a job's backfills that goes on: what waits does not run, and what runs is ended.
func CancelBackfills(tx *fold.Tx, at cron.Target) (list proto.BackfillList, err error) {
	job, err := cron.Get[proto.JobDefinition](tx.View, at.Project, at.UID)
	if err := cmp.Or(err, checkHasAllRuns(tx.View, at.Project, "cancel a backfill")); err != nil {
		return list, err
	}
	for _, uid := range slices.Collect(tx.Backfills(at.Project, job.UID)) {
		signals := cancellationsOf(tx.View, at.Project, &job, uid)
		for _, s := range signals {
			event := proto.RunCancelRequested
			if s.RunUID.IsZero() {
				event = proto.JobBackfillCancelled
			}
			if _, err := emitSignal(tx, at, event, &s); err != nil {
				return list, err
			}
		}
		if len(signals) > 0 {
			backfill, _ := backfillOf(tx.View, at.Project, &job, uid)
			list.Backfills = append(list.Backfills, backfill)
		}
	}
	if len(list.Backfills) == 0 {
		return list, proto.Errorf(proto.CodeCronConflict, "job %q has no backfill that is going on", job.Name)
	}
	return list, nil
}

// cancellationsOf returns the signals that end a backfill, and none if it has ended. The backfill's own comes
// first, so that no runner starts the next occurrence when it ends a run.
func cancellationsOf(v *fold.View, project proto.UID, job *proto.Job, uid proto.UID) []proto.Signal {
	signals := []proto.Signal{{JobUID: job.UID, CancelledBackfill: uid}}
	goesOn := false
	forEachStep(v, project, job, uid, everyStep, func(_ *proto.Signal, fates []fate) {
		for _, f := range fates {
			isRunning := f.run != nil && f.run.Status == proto.RunRunning
			if goesOn = goesOn || isRunning || f.waits(); isRunning {
				signals = append(signals, proto.Signal{RunUID: f.run.UID})
			}
		}
	})
	if !goesOn {
		return nil
	}
	// A run has its lock a moment before it is reported.
	for lock := range ledgerOf(v).LocksOf(job.UID) {
		if lock.Run.BackfillUID == uid {
			signals = append(signals, proto.Signal{RunUID: lock.RunUID})
		}
	}
	return signals
}
