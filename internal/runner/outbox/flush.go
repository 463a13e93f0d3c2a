package outbox

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/katacron/katacron/internal/runner/clock"
)

const (
	pageSize        = 256
	firstFlushPause = 250 * time.Millisecond
	maxFlushPause   = 10 * time.Second
)

// Queue is one kind of record that waits for the daemon.
type Queue interface {
	// Flush tries to deliver what is waiting. It returns nil if nothing is left, and otherwise the reason.
	Flush() error
}

// PagedQueue is a Queue of stored records, which are read a page at a time.
type PagedQueue[T any] struct {
	// ReadPage returns up to limit records that follow after, or the first ones if after is nil.
	ReadPage func(after *T, limit int) ([]T, error)
	// Deliver sends one record and removes it from the store. It is called for all records of a page at once.
	Deliver func(*T) error
}

// Flush tries every record, but reads no further page once the daemon is unavailable.
func (q PagedQueue[T]) Flush() (failure error) {
	var after *T
	for !Unavailable(failure) {
		page, err := q.ReadPage(after, pageSize)
		if err != nil || len(page) == 0 {
			return cmp.Or(err, failure)
		}
		after = &page[len(page)-1]
		failure = cmp.Or(q.deliverPage(page), failure)
	}
	return failure
}

// deliverPage returns one of the page's failures, preferring one that says that the daemon is unavailable.
func (q PagedQueue[T]) deliverPage(page []T) error {
	errs := make([]error, len(page))
	var sending sync.WaitGroup
	for i := range page {
		sending.Go(func() { errs[i] = q.Deliver(&page[i]) })
	}
	sending.Wait()
	if i := slices.IndexFunc(errs, Unavailable); i >= 0 {
		return errs[i]
	}
	return cmp.Or(errs...)
}

// Flusher keeps flushing its queues until they are empty.
type Flusher struct {
	queues []Queue
	clock  clock.Clock
	logger hclog.Logger
	wake   chan struct{}

	mu          sync.Mutex
	lastFailure string
}

// NewFlusher returns a Flusher that flushes the queues in the order given.
func NewFlusher(c clock.Clock, logger hclog.Logger, queues ...Queue) *Flusher {
	return &Flusher{queues: queues, clock: c, logger: logger, wake: make(chan struct{}, 1)}
}

// Run flushes until ctx ends. While records are left it tries again, with growing pauses; otherwise it waits for Wake.
func (f *Flusher) Run(ctx context.Context) {
	pauses := clock.DoublingPauses(firstFlushPause, maxFlushPause)
	for {
		if f.Flush() {
			pauses.Reset()
			f.awaitWake(ctx, nil)
		} else {
			pausing, stop := clock.WithTimeout(ctx, f.clock, pauses.NextBackOff(), nil)
			f.awaitWake(ctx, pausing.Done())
			stop()
		}
		if ctx.Err() != nil {
			return
		}
	}
}

// awaitWake returns when the flusher is woken, when retry is closed, or when ctx ends.
func (f *Flusher) awaitWake(ctx context.Context, retry <-chan struct{}) {
	select {
	case <-ctx.Done():
	case <-retry:
	case <-f.wake:
		// Whoever woke the flusher has only just tried to send.
		clock.Sleep(ctx, f.clock, firstFlushPause)
	}
}

// Flush tries each queue once, until the daemon proves to be unavailable. It reports whether no record is left.
func (f *Flusher) Flush() (empty bool) {
	var failure error
	for _, queue := range f.queues {
		failure = cmp.Or(queue.Flush(), failure)
		if Unavailable(failure) {
			break
		}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.lastFailure = ""
	if failure != nil {
		f.lastFailure = failure.Error()
	}
	return failure == nil
}

// Wake makes Run flush soon.
func (f *Flusher) Wake() {
	select {
	case f.wake <- struct{}{}:
	default:
	}
}

// RetryLater tells the flusher that a record was left in a queue, because sending it has just failed.
func (f *Flusher) RetryLater(cause error) {
	f.mu.Lock()
	if text := cause.Error(); text != f.lastFailure {
		f.lastFailure = text
		f.logger.Warn("keeping a run's record on disk, to send it later", "error", cause)
	}
	f.mu.Unlock()
	f.Wake()
}

// LastFailure says why records are waiting. It is empty after a flush that left none.
func (f *Flusher) LastFailure() string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.lastFailure
}
