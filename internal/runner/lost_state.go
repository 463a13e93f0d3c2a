package runner

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/katacron/katacron/internal/dispatch/ledger"
	"github.com/katacron/katacron/internal/instant"
	"github.com/katacron/katacron/internal/runner/outbox"
	"github.com/katacron/katacron/internal/runner/supervisor"
	"github.com/katacron/katacron/internal/table"
	"github.com/katacron/katacron/proto"
)

// A machine can lose its runner's state and keep its name, as a rebuilt container does, or be put back with an
// older state. Its own ledger would then run or skip again what it has reported before. So it first asks its
// daemon how far it had got. It also ends the runs that were in flight when the state was lost, since nothing
// else would.

// startedAt returns when this runner started, by its daemon's clock. Its ledger is right about all that came later.
func (r *Runner) startedAt() time.Time { return r.now().Add(r.openedAt.Sub(r.clock.Now())) }

// mayPredateLedger reports whether another state of this runner could have handled an occurrence.
func (t *task) mayPredateLedger(d *assignedJob, due proto.Due) bool {
	if d.usesSharedLedger() {
		return false
	}
	// While this runner did not have the job, a copy of its machine may have had it.
	isOld := !due.At.After(instant.Latest(t.p.r.startedAt(), d.TakenAt))
	if due.Key != "" {
		return isOld
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.progress.handledThrough.IsZero() || isOld && !t.progressKnownAsOf.Equal(d.TakenAt)
}

// recoverProgress puts what the daemon knows of this machine into the runner's own ledger. It
// reports whether the task must plan again or wait, rather than go on with the occurrence.
func (t *task) recoverProgress(d *assignedJob, due proto.Due) (s planResult, interrupted bool) {
	if !t.mayPredateLedger(d, due) {
		return s, false
	}
	known, err := t.p.askForProgress(d.Job.UID, due.Key)
	if outbox.Unavailable(err) && (!due.At.After(d.TakenAt) || !t.p.goesOnDespite(d, err)) {
		return t.retryAfterError(d, due, err, false), true
	}
	if !known.RestoredAt.IsZero() {
		t.unrecordedUntil = instant.Earliest(known.RestoredAt, t.p.r.startedAt())
	}
	var handled proto.Due
	switch {
	case due.Key != "" && known.KeyHandled:
		handled.Key = due.Key
	case due.Key == "" && !known.Through.IsZero():
		handled.At = known.Through
	default:
		return s, false
	}
	if err := t.p.r.update(func(b ledger.Ledger) { b.MarkHandled(d.Job.UID, handled) }); err != nil {
		return t.retryAfterError(d, due, err, true), true
	}
	t.markHandled(handled.At, handled.Key)
	if due.Key == "" {
		t.progressKnownAsOf = d.TakenAt
	}
	return planResult{replan: true}, true
}

// gapAt returns the skip of an occurrence that may have run although neither the runner nor its daemon knows of
// that, since both may have been restored. It returns nil for any other occurrence.
func (t *task) gapAt(d *assignedJob, due proto.Due) *proto.FireSkip {
	if d.usesSharedLedger() || due.At.After(t.unrecordedUntil) {
		return nil
	}
	gap := gapOf(due)
	if due.Key == "" {
		gap = cmp.Or(d.skipSpan(due.At.Add(-time.Nanosecond), t.unrecordedUntil, gap.Reason, gap.Detail), gap)
	}
	gap.MayHaveRun = true
	return gap
}

func gapOf(due proto.Due) *proto.FireSkip {
	gap := skipOne(due, proto.MissedDeadline, proto.SkipDetailRestored)
	gap.MayHaveRun = true
	return gap
}

func (p *project) askForProgress(job proto.UID, key string) (proto.MachineProgress, error) {
	r := p.r
	api, err := p.api()
	if err != nil {
		return proto.MachineProgress{}, err
	}
	ctx, cancel := context.WithTimeout(r.apiCtx, requestTimeout)
	defer cancel()
	progress, err := api.MachineProgress(ctx, job, proto.Machine{Actor: r.actor, Label: r.config().Label}, key)
	return progress, timeoutAsUnavailable(err)
}

// uncheckedJobsTable holds, by job, each newly taken job on each until the runner has looked for its lost runs.
var uncheckedJobsTable = table.Named[uncheckedJob]("runner.unchecked")

type uncheckedJob struct {
	Project proto.UID `json:"project"`
	Job     proto.UID `json:"job"`
}

// uncheckedJobQueue lets the outbox keep trying for as long as the daemon is away.
func (r *Runner) uncheckedJobQueue() outbox.Queue {
	return outbox.PagedQueue[uncheckedJob]{
		ReadPage: pageReader(r, uncheckedJobsTable, func(row *uncheckedJob) []byte { return row.Job[:] }),
		Deliver:  r.endLostRuns,
	}
}

var errLostRunGoesOn = errors.New("a run that was in flight when the runner's state was lost still has processes")

// hasRunOfLostState reports whether a job placed on each has a run on this machine that the runner's own ledger
// knows nothing of. If the daemon cannot say, the job goes on.
func (t *task) hasRunOfLostState(d *assignedJob) bool {
	r, unchecked := t.p.r, false
	_ = r.view(func(b ledger.Ledger) { _, unchecked = uncheckedJobsTable.Get(b.Tx, d.Job.UID[:]) })
	if !unchecked || d.usesSharedLedger() || !d.Job.Definition.StartsProcesses() {
		return false
	}
	known, _ := t.p.askForProgress(d.Job.UID, "")
	return slices.ContainsFunc(slices.DeleteFunc(known.Running, r.hasRun), supervisor.HasProcesses)
}

// endLostRuns reports as unknown the job's runs that the daemon has as running on this machine, but this runner does
// not. If such a run is alive after all, its outcome still replaces that.
func (r *Runner) endLostRuns(row *uncheckedJob) error {
	r.deliverySlots <- struct{}{}
	defer func() { <-r.deliverySlots }()
	p := r.project(row.Project)
	known, err := p.askForProgress(row.Job, "")
	if err != nil && proto.AsError(err).Code != proto.CodeNotFound {
		return err
	}
	for _, run := range slices.DeleteFunc(known.Running, r.hasRun) {
		if supervisor.HasProcesses(run) {
			return errLostRunGoesOn
		}
		if err := p.reportLost(run); err != nil {
			return timeoutAsUnavailable(err)
		}
	}
	return r.update(func(b ledger.Ledger) { uncheckedJobsTable.Delete(b.Tx, row.Job[:]) })
}

func (p *project) reportLost(uid proto.UID) error {
	api, err := p.api()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(p.r.apiCtx, requestTimeout)
	defer cancel()
	found, err := api.Run(ctx, uid)
	if err != nil {
		return err
	}
	// Without a revision, Send first learns what the daemon holds, and leaves an outcome alone.
	report := outbox.Report{UID: uid, Identity: found.Run.RunIdentity, Evidence: found.Run.Evidence}
	markLost(&report.Evidence)
	return report.Send(ctx, api)
}
