package runner

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/katacron/katacron/internal/dispatch/ledger"
	"github.com/katacron/katacron/internal/instant"
	"github.com/katacron/katacron/internal/runner/clock"
	"github.com/katacron/katacron/proto"
)

// task is one job on this runner. It sleeps on a timer, and has a goroutine only while it has something to decide.
type task struct {
	p *project

	mu        sync.Mutex
	duty      *duty // nil once the job is no longer taken
	progress  progress
	signals   []proto.Signal  // triggers not yet dealt with, oldest first
	done      map[string]bool // keys that have been
	flying    map[proto.UID]time.Time
	succeeded time.Time
	timer     clock.Timer
	// active says that the goroutine runs, and again that something changed since it last looked.
	active, again bool

	// These are the goroutine's own.
	doubt  *proto.ClaimOp // a claim whose answer was lost
	peeked proto.Due
	// retryPauses is nil unless the last attempt to decide an occurrence failed.
	retryPauses backoff.BackOff
}

func (t *task) wake() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.again = true; !t.active {
		t.active = t.p.r.spawn(t.decide)
	}
}

// set gives the task the job's latest state, or takes it away.
func (t *task) set(d *duty) {
	t.mu.Lock()
	if t.duty = d; d != nil {
		t.progress.jitter = jitterOf(&d.Job, t.p.r.cfg.Label)
	}
	t.mu.Unlock()
	t.wake()
}

func (t *task) current() *duty {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.duty
}

func (t *task) trigger(signal proto.Signal) {
	t.mu.Lock()
	if t.duty != nil && t.duty.owes(&signal) && !t.done[proto.ManualKeyPrefix+signal.ID] && !slices.ContainsFunc(t.signals, func(s proto.Signal) bool { return s.UID == signal.UID }) {
		t.signals = append(t.signals, signal)
	}
	t.mu.Unlock()
	t.wake()
}

// dealtWith notes what a ledger has said: how far the schedule is, and that a key, if there is one, is done.
func (t *task) dealtWith(through time.Time, key string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.progress.through = instant.Latest(t.progress.through, through)
	if key == "" {
		return
	}
	if t.done == nil {
		t.done = map[string]bool{}
	}
	if t.done[key] = true; len(t.signals) > 0 && key == proto.ManualKeyPrefix+t.signals[0].ID {
		t.signals = t.signals[1:]
	}
}

// plans returns what is next for the oldest manual fire and for the trigger. Neither waits for the other.
func (t *task) plans(now time.Time) (*duty, []plan) {
	t.mu.Lock()
	defer t.mu.Unlock()
	d := t.duty
	if t.again = false; d == nil {
		return nil, nil
	}
	var plans []plan
	if len(t.signals) > 0 {
		plans = append(plans, d.triggered(&t.signals[0]))
	}
	// A disabled job costs nothing: what it passes over is recorded when it is enabled.
	if d.Job.Definition.Enabled {
		plans = append(plans, t.scheduled(d, &t.progress, now))
	}
	return d, plans
}

func (t *task) scheduled(d *duty, p *progress, now time.Time) plan {
	if d.schedule != nil {
		return d.periodic(p, now)
	}
	if due, ok := d.dated(); ok && !t.done[due.Key] {
		return d.once(due, p, now)
	}
	return plan{}
}

// step is how far pursuing a plan got.
type step struct {
	// moved says that something was dealt with or learned, so that it is time to plan again.
	moved   bool
	waiting *Wait
	wake    time.Time
	queued  bool // for a slot
}

func (t *task) decide() {
	r := t.p.r
	for {
		d, plans := t.plans(r.now())
		var all step
		if r.taking.Err() == nil && d != nil {
			all = t.turn(d, plans)
		}
		if !all.queued {
			r.slots.leave(t)
		}
		if t.rest(all) {
			return
		}
	}
}

func (t *task) turn(d *duty, plans []plan) (all step) {
	if t.doubt != nil {
		return t.resolveDoubt(d, plans)
	}
	for _, p := range plans {
		s := t.pursue(d, p)
		all = step{moved: all.moved || s.moved, waiting: cmp.Or(s.waiting, all.waiting), wake: instant.Earliest(all.wake, s.wake), queued: all.queued || s.queued}
		if s.moved || t.doubt != nil {
			break
		}
	}
	return all
}

// rest reports whether the goroutine should end, having set the timer.
func (t *task) rest(s step) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if s.waiting != nil || !s.moved {
		t.progress.waiting = s.waiting
	}
	if s.moved || t.again {
		return false
	}
	if t.timer != nil {
		t.timer.Stop()
	}
	if t.active = false; !s.wake.IsZero() {
		t.timer = t.p.r.clock.AfterFunc(s.wake.Sub(t.p.r.now()), t.wake)
	}
	return true
}

// doneHere reports whether this runner's own ledger has dealt with an occurrence, as before a restart.
func (t *task) doneHere(d *duty, due proto.Due) (done bool) {
	// A state that cannot be read fails whatever comes next.
	_ = t.p.r.view(func(b ledger.Ledger) { done = b.DealtWith(d.Job.UID, due) })
	return done
}

// flyingSince returns when the oldest of the job's fires on this runner began, or zero.
func (t *task) flyingSince() (since time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, began := range t.flying {
		since = instant.Earliest(since, began)
	}
	return since
}

func (t *task) fly(run proto.UID, since time.Time) (land func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.flying == nil {
		t.flying = map[proto.UID]time.Time{}
	}
	t.flying[run] = since
	return func() {
		t.mu.Lock()
		delete(t.flying, run)
		t.mu.Unlock()
		t.wake()
	}
}
