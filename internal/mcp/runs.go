package mcp

import (
	"cmp"
	"time"

	"github.com/katacron/katacron/proto"
	"github.com/katacron/katacron/proto/client"
)

// runRow is a run as a tool shows it.
type runRow struct {
	UID        proto.UID       `json:"uid"`
	Job        string          `json:"job,omitzero"`
	Workflow   string          `json:"workflow,omitzero"`
	Status     proto.RunStatus `json:"status"`
	Occurrence string          `json:"occurrence,omitzero"`
	Machine    string          `json:"machine"`
	StartedAt  time.Time       `json:"started_at,omitzero"`
	EndedAt    time.Time       `json:"ended_at,omitzero"`
	Summary    string          `json:"summary,omitzero"`
}

func runRowOf(run *proto.Run) runRow {
	return runRow{
		UID:        run.UID,
		Job:        run.JobName,
		Workflow:   run.WorkflowName,
		Status:     run.Status,
		Occurrence: run.OccurrenceKey,
		Machine:    cmp.Or(run.ExecutorLabel, run.Actor),
		StartedAt:  run.StartedAt,
		EndedAt:    run.EndedAt,
		Summary:    run.Summary.Message,
	}
}

const wholeRun = "A smaller limit leaves more room for each summary, and `kata cron run show` prints one whole."

func listRunsTool() tool {
	return tool{
		name:  "list_runs",
		title: "List runs",
		description: "List the runs of one job or of the whole project, newest first, each with its status, machine, " +
			"times and summary. The summary says how the run ended, such as its exit status or a timeout. " +
			"What a run printed is not here: give its uid to get_run_output.",
		handler: inProject(listRuns),
	}
}

type listRunsArgs struct {
	projectArgs
	Job     string    `json:"job,omitzero"`
	Status  string    `json:"status,omitzero"`
	Machine string    `json:"machine,omitzero"`
	Since   time.Time `json:"since,omitzero"`
	Before  time.Time `json:"before,omitzero"`
	pageArgs
}

func listRuns(c *call, args *listRunsArgs) (page answer, err error) {
	opts := client.RunsOptions{Status: args.Status, Executor: args.Machine, Since: args.Since, Until: args.Before}
	if args.Job != "" {
		if opts.JobUID, err = c.findJob(args.Job); err != nil {
			return page, err
		}
	}
	fetch := func(cursor proto.UID, limit int) (rows []runRow, next proto.UID, err error) {
		opts.BeforeUID, opts.Limit = cursor, limit
		list, err := c.project.Runs(c.ctx, opts)
		for i := range list.Runs {
			rows = append(rows, runRowOf(&list.Runs[i]))
		}
		return rows, list.NextBeforeUID, err
	}
	rows, page, err := fetchPage(args.pageArgs, maxRowsBytes, fetch)
	page.data, page.whole = map[string]any{"runs": rows}, wholeRun
	return page, err
}
