package api

import (
	"github.com/katacron/katacron/cron"
	"github.com/katacron/katacron/proto"
)

// This file confines a token of the report role within the routes that are open to it. It may find an external job
// by its name or its UID, and record and read its own runs of such a job.
//
// A refusal that concerns the run names the field at fault. A spool then sets that record aside, and does not hold
// back the others as it does for a bad token.

func errBeyondReport(field, format string, args ...any) error {
	return proto.Errorf(proto.CodeForbidden, format, args...).WithData("field", field)
}

func errNotExternal(job proto.UID) error {
	return errBeyondReport("job_uid",
		"the report role covers external jobs only, and job %s is not one; to record its runs a token needs the write "+
			"role, to pause or trigger it operate, and to see it read", job)
}

func isExternal(job *proto.Job) bool { return job.Definition.Placement() == proto.PlaceExternal }

// reportersName returns the executor_label that tells a reporter's runs from those of others, if the actor does not.
// That is so on a spoke, where everybody writes in the spoke's name.
func (c *call) reportersName() string {
	if own := c.caller.Token.Actor; c.actor("") != own {
		return own
	}
	return ""
}

// checkMayReadRun refuses a reporter any run but its own, of an external job.
func (c *call) checkMayReadRun(run *proto.Run) error {
	if !c.caller.OnlyReports() {
		return nil
	}
	if name := c.reportersName(); run.Actor != c.actor("") || name != "" && run.ExecutorLabel != name {
		return errBeyondReport("uid",
			"run %s is another's, and the report role covers the token's own runs only", run.UID)
	}
	_, err := c.reportedJob(run.JobUID)
	return err
}

func (c *call) reportedJob(uid proto.UID) (proto.Job, error) {
	if uid.IsZero() {
		return proto.Job{}, errBeyondReport("job_uid",
			"the report role covers runs of external jobs only; a run without a job needs the write role")
	}
	job, err := cron.Get[proto.JobDefinition](c.view, c.project.UID, uid)
	if err == nil && !isExternal(&job) {
		err = errNotExternal(uid)
	}
	return job, err
}

// confineObservation refuses what a reporter may not record, and puts the rest in its name.
func (c *call) confineObservation(uid proto.UID, o *proto.Observation) error {
	if !c.caller.OnlyReports() {
		return nil
	}
	// This comes before any conflict, whose answer would show the run.
	if run, known := c.view.Run(c.project.UID, uid); known {
		if err := c.checkMayReadRun(&run); err != nil {
			return err
		}
	}
	job, err := c.reportedJob(o.JobUID)
	if err != nil {
		return err
	}
	const foreign = "%s: the report role can name only the job's own; another needs the write role"
	d := &job.Definition
	isJobsIssue := o.IssueUID == d.Trigger.IssueUID || d.Issue != nil && o.IssueUID == d.Issue.UID
	if !o.IssueUID.IsZero() && !isJobsIssue {
		return errBeyondReport("issue_uid", foreign, "issue_uid")
	}
	if !o.WorkflowUID.IsZero() && o.WorkflowUID != d.Action.WorkflowUID {
		return errBeyondReport("workflow_uid", foreign, "workflow_uid")
	}
	if name := c.reportersName(); name != "" {
		o.ExecutorLabel = name
	}
	return nil
}

// checkMayListDefinitions lets a reporter look for one name, and no more.
func (c *call) checkMayListDefinitions() error {
	if c.query("name") != "" && !c.flag("include_health") {
		return nil
	}
	return c.caller.Permit(readProject)
}

// shownDefinitions returns as much of the records as the caller may see. For a reporter that is the outline of each
// external job, and it is refused if the records hold only others.
func shownDefinitions[D proto.Definition](c *call, records ...proto.Record[D]) []proto.Record[D] {
	if !c.caller.OnlyReports() || len(records) == 0 {
		return records
	}
	jobs := any(records).([]proto.Job) // no route for workflows is open to a reporter
	var outlines []proto.Job
	for i := range jobs {
		if isExternal(&jobs[i]) {
			outlines = append(outlines, outlineOf(&jobs[i]))
		}
	}
	if len(outlines) == 0 {
		c.must(errNotExternal(jobs[0].UID))
	}
	return any(outlines).([]proto.Record[D])
}

// outlineOf keeps of a job's definition only the fields that every definition must have. The rest may hold what is
// not for a reporter, such as the command of an imported crontab line.
func outlineOf(job *proto.Job) proto.Job {
	outline, d := *job, &job.Definition
	outline.Definition = proto.JobDefinition{
		Version: d.Version,
		Kind:    d.Kind,
		Enabled: d.Enabled,
		Trigger: proto.Trigger{Kind: d.Trigger.Kind},
		Action:  proto.Action{Kind: d.Action.Kind},
		Overlap: d.Overlap,
		Catchup: d.Catchup,
		Runner:  proto.RunnerOptions{Placement: proto.PlaceExternal},
	}
	return outline
}
