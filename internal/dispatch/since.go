package dispatch

import (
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
func (a Aim) Changes(v *fold.View, project proto.UID) (changes []AimChange) {
	versions := versionsOf(v, project, a.job)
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

// AimedAt returns when the job last came to be for a machine: when that joined, with a change to a tag that the target
// names, or with one of the job's changes. What was due before is not that machine's to run.
func (a Aim) AimedAt(v *fold.View, m *fold.MachineRecord, changes []AimChange) time.Time {
	at := instant.Latest(m.Settings.JoinedAt, retaggedAt(m, a.job.Definition.Runner.Target))
	for _, change := range changes {
		if !change.Before.Includes(m) {
			at = instant.Latest(at, change.At)
		}
	}
	return notAhead(v, at)
}

// IsMeantFor reports whether a trigger of a job placed on each is for a machine that has the job. It is not for one
// that has come to match its target since. The machine is nil if the daemon does not know it.
func IsMeantFor(v *fold.View, trigger *proto.Signal, m *fold.MachineRecord) bool {
	if trigger.Target == "" {
		return true
	}
	return matches(trigger.Target, m) && !trigger.CreatedAt.Before(notAhead(v, retaggedAt(m, trigger.Target)))
}

// retaggedAt returns when one of the tags that a target names last changed on a machine, or zero.
func retaggedAt(m *fold.MachineRecord, target proto.Target) (at time.Time) {
	if len(m.Settings.RetaggedAt)+len(m.Report.RetaggedAt) == 0 {
		return at
	}
	for _, key := range target.Keys() {
		at = instant.Latest(at, m.Settings.RetaggedAt[key])
		// The fold has corrected ChangedAt if the machine's clock was ahead.
		if own, ok := m.Report.RetaggedAt[key]; ok {
			at = instant.Latest(at, instant.Earliest(own, m.Report.ChangedAt))
		}
	}
	return at
}

// notAhead allows for a time from a clock that was ahead, or has been set back since.
func notAhead(v *fold.View, at time.Time) time.Time {
	if v.IsAhead(at) {
		return v.SteadySince()
	}
	return at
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
