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
	announceAfter = 300 * time.Millisecond
	announceRetry = 2 * time.Second
)

// fire is one run, from its claim to its outcome.
type fire struct {
	p     *project
	d     *duty
	claim *proto.ClaimOp
	// One of these is set, unless the job notifies.
	plan *supervisor.Plan
	call *function.Call

	// asked is the request that the fire ends with, if an operator is waiting for it.
	asked context.Context

	record record
	// undelivered says why the record was left in the journal.
	undelivered error
}

func (p *project) newFire(d *duty, claim *proto.ClaimOp) (f *fire, err error) {
	f = &fire{p: p, d: d, claim: claim}
	switch {
	case d.function() != nil:
		f.call, err = p.r.newCall(d, claim)
	case !d.notifies():
		f.plan, err = p.r.newPlan(d, claim)
	}
	return f, err
}

// claimed says that a ledger granted the fire, as for all but a workflow that is run directly.
func (f *fire) claimed() bool { return !f.d.Job.UID.IsZero() }

// run starts the work at most once: not before its record is on disk, and never after a restart.
// sent is when the claim was asked for, and release frees the fire's slot.
func (f *fire) run(sent time.Time, cursor jsontext.Value, release func()) {
	r := f.p.r
	ctx, cancel := context.WithCancelCause(r.running)
	defer cancel(nil)
	// The outbox passes over a record that is tracked, so it is told only afterwards.
	defer func() {
		if f.undelivered != nil {
			r.outbox.RetryLater(f.undelivered)
		}
	}()
	defer r.track(f.claim.RunUID, cancel)()
	if f.asked != nil {
		defer context.AfterFunc(f.asked, func() { cancel(errCancelled) })()
	}
	f.record = record{
		Project: f.d.ProjectUID, RunUID: f.claim.RunUID, Run: f.claim.Run, Issue: perRunIssue(f.d, f.claim.Due), Shared: f.claimed() && f.d.shared(),
		Evidence: proto.Evidence{Status: proto.RunRunning, Summary: proto.Summary{Version: 1}, StartedAt: r.now()},
	}
	if f.call != nil && f.d.forbids() {
		f.record.HoldUntil = r.now().Add(f.d.timeout())
	}
	lease, stopRenewing := f.keepLock(sent, cancel)
	body, err := f.begin(cursor)
	if err == nil && (ctx.Err() != nil || lease.Expired()) {
		err = errors.New("its claim was granted too late to be used")
	}
	if err != nil {
		stopRenewing()
		release()
		f.giveUp(err)
		return
	}
	f.p.logger.Debug("firing", "job", f.d.Job.Name, "run", f.claim.RunUID)
	announced := f.announce()
	result := f.work(ctx, lease, body)
	stopRenewing()
	ended := r.now()
	release()
	announced()
	f.finish(&result, ended)
}

// begin does all that can still keep the fire from starting, and returns a function's input.
func (f *fire) begin(cursor jsontext.Value) (body jsontext.Value, err error) {
	if f.call != nil {
		if body, err = f.call.Body(f.call.Function, cursor); err != nil {
			return nil, err
		}
	}
	if f.plan != nil {
		if f.plan.Log, err = f.p.r.logs.Create(f.claim.RunUID); err != nil {
			return nil, fmt.Errorf("the runner cannot write a log: %s", supervisor.Pathless(err))
		}
	}
	if err := f.p.r.update(func(b ledger.Ledger) {
		journalTable.Put(b.Tx, f.record.RunUID[:], &f.record)
		hintsTable.Delete(b.Tx, f.d.Job.UID[:])
	}); err != nil {
		return nil, fmt.Errorf("the runner cannot write its state: %s", supervisor.Pathless(err))
	}
	return body, nil
}

// giveUp turns a claim whose work never started into a skip.
func (f *fire) giveUp(cause error) {
	f.record.Evidence, f.record.Issue = proto.Evidence{}, nil
	f.conclude(&proto.ClaimOp{Skip: single(f.claim.Due, proto.DispatchStartFailed, clip(cause.Error()))}, nil)
	f.p.logger.Warn("skipped", "job", f.d.Job.Name, "occurrence", f.claim.Due.String(), "reason", proto.DispatchStartFailed, "detail", cause)
}

