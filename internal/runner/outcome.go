package runner

import (
	"cmp"
	"errors"
	"strings"
	"time"

	"github.com/katacron/katacron/internal/dispatch/ledger"
	"github.com/katacron/katacron/internal/instant"
	"github.com/katacron/katacron/internal/runner/supervisor"
	"github.com/katacron/katacron/proto"
)

// This file takes a run from the end of its work to its record.

func (run *activeRun) outcomeOf(result *supervisor.Result) proto.FireOutcome {
	switch cause := result.Cause; {
	case result.OK:
		return proto.FireSucceeded
	case cause == supervisor.TimedOut:
		return proto.FireTimedOut
	case cause == supervisor.Cancelled:
		return proto.FireCancelled
	case cause == supervisor.Lost, cause == supervisor.Stopped && run.record.Work.Calls: // it may still be running
		return proto.FireUnknown
	case cause == supervisor.Stopped:
		return proto.FireCancelled
	default:
		return proto.FireFailed
	}
}

func (run *activeRun) finishRun(result *supervisor.Result, ended time.Time) {
	r, rec, evidence := run.p.r, &run.record, &run.record.Evidence
	outcome, message := run.outcomeOf(result), result.Message
	if result.Cause != "" {
		message = string(result.Cause) + "\n" + message
	}
	rec.Cursor = result.Cursor
	evidence.Status = outcome.Status()
	evidence.EndedAt = instant.Latest(ended, evidence.StartedAt)
	evidence.Summary = proto.Summary{
		Version:      1,
		Message:      strings.TrimSpace(message),
		InputTokens:  result.Usage.InputTokens,
		OutputTokens: result.Usage.OutputTokens,
	}
	if rec.Retry != nil {
		rec.Retry.addToSummary(&evidence.Summary)
	}
	withoutOutput, _, _ := strings.Cut(evidence.Summary.Message, "\n\n")
	run.p.logger.Info("run ended", "job", cmp.Or(rec.Work.JobName, "-"), "run", rec.RunUID, "outcome", outcome)
	r.metrics.runEnded(&rec.Work, outcome, evidence.EndedAt.Sub(evidence.StartedAt))
	run.storeAndDeliver(&proto.ClaimOp{Outcome: outcome, Message: clipDetail(withoutOutput)}, result.Usage.Tokens())
}

// skipUnstarted turns a claim whose work never started into a skip.
func (run *activeRun) skipUnstarted(cause error) {
	run.record.Evidence = proto.Evidence{}
	run.record.Issue = nil
	reason := proto.DispatchStartFailed
	if errors.Is(cause, errGrantedTooLate) {
		reason = proto.HubUnreachable
	}
	skip := skipOne(run.claim.Due, reason, clipDetail(cause.Error()))
	run.storeAndDeliver(&proto.ClaimOp{Skip: skip}, 0)
	run.p.logger.Warn("skipped",
		"job", run.job.Job.Name, "occurrence", run.claim.Due.String(), "reason", skip.Reason, "detail", cause)
}

// storeAndDeliver writes how the run ended to the journal, with the tokens that it used, and then tries to deliver
// the record.
func (run *activeRun) storeAndDeliver(settle *proto.ClaimOp, tokens int64) {
	r, rec := run.p.r, &run.record
	var goneLogs []proto.UID
	if rec.hasLog() {
		goneLogs = r.logs.Ended(rec.RunUID)
	}
	// A function whose call was cut short may still be running, so it keeps its lock, as it does after a crash.
	if settle.Outcome != proto.FireUnknown {
		rec.HoldUntil = time.Time{}
	}
	settle.Kind = proto.OpSettle
	settle.JobUID = rec.Run.JobUID
	settle.RunUID = rec.RunUID
	write := func(b ledger.Ledger) {
		rec.Settle = nil
		switch lock, held := b.Find(settle.JobUID, rec.RunUID); {
		case rec.Shared:
			rec.Settle = settle
		case held && !rec.HoldUntil.IsZero():
			b.Orphan(&lock, rec.HoldUntil)
		case held:
			run.applyToOwnLock(b, settle)
		}
		journalTable.Put(b.Tx, rec.RunUID[:], rec)
		r.addTokensUsed(b, rec.Work.Agent, tokens)
		for _, run := range goneLogs {
			logsTable.Delete(b.Tx, run[:])
		}
	}
	// Until this is on disk, only a supervisor's result could tell the next runner the outcome.
	for err := r.update(write); err != nil; err = r.update(write) {
		run.p.logger.Error("cannot write a run's outcome to the runner's state", "run", rec.RunUID, "error", err)
		delivered := rec.Shared && run.deliver() == nil
		if delivered || !r.sleep(r.watchCtx, longestRetry) {
			return
		}
	}
	if run.handle != nil {
		r.supervisors.Forget(rec.RunUID)
	}
	if run.deliveryErr = run.deliver(); run.deliveryErr != nil && rec.Shared {
		r.undelivered.Store(run.jobUID, run.uid)
	}
}

func (run *activeRun) deliver() error {
	run.renewal.awaitLast()
	return run.p.deliver(&run.record)
}
