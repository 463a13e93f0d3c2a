package dispatch

import (
	"context"
	"slices"
	"time"

	"github.com/katacron/katacron/cron"
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/agenda"
	"github.com/katacron/katacron/internal/dispatch/ledger"
	"github.com/katacron/katacron/proto"
)

const (
	reapEvery = time.Second
	// An abandoned lock is kept for a while, in case a spoke pushes its run. It is checked less often.
	reapsPerRecheck = 15
	keepAbandoned   = 7 * 24 * time.Hour
)

// These are the summaries of the runs that the hub gives up.
const (
	silentSummary  = proto.RunnerLostLine + "\nIts runner stopped renewing its claim, and reported no outcome."
	goneSummary    = proto.RunnerLostLine + "\nIts machine has neither its processes nor its outcome."
	removedSummary = proto.RunnerLostLine + "\nIts machine was removed, or its spoke revoked, while it ran."
	releaseSummary = proto.ReleasedLine + "\nIts lock was freed by "
)

// Reaper returns the chore that frees the locks which no longer hold, and records their runs as unknown.
func Reaper(store *fold.Store) agenda.Chore {
	reaps := 0
	return agenda.Chore{Name: "locks", Run: func(ctx context.Context) (time.Duration, error) {
		recheck := reaps%reapsPerRecheck == 0
		reaps++
		// The check is a read of its own, so that the store's writer is not taken unless there is work.
		var found bool
		err := store.View(func(v *fold.View) error {
			found = len(expiredLocks(v)) > 0 || recheck && len(abandonedLocksToEnd(v)) > 0
			return nil
		})
		if found {
			err = store.Update(ctx, reap)
		}
		return reapEvery, err
	}}
}

func expiredLocks(v *fold.View) []ledger.Lock {
	l := ledgerOf(v)
	return slices.DeleteFunc(slices.Collect(l.Locks()), func(lock ledger.Lock) bool {
		return !l.IsSilent(&lock) || isStillKept(v, &lock) || v.IsRecovering(lock.Project)
	})
}

// abandonedLocksToEnd returns the abandoned locks whose runs have since arrived as running, and those
// that are too old to keep.
func abandonedLocksToEnd(v *fold.View) []ledger.Lock {
	return slices.DeleteFunc(slices.Collect(ledgerOf(v).Abandoned()), func(lock ledger.Lock) bool {
		run, _ := v.Run(lock.Project, lock.RunUID)
		return run.Status != proto.RunRunning && v.SettledNow().Sub(lock.Until) < keepAbandoned
	})
}

func reap(tx *fold.Tx) error {
	l := ledgerOf(tx.View)
	for _, lock := range abandonedLocksToEnd(tx.View) {
		recordUnknown(tx, &lock, silentSummary)
		if tx.SettledNow().Sub(lock.Until) >= keepAbandoned {
			l.Forget(&lock)
		}
	}
	for _, lock := range expiredLocks(tx.View) {
		l.Abandon(&lock)
		recordUnknown(tx, &lock, silentSummary)
	}
	return nil
}

// recordUnknown records a lock's run as unknown, since its runner can no longer report it. It ignores a
// refusal, such as that of an archived project, because a run that is left running is checked again.
func recordUnknown(tx *fold.Tx, lock *ledger.Lock, summary string) {
	run, known := tx.Run(lock.Project, lock.RunUID)
	switch {
	case !tx.ActsFor(lock.Project):
		return
	case known && (run.Status != proto.RunRunning || run.Actor != lock.Run.Actor):
		return
	case known:
	case tx.RunAnywhere(lock.RunUID) || tx.WasPruned(lock.Project, lock.RunUID):
		return
	case mayHaveAnotherIdentity(tx.View, lock):
		gap := lock.Skip(proto.HubUnreachable, "its runner stopped renewing its claim, and has not reported the run")
		gap.MayHaveRun = true
		_, _ = cron.RecordSkip(tx, lock.Project, lock.Run.Actor, gap)
		return
	default:
		run.RunDocument = proto.RunDocument{UID: lock.RunUID, RunIdentity: lock.Run, CreatedAt: tx.Now()}
		run.StartedAt = lock.Since
	}
	guessStatus(tx, lock.Project, run.RunDocument, proto.RunUnknown, summary)
}

// IsGivenUp reports whether a run is unknown only because the hub no longer hears from its runner.
func IsGivenUp(run *proto.Run) bool {
	message := run.Summary.Message
	return run.Status == proto.RunUnknown && (message == silentSummary || message == removedSummary)
}

// recordRunningAgain takes back the hub's guess that a run has died, now that its runner has been heard from.
func recordRunningAgain(tx *fold.Tx, project, uid proto.UID) {
	if run, _ := tx.Run(project, uid); IsGivenUp(&run) {
		guessStatus(tx, project, run.RunDocument, proto.RunRunning, "")
	}
}

// guessStatus writes with the lowest clock, so that it loses to an outcome that is still on its way from a spoke.
func guessStatus(tx *fold.Tx, project proto.UID, run proto.RunDocument, status proto.RunStatus, summary string) {
	run.Status = status
	run.Summary = proto.Summary{Version: 1, Message: summary}
	_ = tx.Emit(fold.Draft{
		Project: project, Type: proto.RunObserved, Actor: run.Actor, Payload: &run, LowestClock: true,
	})
}

// mayHaveAnotherIdentity reports whether a spoke may hold the run with an issue that was made after
// the claim. If the run were recorded without that issue, the spoke's own report would be refused.
func mayHaveAnotherIdentity(v *fold.View, lock *ledger.Lock) bool {
	var version proto.Document[proto.JobDefinition]
	r, ok := v.LookupRecord(lock.Run.DefinitionEventUID)
	if !ok || proto.Decode(v.Event(r).Payload, &version) != nil {
		return true
	}
	if policy := version.Definition.Issue; policy == nil || policy.Kind != proto.IssuePerRun {
		return false
	}
	return len(slices.Collect(v.EnrollmentsOf(lock.Project, lock.Run.Actor))) > 0
}