// announce tells the daemon that the run is under way. The function that it returns waits until it no longer does.
func (f *fire) announce() (wait func()) {
	delay := announceAfter
	if f.record.Issue != nil {
		// The work is told its issue, if that can be made now. Otherwise the outbox makes it.
		_ = f.p.makeIssue(f.p.r.running, &f.record)
		delay = 0
	}
	if issue := f.record.Run.IssueUID; f.plan != nil && !issue.IsZero() {
		f.plan.Env = append(f.plan.Env, "KATA_ISSUE_UID="+issue.String())
	}
	ctx, stop := context.WithCancel(f.p.r.running)
	var announcing sync.WaitGroup
	announcing.Go(func() {
		for ; f.p.r.sleep(ctx, delay); delay = announceRetry {
			if f.p.observe(ctx, &f.record) == nil {
				return
			}
		}
	})
	return func() { stop(); announcing.Wait() }
}

func (f *fire) work(ctx context.Context, lease *supervisor.Lease, body jsontext.Value) supervisor.Result {
	if timeout := f.d.timeout(); timeout > 0 {
		var stop context.CancelFunc
		ctx, stop = clock.WithTimeout(ctx, f.p.r.clock, timeout, errTimedOut)
		defer stop()
	}
	switch {
	case f.plan != nil:
		f.plan.Lease = lease
		return f.plan.Run(ctx)
	case f.call != nil:
		result, cursor := f.call.Do(ctx, body)
		if len(cursor) > 0 {
			if err := f.advance(cursor); err != nil {
				f.p.r.metrics.cursorFailed(f.d)
				return supervisor.Result{Message: "reason: cursor_write_failed\nHTTP 200, but its cursor could not be stored: " + err.Error()}
			}
		}
		return supervisor.Result{OK: result.OK, Message: result.Message, Cause: result.Cause}
	default:
		return f.notify(ctx)
	}
}

func (f *fire) advance(cursor jsontext.Value) error {
	// It would keep every later fire from starting, and none could replace it.
	if _, err := f.call.Body(f.call.Function, cursor); err != nil {
		return fmt.Errorf("with it in place, %w", err)
	}
	op := proto.ClaimOp{Kind: proto.OpAdvance, JobUID: f.d.Job.UID, RunUID: f.claim.RunUID, Cursor: cursor}
	if err := (&proto.ClaimsRequest{Ops: []proto.ClaimOp{op}}).Validate(); err != nil {
		return errors.New(strings.TrimPrefix(err.Error(), "ops[0].cursor: "))
	}
	for start := f.p.r.clock.Now(); ; {
		result, err := f.p.ask(f.d, &op)
		switch {
		case err == nil && result.Verdict == proto.VerdictDone:
			return nil
		case err == nil:
			return errors.New("the claim is no longer known")
		case f.p.r.clock.Now().Sub(start) > functionLockMargin/2 || !f.p.r.sleep(f.p.r.running, functionLockMargin/20):
			return errors.New("its store cannot be reached")
		}
	}
}

func (f *fire) notify(ctx context.Context) supervisor.Result {
	job := &f.d.Job.Definition
	message := job.Action.Message
	if strings.TrimSpace(message) == "" {
		if message = f.d.Job.Name + " is due: " + f.claim.Due.At.UTC().Format(time.RFC3339); job.Trigger.Kind == proto.TriggerIssueDeadline && !f.d.DateAt.IsZero() {
			message = f.d.Job.Name + ": the deadline is " + f.d.DateAt.Format(time.RFC3339)
		}
	}
	ctx, stop := context.WithTimeout(ctx, requestTimeout)
	defer stop()
	api, err := f.p.api()
	if err == nil {
		_, err = api.Notify(ctx, f.d.issue().String(), proto.NotifyRequest{Actor: f.p.r.actor, Teammate: f.p.r.teammate, To: f.d.Recipient, Message: message})
	}
	if err != nil {
		return supervisor.Result{Message: "could not notify " + f.d.Recipient + ": " + err.Error()}
	}
	return supervisor.Result{OK: true, Message: "notified " + f.d.Recipient}
}

