package health

import (
	"cmp"
	"time"

	"github.com/katacron/katacron/internal/dispatch"
	"github.com/katacron/katacron/internal/instant"
	"github.com/katacron/katacron/proto"
)

// This file finds the triggers that should have run, and have not.

func (a *Assessment) overdueTrigger(f *Finding, from time.Time) *Problem {
	oldest := a.oldestWaitingTrigger(f, from)
	if oldest.IsZero() || a.isBusy(f) {
		return nil
	}
	// A trigger may have been waiting its turn behind the last run.
	lastRun := f.Status.LastRun()
	covered := instant.Latest(a.duty.PlacedAt, lastRun.StartedAt, lastRun.EndedAt)
	covered = instant.Latest(covered, f.Status.Last(proto.HistoryTriggered).EndedAt) // which may be a backfill's
	oldest = instant.Latest(oldest, a.duty.ResumedAt, covered)
	if !a.passed(a.deadline(oldest)) {
		return nil
	}
	problem := a.overdue(f, "trigger", oldest)
	problem.WellAt = covered
	problem.Detail += " " + cmp.Or(a.explainByMachines(f), "No runner has started it.")
	a.awaitReport(problem, problem.WellAt)
	return problem
}

// oldestWaitingTrigger returns when the oldest trigger that still needs a run was given, or zero.
func (a *Assessment) oldestWaitingTrigger(f *Finding, from time.Time) (oldest time.Time) {
	machine := f.Status.Machine
	consider := func(trigger *proto.Signal, handledThrough time.Time) {
		// A backfill rightly waits behind all other work, and shows its own progress.
		if trigger.Backfill != nil {
			return
		}
		if trigger.Suspended || !trigger.CreatedAt.After(handledThrough) || trigger.CreatedAt.Before(from) {
			return
		}
		if machine == (proto.Machine{}) || dispatch.IsMeantFor(a.view, a.project.UID, trigger, a.recordOf(machine)) {
			oldest = instant.Earliest(oldest, trigger.CreatedAt)
		}
	}
	overtakenUntil := a.triggersOvertakenUntil(f)
	for _, trigger := range a.pendingTriggers() {
		if trigger.Target != "" && !a.runsOnEach() {
			consider(&trigger, a.duty.PlacedAt) // later work on other machines says nothing of it
		} else {
			consider(&trigger, overtakenUntil)
		}
	}
	// A trigger is pending only until one machine has handled it. The others that it is for must do so too.
	if !a.runsOnEach() || len(a.latestTriggers()) == 0 || !a.isAimedAt(machine) {
		return oldest
	}
	skip := f.Status.LastSkip()
	handledThrough := instant.Latest(
		overtakenUntil, a.lastTriggerRun(f).CreatedAt, f.Status.LastRun().StartedAt, skip.At, skip.EndedAt)
	for _, trigger := range a.latestTriggers() {
		consider(&trigger, handledThrough)
	}
	return oldest
}

func (a *Assessment) readPendingTriggers() []proto.Signal {
	return dispatch.SomePendingTriggers(a.view, a.project.UID, a.job.UID)
}

func (a *Assessment) readLatestTriggers() (latest []proto.Signal) {
	for trigger := range a.view.Triggers(a.project.UID, a.job.UID) {
		if latest = append(latest, trigger); len(latest) == dispatch.MaxTriggersRead {
			break
		}
	}
	return latest
}

// lastTriggerRun returns the trigger of the latest run that had one. It is zero if there is none.
func (a *Assessment) lastTriggerRun(f *Finding) (trigger proto.Signal) {
	if run := f.Status.Last(proto.HistoryTriggered); !run.IsZero() {
		trigger, _ = dispatch.TriggerWithID(a.view, a.project.UID, a.job.UID, run.Result)
	}
	return trigger
}

// triggersOvertakenUntil returns the time up to which triggers need no run. Runners take them oldest first, so
// one that is still waiting after later work has run was skipped by its runner, and that run has made up for it.
func (a *Assessment) triggersOvertakenUntil(f *Finding) time.Time {
	run, triggered := f.Status.LastRun(), f.Status.Last(proto.HistoryTriggered)
	if run.IsZero() || run.UID != triggered.UID {
		return instant.Latest(a.duty.PlacedAt, run.StartedAt)
	}
	return instant.Latest(a.duty.PlacedAt, a.lastTriggerRun(f).CreatedAt)
}
