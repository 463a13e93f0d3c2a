package runner

import (
	"github.com/go-json-experiment/json/jsontext"

	"github.com/katacron/katacron/internal/dispatch/ledger"
	"github.com/katacron/katacron/internal/runner/outbox"
	"github.com/katacron/katacron/internal/runner/supervisor"
	"github.com/katacron/katacron/proto"
)

// This file gets a function's next cursor to its ledger. A run succeeds only if that is stored, so while the hub
// is away the cursor waits in the journal, and the run's outcome waits with it.

const claimUnknown = "the claim is no longer known"

func advanceOp(job, run proto.UID, cursor jsontext.Value) *proto.ClaimOp {
	return &proto.ClaimOp{Kind: proto.OpAdvance, JobUID: job, RunUID: run, Cursor: cursor}
}

func (r *Runner) cursorFailure(rec *journalRecord, cause string) supervisor.Result {
	r.metrics.cursorFailed(&rec.Work)
	const message = "reason: cursor_write_failed\nHTTP 200, but its cursor could not be stored: "
	return supervisor.Result{Message: message + cause}
}

// storeCursor returns the result as it stands once the ledger has been given its cursor. If the ledger cannot be
// reached, the result keeps the cursor.
func (run *activeRun) storeCursor(result supervisor.Result) supervisor.Result {
	answer, err := run.askLedger(advanceOp(run.jobUID, run.uid, result.Cursor))
	switch {
	case run.shared && outbox.Unavailable(err):
		return result
	case err != nil:
		return run.p.r.cursorFailure(&run.record, "its store cannot be reached")
	case answer.Verdict != proto.VerdictDone:
		return run.p.r.cursorFailure(&run.record, claimUnknown)
	default:
		result.Cursor = nil
		return result
	}
}

// sendCursor gives the project's owner a cursor that has waited in the journal, and updates the record. It reports
// false if another delivery has finished the record meanwhile.
func (p *project) sendCursor(rec *journalRecord) (recorded bool, err error) {
	answer, err := p.claims.do(advanceOp(rec.Run.JobUID, rec.RunUID, rec.Cursor))
	if outbox.Unavailable(err) {
		return false, ownerUnavailableError{err}
	}
	stored := err == nil && answer.Verdict == proto.VerdictDone
	err = p.r.update(func(b ledger.Ledger) {
		var latest journalRecord
		if latest, recorded = journalTable.Get(b.Tx, rec.RunUID[:]); !recorded {
			return
		}
		if len(latest.Cursor) > 0 && !stored {
			latest.Evidence.Status, latest.Settle.Outcome = proto.RunFailed, proto.FireFailed
			latest.Evidence.Summary.Message = p.r.cursorFailure(&latest, claimUnknown).Message
		}
		latest.Cursor = nil
		journalTable.Put(b.Tx, rec.RunUID[:], &latest)
		latest.revision = rec.revision
		*rec = latest
	})
	return recorded, err
}
