package runner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/katacron/katacron/internal/dispatch/ledger"
	"github.com/katacron/katacron/internal/instant"
	"github.com/katacron/katacron/internal/runner/clock"
	"github.com/katacron/katacron/internal/runner/function"
	"github.com/katacron/katacron/internal/runner/supervisor"
	"github.com/katacron/katacron/proto"
)

// These are the causes with which a run is cut short, besides those of package supervisor.
var (
	errTimedOut  = errors.New("timed out")
	errCancelled = errors.New("cancelled")
	errStopped   = errors.New("the runner stopped")
)

const (
	// A run that ends sooner than this is reported only once, with its outcome.
	reportRunningAfter = 300 * time.Millisecond
	reportRunningRetry = 2 * time.Second
)

// activeRun is one run, from its claim to its outcome.
type activeRun struct {
	p     *project
	job   *assignedJob
	claim *proto.ClaimOp
	// One of these is set, unless the job's action is a notification.
	plan *supervisor.Plan
	call *function.Call

	// operatorCtx is the request of an operator who waits for the run, if there is one. It cancels the run when it
	// ends.
	operatorCtx context.Context

	record journalRecord
	// deliveryErr says why the record was left in the journal.
	deliveryErr error
}

func (p *project) newRun(d *assignedJob, claim *proto.ClaimOp) (run *activeRun, err error) {
	run = &activeRun{p: p, job: d, claim: claim}
	switch {
	case d.function() != nil:
		run.call, err = p.r.newCall(d, claim)
	case !d.notifies():
		run.plan, err = p.r.newPlan(d, claim)
	}
	return run, err
}

// claimed reports whether a ledger granted the run. Only a workflow that an operator runs directly has no claim.
func (run *activeRun) claimed() bool { return !run.job.Job.UID.IsZero() }

// execute starts the work at most once: not before its record is on disk, and never after a restart. sent is when
// the claim was asked for, and release frees the run's slot.
func (run *activeRun) execute(sent time.Time, cursor jsontext.Value, release func()) {
	r := run.p.r
	ctx, cancel := context.WithCancelCause(r.workCtx)
	defer cancel(nil)
	// The outbox ignores the record of a tracked run, so it is woken only once the run is no longer tracked.
	defer func() {
		if run.deliveryErr != nil {
			r.outbox.RetryLater(run.deliveryErr)
		}
	}()
	defer r.track(run.claim.RunUID, cancel)()
	if run.operatorCtx != nil {
		defer context.AfterFunc(run.operatorCtx, func() { cancel(errCancelled) })()
	}
	run.record = journalRecord{
		Project:  run.job.ProjectUID,
		RunUID:   run.claim.RunUID,
		Run:      run.claim.Run,
		Issue:    perRunIssue(run.job, run.claim.Due),
		Shared:   run.claimed() && run.job.usesSharedLedger(),
		Evidence: proto.Evidence{Status: proto.RunRunning, Summary: proto.Summary{Version: 1}, StartedAt: r.now()},
	}
	if run.call != nil && run.job.forbidsOverlap() {
		run.record.HoldUntil = r.now().Add(run.job.timeout())
	}
	lease, stopRenewing := run.renewLock(sent, cancel)
	body, err := run.prepare(cursor)
	if err == nil && (ctx.Err() != nil || lease.Expired()) {
		err = errors.New("its claim was granted too late to be used")
	}
	if err != nil {
		stopRenewing()
		release()
		run.skipUnstarted(err)
		return
	}
	run.p.logger.Debug("firing", "job", run.job.Job.Name, "run", run.claim.RunUID)
	stopReporting := run.reportRunning()
	result := run.performAction(ctx, lease, body)
	stopRenewing()
	ended := r.now()
	release()
	stopReporting()
	run.finishRun(&result, ended)
}

// prepare does everything that can still keep the run from starting. For a function, it returns the input.
func (run *activeRun) prepare(cursor jsontext.Value) (body jsontext.Value, err error) {
	if run.call != nil {
		if body, err = run.call.Body(run.call.Function, cursor); err != nil {
			return nil, err
		}
	}
	if run.plan != nil {
		if run.plan.Log, err = run.p.r.logs.Create(run.claim.RunUID); err != nil {
			return nil, fmt.Errorf("the runner cannot write a log: %s", supervisor.Pathless(err))
		}
	}
	if err := run.p.r.update(func(b ledger.Ledger) {
		journalTable.Put(b.Tx, run.record.RunUID[:], &run.record)
		hintsTable.Delete(b.Tx, run.job.Job.UID[:])
	}); err != nil {
		return nil, fmt.Errorf("the runner cannot write its state: %s", supervisor.Pathless(err))
	}
	return body, nil
}

