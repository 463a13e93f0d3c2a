package console

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/alert/health"
	"github.com/katacron/katacron/internal/dispatch"
	"github.com/katacron/katacron/proto"
)

const (
	maxConcerns = 25 // of each kind
	latestRuns  = 8
)

// concern is one thing that needs attention.
type concern struct {
	Kind, Title, Detail, Link string
	Since                     time.Time
}

type attentionPage struct {
	Concerns []concern
	Jobs     int
	States   map[string]int
	// Unlisted counts, by state, the jobs that there was no room for.
	Unlisted          map[string]int
	Spokes, Connected int
	Runs              []runRow
	// HasMachines says that the project lists any.
	HasMachines bool
}

func (v *pageRequest) attention() error {
	var daemon proto.DaemonStatus
	var fleet proto.FederationStatus
	jobs, err := v.summary.jobs(v.Project.UID)
	statusErr := v.call(http.MethodGet, "/status", nil, &daemon)
	fleetErr := v.call(http.MethodGet, v.inProject("/federation"), nil, &fleet)
	if err := cmp.Or(err, statusErr, fleetErr); err != nil {
		return err
	}
	p := attentionPage{Jobs: len(jobs), States: map[string]int{}, Unlisted: map[string]int{}}
	p.addJobs(jobs)
	if err := v.Store.View(func(view *fold.View) error {
		p.addMachines(view, v.Project.UID, v.Health)
		p.addFleet(view, v.Project.UID, &fleet, v.Health)
		latest := slices.Collect(atMost(latestRuns, view.Runs(v.Project.UID, fold.RunQuery{})))
		p.Runs = runRows(view, v.Project.UID, latest)
		slices.SortStableFunc(p.Runs, func(a, b runRow) int { return b.Start.Compare(a.Start) })
		for i, run := range p.Runs {
			p.Runs[i].Job = jobName(view, v.Project.UID, run.JobUID)
		}
		return nil
	}); err != nil {
		return err
	}
	p.addDaemon(&daemon)
	return v.show("attention", "Attention", &p)
}

func jobName(v *fold.View, project, uid proto.UID) string {
	job, _ := fold.Definition[proto.JobDefinition](v, project, uid)
	return job.Name
}

func (p *attentionPage) add(kind, title, detail, link string, since time.Time) {
	p.Concerns = append(p.Concerns, concern{kind, title, detail, link, since})
}

// addJobs lists the jobs in trouble, starting with the state that most needs attention.
func (p *attentionPage) addJobs(jobs []*entry) {
	byState := map[proto.HealthState][]*entry{}
	for _, e := range jobs {
		p.States[string(e.State)]++
		if e.State.Troubled() {
			byState[e.State] = append(byState[e.State], e)
		}
	}
	for _, state := range proto.HealthStates() {
		troubled := byState[state]
		if len(troubled) > maxConcerns {
			p.Unlisted[string(state)] = len(troubled) - maxConcerns
			troubled = troubled[:maxConcerns]
		}
		for _, e := range troubled {
			p.add(string(state), e.Name, e.Trouble, "jobs/"+e.UID.String(), e.Since)
		}
	}
}

// addMachines lists the machines that have no runner, and must have one.
func (p *attentionPage) addMachines(v *fold.View, project proto.UID, rule health.Rule) {
	machines, listed := v.Machines(project).All(), 0
	p.HasMachines = len(machines) > 0
	for _, m := range machines {
		if !health.LacksRunner(m) || m.Settings.IsDraining(v.Now()) || listed == maxConcerns {
			continue
		}
		if status := rule.StatusOf(v, project, m); status.Spoke.State != dispatch.Offline {
			since := dispatch.RunnerGoneSince(m)
			p.add(string(proto.MachineNoRunner), "Machine "+m.Name, health.DescribeRunner(m), "", since)
			listed++
		}
	}
}

func (p *attentionPage) addFleet(v *fold.View, project proto.UID, fleet *proto.FederationStatus, rule health.Rule) {
	switch fleet.State {
	case proto.StateOffline, proto.StateRefused, proto.StateRecovering, proto.StateReplaced:
		p.add(string(fleet.State), "Federation", sentence(fleet.LastError), "fleet", time.Time{})
	}
	if fleet.Quarantined > 0 {
		title := count(int(fleet.Quarantined), "event") + " in quarantine"
		p.add("quarantine", title, "The hub has not taken these into the project.", "fleet", time.Time{})
	}
	machines, listed := v.Machines(project), 0
	for _, spoke := range fleet.Spokes {
		if spoke.State != proto.SpokeJoined && spoke.State != proto.SpokeAdopting {
			continue
		}
		p.Spokes++
		if spoke.Connected {
			p.Connected++
			continue
		}
		if listed == maxConcerns {
			continue
		}
		presence := rule.Presences.PresenceOf(v, project, spoke.Actor)
		if mayBeAway, _ := health.MayBeAway(v, project, &presence); mayBeAway {
			continue
		}
		title := "Spoke " + spoke.Name
		if m := health.EnrolledMachine(machines, spoke.Actor); m != nil {
			title = "Machine " + m.Name
		}
		lag := count(int(spoke.Lag), "event")
		detail := fmt.Sprintf("It is %s behind, and may hold runs that have not arrived.", lag)
		p.add("offline", title, detail, "fleet", spoke.LastSeen)
		listed++
	}
}

func (p *attentionPage) addDaemon(daemon *proto.DaemonStatus) {
	if backup := daemon.Backup; backup != nil && backup.LastError != "" {
		p.add("failed", "The latest backup", sentence(backup.LastError), "", time.Time{})
	}
	for _, hook := range daemon.Webhooks {
		if hook.LastError != "" {
			p.add("failing", "Channel "+hook.Name, sentence(hook.LastError), "", hook.FailingSince)
		}
	}
}
