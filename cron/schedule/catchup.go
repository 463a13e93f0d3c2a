package schedule

import "time"

// Catchup says what becomes of occurrences that were missed.
type Catchup string

// The catch-up policies.
const (
	CatchupSkip   Catchup = "skip"   // only those no older than the grace
	CatchupLatest Catchup = "latest" // only the newest
	CatchupAll    Catchup = "all"    // every one
)

// Window is the time after After, up to and including Until, with the policy for it.
type Window struct {
	After, Until time.Time
	// Catchup is the policy; an empty or unknown one loses nothing, as CatchupAll.
	Catchup Catchup
	// Grace is how long before Until an occurrence may lie under CatchupSkip.
	Grace time.Duration
	// Limit bounds how many occurrences are returned; 0 does not.
	Limit int
}

// Due returns the occurrences in the window to act on, oldest first. through is
// the last that is now handled, whether returned or skipped, or w.After
// if there is none. Skipped occurrences are not visited one by one.
func (s *Schedule) Due(w Window) (due []time.Time, through time.Time) {
	s = s.anchoredAt(w.After)
	after, until := unix(w.After), unix(w.Until)
	through = w.After
	skipThrough := func(until int64) bool {
		last, ok := s.last(after, until)
		if ok {
			after = last
			through = utc(last)
		}
		return ok
	}
	switch w.Catchup {
	case CatchupLatest:
		if skipThrough(until) {
			due = append(due, through)
		}
		return due, through
	case CatchupSkip:
		// An occurrence exactly Grace old is still due.
		skipThrough(unix(w.Until.Add(-max(w.Grace, 0)).Add(-time.Nanosecond)))
	}
	for next, ok := s.next(after); ok && next <= until; next, ok = s.next(next) {
		through = utc(next)
		due = append(due, through)
		if len(due) == w.Limit {
			break
		}
	}
	return due, through
}

// Count returns how many occurrences lie in (after, until], but at most limit,
// which bounds the work. Unlike a Window's, a limit of 0 counts none.
func (s *Schedule) Count(after, until time.Time, limit int) int {
	s = s.anchoredAt(after)
	n, end := 0, unix(until)
	for next, ok := s.next(unix(after)); ok && next <= end && n < limit; next, ok = s.next(next) {
		n++
	}
	return n
}

func (s *Schedule) anchoredAt(fallback time.Time) *Schedule {
	if s.anchored {
		return s
	}
	return s.From(fallback)
}

// last finds the last occurrence in (after, until] by bisection.
func (s *Schedule) last(after, until int64) (last int64, found bool) {
	// No occurrence lies in (none, until]. The first two probes are at the near end,
	// which is enough for the usual case of no backlog.
	for probes, none := 0, until; after < none; probes++ {
		probe := after
		if probes >= 2 {
			probe += (none - after) / 2
		}
		if next, ok := s.next(probe); ok && next <= until {
			last, found, after = next, true, next
		} else {
			none = probe
		}
	}
	return last, found
}
