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
	firstRetry = 100 * time.Millisecond
	lastRetry  = 3 * time.Second
)

func (t *task) pursue(d *duty, p plan) step {
	var due proto.Due
	switch {
	case p.skip != nil:
		due = proto.Due{At: p.skip.First, Key: p.skip.Key}
	case p.due != nil:
		due = *p.due
	default:
		return step{wake: p.wake}
	}
	if due.Key != "" && t.doneHere(d, due) {
		t.dealtWith(time.Time{}, due.Key)
		return step{moved: true}
	}
	if p.skip != nil {
		return t.skipForAll(d, p.skip)
	}
	if h := t.p.r.gate(d, due, t.p.r.now()); h != nil {
		return t.held(d, due, h)
	}
	return t.fire(d, due)
}

// ask does an operation on the ledger that decides for the job.
func (p *project) ask(d *duty, op *proto.ClaimOp) (proto.ClaimResult, error) {
	op.JobUID, op.DefinitionEventUID = d.Job.UID, cmp.Or(op.DefinitionEventUID, d.Job.DefinitionEventUID)
	if d.shared() {
		return p.claims.do(op)
	}
	return p.r.askOwn(d, op, nil)
}

// askOwn does an operation on the runner's own ledger and, if that succeeds, also in the same commit.
func (r *Runner) askOwn(d *duty, op *proto.ClaimOp, also func(ledger.Ledger)) (result proto.ClaimResult, err error) {
	op.JobUID, op.DefinitionEventUID = d.Job.UID, d.Job.DefinitionEventUID
	err = r.update(func(b ledger.Ledger) {
		if result = b.Apply(d.ProjectUID, &d.Job, r.actor, op); result.Verdict == proto.VerdictDone && also != nil {
			also(b)
		}
	})
	return result, err
}

