package mcp

import "github.com/katacron/katacron/proto"

func listMachinesTool() tool {
	return tool{
		name:  "list_machines",
		title: "List machines",
		description: "List the machines that run a project's jobs, each with its state (online, offline, draining or " +
			"no_runner), its tags, when it was last seen and how many runs it has going. " +
			"With on, it shows which machines a job with that target would be aimed at.",
		handler: inProject(listMachines),
	}
}

type listMachinesArgs struct {
	projectArgs
	On proto.Target `json:"on,omitzero"`
	pageArgs
}

func listMachines(c *call, args *listMachinesArgs) (answer, error) {
	list, err := c.project.Machines(c.ctx, args.On)
	if err != nil {
		return answer{}, err
	}
	page, err := pageOf(args.pageArgs, "machines", list.Machines)
	page.whole = "A smaller limit leaves more room for each."
	return page, err
}
