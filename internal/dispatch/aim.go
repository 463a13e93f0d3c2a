package dispatch

import (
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

// CountMachines returns a job's MatchingMachines, as a proto.JobResponse has it.
func CountMachines(v *fold.View, project proto.UID, job *proto.Job) *int {
	if CheckRunnable(&job.Definition) != nil || v.Binding(project).Role == proto.RoleSpoke {
		return nil
	}
	n := len(AimOf(v, project, job).Machines())
	if n == 0 && job.Definition.Runner.Target == "" {
		return nil
	}
	return &n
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
