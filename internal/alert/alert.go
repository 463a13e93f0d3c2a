// Package alert holds the one rule that turns what is wrong into alerts, on the daemon that owns a project.
//
// A pass has three steps. It reads what is wrong with each job from package health, with each spoke
// from its presence, and with each runner from its machine's record (job.go, spoke.go, runner.go). It sorts
// those troubles into alerts, so that one cause makes one alert (group.go). It then brings the alerts' issues
// in line (issue.go). What has been said is stored in those issues alone, so a restart repeats no alert and
// loses none.
package alert

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/agenda"
	"github.com/katacron/katacron/internal/alert/health"
	"github.com/katacron/katacron/internal/dispatch"
	"github.com/katacron/katacron/internal/instant"
	"github.com/katacron/katacron/proto"
)

const (
	// Runs that arrive within this time are judged together.
	batchTime = 250 * time.Millisecond
	// After a pass, the watcher rests this many times as long as the pass took to decide, up to idlePass.
	restFactor = 4
	// After its start, the daemon gives spokes and runners this long to come back.
	settleTime = 30 * time.Second
	// Presence changes with no event, so a project with spokes or troubles is looked at this often. A look
	// reads every spoke, so a large fleet gets the second time for each, up to idlePass.
	lookEvery, lookEveryPerSpoke = time.Second, 2 * time.Millisecond
	// The watcher makes a pass this often even if it has nothing to do. A gap much longer than that
	// shows that the daemon was frozen, its machine asleep or its clock reset, and counts as downtime.
	idlePass, longestGap = 5 * time.Second, 30 * time.Second
)

// Watcher keeps the alerts of the projects that the daemon owns in line with what is wrong.
type Watcher struct {
	store *fold.Store
	rule  health.Rule

	// started is when the daemon began to watch: at its start, at the end of a hold, or after a gap.
	started time.Time
	// restUntil and locksReadAt are on the monotonic clock, and lastPass on the machine's wall clock.
	restUntil, locksReadAt, lastPass time.Time
	projects                         map[proto.UID]*project

	mu      sync.Mutex
	changes map[proto.UID]*changes
}

// NewWatcher returns a watcher that raises nothing until the hold has passed.
func NewWatcher(store *fold.Store, rule health.Rule, hold time.Duration) *Watcher {
	return &Watcher{
		store:     store,
		rule:      rule,
		started:   store.Now().Add(hold),
		restUntil: time.Now().Add(hold),
		changes:   map[proto.UID]*changes{},
	}
}

// Chore returns the agenda's chore that makes the passes.
func (w *Watcher) Chore() agenda.Chore {
	return agenda.Chore{Name: "alerts", Run: w.pass, WakeOn: w.note}
}

// noteSilentLocks finds the jobs that are held by a run of which no event tells, since a claim is none.
func (w *Watcher) noteSilentLocks() error {
	if time.Since(w.locksReadAt) < idlePass/2 {
		return nil
	}
	w.locksReadAt = time.Now()
	return w.store.View(func(v *fold.View) error {
		for project, job := range dispatch.SilentLocks(v) {
			w.record(project, func(c *changes) { c.jobs[job] = true })
		}
		return nil
	})
}

func (w *Watcher) pass(ctx context.Context) (time.Duration, error) {
	select {
	case <-time.After(time.Until(w.restUntil)):
	case <-ctx.Done():
		return agenda.Never, nil
	}
	began := time.Now()
	if !w.lastPass.IsZero() && began.Round(0).Sub(w.lastPass).Abs() > longestGap {
		w.started, w.projects = w.store.Now(), nil
	}
	errs := []error{w.noteSilentLocks()}
	changed := w.takeChanges()
	if err := w.findProjects(changed); err != nil {
		w.projects = nil
		return idlePass, err
	}
	var edits []edit
	next := w.store.Now().Add(idlePass)
	for uid, p := range w.projects {
		found, err := p.review(changed[uid])
		edits, errs = append(edits, found...), append(errs, err)
		next = instant.Earliest(next, p.lookAt, p.assessAt)
	}
	rest := max(batchTime, restFactor*time.Since(began))
	for _, e := range edits {
		errs = append(errs, w.store.Update(ctx, e.apply))
	}
	w.restUntil, w.lastPass = time.Now().Add(min(rest, idlePass)), time.Now().Round(0)
	return next.Sub(w.store.Now()), errors.Join(errs...)
}

// findProjects starts to watch the projects that the daemon has come to own, and stops watching the others.
func (w *Watcher) findProjects(changed map[proto.UID]*changes) error {
	return w.store.View(func(v *fold.View) error {
		watch := func(uid proto.UID) {
			if !v.IsActiveOwner(uid) {
				delete(w.projects, uid)
			} else if w.projects[uid] == nil {
				w.projects[uid] = newProject(w, uid)
			}
		}
		if w.projects == nil {
			w.projects = map[proto.UID]*project{}
			for p := range v.Projects() {
				watch(p.UID)
			}
		}
		for uid := range w.projects {
			watch(uid)
		}
		for uid, c := range changed {
			if w.projects[uid] != nil {
				continue
			}
			watch(uid)
			if p := w.projects[uid]; p != nil && !c.created {
				p.started = v.Now() // nobody could report while it was archived or switched off
			}
		}
		return nil
	})
}
