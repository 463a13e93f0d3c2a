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

func (v *visit) attention() error {
	var daemon proto.DaemonStatus
	var fleet proto.FederationStatus
	jobs, err := v.summary.jobs(v.Project.UID)
	if err = cmp.Or(err, v.call(http.MethodGet, "/status", nil, &daemon), v.call(http.MethodGet, v.inProject("/federation"), nil, &fleet)); err != nil {
		return err
	}
	p := attentionPage{Jobs: len(jobs), States: map[string]int{}, Unlisted: map[string]int{}}
	if err := v.Store.View(func(view *fold.View) error {
		p.Runs = runRows(view, v.Project.UID, slices.Collect(atMost(latestRuns, view.Runs(v.Project.UID, fold.RunQuery{}))))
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

// addJobs lists the jobs in trouble, from the state that most needs attention.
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
	if fleet.State == proto.StateOffline || fleet.State == proto.StateRefused {
		p.add(string(fleet.State), "Federation", sentence(fleet.LastError), "fleet", time.Time{})
	}
	if fleet.Quarantined > 0 {
		p.add("quarantine", count(int(fleet.Quarantined), "event")+" in quarantine", "The hub has not taken these into the project.", "fleet", time.Time{})
	}
	for _, spoke := range fleet.Spokes {
		if spoke.State != proto.SpokeJoined && spoke.State != proto.SpokeAdopting {
			continue
		}
		if p.Spokes++; spoke.Connected {
			p.Connected++
		} else if p.Spokes-p.Connected <= maxConcerns {
			p.add("offline", "Spoke "+spoke.Name, fmt.Sprintf("It is %s behind, and may hold runs that have not arrived.", count(int(spoke.Lag), "event")), "fleet", spoke.LastSeen)
		}
	}
}

func (p *attentionPage) addDaemon(daemon *proto.DaemonStatus) {
	if backup := daemon.Backup; backup != nil && backup.LastError != "" {
		p.add("failed", "The latest backup", sentence(backup.LastError), "", time.Time{})
	}
	for _, hook := range daemon.Webhooks {
		if hook.LastError != "" {
			p.add("failing", "Webhook "+hook.Name, sentence(hook.LastError), "", hook.FailingSince)
		}
	}
}