// judge returns the outcome of a result, and the line that its summary starts with.
func (f *fire) judge(result *supervisor.Result) (proto.FireOutcome, string) {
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
	if reason != "" && f.call != nil {
		outcome = proto.FireUnknown // the function goes on
	}
	return outcome, reason
}

func (f *fire) finish(result *supervisor.Result, ended time.Time) {
	r, evidence := f.p.r, &f.record.Evidence
	outcome, reason := f.judge(result)
	evidence.Status, evidence.EndedAt = outcome.Status(), instant.Latest(ended, evidence.StartedAt)
	evidence.Summary = proto.Summary{
		Version: 1, Message: strings.TrimSpace(reason + "\n" + result.Message), InputTokens: result.Usage.InputTokens, OutputTokens: result.Usage.OutputTokens,
	}
	account, _, _ := strings.Cut(evidence.Summary.Message, "\n\n")
	if f.plan != nil && reason != "" {
		f.plan.Log.Note("%s", reason)
	}
	f.p.logger.Info("fired", "job", cmp.Or(f.d.Job.Name, "-"), "run", f.claim.RunUID, "outcome", outcome)
	r.metrics.settled(f.d, outcome, evidence.EndedAt.Sub(evidence.StartedAt))
	f.conclude(&proto.ClaimOp{Outcome: outcome, Message: clip(account)}, func(b ledger.Ledger) {
		r.spend(b, f.d.Job.Definition.Agent(), result.Usage.Tokens())
	})
}

// conclude puts how the fire ended on disk, with anything else that belongs to it, and tries to deliver that.
func (f *fire) conclude(settle *proto.ClaimOp, also func(ledger.Ledger)) {
	r, rec := f.p.r, &f.record
	if f.plan != nil && f.plan.Log != nil {
		f.plan.Log.Close()
	}
	// A function that was given up on may still be running, and keeps its lock as after a crash.
	if settle.Outcome != proto.FireUnknown {
		rec.HoldUntil = time.Time{}
	}
	settle.Kind, settle.JobUID, settle.RunUID = proto.OpSettle, f.d.Job.UID, rec.RunUID
	write := func(b ledger.Ledger) {
		if rec.Settle = nil; rec.Shared {
			rec.Settle = settle
		} else if !rec.HoldUntil.IsZero() {
			orphan(b, rec)
		} else if f.claimed() {
			rec.Settle = r.settleOwn(b, f.d, settle)
		}
		if journalTable.Put(b.Tx, rec.RunUID[:], rec); also != nil {
			also(b)
		}
	}
	// Until this is on disk, a crash would turn the outcome into an unknown one.
	for err := r.update(write); err != nil; err = r.update(write) {
		f.p.logger.Error("cannot write a run's outcome to the runner's state", "run", rec.RunUID, "error", err)
		if rec.Shared && f.p.deliver(rec) == nil || !r.sleep(r.running, lastRetry) {
			return
		}
	}
	f.undelivered = f.p.deliver(rec)
}

// orphan ends a fire in the runner's own ledger as unknown, and leaves its lock.
func orphan(b ledger.Ledger, rec *record) {
	for _, fire := range slices.Collect(b.Flying()) {
		if fire.RunUID == rec.RunUID {
			b.Orphan(&fire, rec.HoldUntil)
		}
	}
}

// settleOwn settles a fire in the runner's own ledger, and returns the report that the daemon needs of it, if any.
func (r *Runner) settleOwn(b ledger.Ledger, d *duty, settle *proto.ClaimOp) *proto.ClaimOp {
	failing := b.Failing(d.Job.UID)
	b.Apply(d.ProjectUID, &d.Job, r.actor, settle)
	if policy := d.Job.Definition.Issue; policy == nil || policy.Kind != proto.IssueOnFailure || settle.Skip != nil || !failing && !b.Failing(d.Job.UID) {
		return nil
	}
	report := *settle
	report.Kind, report.Run.ExecutorLabel = proto.OpReport, r.cfg.Label
	return &report
}
