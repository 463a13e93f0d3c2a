package runner

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/katacron/katacron/internal/dispatch/ledger"
	"github.com/katacron/katacron/internal/instant"
	"github.com/katacron/katacron/internal/runner/supervisor"
	"github.com/katacron/katacron/proto"
)

// This file takes a run from one attempt to the next. Each attempt has a supervisor or a call of its own. Between
// two there is only the run's record in the journal, so a wait outlasts the runner and its machine.
//
// A workflow whose steps all wait for their own retries is put aside in the same way, and then resumes its attempt.

// retryState is what it takes to start a run's work again. Its times are on this machine's clock.
type retryState struct {
	// Job, Trigger, Claim and Cursor are as the run began, so that every attempt does the same.
	Job     *assignedJob   `json:"job"`
	Trigger proto.Signal   `json:"trigger,omitzero"`
	Claim   *proto.ClaimOp `json:"claim"`
	Cursor  jsontext.Value `json:"cursor,omitzero"`
	// Attempt is the latest that has started, counted from 1.
	Attempt   int64     `json:"attempt"`
	StartedAt time.Time `json:"started_at"`
	// Progress and Usage are those of the supervisors that have ended.
	Progress supervisor.Progress `json:"progress,omitempty"`
	Usage    supervisor.Usage    `json:"usage,omitzero"`
	// Wait is set while no work is going on.
	Wait *retryWait `json:"wait,omitzero"`

	// gaveUp says why no more attempts were made, although some were left. It is not stored.
	gaveUp string
}

// retryWait is the time between two of a run's supervisors or calls.
type retryWait struct {
	Since time.Time `json:"since"`
	Until time.Time `json:"until"`
	// Last is how the run ends if nothing more is started.
	Last supervisor.Result `json:"last"`
	// Resumes says that the same attempt goes on.
	Resumes bool `json:"resumes,omitzero"`
}

// left is never more than the whole wait, even if the clock was set back.
func (w *retryWait) left() time.Duration { return min(time.Until(w.Until), w.Until.Sub(w.Since)) }

// newRetryState returns nil for a run that never waits without a supervisor.
func (run *activeRun) newRetryState(cursor jsontext.Value) *retryState {
	d := run.job
	hasDelay := func(step proto.Step) bool { return step.RetryDelaySeconds > 0 }
	stepsWait := d.Workflow != nil && slices.ContainsFunc(d.Workflow.Definition.Steps, hasDelay)
	if !run.claimed() || d.Job.Definition.Runner.Retries == 0 && !stepsWait {
		return nil
	}
	return &retryState{Job: d, Trigger: d.trigger, Claim: run.claim, Cursor: cursor, Attempt: 1, StartedAt: time.Now()}
}

func (s *retryState) policy() proto.RetryPolicy { return s.Job.Job.Definition.Runner.RetryPolicy() }

func (s *retryState) hasRetriesLeft() bool { return s.Attempt <= s.policy().Retries }

func (s *retryState) attemptName() string {
	return fmt.Sprintf("attempt %d of %d", s.Attempt, s.policy().Retries+1)
}

// addTo tells a supervisor what those before it have done.
func (s *retryState) addTo(plan *supervisor.Plan) {
	plan.EarlierAttempts, plan.WillRetry = s.Attempt-1, s.hasRetriesLeft()
	plan.Progress, plan.TokensUsed = s.Progress, s.Usage.Tokens()
	plan.Continuable = true
}

// addToSummary puts the count of attempts after the lines of the outcome, and before any output.
func (s *retryState) addToSummary(summary *proto.Summary) {
	summary.InputTokens += s.Usage.InputTokens
	summary.OutputTokens += s.Usage.OutputTokens
	outcome, output, _ := strings.Cut(summary.Message, "\n\n")
	if s.policy().Retries > 0 {
		outcome += "\n" + proto.AttemptsLine(s.Attempt, s.policy().Retries+1)
	}
	if s.gaveUp != "" {
		outcome += "\nIt was not tried again, since " + s.gaveUp + "."
	}
	summary.Message = strings.TrimSpace(outcome + "\n\n" + output)
}

