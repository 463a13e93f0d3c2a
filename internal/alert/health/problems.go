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
	// A run without a timeout is stuck once it has kept its job from running for this long.
	longestUntimedRun = 24 * time.Hour
	// When one machine leaves an occurrence to the others, they have this long to start it. The second
	// applies if the machine that ran the job last has not skipped it, and may be waiting for a slot.
	takeoverTime, usualTakeoverTime = 2 * time.Second, 30 * time.Second
	// Whether functions are still taking turns shows within this time.
	longestTurn = 10 * time.Minute
)

// HarmlessSkew is how wrong a clock can be without making an occurrence too late, or its run overdue, by default.
const HarmlessSkew = defaultLateAfter

// monitor returns the job's monitor. A job without one is judged by the defaults.
func (a *Assessment) monitor() *proto.Monitor {
	return cmp.Or(a.job.Definition.Monitor, &proto.Monitor{})
}

func (a *Assessment) failuresAllowed() int64 { return max(a.monitor().Failures, 1) - 1 }

func (a *Assessment) lateAfter() time.Duration {
	return cmp.Or(time.Duration(a.monitor().LateAfterSeconds)*time.Second, defaultLateAfter)
}

// patience is how long after an occurrence its run may be reported.
func (a *Assessment) patience() time.Duration { return a.lateAfter() + a.jitter() }

func (a *Assessment) jitter() time.Duration {
	return time.Duration(a.job.Definition.Runner.JitterSeconds) * time.Second
}

// timeout is that of a whole run, with all its attempts.
func (a *Assessment) timeout() time.Duration { return a.job.Definition.LongestRun() }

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
	if date.IsZero() {
		return time.Time{}
	}
	if start, _ := d.OneShotStart(due); start.After(after) {
		return start
	}
	return time.Time{}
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

func (a *Assessment) describeSkip(entry fold.Entry) string {
	skip, _ := a.view.Skip(a.project.UID, entry.UID) // it may have been pruned
	if skip.Detail == "" {
		return entry.Result + "."
	}
	return entry.Result + ", " + strings.TrimSuffix(firstLine(skip.Detail), ".") + "."
}

func (a *Assessment) awaitedSince(lastHeard time.Time) time.Time {
	return instant.Latest(lastHeard, a.job.CreatedAt)
}

// awaitReport notes that a report could clear a problem, and turns it offline if the spoke that should send one
// is away. It returns that spoke's presence.
func (a *Assessment) awaitReport(problem *Problem, lastHeard time.Time) dispatch.Presence {
	problem.AwaitedSince = a.awaitedSince(lastHeard)
	presence := a.presence(problem.Machine.Actor)
	if presence.State != dispatch.NoSpoke {
		a.recheckAt(a.view.Now().Add(recheckEvery))
	}
	if presence.State == dispatch.Offline && !a.mayBeAway(problem.Machine, &presence) {
		problem.WhenConnected = problem.State
		problem.State = proto.HealthOffline
		problem.Detail += " The " + CallSpoke(a.fleet, &presence) + " is offline, so its report may be waiting there."
	}
	return presence
}

func (a *Assessment) blocked(f *Finding) *Problem {
	skip, run := f.Status.Last(proto.HistoryBlocked), f.Status.LastRun()
	if !skip.At.After(run.At) {
		return nil
	}
	if a.forbidsOverlap() && f.Status.IsRunning() {
		return nil // one machine stands back while another is still at work
	}
	detail := fmt.Sprintf("It could not start%s at %s: %s", a.on(skip.Machine), stamp(skip.At), a.describeSkip(skip))
	problem := &Problem{
		State:   proto.HealthBlocked,
		Detail:  detail,
		Since:   skip.EndedAt,
		WellAt:  run.StartedAt,
		Machine: skip.Machine,
		Skipped: proto.FireSkipReason(skip.Result),
		NoMore:  a.schedule == nil,
	}
	if a.job.Definition.Placement() == proto.PlaceOne && !skip.Scheduled {
		wait := takeoverTime
		if !run.IsZero() && !a.isBlockedOn(run.Machine) {
			wait = usualTakeoverTime
		}
		problem.SureAt = instant.Earliest(skip.At, f.Expected).Add(a.jitter() + wait)
	}
	return problem
}

// lacksZone is the problem of a job whose occurrences this daemon cannot work out.
func (a *Assessment) lacksZone(f *Finding, zone string) Problem {
	a.recheckAt(a.view.Now().Add(recheckEvery))
	return Problem{
		State:  proto.HealthBlocked,
		Detail: "This daemon cannot tell when it is due: " + proto.MissingZoneText(zone) + ".",
		WellAt: f.Status.LastRun().StartedAt,
	}
}

func (a *Assessment) isBlockedOn(machine proto.Machine) bool {
	return slices.ContainsFunc(a.histories, func(s fold.Status) bool {
		return s.Machine == machine && s.Last(proto.HistoryBlocked).At.After(s.LastRun().At)
	})
}

// TookItsTurn returns the machine of a job that was skipped for want of a slot, and has had just its next
// occurrence run. That proves little, since functions take turns. The doubt ends at the time returned.
func (a *Assessment) TookItsTurn(f *Finding) (machine proto.Machine, until time.Time) {
	skip, run := f.Status.Last(proto.HistoryBlocked), f.Status.LastRun()
	short := skip.Result == string(proto.DispatchCapReached) && a.schedule != nil && !a.paused() && !f.Retired
	if !short || !run.At.After(skip.At) || !run.At.Before(a.expectedAfter(a.expectedAfter(skip.At))) {
		return machine, until
	}
	if until = run.StartedAt.Add(longestTurn); a.passed(until) {
		return machine, time.Time{}
	}
	return skip.Machine, until
}

