// Package ledger decides who may run an occurrence. It holds how far each job's schedule has been
// claimed, the locks of the runs in flight, and the cursors of functions.
//
// It is no record of what happened: runs and skips are events, and a ledger only keeps an
// occurrence from being granted twice while its event is on the way. A project's owner has one for
// the jobs placed on one machine, and each runner has its own for the rest. It reads no clock.
package ledger

import (
	"crypto/sha256"
	"slices"
	"time"

	"github.com/katacron/katacron/eventlog"
	"github.com/katacron/katacron/internal/table"
	"github.com/katacron/katacron/proto"
)

var (
	claimedTable   = table.Named[jobRow]("ledger.claimed") // job
	keysTable      = eventlog.Table{Name: "ledger.keys"}   // job, hash of key
	locksTable     = table.Named[Lock]("ledger.flying")    // job, run
	abandonedTable = table.Named[Lock]("ledger.abandoned") // job, run
	cursorsTable   = table.Named[cursor]("ledger.cursors") // job or project, name and key
)

// An occurrence may be this far ahead of the ledger's clock. Beyond that, one runner's wrong clock
// would use up the occurrences of all.
const maxEarly = 2 * time.Second

// Ledger is the ledger within one transaction.
type Ledger struct {
	Tx  table.Tx
	Now time.Time
	// SteadySince is when the ledger's holder started, or its clock was last stepped. The difference between
	// two times says how much time has passed only if neither is before it.
	SteadySince time.Time
}

// jobRow is how far a job has been claimed. Occurrences are handled in order, so it holds only the time of the latest.
type jobRow struct {
	Through time.Time `json:"through,omitzero"`
	// MovedAt is what the clock showed when Through was set, and Granted is the latest occurrence that was claimed.
	MovedAt time.Time `json:"moved_at,omitzero"`
	Granted time.Time `json:"granted,omitzero"`
	// Undone holds the progress that was given up each time the clock went back, oldest first.
	Undone []undoneProgress `json:"undone,omitempty"`
	// LastTicket is the ticket of the job's latest lock.
	LastTicket int64 `json:"last_ticket,omitzero"`
	// GrantedTo is the machine that got that lock.
	GrantedTo proto.Machine `json:"granted_to,omitzero"`
}

func keyOf(job proto.UID, key string) []byte {
	sum := sha256.Sum256([]byte(key))
	return slices.Concat(job[:], sum[:16])
}

// Result is the answer to an operation, with the skip that it led to, if any. The caller records
// that skip in the same transaction.
type Result struct {
	proto.ClaimResult
	Skipped *proto.SkippedSpan
	// Regained is set if a renewal has taken a lock that had been given up.
	Regained bool
}

func verdict(v proto.Verdict) Result { return Result{ClaimResult: proto.ClaimResult{Verdict: v}} }

// jobLedger is one job's part of the ledger, during one operation.
type jobLedger struct {
	Ledger
	project proto.UID
	job     *proto.Job
}

// Apply does one operation for an actor. The answer to a peek has no State, which the caller reads from the fold.
func (l Ledger) Apply(project proto.UID, job *proto.Job, actor string, op *proto.ClaimOp) Result {
	j := jobLedger{l, project, job}
	var result Result
	switch op.Kind {
	case proto.OpClaim:
		result = j.claim(actor, op)
	case proto.OpSkip:
		result = j.skip(op)
	case proto.OpPeek:
		result.Verdict = proto.VerdictDone
		if !op.Due.At.IsZero() && l.Handled(job.UID, op.Due) {
			result.Verdict = proto.VerdictTaken
		}
	case proto.OpRenew:
		result = j.renew(actor, op)
	default:
		result = j.applyToLock(actor, op)
	}
	result.Through = l.Through(job.UID)
	return result
}

// check says whether an operation may handle the occurrences from first to last.
func (j jobLedger) check(op *proto.ClaimOp, first proto.Due, last time.Time) proto.Verdict {
	switch {
	case j.Handled(j.job.UID, first):
		return proto.VerdictTaken
	case op.DefinitionEventUID != j.job.DefinitionEventUID || j.job.Deleted():
		return proto.VerdictStale
	case last.After(j.Now.Add(maxEarly)) && !proto.IsTriggerKey(first.Key):
		return proto.VerdictEarly
	case IsAhead(op.DecidedAt, j.Now):
		return proto.VerdictEarly // what is too late by that clock may be on time for another runner
	default:
		return proto.VerdictDone
	}
}

func (j jobLedger) skip(op *proto.ClaimOp) Result {
	span := op.Skip.Of(j.job)
	result := verdict(j.check(op, proto.Due{At: span.First, Key: span.Key}, span.Last))
	if result.Verdict != proto.VerdictDone {
		return result
	}
	if !span.LeftToOthers {
		j.MarkHandled(j.job.UID, proto.Due{At: span.Last, Key: span.Key})
	}
	result.Skipped = &span
	return result
}

// Handled reports whether an occurrence of a job has been claimed or skipped.
func (l Ledger) Handled(job proto.UID, due proto.Due) bool {
	if due.Key == "" {
		return !due.At.After(l.Through(job))
	}
	return l.Tx.Get(keysTable, keyOf(job, due.Key)) != nil
}

// MarkHandled keeps an occurrence from being granted. For one of a schedule, that goes for all earlier ones too.
func (l Ledger) MarkHandled(job proto.UID, due proto.Due) {
	if due.Key != "" {
		l.Tx.Put(keysTable, keyOf(job, due.Key), nil)
		return
	}
	if row, _ := claimedTable.Get(l.Tx, job[:]); due.At.After(row.Through) {
		row.Through, row.MovedAt = due.At.UTC(), l.Now
		claimedTable.Put(l.Tx, job[:], &row)
	}
}

// Through returns the last occurrence of a job's schedule that has been claimed or skipped, or zero.
func (l Ledger) Through(job proto.UID) time.Time {
	row, _ := claimedTable.Get(l.Tx, job[:])
	return row.Through
}

// GrantedSince reports whether this ledger has granted a claim on a job since the given time, which may be zero.
func (l Ledger) GrantedSince(job proto.UID, since time.Time) bool {
	row, _ := claimedTable.Get(l.Tx, job[:])
	return row.LastTicket != 0 && row.LastTicket > since.UnixMicro()
}

// LastGrantedTo returns the machine that was granted a job's latest claim, if any was.
func (l Ledger) LastGrantedTo(job proto.UID) proto.Machine {
	row, _ := claimedTable.Get(l.Tx, job[:])
	return row.GrantedTo
}

// AddLocksAndCursor adds to a job's state what only the ledger knows: how far it is claimed, what
// is in flight, and where its cursor is.
func (l Ledger) AddLocksAndCursor(state *proto.FireState, project proto.UID, job *proto.Job) {
	if through := l.Through(job.UID); through.After(state.LastScheduleTime) {
		state.LastScheduleTime = through
	}
	for lock := range l.LocksOf(job.UID) {
		if lock.Orphan {
			continue
		}
		state.InFlightCount++
		if state.InFlight == nil {
			state.InFlight = &proto.InFlight{
				InvocationID: lock.RunUID,
				Since:        lock.Since,
				Runner:       lock.Run.ExecutorLabel,
			}
		}
		// A run is reported a moment after it starts.
		if lock.Since.After(state.LastFireTime) {
			state.LastFireTime, state.LastInvocationID = lock.Since, lock.RunUID
		}
	}
	state.Cursor = l.cursorPlace(project, job)
}
