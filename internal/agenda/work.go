package agenda

import (
	"cmp"
	"context"
	"iter"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/proto"
)

const (
	// A commit stops taking tasks once it holds this many events, so that other writes get their turn.
	commitBudget = 1000
	// In one turn a kind plans this many tasks and does as many, so that no other kind waits long for it.
	tasksPerTurn = 1000
)

// Work is one kind of task. Each task is a record in a project that the daemon owns.
type Work interface {
	// All yields a project's tasks.
	All(v *fold.View, project proto.UID) iter.Seq[proto.UID]
	// MayAdvanceDue reports whether an event could make a task due sooner. It must not block.
	MayAdvanceDue(change fold.Change) bool
	// Affected yields the tasks that depend on the subject of such an event: its job if it has one,
	// and otherwise the record that it changed.
	Affected(v *fold.View, project, subject proto.UID) iter.Seq[proto.UID]
	// Due returns when a task next needs Do, or the zero time if only an event can make it due.
	Due(v *fold.View, project, task proto.UID) (time.Time, error)
	// Do does what is due, and returns its cost: roughly how many events could be written in that time.
	Do(tx *fold.Tx, project, task proto.UID) (int, error)
}

// Kind is work with its timing.
type Kind struct {
	Name string
	Work Work
	// Hold puts off all its tasks for this long after the agenda starts.
	Hold time.Duration
	// Batch lets events gather for this long, so that a task which many of them affect is planned once.
	Batch time.Duration
}

// key is a task, or a changed record. A zero UID stands for the whole project.
type key struct{ project, uid proto.UID }

type kindState struct {
	Kind
	agenda *agenda
	logger hclog.Logger

	// changed is not looked at before readyAt, which is on the monotonic clock. The agenda's lock guards both.
	changed map[key]bool
	readyAt time.Time

	// unplanned holds the tasks whose due times must be read again, each once.
	unplanned   []key
	isUnplanned map[key]bool
	queue       queue
	// lastError holds what was last logged for each task that is failing.
	lastError map[key]string
}

func newKindState(a *agenda, kind Kind) *kindState {
	return &kindState{
		Kind:      kind,
		agenda:    a,
		logger:    a.Logger.Named(kind.Name),
		changed:   map[key]bool{},
		readyAt:   time.Now().Add(kind.Hold),
		lastError: map[key]string{},
	}
}

// note reports whether the loop must be woken for the change.
func (k *kindState) note(change fold.Change) bool {
	changed := key{project: change.Project}
	switch change.Type {
	case proto.ProjectRestored, proto.ProjectMerged, proto.FederationBound, proto.RecurrenceUpdated:
	default:
		if !k.Work.MayAdvanceDue(change) {
			return false
		}
		changed.uid = cmp.Or(change.Job, change.Subject)
	}
	first := len(k.changed) == 0
	if first && time.Until(k.readyAt) < k.Batch {
		k.readyAt = time.Now().Add(k.Batch)
	}
	k.changed[changed] = true
	return first
}

// idleFor returns how long the kind has nothing to do.
func (k *kindState) idleFor(now time.Time) time.Duration {
	if len(k.unplanned) > 0 {
		return 0
	}
	idle := Never
	if next, ok := k.queue.next(); ok {
		idle = next.Sub(now)
	}
	k.agenda.mu.Lock()
	defer k.agenda.mu.Unlock()
	if len(k.changed) > 0 {
		idle = min(idle, time.Until(k.readyAt))
	}
	return idle
}

func (k *kindState) turn(ctx context.Context) {
	for changed := range k.takeChanges() {
		k.findAffected(changed)
	}
	n := min(len(k.unplanned), tasksPerTurn)
	for _, task := range k.unplanned[:n] {
		delete(k.isUnplanned, task)
		k.plan(task)
	}
	k.unplanned = k.unplanned[n:]
	if len(k.unplanned) == 0 {
		k.unplanned, k.isUnplanned = nil, nil // free the memory, which may have held a whole project's tasks
	}
	k.do(ctx, k.queue.takeDue(k.agenda.Store.Now(), tasksPerTurn))
}

func (k *kindState) takeChanges() map[key]bool {
	k.agenda.mu.Lock()
	defer k.agenda.mu.Unlock()
	changed := k.changed
	if len(changed) == 0 || time.Until(k.readyAt) > 0 {
		return nil
	}
	k.changed = map[key]bool{}
	return changed
}

func (k *kindState) findAffected(changed key) {
	if k.isUnplanned == nil {
		k.isUnplanned = map[key]bool{}
	}
	err := k.agenda.Store.View(func(v *fold.View) error {
		if !v.ActsFor(changed.project) {
			return nil
		}
		affected := k.Work.All(v, changed.project)
		if !changed.uid.IsZero() {
			affected = k.Work.Affected(v, changed.project, changed.uid)
		}
		for uid := range affected {
			if task := (key{changed.project, uid}); !k.isUnplanned[task] {
				k.isUnplanned[task] = true
				k.unplanned = append(k.unplanned, task)
			}
		}
		return nil
	})
	if err != nil {
		k.logger.Error("cannot read what is due", "error", err)
	}
}

// plan queues a task at its due time. It has a transaction to itself, so that a damaged record stops
// only its own task.
func (k *kindState) plan(task key) {
	var due time.Time
	err := k.agenda.Store.View(func(v *fold.View) (err error) {
		due, err = k.Work.Due(v, task.project, task.uid)
		return err
	})
	if err != nil {
		k.retryLater(task, err)
		return
	}
	k.queue.set(task, due)
}

func (k *kindState) retryLater(task key, err error) {
	if k.lastError[task] != err.Error() {
		k.lastError[task] = err.Error()
		k.logger.Error("held until it is mended", "project", task.project, "uid", task.uid, "error", err)
	}
	k.queue.set(task, k.agenda.Store.Now().Add(k.agenda.Sweep))
}

// do gives each task one turn. A task with more to do is due again at once, and queues behind
// everything that fell due meanwhile.
func (k *kindState) do(ctx context.Context, tasks []key) {
	var done []key
	for len(tasks) > 0 && ctx.Err() == nil {
		n, err := k.commit(ctx, tasks)
		for _, task := range tasks[:n] {
			failure := err
			if err != nil && n > 1 {
				_, failure = k.commit(ctx, []key{task})
			}
			switch {
			case failure == nil:
				delete(k.lastError, task)
				done = append(done, task)
			case ctx.Err() == nil:
				k.retryLater(task, failure)
			}
		}
		tasks = tasks[n:]
	}
	// Planning comes last, so that no task that is due waits for it.
	for _, task := range done {
		k.plan(task)
	}
}

// commit does as many tasks as fit the budget in one transaction, and returns how many it tried. If one
// of them fails, none takes effect.
func (k *kindState) commit(ctx context.Context, tasks []key) (n int, err error) {
	err = k.agenda.Store.Update(ctx, func(tx *fold.Tx) error {
		n = 0
		for spent := 0; n < len(tasks) && spent < commitBudget; {
			task := tasks[n]
			n++
			cost, err := k.Work.Do(tx, task.project, task.uid)
			if err != nil {
				return err
			}
			spent += max(cost, 1)
		}
		return nil
	})
	return max(n, 1), err
}
