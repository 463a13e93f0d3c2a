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

// The causes with which a fire is cut short, beside those of package supervisor.
var (
	errTimedOut  = errors.New("timed out")
	errCancelled = errors.New("cancelled")
	errStopped   = errors.New("the runner stopped")
)

const (
	// A fire that ends sooner than this is observed once, with its outcome.
	reportRunningAfter = 300 * time.Millisecond
	reportRunningRetry = 2 * time.Second
)

// activeRun is one run, from its claim to its outcome.
type activeRun struct {
	p     *project
	job   *assignedJob
	claim *proto.ClaimOp
	// One of these is set, unless the job notifies.
	plan *supervisor.Plan
	call *function.Call

	// operatorCtx is the request that the fire ends with, if an operator is waiting for it.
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

// claimed says that a ledger granted the fire, as for all but a workflow that is run directly.
func (run *activeRun) claimed() bool { return !run.job.Job.UID.IsZero() }

// execute starts the work at most once: not before its record is on disk, and never after a restart.
// sent is when the claim was asked for, and release frees the fire's slot.
func (run *activeRun) execute(sent time.Time, cursor jsontext.Value, release func()) {
	r := run.p.r
	ctx, cancel := context.WithCancelCause(r.workCtx)
	defer cancel(nil)
	// The outbox passes over a record that is tracked, so it is told only afterwards.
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
		Project: run.job.ProjectUID, RunUID: run.claim.RunUID, Run: run.claim.Run, Issue: perRunIssue(run.job, run.claim.Due), Shared: run.claimed() && run.job.usesSharedLedger(),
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
	announced := run.reportRunning()
	result := run.performAction(ctx, lease, body)
	stopRenewing()
	ended := r.now()
	release()
	announced()
	run.finishRun(&result, ended)
}

// prepare does all that can still keep the fire from starting, and returns a function's input.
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
	run.record.Evidence, run.record.Issue = proto.Evidence{}, nil
	run.storeAndDeliver(&proto.ClaimOp{Skip: skipOne(run.claim.Due, proto.DispatchStartFailed, clipDetail(cause.Error()))}, nil)
	run.p.logger.Warn("skipped", "job", run.job.Job.Name, "occurrence", run.claim.Due.String(), "reason", proto.DispatchStartFailed, "detail", cause)
}

// reportRunning tells the daemon that the run is under way. The function that it returns waits until it no longer does.
func (run *activeRun) reportRunning() (wait func()) {
	delay := reportRunningAfter
	if run.record.Issue != nil {
		// The work is told its issue, if that can be made now. Otherwise the outbox makes it.
		_ = run.p.makeIssue(run.p.r.workCtx, &run.record)
		delay = 0
	}
	if issue := run.record.Run.IssueUID; run.plan != nil && !issue.IsZero() {
		run.plan.Env = append(run.plan.Env, "KATA_ISSUE_UID="+issue.String())
	}
	ctx, stop := context.WithCancel(run.p.r.workCtx)
	var announcing sync.WaitGroup
	announcing.Go(func() {
		for ; run.p.r.sleep(ctx, delay); delay = reportRunningRetry {
			if run.p.observe(ctx, &run.record) == nil {
				return
			}
		}
	})
	return func() { stop(); announcing.Wait() }
}

func (run *activeRun) performAction(ctx context.Context, lease *supervisor.Lease, body jsontext.Value) supervisor.Result {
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
				return supervisor.Result{Message: "reason: cursor_write_failed\nHTTP 200, but its cursor could not be stored: " + err.Error()}
			}
		}
		return supervisor.Result{OK: result.OK, Message: result.Message, Cause: result.Cause}
	default:
		return run.notify(ctx)
	}
}

func (run *activeRun) storeCursor(cursor jsontext.Value) error {
	// It would keep every later fire from starting, and none could replace it.
	if _, err := run.call.Body(run.call.Function, cursor); err != nil {
		return fmt.Errorf("with it in place, %w", err)
	}
	op := proto.ClaimOp{Kind: proto.OpAdvance, JobUID: run.job.Job.UID, RunUID: run.claim.RunUID, Cursor: cursor}
	if err := (&proto.ClaimsRequest{Ops: []proto.ClaimOp{op}}).Validate(); err != nil {
		return errors.New(strings.TrimPrefix(err.Error(), "ops[0].cursor: "))
	}
	for start := run.p.r.clock.Now(); ; {
		result, err := run.p.askLedger(run.job, &op)
		switch {
		case err == nil && result.Verdict == proto.VerdictDone:
			return nil
		case err == nil:
			return errors.New("the claim is no longer known")
		case run.p.r.clock.Now().Sub(start) > functionLockMargin/2 || !run.p.r.sleep(run.p.r.workCtx, functionLockMargin/20):
			return errors.New("its store cannot be reached")
		}
	}
}

func (run *activeRun) notify(ctx context.Context) supervisor.Result {
	job := &run.job.Job.Definition
	message := job.Action.Message
	if strings.TrimSpace(message) == "" {
		if message = run.job.Job.Name + " is due: " + run.claim.Due.At.UTC().Format(time.RFC3339); job.Trigger.Kind == proto.TriggerIssueDeadline && !run.job.DateAt.IsZero() {
			message = run.job.Job.Name + ": the deadline is " + run.job.DateAt.Format(time.RFC3339)
		}
	}
	ctx, stop := context.WithTimeout(ctx, requestTimeout)
	defer stop()
	api, err := run.p.api()
	if err == nil {
		_, err = api.Notify(ctx, run.job.issue().String(), proto.NotifyRequest{Actor: run.p.r.actor, Teammate: run.p.r.teammate, To: run.job.Recipient, Message: message})
	}
	if err != nil {
		return supervisor.Result{Message: "could not notify " + run.job.Recipient + ": " + err.Error()}
	}
	return supervisor.Result{OK: true, Message: "notified " + run.job.Recipient}
}

