package health

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/dispatch"
	"github.com/katacron/katacron/internal/instant"
	"github.com/katacron/katacron/proto"
)

const (
	defaultLateAfter = 300 * time.Second
	// A runner needs a moment to end a run that has timed out, and to say so.
	stuckMargin = 30 * time.Second
)

// monitor returns the job's monitor. A job without one is judged by the defaults.
func (a *Assessment) monitor() *proto.Monitor {
	return cmp.Or(a.job.Definition.Monitor, &proto.Monitor{})
}

func (a *Assessment) failuresAllowed() int64 { return max(a.monitor().Failures, 1) - 1 }

func (a *Assessment) lateAfter() time.Duration {
	return cmp.Or(time.Duration(a.monitor().LateAfterSeconds)*time.Second, defaultLateAfter)
}

// patience is how long after an occurrence its run may be reported.
func (a *Assessment) patience() time.Duration {
	return a.lateAfter() + time.Duration(a.job.Definition.Runner.JitterSeconds)*time.Second
}

func (a *Assessment) timeout() time.Duration {
	if seconds := a.job.Definition.TimeoutSeconds; seconds != nil {
		return time.Duration(*seconds) * time.Second
	}
	return 0
}

func (a *Assessment) forbidsOverlap() bool { return a.job.Definition.Overlap == proto.OverlapForbid }

// expectedAfter returns the first occurrence after the given time that should run, or zero.
func (a *Assessment) expectedAfter(after time.Time) time.Time {
	d := &a.job.Definition
	if a.schedule != nil {
		next, _ := d.NextActive(a.schedule, instant.Latest(after, a.duty.ReadyAt.Add(-time.Nanosecond)))
		return next
	}
	date := cmp.Or(d.Trigger.At, a.duty.DateAt)
	due := instant.Latest(date.Add(-time.Duration(d.Trigger.LeadSeconds)*time.Second), a.duty.ReadyAt)
	if date.IsZero() || !due.After(after) || !d.Runner.ActiveHours.Contains(due, d.Trigger.Timezone) {
		return time.Time{}
	}
	return due.UTC()
}

func (a *Assessment) overdueAfter(after time.Time) bool {
	due := a.expectedAfter(after)
	return !due.IsZero() && a.passed(due.Add(a.patience()))
}

// hearsFrom reports whether this daemon would have a machine's runs and skips. A spoke is sure only of its own.
func (a *Assessment) hearsFrom(machine proto.Machine) bool {
	binding := a.view.Binding(a.project.UID)
	return binding.Role != proto.RoleSpoke || machine.Actor == binding.Terms.Actor
}

// late sets the finding's Expected too. A run counts for every occurrence up to its start.
func (a *Assessment) late(f *Finding, from time.Time) *Problem {
	takesTurns := a.job.Definition.Placement() == proto.PlaceOne && f.Status.Machine != proto.Machine{}
	if takesTurns || a.duty.Unready != "" || !a.hearsFrom(f.Status.Machine) {
		return nil
	}
	run := f.Status.LastRun()
	covered := instant.Latest(a.duty.Since, a.duty.ResumedAt, run.At, run.StartedAt)
	if a.forbidsOverlap() {
		// What fell due during a run was rightly skipped. A run that outlasts its timeout is stuck instead.
		if a.timeout() > 0 && f.Status.IsRunning() {
			return nil
		}
		covered = instant.Latest(covered, f.Status.LastEnded().EndedAt)
	}
	// A skip that was asked for excuses its own occurrences, but none that was missed before them.
	// An overlap is different, since it shows that a run is under way.
	excused := f.Status.Last(proto.HistoryExcused)
	overlapped := excused.Result == string(proto.ConcurrencyForbidden)
	if excused.At.After(covered) && (overlapped || !a.missedBetween(f, covered, excused.At)) {
		covered = excused.At
	}
	f.Expected = a.expectedAfter(instant.Latest(covered, from))
	if f.Expected.IsZero() || !a.passed(f.Expected.Add(a.patience())) {
		return nil
	}
	problem := &Problem{
		State: proto.HealthLate,
		Detail: fmt.Sprintf("The occurrence of %s has no run%s, and is more than %s overdue.",
			stamp(f.Expected), a.on(f.Status.Machine), a.patience()),
		Since:  f.Expected.Add(a.patience()),
		WellAt: covered,
	}
	a.explainLateness(problem, f)
	return problem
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
	actor := cmp.Or(f.Status.Machine.Actor, f.Status.LastRun().Machine.Actor)
	presence := a.presence(actor).State
	if presence != dispatch.NoSpoke {
		a.recheckAt(a.view.Now().Add(recheckEvery))
	}
	skip := f.Status.LastMiss()
	skipped := !skip.At.Before(f.Expected)
	placedOnOne := a.job.Definition.Placement() == proto.PlaceOne
	// A job placed on one cannot start without a claim, so no run of it can be waiting unless there was one.
	claimed := placedOnOne && !skipped && dispatch.Claimed(a.view, a.job.UID, f.Expected)
	switch {
	case presence == dispatch.Offline && (claimed || !placedOnOne):
		markOffline(problem, actor)
	case skipped:
		problem.Detail += " It was skipped: " + a.describeSkip(skip)
	case a.forbidsOverlap() && f.Status.IsRunning():
		running := f.Status.LastRun()
		problem.Detail += fmt.Sprintf(" Run %s has not ended%s, and the job has no timeout.",
			running.UID, a.on(running.Machine))
	case claimed:
		problem.Detail += " A runner claimed it, and has not reported the run."
	case placedOnOne && presence == dispatch.Offline:
		problem.Detail += " No runner claimed it, and the spoke of " + actor + ", where it last ran, is offline."
	case placedOnOne:
		problem.Detail += " No runner claimed it."
	case presence == dispatch.Connected:
		problem.Detail += " The spoke of " + actor + " is connected, so no run is waiting there."
	case len(a.machines) == 0:
		problem.Detail += " Nothing has ever reported a run of this job."
	}
}

