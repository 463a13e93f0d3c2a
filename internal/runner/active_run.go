package runner

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/katacron/katacron/internal/dispatch/ledger"
	"github.com/katacron/katacron/internal/runner/function"
	"github.com/katacron/katacron/internal/runner/supervisor"
	"github.com/katacron/katacron/proto"
)

const (
	// A run that ends sooner than this is reported only once, with its outcome.
	reportRunningAfter = 300 * time.Millisecond
	reportRunningRetry = 2 * time.Second
	// The hub counts a timeout from the claim, with a margin. A start that takes longer than this uses up the timeout.
	longestStart = ledger.TimeoutMargin - supervisor.TermGrace - time.Second
)

// errGrantedTooLate is the hub's doing, unlike the other reasons why a run that was granted cannot start.
var errGrantedTooLate = errors.New("its claim was granted too late to be used")

// activeRun is one run, from its claim or its adoption to its outcome.
type activeRun struct {
	p *project
	// These repeat the record's, which is written to while the run lasts.
	uid, jobUID proto.UID
	shared      bool
	record      journalRecord
	// handle is set once the run has a supervisor.
	handle *supervisor.Handle
	// ctx ends, with a supervisor.Cause, when the run is to be cut short.
	ctx      context.Context
	cancel   context.CancelCauseFunc
	freeSlot func()
	renewal  renewal
	// stopReporting ends the attempts to tell the daemon that the run is under way.
	stopReporting func()
	// lockConfirmedAt is when the runner last asked for the lock of a run that starts its work again.
	lockConfirmedAt time.Time
	// hasResult says that the work has ended, and only its record is left to do.
	hasResult atomic.Bool
	// deliveryErr says why the record was left in the journal.
	deliveryErr error

	// An adopted run has none of the rest, unless it may start its work again.
	job   *assignedJob
	claim *proto.ClaimOp
	// One of these is set, unless the job's action is a notification.
	plan *supervisor.Plan
	call *function.Call
	// operatorCtx is the request of an operator who waits for the run, if there is one. It cancels the run when it
	// ends.
	operatorCtx context.Context
}

func (p *project) newRun(d *assignedJob, claim *proto.ClaimOp) (run *activeRun, err error) {
	run = &activeRun{p: p, uid: claim.RunUID, jobUID: d.Job.UID, job: d, claim: claim, freeSlot: func() {}}
	run.shared = run.claimed() && d.usesSharedLedger()
	// The config may have been reloaded since the job was checked against it.
	cfg := p.r.config()
	switch missing := cfg.unmapped(d); {
	case missing != "":
		err = errors.New(missing)
	case d.function() != nil:
		run.call, err = p.r.newCall(cfg, d, claim)
	case !d.notifies():
		run.plan, err = p.r.newPlan(cfg, d, claim)
	}
	return run, err
}

// claimed reports whether a ledger granted the run. Only a workflow that an operator runs directly has no claim.
func (run *activeRun) claimed() bool { return !run.jobUID.IsZero() }

// workIsOver does not wait for a supervisor's result to be read.
func (run *activeRun) workIsOver() bool {
	return run.hasResult.Load() || run.p.r.supervisors.HasResult(run.uid)
}

// track makes the run one that can be cancelled, until untrack is called.
func (run *activeRun) track() (untrack func()) {
	r := run.p.r
	run.ctx, run.cancel = context.WithCancelCause(context.Background())
	forget := r.track(run.record.RunUID, run.cancel)
	return func() {
		forget()
		// The outbox ignores the record of a tracked run, so it is woken only now.
		if run.deliveryErr != nil {
			r.outbox.RetryLater(run.deliveryErr)
		}
	}
}

