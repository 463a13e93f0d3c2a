package mcp

import (
	"cmp"
	"slices"
	"time"

	"github.com/katacron/katacron/internal/textio"
	"github.com/katacron/katacron/proto"
	"github.com/katacron/katacron/proto/client"
)

// jobRef names a job, and the version of it that change_job has to be given.
type jobRef struct {
	Name    string    `json:"name"`
	UID     proto.UID `json:"uid"`
	Version proto.UID `json:"version"`
}

func refOf(job *proto.Job) jobRef {
	return jobRef{Name: job.Name, UID: job.UID, Version: job.DefinitionEventUID}
}

// jobArgs is part of the arguments of every tool that is about one job.
type jobArgs struct {
	projectArgs
	Job string `json:"job"`
}

// jobRow is a job in a list.
type jobRow struct {
	jobRef
	Due string `json:"due"`
	proto.Condition
	NextAt    time.Time `json:"next_at,omitzero"`
	NoMachine bool      `json:"no_machine,omitzero"`
}

// jobRows returns the project's jobs, from those that most need attention.
func (c *call) jobRows() ([]jobRow, error) {
	list, err := c.project.Jobs(c.ctx, client.ListOptions{IncludeHealth: true})
	rows := make([]jobRow, len(list.Jobs))
	for i := range list.Jobs {
		job := &list.Jobs[i]
		health := cmp.Or(job.Health, new(proto.Health))
		rows[i] = jobRow{refOf(job), job.Definition.When(), health.Condition, health.NextAt, health.NoMachine}
	}
	states := proto.HealthStates()
	slices.SortStableFunc(rows, func(a, b jobRow) int {
		return cmp.Or(slices.Index(states, a.State)-slices.Index(states, b.State), cmp.Compare(a.Name, b.Name))
	})
	return rows, err
}

func listJobsTool() tool {
	return tool{
		name:  "list_jobs",
		title: "List jobs and their health",
		description: "List a project's jobs, each with when it is due, its state of health and a sentence on that, " +
			"its last outcome and its next occurrence. Those that most need attention come first. " +
			"get_job shows what one of them runs.",
		handler: inProject(listJobs),
	}
}

type listJobsArgs struct {
	projectArgs
	Pattern string            `json:"pattern,omitzero"`
	State   proto.HealthState `json:"state,omitzero"`
	pageArgs
}

func listJobs(c *call, args *listJobsArgs) (answer, error) {
	rows, err := c.jobRows()
	if err != nil {
		return answer{}, err
	}
	rows = slices.DeleteFunc(rows, func(row jobRow) bool {
		return !textio.Matches(cmp.Or(args.Pattern, "*"), row.Name) || cmp.Or(args.State, row.State) != row.State
	})
	page, err := pageOf(args.pageArgs, "jobs", rows)
	page.whole = "get_job has more room for one job."
	return page, err
}

func getJobTool() tool {
	return tool{
		name:  "get_job",
		title: "Show a job",
		description: "Show one job: its whole definition (schedule, command, variables, retries, timeout, placement " +
			"and monitor), the workflow that it runs, the jobs that it comes after, its health and its next " +
			"occurrences. The answer has the version that change_job needs. Secrets appear by name only.",
		handler: inProject(getJob),
	}
}

// jobDetails is a job with its definition.
type jobDetails struct {
	jobRef
	Author     string              `json:"author"`
	UpdatedAt  time.Time           `json:"updated_at"`
	DeletedAt  time.Time           `json:"deleted_at,omitzero"`
	Definition proto.JobDefinition `json:"definition"`
}

func detailsOf(job *proto.Job) jobDetails {
	return jobDetails{refOf(job), job.Author, job.UpdatedAt, job.DeletedAt, job.Definition}
}

const wholeJob = "Only `kata cron job show` prints a definition of this size whole."

func getJob(c *call, args *jobArgs) (answer, error) {
	status, err := c.jobStatus(args.Job)
	if err != nil {
		return answer{}, err
	}
	data := struct {
		Job      jobDetails                                `json:"job"`
		Workflow *proto.Document[proto.WorkflowDefinition] `json:"workflow,omitzero"`
		After    []proto.UpstreamStatus                    `json:"comes_after,omitempty"`
		Before   []string                                  `json:"comes_before,omitempty"`
		Health   proto.Condition                           `json:"health"`
		Next     []time.Time                               `json:"next,omitempty"`
	}{Job: detailsOf(&status.Job), Health: status.Health.Condition, Next: nextOccurrences(&status)}
	data.After, data.Before = status.After, status.Before

	if uid := status.Job.Definition.Action.WorkflowUID; !uid.IsZero() {
		found, err := c.project.Workflow(c.ctx, uid)
		if err != nil {
			return answer{}, err
		}
		data.Workflow = &found.Workflow.Document
	}
	return answer{data: data, whole: wholeJob}, nil
}

func (c *call) jobStatus(ref string) (proto.JobStatus, error) {
	uid, err := c.findJob(ref)
	if err != nil {
		return proto.JobStatus{}, err
	}
	return c.project.JobStatus(c.ctx, uid)
}

// nextOccurrences leaves out those of a paused job, which an agent would take for runs to come.
func nextOccurrences(status *proto.JobStatus) []time.Time {
	if status.Health.State == proto.HealthPaused {
		return nil
	}
	return status.Next
}
