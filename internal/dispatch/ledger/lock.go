package ledger

import (
	"iter"
	"slices"
	"strings"
	"time"

	"github.com/katacron/katacron/cron/schedule"
	"github.com/katacron/katacron/internal/instant"
	"github.com/katacron/katacron/proto"
)

// Lock is held by a run from its claim until its runner says that it has ended.
type Lock struct {
	Project proto.UID         `json:"project"`
	RunUID  proto.UID         `json:"run_uid"`
	Run     proto.RunIdentity `json:"run"`
	Due     proto.Due         `json:"due"`
	Since   time.Time         `json:"since"`
	// Until is when the lock runs out, as that was reckoned at RenewedAt. SilentAt allows for the clock's steps.
	Until     time.Time `json:"until"`
	RenewedAt time.Time `json:"renewed_at,omitzero"`
	// Kept says that the lock holds even when it has run out, since its processes go on. They do so for no longer
	// than TimeoutSeconds, if that is set.
	Kept           bool  `json:"kept,omitzero"`
	TimeoutSeconds int64 `json:"timeout_seconds,omitzero"`
	// Takeover says that its processes are ended before it runs out.
	Takeover bool `json:"takeover,omitzero"`
	// Released says that an operator has freed it, so that its runner cannot take it again.
	Released bool `json:"released,omitzero"`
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

// LocksOf yields the locks of one job.
func (l Ledger) LocksOf(job proto.UID) iter.Seq[Lock] { return locksTable.Rows(l.Tx, job[:], nil) }

// Abandoned yields the locks whose runners stopped renewing them, and may yet say how their runs ended.
func (l Ledger) Abandoned() iter.Seq[Lock] { return abandonedTable.Rows(l.Tx, nil, nil) }

// Abandon frees a lock, and remembers it in case its runner comes back.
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
	if !lock.Orphan {
		lock.Until, lock.RenewedAt = until, l.Now
	}
	lock.Orphan = true
	locksTable.Put(l.Tx, lock.key(), lock)
}

func (j jobLedger) newLock(actor string, op *proto.ClaimOp) Lock {
	job := &j.job.Definition
	lock := Lock{
		Project:  j.project,
		RunUID:   op.RunUID,
		Run:      op.Run,
		Due:      op.Due,
		Since:    j.Now,
		Kept:     op.GoesOn && job.Overlap == proto.OverlapForbid && job.StartsProcesses(),
		Takeover: !op.GoesOn && job.Runner.TakeoverSeconds > 0,
	}
	lock.Run.Actor = actor
	// The timeout of another version says nothing of this run.
	if op.DefinitionEventUID == j.job.DefinitionEventUID {
		lock.TimeoutSeconds = int64(job.LongestRun() / time.Second)
	}
	return lock
}

// KeepLockFor gives a run that is going on the lock that a restore has lost, if its job's locks are kept.
// The lock is silent until the run's runner renews it.
func (l Ledger) KeepLockFor(project proto.UID, job *proto.Job, run *proto.Run) {
	if known, _ := l.Find(job.UID, run.UID); !known.RunUID.IsZero() {
		return
	}
	lock := jobLedger{l, project, job}.newLock(run.Actor, &proto.ClaimOp{
		DefinitionEventUID: run.DefinitionEventUID,
		Due:                proto.Due{At: run.CreatedAt},
		RunUID:             run.UID,
		Run:                run.RunIdentity,
		GoesOn:             job.Definition.Runner.TakeoverSeconds == 0,
	})
	lock.Until, lock.RenewedAt = l.Now, l.Now
	if lock.Kept {
		locksTable.Put(l.Tx, lock.key(), &lock)
	}
}

