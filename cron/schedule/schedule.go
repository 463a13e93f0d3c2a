// Package schedule owns time arithmetic: cron expressions, time zones,
// intervals and catch-up.
//
// It must not read the clock, store anything or import another package of this
// module, so equal arguments give equal answers. Every occurrence is a whole
// second in UTC. A calendar schedule has occurrences from 1970 to 2099 on its
// zone's calendar, and an interval until the end of the year 9999.
package schedule

import "time"

// Schedule is a set of instants, made by Parse or Every. It is immutable, and
// safe for concurrent use.
type Schedule struct {
	calendar *calendar // nil for an interval
	zone     *time.Location
	once     bool // DSTOnce applies to this expression

	every    int64 // seconds
	anchor   int64
	anchored bool
}

// Every returns a cadence of elapsed time, cut to whole seconds and at least one.
func Every(d time.Duration) *Schedule {
	return &Schedule{every: max(int64(d/time.Second), 1), zone: time.UTC}
}

// From returns a copy whose intervals count from anchor, cut to a whole second;
// the first falls one interval after it. Without an anchor they count from the
// instant given to Next, or from the start of the window given to Due or Count.
// A calendar schedule needs none, and is returned as it is.
func (s *Schedule) From(anchor time.Time) *Schedule {
	if s.calendar != nil {
		return s
	}
	anchored := *s
	anchored.anchor, anchored.anchored = unix(anchor), true
	return &anchored
}

// Interval returns the time between occurrences, or 0 for a calendar schedule.
func (s *Schedule) Interval() time.Duration { return time.Duration(s.every) * time.Second }

// Timezone returns the name of the zone in force, "UTC" by default. An interval
// reports the zone it was parsed with, though no zone moves its occurrences.
func (s *Schedule) Timezone() string { return s.zone.String() }

// RepeatsAfterSetBack reports whether occurrences that have run are due again
// after the clock was set back by step. The rule is that of Debian's cron: after
// three hours or more the new time is simply right. After less, an expression
// with a fixed time is not repeated, and any other goes on. An interval goes on
// if it is shorter than the step.
func (s *Schedule) RepeatsAfterSetBack(step time.Duration) bool {
	switch {
	case step >= 3*time.Hour:
		return true
	case s.calendar != nil:
		return !s.calendar.fixedTime
	default:
		return step > s.Interval()
	}
}

// Next returns the first occurrence strictly after the given instant, or false
// when there is none.
func (s *Schedule) Next(after time.Time) (time.Time, bool) {
	next, ok := s.next(unix(after))
	if !ok {
		return time.Time{}, false
	}
	return utc(next), true
}

func (s *Schedule) next(after int64) (int64, bool) {
	if s.calendar != nil {
		return s.nextInZone(after)
	}
	if s.every == 0 { // the zero Schedule
		return 0, false
	}
	anchor := after
	if s.anchored {
		anchor = s.anchor
	}
	next := anchor + (max(after-anchor, 0)/s.every+1)*s.every
	return next, next <= lastInstant
}

// Inside the package an instant is Unix seconds, since a Duration spans only
// 292 years. Held between these bounds, no sum or difference can overflow.
const (
	firstInstant = -1 << 40
	lastInstant  = 253402300799 // the end of the year 9999, the last that RFC 3339 can spell
)

func unix(t time.Time) int64 { return min(max(t.Unix(), firstInstant), lastInstant) }

func utc(seconds int64) time.Time { return time.Unix(seconds, 0).UTC() }