// isRetried reports whether an attempt that ended so is followed by another, if any is left. One whose machine or
// runner went down is. One that a person, a budget or the hub has ended is not.
func isRetried(result *supervisor.Result) bool {
	retried := []supervisor.Cause{"", supervisor.TimedOut, supervisor.Stopped, supervisor.Lost}
	return !result.OK && slices.Contains(retried, result.Cause)
}

// describeFailure says in one line how an attempt failed.
func describeFailure(result *supervisor.Result) string {
	if result.Cause != "" {
		return string(result.Cause)
	}
	lines := strings.Split(result.Message, "\n")
	failed := slices.IndexFunc(lines, func(line string) bool {
		return !strings.Contains(line, ": "+supervisor.StepSucceeded+" (")
	})
	return lines[max(failed, 0)]
}

// retry takes the result of the run's latest supervisor or call, and returns that of the whole run. It reports false
// if the run is left for the next runner.
func (run *activeRun) retry(result supervisor.Result) (_ supervisor.Result, ended bool) {
	state := run.record.Retry
	for {
		if state.Wait == nil {
			resumes := !result.ResumeAt.IsZero()
			if !resumes && (!isRetried(&result) || !state.hasRetriesLeft()) {
				run.noteLastAttempt(&result)
				return result, true
			}
			if !run.hasRoomToWait() {
				state.gaveUp = errTooManyWait.Error()
				run.note("%v", errTooManyWait)
				return result, true
			}
			if !run.beginWait(&result, resumes) {
				return result, false
			}
		}
		if result, ended = run.waitAndStart(); !ended || state.Wait != nil {
			return result, ended
		}
	}
}

func (run *activeRun) noteLastAttempt(result *supervisor.Result) {
	switch state := run.record.Retry; {
	case state.policy().Retries == 0:
	case result.OK:
		run.note("%s succeeded", state.attemptName())
	default:
		run.note("%s failed (%s), and is the last", state.attemptName(), describeFailure(result))
	}
}

// beginWait gives up the run's slot, and stores what the next start needs. It reports false if the runner stops
// before that could be written.
func (run *activeRun) beginWait(result *supervisor.Result, resumes bool) bool {
	r, state := run.p.r, run.record.Retry
	run.freeSlot()
	run.freeSlot = func() {}

	wait := &retryWait{Since: cmp.Or(result.EndedAt, time.Now()), Resumes: resumes}
	wait.Last = supervisor.Result{Message: result.Message, Cause: result.Cause}
	wait.Until = wait.Since.Add(state.policy().DelayAfter(state.Attempt))
	timeout := run.job.timeout()
	switch {
	case resumes && timeout > 0:
		wait.Until = instant.Earliest(result.ResumeAt, state.StartedAt.Add(timeout))
	case resumes:
		wait.Until = result.ResumeAt
	case run.outcomeOf(result) == proto.FireUnknown && run.record.Work.Calls && run.job.forbidsOverlap():
		wait.Until = instant.Latest(wait.Until, state.StartedAt.Add(timeout)) // the call may go on until then
	}
	state.Wait, state.Usage = wait, state.Usage.Plus(result.Usage)
	if result.Progress != nil {
		state.Progress = result.Progress
	}
	if !run.storeRetryState(result.Usage.Tokens()) {
		return false
	}

	left := max(wait.left(), 0)
	news := "a step has failed; its retry is due at "
	if !resumes {
		news = fmt.Sprintf("%s failed (%s); the next is due at ", state.attemptName(), describeFailure(result))
	}
	news += r.now().Add(left).UTC().Format(time.RFC3339)
	run.note("%s, after a delay of %v", news, wait.Until.Sub(wait.Since).Round(time.Millisecond))
	run.p.logger.Info("a run waits", "job", run.job.Job.Name, "run", run.uid, "attempt", state.Attempt, "for", left)
	run.stopReporting()
	run.reportNews(news)
	return true
}

