package main

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"
)

const waitTimeout = 2 * time.Minute

func number(n float64) string {
	if n >= 100 {
		return strconv.FormatFloat(math.Round(n), 'f', 0, 64)
	}
	return strconv.FormatFloat(n, 'g', 3, 64)
}

func report(what string, value float64, unit string) { line(what, value, unit, "") }

func atLeast(what string, value float64, unit string, target float64) {
	line(what, value, unit, verdict(value >= target)+": at least "+number(target))
}

func atMost(what string, value float64, unit string, target float64) {
	line(what, value, unit, verdict(value <= target)+": at most "+number(target))
}

func verdict(met bool) string {
	if met {
		return "met"
	}
	return "MISSED"
}

func line(what string, value float64, unit, note string) {
	fmt.Printf("  %-58s %9s %-10s %s\n", what, number(value), unit, note)
}

func millis(d time.Duration) float64 { return d.Seconds() * 1000 }

func median[T cmp.Ordered](all []T) T { return slices.Sorted(slices.Values(all))[len(all)/2] }

func timed(fn func()) time.Duration {
	start := time.Now()
	fn()
	return time.Since(start)
}

// rate has the clients share n calls, and returns how many they made a second.
func rate(clients, n int, call func(i int) error) float64 {
	syscall.Sync() // so that no fsync waits for what came before
	var next atomic.Int64
	var group errgroup.Group
	start := time.Now()
	for range clients {
		group.Go(func() (err error) {
			for i := next.Add(1); i <= int64(n) && err == nil; i = next.Add(1) {
				err = call(int(i - 1))
			}
			return err
		})
	}
	check(group.Wait())
	return float64(n) / time.Since(start).Seconds()
}

// inTurn gives each contender five rounds, in turn, so that a slow spell of the disk
// falls on them all. It returns the median of each.
func inTurn(contenders ...func() float64) []float64 {
	rounds := make([][]float64, len(contenders))
	for range 5 {
		for i, round := range contenders {
			rounds[i] = append(rounds[i], round())
		}
	}
	medians := make([]float64, len(contenders))
	for i := range medians {
		medians[i] = median(rounds[i])
	}
	return medians
}

func (b *bench) sleep(d time.Duration) {
	select {
	case <-time.After(d):
	case <-b.ctx.Done():
		check(b.ctx.Err())
	}
}

func (b *bench) await(what string, every time.Duration, done func() bool) {
	for deadline := time.Now().Add(waitTimeout); !done(); b.sleep(every) {
		require(time.Now().Before(deadline), "gave up waiting for %s", what)
	}
}
