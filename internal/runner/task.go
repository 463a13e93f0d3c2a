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

	mu            sync.Mutex
	job           *assignedJob // nil once the job is no longer taken
	progress      progress
	signals       []proto.Signal  // triggers not yet dealt with, oldest first
	handledKeys   map[string]bool // keys that have been
	inFlight      map[proto.UID]time.Time
	lastSuccessAt time.Time
	timer         clock.Timer
	// deciding says that the goroutine runs, and again that something changed since it last looked.
	deciding, changed bool

	// These are the goroutine's own.
	unconfirmedClaim *proto.ClaimOp // a claim whose answer was lost
	peeked           proto.Due
	// retryPauses is nil unless the last attempt to decide an occurrence failed.
	retryPauses backoff.BackOff
}

func (t *task) wake() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.changed = true; !t.deciding {
		t.deciding = t.p.r.spawn(t.decide)
	}
}

// setJob gives the task the job's latest state, or takes it away.
func (t *task) setJob(d *assignedJob) {
	t.mu.Lock()
	if t.job = d; d != nil {
		t.progress.jitter = jitterOf(&d.Job, t.p.r.cfg.Label)
	}
	t.mu.Unlock()
	t.wake()
}

func (t *task) currentJob() *assignedJob {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.job
}

func (t *task) addTrigger(signal proto.Signal) {
	t.mu.Lock()
	if t.job != nil && t.job.responsibleFor(&signal) && !t.handledKeys[proto.ManualKeyPrefix+signal.ID] && !slices.ContainsFunc(t.signals, func(s proto.Signal) bool { return s.UID == signal.UID }) {
		t.signals = append(t.signals, signal)
	}
	t.mu.Unlock()
	t.wake()
}

// markHandled notes what a ledger has said: how far the schedule is, and that a key, if there is one, is done.
func (t *task) markHandled(through time.Time, key string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.progress.handledThrough = instant.Latest(t.progress.handledThrough, through)
	if key == "" {
		return
	}
	if t.handledKeys == nil {
		t.handledKeys = map[string]bool{}
	}
	if t.handledKeys[key] = true; len(t.signals) > 0 && key == proto.ManualKeyPrefix+t.signals[0].ID {
		t.signals = t.signals[1:]
	}
}

// plans returns what is next for the oldest manual fire and for the trigger. Neither waits for the other.
func (t *task) plans(now time.Time) (*assignedJob, []plan) {
	t.mu.Lock()
	defer t.mu.Unlock()
	d := t.job
	if t.changed = false; d == nil {
		return nil, nil
	}
	var plans []plan
	if len(t.signals) > 0 {
		plans = append(plans, d.planManual(&t.signals[0]))
	}
	// A disabled job costs nothing: what it passes over is recorded when it is enabled.
	if d.Job.Definition.Enabled {
		plans = append(plans, t.planScheduled(d, &t.progress, now))
	}
	return d, plans
}

func (t *task) planScheduled(d *assignedJob, p *progress, now time.Time) plan {
	if d.schedule != nil {
		return d.planPeriodic(p, now)
	}
	if due, ok := d.datedOccurrence(); ok && !t.handledKeys[due.Key] {
		return d.planDated(due, p, now)
	}
	return plan{}
}

// planResult is how far pursuing a plan got.
type planResult struct {
	// replan says that something was dealt with or learned, so that it is time to plan again.
	replan  bool
	waiting *Wait
	wake    time.Time
	queued  bool // for a slot
}

func (t *task) decide() {
	r := t.p.r
	for {
		d, plans := t.plans(r.now())
		var all planResult
		if r.acceptCtx.Err() == nil && d != nil {
			all = t.executePlans(d, plans)
		}
		if !all.queued {
			r.slots.leaveQueue(t)
		}
		if t.goIdle(all) {
			return
		}
	}
}

func (t *task) executePlans(d *assignedJob, plans []plan) (all planResult) {
	if t.unconfirmedClaim != nil {
		return t.resolveUnconfirmedClaim(d, plans)
	}
	for _, p := range plans {
		s := t.executePlan(d, p)
		all = planResult{replan: all.replan || s.replan, waiting: cmp.Or(s.waiting, all.waiting), wake: instant.Earliest(all.wake, s.wake), queued: all.queued || s.queued}
		if s.replan || t.unconfirmedClaim != nil {
			break
		}
	}
	return all
}

// goIdle reports whether the goroutine should end, having set the timer.
func (t *task) goIdle(s planResult) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if s.waiting != nil || !s.replan {
		t.progress.waiting = s.waiting
	}
	if s.replan || t.changed {
		return false
	}
	if t.timer != nil {
		t.timer.Stop()
	}
	if t.deciding = false; !s.wake.IsZero() {
		t.timer = t.p.r.clock.AfterFunc(s.wake.Sub(t.p.r.now()), t.wake)
	}
	return true
}

// handledLocally reports whether this runner's own ledger has dealt with an occurrence, as before a restart.
func (t *task) handledLocally(d *assignedJob, due proto.Due) (done bool) {
	// A state that cannot be read fails whatever comes next.
	_ = t.p.r.view(func(b ledger.Ledger) { done = b.DealtWith(d.Job.UID, due) })
	return done
}

// inFlightSince returns when the oldest of the job's fires on this runner began, or zero.
func (t *task) inFlightSince() (since time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, began := range t.inFlight {
		since = instant.Earliest(since, began)
	}
	return since
}

func (t *task) markInFlight(run proto.UID, since time.Time) (land func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.inFlight == nil {
		t.inFlight = map[proto.UID]time.Time{}
	}
	t.inFlight[run] = since
	return func() {
		t.mu.Lock()
		delete(t.inFlight, run)
		t.mu.Unlock()
		t.wake()
	}
}
