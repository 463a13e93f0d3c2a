package mcp

import "github.com/katacron/katacron/proto"

func listProblemsTool() tool {
	return tool{
		name:  "list_problems",
		title: "What needs attention",
		description: "List what needs attention in a project: jobs that are failing, stuck, blocked or late, or that " +
			"no machine can run; machines that are offline or have no runner; and open alerts, the daemon's own " +
			"among them. Start here. A count of 0 means that all is well. For a job in the list, go on with " +
			"explain_job.",
		handler: inProject(listProblems),
	}
}

type listProblemsArgs struct {
	projectArgs
	pageArgs
}

// problem has one of its fields set.
type problem struct {
	Job     *jobRow              `json:"job,omitzero"`
	Machine *proto.ListedMachine `json:"machine,omitzero"`
	Alert   *proto.Alert         `json:"alert,omitzero"`
}

func listProblems(c *call, args *listProblemsArgs) (answer, error) {
	jobs, err := c.jobRows()
	if err != nil {
		return answer{}, err
	}
	machines, err := c.project.Machines(c.ctx, "")
	if err != nil {
		return answer{}, err
	}
	alerts, err := c.daemon.Alerts(c.ctx, c.projectRef)
	if err != nil {
		return answer{}, err
	}
	// One alert can stand for many jobs and machines, so the alerts come first.
	var problems []problem
	for _, alert := range alerts.Alerts {
		problems = append(problems, problem{Alert: &alert})
	}
	for _, job := range jobs {
		if job.State.Troubled() || job.NoMachine {
			problems = append(problems, problem{Job: &job})
		}
	}
	for _, machine := range machines.Machines {
		// Someone has meant a drained machine to be out of service.
		if machine.State != proto.MachineOnline && !machine.Drained {
			problems = append(problems, problem{Machine: &machine})
		}
	}
	page, err := pageOf(args.pageArgs, "problems", problems)
	page.whole = "A smaller limit leaves more room for each."
	return page, err
}