// skipUnstarted turns a claim whose work never started into a skip.
func (run *activeRun) skipUnstarted(cause error) {
	run.record.Evidence = proto.Evidence{}
	run.record.Issue = nil
	skip := skipOne(run.claim.Due, proto.DispatchStartFailed, clipDetail(cause.Error()))
	run.storeAndDeliver(&proto.ClaimOp{Skip: skip}, nil)
	run.p.logger.Warn("skipped",
		"job", run.job.Job.Name, "occurrence", run.claim.Due.String(), "reason", skip.Reason, "detail", cause)
}

// reportRunning tells the daemon in the background that the run is under way, and keeps trying until that succeeds.
// The function that it returns ends those attempts, and waits for them.
func (run *activeRun) reportRunning() (stop func()) {
	r := run.p.r
	delay := reportRunningAfter
	if run.record.Issue != nil {
		// The processes are told the run's issue if it can be made now. Otherwise it is made with a later report.
		_ = run.p.makeIssue(r.workCtx, &run.record)
		delay = 0
	}
	if issue := run.record.Run.IssueUID; run.plan != nil && !issue.IsZero() {
		run.plan.Env = append(run.plan.Env, "KATA_ISSUE_UID="+issue.String())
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

func (run *activeRun) performAction(
	ctx context.Context, lease *supervisor.Lease, body jsontext.Value,
) supervisor.Result {
	if timeout := run.job.timeout(); timeout > 0 {
		var stop context.CancelFunc
		ctx, stop = clock.WithTimeout(ctx, run.p.r.clock, timeout, errTimedOut)
		defer stop()
	}
	switch {
	case run.plan != nil:
		run.plan.Lease = lease
		return run.plan.Run(ctx)
	case run.call != nil:
		result, cursor := run.call.Do(ctx, body)
		if len(cursor) > 0 {
			if err := run.storeCursor(cursor); err != nil {
				run.p.r.metrics.cursorFailed(run.job)
				const message = "reason: cursor_write_failed\nHTTP 200, but its cursor could not be stored: "
				return supervisor.Result{Message: message + err.Error()}
			}
		}
		return supervisor.Result{OK: result.OK, Message: result.Message, Cause: result.Cause}
	default:
		return run.notify(ctx)
	}
}

// storeCursor gives the function's next cursor to the ledger, and keeps trying for part of the lock's margin.
func (run *activeRun) storeCursor(cursor jsontext.Value) error {
	// A cursor that makes the input invalid would keep every later run from starting, so none could replace it.
	if _, err := run.call.Body(run.call.Function, cursor); err != nil {
		return fmt.Errorf("with it in place, %w", err)
	}
	op := proto.ClaimOp{Kind: proto.OpAdvance, JobUID: run.job.Job.UID, RunUID: run.claim.RunUID, Cursor: cursor}
	if err := (&proto.ClaimsRequest{Ops: []proto.ClaimOp{op}}).Validate(); err != nil {
		return errors.New(strings.TrimPrefix(err.Error(), "ops[0].cursor: "))
	}
	r := run.p.r
	deadline := r.clock.Now().Add(functionLockMargin / 2)
	for {
		result, err := run.p.askLedger(run.job, &op)
		switch {
		case err == nil && result.Verdict == proto.VerdictDone:
			return nil
		case err == nil:
			return errors.New("the claim is no longer known")
		case r.clock.Now().After(deadline) || !r.sleep(r.workCtx, functionLockMargin/20):
			return errors.New("its store cannot be reached")
		}
	}
}

func (run *activeRun) notify(ctx context.Context) supervisor.Result {
	r, recipient := run.p.r, run.job.Recipient
	ctx, stop := context.WithTimeout(ctx, requestTimeout)
	defer stop()
	api, err := run.p.api()
	if err == nil {
		req := proto.NotifyRequest{Actor: r.actor, Teammate: r.teammate, To: recipient, Message: run.notification()}
		_, err = api.Notify(ctx, run.job.issue().String(), req)
	}
	if err != nil {
		return supervisor.Result{Message: "could not notify " + recipient + ": " + err.Error()}
	}
	return supervisor.Result{OK: true, Message: "notified " + recipient}
}

// notification returns the job's own message or, if it has none, one that says what is due.
func (run *activeRun) notification() string {
	switch job := &run.job.Job; {
	case strings.TrimSpace(job.Definition.Action.Message) != "":
		return job.Definition.Action.Message
	case job.Definition.Trigger.Kind == proto.TriggerIssueDeadline && !run.job.DateAt.IsZero():
		return job.Name + ": the deadline is " + run.job.DateAt.Format(time.RFC3339)
	default:
		return job.Name + " is due: " + run.claim.Due.At.UTC().Format(time.RFC3339)
	}
}

// outcomeOf returns the outcome of a result, and the line that its summary starts with.
func (run *activeRun) outcomeOf(result *supervisor.Result) (proto.FireOutcome, string) {
	switch cause := result.Cause; {
	case result.OK:
		return proto.FireSucceeded, ""
	case errors.Is(cause, errTimedOut):
		return proto.FireTimedOut, proto.TimedOutLine
	case errors.Is(cause, errCancelled):
		return proto.FireCancelled, proto.CancelledLine
	case errors.Is(cause, supervisor.ErrOverBudget):
		return proto.FireFailed, "reason: budget_exceeded"
	}
	reason, outcome := "", proto.FireFailed
	if errors.Is(result.Cause, supervisor.ErrLockLost) {
		reason = proto.LockLostLine
	} else if result.Cause != nil {
		reason, outcome = proto.RunnerStoppedLine, proto.FireCancelled
	}
	if reason != "" && run.call != nil {
		outcome = proto.FireUnknown // the function may still be running
	}
	return outcome, reason
}

func (run *activeRun) finishRun(result *supervisor.Result, ended time.Time) {
	r, evidence := run.p.r, &run.record.Evidence
	outcome, reason := run.outcomeOf(result)
	evidence.Status = outcome.Status()
	evidence.EndedAt = instant.Latest(ended, evidence.StartedAt)
	evidence.Summary = proto.Summary{
		Version:      1,
		Message:      strings.TrimSpace(reason + "\n" + result.Message),
		InputTokens:  result.Usage.InputTokens,
		OutputTokens: result.Usage.OutputTokens,
	}
	withoutOutput, _, _ := strings.Cut(evidence.Summary.Message, "\n\n")
	if run.plan != nil && reason != "" {
		run.plan.Log.Note("%s", reason)
	}
	run.p.logger.Info("run ended", "job", cmp.Or(run.job.Job.Name, "-"), "run", run.claim.RunUID, "outcome", outcome)
	r.metrics.runEnded(run.job, outcome, evidence.EndedAt.Sub(evidence.StartedAt))
	run.storeAndDeliver(&proto.ClaimOp{Outcome: outcome, Message: clipDetail(withoutOutput)}, func(b ledger.Ledger) {
		r.addTokensUsed(b, run.job.Job.Definition.Agent(), result.Usage.Tokens())
	})
}

// storeAndDeliver writes how the run ended to the journal, calls also in the same commit, and then tries to deliver
// the record.
func (run *activeRun) storeAndDeliver(settle *proto.ClaimOp, also func(ledger.Ledger)) {
	r, rec := run.p.r, &run.record
	if run.plan != nil && run.plan.Log != nil {
		run.plan.Log.Close()
	}
	// A function whose call was cut short may still be running, so it keeps its lock, as it does after a crash.
	if settle.Outcome != proto.FireUnknown {
		rec.HoldUntil = time.Time{}
	}
	settle.Kind = proto.OpSettle
	settle.JobUID = run.job.Job.UID
	settle.RunUID = rec.RunUID
	write := func(b ledger.Ledger) {
		rec.Settle = nil
		switch {
		case rec.Shared:
			rec.Settle = settle
		case !rec.HoldUntil.IsZero():
			markUnknownKeepingLock(b, rec)
		case run.claimed():
			r.applyToOwnLedger(b, run.job, settle)
		}
		journalTable.Put(b.Tx, rec.RunUID[:], rec)
		if also != nil {
			also(b)
		}
	}
	// Until this is on disk, a crash would turn the outcome into an unknown one.
	for err := r.update(write); err != nil; err = r.update(write) {
		run.p.logger.Error("cannot write a run's outcome to the runner's state", "run", rec.RunUID, "error", err)
		delivered := rec.Shared && run.p.deliver(rec) == nil
		if delivered || !r.sleep(r.workCtx, longestRetry) {
			return
		}
	}
	run.deliveryErr = run.p.deliver(rec)
}

// markUnknownKeepingLock ends a run in the runner's own ledger as unknown. Its lock stays until the record's
// HoldUntil.
func markUnknownKeepingLock(b ledger.Ledger, rec *journalRecord) {
	for _, inFlight := range slices.Collect(b.Locks()) {
		if inFlight.RunUID == rec.RunUID {
			b.Orphan(&inFlight, rec.HoldUntil)
		}
	}
}
