package cli

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/katacron/katacron/proto"
	"github.com/katacron/katacron/proto/client"
)

const targetHelp = "as in 'role=db,region!=eu'; | separates alternatives"

func (a *app) machineCommand() *cobra.Command {
	show := func(p client.Project, args []string) error {
		r, err := p.Machine(a.ctx, args[0])
		if err != nil {
			return err
		}
		return a.show(r, func(p page) { drawMachine(p, &r.Machine) })
	}
	resume := func(p client.Project, args []string) error {
		r, err := p.ResumeMachine(a.ctx, args[0], proto.ActorRequest{Actor: a.actor()})
		return a.showChangedMachine(r, err, func(p page, m *proto.MachineDetails) {
			p.line("%s is not draining. Its state is %s.", m.Name, m.State)
		})
	}
	remove := func(p client.Project, args []string) error {
		r, err := p.RemoveMachine(a.ctx, args[0], proto.ActorRequest{Actor: a.actor()})
		return a.showChangedMachine(r, err, func(p page, m *proto.MachineDetails) {
			p.line("Removed %s. It is given no job and none is expected of it, and its name is free.", m.Name)
		})
	}
	commands := append(a.machineCodeCommands(),
		a.listMachinesCommand(), a.tagCommand(), a.untagCommand(), a.drainCommand(),
		a.command("show NAME", "Describe a machine, with its tags and jobs", 1, 1, a.inProject(nil, show)),
		a.command("resume NAME", "End a machine's drain", 1, 1, a.inProject(nil, resume)),
		a.command("remove NAME", "Take a machine out of the fleet", 1, 1, a.inProject(nil, remove)),
	)
	return group("machine", "Invite, list, tag, drain and remove the machines that run jobs", commands...)
}

func (a *app) listMachinesCommand() *cobra.Command {
	var on string
	var paging pageFlags
	run := func(p client.Project, _ []string) error {
		if err := proto.Target(on).Validate("--on"); err != nil {
			return err
		}
		fetch := func(cursor string, size int) ([]proto.ListedMachine, string, error) {
			r, err := p.MachinesPage(a.ctx, proto.Target(on), cursor, size)
			return r.Machines, r.NextCursor, err
		}
		machines, next, err := readPages(paging.limit, paging.cursor, fetch)
		if err != nil {
			return err
		}
		empty := "No machines. `kata up` makes this host one, and `kata machine invite` lets others join."
		if on != "" {
			empty = "No machine matches."
		}
		return a.show(proto.MachineList{Machines: machines, NextCursor: next}, func(p page) {
			table(p, machines, empty, "NAME STATE RUNNING SEEN VERSION TAGS", func(m proto.ListedMachine) []any {
				tags := maps.Clone(m.Tags)
				delete(tags, proto.TagName)
				return []any{m.Name, stateOfMachine(&m), m.Running, m.LastSeenAt, m.Version, tags}
			})
			drawContinuation(p, next)
		})
	}
	cmd := a.command("list", "List the machines", 0, 0, a.inProject(nil, run))
	cmd.Flags().StringVar(&on, "on", "", "only those whose tags match, "+targetHelp)
	return paging.register(cmd, "machines")
}

func stateOfMachine(m *proto.ListedMachine) string {
	state := string(m.State)
	if m.Drained && m.State != proto.MachineDraining {
		state += ", draining"
	}
	if !m.ResumesAt.IsZero() {
		state += " until " + text(m.ResumesAt)
	}
	return state
}

func drawMachine(p page, m *proto.MachineDetails) {
	p.field("Name", m.Name)
	p.field("State", stateOfMachine(&m.ListedMachine))
	p.field("Last seen", m.LastSeenAt)
	p.field("Version", m.Version)
	p.field("Tags", m.Tags)
	p.field("Set by the hub", m.HubTags)
	p.field("Its own", m.OwnTags)
	if m.Actor != m.Name {
		p.field("Actor", m.Actor)
	}
	if m.EphemeralSeconds > 0 {
		p.field("Ephemeral", "removed after "+(time.Duration(m.EphemeralSeconds)*time.Second).String()+" away")
	}
	output := "stays on the machine"
	if m.SharesOutput {
		output = "can be read from the hub"
	}
	p.field("Output", output)
	jobs := slices.Clone(m.Jobs)
	if more := m.JobCount - len(jobs); more > 0 {
		jobs = append(jobs, "and "+count(more, "other"))
	}
	p.field("Jobs", cmp.Or(strings.Join(jobs, ", "), "none"))
	p.field("Running", m.Running)
	for _, run := range m.Runs {
		p.row(" ", run)
	}
}

