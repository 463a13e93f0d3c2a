package console

import (
	"cmp"
	"maps"
	"net/url"
	"slices"
	"strings"

	"github.com/katacron/katacron/federation"
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/dispatch"
	"github.com/katacron/katacron/proto"
)

const (
	machinesPerPage = 50
	// A machine's row names this many of its running jobs, and its page lists this many.
	runningPerRow, runningPerPage = 3, 50
	// A machine's page looks for its runs among this many of the project's latest.
	maxRunsScannedForMachine = 200_000
)

// machineStates starts with those that most need attention.
var machineStates = []proto.MachineState{
	proto.MachineNoRunner, proto.MachineOffline, proto.MachineDraining, proto.MachineOnline,
}

type machineRow struct {
	proto.ListedMachine
	// Labels are its tags as KEY=VALUE, without its name.
	Labels []string
	Runs   []runRow
}

// MoreRuns counts the running jobs that the row does not name.
func (m machineRow) MoreRuns() int { return m.Running - len(m.Runs) }

func (v *pageRequest) newMachineRow(view *fold.View, m *fold.MachineRecord, mostRuns int) machineRow {
	project := v.Project.UID
	row := machineRow{ListedMachine: v.Health.Listed(view, project, m)}
	for _, key := range slices.Sorted(maps.Keys(m.Tags)) {
		if key != proto.TagName {
			row.Labels = append(row.Labels, key+"="+m.Tags[key])
		}
	}
	for uid := range atMost(mostRuns, view.RunningOn(project, m.Machine)) {
		if run, found := view.Run(project, uid); found {
			row.Runs = append(row.Runs, newRunRow(view, project, run))
		}
	}
	return row
}

type stateCount struct {
	State proto.MachineState
	Count int
	Link  string
}

type machinesPage struct {
	Query, Problem, AnyState string
	State                    proto.MachineState
	All                      int
	Counts                   []stateCount
	Rows                     []machineRow
	Pager                    pager
	Invites                  []proto.MachineCode
	Can                      abilities
}

// machineFilter takes a target, as jobs have, or else words to be found in the name, the tags or the version.
func machineFilter(query string) (func(*fold.MachineRecord) bool, error) {
	if target := proto.Target(query); strings.Contains(query, "=") {
		matches := target.Matcher()
		return func(m *fold.MachineRecord) bool { return matches(m.Tags) }, target.Validate("search")
	}
	words := strings.Fields(strings.ToLower(clip(maxQueryRunes, query)))
	return func(m *fold.MachineRecord) bool {
		if len(words) == 0 {
			return true
		}
		parts := slices.AppendSeq([]string{m.Name, m.Report.Version}, maps.Values(m.Tags))
		return holdsAll(strings.ToLower(strings.Join(parts, "\n")), words)
	}, nil
}

func (v *pageRequest) machines() error {
	project := v.Project.UID
	p := machinesPage{Query: v.query("q"), State: proto.MachineState(v.query("state")), Can: v.can}
	p.AnyState = v.link("state", "")
	fits, err := machineFilter(p.Query)
	if err != nil {
		p.Problem = sentence(proto.AsError(err).Message)
	}
	if err := v.Store.View(func(view *fold.View) error {
		byState := map[proto.MachineState][]*fold.MachineRecord{}
		for _, m := range view.Machines(project).All() {
			p.All++
			if p.Problem == "" && fits(m) {
				state := v.Health.StatusOf(view, project, m).State
				byState[state] = append(byState[state], m)
			}
		}
		var found []*fold.MachineRecord
		for _, state := range machineStates {
			if n := len(byState[state]); n > 0 {
				p.Counts = append(p.Counts, stateCount{state, n, v.link("state", string(state))})
			}
			if cmp.Or(p.State, state) == state {
				found = append(found, byState[state]...)
			}
		}
		found, p.Pager = pageOf(v, "page", found, machinesPerPage)
		for _, m := range found {
			p.Rows = append(p.Rows, v.newMachineRow(view, m, runningPerRow))
		}
		if v.can.AdminHub {
			p.Invites = federation.OpenMachineCodes(view, project)
		}
		return nil
	}); err != nil {
		return err
	}
	return v.show("machines", "Machines", &p)
}

type machinePage struct {
	machineRow
	// IsListed is false for a name that only runs have, such as those of a wrapped command.
	IsListed bool
	Record   *fold.MachineRecord
	Spoke    dispatch.Presence
	// Settable holds the tags that can be changed, as they are typed.
	Settable string
	Recent   []runRow
	// Actor is that of its runs.
	Actor string
	Can   abilities
}

func (v *pageRequest) machine() error {
	project, name := v.Project.UID, v.r.URL.Query().Get("name")
	p, isSpoke := machinePage{Can: v.can}, false
	if err := v.Store.View(func(view *fold.View) error {
		m, err := dispatch.FindMachine(view, project, name)
		if err == nil {
			p.machineRow, p.IsListed, p.Record = v.newMachineRow(view, m, runningPerPage), true, m
			p.Spoke, p.Settable = v.Health.StatusOf(view, project, m).Spoke, settableTags(m.Tags).String()
			p.Actor, p.Recent = m.Actor, recentRuns(view, project, m.Machine)
			return nil
		}
		p.Name = name
		guesses := []proto.Machine{{Actor: name}, {Label: name}}
		if actor, label, isQualified := strings.Cut(name, "/"); isQualified {
			guesses = append([]proto.Machine{{Actor: actor, Label: label}}, guesses...)
		}
		for _, machine := range guesses {
			if p.Recent = recentRuns(view, project, machine); name != "" && len(p.Recent) > 0 {
				p.Actor = p.Recent[0].Actor
				return nil
			}
		}
		// An alert calls a spoke a machine, whether that has a runner or not.
		isSpoke = len(slices.Collect(view.LiveEnrollmentsNamed(project, name))) > 0
		return err
	}); isSpoke {
		redirect(v.w, v.Base+"fleet?q="+url.QueryEscape(name))
		return nil
	} else if err != nil {
		return err
	}
	v.Section = "machines"
	return v.show("machine", p.Name, &p)
}

func recentRuns(v *fold.View, project proto.UID, machine proto.Machine) (rows []runRow) {
	query := fold.EventQuery{Actor: machine.Actor, Label: machine.Label, Topic: fold.RunTopic}
	query.Limit, query.MaxScanned = runsPerPage, maxRunsScannedForMachine
	for _, event := range v.SearchEvents(project, query).Events {
		payload, _ := event.Decode() // the search has decoded it before
		if observed, isRun := payload.(*proto.RunDocument); isRun {
			run, _ := v.Run(project, observed.UID)
			rows = append(rows, newRunRow(v, project, run))
		}
	}
	return rows
}
