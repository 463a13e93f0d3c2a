package console

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/katacron/katacron/fold"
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
	if err := v.Store.View(func(view *fold.View) error {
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
	p.addJobs(jobs)
	p.addFleet(&fleet)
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

func (p *attentionPage) addFleet(fleet *proto.FederationStatus) {
	switch fleet.State {
	case proto.StateOffline, proto.StateRefused, proto.StateRecovering, proto.StateReplaced:
		p.add(string(fleet.State), "Federation", sentence(fleet.LastError), "fleet", time.Time{})
	}
	if fleet.Quarantined > 0 {
		title := count(int(fleet.Quarantined), "event") + " in quarantine"
		p.add("quarantine", title, "The hub has not taken these into the project.", "fleet", time.Time{})
	}
	for _, spoke := range fleet.Spokes {
		if spoke.State != proto.SpokeJoined && spoke.State != proto.SpokeAdopting {
			continue
		}
		p.Spokes++
		if spoke.Connected {
			p.Connected++
		} else if p.Spokes-p.Connected <= maxConcerns {
			lag := count(int(spoke.Lag), "event")
			detail := fmt.Sprintf("It is %s behind, and may hold runs that have not arrived.", lag)
			p.add("offline", "Spoke "+spoke.Name, detail, "fleet", spoke.LastSeen)
		}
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
