package runner

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/katacron/katacron/internal/dispatch/ledger"
	"github.com/katacron/katacron/internal/runner/outbox"
	"github.com/katacron/katacron/internal/runner/supervisor"
	"github.com/katacron/katacron/proto"
)

// This file keeps the locks that runs hold on the project's owner. Losing one ends no work, unless the job asks
// for a takeover.

// A hub that has just started waits three times as long as this for a renewal.
const longestRenewalPause = 10 * time.Second

// renewal is the state of a run's renewals.
type renewal struct {
	// sending is held while one is on its way. A renewal can take a lock again, so none may follow the release.
	sending sync.Mutex

	mu sync.Mutex
	// op is nil unless the lock is being renewed.
	op *proto.ClaimOp
}

func (n *renewal) set(op *proto.ClaimOp) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.op = op
}

func (n *renewal) get() *proto.ClaimOp {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.op
}

func (n *renewal) awaitLast() {
	n.sending.Lock()
	defer n.sending.Unlock()
}

func (run *activeRun) lockSeconds() int64 {
	if seconds := run.record.Work.TakeoverSeconds; seconds > 0 {
		return seconds
	}
	return run.p.r.config().LockSeconds
}

func (run *activeRun) renewalPause() time.Duration {
	return min(time.Duration(run.lockSeconds())*time.Second/6, longestRenewalPause)
}

// lockLeft returns for how long a lock is sure to hold. The owner counts its length from when it got the request.
// The runner counts from when it sent that, on monotonic time, and takes off a margin.
func (run *activeRun) lockLeft(sent time.Time, seconds int64) time.Duration {
	length := time.Duration(seconds) * time.Second
	return length - min(length/10, functionLockMargin/2) - run.p.r.clock.Now().Sub(sent)
}

// lockIsDoubtful reports whether the lock of a claim that was sent at that time may have run out, and is needed.
func (run *activeRun) lockIsDoubtful(sent time.Time) bool {
	return run.shared && run.job.forbidsOverlap() && run.lockLeft(sent, run.claim.LockSeconds) <= 0
}

// leaseEnd reads the uptime first, so that a freeze between the two readings can only shorten the lease.
func (run *activeRun) leaseEnd(sent time.Time) time.Duration {
	uptime := supervisor.Uptime()
	return uptime + run.lockLeft(sent, run.lockSeconds())
}

// needsLease reports whether processes that start now, with that timeout, must end if their lock cannot be renewed.
// Besides a takeover, that is so for an attempt which starts so late that it could outlast the time for which the hub
// keeps a silent runner's lock.
func (run *activeRun) needsLease(timeout time.Duration) bool {
	rec := &run.record
	if rec.Work.TakeoverSeconds > 0 {
		return true
	}
	if run.lockConfirmedAt.IsZero() || timeout == 0 || !run.shared || !run.job.forbidsOverlap() {
		return false
	}
	return run.p.r.now().Sub(rec.Evidence.StartedAt) > run.job.longestRun()-timeout+time.Second
}

// renewLock renews the run's lock on the project's owner, first after the given pause, until stop is called.
func (run *activeRun) renewLock(pause time.Duration) (stop func()) {
	rec, r := &run.record, run.p.r
	if !rec.Shared {
		return func() {}
	}
	run.renewal.set(&proto.ClaimOp{
		Kind:               proto.OpRenew,
		JobUID:             rec.Run.JobUID,
		DefinitionEventUID: rec.Run.DefinitionEventUID,
		Due:                rec.Work.Due,
		RunUID:             rec.RunUID,
		Run:                rec.Run,
		GoesOn:             rec.Work.goesOn(),
	})
	ctx, cancel := context.WithCancel(context.Background())
	r.runs.Go(func() {
		for r.sleep(ctx, pause) {
			pause = run.renewalPause()
			if run.renewOnce() != nil {
				pause = min(pause/3, time.Second)
			}
		}
	})
	return func() {
		run.renewal.set(nil)
		cancel()
	}
}

func (run *activeRun) renewOnce() error {
	_, err := run.renew()
	return err
}