func (a *app) showChangedMachine(r proto.MachineResponse, err error, draw func(page, *proto.MachineDetails)) error {
	if err != nil {
		return err
	}
	return a.show(r, func(p page) { draw(p, &r.Machine) })
}

func drawTags(p page, m *proto.MachineDetails) {
	p.line("%s has the tags %s, and takes %s.", m.Name, m.Tags, count(m.JobCount, "job"))
}

func (a *app) tagCommand() *cobra.Command {
	run := func(p client.Project, args []string) error {
		tags, err := proto.ParseTags("tag", args[1:])
		if err != nil {
			return err
		}
		r, err := p.TagMachine(a.ctx, args[0], proto.TagRequest{Actor: a.actor(), Set: tags})
		return a.showChangedMachine(r, err, drawTags)
	}
	const short = "Set a machine's tags on the hub; they win over the machine's own"
	return a.command("tag NAME KEY=VALUE...", short, 2, math.MaxInt, a.inProject(nil, run))
}

func (a *app) untagCommand() *cobra.Command {
	run := func(p client.Project, args []string) error {
		req := proto.TagRequest{Actor: a.actor()}
		for _, key := range args[1:] {
			if strings.Contains(key, "=") {
				return usage("untag takes keys without values, not %.80q", key)
			}
			req.Remove = append(req.Remove, proto.TagKey(key))
		}
		r, err := p.TagMachine(a.ctx, args[0], req)
		return a.showChangedMachine(r, err, func(p page, m *proto.MachineDetails) {
			if len(r.Events) == 0 {
				p.line("%s has no tag named %s, so nothing was changed.", m.Name, strings.Join(req.Remove, " or "))
			}
			drawTags(p, m)
			for _, key := range req.Remove {
				if value := m.Tags[key]; value != "" {
					p.line("Its own %s=%s counts again. To hide that too, run this command once more.", key, value)
				}
			}
		})
	}
	const short = "Remove tags that the hub has set, or else hide the machine's own"
	return a.command("untag NAME KEY...", short, 2, math.MaxInt, a.inProject(nil, run))
}

func (a *app) drainCommand() *cobra.Command {
	var length time.Duration
	run := func(p client.Project, args []string) error {
		seconds, err := a.seconds("for", length)
		if err != nil {
			return err
		}
		if seconds != nil && *seconds == 0 {
			return invalid("--for: must be positive; leave it out to drain until `kata machine resume`")
		}
		req := proto.DrainRequest{Actor: a.actor(), ForSeconds: *cmp.Or(seconds, new(int64))}
		r, err := p.DrainMachine(a.ctx, args[0], req)
		return a.showChangedMachine(r, err, func(p page, m *proto.MachineDetails) {
			until := cmp.Or(text(m.ResumesAt), "`"+shellCommand([]string{"kata", "machine", "resume", m.Name})+"`")
			p.line("%s starts no runs until %s. It has %s in flight.", m.Name, until, count(m.Running, "run"))
			if m.State == proto.MachineOffline {
				p.line("It is offline, and may run its jobs placed on each until it learns of this.")
			}
		})
	}
	const short = "Keep a machine from starting runs; those in flight go on"
	cmd := a.command("drain NAME", short, 1, 1, a.inProject(nil, run))
	periodVar(cmd.Flags(), &length, "for", 0, "resume by itself after this long")
	return cmd
}

// describeMatches says how many machines a job that has just been saved is for. The daemon must have counted them.
func describeMatches(saved *proto.JobResponse) string {
	matches := countMatches(&saved.Job.Definition, *saved.MatchingMachines)
	if len(saved.UnknownTags) == 0 {
		return matches
	}
	return matches + " No machine has a tag named " + strings.Join(saved.UnknownTags, " or ") + "."
}

func countMatches(job *proto.JobDefinition, machines int) string {
	switch target := job.Runner.Target; {
	case machines == 0:
		return "No machine matches " + string(target) + " and takes the job, so it cannot run until one does. " +
			"`kata machine list` shows their tags."
	case target == "" && machines == 1:
		return "1 machine can run it."
	case target == "" && job.Placement() == proto.PlaceEach:
		return "It runs on each of " + count(machines, "machine") + "."
	case target == "":
		return "Each time, it runs on one of " + count(machines, "machine") + "."
	case machines == 1:
		return "1 machine matches " + string(target) + "."
	default:
		return count(machines, "machine") + " match " + string(target) + "."
	}
}