// waitAndStart sees the wait out, starts the work again, and returns its result. If the run must end instead, the
// state keeps its Wait. It reports false if the run is left for the next runner.
func (run *activeRun) waitAndStart() (result supervisor.Result, ended bool) {
	state := run.record.Retry
	result = state.Wait.Last
	err := run.awaitTurn()
	cause, _ := errors.AsType[supervisor.Cause](err)
	switch {
	case err == nil:
		return run.startAgain()
	case cause == supervisor.Stopped:
		return result, false
	case cause == supervisor.TimedOut:
		state.Wait, result.Cause = nil, cause // only the attempt is over
	case cause != "":
		result.Cause = cause
	default:
		state.gaveUp = err.Error()
	}
	run.note("%v", err)
	return result, true
}

// startAgain needs a slot and the run's lock. Work that cannot be started is an attempt that has failed.
func (run *activeRun) startAgain() (result supervisor.Result, ended bool) {
	state := run.record.Retry
	resumes := state.Wait.Resumes
	run.stopReporting()
	if !resumes {
		state.Attempt, state.StartedAt = state.Attempt+1, time.Now()
		// What a detached step had left running has been ended, so even one that succeeded must run again.
		state.Progress = state.Progress.ForNextAttempt(run.job.Job.Definition.Runner.Detach)
	}
	state.Wait = nil
	run.holdForCall()
	if !run.storeRetryState(0) {
		return result, false
	}
	var news string
	if state.policy().Retries > 0 {
		news = state.attemptName()
	}
	// Secrets and checkouts are looked up anew, since putting them right may be what the attempt needs.
	next, err := run.p.newRun(run.job, run.claim)
	var body jsontext.Value
	switch run.plan, run.call = next.plan, next.call; {
	case err != nil:
	case run.call != nil:
		run.noteAttempt()
		body, err = run.call.Body(run.call.Function, state.Cursor)
	case resumes:
		err = run.startSupervisor(run.lockConfirmedAt, run.attemptAge())
	default:
		run.noteAttempt()
		err = run.startSupervisor(run.lockConfirmedAt, 0)
	}
	run.reportNews(news)
	switch {
	case err != nil:
		return supervisor.Result{Message: "could not start: " + err.Error()}, true
	case run.call != nil:
		return run.awaitOwnWork(body)
	default:
		return run.awaitSupervisor()
	}
}

// storeRetryState keeps trying while the disk is full. It reports false if the runner stops first.
func (run *activeRun) storeRetryState(tokens int64) bool {
	r, rec := run.p.r, &run.record
	// The rest of the record belongs to whoever reports the run meanwhile.
	write := func(b ledger.Ledger) {
		stored, _ := journalTable.Get(b.Tx, run.uid[:])
		stored.Retry, stored.HoldUntil = rec.Retry, rec.HoldUntil
		journalTable.Put(b.Tx, run.uid[:], &stored)
		r.addTokensUsed(b, rec.Work.Agent, tokens)
	}
	for err := r.update(write); err != nil; err = r.update(write) {
		run.p.logger.Error("cannot write a run's attempt to the runner's state", "run", run.uid, "error", err)
		if !r.sleep(r.watchCtx, longestRetry) {
			return false
		}
	}
	return true
}

// attemptAge returns how long ago the present attempt started.
func (run *activeRun) attemptAge() time.Duration {
	if state := run.record.Retry; state != nil {
		return max(time.Since(state.StartedAt), 0)
	}
	return max(run.p.r.now().Sub(run.record.Evidence.StartedAt), 0)
}

// reportNews starts to report the run as running, with a message. The reporting before it must have been stopped.
func (run *activeRun) reportNews(message string) {
	run.record.Evidence.Summary.Message = message
	run.stopReporting = run.reportRunning()
}

func (run *activeRun) noteAttempt() {
	if state := run.record.Retry; state != nil && state.policy().Retries > 0 {
		run.note("%s", state.attemptName())
	}
}

// note adds a line to the run's log, while no supervisor writes there.
func (run *activeRun) note(format string, args ...any) {
	if err := run.p.r.logs.Note(run.uid, format, args...); err != nil {
		run.p.logger.Warn("cannot write to a run's log", "run", run.uid, "error", supervisor.Pathless(err))
	}
}
