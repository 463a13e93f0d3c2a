package runner_test

import (
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/katacron/katacron/internal/runner/clock"
	"github.com/katacron/katacron/proto"
)

// hastenedClock is the real clock, on which a test can make time pass at once. That is no step of the clock.
type hastenedClock struct {
	clock.Clock
	passed atomic.Int64
}

func (c *hastenedClock) Now() time.Time { return c.Clock.Now().Add(time.Duration(c.passed.Load())) }

// fakeClock stands still until a test moves it.
type fakeClock struct {
	mu      sync.Mutex
	now     time.Time
	pending map[*fakeTimer]time.Time
}

type fakeTimer struct {
	clock *fakeClock
	fn    func()
}

func (c *fakeClock) Now() time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.now
}

func (c *fakeClock) AfterFunc(d time.Duration, fn func()) clock.Timer {
	timer := &fakeTimer{c, fn}
	timer.Reset(d)
	return timer
}

func (t *fakeTimer) Stop() bool {
	t.clock.mu.Lock()
	defer t.clock.mu.Unlock()
	_, wasPending := t.clock.pending[t]
	delete(t.clock.pending, t)
	return wasPending
}

func (t *fakeTimer) Reset(d time.Duration) bool {
	wasPending := t.Stop()
	t.clock.mu.Lock()
	t.clock.pending[t] = t.clock.now.Add(d)
	t.clock.mu.Unlock()
	t.clock.advance(0)
	return wasPending
}

func (c *fakeClock) advance(by time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.now = c.now.Add(by)
	for timer, at := range c.pending {
		if !at.After(c.now) {
			delete(c.pending, timer)
			go timer.fn()
		}
	}
}

func (c *fakeClock) hasTimerAt(want time.Time) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, at := range c.pending {
		if at.Equal(want) {
			return true
		}
	}
	return false
}

// useFakeClock restarts the daemon on a fake clock. A runner on the same clock sees no skew, which would wake it.
func (s *site) useFakeClock() *fakeClock {
	fake := &fakeClock{now: s.Now().Truncate(time.Second).Add(time.Second), pending: map[*fakeTimer]time.Time{}}
	s.Stop()
	s.Config.Now = fake.Now
	s.start()
	return fake
}

func TestTheClocksTimerStartsAnOccurrenceAtItsInstant(t *testing.T) {
	eachPlacement(t, func(t *testing.T, s *site, placed string) {
		fake := s.useFakeClock()
		j, w := s.job("j", hourly, placed), s.worker("a")
		w.clock = fake
		w.start()
		s.await("the runner waits for the occurrence", func() bool { return fake.hasTimerAt(j.hour(1)) })
		fake.advance(time.Hour - time.Millisecond)
		want(t, "calls just before it is due", s.fn.inputs(), "[]")

		fake.advance(time.Millisecond)
		run := s.ended(j, 1)[0]
		want(t, "calls", s.fn.header("X-Kata-Occurrence"), j.hours(1))
		want(t, "start and end", []time.Time{run.StartedAt, run.EndedAt}, []time.Time{j.hour(1), j.hour(1)})
		want(t, "observations of a run that took no time", run.Revision, 1)
		s.await("the runner waits for the next", func() bool { return fake.hasTimerAt(j.hour(2)) })
	})
}

func TestAFunctionsTimeoutRunsOnTheClock(t *testing.T) {
	s := newSite(t)
	fake := s.useFakeClock()
	j, w := s.job("j", `"timeout_seconds":1800`), s.worker("a")
	w.clock = fake
	w.start()
	s.fn.hold()
	j.trigger("1")
	s.fn.called(1)
	fake.advance(30 * time.Minute)
	run := s.ended(j, 1)[0]
	want(t, "run", []any{run.Status, reason(run)}, []any{proto.RunFailed, "reason: timed_out"})
}
