package health

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/katacron/katacron/cron/schedule"
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/dispatch"
	"github.com/katacron/katacron/internal/instant"
	"github.com/katacron/katacron/internal/textio"
	"github.com/katacron/katacron/proto"
)

// This file finds the occurrences that should have run, and have not.

// late sets the finding's Expected too.
func (a *Assessment) late(f *Finding, from time.Time) *Problem {
	takesTurns := a.job.Definition.Placement() == proto.PlaceOne && f.Status.Machine != proto.Machine{}
	if takesTurns || a.duty.Unready != "" || !a.hearsFrom(f.Status.Machine) || a.runHoldsOthersBack(f) {
		return nil
	}
	if problem := a.skippedForGood(f); problem != nil {
		return problem
	}
	if problem := a.overdueOccurrence(f, from); problem != nil {
		return problem
	}
	return a.overdueTrigger(f, from)
}

// isBusy reports whether a run is going on beside which no other can start.
func (a *Assessment) isBusy(f *Finding) bool {
	return a.forbidsOverlap() && f.Status.IsRunning() && !f.withoutMachines
}

// runHoldsOthersBack reports whether occurrences are rightly not run, because an earlier run is going on.
// A run that takes too long is stuck instead.
func (a *Assessment) runHoldsOthersBack(f *Finding) bool {
	if !a.isBusy(f) {
		return false
	}
	if a.timeout() > 0 || a.job.Definition.Placement() != proto.PlaceEach {
		return true
	}
	// No lock or timeout would tell that such a run has died with its machine. A live runner records each
	// overlap as a skip, so those are expected. The exception is a backlog, which waits for the run.
	run := f.Status.LastRun()
	return a.job.Definition.Catchup == schedule.CatchupAll && !a.expectedAfter(run.At).After(run.StartedAt)
}

// skippedForGood finds a one-shot or a trigger that was skipped, in a job that has no schedule to run it again.
func (a *Assessment) skippedForGood(f *Finding) *Problem {
	skip := f.Status.Last(proto.HistoryMissed)
	covered := instant.Latest(a.duty.Since, a.duty.ResumedAt, f.Status.LastRun().StartedAt)
	isOwed := !f.withoutMachines && !skip.At.Before(f.Since) && skip.At.After(f.Status.LastRun().At)
	if a.schedule != nil || !isOwed || !skip.EndedAt.After(covered) {
		return nil
	}
	return &Problem{
		State: proto.HealthLate,
		Detail: fmt.Sprintf("The occurrence of %s was skipped%s, and will not run unless it is triggered: %s",
			stamp(skip.At), a.on(skip.Machine), a.describeSkip(skip)),
		Since:   skip.EndedAt,
		WellAt:  covered,
		Machine: skip.Machine,
		Skipped: proto.FireSkipReason(skip.Result),
		Missed:  skip.At,
		NoMore:  true,
	}
}

// coveredThrough returns the time up to which no run is missing. A run counts for every occurrence up to its start.
func (a *Assessment) coveredThrough(f *Finding) time.Time {
	run := f.Status.LastRun()
	covered := instant.Latest(a.duty.Since, a.duty.ResumedAt, run.At, run.StartedAt)
	// The run is not repeated although the clock has been set back to before its occurrence.
	dated := run.AsDated
	if dated != nil && a.schedule != nil && !a.schedule.RepeatsAfterSetBack(dated.StartedAt.Sub(run.StartedAt)) {
		covered = instant.Latest(covered, dated.At)
	}
	if a.forbidsOverlap() {
		covered = instant.Latest(covered, f.Status.LastEnded().EndedAt)
	}
	// A skip that was asked for excuses its own occurrences, but none that was missed before them.
	// An overlap is different, since it shows that a run is under way.
	excused := f.Status.Last(proto.HistoryExcused)
	overlapped := excused.Result == string(proto.ConcurrencyForbidden)
	if excused.At.After(covered) && (overlapped || !a.missedBetween(f, covered, excused.At)) {
		covered = excused.At
	}
	return covered
}

func (a *Assessment) overdueOccurrence(f *Finding, from time.Time) *Problem {
	covered := a.coveredThrough(f)
	f.Expected = cmp.Or(a.expectedAfter(instant.Latest(covered, from)), a.dueFromTheStart(f, from))
	if !f.Expected.IsZero() && !a.view.Now().Before(a.deadline(f.Expected)) {
		if start := a.startByOwnClock(f.Status.LastRun()); !start.Before(f.Expected) {
			covered = start
			f.Expected = a.expectedAfter(start)
		}
	}
	if f.Expected.IsZero() || !a.passed(a.deadline(f.Expected)) {
		return nil
	}
	problem := a.overdue(f, "occurrence", f.Expected)
	problem.WellAt = covered
	if a.schedule == nil {
		// By default a one-shot that cannot start waits just this long. Its skip, which says why, follows at once.
		problem.SureAt = problem.Since.Add(takeoverTime)
	}
	a.explainLateness(problem, f)
	return problem
}

// deadline returns when an occurrence is overdue. An issue's date may be set to a time that has passed.
func (a *Assessment) deadline(due time.Time) time.Time {
	return instant.Latest(due, a.duty.DatedAt).Add(a.patience())
}

