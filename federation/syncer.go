package federation

import (
	"context"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/katacron/katacron/proto"
)

const (
	firstRetry = 250 * time.Millisecond
	lastRetry  = 15 * time.Second
	slowPoll   = time.Minute
)

// syncer keeps one project of a spoke in step with its hub.
type syncer struct {
	spoke spoke
	link  link
	// claimLink holds a second connection while nobody uses it, so that no claim waits for a sync.
	claimLink    chan *link
	stop         context.CancelFunc
	ended        <-chan struct{}
	syncRequests chan chan error

	mu       sync.Mutex
	tried    bool
	lastErr  error
	hubClock hubClock
}

// run syncs whenever either side has new events. After a failure it waits for the whole backoff, whatever
// is written meanwhile, unless an operator asks for a sync.
func (s *syncer) run(ctx context.Context) {
	defer s.link.close()
	defer func() { (<-s.claimLink).close() }()
	timer := time.NewTimer(0)
	defer timer.Stop()
	wake := s.link.wake
	// Pauses are spread out, so that a fleet does not return to its hub all at once.
	retry := &backoff.ExponentialBackOff{
		InitialInterval:     firstRetry * 3 / 4,
		MaxInterval:         lastRetry * 3 / 4,
		Multiplier:          2,
		RandomizationFactor: 1.0 / 3,
	}
	for {
		var result chan error
		select {
		case <-ctx.Done():
			return
		case result = <-s.syncRequests:
		case <-wake:
		case <-timer.C:
		}
		send := s.readingHubClock(s.link.to(s.link.channel().sync()))
		err := s.spoke.sync(ctx, send)
		if err == nil && result != nil {
			// A request acknowledges the reply before it. With one more, the operator finds no lag on the hub.
			err = s.spoke.sync(ctx, send)
		}
		if ctx.Err() == nil {
			s.record(err)
		}
		if result != nil {
			result <- err
		}
		if err != nil {
			wake = nil
			timer.Reset(retry.NextBackOff())
			continue
		}
		wake = s.link.wake
		retry.Reset()
		timer.Reset(slowPoll/2 + rand.N(slowPoll/2)) //nolint:gosec // not a secret
	}
}

func (s *syncer) record(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case err != nil && (s.lastErr == nil || s.lastErr.Error() != err.Error()):
		s.link.logger.Warn("cannot sync, and will keep trying", "error", err)
	case err == nil && (s.lastErr != nil || !s.tried):
		s.link.logger.Info("in sync", "hub", s.link.hub.URL)
	}
	s.tried, s.lastErr = true, err
}

// syncNow makes a whole sync that starts after the call, and returns how it ended.
func (s *syncer) syncNow(ctx context.Context) error {
	result := make(chan error, 1)
	select {
	case s.syncRequests <- result:
	case <-s.ended:
		return proto.Errorf(proto.CodeUnavailable, "the project's hub was changed, or the daemon is stopping")
	case <-ctx.Done():
		return ctx.Err()
	}
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (s *syncer) describe(status *proto.FederationStatus) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.lastErr != nil:
		status.State = proto.StateRefused
		status.LastError = s.lastErr.Error()
		status.Negotiation = negotiationOf(s.lastErr)
		if code := proto.AsError(s.lastErr).Code; code == proto.CodeUnavailable || code == proto.CodeStorageFull {
			status.State = proto.StateOffline
		}
	case s.tried:
		status.Negotiation = negotiationOf(nil)
		if status.Pending == 0 && status.State != proto.StateBaseline {
			status.State = proto.StateSynced
		}
	}
}

// SyncFailures returns why the latest sync failed, for each project in which this node is a spoke and it did.
func (n *Node) SyncFailures() map[proto.UID]proto.FederationStatus {
	n.spokesMu.Lock()
	defer n.spokesMu.Unlock()
	failures := map[proto.UID]proto.FederationStatus{}
	for project, s := range n.syncers {
		var status proto.FederationStatus
		if s.describe(&status); status.LastError != "" {
			failures[project] = status
		}
	}
	return failures
}
