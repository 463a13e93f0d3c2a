package dispatch

import (
	"iter"
	"slices"
	"time"

	"github.com/katacron/katacron/cron"
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/dispatch/ledger"
	"github.com/katacron/katacron/proto"
)

// A run's processes go on when its runner cannot reach the hub. So where overlap is forbidden, the hub keeps
// the lock of a runner that has fallen silent. This file holds the ways in which such a lock is freed.

// isStillKept reports whether the hub must go on keeping a lock that is not being renewed.
func isStillKept(v *fold.View, lock *ledger.Lock) bool {
	if !ledgerOf(v).Holds(lock) || hasOutcome(v, lock.Project, lock.RunUID) {
		return false
	}
	job, _ := fold.Definition[proto.JobDefinition](v, lock.Project, lock.Run.JobUID)
	return job.Definition.Overlap == proto.OverlapForbid
}

// hasOutcome reports whether a run is known to be over. The hub's own guess does not count.
func hasOutcome(v *fold.View, project, uid proto.UID) bool {
	run, known := v.Run(project, uid)
	if !known {
		return v.WasPruned(project, uid)
	}
	return run.Status != proto.RunRunning && !IsGivenUp(&run)
}

// FreeLocksOf frees the locks of spokes that have been revoked, and records their runs as unknown.
func FreeLocksOf(tx *fold.Tx, project proto.UID, actors []string) {
	freeLocks(tx, project, func(holder proto.Machine) bool { return slices.Contains(actors, holder.Actor) })
}

func freeLocks(tx *fold.Tx, project proto.UID, isGone func(holder proto.Machine) bool) {
	l := ledgerOf(tx.View)
	for _, lock := range slices.Collect(l.Locks()) {
		if lock.Project == project && isGone(lock.Run.Machine()) {
			l.Abandon(&lock)
			recordUnknown(tx, &lock, removedSummary)
		}
	}
}

// KeptLock is a lock that stays if its runner falls silent.
type KeptLock struct {
	Run     proto.UID
	Machine proto.Machine
	// RenewedAt is when its runner was last heard from, and SilentAt when the next renewal is overdue.
	RenewedAt, SilentAt time.Time
	// Until is when the run's timeout frees it. It is zero if there is none.
	Until time.Time
}

// KeptLockOf returns the lock that keeps a job from running, if that is one that stays.
func KeptLockOf(v *fold.View, job proto.UID) (KeptLock, bool) {
	l := ledgerOf(v)
	for lock := range l.LocksOf(job) {
		if lock.Kept && (!l.IsSilent(&lock) || isStillKept(v, &lock)) {
			return KeptLock{
				Run:       lock.RunUID,
				Machine:   lock.Run.Machine(),
				RenewedAt: lock.RenewedAt,
				SilentAt:  l.SilentAt(&lock),
				Until:     l.KeptUntil(&lock),
			}, true
		}
	}
	return KeptLock{}, false
}

// SilentLocks yields the project and the job of each kept lock whose renewal is overdue.
func SilentLocks(v *fold.View) iter.Seq2[proto.UID, proto.UID] {
	return func(yield func(project, job proto.UID) bool) {
		l := ledgerOf(v)
		for lock := range l.Locks() {
			if lock.Kept && l.IsSilent(&lock) && !yield(lock.Project, lock.Run.JobUID) {
				return
			}
		}
	}
}

// keptLocksOf tells a machine which locks are kept for it, so that it can give up those of runs that it lacks.
func keptLocksOf(v *fold.View, project proto.UID, machine proto.Machine) proto.ClaimResult {
	l, result := ledgerOf(v), proto.ClaimResult{Verdict: proto.VerdictDone}
	for lock := range l.Locks() {
		if lock.Kept && lock.Project == project && lock.Run.Machine() == machine {
			held := proto.HeldLock{JobUID: lock.Run.JobUID, RunUID: lock.RunUID, Silent: l.IsSilent(&lock)}
			result.Held = append(result.Held, held)
		}
		if len(result.Held) == proto.MaxPageSize {
			break
		}
	}
	return result
}

// abandon frees a lock whose machine says that the run's processes are gone. A lock that is being renewed
// stays, since then another runner has the same name, or has only just started the run.
func abandon(tx *fold.Tx, actor string, op *proto.ClaimOp) proto.ClaimResult {
	l := ledgerOf(tx.View)
	switch lock, inForce := l.Find(op.JobUID, op.RunUID); {
	case !inForce || lock.Run.Actor != actor:
		return proto.ClaimResult{Verdict: proto.VerdictLost}
	case !l.IsSilent(&lock):
		return proto.ClaimResult{Verdict: proto.VerdictBusy}
	default:
		l.Abandon(&lock)
		recordUnknown(tx, &lock, goneSummary)
		return proto.ClaimResult{Verdict: proto.VerdictDone}
	}
}

// Release frees a run's lock for an operator. The run is unknown until its runner says otherwise.
func Release(tx *fold.Tx, at cron.Target) (proto.ReleaseResponse, error) {
	if !tx.Binding(at.Project).Owns() {
		return proto.ReleaseResponse{}, proto.Errorf(proto.CodeFederatedReadOnly, "only a project's hub has its locks").
			WithHint("release the run on the hub")
	}
	l := ledgerOf(tx.View)
	locks := slices.AppendSeq(slices.Collect(l.Locks()), l.Abandoned())
	i := slices.IndexFunc(locks, func(x ledger.Lock) bool { return x.Project == at.Project && x.RunUID == at.UID })
	if i < 0 {
		return proto.ReleaseResponse{}, whyNoLock(tx.View, at)
	}
	lock := &locks[i]
	out := proto.ReleaseResponse{
		RunUID:         lock.RunUID,
		JobUID:         lock.Run.JobUID,
		Machine:        lock.Run.Machine().Name(),
		StillReporting: !lock.Released && !l.IsSilent(lock),
		Replayed:       lock.Released,
	}
	lock.Released = true
	l.Abandon(lock)
	recordUnknown(tx, lock, releaseSummary+at.Actor+", and its outcome is not known.")
	out.Events = tx.Receipts()
	return out, nil
}

func whyNoLock(v *fold.View, at cron.Target) error {
	switch run, known := v.Run(at.Project, at.UID); {
	case !known:
		return proto.Errorf(proto.CodeNotFound, "this project has no run %s", at.UID)
	case run.Status != proto.RunRunning:
		return proto.Errorf(proto.CodeCronConflict, "run %s holds no lock, and its status is %s", at.UID, run.Status).
			WithData("current", run)
	default:
		const hint = "a job placed on each has its lock on its machine; `kata cron run cancel %s` ends the run there"
		return proto.Errorf(proto.CodeCronConflict, "run %s holds no lock on the hub", at.UID).
			WithHint(hint, at.UID).WithData("current", run)
	}
}

// HasLock reports whether a run holds its job's lock, which Release would free.
func HasLock(v *fold.View, run *proto.Run) bool {
	_, inForce := ledgerOf(v).Find(run.JobUID, run.UID)
	return inForce
}
