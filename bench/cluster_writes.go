package main

import (
	"context"
	"slices"
	"sync"
	"time"
)

const (
	writeEvery   = 10 * time.Millisecond
	writeTimeout = 10 * time.Second
)

// steadyWrites sends writes at a fixed pace, and none waits for the one before. A client that waited would measure
// its own timeout, since a write that was passed on to a dead leader may get no answer for seconds.
type steadyWrites struct {
	bench *bench
	stop  func()

	mu     sync.Mutex
	writes []timedWrite // in the order in which they were sent
}

type timedWrite struct {
	sent time.Time
	// acknowledged is zero for a write that has failed or is still waiting.
	acknowledged time.Time
}

// writeSteadily writes to the members in turn until stop is called. It returns once a write is acknowledged.
func (b *bench) writeSteadily(c cluster, members []int) *steadyWrites {
	ctx, cancel := context.WithCancel(b.ctx)
	var running sync.WaitGroup
	w := &steadyWrites{bench: b, stop: func() { cancel(); running.Wait() }}
	b.cleanup(w.stop)
	running.Go(func() {
		for n, ticks := 0, time.Tick(writeEvery); ; n++ {
			select {
			case <-ticks:
				running.Go(func() { w.send(ctx, c, members[n%len(members)], n) })
			case <-ctx.Done():
				return
			}
		}
	})
	w.awaitOneSentAfter(time.Now())
	return w
}

func (w *steadyWrites) send(ctx context.Context, c cluster, member, n int) {
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	w.mu.Lock()
	index := len(w.writes)
	w.writes = append(w.writes, timedWrite{sent: time.Now()})
	w.mu.Unlock()

	if c.write(ctx, member, n) == nil {
		w.mu.Lock()
		w.writes[index].acknowledged = time.Now()
		w.mu.Unlock()
	}
}

// acknowledgements returns their times, in order, for the writes that were sent after an instant.
func (w *steadyWrites) acknowledgements(sentAfter time.Time) (times []time.Time) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, write := range w.writes {
		if write.sent.After(sentAfter) && !write.acknowledged.IsZero() {
			times = append(times, write.acknowledged)
		}
	}
	slices.SortFunc(times, time.Time.Compare)
	return times
}

// awaitOneSentAfter returns the time of the first acknowledgement of a write that was sent after an instant.
func (w *steadyWrites) awaitOneSentAfter(instant time.Time) time.Time {
	var times []time.Time
	w.bench.await("an acknowledged write", writeEvery, func() bool {
		times = w.acknowledgements(instant)
		return len(times) > 0
	})
	return times[0]
}

// finish stops the writes after one more is acknowledged, so that a stall at the end counts in full.
// It returns the longest time between two acknowledgements.
func (w *steadyWrites) finish() (longestGap time.Duration) {
	w.awaitOneSentAfter(time.Now())
	w.stop()
	times := w.acknowledgements(time.Time{})
	for i := 1; i < len(times); i++ {
		longestGap = max(longestGap, times[i].Sub(times[i-1]))
	}
	return longestGap
}

// unacknowledged counts the writes that were sent before an instant and have no acknowledgement.
func (w *steadyWrites) unacknowledged(sentBefore time.Time) (count int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, write := range w.writes {
		if write.sent.Before(sentBefore) && write.acknowledged.IsZero() {
			count++
		}
	}
	return count
}
