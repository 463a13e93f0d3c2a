package runner

import (
	"context"

	"github.com/katacron/katacron/internal/dispatch/ledger"
	"github.com/katacron/katacron/internal/runner/outbox"
	"github.com/katacron/katacron/proto"
)

// A machine can lose its runner's state and keep its name, as a rebuilt container does. Its own
// ledger is then empty, and it would run or skip again what it has reported before. So it first
// asks its daemon how far it had got.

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
	known, err := t.askForProgress(d, due.Key)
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

func (t *task) askForProgress(d *assignedJob, key string) (proto.MachineProgress, error) {
	r := t.p.r
	api, err := t.p.api()
	if err != nil {
		return proto.MachineProgress{}, err
	}
	ctx, cancel := context.WithTimeout(r.apiCtx, requestTimeout)
	defer cancel()
	progress, err := api.MachineProgress(ctx, d.Job.UID, proto.Machine{Actor: r.actor, Label: r.cfg.Label}, key)
	return progress, timeoutAsUnavailable(err)
}
