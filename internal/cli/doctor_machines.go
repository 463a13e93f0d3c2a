package cli

import (
	"context"

	"github.com/katacron/katacron/proto"
	"github.com/katacron/katacron/proto/client"
)

// maxAbsentMachines is how many machines of a project get a line of their own.
const maxAbsentMachines = 20

func (d *doctor) listMachines(p client.Project) []proto.ListedMachine {
	list, _ := askDaemon(d, "machines", func(ctx context.Context) (proto.MachineList, error) {
		list, err := p.Machines(ctx, "")
		if err != nil && proto.AsError(err).Code == proto.CodeNotFound {
			return list, nil // a daemon of the last release has no machines
		}
		return list, err
	})
	return list.Machines
}

// checkMachines only warns, since a machine may be away on purpose. One that must not be has an alert, which fails.
func (d *doctor) checkMachines(project string, machines []proto.ListedMachine) {
	command := func(words ...string) string {
		return "`" + shellCommand(append(append([]string{"kata", "machine"}, words...), "--project", project)) + "`"
	}
	var absent, draining int64
	for _, m := range machines {
		if m.Drained {
			draining++
		}
		if m.Drained || m.State == proto.MachineOnline {
			continue
		}
		absent++
		if absent > maxAbsentMachines {
			continue
		}
		what, fix := "is offline", "start it, or run `kata doctor` there"
		if m.State == proto.MachineNoRunner {
			what, fix = "has no runner", "start its runner"
		}
		d.add("machines", verdictWarn, fix+"; if it is gone for good, "+command("remove", m.Name),
			"%s: machine %s %s", project, m.Name, what)
	}
	switch {
	case absent > maxAbsentMachines:
		d.add("machines", verdictWarn, "see "+command("list"),
			"%s: %d more are offline or have no runner", project, absent-maxAbsentMachines)
	case absent == 0 && len(machines) > 0:
		d.add("machines", verdictOK, "", "%s: %s online, and %d draining",
			project, count(int64(len(machines))-draining, "machine"), draining)
	}
}