func markOffline(problem *Problem, actor string) {
	problem.WhenConnected = problem.State
	problem.State = proto.HealthOffline
	problem.Detail += " The spoke of " + actor + " is offline, so its report may be waiting there."
}

func (a *Assessment) describeSkip(entry fold.Entry) string {
	skip, _ := a.view.Skip(a.project.UID, entry.UID) // it may have been pruned
	if skip.Detail == "" {
		return entry.Result + "."
	}
	return entry.Result + ", " + strings.TrimSuffix(firstLine(skip.Detail), ".") + "."
}

func (a *Assessment) blocked(f *Finding) *Problem {
	skip, run := f.Status.Last(proto.HistoryBlocked), f.Status.LastRun()
	if !skip.At.After(run.At) {
		return nil
	}
	if a.forbidsOverlap() && f.Status.IsRunning() {
		return nil // one machine stands back while another is still at work
	}
	return &Problem{
		State:  proto.HealthBlocked,
		Detail: fmt.Sprintf("It could not start%s at %s: %s", a.on(skip.Machine), stamp(skip.At), a.describeSkip(skip)),
		Since:  skip.EndedAt,
		WellAt: run.StartedAt,
	}
}

func (a *Assessment) failing(f *Finding) *Problem {
	if f.Status.Failures <= a.failuresAllowed() {
		return nil
	}
	last := f.Status.Last(proto.HistoryFailed)
	detail := fmt.Sprintf("The last %d runs failed, the latest", f.Status.Failures)
	if f.Status.Failures == 1 {
		detail = "The last run failed"
	}
	detail += fmt.Sprintf("%s at %s", a.on(last.Machine), stamp(last.EndedAt))
	if run, _ := a.view.Run(a.project.UID, last.UID); run.Summary.Message != "" {
		detail += ": " + strings.TrimSuffix(firstLine(run.Summary.Message), ".")
	}
	return &Problem{
		State:  proto.HealthFailing,
		Detail: fmt.Sprintf("%s (run %s).", detail, last.UID),
		Since:  last.EndedAt,
		WellAt: f.Status.Last(proto.HistorySucceeded).EndedAt,
	}
}

func (a *Assessment) stuck(f *Finding, machines []fold.Status) *Problem {
	if a.timeout() == 0 {
		return nil
	}
	// Where runs cannot overlap, a later success shows that a run is over, whatever it says.
	var over fold.Entry
	if a.forbidsOverlap() {
		over = f.Status.Last(proto.HistorySucceeded)
	}
	var oldest fold.Entry
	for _, status := range machines {
		for run := range a.view.RunningAfter(a.project.UID, a.job.UID, status.Machine, over) {
			if oldest.IsZero() || run.StartedAt.Before(oldest.StartedAt) {
				oldest = fold.Entry{HistoryEntry: run, Machine: status.Machine}
			}
			break
		}
	}
	deadline := oldest.StartedAt.Add(a.timeout()).Add(min(a.lateAfter(), stuckMargin))
	if oldest.IsZero() || !a.passed(deadline) {
		return nil
	}
	problem := &Problem{
		State: proto.HealthStuck,
		Detail: fmt.Sprintf("Run %[1]s has been running%[2]s since %[3]s, and the job's timeout is %[4]s. "+
			"If it is over, its actor can say so with `kata cron run observe %[1]s --job %[5]s --status unknown`.",
			oldest.UID, a.on(oldest.Machine), stamp(oldest.StartedAt), a.timeout(), a.job.UID),
		Since:  deadline,
		WellAt: oldest.StartedAt,
	}
	presence := a.presence(oldest.Machine.Actor).State
	if presence != dispatch.NoSpoke {
		a.recheckAt(a.view.Now().Add(recheckEvery))
	}
	if presence == dispatch.Offline {
		markOffline(problem, oldest.Machine.Actor)
	}
	return problem
}

// findNative judges a job that the daemon delivers itself. It has no runs: it is blocked while
// something holds it, and late while its backlog waits.
func (a *Assessment) findNative() Finding {
	var f Finding
	onSpoke := a.view.Binding(a.project.UID).Role == proto.RoleSpoke
	if a.paused() || onSpoke {
		return f
	}
	if len(a.native.Holds) > 0 {
		parent, message := a.job.Definition.Parent(), a.native.Holds[0].Message
		if issue, ok := a.view.Issue(a.project.UID, parent); ok {
			message = strings.ReplaceAll(message, parent.String(), issue.QualifiedID)
		}
		f.Problems = []Problem{{State: proto.HealthBlocked, Detail: "It cannot deliver: " + message + "."}}
		return f
	}
	f.Expected = a.expectedAfter(a.native.Through())
	if !f.Expected.IsZero() && a.passed(f.Expected.Add(a.patience())) {
		f.Problems = []Problem{{
			State:  proto.HealthLate,
			Detail: fmt.Sprintf("The occurrence of %s has not been delivered yet.", stamp(f.Expected)),
			Since:  f.Expected.Add(a.patience()),
		}}
	}
	return f
}