// execute starts the first attempt at most once: not before its record is on disk, and never after a restart. sent
// is when the claim was asked for.
func (run *activeRun) execute(sent time.Time, cursor jsontext.Value) {
	r := run.p.r
	run.record = journalRecord{
		Project:  run.job.ProjectUID,
		RunUID:   run.claim.RunUID,
		Run:      run.claim.Run,
		Issue:    perRunIssue(run.job, run.claim.Due),
		Shared:   run.shared,
		Work:     termsOf(run.job, run.claim.Due),
		Evidence: proto.Evidence{Status: proto.RunRunning, Summary: proto.Summary{Version: 1}, StartedAt: r.now()},
		Retry:    run.newRetryState(cursor),
	}
	run.holdForCall()
	defer run.track()()
	if run.operatorCtx != nil {
		defer context.AfterFunc(run.operatorCtx, func() { run.cancel(supervisor.Cancelled) })()
	}
	body, err := run.start(sent, cursor)
	if err != nil {
		run.freeSlot()
		run.skipUnstarted(err)
		return
	}
	run.p.logger.Debug("started", "job", run.job.Job.Name, "run", run.claim.RunUID)
	wait := run.awaitSupervisor
	if run.plan == nil {
		wait = func() (supervisor.Result, bool) { return run.awaitOwnWork(body) }
	}
	run.seeThrough(run.renewalPause()-r.clock.Now().Sub(sent), wait)
}

// holdForCall notes for how long a call that starts now may go on without its runner.
func (run *activeRun) holdForCall() {
	if run.record.Work.Calls && run.job.forbidsOverlap() {
		run.record.HoldUntil = run.p.r.now().Add(run.job.timeout())
	}
}

// start does everything that can still keep the run from starting, and starts its supervisor if it has one. For a
// function, it returns the input.
func (run *activeRun) start(sent time.Time, cursor jsontext.Value) (body jsontext.Value, err error) {
	r := run.p.r
	if run.call != nil {
		if body, err = run.call.Body(run.call.Function, cursor); err != nil {
			return nil, err
		}
	}
	if err := r.update(func(b ledger.Ledger) {
		journalTable.Put(b.Tx, run.record.RunUID[:], &run.record)
		hintsTable.Delete(b.Tx, run.job.Job.UID[:])
		if run.record.hasLog() {
			logsTable.Put(b.Tx, run.uid[:], &logRow{Project: run.record.Project, MaxBytes: r.config().RunLogBytes})
		}
	}); err != nil {
		return nil, fmt.Errorf("the runner cannot write its state: %s", supervisor.Pathless(err))
	}
	if run.lockIsDoubtful(sent) || r.workCtx.Err() != nil {
		return nil, errGrantedTooLate
	}
	// The processes are told the run's issue if it can be made now. Otherwise it is made with a later report.
	_ = run.p.makeIssue(r.workCtx, &run.record)
	if run.record.Retry != nil {
		if err := r.logs.KeepOpen(run.uid); err != nil {
			return nil, errNoLog(err)
		}
		run.noteAttempt()
	}
	if run.plan == nil {
		return body, nil
	}
	return nil, run.startSupervisor(sent, 0)
}

func errNoLog(cause error) error {
	return fmt.Errorf("the runner cannot write a log: %s", supervisor.Pathless(cause))
}

// startSupervisor takes when the run's lock was last asked for, and how much of the timeout has been used.
func (run *activeRun) startSupervisor(sent time.Time, used time.Duration) (err error) {
	r, plan := run.p.r, run.plan
	if issue := run.record.Run.IssueUID; !issue.IsZero() {
		plan.Env = append(plan.Env, "KATA_ISSUE_UID="+issue.String())
	}
	if timeout := run.job.timeout(); timeout > 0 {
		plan.Timeout = max(min(timeout, timeout+longestStart-r.clock.Now().Sub(sent))-used, time.Nanosecond)
	}
	if run.needsLease(plan.Timeout) {
		plan.LeaseEnd = run.leaseEnd(sent)
		plan.LeaseGrace = min(time.Duration(run.lockSeconds())*time.Second/4, supervisor.TermGrace)
	}
	var log *os.File
	if state := run.record.Retry; state == nil {
		log, err = r.logs.Create(plan.Run)
	} else {
		var size int64
		log, size, err = r.logs.Continue(plan.Run)
		plan.LogBytes = supervisor.RoomAfter(size, plan.LogBytes)
		state.addTo(plan)
	}
	if err != nil {
		return errNoLog(err)
	}
	if run.handle, err = supervisor.Start(plan, log); err != nil {
		return fmt.Errorf("the runner cannot start a supervisor: %s", supervisor.Pathless(err))
	}
	return nil
}

