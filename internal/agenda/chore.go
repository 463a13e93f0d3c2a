package agenda

import (
	"context"
	"math"
	"sync"
	"time"

	"github.com/katacron/katacron/fold"
)

// Never is the pause after which a chore does not run again, unless an event wakes it.
const Never time.Duration = math.MaxInt64

// Chore is due work that is more than one command, such as a backup. It runs beside the queue and
// holds up no task. It first runs when the agenda starts, and never twice at once.
type Chore struct {
	Name string
	// Run returns how long to pause, also after a failure. It may be called sooner than that.
	Run func(context.Context) (pause time.Duration, err error)
	// WakeOn, if set, reports whether an event makes the chore due at once. It must not block.
	WakeOn func(fold.Change) bool
}

// choreState is guarded by the agenda's lock.
type choreState struct {
	Chore
	agenda         *agenda
	running, woken bool
	// due is zero if no time makes the chore due.
	due       time.Time
	lastError string
}

// startIfDue starts the chore if it is due. It returns how long the agenda may sleep on its account.
func (c *choreState) startIfDue(
	ctx context.Context, running *sync.WaitGroup, now time.Time, clockWentBack bool,
) time.Duration {
	c.agenda.mu.Lock()
	defer c.agenda.mu.Unlock()
	switch {
	case c.running, c.due.IsZero() && !c.woken:
		return Never
	case c.due.After(now) && !c.woken && !clockWentBack:
		return c.due.Sub(now)
	}
	c.running, c.woken = true, false
	running.Go(func() { c.run(ctx) })
	return Never
}

func (c *choreState) run(ctx context.Context) {
	a := c.agenda
	pause, err := c.Run(ctx)
	switch {
	case err == nil:
		c.lastError = ""
	case ctx.Err() == nil && err.Error() != c.lastError:
		c.lastError = err.Error()
		a.Logger.Named(c.Name).Error("failed, and will be tried again", "error", err)
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	c.running = false
	c.due = time.Time{}
	if pause != Never {
		c.due = a.Store.Now().Add(pause)
	}
	a.wakeLoop()
}
