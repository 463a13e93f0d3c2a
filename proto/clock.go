package proto

import (
	"cmp"
	"time"
)

// Clock is a hybrid logical clock: a wall-clock millisecond, and a counter
// that orders events when the wall clock cannot.
type Clock struct {
	PhysicalMS int64 `json:"physical_ms"`
	Counter    int64 `json:"counter"`
}

const (
	maxPhysicalMS = 253402300799999 // the last millisecond of the year 9999
	maxCounter    = 1<<53 - 1       // the largest integer that JSON tools keep exact
	maxFreeCount  = 1 << 31
)

// Compare orders clocks.
func (c Clock) Compare(d Clock) int {
	return cmp.Or(cmp.Compare(c.PhysicalMS, d.PhysicalMS), cmp.Compare(c.Counter, d.Counter))
}

// Next returns the later of the wall clock and one tick past c.
func (c Clock) Next(now time.Time) Clock {
	if ms := now.UnixMilli(); ms > c.PhysicalMS {
		return Clock{PhysicalMS: ms}
	}
	return Clock{PhysicalMS: c.PhysicalMS, Counter: c.Counter + 1}
}

// Reachable reports whether an honest peer could have written c, if seen was the highest clock that it knew.
// Above maxFreeCount a counter may rise by only one at a time, so that no peer can use up the values
// that later edits need.
func (c Clock) Reachable(seen Clock) bool {
	return c.Counter <= maxFreeCount || c.Compare(seen.Next(time.Time{})) <= 0
}

// HLC is the clock of a definition's current version, with its origin.
type HLC struct {
	Version int `json:"version"`
	Clock
	Origin UID `json:"origin_instance_uid"`
}

// ClockStep is a step of a daemon's wall clock.
type ClockStep struct {
	// From is the last time that the clock is known to have shown before the step, and To the first after it.
	From time.Time `json:"from"`
	To   time.Time `json:"to"`
}