// outcomeOf returns the outcome of a result, and the line that its summary starts with.
func (run *activeRun) outcomeOf(result *supervisor.Result) (proto.FireOutcome, string) {
	switch cause := result.Cause; {
	case result.OK:
		return proto.FireSucceeded, ""
	case errors.Is(cause, errTimedOut):
		return proto.FireTimedOut, "reason: timed_out"
	case errors.Is(cause, errCancelled):
		return proto.FireCancelled, "reason: cancelled"
	case errors.Is(cause, supervisor.ErrOverBudget):
		return proto.FireFailed, "reason: budget_exceeded"
	}
	reason, outcome := "", proto.FireFailed
	if errors.Is(result.Cause, supervisor.ErrLockLost) {
		reason = "reason: lock_lost"
	} else if result.Cause != nil {
		reason, outcome = "reason: runner_stopped", proto.FireCancelled
	}
	if reason != "" && run.call != nil {
		outcome = proto.FireUnknown // the function goes on
	}
	return outcome, reason
}

func (run *activeRun) finishRun(result *supervisor.Result, ended time.Time) {
	r, evidence := run.p.r, &run.record.Evidence
	outcome, reason := run.outcomeOf(result)
	evidence.Status, evidence.EndedAt = outcome.Status(), instant.Latest(ended, evidence.StartedAt)
	evidence.Summary = proto.Summary{
		Version: 1, Message: strings.TrimSpace(reason + "\n" + result.Message), InputTokens: result.Usage.InputTokens, OutputTokens: result.Usage.OutputTokens,
	}
	account, _, _ := strings.Cut(evidence.Summary.Message, "\n\n")
	if run.plan != nil && reason != "" {
		run.plan.Log.Note("%s", reason)
	}
	run.p.logger.Info("fired", "job", cmp.Or(run.job.Job.Name, "-"), "run", run.claim.RunUID, "outcome", outcome)
	r.metrics.runEnded(run.job, outcome, evidence.EndedAt.Sub(evidence.StartedAt))
	run.storeAndDeliver(&proto.ClaimOp{Outcome: outcome, Message: clipDetail(account)}, func(b ledger.Ledger) {
		r.addTokensUsed(b, run.job.Job.Definition.Agent(), result.Usage.Tokens())
	})
}

// storeAndDeliver puts how the fire ended on disk, with anything else that belongs to it, and tries to deliver that.
func (run *activeRun) storeAndDeliver(settle *proto.ClaimOp, also func(ledger.Ledger)) {
	r, rec := run.p.r, &run.record
	if run.plan != nil && run.plan.Log != nil {
		run.plan.Log.Close()
	}
	// A function that was given up on may still be running, and keeps its lock as after a crash.
	if settle.Outcome != proto.FireUnknown {
		rec.HoldUntil = time.Time{}
	}
	settle.Kind, settle.JobUID, settle.RunUID = proto.OpSettle, run.job.Job.UID, rec.RunUID
	write := func(b ledger.Ledger) {
		if rec.Settle = nil; rec.Shared {
			rec.Settle = settle
		} else if !rec.HoldUntil.IsZero() {
			markUnknownKeepingLock(b, rec)
		} else if run.claimed() {
			rec.Settle = r.settleOwn(b, run.job, settle)
		}
		if journalTable.Put(b.Tx, rec.RunUID[:], rec); also != nil {
			also(b)
		}
	}
	// Until this is on disk, a crash would turn the outcome into an unknown one.
	for err := r.update(write); err != nil; err = r.update(write) {
		run.p.logger.Error("cannot write a run's outcome to the runner's state", "run", rec.RunUID, "error", err)
		if rec.Shared && run.p.deliver(rec) == nil || !r.sleep(r.workCtx, longestRetry) {
			return
		}
	}
	run.deliveryErr = run.p.deliver(rec)
}

// markUnknownKeepingLock ends a fire in the runner's own ledger as unknown, and leaves its lock.
func markUnknownKeepingLock(b ledger.Ledger, rec *journalRecord) {
	for _, fire := range slices.Collect(b.Flying()) {
		if fire.RunUID == rec.RunUID {
			b.Orphan(&fire, rec.HoldUntil)
		}
	}
}

// settleOwn settles a fire in the runner's own ledger, and returns the report that the daemon needs of it, if any.
func (r *Runner) settleOwn(b ledger.Ledger, d *assignedJob, settle *proto.ClaimOp) *proto.ClaimOp {
	failing := b.Failing(d.Job.UID)
	b.Apply(d.ProjectUID, &d.Job, r.actor, settle)
	if policy := d.Job.Definition.Issue; policy == nil || policy.Kind != proto.IssueOnFailure || settle.Skip != nil || !failing && !b.Failing(d.Job.UID) {
		return nil
	}
	report := *settle
	report.Kind, report.Run.ExecutorLabel = proto.OpReport, r.cfg.Label
	return &report
}
