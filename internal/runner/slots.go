package runner

import (
	"slices"
	"sync"
)

// slots bounds the runs in flight. A freed slot goes to the task that has waited longest.
type slots struct {
	mu      sync.Mutex
	free    int
	queue   []*task
	waiting map[*task]bool // true once it has been handed a slot
}

// take reports whether the task got a slot. If not, a task that queues is woken once it has been handed one.
func (s *slots) take(t *task, queues bool) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch handed, queued := s.waiting[t]; {
	case handed:
		delete(s.waiting, t)
		return true
	case s.free > 0:
		s.free--
		return true
	case queues && !queued:
		s.queue = append(s.queue, t)
		s.waiting[t] = false
	}
	return false
}

func (s *slots) release() {
	s.mu.Lock()
	if len(s.queue) == 0 {
		s.free++
		s.mu.Unlock()
		return
	}
	next := s.queue[0]
	s.queue = s.queue[1:]
	s.waiting[next] = true
	s.mu.Unlock()
	next.wake()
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
		s.release()
	}
}
