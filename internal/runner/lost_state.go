package runner

import (
	"context"
	"errors"
	"slices"

	"github.com/katacron/katacron/internal/dispatch/ledger"
	"github.com/katacron/katacron/internal/runner/outbox"
	"github.com/katacron/katacron/internal/runner/supervisor"
	"github.com/katacron/katacron/internal/table"
	"github.com/katacron/katacron/proto"
)

// A machine can lose its runner's state and keep its name, as a rebuilt container does. Its own
// ledger is then empty, and it would run or skip again what it has reported before. So it first
// asks its daemon how far it had got. It also ends the runs that were in flight when the state was
// lost, since nothing else would.

// mayPredateLedger reports whether an earlier state of this runner could have handled an occurrence.
func (t *task) mayPredateLedger(d *assignedJob, due proto.Due) bool {
	if d.usesSharedLedger() {
		return false
	}
	if due.Key != "" {
		return !due.At.After(d.TakenAt)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.progress.handledThrough.IsZero()
}

// recoverProgress puts what the daemon knows of this machine into the runner's own ledger. It
// reports whether the task must plan again or wait, rather than go on with the occurrence.
func (t *task) recoverProgress(d *assignedJob, due proto.Due) (s planResult, interrupted bool) {
	if !t.mayPredateLedger(d, due) {
		return s, false
	}
	known, err := t.p.askForProgress(d.Job.UID, due.Key)
	if outbox.Unavailable(err) && !due.At.After(d.TakenAt) {
		return t.retryAfterError(d, due, err, false), true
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
	return planResult{replan: true}, true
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