// retry leaves an occurrence waiting, with pauses that grow.
func (t *task) retry(due proto.Due, reason proto.FireSkipReason, detail string) step {
	if t.retryPauses == nil {
		t.retryPauses = clock.DoublingPauses(firstRetry, lastRetry)
	}
	pause := t.retryPauses.NextBackOff()
	return step{waiting: &Wait{Due: t.waitingSince(due, reason), Reason: reason, Detail: detail}, wake: t.p.r.now().Add(pause)}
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

func (t *task) failed(d *duty, due proto.Due, err error, local bool) step {
	if t.retryPauses == nil {
		t.p.logger.Debug("an occurrence waits", "job", d.Job.Name, "error", err)
	}
	if local {
		return t.retry(due, proto.DispatchStartFailed, "the runner cannot write its state: "+clip(supervisor.Pathless(err)))
	}
	return t.retry(due, proto.HubUnreachable, clip(err.Error()))
}

// answered acts on every verdict that does not grant a fire.
func (t *task) answered(d *duty, due proto.Due, result *proto.ClaimResult) step {
	switch result.Verdict {
	case proto.VerdictDone, proto.VerdictTaken, proto.VerdictForbidden:
		t.retryPauses = nil
		t.dealtWith(result.Through, due.Key)
		return step{moved: true}
	case proto.VerdictFenced:
		if due.Key != "" {
			return t.skipForAll(d, single(due, proto.MissedDeadline, pastGrace))
		}
		t.mu.Lock()
		defer t.mu.Unlock()
		t.progress.fence = result.Fence
		return step{moved: true}
	case proto.VerdictBusy:
		return t.retry(due, proto.ConcurrencyForbidden, "it waits for an earlier fire to end")
	case proto.VerdictEarly:
		return t.retry(due, proto.MissedDeadline, "this runner's clock is ahead of the hub's")
	default:
		if err := t.p.refresh(d.Job.UID); err == nil && t.current() != d {
			return step{moved: true}
		}
		return t.retry(due, proto.HubUnreachable, "the hub has another version of the job than this runner's daemon")
	}
}

func (t *task) skipForAll(d *duty, skip *proto.FireSkip) step {
	due := proto.Due{At: skip.First, Key: skip.Key}
	result, err := t.p.ask(d, &proto.ClaimOp{Kind: proto.OpSkip, Skip: skip})
	if err != nil {
		return t.failed(d, due, err, !d.shared())
	}
	if result.Verdict == proto.VerdictDone {
		t.logSkip(d, skip)
	}
	return t.answered(d, due, &result)
}

func (t *task) logSkip(d *duty, skip *proto.FireSkip) {
	t.p.logger.Info("skipped", "job", d.Job.Name, "occurrence", proto.Due{At: skip.Last, Key: skip.Key}.String(), "count", skip.Count, "reason", skip.Reason, "detail", skip.Detail)
}

// skipHere passes over occurrences on this runner alone. The hub is told too, if it can be.
func (t *task) skipHere(d *duty, skip *proto.FireSkip) step {
	due := proto.Due{At: skip.First, Key: skip.Key}
	if d.shared() {
		note := *skip
		note.Runner = t.p.r.cfg.Label
		if result, err := t.p.ask(d, &proto.ClaimOp{Kind: proto.OpSkip, Skip: &note}); err == nil && result.Verdict == proto.VerdictTaken {
			return t.answered(d, due, &result)
		}
	}
	result, err := t.p.r.askOwn(d, &proto.ClaimOp{Kind: proto.OpSkip, Skip: skip}, func(b ledger.Ledger) {
		if skip.Reason == proto.BudgetExceeded {
			keepHint(b, d, skip)
		}
	})
	if err != nil {
		return t.failed(d, due, err, true)
	}
	t.logSkip(d, skip)
	return t.answered(d, due, &result)
}

func (t *task) held(d *duty, due proto.Due, h *hold) step {
	if h.waits {
		return t.wait(d, due, h)
	}
	// A skip is for good, and the event that says that the issue is ready may be on its way.
	if h.reason == proto.NotReady {
		if s, current := t.confirm(d, due); !current {
			return s
		}
	}
	skip := single(due, h.reason, h.detail)
	if h.backlog && due.Key == "" {
		skip = cmp.Or(d.span(due.At.Add(-time.Nanosecond), t.p.r.now().Add(-jitterOf(&d.Job, t.p.r.cfg.Label)), h.reason, h.detail), skip)
	}
	if h.forAll {
		return t.skipForAll(d, skip)
	}
	return t.skipHere(d, skip)
}

// wait leaves an occurrence due until the task is woken, or until it is too late.
func (t *task) wait(d *duty, due proto.Due, h *hold) step {
	// Another runner may have dealt with it, perhaps long ago.
	if d.shared() && t.peeked != due {
		result, err := t.p.ask(d, &proto.ClaimOp{Kind: proto.OpPeek, Due: due})
		if err == nil && result.Verdict == proto.VerdictTaken {
			return t.answered(d, due, &result)
		}
		t.peeked = due
	}
	return t.waitUntilLate(d, due, h)
}

func (t *task) waitUntilLate(d *duty, due proto.Due, h *hold) step {
	s := step{waiting: &Wait{Due: t.waitingSince(due, h.reason), Reason: h.reason, Detail: h.detail}, wake: h.until}
	if deadline := d.deadline(due, jitterOf(&d.Job, t.p.r.cfg.Label)); !deadline.IsZero() && (h.until.IsZero() || deadline.Before(h.until)) {
		s.wake = deadline.Add(time.Millisecond)
	}
	return s
}

// full is what becomes of an occurrence when there is no slot.
func (t *task) full(d *duty, due proto.Due, queues bool) step {
	h := &hold{reason: proto.DispatchCapReached, detail: "the runner has as many fires in flight as max_concurrent allows", waits: queues}
	if t.doubt != nil {
		return t.fullInDoubt(d, h)
	}
	if since := t.flyingSince(); d.forbids() && !since.IsZero() {
		if ledger.Queues(&d.Job.Definition, due, since) {
			return t.wait(d, due, &hold{reason: proto.ConcurrencyForbidden, detail: "it waits for an earlier fire to end"})
		}
		return t.skipForAll(d, new(ledger.Overlapped(due)))
	}
	s := t.held(d, due, h)
	s.queued = queues
	return s
}

func (t *task) fire(d *duty, due proto.Due) step {
	r := t.p.r
	release := func() {}
	if !d.notifies() {
		// A scheduled function is skipped, never queued.
		if queues := d.function() == nil || manual(due); !r.slots.take(t, queues) {
			return t.full(d, due, queues)
		}
		release = r.slots.release
	}
	s, started := t.claim(d, due, release)
	if !started {
		release()
	}
	return s
}

// confirm reports whether d is still how the job stands. The owner compares the job's version as it answers.
// All else must be read anew, but by a runner that fires for itself and whose daemon is the hub that is away.
func (t *task) confirm(d *duty, due proto.Due) (s step, current bool) {
	if d.shared() && len(d.dependencies()) == 0 {
		return step{}, true
	}
	if err := t.p.refresh(d.Job.UID); err != nil && (d.shared() || d.Role != proto.RoleHub || !outbox.Unavailable(err)) {
		return t.failed(d, due, err, false), false
	}
	return step{moved: true}, t.current() == d
}

func (t *task) claim(d *duty, due proto.Due, release func()) (s step, started bool) {
	if s, current := t.confirm(d, due); !current {
		return s, false
	}
	op := cmp.Or(t.doubt, t.p.r.newClaim(d, due))
	f, err := t.p.newFire(d, op)
	if err != nil && t.doubt != nil {
		return t.dropDoubt(d, proto.DispatchStartFailed, err.Error()), false
	} else if err != nil {
		return t.held(d, due, &hold{reason: proto.DispatchStartFailed, detail: clip(err.Error())}), false
	}
	sent := t.p.r.clock.Now()
	result, err := t.p.ask(d, op)
	if t.doubt = nil; err != nil {
		if d.shared() {
			t.doubt = op
		}
		return t.failed(d, due, err, !d.shared()), false
	}
	if result.Verdict == proto.VerdictForbidden {
		t.logSkip(d, new(ledger.Overlapped(due)))
	}
	if started = result.Verdict == proto.VerdictDone; started {
		land := t.fly(op.RunUID, t.p.r.now())
		t.p.r.firing.Go(func() {
			defer land()
			f.run(sent, result.Cursor, release)
		})
	}
	return t.answered(d, due, &result), started
}

// clip bounds text that goes into a claim.
func clip(s string) string { return strings.ToValidUTF8(s[:min(len(s), 1000)], "") }
