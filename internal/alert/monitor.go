package alert

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/instant"
	"github.com/katacron/katacron/internal/tracker"
	"github.com/katacron/katacron/proto"
)

// Presence is how an actor's spoke stands with the hub. An actor that is no spoke has none.
type Presence int

// The presences, of which the highest among an actor's spokes counts.
const (
	Revoked Presence = iota + 1
	Offline
	Connected
)

// Options says how the monitors run.
type Options struct {
	Store    *fold.Store
	Logger   hclog.Logger
	Timezone string
	// Spokes returns the presence of each actor that a project's spokes write as.
	Spokes func(project proto.UID) map[string]Presence
}

const (
	tick = 500 * time.Millisecond
	// One commit reviews this many jobs, so that other writes get their turn.
	reviewJobs = 50
	// The alert for the daemon's downtime waits this long, for runners to catch up.
	downtimeWait = 5 * time.Minute
	listedJobs   = 50
)

type monitors struct {
	Options
	started  time.Time
	projects map[proto.UID]*project

	mu sync.Mutex
	// changed holds, for each project with news, the jobs that changed. The zero UID stands for all.
	changed map[proto.UID]map[proto.UID]bool
}

// project is the queue of one owned project that has, or had, monitors.
type project struct {
	recheck map[proto.UID]time.Time
	// soonest is no later than any recheck, so that a quiet pass need not go through them.
	soonest time.Time
	excused map[proto.UID]bool
	// unread says that the log may hold events past the cursor.
	unread bool
	// summed says that the alert for the downtime is in line with excused.
	summed, raised bool
}

// plan sets when a job is next reviewed. The zero time is never.
func (p *project) plan(job proto.UID, at time.Time) {
	if p.recheck[job], p.soonest = at, instant.Earliest(p.soonest, at); at.IsZero() {
		delete(p.recheck, job)
	}
}

func (p *project) due(now time.Time) (jobs []proto.UID) {
	if p.soonest.After(now) {
		return nil
	}
	p.soonest = time.Time{}
	for job, at := range p.recheck {
		if p.soonest = instant.Earliest(p.soonest, at); !at.After(now) {
			jobs = append(jobs, job)
		}
	}
	return jobs
}

// Run keeps the monitors of every project that the store owns, until ctx ends.
func Run(ctx context.Context, opts Options) {
	m := &monitors{Options: opts, started: opts.Store.Now(), projects: map[proto.UID]*project{}, changed: map[proto.UID]map[proto.UID]bool{}}
	defer m.Store.Watch(m.note)()
	var lastErr string
	for ticks, fresh := time.Tick(tick), true; ; {
		err := m.pass(ctx, fresh)
		// After a failure, all is found again from the store.
		if fresh = err != nil; fresh && ctx.Err() == nil && err.Error() != lastErr {
			lastErr = err.Error()
			m.Logger.Error("the monitors cannot look at their jobs", "error", err)
		}
		select {
		case <-ctx.Done():
			return
		case <-ticks:
		}
	}
}

