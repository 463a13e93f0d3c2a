package federation

import (
	"context"
	"time"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/proto"
)

// A hub grants an occurrence by its own clock. So a spoke keeps track of that clock, for its runners to plan by.

const (
	// A reply that took longer than this says too little of the hub's clock.
	slowestReading = 2 * time.Second
	// Clocks that differ by less than this count as the same.
	leastSkew = 2 * slowestReading
)

// hubClock is how far the hub's clock is ahead. That holds only until the spoke's own is stepped.
type hubClock struct {
	ahead       time.Duration
	steadySince time.Time
}

func (s *syncer) readingHubClock(send exchange) exchange {
	return func(ctx context.Context, req *request) (*reply, error) {
		sent := time.Now()
		answer, err := send(ctx, req)
		if err != nil || answer.Now.IsZero() || time.Since(sent) > slowestReading {
			return answer, err
		}
		return answer, s.spoke.store.View(func(v *fold.View) error {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.hubClock = hubClock{answer.Now.Sub(v.Now()), v.SteadySince()}
			return nil
		})
	}
}

// HubNow returns the time of the project's hub, if this daemon is its spoke and knows that their clocks differ.
// Otherwise it returns zero.
func (n *Node) HubNow(v *fold.View, project proto.UID) time.Time {
	s := n.syncer(project)
	if s == nil {
		return time.Time{}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.hubClock.ahead.Abs() < leastSkew || !s.hubClock.steadySince.Equal(v.SteadySince()) {
		return time.Time{}
	}
	return v.Now().Add(s.hubClock.ahead)
}
