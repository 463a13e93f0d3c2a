// Package agenda is the daemon's one queue of due work.
//
// It keeps only due times, which it derives from the projections and corrects as events commit.
// What is due, and what has been done, is decided again inside each command, so a stale or lost
// queue can do nothing twice.
package agenda

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/katacron/katacron/fold"
)

// Options says what an agenda does.
type Options struct {
	Store  *fold.Store
	Logger hclog.Logger
	// Sweep is the longest sleep, which bounds how late a jump of the wall clock is noticed. It is
	// also the pause before a task that failed is tried again. The default is 30 seconds.
	Sweep time.Duration
	// Kinds take turns, in this order.
	Kinds  []Kind
	Chores []Chore
}

type agenda struct {
	Options
	kinds  []*kindState
	chores []*choreState
	// lastNow is the store's time at the last turn, by which a clock that was set back is noticed.
	lastNow time.Time

	// mu guards what the store's watcher and the chores' goroutines tell the loop.
	mu   sync.Mutex
	wake chan struct{}
}

// Run does the work as it falls due, until ctx ends and every chore has returned.
func Run(ctx context.Context, opts Options) {
	opts.Logger = cmp.Or(opts.Logger, hclog.NewNullLogger())
	opts.Sweep = cmp.Or(opts.Sweep, 30*time.Second)
	a := &agenda{Options: opts, wake: make(chan struct{}, 1)}
	for _, kind := range opts.Kinds {
		a.kinds = append(a.kinds, newKindState(a, kind))
	}
	for _, chore := range opts.Chores {
		a.chores = append(a.chores, &choreState{Chore: chore, agenda: a, woken: true})
	}
	defer a.Store.Watch(a.noteChange)()
	a.noteEveryProject()

	var running sync.WaitGroup
	defer running.Wait()
	timer := time.NewTimer(0)
	defer timer.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-a.wake:
		case <-timer.C:
		}
		timer.Reset(a.turn(ctx, &running))
	}
}

// turn does some of what is due, and returns how long the agenda may then sleep.
func (a *agenda) turn(ctx context.Context, running *sync.WaitGroup) time.Duration {
	for _, kind := range a.kinds {
		kind.turn(ctx)
	}
	now := a.Store.Now()
	clockWentBack := now.Before(a.lastNow)
	if a.lastNow.Sub(now) > a.Sweep {
		a.noteEveryProject() // tasks that were planned by the earlier time would wait for it to come again
	}
	a.lastNow = now
	sleep := a.Sweep
	for _, chore := range a.chores {
		sleep = min(sleep, chore.startIfDue(ctx, running, now, clockWentBack))
	}
	for _, kind := range a.kinds {
		sleep = min(sleep, kind.idleFor(now))
	}
	return sleep
}

func (a *agenda) noteEveryProject() {
	err := a.Store.View(func(v *fold.View) error {
		a.mu.Lock()
		defer a.mu.Unlock()
		for project := range v.Projects() {
			for _, kind := range a.kinds {
				kind.changed[key{project: project.UID}] = true
			}
		}
		return nil
	})
	if err != nil {
		a.Logger.Error("cannot read what is due", "error", err)
	}
}

func (a *agenda) noteChange(change fold.Change) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, kind := range a.kinds {
		if kind.note(change) {
			a.wakeLoop()
		}
	}
	for _, chore := range a.chores {
		if chore.WakeOn != nil && chore.WakeOn(change) {
			chore.woken = true
			a.wakeLoop()
		}
	}
}

func (a *agenda) wakeLoop() {
	select {
	case a.wake <- struct{}{}:
	default:
	}
}
