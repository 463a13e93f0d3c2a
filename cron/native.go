package cron

import (
	"errors"
	"fmt"
	"time"

	"github.com/katacron/katacron/cron/schedule"
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/proto"
)

// JobState is a job's schedule, with all that decides whether the daemon delivers it. Delivery and
// status both read it, so what an operator is told is what the daemon does.
type JobState struct {
	// Schedule is nil if the job has none, or if it or the job's progress is broken.
	Schedule *schedule.Schedule
	Holds    []proto.Hold

	job        proto.Job
	parent     proto.Issue
	checkpoint proto.Checkpoint
	broken     error
}

// StateOf returns the state of a job.
func StateOf(v *fold.View, project proto.UID, job proto.Job) *JobState {
	s := &JobState{job: job}
	hold := func(applies bool, reason proto.HoldReason, format string, args ...any) {
		if applies {
			s.Holds = append(s.Holds, proto.Hold{Reason: reason, Message: fmt.Sprintf(format, args...)})
		}
	}
	d := job.Definition
	p, _ := v.Project(project)
	hold(job.Deleted(), proto.HoldJobDeleted, "the job is deleted; restore it")
	hold(!d.Enabled, proto.HoldJobDisabled, "the job is paused; resume it")
	hold(!p.ArchivedAt.IsZero(), proto.HoldProjectArchived, "project %s is archived; restore it", p.Name)
	switch {
	case d.Swept():
		hold(true, proto.HoldNotNative,
			"no runner takes it, since the daemon already asks the issue's owner when that date is reached")
	case d.Placement() == proto.PlaceExternal:
		hold(true, proto.HoldNotNative,
			"%s: something else runs it and reports, and no runner takes it", d.WhyExternal())
	default:
		hold(!d.Native(), proto.HoldNotNative,
			"the daemon delivers only notify jobs with a per-run issue; "+
				"this one is for `kata runner` or another adapter")
	}

	if d.Native() {
		binding := v.Binding(project)
		isSpoke := binding.Role == proto.RoleSpoke
		hold(isSpoke, proto.HoldNotOwner, "this daemon is a spoke; only the project's hub delivers")
		hold(!isSpoke && binding.Disabled, proto.HoldFederationDisabled,
			"federation is disabled here, or this copy has left its hub; "+
				"`kata federation enable` makes this daemon deliver")
		outdated := v.CheckUpToDate(project)
		hold(!isSpoke && outdated != nil, proto.HoldRestore, "%v", outdated)
		missing := proto.RequiredFeatures(&job.Document).Without(v.Features())
		hold(len(missing) > 0, proto.HoldFeatureMissing, "this daemon holds back %s", missing)

		var present bool
		s.parent, present = v.IssueHead(project, d.Parent())
		deleted := !present || s.parent.Deleted()
		hold(deleted, proto.HoldParentDeleted, "the parent %s is deleted; restore it", d.Parent())
		closed := s.parent.Status == proto.StatusClosed
		hold(closed, proto.HoldParentClosed, "the parent %s is closed; reopen it", d.Parent())

		s.checkpoint, s.broken = v.Checkpoint(project, d.Parent(), job.UID)
		if s.broken != nil {
			hold(true, proto.HoldProgressBroken,
				"%v; inspect the parent, then run `kata cron job repair %s`", s.broken, job.UID)
			return s
		}
		// Moving the progress back is a person's decision, since it may be this clock that is wrong.
		hold(!isSpoke && v.IsAhead(s.Through()), proto.HoldProgressAhead,
			"its progress is at %s, ahead of the clock; if the clock is right now, run `kata cron job repair %s`",
			s.Through().Format(time.RFC3339), job.UID)
		s.Schedule, s.broken = d.Trigger.Schedule(s.checkpoint.Progress.Anchor)
	} else {
		s.Schedule, s.broken = d.Trigger.Cadence(job.CreatedAt)
	}
	if zone := d.MissingZone(); zone != "" {
		s.Schedule, s.broken = nil, errors.New(proto.MissingZoneText(zone))
	}
	hold(s.broken != nil, proto.HoldScheduleBroken, "%v", s.broken)
	return s
}

// ready reports whether delivery may go ahead. It also returns an error if the only thing that
// holds the job is its broken progress or schedule.
func (s *JobState) ready() (bool, error) {
	if s.broken != nil && len(s.Holds) == 1 {
		return false, errors.New(s.Holds[0].Message)
	}
	return len(s.Holds) == 0, nil
}

// WaitsForClock reports whether nothing holds the job but its progress, which lies ahead of the clock.
func (s *JobState) WaitsForClock() bool {
	return len(s.Holds) == 1 && s.Holds[0].Reason == proto.HoldProgressAhead
}

// skipped returns the span of occurrences after the checkpoint and up to until, if there are any.
func (s *JobState) skipped(until time.Time, reason proto.SkipReason) *proto.Skip {
	span := proto.SkipBetween(s.Schedule, s.Through(), until, "", "")
	if span == nil {
		return nil
	}
	return &proto.Skip{First: span.First, Last: span.Last, Reason: reason}
}

// The reason and the detail with which each kind of native skip is recorded.
var nativeSkips = map[proto.SkipReason]proto.SkippedSpan{
	proto.SkipSuperseded: {Reason: proto.MissedDeadline, Detail: proto.SkipDetailSuperseded},
	proto.SkipTooLate:    {Reason: proto.MissedDeadline, Detail: proto.SkipDetailPastGrace},
	proto.SkipDiscarded:  {Reason: proto.Suspended, Detail: "an operator discarded the backlog"},
}

// advance moves the checkpoint to through, and records the skipped span if there is one.
func (s *JobState) advance(tx *fold.Tx, project proto.UID, actor string, through time.Time, skipped *proto.Skip) error {
	checkpoint := s.checkpoint
	checkpoint.Progress.Through = through
	checkpoint.Skipped = skipped
	err := tx.Emit(fold.Draft{
		Project: project, Issue: s.parent.UID, Type: proto.IssueCheckpointed, Actor: actor, Payload: &checkpoint,
	})
	if err != nil || skipped == nil {
		return err
	}
	recordAs := nativeSkips[skipped.Reason]
	span := proto.SkipBetween(s.Schedule, s.Through(), skipped.Last, recordAs.Reason, recordAs.Detail)
	_, err = RecordSkip(tx, project, actor, span.Of(&s.job))
	return err
}

// Through returns the last occurrence of a native job that was delivered or skipped, or when it was bound.
func (s *JobState) Through() time.Time { return s.checkpoint.Progress.Through }

// LastDelivery returns the occurrence of a native job's latest child, or zero if that is not known.
func (s *JobState) LastDelivery(v *fold.View, project proto.UID) time.Time {
	last := s.Through()
	if skip := s.checkpoint.Skipped; skip != nil && skip.Last.Equal(last) && s.Schedule != nil {
		_, last = s.Schedule.Due(schedule.Window{
			After: s.checkpoint.Progress.Anchor, Until: skip.First.Add(-time.Second), Catchup: schedule.CatchupLatest,
		})
	}
	if !v.EverHadIssue(project, proto.DeriveUID(s.job.UID, last)) {
		return time.Time{}
	}
	return last
}