// seeThrough keeps the run's lock and tells the daemon of it, until wait returns. If that has no result, the run
// is left for the next runner.
func (run *activeRun) seeThrough(firstRenewal time.Duration, wait func() (supervisor.Result, bool)) {
	stopRenewing := run.renewLock(firstRenewal)
	run.stopReporting = run.reportRunning()
	result, ended := wait()
	if ended && run.record.Retry != nil {
		result, ended = run.retry(result)
	}
	run.hasResult.Store(ended)
	if len(result.Cursor) > 0 {
		result = run.storeCursor(result)
	}
	stopRenewing()
	endedAt := run.p.r.now()
	if !result.EndedAt.IsZero() {
		endedAt = endedAt.Add(-max(time.Since(result.EndedAt), 0)).Truncate(time.Millisecond)
	}
	run.freeSlot()
	run.stopReporting()
	if ended {
		run.finishRun(&result, endedAt)
	}
}

// awaitSupervisor passes a cancellation on, and returns the result. It reports false if the runner stops first.
func (run *activeRun) awaitSupervisor() (result supervisor.Result, ended bool) {
	r, handle := run.p.r, run.handle
	defer context.AfterFunc(run.ctx, func() { handle.End(r.watchCtx, supervisor.CauseOf(run.ctx)) })()
	result, ended = handle.Wait(r.watchCtx)
	if result.Cause != supervisor.Lost {
		return result, ended
	}
	result.Message = "Its supervisor ended without an outcome, as it does when its machine loses power."
	if run.record.Work.Calls {
		result.Message = runnerLostDetail
	}
	// The runner now keeps the limits that the supervisor did, and it cannot keep a lease when it is frozen.
	work := &run.record.Work
	attemptCtx, endAttempt := context.WithCancelCause(run.ctx)
	defer endAttempt(nil)
	if work.TakeoverSeconds > 0 {
		endAttempt(supervisor.Lost)
	}
	if work.timeout() > 0 {
		defer r.clock.AfterFunc(work.timeout()-run.attemptAge(), func() { endAttempt(supervisor.TimedOut) }).Stop()
	}
	if result.Cause, ended = supervisor.AwaitStrays(r.watchCtx, attemptCtx, run.record.RunUID); ended {
		// If this cannot be written, neither can the outcome, and that is logged.
		_ = r.countLeftoverUsage(func(uid proto.UID) bool { return uid == run.record.RunUID })
	}
	return result, ended
}

// reportRunning tells the daemon in the background that the run is under way, and keeps trying until that succeeds.
// The function that it returns ends those attempts, and waits for them.
func (run *activeRun) reportRunning() (stop func()) {
	r := run.p.r
	delay := reportRunningAfter
	if run.job != nil && perRunIssue(run.job, run.claim.Due) != nil {
		delay = 0
	}
	ctx, cancel := context.WithCancel(r.workCtx)
	var reporting sync.WaitGroup
	reporting.Go(func() {
		for ; r.sleep(ctx, delay); delay = reportRunningRetry {
			if run.p.observe(ctx, &run.record) == nil {
				return
			}
		}
	})
	return func() {
		cancel()
		reporting.Wait()
	}
}

// askLedger applies an operation on the run's own lock to the ledger that holds it.
func (run *activeRun) askLedger(op *proto.ClaimOp) (result proto.ClaimResult, err error) {
	if run.record.Shared {
		return run.p.claims.do(op)
	}
	err = run.p.r.update(func(b ledger.Ledger) { result = run.applyToOwnLock(b, op) })
	return result, err
}

// applyToOwnLock needs no more of the job than its UID, since the lock has the rest.
func (run *activeRun) applyToOwnLock(b ledger.Ledger, op *proto.ClaimOp) proto.ClaimResult {
	d := run.job
	if d == nil {
		d = &assignedJob{ProjectUID: run.record.Project}
		d.Job.UID = run.jobUID
	}
	// The runner that took the lock may have had another actor.
	lock, _ := b.Find(d.Job.UID, op.RunUID)
	return run.p.r.applyToOwnLedgerAs(b, lock.Run.Actor, d, op)
}