func (m *monitors) note(change fold.Change) {
	var job []proto.UID
	switch change.Type {
	case proto.RunObserved:
	case proto.JobCreated, proto.JobUpdated, proto.JobDeleted, proto.JobRestored:
		job = []proto.UID{change.Subject}
	case proto.JobActorRetired, proto.ProjectRestored, proto.ProjectMerged, proto.FederationBound:
		job = []proto.UID{{}}
	default:
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.changed[change.Project] == nil {
		m.changed[change.Project] = map[proto.UID]bool{}
	}
	for _, uid := range job {
		m.changed[change.Project][uid] = true
	}
}

func (m *monitors) pass(ctx context.Context, fresh bool) error {
	m.mu.Lock()
	changed := m.changed
	m.changed = map[proto.UID]map[proto.UID]bool{}
	m.mu.Unlock()
	if fresh || len(changed) > 0 {
		if err := m.Store.View(func(v *fold.View) error { m.enqueue(v, changed, fresh); return nil }); err != nil {
			return err
		}
	}
	for uid, p := range m.projects {
		if err := m.serve(ctx, uid, p); err != nil {
			return err
		}
	}
	return nil
}

func active(v *fold.View, uid proto.UID) (proto.Project, bool) {
	p, ok := v.Project(uid)
	return p, ok && p.ArchivedAt.IsZero() && v.Binding(uid).Owns() && slices.Contains(p.Requires, proto.FeatureExtended)
}

// enqueue makes due the changed jobs that have a monitor or a watch.
func (m *monitors) enqueue(v *fold.View, changed map[proto.UID]map[proto.UID]bool, fresh bool) {
	if fresh {
		for p := range v.Projects() {
			changed[p.UID] = map[proto.UID]bool{{}: true}
		}
	}
	for uid, jobs := range changed {
		if _, ok := active(v, uid); !ok {
			delete(m.projects, uid)
			continue
		}
		due := func(job *proto.Job) {
			if job.Definition.Monitor == nil && v.Side().Get(jobsTable, keyOf(uid, job.UID, "")) == nil {
				return
			}
			if m.projects[uid] == nil {
				m.projects[uid] = &project{recheck: map[proto.UID]time.Time{}, excused: map[proto.UID]bool{}}
			}
			m.projects[uid].plan(job.UID, v.Now())
		}
		if jobs[proto.UID{}] {
			for job := range fold.Definitions[proto.JobDefinition](v, uid) {
				due(&job)
			}
		}
		for changedJob := range jobs {
			if job, ok := fold.Definition[proto.JobDefinition](v, uid, changedJob); ok {
				due(&job)
			}
		}
		if p := m.projects[uid]; p != nil {
			p.unread = true
		}
	}
}

// serve takes in a project's new evidence before it judges any job by the lack of it.
func (m *monitors) serve(ctx context.Context, uid proto.UID, p *project) error {
	now := m.Store.Now()
	due := p.due(now)
	for p.unread = p.unread || len(due) > 0; p.unread; {
		touched, err := m.read(ctx, uid, p)
		if err != nil {
			return err
		}
		due = append(due, touched...)
	}
	slices.SortFunc(due, proto.UID.Compare)
	var spokes map[string]Presence
	if len(due) > 0 {
		spokes = m.Spokes(uid)
	}
	for jobs := range slices.Chunk(slices.Compact(due), reviewJobs) {
		if err := m.review(ctx, uid, p, jobs, spokes); err != nil {
			return err
		}
	}
	if !p.summed && (len(p.excused) == 0 && now.Sub(m.started) > settleTime+tick || now.Sub(m.started) > downtimeWait) {
		return m.sum(ctx, uid, p)
	}
	return nil
}

func (m *monitors) read(ctx context.Context, uid proto.UID, p *project) (touched []proto.UID, err error) {
	var seen []sighting
	var through int64
	err = m.Store.View(func(v *fold.View) error {
		// Without a cursor there is no watch either, and each starts from its job's runs.
		if after, ok := load[int64](v, cursorsTable, uid[:]); ok {
			seen, through, p.unread = gather(v, uid, after)
			// A cursor that would pass only a few events of no interest is not worth a commit.
			if len(seen) == 0 && !p.unread && through-after < gatherEvents/10 {
				through = 0
			}
		} else {
			through, p.unread = v.Head().Seq, false
		}
		return nil
	})
	if err != nil || through == 0 {
		return nil, err
	}
	for i := range seen {
		touched = append(touched, seen[i].run.JobUID)
	}
	return touched, m.Store.Update(ctx, func(tx *fold.Tx) error {
		record(tx, uid, seen)
		save(tx, cursorsTable, uid[:], through)
		return nil
	})
}

func (m *monitors) review(ctx context.Context, uid proto.UID, p *project, jobs []proto.UID, spokes map[string]Presence) error {
	outcomes := make([]outcome, len(jobs))
	if err := m.Store.Update(ctx, func(tx *fold.Tx) error {
		project, ok := active(tx.View, uid)
		r := review{tx: tx, project: project, timezone: m.Timezone, started: m.started, spokes: spokes}
		for i := 0; ok && i < len(jobs); i++ {
			outcomes[i] = r.job(jobs[i])
		}
		return nil
	}); err != nil {
		return err
	}
	for i, job := range jobs {
		p.plan(job, outcomes[i].recheck)
		if p.excused[job] != outcomes[i].excused {
			if p.summed, p.excused[job] = false, true; !outcomes[i].excused {
				delete(p.excused, job)
			}
		}
	}
	return nil
}

// sum keeps the one alert for all the jobs that missed an occurrence before this daemon started.
func (m *monitors) sum(ctx context.Context, uid proto.UID, p *project) error {
	var raised bool
	err := m.Store.Update(ctx, func(tx *fold.Tx) error {
		alert := tracker.Alert{Tx: tx, Project: uid, Actor: proto.SystemActor, Kind: "downtime", Subject: uid}
		if _, open := alert.Open(); len(p.excused) == 0 || p.raised && !open {
			alert.Resolve("every job has reported since, or has an alert of its own")
			return nil
		}
		var names []string
		var recipient string
		for _, job := range slices.SortedFunc(maps.Keys(p.excused), proto.UID.Compare)[:min(len(p.excused), listedJobs)] {
			if found, _ := fold.Definition[proto.JobDefinition](tx.View, uid, job); found.Definition.Monitor != nil {
				names, recipient = append(names, "- "+found.Name), cmp.Or(recipient, found.Definition.Monitor.Notify, found.Author)
			}
		}
		_, raised = alert.Raise("Jobs have no evidence from before the daemon's start", fmt.Sprintf(
			"Jobs that were due before this daemon started, at %s, and have not reported since: %d, among them these.\n\n%s\n\n"+
				"Each gets its own alert if it misses another occurrence. This issue closes by itself when none is left.",
			m.started.Format(time.RFC3339), len(p.excused), strings.Join(names, "\n")), recipient)
		return nil
	})
	p.summed, p.raised = err == nil, p.raised || raised
	return err
}
