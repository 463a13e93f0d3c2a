package runner

import (
	"context"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/katacron/katacron/internal/dispatch/ledger"
	"github.com/katacron/katacron/internal/instant"
	"github.com/katacron/katacron/internal/runner/clock"
	"github.com/katacron/katacron/internal/runner/supervisor"
	"github.com/katacron/katacron/proto"
)

// A runner that is told to stop drains: it starts nothing, and sees its runs to their ends. It need not, since
// supervisors carry them on, but then nobody would report them until the next start. This file holds the drain,
// and the ways in which it ends early.

const (
	// A replaced runner's requests have this long. What they leave undone is in the journal.
	replacedTimeout = 3 * time.Second
	// Processes that are ended with their container have this long to be gone.
	lastProcessesTimeout = 2 * supervisor.TermGrace
)

// drainSpan is a time in which a runner was up, but started nothing.
type drainSpan struct {
	From  time.Time `json:"from"`
	Until time.Time `json:"until"`
}

// after returns when the given time will have passed since start, not counting the drain.
func (s drainSpan) after(start time.Time, d time.Duration) time.Time {
	end := start.Add(d)
	if end.Before(s.From) || !start.Before(s.Until) || s.From.IsZero() {
		return end
	}
	return end.Add(max(s.Until.Sub(instant.Latest(s.From, start)), 0))
}

// before returns the latest instant since which the given time has passed by now, not counting the drain.
func (s drainSpan) before(now time.Time, d time.Duration) time.Time {
	start := now.Add(-d)
	if !start.Before(s.Until) || now.Before(s.Until) || s.From.IsZero() {
		return start
	}
	return start.Add(-max(s.Until.Sub(s.From), 0))
}

func (r *Runner) lastDrain() drainSpan { return *r.drained.Load() }

// IsInit reports whether this is the first process of a container. When that ends, so does every other.
func IsInit() bool { return os.Getpid() == 1 }

func (r *Runner) stopOnRestartSignal(ctx context.Context, stop func()) {
	select {
	case <-ctx.Done():
	case <-r.opts.RestartSignals:
		stop()
		if !IsInit() {
			close(r.restarting)
		}
	}
}

// drain returns once no run is left to this runner. The function that it returns lifts the drain's time limit,
// which also bounds the calls that go on for a runner that has replaced this one.
func (r *Runner) drain() (stopLimits func()) {
	r.mu.Lock()
	r.accepting, r.draining = false, true
	inFlight := len(r.cancels)
	r.mu.Unlock()
	timeout := time.Duration(r.config().DrainSeconds) * time.Second
	r.logger.Info("stopping", "in_flight", inFlight, "waiting_at_most", timeout)
	// A runner that is killed while it drains cannot say when that ended.
	began := r.now()
	r.saveDrain(began, began.Add(timeout))
	limits, stopLimits := context.WithCancel(context.Background())
	go r.limitDrain(limits, timeout)
	go r.leaveWhenReplaced(limits)

	r.deciding.Wait()
	go r.leaveWaitingRuns(limits)
	// Supervised runs are looked after for as long as this process must stay anyway.
	r.ownWork.Wait()
	go func() {
		select {
		case <-r.restarting:
			r.stopWatching()
		case <-limits.Done():
		}
	}()
	r.runs.Wait()
	for _, t := range r.tasks() {
		if t.timer != nil {
			t.timer.Stop()
		}
	}
	r.saveDrain(began, r.now())
	return stopLimits
}

// leaveWaitingRuns ends the drain once it would last only for runs that wait between attempts. Until then they keep
// their locks renewed, and can be cancelled.
func (r *Runner) leaveWaitingRuns(ctx context.Context) {
	for live := true; live; live = clock.Sleep(ctx, clock.Real{}, 2*turnPoll) {
		if r.hasOnlyWaitingRuns() {
			r.stopWatching()
			return
		}
	}
}

// hasOnlyWaitingRuns reports whether some runs wait, and the drain need see no other to its end.
func (r *Runner) hasOnlyWaitingRuns() (only bool) {
	r.mu.Lock()
	inFlight := slices.Collect(maps.Keys(r.cancels))
	r.mu.Unlock()
	restarting := false
	select {
	case <-r.restarting:
		restarting = true
	default:
	}
	// If the state cannot be read, the drain takes its time.
	_ = r.view(func(b ledger.Ledger) {
		for _, run := range inFlight {
			rec, _ := journalTable.Get(b.Tx, run[:])
			if rec.isWaiting() {
				only = true
			} else if !restarting || !rec.Work.Supervised {
				only = false
				return
			}
		}
	})
	return only
}

func (r *Runner) saveDrain(from, until time.Time) {
	if err := r.updateMeta(func(m *meta) { m.LastDrain = drainSpan{from, until} }); err != nil {
		r.logger.Error("cannot write to the runner's state", "error", err)
	}
}

// limitDrain ends the work that cannot go on without this process, once the timeout has passed.
func (r *Runner) limitDrain(ctx context.Context, timeout time.Duration) {
	if !r.sleep(ctx, timeout) {
		return
	}
	r.cancelWork()
	if IsInit() {
		r.mu.Lock()
		for _, cancel := range r.cancels {
			cancel(supervisor.Stopped)
		}
		r.mu.Unlock()
		r.sleep(ctx, lastProcessesTimeout)
	} else {
		r.logger.Info("the drain is over; runs that have a supervisor go on, and the next start adopts them")
	}
	r.stopWatching()
}

func (r *Runner) leaveWhenReplaced(ctx context.Context) {
	select {
	case <-ctx.Done():
		return
	case <-r.replaced:
	}
	r.logger.Info("a new runner takes over")
	r.stopWatching()
	if r.sleep(ctx, replacedTimeout) {
		r.cancelAPI()
	}
}

func (r *Runner) isReplaced() bool {
	select {
	case <-r.replaced:
		return true
	default:
		return false
	}
}

// Replace has a draining runner give up its state, for a new one that waits for it.
func (r *Runner) Replace(context.Context, struct{}) (struct{}, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.draining {
		return struct{}{}, proto.Errorf(proto.CodeConflict, "runner %s is not stopping", r.config().Label)
	}
	r.replace()
	return struct{}{}, nil
}

// giveWay frees the state and the addresses for the runner that replaces this one, and then finishes its calls.
func (r *Runner) giveWay(stopServing func()) error {
	stopServing()
	err := r.state.Close()
	r.standIns.Wait()
	// The supervisors that this process has started end with it.
	for IsInit() && r.workCtx.Err() == nil && supervisor.HasChildren() {
		r.sleep(r.workCtx, time.Second)
	}
	return err
}
