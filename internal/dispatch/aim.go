package dispatch

import (
	"slices"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/dispatch/jobfilter"
	"github.com/katacron/katacron/proto"
)

// Aim holds the one rule for which machines a job is for: those that its target matches, and whose runners take it.
type Aim struct {
	job      *proto.Job
	workflow *proto.Workflow
	machines *fold.Machines
}

// AimOf returns a job's aim, which is of use while the view lasts.
func AimOf(v *fold.View, project proto.UID, job *proto.Job) Aim {
	aim := Aim{job: job, machines: v.Machines(project)}
	if uid := job.Definition.Action.WorkflowUID; !uid.IsZero() && len(aim.machines.All()) > 0 {
		workflow, _ := fold.Definition[proto.WorkflowDefinition](v, project, uid)
		aim.workflow = &workflow
	}
	return aim
}

// Matching returns the machines that the job's target matches, by name. The result is shared.
func (a Aim) Matching() []*fold.MachineRecord {
	return a.machines.Matching(a.job.Definition.Runner.Target)
}

// IsTakenBy reports whether a machine's runner takes the job. A machine that has joined and has yet to start its
// runner is expected to take every job.
func (a Aim) IsTakenBy(m *fold.MachineRecord) bool {
	filter := jobfilter.Filter{Jobs: m.Report.Jobs, Agents: m.Report.Agents}
	return m.Report.UID.IsZero() || filter.Takes(a.job, a.workflow)
}

// Includes reports whether the job is for a machine, whatever state that is in.
func (a Aim) Includes(m *fold.MachineRecord) bool {
	return !m.Settings.Removed && a.job.Definition.Runner.Target.Matches(m.Tags) && a.IsTakenBy(m)
}

// Machines returns the machines that the job is for, by name.
func (a Aim) Machines() (machines []*fold.MachineRecord) {
	for _, m := range a.Matching() {
		if a.IsTakenBy(m) {
			machines = append(machines, m)
		}
	}
	return machines
}

// includesSome reports whether the job is for a machine that a trigger's target matches.
func (a Aim) includesSome(target proto.Target) bool {
	return slices.ContainsFunc(a.machines.Matching(target), a.Includes)
}

// DescribeAim sets what the answer to saving a job says of its machines.
func DescribeAim(v *fold.View, project proto.UID, saved *proto.JobResponse) {
	job := &saved.Job
	if CheckRunnable(&job.Definition) != nil || v.Binding(project).Role == proto.RoleSpoke {
		return
	}
	target := job.Definition.Runner.Target
	if n := len(AimOf(v, project, job).Machines()); n > 0 || target != "" {
		saved.MatchingMachines, saved.UnknownTags = &n, unknownTags(v, project, target)
	}
}

// unknownTags returns the keys in a target that none of a project's machines has. With a mistyped key, KEY!=VALUE
// matches the very machines that it was meant to leave out.
func unknownTags(v *fold.View, project proto.UID, target proto.Target) []string {
	machines := v.Machines(project).All()
	return slices.DeleteFunc(target.Keys(), func(key string) bool {
		hasKey := func(m *fold.MachineRecord) bool { return m.Tags[key] != "" }
		return len(machines) == 0 || slices.ContainsFunc(machines, hasKey)
	})
}

// matches reports whether a target allows a machine, which is nil if the daemon does not know it. Such a machine has
// no tags to go by, and gets only what is aimed at all.
func matches(target proto.Target, m *fold.MachineRecord) bool {
	return target == "" || m != nil && target.Matches(m.Tags)
}

// whyIdle says why a machine, which may be nil, is to start nothing. It returns "" if it may start runs.
func whyIdle(v *fold.View, m *fold.MachineRecord) string {
	switch {
	case m == nil:
		return ""
	case m.Settings.Removed:
		return "it was removed"
	case m.Settings.IsDraining(v.Now()):
		return "it is draining"
	default:
		return ""
	}
}
