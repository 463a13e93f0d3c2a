package runner

import (
	"cmp"
	"strings"
	"time"

	"github.com/katacron/katacron/internal/dispatch/ledger"
	"github.com/katacron/katacron/internal/runner/clock"
	"github.com/katacron/katacron/internal/runner/outbox"
	"github.com/katacron/katacron/internal/runner/supervisor"
	"github.com/katacron/katacron/proto"
)

// This file takes an occurrence from being due to being fired, skipped or left waiting.

const (
	firstRetry   = 100 * time.Millisecond
	longestRetry = 3 * time.Second
)

func (t *task) executePlan(d *assignedJob, p plan) planResult {
	var due proto.Due
	switch {
	case p.skip != nil:
		due = proto.Due{At: p.skip.First, Key: p.skip.Key}
	case p.due != nil:
		due = *p.due
	default:
		return planResult{wake: p.wake}
	}
	if due.Key != "" && t.handledLocally(d, due) {
		t.markHandled(time.Time{}, due.Key)
		return planResult{replan: true}
	}
	if p.skip != nil {
		return t.skipEverywhere(d, p.skip)
	}
	if h := t.p.r.findBlocker(d, due, t.p.r.now()); h != nil {
		return t.waitOrSkip(d, due, h)
	}
	return t.startRun(d, due)
}

// askLedger does an operation on the ledger that decides for the job.
func (p *project) askLedger(d *assignedJob, op *proto.ClaimOp) (proto.ClaimResult, error) {
	op.JobUID, op.DefinitionEventUID = d.Job.UID, cmp.Or(op.DefinitionEventUID, d.Job.DefinitionEventUID)
	if d.usesSharedLedger() {
		return p.claims.do(op)
	}
	return p.r.askOwnLedger(d, op, nil)
}

// askOwnLedger does an operation on the runner's own ledger and, if that succeeds, also in the same commit.
func (r *Runner) askOwnLedger(d *assignedJob, op *proto.ClaimOp, also func(ledger.Ledger)) (result proto.ClaimResult, err error) {
	op.JobUID, op.DefinitionEventUID = d.Job.UID, d.Job.DefinitionEventUID
	err = r.update(func(b ledger.Ledger) {
		if result = b.Apply(d.ProjectUID, &d.Job, r.actor, op); result.Verdict == proto.VerdictDone && also != nil {
			also(b)
		}
	})
	return result, err
}

// retryLater leaves an occurrence waiting, with pauses that grow.
func (t *task) retryLater(due proto.Due, reason proto.FireSkipReason, detail string) planResult {
	if t.retryPauses == nil {
		t.retryPauses = clock.DoublingPauses(firstRetry, longestRetry)
	}
	pause := t.retryPauses.NextBackOff()
	return planResult{waiting: &Wait{Due: t.waitingSince(due, reason), Reason: reason, Detail: detail}, wake: t.p.r.now().Add(pause)}
}

// waitingSince keeps the first occurrence that a reason held, for as long as the reason stays.
func (t *task) waitingSince(due proto.Due, reason proto.FireSkipReason) proto.Due {
	t.mu.Lock()
	defer t.mu.Unlock()
	if w := t.progress.waiting; w != nil && w.Reason == reason && w.Due.Key == due.Key {
		return w.Due
	}
	return due
}

func (t *task) retryAfterError(d *assignedJob, due proto.Due, err error, local bool) planResult {
	if t.retryPauses == nil {
		t.p.logger.Debug("an occurrence waits", "job", d.Job.Name, "error", err)
	}
	if local {
		return t.retryLater(due, proto.DispatchStartFailed, "the runner cannot write its state: "+clipDetail(supervisor.Pathless(err)))
	}
	return t.retryLater(due, proto.HubUnreachable, clipDetail(err.Error()))
}

