package dispatch

import (
	"maps"
	"slices"
	"time"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/dispatch/jobfilter"
	"github.com/katacron/katacron/internal/instant"
	"github.com/katacron/katacron/proto"
)

// This file says since when a job has been for a machine, and since when a machine has had no runner.

// AimChange is an edit of a job that may have changed which machines it is for.
type AimChange struct {
	At time.Time
	// Before is the aim until then, and Target the target.
	Before Aim
	Target proto.Target
}

// Changes returns the edits of the job that bear on its aim, oldest first.
func (a Aim) Changes(v *fold.View, project proto.UID) []AimChange {
	return aimChanges(v, project, versionsOf(v, project, a.job))
}

func aimChanges(v *fold.View, project proto.UID, versions []version) (changes []AimChange) {
	for i := 1; i < len(versions); i++ {
		before, after := &versions[i-1].Job, &versions[i].Job
		sameAgent := before.Definition.Agent() == after.Definition.Agent() &&
			jobfilter.UsesAgent(before, nil) == jobfilter.UsesAgent(after, nil) &&
			before.Definition.Action.WorkflowUID == after.Definition.Action.WorkflowUID
		target := before.Definition.Runner.Target
		if target != after.Definition.Runner.Target || before.Name != after.Name || !sameAgent {
			changes = append(changes, AimChange{after.UpdatedAt, AimOf(v, project, before), target})
		}
	}
	return changes
}

// AimedAt returns since when the job has been for a machine without a break, given the job's changes. What was due
// before is not that machine's to run. It is zero if that has always been so, and the machine did not join with a code.
func (a Aim) AimedAt(v *fold.View, m *fold.MachineRecord, changes []AimChange) time.Time {
	// This undoes the changes of the job and of the tags, newest first, until the job is not for the machine.
	past := pastOf(m)
	for len(changes)+len(past.changes) > 0 {
		at := past.lastChangeAt()
		if last := len(changes) - 1; last >= 0 && !changes[last].At.Before(at) {
			at, a, changes = changes[last].At, changes[last].Before, changes[:last]
		} else {
			past.undoLastChange()
		}
		if !a.job.Definition.Runner.Target.Matches(past.tags) || !a.IsTakenBy(m) {
			return v.NotAhead(instant.Latest(at, m.Settings.JoinedAt))
		}
	}
	return v.NotAhead(m.Settings.JoinedAt)
}

// IsMeantFor reports whether a trigger of a job placed on each is for a machine that has the job: it matches the
// trigger's target, and did so when that was given. The machine is nil if the daemon does not know it.
func IsMeantFor(v *fold.View, project proto.UID, trigger *proto.Signal, m *fold.MachineRecord) bool {
	return isMeantFor(v, trigger, m) && !v.IsOfCancelledBackfill(project, trigger.JobUID, trigger.Due().Key)
}

// isMeantFor is IsMeantFor, as if no backfill had been cancelled.
func isMeantFor(v *fold.View, trigger *proto.Signal, m *fold.MachineRecord) bool {
	if step := trigger.Backfill; step != nil {
		return m != nil && step.IsFor(m.UID())
	}
	if trigger.Target == "" {
		return true
	}
	if !matches(trigger.Target, m) {
		return false
	}
	past := pastOf(m)
	for v.NotAhead(past.lastChangeAt()).After(trigger.CreatedAt) {
		past.undoLastChange()
	}
	return trigger.Target.Matches(past.tags)
}

// pastTags is a machine's tags as they once were, with the changes that led to them.
type pastTags struct {
	tags    proto.Tags
	changes proto.TagHistory
}

// pastOf starts at the present.
func pastOf(m *fold.MachineRecord) pastTags {
	changes := slices.Concat(m.Report.TagHistory, m.Settings.TagHistory)
	for i := range m.Report.TagHistory {
		// The fold has corrected ChangedAt if the machine's clock was ahead.
		changes[i].At = instant.Earliest(changes[i].At, m.Report.ChangedAt)
	}
	slices.SortStableFunc(changes, func(a, b proto.TagChange) int { return a.At.Compare(b.At) })
	return pastTags{m.Tags, changes}
}

// lastChangeAt returns zero if there is no change left.
func (p *pastTags) lastChangeAt() time.Time {
	if len(p.changes) == 0 {
		return time.Time{}
	}
	return p.changes[len(p.changes)-1].At
}

// undoLastChange undoes it for all the keys that changed together.
func (p *pastTags) undoLastChange() {
	p.tags = maps.Clone(p.tags)
	for at := p.lastChangeAt(); len(p.changes) > 0 && p.lastChangeAt().Equal(at); {
		last := p.changes[len(p.changes)-1]
		p.tags[last.Key], p.changes = last.Before, p.changes[:len(p.changes)-1]
	}
}

// RunnerGoneSince returns when a runner that is not up was last there or, if it never was, when its machine joined.
func RunnerGoneSince(m *fold.MachineRecord) time.Time {
	switch {
	case m.Report.UID.IsZero():
		return m.Settings.JoinedAt
	case m.Report.State == proto.RunnerLost:
		return m.ReportedAt.Add(-runnerSilence)
	default:
		return m.ReportedAt
	}
}