func (j jobLedger) claim(actor string, op *proto.ClaimOp) Result {
	lock := j.newLock(actor, op)
	lock.Cursor = cursorKey(j.project, j.job)
	if known, ok := locksTable.Get(j.Tx, lock.key()); ok {
		// Its runner lost the answer, and asks again.
		if known.Run != lock.Run || !j.Holds(&known) {
			return verdict(proto.VerdictTaken)
		}
		known.Since = j.Now
		return j.grant(&known, op)
	}
	if refusal := j.check(op, op.Due, op.Due.At); refusal != proto.VerdictDone {
		return verdict(refusal)
	}
	if !j.job.Definition.Enabled {
		return verdict(proto.VerdictStale)
	}
	holder := j.lockHolder()
	if holder != nil && (j.mayHaveEnded(holder) || WaitsForRun(&j.job.Definition, op.Due, holder.Since)) {
		return verdict(proto.VerdictBusy)
	}
	// A backfill keeps the lock nearly all the time, and must not cost the job its present occurrences.
	if holder != nil && !holder.Run.BackfillUID.IsZero() {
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
	row.GrantedTo = lock.Run.Machine()
	if op.Due.Key == "" {
		row.Granted = op.Due.At.UTC()
	}
	claimedTable.Put(j.Tx, j.job.UID[:], &row)
	lock.Ticket = row.LastTicket
	return j.grant(&lock, op)
}

// WaitsForRun reports whether an occurrence waits for a run that has been in flight since the given
// time, rather than being skipped. One of a schedule does if it belongs to a backlog that must all
// be run. Any other does because nothing later makes up for it.
func WaitsForRun(job *proto.JobDefinition, due proto.Due, since time.Time) bool {
	switch {
	case due.Key == "":
		return job.Catchup == schedule.CatchupAll && !due.At.After(since)
	case strings.HasPrefix(due.Key, proto.ManualKeyPrefix):
		return TriggersWait(job)
	default:
		return true
	}
}

// TriggersWait reports whether a job's triggers wait for a run in flight. Those of a function are skipped.
func TriggersWait(job *proto.JobDefinition) bool { return job.Action.Function == nil }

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
	for lock := range j.LocksOf(j.job.UID) {
		if j.Holds(&lock) {
			return &lock
		}
	}
	return nil
}

func (j jobLedger) grant(lock *Lock, op *proto.ClaimOp) Result {
	j.extend(lock, op)
	stored := j.loadCursor(lock.Cursor)
	return Result{ClaimResult: proto.ClaimResult{Verdict: proto.VerdictDone, Cursor: stored.Value}}
}

func (j jobLedger) extend(lock *Lock, op *proto.ClaimOp) {
	until := j.Now.Add(time.Duration(op.LockSeconds) * time.Second)
	if !lock.Until.IsZero() {
		until = instant.Latest(until, j.SilentAt(lock))
	}
	lock.Until, lock.RenewedAt = until, j.Now
	locksTable.Put(j.Tx, lock.key(), lock)
}

// Find returns a run's lock, and whether it is in force rather than abandoned. The lock is zero if there is none.
func (l Ledger) Find(job, run proto.UID) (lock Lock, inForce bool) {
	key := slices.Concat(job[:], run[:])
	lock, inForce = locksTable.Get(l.Tx, key)
	if !inForce {
		lock, _ = abandonedTable.Get(l.Tx, key)
	}
	return lock, inForce
}

// renew extends a lock. Work that goes on regardless also gets its lock back if that has run out, or if a
// restore has lost it, since nothing else would keep a second run from starting beside it.
func (j jobLedger) renew(actor string, op *proto.ClaimOp) Result {
	lock, inForce := j.Find(j.job.UID, op.RunUID)
	if lock.RunUID.IsZero() && op.GoesOn {
		lock = j.newLock(actor, op)
	}
	holds := inForce && j.Holds(&lock)
	if lock.RunUID.IsZero() || lock.Run.Actor != actor || lock.Released || !holds && !op.GoesOn {
		return verdict(proto.VerdictLost)
	}
	abandonedTable.Delete(j.Tx, lock.key())
	j.extend(&lock, op)
	result := verdict(proto.VerdictDone)
	result.Regained = !inForce
	return result
}

// applyToLock stores a run's cursor, or releases its lock. Only the lock's own actor may.
func (j jobLedger) applyToLock(actor string, op *proto.ClaimOp) Result {
	lock, _ := j.Find(j.job.UID, op.RunUID)
	switch {
	case lock.RunUID.IsZero() || lock.Run.Actor != actor:
		return verdict(proto.VerdictLost)
	case op.Kind == proto.OpAdvance:
		return verdict(j.storeCursor(&lock, op))
	default:
		locksTable.Delete(j.Tx, lock.key())
		abandonedTable.Delete(j.Tx, lock.key())
		result := verdict(proto.VerdictDone)
		if op.Skip != nil {
			result.Skipped = new(lock.Skip(op.Skip.Reason, op.Skip.Detail))
		}
		return result
	}
}
