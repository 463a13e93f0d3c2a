package runner

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/katacron/katacron/proto"
)

// This file keeps the triggers that a task has yet to handle.

// A chain triggers its job without end, so a task remembers no more handled triggers than this. One that it has
// forgotten, and is offered again, costs a question to a ledger.
const maxHandledKeys = 2 * proto.MaxBackfillRuns

// compareTriggers gives the order in which triggers run. Those of backfills come last, so that a long backfill keeps
// nobody waiting. Triggers that were given together go by the occurrence or the upstream run that they stand for.
func compareTriggers(a, b proto.Signal) int {
	rank := func(s *proto.Signal) (group int, standsFor time.Time) {
		switch {
		case s.Backfill != nil:
			return 1, s.Backfill.Occurrence
		case s.After != nil:
			return 0, s.After.Last().EndedAt
		default:
			return 0, time.Time{}
		}
	}
	groupA, forA := rank(&a)
	groupB, forB := rank(&b)
	return cmp.Or(cmp.Compare(groupA, groupB), a.CreatedAt.Compare(b.CreatedAt), forA.Compare(forB))
}

func (t *task) addTrigger(signal proto.Signal) {
	defer t.wake()
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.job == nil || !t.job.responsibleFor(&signal) || t.handledKeys[signal.Due().Key] {
		return
	}
	i, _ := slices.BinarySearchFunc(t.signals, signal, compareTriggers)
	for ; i < len(t.signals) && compareTriggers(t.signals[i], signal) == 0; i++ {
		if t.signals[i].UID == signal.UID {
			return
		}
	}
	t.signals = slices.Insert(t.signals, i, signal)
}

// indexOfTrigger returns -1 if the task has no trigger with the occurrence key. The caller holds the task's lock.
func (t *task) indexOfTrigger(key string) int {
	if !proto.IsTriggerKey(key) {
		return -1
	}
	return slices.IndexFunc(t.signals, func(s proto.Signal) bool { return s.Due().Key == key })
}

// trigger returns the waiting trigger that an occurrence is of. It is zero for any other occurrence.
func (t *task) trigger(due proto.Due) proto.Signal {
	t.mu.Lock()
	defer t.mu.Unlock()
	if i := t.indexOfTrigger(due.Key); i >= 0 {
		return t.signals[i]
	}
	return proto.Signal{}
}

// removeTrigger reports whether the task had a trigger with the key. The caller holds the task's lock.
func (t *task) removeTrigger(key string) bool {
	i := t.indexOfTrigger(key)
	if i == 0 {
		t.signals = t.signals[1:] // the usual case, in which a long backfill need not be moved up
	} else if i > 0 {
		t.signals = slices.Delete(t.signals, i, i+1)
	}
	return i >= 0
}

// dropTrigger forgets the trigger with an occurrence key, without taking it for handled. It reports whether it had one.
func (t *task) dropTrigger(key string) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.removeTrigger(key)
}

// markKeyHandled notes that a trigger or a one-shot has been run or skipped. The caller holds the task's lock.
func (t *task) markKeyHandled(key string) {
	if t.handledKeys == nil {
		t.handledKeys = map[string]bool{}
	}
	if len(t.handledKeys) >= maxHandledKeys {
		maps.DeleteFunc(t.handledKeys, func(key string, _ bool) bool { return proto.IsTriggerKey(key) })
	}
	t.handledKeys[key] = true
	t.removeTrigger(key)
}

// responsibleFor reports whether a trigger is this runner's to handle. A runner with its own ledger for the
// job ignores triggers from long before it took the job, which were meant for other runners.
func (d *assignedJob) responsibleFor(signal *proto.Signal) bool {
	if d.isDropped(signal) {
		return false
	}
	return d.usesSharedLedger() || !signal.CreatedAt.Before(d.heldSince())
}

// isDropped reports whether a trigger is from before the job got its placement or came to be for this machine, or is of
// a backfill that was cancelled. A task may have taken it while it knew an earlier state of the job.
func (d *assignedJob) isDropped(signal *proto.Signal) bool {
	isCancelled := signal.Backfill != nil && slices.Contains(d.CancelledBackfills, signal.Backfill.UID)
	return isCancelled || signal.CreatedAt.Before(d.PlacedAt) || signal.CreatedAt.Before(d.AimedAt)
}

func isBackfill(due proto.Due) bool {
	backfill, _ := due.Backfilled()
	return !backfill.IsZero()
}

const backfillRecheck = time.Second

// hasRoomForBackfill keeps half of the runner's slots for what is due now. A run that waits for a retry counts too,
// although it has no slot, or a backfill that fails would start all its occurrences at once.
func (r *Runner) hasRoomForBackfill() bool {
	return r.backfillRuns.Load() < int64(max(r.config().MaxConcurrent/2, 1))
}

// remembersLink reports whether the runner's own ledger notes that it has run an occurrence of a chain. A restored hub
// may hear of the upstream run again, and give the trigger anew. A spoke would have handed the first trigger back, but
// a runner that is connected to the hub itself has no spoke.
func (d *assignedJob) remembersLink(due proto.Due) bool {
	return d.usesSharedLedger() && d.Role == proto.RoleHub && proto.IsChainKey(due.Key)
}

// startedLink returns what is noted then. The occurrence itself is noted when the runner leaves it to others.
func startedLink(due proto.Due) proto.Due { return proto.Due{Key: "started:" + due.Key} }

// planTrigger plans the run of a trigger, which is never too late.
func (d *assignedJob) planTrigger(signal *proto.Signal) plan {
	due := signal.Due()
	switch {
	case signal.Backfill != nil && (!d.Job.Definition.Enabled || d.Draining):
		return plan{} // some maintenance must not cost the rest of a backfill
	case signal.Backfill != nil:
		return plan{due: &due}
	case signal.After != nil && signal.After.Unmet != "":
		return plan{skip: skipOne(due, proto.NotReady, signal.After.Unmet)}
	case signal.After != nil && !signal.Suspended && !d.Job.Definition.Enabled:
		return plan{} // it was due before the pause, and only another run of the upstream job could bring it back
	case signal.Suspended || !d.Job.Definition.Enabled:
		return plan{skip: skipOne(due, proto.Suspended, proto.SkipDetailPaused)}
	case d.Draining || signal.CreatedAt.Before(d.DrainEndedAt):
		return plan{skip: skipOne(due, proto.Suspended, detailDraining)}
	default:
		return plan{due: &due}
	}
}

// startedBy returns the job as one run of it is started, by a trigger that may be zero.
func (d *assignedJob) startedBy(trigger proto.Signal) *assignedJob {
	started := *d
	started.trigger = trigger
	return &started
}
