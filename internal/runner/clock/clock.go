// Package clock is the runner's source of time and timers, which a test can replace.
package clock

import (
	"context"
	"time"
)

// Clock tells the time and runs timers.
type Clock interface {
	// Now returns the time. Its readings are subtracted to keep the deadlines of locks, so a clock that can be set
	// must include a monotonic reading, as time.Now does.
	Now() time.Time
	// AfterFunc calls fn in a goroutine of its own once d has passed.
	AfterFunc(d time.Duration, fn func()) Timer
}

// Timer is a pending call of AfterFunc. Its methods work as those of time.Timer do.
type Timer interface {
	Stop() bool
	Reset(d time.Duration) bool
}

// Real is this machine's clock.
type Real struct{}

// Now implements Clock.
func (Real) Now() time.Time { return time.Now() }

// AfterFunc implements Clock.
func (Real) AfterFunc(d time.Duration, fn func()) Timer { return time.AfterFunc(d, fn) }

// WithTimeout returns a context that is cancelled with the given cause once d has passed on the clock.
func WithTimeout(ctx context.Context, c Clock, d time.Duration, cause error) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	timer := c.AfterFunc(d, func() { cancel(cause) })
	return ctx, func() {
		timer.Stop()
		cancel(nil)
	}
}

// Sleep waits until d has passed on the clock or ctx has ended, and reports whether ctx is still live.
func Sleep(ctx context.Context, c Clock, d time.Duration) bool {
	sleeping, stop := WithTimeout(ctx, c, d, nil)
	defer stop()
	<-sleeping.Done()
	return ctx.Err() == nil
}
