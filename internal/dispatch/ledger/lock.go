package ledger

import (
	"iter"
	"slices"
	"time"

	"github.com/katacron/katacron/cron/schedule"
	"github.com/katacron/katacron/proto"
)

// Lock is held by a run from its claim until its runner says that it has ended.
type Lock struct {
	Project proto.UID         `json:"project"`
	RunUID  proto.UID         `json:"run_uid"`
	Run     proto.RunIdentity `json:"run"`
	Due     proto.Due         `json:"due"`
	Since   time.Time         `json:"since"`
	// Until is when the lock ends, unless it is renewed.
	Until time.Time `json:"until"`
	// Ticket orders locks as they were granted. It is a time, so that it also orders those of jobs that share a cursor.
	Ticket int64 `json:"ticket"`
	// Cursor is the key of the cursor that the run was given, if it has one.
	Cursor []byte `json:"cursor,omitzero"`
	// Orphan says that the run has been recorded as unknown, and that only its lock is left.
	Orphan bool `json:"orphan,omitzero"`
}

func (l *Lock) key() []byte { return slices.Concat(l.Run.JobUID[:], l.RunUID[:]) }

// Skip returns the skip of the lock's occurrence, on the machine that claimed it.
func (l *Lock) Skip(reason proto.FireSkipReason, detail string) proto.SkippedSpan {
	return proto.SkippedSpan{
		JobUID:             l.Run.JobUID,
		DefinitionEventUID: l.Run.DefinitionEventUID,
		First:              l.Due.At,
		Last:               l.Due.At,
		Count:              1,
		Key:                l.Due.Key,
		Reason:             reason,
		Detail:             detail,
		Machine:            l.Run.ExecutorLabel,
	}
}

// Locks yields the locks of every job, those that have just run out too.
func (l Ledger) Locks() iter.Seq[Lock] { return locksTable.Rows(l.Tx, nil, nil) }

// Abandoned yields the locks whose runners stopped renewing them, and may yet say how their runs ended.
func (l Ledger) Abandoned() iter.Seq[Lock] { return abandonedTable.Rows(l.Tx, nil, nil) }

// Abandon frees a lock that has run out, and remembers it in case its runner comes back.
func (l Ledger) Abandon(lock *Lock) {
	locksTable.Delete(l.Tx, lock.key())
	abandonedTable.Put(l.Tx, lock.key(), lock)
}

// Forget drops an abandoned lock.
func (l Ledger) Forget(lock *Lock) { abandonedTable.Delete(l.Tx, lock.key()) }

// Orphan lets go of a run whose outcome is unknown. Its lock stays until the given time, for work
// that outlives its runner.
func (l Ledger) Orphan(lock *Lock, until time.Time) {
	if !until.After(l.Now) {
		locksTable.Delete(l.Tx, lock.key())
		return
	}
	lock.Until = until
	lock.Orphan = true
	locksTable.Put(l.Tx, lock.key(), lock)
}

func (j jobLedger) claim(actor string, op *proto.ClaimOp) Result {
	lock := Lock{
		Project: j.project,
		RunUID:  op.RunUID,
		Run:     op.Run,
		Due:     op.Due,
		Since:   j.Now,
		Cursor:  cursorKey(j.project, j.job),
	}
	lock.Run.Actor = actor
	if known, ok := locksTable.Get(j.Tx, lock.key()); ok {
		// Its runner lost the answer, and asks again.
		if known.Run != lock.Run || !known.Until.After(j.Now) {
			return verdict(proto.VerdictTaken)
		}
		return j.grant(&known, op)
	}
	if refusal := j.check(op, op.Due, op.Due.At); refusal != proto.VerdictDone {
		return verdict(refusal)
	}
	if !j.job.Definition.Enabled {
		return verdict(proto.VerdictStale)
	}
	holder := j.lockHolder()
	if holder != nil && WaitsForRun(&j.job.Definition, op.Due, holder.Since) {
		return verdict(proto.VerdictBusy)
	}
	j.MarkHandled(j.job.UID, op.Due)
	if holder != nil {
		result := verdict(proto.VerdictForbidden)
		result.Skipped = new(new(OverlapSkip(op.Due)).Of(j.job))
		return result
	}
	row, _ := claimedTable.Get(j.Tx, j.job.UID[:])
	row.LastTicket = max(j.Now.UnixMicro(), row.LastTicket+1)
	claimedTable.Put(j.Tx, j.job.UID[:], &row)
	lock.Ticket = row.LastTicket
	return j.grant(&lock, op)
}

// WaitsForRun reports whether an occurrence waits for a run that has been in flight since the given
// time, rather than being skipped. It does if it belongs to a backlog that must all be run.
func WaitsForRun(job *proto.JobDefinition, due proto.Due, since time.Time) bool {
	return job.Catchup == schedule.CatchupAll && due.Key == "" && !due.At.After(since)
}

// OverlapSkip returns the skip of an occurrence that met a run in flight.
func OverlapSkip(due proto.Due) proto.FireSkip {
	return proto.FireSkip{
		First:  due.At,
		Last:   due.At,
		Count:  1,
		Key:    due.Key,
		Reason: proto.ConcurrencyForbidden,
		Detail: "an earlier run had not ended",
	}
}

func (j jobLedger) lockHolder() *Lock {
	if j.job.Definition.Overlap == proto.OverlapAllow {
		return nil
	}
	for lock := range locksTable.Rows(j.Tx, j.job.UID[:], nil) {
		if lock.Until.After(j.Now) {
			return &lock
		}
	}
	return nil
}

func (j jobLedger) grant(lock *Lock, op *proto.ClaimOp) Result {
	j.extend(lock, op)
	stored, _ := cursorsTable.Get(j.Tx, lock.Cursor)
	return Result{ClaimResult: proto.ClaimResult{Verdict: proto.VerdictDone, Cursor: stored.Value}}
}

func (j jobLedger) extend(lock *Lock, op *proto.ClaimOp) {
	if until := j.Now.Add(time.Duration(op.LockSeconds) * time.Second); until.After(lock.Until) {
		lock.Until = until
		locksTable.Put(j.Tx, lock.key(), lock)
	}
}

// applyToLock renews a lock, stores its run's cursor or releases it. Only the lock's own actor may.
func (j jobLedger) applyToLock(actor string, op *proto.ClaimOp) Result {
	key := slices.Concat(j.job.UID[:], op.RunUID[:])
	lock, held := locksTable.Get(j.Tx, key)
	if !held {
		lock, _ = abandonedTable.Get(j.Tx, key)
	}
	switch {
	case lock.RunUID.IsZero() || lock.Run.Actor != actor:
		return verdict(proto.VerdictLost)
	case op.Kind == proto.OpAdvance:
		return verdict(j.storeCursor(&lock, op))
	case op.Kind == proto.OpSettle:
		locksTable.Delete(j.Tx, key)
		abandonedTable.Delete(j.Tx, key)
		result := verdict(proto.VerdictDone)
		if op.Skip != nil {
			result.Skipped = new(lock.Skip(op.Skip.Reason, op.Skip.Detail))
		}
		return result
	case !held || !lock.Until.After(j.Now):
		return verdict(proto.VerdictLost)
	default:
		j.extend(&lock, op)
		return verdict(proto.VerdictDone)
	}
}
