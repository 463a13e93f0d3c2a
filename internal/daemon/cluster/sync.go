package cluster

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"
)

// tasks is a WaitGroup that refuses new work once it is being waited for.
type tasks struct {
	mu      sync.Mutex
	closed  bool
	running sync.WaitGroup
}

func (t *tasks) start(task func()) (started bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.closed {
		t.running.Go(task)
	}
	return !t.closed
}

func (t *tasks) close() {
	t.mu.Lock()
	t.closed = true
	t.mu.Unlock()
	t.running.Wait()
}

// signal wakes any number of waiters. Each takes next, and only then looks at what it waits for.
type signal struct {
	mu      sync.Mutex
	waiting chan struct{}
}

func (s *signal) next() <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.waiting == nil {
		s.waiting = make(chan struct{})
	}
	return s.waiting
}

func (s *signal) raise() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.waiting != nil {
		close(s.waiting)
		s.waiting = nil
	}
}

// pause waits for a time or until wake, which may be nil, is closed. It returns false if ctx has ended.
func pause(ctx context.Context, longest time.Duration, wake <-chan struct{}) bool {
	timer := time.NewTimer(longest)
	defer timer.Stop()
	select {
	case <-ctx.Done():
	case <-wake:
	case <-timer.C:
	}
	return ctx.Err() == nil
}

// await waits for a call to Raft, or until ctx ends. Raft's futures know no context, and some are never answered
// once it has shut down.
func await(ctx context.Context, call func() raft.Future) error {
	result := make(chan error, 1)
	go func() { result <- call().Error() }()
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// failure is the latest error of something that is tried again and again.
type failure struct {
	mu  sync.Mutex
	err error
	at  time.Time
}

// note reports whether err is the first of a row. A nil error ends the row.
func (f *failure) note(err error) (isFirst bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	isFirst = err != nil && f.err == nil
	f.err, f.at = err, time.Now()
	return isFirst
}

// within returns the error, unless it is older than age.
func (f *failure) within(age time.Duration) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if time.Since(f.at) > age {
		return nil
	}
	return f.err
}

// stopwatch times one step at a time, so that another goroutine can tell that it hangs.
type stopwatch struct{ since atomic.Pointer[time.Time] }

func (s *stopwatch) start() (stop func()) {
	s.since.Store(new(time.Now()))
	return func() { s.since.Store(nil) }
}

func (s *stopwatch) isPast(limit time.Duration) bool {
	since := s.since.Load()
	return since != nil && time.Since(*since) > limit
}
