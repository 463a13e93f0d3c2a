package alert

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/agenda"
	"github.com/katacron/katacron/internal/alert/health"
	"github.com/katacron/katacron/proto"
)

const (
	// The alert for the daemon's downtime waits this long after its start, for runners to catch up.
	downtimeWait = 5 * time.Minute
	// It names this many jobs.
	listedJobs = 50
)

// downtime keeps one alert for each project, for all the monitored jobs that missed an occurrence
// before the daemon started and have no alert of their own.
type downtime struct {
	Alerts
	store *fold.Store
	// silent holds, for each project, the jobs that have not run since. It is nil before the first look.
	silent map[proto.UID][]proto.UID
	// raised says that a project's alert was raised, so that one which is closed by hand stays closed.
	raised map[proto.UID]bool
}

// Downtime returns the chore that alerts of the jobs which the daemon's own downtime has left silent.
func (a Alerts) Downtime(store *fold.Store) agenda.Chore {
	d := &downtime{Alerts: a, store: store, raised: map[proto.UID]bool{}}
	return agenda.Chore{Name: "alerts", Run: d.run}
}

func (d *downtime) run(ctx context.Context) (time.Duration, error) {
	if wait := d.Started.Add(settleTime).Sub(d.store.Now()); wait > 0 {
		return wait, nil
	}
	overdue := map[proto.UID][]proto.Job{}
	err := d.store.View(func(v *fold.View) error {
		if d.silent == nil {
			d.silent = everyJob(v)
		}
		for project := range d.silent {
			overdue[project] = d.look(v, project)
		}
		return nil
	})
	if err != nil {
		return recheckEvery, err
	}
	for project, jobs := range overdue {
		if err := d.store.Update(ctx, func(tx *fold.Tx) error { return d.update(tx, project, jobs) }); err != nil {
			return recheckEvery, err
		}
		if len(d.silent[project]) == 0 {
			delete(d.silent, project)
		}
	}
	if len(d.silent) == 0 {
		return agenda.Never, nil
	}
	return recheckEvery, nil
}

func everyJob(v *fold.View) map[proto.UID][]proto.UID {
	jobs := map[proto.UID][]proto.UID{}
	for project := range v.Projects() {
		if v.IsActiveOwner(project.UID) {
			jobs[project.UID] = slices.Collect(v.JobUIDs(project.UID))
		}
	}
	return jobs
}

// look drops the project's jobs that are no longer silent, and returns the rest that are overdue.
func (d *downtime) look(v *fold.View, project proto.UID) (overdue []proto.Job) {
	d.silent[project] = slices.DeleteFunc(d.silent[project], func(uid proto.UID) bool {
		if job, _ := fold.Definition[proto.JobDefinition](v, project, uid); kindOf(&job) != fold.MonitorAlert {
			return true
		}
		r := d.review(v, project, uid)
		var silent, late bool
		for _, w := range r.watches {
			for _, f := range w.findings {
				if r.missedBeforeStart(*f) && (w.problem == nil || !isLateness(*w.problem)) {
					silent = true
					late = late || slices.ContainsFunc(f.Problems, isLateness)
				}
			}
		}
		if late {
			overdue = append(overdue, r.job)
		}
		return !silent
	})
	return overdue
}

func isLateness(problem health.Problem) bool {
	return problem.State == proto.HealthLate || problem.WhenConnected == proto.HealthLate
}

func (d *downtime) update(tx *fold.Tx, project proto.UID, overdue []proto.Job) error {
	if !tx.IsActiveOwner(project) {
		return nil
	}
	id := fold.NewAlertID(fold.DowntimeAlert, project, "")
	issue, _, _ := findIssue(tx.View, project, id)
	switch {
	case len(overdue) == 0 && issue.Status == proto.StatusOpen:
		return resolve(tx, project, issue.UID, "every job has reported since, or has an alert of its own")
	case len(overdue) == 0 || d.raised[project] || tx.Now().Sub(d.Started) < downtimeWait:
		return nil
	}
	var names []string
	for _, job := range overdue[:min(len(overdue), listedJobs)] {
		names = append(names, "- "+job.Name)
	}
	err := raise(tx, project, id, message{
		title: "Jobs have no evidence from before the daemon's start",
		body: fmt.Sprintf("Jobs that were due before this daemon started, at %s, and have not reported since: %d, "+
			"among them these.\n\n%s\n\nEach gets its own alert if it misses another occurrence. "+
			"This issue closes by itself when none is left.",
			d.Started.Format(time.RFC3339), len(overdue), strings.Join(names, "\n")),
		recipient: recipientOf(&overdue[0]),
	})
	if err == nil {
		tx.OnCommit(func() { d.raised[project] = true })
	}
	return err
}