func (a *Assessment) stuck(f *Finding) *Problem {
	if a.expectsEnd(f) {
		return a.unended(f)
	}
	oldest := a.oldestRunning(f)
	if oldest.IsZero() {
		return nil
	}
	deadline := oldest.StartedAt.Add(a.timeout()).Add(a.marginAfterTimeout())
	limit := "the job's timeout is " + a.timeout().String()
	if a.job.Definition.Runner.Retries > 0 {
		limit = "all its attempts may take " + a.timeout().String()
	}
	if a.timeout() == 0 {
		// Without a timeout a run may take its time, but it must not keep the job from running for ever.
		next := instant.Earliest(a.expectedAfter(oldest.StartedAt), a.oldestWaitingTrigger(f, f.Since))
		if next.IsZero() {
			return nil
		}
		deadline = instant.Latest(oldest.StartedAt.Add(longestUntimedRun), next.Add(a.patience()))
		limit = "no other can start beside it; if it needs more than a day, give the job a timeout"
	}
	// A lock knows whether the timeout has really passed, or the clock has jumped.
	if lock, kept := dispatch.KeptLockOf(a.view, a.job.UID); kept && lock.Run == oldest.UID {
		deadline = instant.Latest(deadline, lock.Until)
	}
	if !a.passed(deadline) {
		return nil
	}
	detail := fmt.Sprintf("Run %[1]s has been running%[2]s since %[3]s, and %[4]s. "+
		"If it is over, its actor can say so with `kata cron run observe %[1]s --job %[5]s --status unknown`.",
		oldest.UID, a.on(oldest.Machine), stamp(oldest.StartedAt), limit, a.job.UID)
	return a.stuckSince(oldest, deadline, detail)
}

func (a *Assessment) marginAfterTimeout() time.Duration { return min(a.lateAfter(), stuckMargin) }

func (a *Assessment) stuckSince(run fold.Entry, deadline time.Time, detail string) *Problem {
	problem := &Problem{
		State:   proto.HealthStuck,
		Detail:  detail,
		Since:   deadline,
		WellAt:  run.StartedAt,
		Machine: run.Machine,
		Run:     run.UID,
	}
	a.awaitReport(problem, run.StartedAt)
	return problem
}

// oldestRunning returns the oldest run that could be stuck, or zero.
func (a *Assessment) oldestRunning(f *Finding) (oldest fold.Entry) {
	if a.timeout() == 0 {
		if a.forbidsOverlap() && f.Status.IsRunning() {
			return f.Status.LastRun()
		}
		return oldest
	}
	return a.oldestNotOver(f)
}

// oldestNotOver returns the oldest run that may still be going on, or zero.
func (a *Assessment) oldestNotOver(f *Finding) (oldest fold.Entry) {
	// Where runs cannot overlap, a later success shows that a run is over, whatever it says.
	var over fold.Entry
	if a.forbidsOverlap() {
		over = f.Status.Last(proto.HistorySucceeded)
	}
	for _, status := range f.histories {
		for run := range a.view.RunningAfter(a.project.UID, a.job.UID, status.Machine, over) {
			if oldest.IsZero() || run.StartedAt.Before(oldest.StartedAt) {
				oldest = fold.Entry{HistoryEntry: run, Machine: status.Machine}
			}
			break
		}
	}
	return oldest
}

// findNative judges a job that the daemon delivers itself. It has no runs: it is blocked while
// something holds it, and late while its backlog waits.
func (a *Assessment) findNative() Finding {
	var f Finding
	if a.paused() || a.onSpoke() {
		return f
	}
	if len(a.native.Holds) > 0 {
		hold := a.native.Holds[0]
		parent, message := a.job.Definition.Parent(), hold.Message
		if issue, ok := a.view.Issue(a.project.UID, parent); ok {
			message = strings.ReplaceAll(message, parent.String(), issue.QualifiedID)
		}
		f.Problems = []Problem{{
			State:       proto.HealthBlocked,
			Detail:      "It cannot deliver: " + message + ".",
			WellAt:      a.lastDelivery(),
			NeedsRepair: hold.Reason == proto.HoldProgressAhead || hold.Reason == proto.HoldProgressBroken,
		}}
		a.recheckAt(a.view.Now().Add(recheckEvery))
		return f
	}
	f.Expected = a.expectedAfter(a.native.Through())
	if !f.Expected.IsZero() && a.passed(f.Expected.Add(a.patience())) {
		f.Problems = []Problem{{
			State:  proto.HealthLate,
			Detail: fmt.Sprintf("The occurrence of %s has not been delivered yet.", stamp(f.Expected)),
			Since:  f.Expected.Add(a.patience()),
			WellAt: a.native.Through(),
			Missed: f.Expected,
		}}
		a.recheckAt(a.view.Now().Add(recheckEvery))
	}
	return f
}

// HeldOnPurpose reports whether a native job is held because its parent is closed, which is one way to pause it.
func (a *Assessment) HeldOnPurpose() bool {
	return a.native != nil && len(a.native.Holds) > 0 && a.native.Holds[0].Reason == proto.HoldParentClosed
}
