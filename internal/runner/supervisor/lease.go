package supervisor

import (
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// Uptime reads a clock that is never set, and that all processes of this machine share. A deadline on it means the
// same however long it takes to reach a supervisor.
func Uptime() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &now) // every supported system has that clock
	return time.Duration(now.Nano())
}

// lease is how long a run's processes may live unless their runner says more. A nil one sets no limit.
type lease struct {
	grace time.Duration
	timer *time.Timer

	mu  sync.Mutex
	end time.Duration
}

// newLease calls expire when only grace is left before end. It returns nil if end is zero.
func newLease(end, grace time.Duration, expire func()) *lease {
	if end == 0 {
		return nil
	}
	left := end - grace - Uptime()
	if left <= 0 {
		expire() // before any process can start
	}
	return &lease{grace: grace, end: end, timer: time.AfterFunc(left, expire)}
}

func (l *lease) extend(end time.Duration) {
	if l == nil {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if end > l.end && l.timer.Stop() {
		l.end = end
		l.timer.Reset(end - l.grace - Uptime())
	}
}

// limit shortens a wait to what is left of the lease.
func (l *lease) limit(wait time.Duration) time.Duration {
	if l == nil {
		return wait
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	return min(wait, l.end-Uptime())
}