// applyVerdict acts on every verdict that does not grant a fire.
func (t *task) applyVerdict(d *assignedJob, due proto.Due, result *proto.ClaimResult) planResult {
	switch result.Verdict {
	case proto.VerdictDone, proto.VerdictTaken, proto.VerdictForbidden:
		t.retryPauses = nil
		t.markHandled(result.Through, due.Key)
		return planResult{replan: true}
	case proto.VerdictFenced:
		if due.Key != "" {
			return t.skipEverywhere(d, skipOne(due, proto.MissedDeadline, detailPastGrace))
		}
		t.mu.Lock()
		defer t.mu.Unlock()
		t.progress.fence = result.Fence
		return planResult{replan: true}
	case proto.VerdictBusy:
		return t.retryLater(due, proto.ConcurrencyForbidden, "it waits for an earlier fire to end")
	case proto.VerdictEarly:
		return t.retryLater(due, proto.MissedDeadline, "this runner's clock is ahead of the hub's")
	default:
		if err := t.p.refreshJob(d.Job.UID); err == nil && t.currentJob() != d {
			return planResult{replan: true}
		}
		return t.retryLater(due, proto.HubUnreachable, "the hub has another version of the job than this runner's daemon")
	}
}

func (t *task) skipEverywhere(d *assignedJob, skip *proto.FireSkip) planResult {
	due := proto.Due{At: skip.First, Key: skip.Key}
	result, err := t.p.askLedger(d, &proto.ClaimOp{Kind: proto.OpSkip, Skip: skip})
	if err != nil {
		return t.retryAfterError(d, due, err, !d.usesSharedLedger())
	}
	if result.Verdict == proto.VerdictDone {
		t.logSkip(d, skip)
	}
	return t.applyVerdict(d, due, &result)
}

func (t *task) logSkip(d *assignedJob, skip *proto.FireSkip) {
	t.p.logger.Info("skipped", "job", d.Job.Name, "occurrence", proto.Due{At: skip.Last, Key: skip.Key}.String(), "count", skip.Count, "reason", skip.Reason, "detail", skip.Detail)
}

// skipLocally passes over occurrences on this runner alone. The hub is told too, if it can be.
func (t *task) skipLocally(d *assignedJob, skip *proto.FireSkip) planResult {
	due := proto.Due{At: skip.First, Key: skip.Key}
	if d.usesSharedLedger() {
		note := *skip
		note.Runner = t.p.r.cfg.Label
		if result, err := t.p.askLedger(d, &proto.ClaimOp{Kind: proto.OpSkip, Skip: &note}); err == nil && result.Verdict == proto.VerdictTaken {
			return t.applyVerdict(d, due, &result)
		}
	}
	result, err := t.p.r.askOwnLedger(d, &proto.ClaimOp{Kind: proto.OpSkip, Skip: skip}, func(b ledger.Ledger) {
		if skip.Reason == proto.BudgetExceeded {
			keepHint(b, d, skip)
		}
	})
	if err != nil {
		return t.retryAfterError(d, due, err, true)
	}
	t.logSkip(d, skip)
	return t.applyVerdict(d, due, &result)
}

func (t *task) waitOrSkip(d *assignedJob, due proto.Due, h *blocker) planResult {
	if h.waits {
		return t.wait(d, due, h)
	}
	// A skip is for good, and the event that says that the issue is ready may be on its way.
	if h.reason == proto.NotReady {
		if s, current := t.confirmJobCurrent(d, due); !current {
			return s
		}
	}
	skip := skipOne(due, h.reason, h.detail)
	if h.skipsOverdue && due.Key == "" {
		skip = cmp.Or(d.skipSpan(due.At.Add(-time.Nanosecond), t.p.r.now().Add(-jitterOf(&d.Job, t.p.r.cfg.Label)), h.reason, h.detail), skip)
	}
	if h.everywhere {
		return t.skipEverywhere(d, skip)
	}
	return t.skipLocally(d, skip)
}

// wait leaves an occurrence due until the task is woken, or until it is too late.
func (t *task) wait(d *assignedJob, due proto.Due, h *blocker) planResult {
	// Another runner may have dealt with it, perhaps long ago.
	if d.usesSharedLedger() && t.peeked != due {
		result, err := t.p.askLedger(d, &proto.ClaimOp{Kind: proto.OpPeek, Due: due})
		if err == nil && result.Verdict == proto.VerdictTaken {
			return t.applyVerdict(d, due, &result)
		}
		t.peeked = due
	}
	return t.waitUntilLate(d, due, h)
}

