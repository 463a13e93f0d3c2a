package mcp

import (
	"time"

	"github.com/katacron/katacron/proto"
	"github.com/katacron/katacron/proto/client"
)

func explainJobTool() tool {
	return tool{
		name:  "explain_job",
		title: "Why a job failed or did not run",
		description: "Say why a job is failing or did not run. The answer has the daemon's verdict on the job and on " +
			"each of its machines, its last run to have ended, a run that is still going, and the occurrences that " +
			"were skipped, newest first, each with its reason. limit and cursor page through those. If the last run " +
			"failed, give its uid to get_run_output to see what it printed. A job that comes after others still " +
			"waits for each of those in comes_after that has no run_uid.",
		handler: inProject(explainJob),
	}
}

type explainJobArgs struct {
	jobArgs
	pageArgs
}

// The daemon lists the machines that are in trouble first, and says how many there are in all.
const explainedMachines = 10

type explanation struct {
	Job     jobRef          `json:"job"`
	Due     string          `json:"due"`
	Health  proto.Health    `json:"health"`
	LastRun *runRow         `json:"last_run,omitzero"`
	Running *proto.InFlight `json:"running,omitzero"`
	// After has the jobs that it comes after. It still waits for those that have no run here.
	After    []proto.UpstreamStatus `json:"comes_after,omitempty"`
	Backfill *proto.Backfill        `json:"backfill,omitzero"`
	// Holds is for a job that the daemon delivers itself. It has no runs.
	Holds   []proto.Hold       `json:"not_delivering_because,omitempty"`
	Next    []time.Time        `json:"next,omitempty"`
	Skipped []proto.ListedSkip `json:"skipped"`
}

func explainJob(c *call, args *explainJobArgs) (answer, error) {
	status, err := c.jobStatus(args.Job)
	if err != nil {
		return answer{}, err
	}
	data := explanation{
		Job:      refOf(&status.Job),
		Due:      status.Job.Definition.When(),
		Health:   status.Health,
		After:    status.After,
		Backfill: status.Backfill,
		Next:     nextOccurrences(&status),
	}
	data.Health.Machines = data.Health.Machines[:min(len(data.Health.Machines), explainedMachines)]
	if status.Native {
		data.Holds = status.Holds
	}
	if status.Fires != nil {
		data.Running = status.Fires.InFlight
	}
	if uid := status.Health.LastRunUID; !uid.IsZero() {
		switch found, err := c.project.Run(c.ctx, uid); {
		case err == nil:
			data.LastRun = new(runRowOf(&found.Run))
		case proto.AsError(err).Code != proto.CodeNotFound: // retention may have pruned it
			return answer{}, err
		}
	}

	fetch := func(cursor proto.UID, limit int) ([]proto.ListedSkip, proto.UID, error) {
		list, err := c.project.Skips(c.ctx, status.Job.UID, client.SkipsOptions{BeforeUID: cursor, Limit: limit})
		return list.Skips, list.NextBeforeUID, err
	}
	skipped, page, err := fetchPage(args.pageArgs, maxRowsBytes/2, fetch)
	data.Skipped = skipped
	page.data = data
	page.whole = wholeRun
	if data.Health.MachineCount > len(data.Health.Machines) {
		page.advice = "Only the first machines are shown, starting with those in trouble. " +
			"list_runs with job and machine shows how the job does on another."
	}
	return page, err
}
