package runner

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/katacron/katacron/internal/dispatch/ledger"
	"github.com/katacron/katacron/internal/instant"
	"github.com/katacron/katacron/internal/runner/clock"
	"github.com/katacron/katacron/internal/table"
	"github.com/katacron/katacron/proto"
)

// A runner goes by its daemon's clock, or the hub's where that grants the occurrences, so that they agree on what
// is due. This file keeps that time, and keeps jobs going when it is stepped.

// While a job's progress lies ahead of the clock, its ledger is asked this often whether that still holds.
const recheckProgressEvery = 5 * time.Second

type timeKeeper struct {
	// started keeps its monotonic reading.
	started time.Time

	mu sync.Mutex
	// skew is how far the daemon's clock is ahead, and skewAskedAt is when the daemon was asked for it.
	skew        time.Duration
	skewAskedAt time.Time
	daemonSteps instant.StepWatch

	// localMu is held until the daemon has been asked about a step of this machine's clock.
	localMu    sync.Mutex
	localSteps instant.StepWatch
}

func (k *timeKeeper) start(now time.Time) {
	k.started = now
	k.localSteps.Observe(now, 0)
}

// readClock returns the daemon's time, and since when that has gone on without a step.
func (r *Runner) readClock() (now, steadySince time.Time) {
	k := &r.time
	k.mu.Lock()
	defer k.mu.Unlock()
	local := r.clock.Now()
	k.daemonSteps.Observe(local.Add(k.skew), local.Sub(k.started))
	return local.Add(k.skew).UTC().Truncate(time.Millisecond), k.daemonSteps.SteadySince()
}

func (r *Runner) now() time.Time {
	now, _ := r.readClock()
	return now
}

func (r *Runner) ledgerIn(tx table.Tx) ledger.Ledger {
	now, steadySince := r.readClock()
	return ledger.Ledger{Tx: tx, Now: now, SteadySince: steadySince}
}

// sleep waits until d has passed or ctx has ended, and reports whether ctx is still live.
func (r *Runner) sleep(ctx context.Context, d time.Duration) bool {
	return clock.Sleep(ctx, r.clock, d)
}

// updateSkew takes a reading of the daemon's clock that was made between sent and answered, and reports whether the
// skew has changed. It ignores a difference that the duration of the request could explain, give or take a second.
func (r *Runner) updateSkew(reading, sent, answered time.Time) (changed bool) {
	const tolerance = time.Second
	k := &r.time
	k.mu.Lock()
	defer k.mu.Unlock()
	// A slow answer must not undo a later one.
	if sent.Before(k.skewAskedAt) {
		return false
	}
	k.skewAskedAt = sent
	within := func(skew time.Duration) bool {
		return reading.After(sent.Add(skew-tolerance)) && reading.Before(answered.Add(skew+tolerance))
	}
	switch {
	case within(k.skew):
		return false
	case within(0):
		k.skew = 0
		r.logger.Info("the daemon's clock agrees with this machine's again")
	default:
		k.skew = reading.Sub(sent.Round(0))
		r.logger.Warn("the daemon's clock differs from this machine's, and is the one followed",
			"ahead_by", k.skew.Round(time.Second))
	}
	return true
}

// askForTime reads the daemon's clock with the smallest request that has it: the roster of a job that does not exist.
func (p *project) askForTime(ctx context.Context) {
	api, err := p.api()
	if err != nil {
		return // whoever follows the project logs that
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	sent := p.r.clock.Now()
	roster, err := api.Roster(ctx, p.uid)
	if err == nil && p.takeClocks(&roster, sent) {
		p.r.rereadRosters()
	}
}

// takeClocks reports whether a roster's times differ from those that the runner has been going by.
func (p *project) takeClocks(roster *proto.Roster, sent time.Time) (changed bool) {
	changed = p.r.updateSkew(roster.Now, sent, p.r.clock.Now())
	p.onSpoke.Store(roster.Role == proto.RoleSpoke)
	hubSkew := cmp.Or(roster.HubNow, roster.Now).Sub(roster.Now)
	if (hubSkew - time.Duration(p.hubSkew.Load())).Abs() <= time.Second {
		return changed
	}
	p.hubSkew.Store(int64(hubSkew))
	p.logger.Warn("jobs placed on one go by the hub's clock", "ahead_of_the_spoke_by", hubSkew.Round(time.Second))
	return true
}

// skewOf returns how far the clock by which a job is due is ahead of the daemon's. The job may be nil.
func (p *project) skewOf(d *assignedJob) time.Duration {
	if d == nil || !d.usesSharedLedger() {
		return 0
	}
	return time.Duration(p.hubSkew.Load())
}

// now returns the time by which the task's job is due.
func (t *task) now() time.Time { return t.p.r.now().Add(t.p.skewOf(t.currentJob())) }

// askForTimes asks for the daemon's clock, and for that of each hub behind it. No event tells that one was set.
func (r *Runner) askForTimes(ctx context.Context) {
	for i, p := range r.allProjects() {
		if i == 0 || p.onSpoke.Load() {
			p.noticeLocalStep()
			p.askForTime(ctx)
		}
	}
}

// noticeLocalStep keeps a step of this machine's clock from being taken for one of the daemon's. Nothing must be
// decided between the step and the daemon's answer, since a skip cannot be undone.
func (p *project) noticeLocalStep() {
	k := &p.r.time
	k.localMu.Lock()
	defer k.localMu.Unlock()
	now := p.r.clock.Now()
	if k.localSteps.Observe(now, now.Sub(k.started)) != 0 {
		p.askForTime(p.r.apiCtx)
		p.r.rereadRosters()
	}
}

// rereadRosters has every job read and planned anew.
func (r *Runner) rereadRosters() {
	for _, p := range r.allProjects() {
		p.reread()
	}
	r.wakeAll()
}

// followClock asks the ledgers again if the task's progress lies ahead of the clock. They decide whether a job
// goes back with a clock that was set back.
func (t *task) followClock(d *assignedJob) planResult {
	r := t.p.r
	t.mu.Lock()
	known := t.progress.handledThrough
	t.mu.Unlock()
	if d.schedule == nil || !d.Job.Definition.Enabled || !ledger.IsAhead(known, t.now()) {
		return planResult{}
	}
	peek := proto.ClaimOp{Kind: proto.OpPeek, VerdictOnly: true}
	result, err := r.askOwnLedger(d, &peek, nil)
	through := result.Through
	if err == nil && d.usesSharedLedger() {
		result, err = t.p.askLedger(d, &peek)
		through = instant.Latest(through, result.Through)
	}
	if err != nil || !through.Before(known) {
		return planResult{wake: t.now().Add(recheckProgressEvery)}
	}
	t.p.logger.Warn("the clock was set back, and the job goes on from the present",
		"job", d.Job.Name, "was_through", known.Format(time.RFC3339))
	t.mu.Lock()
	defer t.mu.Unlock()
	t.progress.handledThrough = through
	return planResult{replan: true}
}
