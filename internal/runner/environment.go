package runner

import (
	"cmp"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/katacron/katacron/proto"
)

// This file says what a run is: to the daemon by its identity, and to its processes by their variables.

// baseEnv is all that a process inherits unasked.
var baseEnv = []string{"PATH", "HOME", "USER", "LOGNAME", "LANG", "LC_ALL", "TZ", "TMPDIR"}

func (r *Runner) identity(d *assignedJob, due proto.Due) proto.RunIdentity {
	id := proto.RunIdentity{
		JobUID:             d.Job.UID,
		DefinitionEventUID: d.Job.DefinitionEventUID,
		IssueUID:           d.issue(),
		ExecutorLabel:      r.config().Label,
		Teammate:           r.teammate,
	}
	if !id.JobUID.IsZero() {
		id.OccurrenceKey = due.String()
		id.BackfillUID, _ = due.Backfilled()
	}
	if d.Workflow != nil {
		id.WorkflowUID = d.Workflow.UID
		id.WorkflowDefinitionEventUID = d.Workflow.DefinitionEventUID
	}
	return id
}

func (cfg *settings) environment(d *assignedJob, op *proto.ClaimOp) (env []string) {
	for _, name := range slices.Concat(baseEnv, cfg.PassEnv) {
		if value, ok := os.LookupEnv(name); ok {
			env = append(env, name+"="+value)
		}
	}
	job := &d.Job.Definition
	own := map[string]string{
		"KATA_PROJECT": d.ProjectName,
		"KATA_MACHINE": cmp.Or(d.MachineName, cfg.Label),
		"KATA_RUN_UID": op.RunUID.String(),
		"KATA_OPTIONS": string(job.Options),
	}
	if !d.Job.UID.IsZero() {
		own["KATA_JOB"] = d.Job.Name
		own["KATA_JOB_UID"] = d.Job.UID.String()
		own["KATA_OCCURRENCE"] = op.Due.String()
	}
	if w := d.Workflow; w != nil {
		own["KATA_WORKFLOW"] = w.Name
		own["KATA_INPUT"] = string(w.Definition.Input)
		own["KATA_WORKFLOW_OPTIONS"] = string(w.Definition.Options)
	}
	if link := d.trigger.After; link != nil {
		upstream := link.Last()
		own["KATA_UPSTREAM_JOB"] = upstream.JobName
		own["KATA_UPSTREAM_RUN_UID"] = upstream.RunUID.String()
		own["KATA_UPSTREAM_OCCURRENCE"] = upstream.Occurrence
		own["KATA_UPSTREAM_STATUS"] = string(upstream.Status)
	}
	if step := d.trigger.Backfill; step != nil {
		own["KATA_BACKFILL_UID"] = step.UID.String()
	}
	maps.DeleteFunc(own, func(_, value string) bool { return value == "" })
	// The job may have been edited since it was triggered. Only the variables that it has now are set.
	given := *cmp.Or(d.trigger.Env, new(proto.Variables))
	for name, usual := range job.Runner.Env {
		own[name] = usual
		if value, ok := given[name]; ok {
			own[name] = value
		}
	}
	for name, value := range own {
		env = append(env, name+"="+strings.ReplaceAll(value, "\x00", ""))
	}
	return env
}

// scheduledAt returns the instant that an occurrence stands for, which for a backfill is not when it fell due.
func scheduledAt(due proto.Due) time.Time {
	_, occurrence := due.Backfilled()
	return cmp.Or(occurrence, due.At)
}
