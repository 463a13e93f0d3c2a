package cron

import (
	"errors"
	"fmt"
	"time"

	"github.com/katacron/katacron/cron/schedule"
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/proto"
)

// standing is all that decides whether a job is delivered. Delivery and status
// both read it, so what an operator is told is what the daemon does.
type standing struct {
	job        proto.Job
	parent     proto.Issue
	checkpoint proto.Checkpoint
	// schedule is nil if the job has none, or if broken is set.
	schedule *schedule.Schedule
	holds    []proto.Hold
	broken   error
}

func standingOf(v *fold.View, project proto.UID, job proto.Job) *standing {
	s := &standing{job: job}
	hold := func(applies bool, reason proto.HoldReason, format string, args ...any) {
		if applies {
			s.holds = append(s.holds, proto.Hold{Reason: reason, Message: fmt.Sprintf(format, args...)})
		}
	}
	d := job.Definition
	p, _ := v.Project(project)
	hold(job.Deleted(), proto.HoldJobDeleted, "the job is deleted; restore it")
	hold(!d.Enabled, proto.HoldJobDisabled, "the job is disabled; resume it")
	hold(!p.ArchivedAt.IsZero(), proto.HoldProjectArchived, "project %s is archived; restore it", p.Name)
	switch {
	case d.Swept():
		hold(true, proto.HoldNotNative, "no runner takes it, since the daemon already asks the issue's owner when that date is reached")
	case d.Placement() == proto.PlaceExternal:
		hold(true, proto.HoldNotNative, "its placement is external: something else runs it and reports, and no runner takes it")
	default:
		hold(!d.Native(), proto.HoldNotNative, "the daemon delivers only notify jobs with a per-run issue; this one is for `kata runner` or another adapter")
	}

	anchor := job.CreatedAt
	if d.Native() {
		binding := v.Binding(project)
		hold(binding.Role == proto.RoleSpoke, proto.HoldNotOwner, "this daemon is a spoke; only the project's hub delivers")
		hold(binding.Role != proto.RoleSpoke && binding.Disabled, proto.HoldFederationDisabled,
			"federation is disabled here, or this copy has left its hub; `kata federation enable` makes this daemon deliver")
		missing := proto.RequiredFeatures(&job.Document).Without(v.Features())
		hold(len(missing) > 0, proto.HoldFeatureMissing, "this daemon holds back %s", missing)

		var present bool
		s.parent, present = v.IssueHead(project, d.Parent())
		hold(!present || s.parent.Deleted(), proto.HoldParentDeleted, "the parent %s is deleted; restore it", d.Parent())
		hold(s.parent.Status == proto.StatusClosed, proto.HoldParentClosed, "the parent %s is closed; reopen it", d.Parent())

		if s.checkpoint, s.broken = v.Checkpoint(project, d.Parent(), job.UID); s.broken != nil {
			hold(true, proto.HoldProgressBroken, "%v; inspect the parent, then run `kata cron job repair %s`", s.broken, job.UID)
			return s
		}
		anchor = s.checkpoint.Progress.Anchor
	}
	s.schedule, s.broken = d.Trigger.Schedule(anchor)
	hold(s.broken != nil, proto.HoldScheduleBroken, "%v; update the job", s.broken)
	return s
}

// ready reports whether delivery may go ahead. A job that would, but for broken
// state, fails closed with an error.
func (s *standing) ready() (bool, error) {
	if s.broken != nil && len(s.holds) == 1 {
		return false, errors.New(s.holds[0].Message)
	}
	return len(s.holds) == 0, nil
}

func (s *standing) window(now time.Time, limit int) schedule.Window {
	w := schedule.Window{After: s.checkpoint.Progress.Through, Until: now, Catchup: s.job.Definition.Catchup, Limit: limit}
	if grace := s.job.Definition.GraceSeconds; grace != nil {
		w.Grace = time.Duration(*grace) * time.Second
	}
	return w
}

// skipped returns the span of occurrences after the checkpoint and up to until, if there are any.
func (s *standing) skipped(until time.Time, reason proto.SkipReason) *proto.Skip {
	through := s.checkpoint.Progress.Through
	first, ok := s.schedule.Next(through)
	if !ok || first.After(until) {
		return nil
	}
	_, last := s.schedule.Due(schedule.Window{After: through, Until: until, Catchup: schedule.CatchupLatest})
	return &proto.Skip{First: first, Last: last, Reason: reason}
}

func (s *standing) advance(tx *fold.Tx, project proto.UID, actor string, through time.Time, skipped *proto.Skip) error {
	checkpoint := s.checkpoint
	checkpoint.Progress.Through, checkpoint.Skipped = through, skipped
	return tx.Emit(fold.Draft{Project: project, Issue: s.parent.UID, Type: proto.IssueCheckpointed, Actor: actor, Payload: &checkpoint})
}
