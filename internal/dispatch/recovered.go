package dispatch

import (
	"slices"
	"time"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/dispatch/ledger"
	"github.com/katacron/katacron/internal/instant"
	"github.com/katacron/katacron/proto"
)

// This file brings the ledger of a restored owner in line with what its spokes have handed back.

// Survivors says which machines may still have the runs that a restored owner believes to be going on.
type Survivors struct {
	// Spokes holds the actor of each spoke, and whether that spoke has handed back all that it holds.
	Spokes map[string]bool
	// Others is for the runners that talk to the owner itself. After an import they are taken to be lost with its
	// machine, or their jobs would wait for an operator.
	Others bool
}

func (s Survivors) include(actor string) bool {
	_, isSpoke := s.Spokes[actor]
	return isSpoke || s.Others
}

// Recovered is for an owner whose recovery has just ended.
func Recovered(tx *fold.Tx, project proto.UID, survivors Survivors) {
	for _, uid := range slices.Collect(tx.JobUIDs(project)) {
		job, _ := fold.Definition[proto.JobDefinition](tx.View, project, uid)
		if !claimable(&job.Definition) {
			continue
		}
		statuses := tx.Statuses(project, uid)
		// The hub that was replaced may have gone on granting after the import.
		combined := tx.CombineStatuses(project, uid, statuses)
		if last := combined.LastRun(); last.Scheduled && !ledgerOf(tx.View).GrantedSince(uid, tx.SteadySince()) {
			raiseFence(tx, project, instant.Earliest(last.At, tx.Now()))
		}
		for _, status := range statuses {
			if status.IsRunning() && survivors.include(status.Machine.Actor) {
				run, _ := tx.Run(project, status.LastRun().UID)
				ledgerOf(tx.View).KeepLockFor(project, &job, &run)
			}
		}
	}
	reviewOldLocks(tx, project, survivors)
}

// reviewOldLocks frees the locks that came with the backup or the copy, unless their runs may be going on.
// One that goes on after all takes its lock again with its next renewal.
func reviewOldLocks(tx *fold.Tx, project proto.UID, survivors Survivors) {
	l := ledgerOf(tx.View)
	for _, lock := range slices.Collect(l.Locks()) {
		if lock.Project != project || !lock.RenewedAt.Before(tx.SteadySince()) {
			continue
		}
		neverStarted := survivors.Spokes[lock.Run.Actor] && !tx.RunAnywhere(lock.RunUID)
		mayGoOn := lock.Takeover || lock.Kept && survivors.include(lock.Run.Actor) && !neverStarted
		if !mayGoOn || hasOutcome(tx.View, project, lock.RunUID) {
			l.Abandon(&lock)
			recordUnknown(tx, &lock, silentSummary)
		}
	}
}

// A runner that cannot renew a lock tries again each second, so this leaves it time to find its hub too.
const lostLockTime = 10 * time.Second

// awaitsLostLock reports whether a claim must wait because another machine may have a run in flight whose lock a
// restore has lost. That run's next renewal brings the lock back. A claimant renews its own locks first.
func awaitsLostLock(v *fold.View, project proto.UID, job *proto.Job, actor string, op *proto.ClaimOp) bool {
	wait := min(lostLockTime, time.Duration(op.LockSeconds)*time.Second)
	since := v.SteadySince()
	if recovered := v.Restore(project).RecoveredAt; !ledger.IsAhead(recovered, v.Now()) {
		since = instant.Latest(since, recovered)
	}
	if job.Definition.Overlap != proto.OverlapForbid || !v.Now().Before(since.Add(wait)) {
		return false
	}
	fence := fenceOf(v, project)
	if fence.IsZero() || ledgerOf(v).GrantedSince(job.UID, fence) || handled(v, project, job.UID, op.Due) {
		return false
	}
	claimant := proto.Machine{Actor: actor, Label: op.Run.ExecutorLabel}
	return slices.ContainsFunc(v.Statuses(project, job.UID), func(s fold.Status) bool {
		return s.Machine != claimant && !s.LastRun().IsZero()
	})
}