func (t *task) waitUntilLate(d *assignedJob, due proto.Due, h *blocker) planResult {
	s := planResult{waiting: &Wait{Due: t.waitingSince(due, h.reason), Reason: h.reason, Detail: h.detail}, wake: h.until}
	if deadline := d.deadline(due, jitterOf(&d.Job, t.p.r.cfg.Label)); !deadline.IsZero() && (h.until.IsZero() || deadline.Before(h.until)) {
		s.wake = deadline.Add(time.Millisecond)
	}
	return s
}

// handleNoSlot is what becomes of an occurrence when there is no slot.
func (t *task) handleNoSlot(d *assignedJob, due proto.Due, queues bool) planResult {
	h := &blocker{reason: proto.DispatchCapReached, detail: "the runner has as many fires in flight as max_concurrent allows", waits: queues}
	if t.unconfirmedClaim != nil {
		return t.handleNoSlotUnconfirmed(d, h)
	}
	if since := t.inFlightSince(); d.forbidsOverlap() && !since.IsZero() {
		if ledger.Queues(&d.Job.Definition, due, since) {
			return t.wait(d, due, &blocker{reason: proto.ConcurrencyForbidden, detail: "it waits for an earlier fire to end"})
		}
		return t.skipEverywhere(d, new(ledger.Overlapped(due)))
	}
	s := t.waitOrSkip(d, due, h)
	s.queued = queues
	return s
}

func (t *task) startRun(d *assignedJob, due proto.Due) planResult {
	r := t.p.r
	release := func() {}
	if !d.notifies() {
		// A scheduled function is skipped, never queued.
		if queues := d.function() == nil || isManual(due); !r.slots.take(t, queues) {
			return t.handleNoSlot(d, due, queues)
		}
		release = r.slots.release
	}
	s, started := t.claimAndStart(d, due, release)
	if !started {
		release()
	}
	return s
}

// confirmJobCurrent reports whether d is still how the job stands. The owner compares the job's version as it answers.
// All else must be read anew, but by a runner that fires for itself and whose daemon is the hub that is away.
func (t *task) confirmJobCurrent(d *assignedJob, due proto.Due) (s planResult, current bool) {
	if d.usesSharedLedger() && len(d.dependencies()) == 0 {
		return planResult{}, true
	}
	if err := t.p.refreshJob(d.Job.UID); err != nil && (d.usesSharedLedger() || d.Role != proto.RoleHub || !outbox.Unavailable(err)) {
		return t.retryAfterError(d, due, err, false), false
	}
	return planResult{replan: true}, t.currentJob() == d
}

func (t *task) claimAndStart(d *assignedJob, due proto.Due, release func()) (s planResult, started bool) {
	if s, current := t.confirmJobCurrent(d, due); !current {
		return s, false
	}
	op := cmp.Or(t.unconfirmedClaim, t.p.r.newClaim(d, due))
	run, err := t.p.newRun(d, op)
	if err != nil && t.unconfirmedClaim != nil {
		return t.releaseUnconfirmedClaim(d, proto.DispatchStartFailed, err.Error()), false
	} else if err != nil {
		return t.waitOrSkip(d, due, &blocker{reason: proto.DispatchStartFailed, detail: clipDetail(err.Error())}), false
	}
	sent := t.p.r.clock.Now()
	result, err := t.p.askLedger(d, op)
	if t.unconfirmedClaim = nil; err != nil {
		if d.usesSharedLedger() {
			t.unconfirmedClaim = op
		}
		return t.retryAfterError(d, due, err, !d.usesSharedLedger()), false
	}
	if result.Verdict == proto.VerdictForbidden {
		t.logSkip(d, new(ledger.Overlapped(due)))
	}
	if started = result.Verdict == proto.VerdictDone; started {
		land := t.markInFlight(op.RunUID, t.p.r.now())
		t.p.r.runs.Go(func() {
			defer land()
			run.execute(sent, result.Cursor, release)
		})
	}
	return t.applyVerdict(d, due, &result), started
}

// clipDetail bounds text that goes into a claim.
func clipDetail(s string) string { return strings.ToValidUTF8(s[:min(len(s), 1000)], "") }