// dueFromTheStart returns when a one-shot was made, if its time had passed by then and nothing has become of it.
func (a *Assessment) dueFromTheStart(f *Finding, from time.Time) time.Time {
	untouched := f.Status.LastRun().IsZero() && f.Status.LastSkip().IsZero() && a.duty.ResumedAt.IsZero()
	if a.schedule != nil || !untouched || from.After(a.duty.Since) || a.expectedAfter(time.Time{}).IsZero() {
		return time.Time{}
	}
	return a.duty.Since
}

// startByOwnClock returns when a run says that it started. A history places a run that is dated well ahead at
// its arrival, which is before the occurrence that it was for. A lead that the monitor would wait for is believed.
func (a *Assessment) startByOwnClock(entry fold.Entry) time.Time {
	if entry.IsZero() {
		return time.Time{}
	}
	run, _ := a.view.Run(a.project.UID, entry.UID) // it may have been pruned
	if run.StartedAt.Sub(entry.StartedAt) > a.lateAfter() {
		return time.Time{}
	}
	return run.StartedAt
}

func (a *Assessment) overdue(f *Finding, what string, due time.Time) *Problem {
	return &Problem{
		State: proto.HealthLate,
		Detail: fmt.Sprintf("The %s of %s has no run%s, and is more than %s overdue.",
			what, stamp(due), a.on(f.Status.Machine), textio.FormatPeriod(a.patience())),
		Since:   a.deadline(due),
		Machine: a.machineOwing(f),
		Missed:  due,
	}
}

// missedBetween reports whether any of the histories that a finding is made of has a miss in (after, until].
func (a *Assessment) missedBetween(f *Finding, after, until time.Time) bool {
	missed := func(s fold.Status) bool { return a.view.MissedBetween(a.project.UID, a.job.UID, &s, after, until) }
	if f.Status.Machine != (proto.Machine{}) {
		return missed(f.Status)
	}
	return slices.ContainsFunc(a.statuses, missed)
}

// explainLateness adds what this daemon knows of why a run is missing.
func (a *Assessment) explainLateness(problem *Problem, f *Finding) {
	skip := f.Status.LastMiss()
	skipped := !skip.At.Before(f.Expected) && !f.withoutMachines
	placedOnOne, byMachines := a.job.Definition.Placement() == proto.PlaceOne, a.explainByMachines(f)
	switch {
	case skipped:
		problem.Machine = cmp.Or(skip.Machine, problem.Machine)
		problem.Detail += " It was skipped: " + a.describeSkip(skip)
		if !a.overdueAfter(skip.At) {
			// Nothing is missing but what is known to be skipped, so only the next run can clear it.
			problem.Skipped, problem.AwaitedSince = proto.FireSkipReason(skip.Result), a.awaitedSince(problem.WellAt)
			return
		}
	case a.isBusy(f):
		problem.Run = f.Status.LastRun().UID
		problem.Detail += fmt.Sprintf(" Run %s has not ended, and its runner no longer reports.", problem.Run)
	case placedOnOne && dispatch.Claimed(a.view, a.job.UID, f.Expected):
		problem.Detail += " A runner claimed it, and has not reported the run."
	case byMachines != "":
		problem.Detail += " " + byMachines
	case placedOnOne:
		problem.Detail += " No runner claimed it."
	case f.Status.LastRun().IsZero() && f.Status.Machine != proto.Machine{}:
		problem.Detail += " That machine has never reported a run of this job."
	case f.Status.LastRun().IsZero():
		problem.Detail += " Nothing has ever reported a run of this job."
	}
	spoke := a.awaitReport(problem, problem.WellAt)
	if spoke.State == dispatch.Connected && spoke.LastSeen.After(problem.Since) && !placedOnOne && byMachines == "" {
		problem.Detail += " The " + CallSpoke(a.fleet, &spoke) + " has synced since, so no run is waiting there."
	}
}

// explainByMachines returns the sentence with which the machines' records account for a missing run, if they do.
func (a *Assessment) explainByMachines(f *Finding) string {
	machine := f.Status.Machine
	if machine == (proto.Machine{}) {
		return a.shortage().detail
	}
	if a.isAimedAt(machine) && a.recordOf(machine).Report.State != proto.RunnerUp {
		return DescribeRunner(a.recordOf(machine))
	}
	return ""
}

// Machine returns the machine that a finding is of or, where machines take turns, the one that ran the job last.
func (f *Finding) Machine() proto.Machine {
	return cmp.Or(f.Status.Machine, f.Status.LastRun().Machine)
}

// Gap returns the job's latest span of occurrences that a restore has dropped, if that was recorded after
// the given time. Its count leaves out the occurrences whose runs have turned up, and must not be zero.
func (a *Assessment) Gap(after time.Time) (proto.ListedSkip, bool) {
	for _, status := range a.statuses {
		entry := status.Last(proto.HistoryMissed)
		if status.Machine != (proto.Machine{}) || !entry.EndedAt.After(after) || a.schedule == nil || a.paused() {
			continue
		}
		skip, _ := a.view.Skip(a.project.UID, entry.UID) // it may have been pruned
		if !skip.MayHaveRun {
			continue
		}
		skip.Count -= int64(len(a.view.RunsBetween(a.project.UID, a.job.UID, skip.First, skip.Last)))
		return skip, skip.Count > 0
	}
	return proto.ListedSkip{}, false
}
