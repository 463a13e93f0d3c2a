// Package agenda runs commands when they fall due.
//
// It keeps only a queue of due times, which it derives from the projections and
// corrects as events commit. What is due, and what has been done, is decided
// again inside each command, so a stale or lost queue can do nothing twice.
package agenda

import (
	"context"
	"iter"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/proto"
)

// A commit stops taking tasks once it holds this many events, so that other writes get their turn.
const commitBudget = 1000

// Work is one kind of task. Each task is a record in a project.
type Work interface {
	// All yields a project's tasks.
	All(v *fold.View, project proto.UID) iter.Seq[proto.UID]
	// Hastens reports whether an event could make a task due sooner. It must not block.
	Hastens(change fold.Change) bool
	// Affected yields the tasks that depend on a record which such an event changed.
	Affected(v *fold.View, project, subject proto.UID) iter.Seq[proto.UID]
	// Due returns when a task next needs Do, or the zero time if no time would make it.
	Due(v *fold.View, project, task proto.UID) (time.Time, error)
	// Do does what is due, and returns roughly how many events that took.
	Do(tx *fold.Tx, project, task proto.UID) (int, error)
}

// Options says how an Agenda runs.
type Options struct {
	Store  *fold.Store
	Logger hclog.Logger
	// Sweep is the longest sleep. It catches a wall clock that jumped, and is
	// the pause before a task that failed is tried again.
	Sweep time.Duration
}

// key is a task, or a changed record; a zero UID stands for the whole project.
type key struct{ project, uid proto.UID }

type agenda struct {
	Options
	work    Work
	queue   queue
	failing map[key]string // the last error logged for each task

	mu      sync.Mutex
	changed map[key]bool
	wake    chan struct{}
}

// Run does the work as it falls due, until ctx ends.
func Run(ctx context.Context, work Work, opts Options) {
	a := &agenda{Options: opts, work: work, failing: map[key]string{}, changed: map[key]bool{}, wake: make(chan struct{}, 1)}
	defer a.Store.Watch(a.note)()
	a.view(func(v *fold.View) {
		for project := range v.Projects() {
			a.note(fold.Change{Project: project.UID, Type: proto.ProjectRestored})
		}
	})
	timer := time.NewTimer(0)
	defer timer.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-a.wake:
		case <-timer.C:
		}
		a.catchUpWithChanges()
		a.pass(ctx, a.queue.takeDue(a.Store.Now()))
		sleep := a.Sweep
		if next, ok := a.queue.next(); ok {
			sleep = min(sleep, next.Sub(a.Store.Now()))
		}
		timer.Reset(sleep)
	}
}

func (a *agenda) note(change fold.Change) {
	k := key{project: change.Project}
	switch change.Type {
	case proto.ProjectRestored, proto.ProjectMerged, proto.FederationBound, proto.RecurrenceUpdated:
	default:
		if !a.work.Hastens(change) {
			return
		}
		k.uid = change.Subject
	}
	a.mu.Lock()
	a.changed[k] = true
	a.mu.Unlock()
	select {
	case a.wake <- struct{}{}:
	default:
	}
}

func (a *agenda) view(fn func(*fold.View)) {
	if err := a.Store.View(func(v *fold.View) error { fn(v); return nil }); err != nil {
		a.Logger.Error("cannot read what is due", "error", err)
	}
}

func (a *agenda) catchUpWithChanges() {
	a.mu.Lock()
	changed := a.changed
	a.changed = map[key]bool{}
	a.mu.Unlock()
	for k := range changed {
		var tasks []proto.UID
		a.view(func(v *fold.View) {
			if !v.Binding(k.project).Owns() {
				return
			}
			affected := a.work.All(v, k.project)
			if !k.uid.IsZero() {
				affected = a.work.Affected(v, k.project, k.uid)
			}
			for task := range affected {
				tasks = append(tasks, task)
			}
		})
		for _, task := range tasks {
			a.plan(key{k.project, task})
		}
	}
}

// plan has a transaction to itself, so that damage stops one task only.
func (a *agenda) plan(task key) {
	var due time.Time
	if err := a.Store.View(func(v *fold.View) (err error) {
		due, err = a.work.Due(v, task.project, task.uid)
		return err
	}); err != nil {
		a.retryLater(task, err)
		return
	}
	a.queue.set(task, due)
}

func (a *agenda) retryLater(task key, err error) {
	if a.failing[task] != err.Error() {
		a.failing[task] = err.Error()
		a.Logger.Error("held until it is mended", "project", task.project, "uid", task.uid, "error", err)
	}
	a.queue.set(task, a.Store.Now().Add(a.Sweep))
}

// pass gives each due task one turn. A task with more to do is due again at
// once, and queues behind everything that fell due meanwhile.
func (a *agenda) pass(ctx context.Context, tasks []key) {
	var done []key
	defer func() {
		// Only now, so that no task that is due waits for it.
		for _, task := range done {
			a.plan(task)
		}
	}()
	for len(tasks) > 0 && ctx.Err() == nil {
		n, err := a.commit(ctx, tasks)
		for _, task := range tasks[:n] {
			failure := err
			if err != nil && n > 1 {
				_, failure = a.commit(ctx, []key{task})
			}
			switch {
			case failure == nil:
				delete(a.failing, task)
				done = append(done, task)
			case ctx.Err() == nil:
				a.retryLater(task, failure)
			}
		}
		tasks = tasks[n:]
	}
}

// commit does the first n tasks in one transaction, or none if one fails.
func (a *agenda) commit(ctx context.Context, tasks []key) (n int, err error) {
	err = a.Store.Update(ctx, func(tx *fold.Tx) error {
		n = 0
		for spent := 0; n < len(tasks) && spent < commitBudget; {
			task := tasks[n]
			n++
			events, err := a.work.Do(tx, task.project, task.uid)
			if err != nil {
				return err
			}
			spent += max(events, 1)
		}
		return nil
	})
	return max(n, 1), err
}
