package health

import (
	"fmt"
	"time"

	"github.com/katacron/katacron/internal/instant"
	"github.com/katacron/katacron/internal/textio"
	"github.com/katacron/katacron/proto"
)

// This file judges what no schedule and no runner accounts for: a job's period, and a start that was pinged.

// overduePeriod finds a job whose period has passed since the end of its last run. Only an end counts, or a job that
// starts and dies each time would pass for healthy.
func (a *Assessment) overduePeriod(f *Finding, from time.Time) *Problem {
	period := a.job.Definition.Period()
	if period == 0 || !a.hearsFrom(f.Status.Machine) {
		return nil
	}
	lastEnd := a.lastReportedEnd(f)
	since := instant.Latest(lastEnd, a.duty.Since, a.duty.ResumedAt)
	if lastEnd.IsZero() {
		// The period may have been set long after the job was made.
		since = instant.Latest(since, a.view.NotAhead(a.job.UpdatedAt))
	}
	due := instant.Latest(since, from).Add(period)
	f.Expected = instant.Earliest(f.Expected, due)
	deadline := due.Add(a.patience())
	if a.isAwaitingEnd(f, since, deadline) || !a.passed(deadline) {
		return nil
	}
	detail := fmt.Sprintf("No run has been reported%s since %s", a.on(f.Status.Machine), stamp(since))
	if f.Status.IsRunning() {
		detail = fmt.Sprintf("No run has ended%s since %s", a.on(f.Status.Machine), stamp(since))
	}
	problem := &Problem{
		State: proto.HealthLate,
		Detail: fmt.Sprintf("%s, and one is expected every %s, with a grace of %s.",
			detail, textio.FormatPeriod(period), textio.FormatPeriod(a.patience())),
		Since:   deadline,
		WellAt:  since,
		Machine: f.Status.Machine,
		Missed:  due,
	}
	if f.Status.Machine == proto.PingMachine() && len(a.machines) > 1 {
		const remedy = " This is about its pings. If it no longer sends any, run `kata cron job retire %s %s`."
		problem.Detail += fmt.Sprintf(remedy, a.job.UID, proto.PingMachine().Label)
	}
	a.awaitReport(problem, since)
	return problem
}

// lastReportedEnd goes by the latest run of each outcome, since the run that started last need not have ended last.
func (a *Assessment) lastReportedEnd(f *Finding) time.Time {
	return instant.Latest(
		f.Status.Last(proto.HistorySucceeded).EndedAt,
		f.Status.Last(proto.HistoryFailed).EndedAt,
		f.Status.Last(proto.HistoryInterrupted).EndedAt,
	)
}

// isAwaitingEnd reports whether the run that a period expects has started in time. If it does not end, it is stuck.
func (a *Assessment) isAwaitingEnd(f *Finding, since, deadline time.Time) bool {
	lastEnded := f.Status.LastEnded()
	for run := range a.view.RunningAfter(a.project.UID, a.job.UID, f.Status.Machine, lastEnded) {
		if !run.StartedAt.Before(since.Truncate(time.Millisecond)) {
			return run.StartedAt.Before(deadline)
		}
	}
	return false
}

// expectsEnd reports whether a finding's runs must end in time although the job may have no timeout. Nothing else would
// ever show that one of them has died.
func (a *Assessment) expectsEnd(f *Finding) bool {
	return f.Status.Machine == proto.PingMachine() || a.job.Definition.Period() > 0
}

// unended finds the run whose start was reported too long ago.
func (a *Assessment) unended(f *Finding) *Problem {
	oldest := a.oldestNotOver(f)
	if oldest.IsZero() {
		return nil
	}
	longest := a.job.Definition.LongestReportedRun()
	deadline := oldest.StartedAt.Add(longest)
	if a.timeout() > 0 {
		deadline = deadline.Add(a.marginAfterTimeout())
	}
	if !a.passed(deadline) {
		return nil
	}
	const detail = "Run %s started%s at %s, and its end has not been reported within %s. " +
		"If it needs longer, give the job a timeout that covers it."
	return a.stuckSince(oldest, deadline,
		fmt.Sprintf(detail, oldest.UID, a.on(oldest.Machine), stamp(oldest.StartedAt), textio.FormatPeriod(longest)))
}

// detachFromPings takes the machine out of the problems of pinged runs. The pings of two jobs come from different
// hosts as a rule, so their problems must not share an alert as those of one machine do.
func detachFromPings(problems []Problem) {
	for i := range problems {
		if p := &problems[i]; p.Machine == proto.PingMachine() {
			p.Machine, p.Pinged = proto.Machine{}, true
		}
	}
}
