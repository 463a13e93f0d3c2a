package alert

import (
	"cmp"
	"fmt"
	"time"

	"github.com/katacron/katacron/cron/schedule"
	"github.com/katacron/katacron/internal/instant"
	"github.com/katacron/katacron/proto"
)

// This file decides what is wrong with a job. It reads no clock and no state.

const (
	defaultLateAfter = 300 * time.Second
	// A runner needs a moment to end a run that has timed out, and to say so.
	stuckMargin = 30 * time.Second
	// After its start, the owner gives spokes and runners this long to come back.
	settleTime = 30 * time.Second
	// Only so many occurrences in a row are looked at for one within the job's active hours.
	maxInactive = 100_000
)

// judge holds what is the same for every watch of one job.
type judge struct {
	duty     *proto.Duty
	schedule *schedule.Schedule
	// since is when the job got its monitor, and started when this daemon began to watch.
	since, started, now time.Time
}

// finding is what is wrong now, if anything, and when that could next change without new evidence.
type finding struct {
	cause  proto.AlertCause
	detail string
	// excused says that an occurrence from before the daemon's start has no evidence.
	excused bool
	recheck time.Time
}

func (f *finding) recheckAt(at time.Time) {
	if f.recheck.IsZero() || at.Before(f.recheck) {
		f.recheck = at
	}
}

func (j *judge) lateAfter() time.Duration {
	return cmp.Or(time.Duration(j.duty.Job.Definition.Monitor.LateAfterSeconds)*time.Second, defaultLateAfter)
}

// passed reports whether a deadline has, and otherwise has the finding look again then.
// What began before the daemon did gets the time to settle.
func (j *judge) passed(f *finding, began, deadline time.Time) bool {
	if began.Before(j.started) {
		deadline = instant.Latest(deadline, j.started.Add(settleTime))
	}
	if j.now.Before(deadline) {
		f.recheckAt(deadline)
		return false
	}
	return true
}

// expected returns the first occurrence after the given time that should have evidence.
func (j *judge) expected(after time.Time) (time.Time, bool) {
	job := &j.duty.Job.Definition
	if j.schedule == nil {
		at := cmp.Or(job.Trigger.At, j.duty.DateAt)
		due := instant.Latest(at.Add(-time.Duration(job.Trigger.LeadSeconds)*time.Second), j.duty.ReadyAt)
		return due, !at.IsZero() && due.After(after)
	}
	after = instant.Latest(after, j.duty.ReadyAt.Add(-time.Nanosecond))
	for range maxInactive {
		next, ok := j.schedule.Next(after)
		if !ok || job.Runner.ActiveHours.Contains(next, cmp.Or(job.Trigger.Timezone, j.schedule.Timezone())) {
			return next, ok
		}
		after = instant.Latest(next, next.Truncate(time.Minute).Add(time.Minute-time.Nanosecond))
	}
	return time.Time{}, false
}

func (j *judge) find(w *watch) (f finding) {
	if w.Retired || !j.duty.Job.Definition.Enabled {
		return f
	}
	// Stuck comes last, so that a run whose end was never reported hides nothing newer.
	for _, look := range []func(*watch, *finding){j.late, j.failing, j.stuck} {
		if look(w, &f); f.cause != "" {
			break
		}
	}
	return f
}

func (j *judge) timeout() time.Duration {
	if seconds := j.duty.Job.Definition.TimeoutSeconds; seconds != nil {
		return time.Duration(*seconds) * time.Second
	}
	return 0
}

func (j *judge) forbids() bool { return j.duty.Job.Definition.Overlap == proto.OverlapForbid }

func (j *judge) stuck(w *watch, f *finding) {
	for _, run := range byTime(w.Running) {
		start := w.Running[run]
		// Where runs cannot overlap, a later success shows that this one is over, whatever it says.
		if j.timeout() == 0 || j.forbids() && w.SucceededAt.After(start) {
			continue
		}
		began := start
		if w.Cause != "" {
			began = j.started // an alert that stands needs no time to settle
		}
		if j.passed(f, began, start.Add(j.timeout()).Add(min(j.lateAfter(), stuckMargin))) {
			f.cause = proto.AlertStuck
			f.detail = fmt.Sprintf("Run %[1]s has been running since %[2]s, and the job's timeout is %[3]s. If it is over, its actor can say so with `kata cron run observe %[1]s --job %[4]s --status unknown`.",
				run, start.Format(time.RFC3339), j.timeout(), w.JobUID)
		}
		return
	}
}

// late takes evidence to belong to the latest occurrence at or before its start.
func (j *judge) late(w *watch, f *finding) {
	if j.duty.Unready != "" {
		return
	}
	covered := instant.Latest(j.since, j.duty.Since, j.duty.ResumedAt, w.LastEvidenceAt)
	if j.forbids() {
		// What fell due during a run was rightly skipped. One that has a timeout is found stuck instead.
		if covered = instant.Latest(covered, w.Busy); j.timeout() > 0 && len(w.Running) > 0 && w.Running[byTime(w.Running)[len(w.Running)-1]].Equal(w.LastEvidenceAt) {
			return
		}
	}
	wait := j.lateAfter() + time.Duration(j.duty.Job.Definition.Runner.JitterSeconds)*time.Second
	due, ok := j.expected(covered)
	// The owner's own downtime makes every job late at once. It raises one alert for all, and none each.
	if ok && due.Before(j.started) && w.Cause != proto.AlertLate && w.Cause != proto.AlertOffline {
		f.excused = j.passed(f, due, due.Add(wait))
		due, ok = j.expected(j.started)
	}
	// An alert that stands needs no time to settle, or it would close and open again.
	began := j.duty.Job.CreatedAt
	if w.Cause == proto.AlertLate || w.Cause == proto.AlertOffline {
		began = j.started
	}
	if ok && j.passed(f, began, due.Add(wait)) {
		f.cause, f.excused = proto.AlertLate, false
		f.detail = fmt.Sprintf("The occurrence of %s has no evidence, %s after it was due.", due.UTC().Format(time.RFC3339), wait)
	}
}

func (j *judge) failing(w *watch, f *finding) {
	if w.Failures >= int(max(j.duty.Job.Definition.Monitor.Failures, 1)) {
		runs := byTime(w.Failed)
		f.cause, f.detail = proto.AlertFailing, fmt.Sprintf("Failures in a row: %d. The latest is run %s.", w.Failures, runs[len(runs)-1])
	}
}
