package runner

import (
	"slices"
	"sync"
	"time"
)

// A reservation ends once a function asks that is due this much later, since its own would have asked by then.
const reservationGrace = 2 * time.Second

// slots bounds the runs in flight. A freed slot goes to the task that has waited longest. Scheduled
// functions never wait, and take turns instead: one that was skipped has a slot reserved for its
// next occurrence, ahead of those that have run since.
type slots struct {
	mu      sync.Mutex
	free    int
	queue   []*task
	waiting map[*task]bool // true once it has been handed a slot

	reserved map[*task]reservation
}

// reservation is a skipped function's claim on a slot.
type reservation struct {
	// since is when the function was first skipped after its last run. The oldest reservation wins.
	since time.Time
	// dueAt is when it will ask again.
	dueAt time.Time
}

func newSlots(n int) slots {
	return slots{free: n, waiting: map[*task]bool{}, reserved: map[*task]reservation{}}
}

// takeOrQueue reports whether the task got a slot. If not, it is woken once it has been handed one.
func (s *slots) takeOrQueue(t *task) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch handed, queued := s.waiting[t]; {
	case handed:
		delete(s.waiting, t)
		return true
	case s.free > 0:
		s.free--
		return true
	case !queued:
		s.queue = append(s.queue, t)
		s.waiting[t] = false
	}
	return false
}

// takeTurn reports whether a scheduled function that is due at dueAt got a slot. It expects to hold it until
// the given time, and gets none if older reservations need all that are free before then.
func (s *slots) takeTurn(t *task, dueAt, until time.Time) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	own, hasReservation := s.reserved[t]
	ahead := 0
	for other, r := range s.reserved {
		older := !hasReservation || r.since.Before(own.since)
		switch {
		case other == t:
		case dueAt.After(r.dueAt.Add(reservationGrace)):
			delete(s.reserved, other) // it was paused, or no longer runs here
		case older && !r.dueAt.After(until):
			ahead++
		}
	}
	if s.free <= ahead {
		return false
	}
	s.free--
	delete(s.reserved, t)
	return true
}

// reserve notes that a function was skipped for want of a slot, and when it is due again.
func (s *slots) reserve(t *task, now, dueAt time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	r, hasReservation := s.reserved[t]
	if !hasReservation {
		r.since = now
	}
	r.dueAt = dueAt
	s.reserved[t] = r
}

// add frees n slots, or takes them away if n is negative. There may then be fewer than none, while runs that were
// adopted, or started under a higher limit, are in flight.
func (s *slots) add(n int) {
	s.mu.Lock()
	var handed []*task
	for s.free += n; s.free > 0 && len(s.queue) > 0; s.free-- {
		s.waiting[s.queue[0]] = true
		handed, s.queue = append(handed, s.queue[0]), s.queue[1:]
	}
	s.mu.Unlock()
	for _, t := range handed {
		t.wake()
	}
}

// leaveQueue takes a task out of the queue, and passes on a slot that it was handed and has not used.
func (s *slots) leaveQueue(t *task) {
	s.mu.Lock()
	handed, queued := s.waiting[t]
	delete(s.waiting, t)
	if queued && !handed {
		s.queue = slices.DeleteFunc(s.queue, func(other *task) bool { return other == t })
	}
	s.mu.Unlock()
	if handed {
		s.add(1)
	}
}
