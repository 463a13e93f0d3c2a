package runner

import (
	"context"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/katacron/katacron/internal/runner/supervisor"
	"github.com/katacron/katacron/proto"
)

// This file holds the work that a runner does itself, with no supervisor: function calls and notifications.

// A call has this long to take an answer that came while its runner was frozen.
const thawTime = time.Second

// awaitOwnWork does the run's work, and returns its result. If another runner takes over first, the work goes on
// here, and that runner gets the result as it would from a supervisor.
func (run *activeRun) awaitOwnWork(body jsontext.Value) (result supervisor.Result, ended bool) {
	r := run.p.r
	done := make(chan supervisor.Result, 1)
	go func() { done <- run.doOwnWork(body) }()
	select {
	case result = <-done:
		return result, true
	case <-r.replaced:
	}
	if run.call == nil {
		return <-done, true // a notification takes one request, which a replaced runner cuts short
	}
	finish, err := r.supervisors.StandIn(run.record.RunUID, run.cancel)
	if err != nil {
		run.p.logger.Warn("cannot pass a call on, so the new runner must wait", "run", run.record.RunUID, "error", err)
		return <-done, true
	}
	r.standIns.Go(func() { finish(new(<-done)) })
	return result, false
}

func (run *activeRun) doOwnWork(body jsontext.Value) supervisor.Result {
	r := run.p.r
	ctx, end := context.WithCancelCause(run.ctx)
	defer end(nil)
	defer context.AfterFunc(r.workCtx, func() { end(supervisor.Stopped) })()
	if run.call == nil {
		return run.notify(ctx)
	}
	timeout := run.job.timeout()
	deadline := time.Now().Add(timeout)
	defer r.clock.AfterFunc(timeout, func() {
		if time.Since(deadline) > thawTime {
			r.sleep(ctx, thawTime)
		}
		end(supervisor.TimedOut)
	}).Stop()
	attempt := int64(1)
	if state := run.record.Retry; state != nil {
		attempt = state.Attempt
	}
	run.call.Header.Set("X-Kata-Attempt", strconv.FormatInt(attempt, 10))
	called, cursor := run.call.Do(ctx, body)
	result := supervisor.Result{OK: called.OK, Message: called.Message, Cursor: cursor}
	if called.Cause != nil {
		result.Cause = supervisor.CauseOf(ctx)
	}
	if len(cursor) == 0 {
		return result
	}
	// A cursor that makes the input invalid would keep every later run from starting, so none could replace it.
	if _, err := run.call.Body(run.call.Function, cursor); err != nil {
		return r.cursorFailure(&run.record, "with it in place, "+err.Error())
	}
	request := proto.ClaimsRequest{Ops: []proto.ClaimOp{*advanceOp(run.jobUID, run.uid, cursor)}}
	if err := request.Validate(); err != nil {
		return r.cursorFailure(&run.record, strings.TrimPrefix(err.Error(), "ops[0].cursor: "))
	}
	return result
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