// renew also reports whether the run holds its lock.
func (run *activeRun) renew() (held bool, err error) {
	run.renewal.sending.Lock()
	defer run.renewal.sending.Unlock()
	template := run.renewal.get()
	if template == nil {
		return false, nil
	}
	op, r, work := *template, run.p.r, &run.record.Work
	op.LockSeconds = run.lockSeconds()
	switch callLock := work.timeout() + functionLockMargin; {
	case !work.Calls:
	case run.record.Retry == nil:
		// A call is over by its timeout, so its lock need not outlast that.
		left := callLock - r.now().Sub(run.record.Evidence.StartedAt)
		op.LockSeconds = max(min(op.LockSeconds, int64(left/time.Second)), proto.MinLockSeconds)
	case run.job.forbidsOverlap():
		op.LockSeconds = max(op.LockSeconds, int64(callLock/time.Second)) // another call may start at once
	}
	sent := r.clock.Now()
	result, err := run.p.claims.do(&op)
	switch held = result.Verdict == proto.VerdictDone; {
	case err != nil:
		return false, err
	case work.TakeoverSeconds == 0 && run.record.Retry == nil:
	case held:
		r.supervisors.ExtendLease(run.uid, run.leaseEnd(sent))
	case work.TakeoverSeconds > 0:
		run.cancel(supervisor.LockLost)
	}
	return held, nil
}

// updateLocks brings the ledger up to date on the job's runs here, before a claim that their locks could refuse.
// A run that has ended must not cost an occurrence, and a hub that was restored must learn of one that has not.
func (t *task) updateLocks(d *assignedJob, due proto.Due) (s planResult, upToDate bool) {
	for _, run := range t.runsInFlight() {
		if run.workIsOver() {
			return t.retryLater(due, proto.ConcurrencyForbidden, "it waits for an earlier run to be recorded"), false
		}
		// Its lock is in another ledger, since the job's placement has changed.
		if run.shared != d.usesSharedLedger() {
			return t.retryLater(due, proto.ConcurrencyForbidden, detailEarlierRun), false
		}
		if err := run.renewOnce(); err != nil {
			return t.retryAfterError(d, due, err, false), false
		}
	}
	if t.hasRunOfLostState(d) {
		return t.retryLater(due, proto.ConcurrencyForbidden, detailEarlierRun), false
	}
	return s, true
}

// deliverLastRun does not leave a job's last run to the outbox if the next needs its lock or its cursor. It fails
// only if the daemon or its hub is away.
func (p *project) deliverLastRun(d *assignedJob) error {
	run, ok := p.r.undelivered.Load(d.Job.UID)
	if !ok {
		return nil
	}
	uid := run.(proto.UID)
	var rec journalRecord
	err := p.r.view(func(b ledger.Ledger) { rec, ok = journalTable.Get(b.Tx, uid[:]) })
	if ok && (d.forbidsOverlap() || len(rec.Cursor) > 0) {
		err = p.deliver(&rec)
	}
	if _, hubIsAway := errors.AsType[ownerUnavailableError](err); hubIsAway || outbox.Unavailable(err) {
		return err
	}
	p.r.undelivered.CompareAndDelete(d.Job.UID, run)
	return nil
}

// freeStaleLocks gives up the locks that the owner keeps for this machine, but whose runs it does not have. The
// last runner may have died with a claim on its way, or the machine may have lost its state.
func (p *project) freeStaleLocks() {
	needsLocks := func(t *task) bool {
		d := t.currentJob()
		return d != nil && d.usesSharedLedger() && d.Job.Definition.StartsProcesses()
	}
	if !p.mayHoldStaleLocks.Load() || !slices.ContainsFunc(p.allTasks(), needsLocks) {
		return
	}
	p.mayHoldStaleLocks.Store(false)
	machine := proto.RunIdentity{ExecutorLabel: p.r.config().Label}
	result, err := p.claims.do(&proto.ClaimOp{Kind: proto.OpHeld, Run: machine})
	lookAgain := outbox.Unavailable(err)
	for _, lock := range result.Held {
		if p.r.hasRun(lock.RunUID) {
			continue
		}
		lookAgain = true
		if lock.Silent && !supervisor.HasProcesses(lock.RunUID) {
			// The next look shows whether this was done.
			_, _ = p.claims.do(&proto.ClaimOp{Kind: proto.OpAbandon, JobUID: lock.JobUID, RunUID: lock.RunUID})
		}
	}
	if lookAgain {
		p.mayHoldStaleLocks.Store(true)
	}
}

// hasRun reports whether this runner will release a run's lock in due course.
func (r *Runner) hasRun(run proto.UID) bool {
	if r.tracked(run) {
		return true
	}
	recorded := true // if the state cannot be read, nothing is given up
	_ = r.view(func(b ledger.Ledger) { _, recorded = journalTable.Get(b.Tx, run[:]) })
	return recorded
}
