package federation

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/katacron/katacron/proto"
)

const (
	firstRetry = 250 * time.Millisecond
	lastRetry  = 15 * time.Second
	// A recovering hub waits for its spokes, so they do not back off from it.
	recoveringRetry = time.Second
	// A copy asks often enough to keep its alert open, and to take over soon if it can.
	copyRetry = 5 * time.Second
	// A sync waits this long for the hub to tell a restart from a copy.
	verdictPatience = 4 * restartPatience
	slowPoll        = time.Minute
)

// syncer keeps one project of a spoke in step with its hub.
type syncer struct {
	spoke spoke
	// hub is this daemon's own, which keeps track of its recovery in every role.
	hub  *hub
	link link
	// idle is link's connection between syncs, which claims may use. Otherwise a fleet that claims one occurrence
	// would make as many TLS handshakes at once.
	idle atomic.Pointer[linkConn]
	// claimLink holds a second link while nobody uses it. It connects only so that a claim need not wait for a sync.
	claimLink    chan *link
	claimsIdle   *time.Timer
	stop         context.CancelFunc
	ended        <-chan struct{}
	syncRequests chan chan error

	mu      sync.Mutex
	tried   bool
	lastErr error
	// refusedAsCopy is the hub's refusal of this start, until a sync succeeds.
	refusedAsCopy error
	// hasPulled says that a sync has brought all that the hub had, though it may still be pushing.
	hasPulled bool
	// moving says that a sync is under way, and has got somewhere.
	moving   bool
	hubClock hubClock
}

// run syncs whenever either side has new events. After a failure it waits for the whole backoff, whatever
// is written meanwhile, unless an operator asks for a sync.
func (s *syncer) run(ctx context.Context) {
	defer s.link.close()
	defer s.link.sayStopping()
	defer s.claimsIdle.Stop()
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
		case message := <-s.link.announced:
			// If this fails, so does the sync.
			_ = s.spoke.followAnnounced(ctx, message)
		case <-timer.C:
		}
		s.idle.Store(nil)
		err := s.sync(ctx)
		if err == nil && result != nil {
			// A request acknowledges the reply before it. With one more, the operator finds no lag on the hub.
			err = s.sync(ctx)
		}
		err = cmp.Or(s.spoke.noteRemoval(ctx, err), err)
		if err == nil {
			s.hub.peers.hear(s.link.enrollment, true)
			err = s.hub.endRecoveries(ctx)
		}
		if ctx.Err() == nil {
			s.record(err)
		}
		isCopy := proto.HoldingState(err) == proto.StateCloned
		if isCopy {
			// A copied home is recovering, and has nothing to wait for now that it is held as a copy.
			s.hub.peers.hear(s.link.enrollment, true)
			_ = s.hub.endRecoveries(ctx) // the chore tries again
		}
		if result != nil {
			result <- err
		}
		if err != nil {
			wake = nil
			switch {
			case s.spoke.hubIsRecovering:
				retry.Reset()
				timer.Reset(about(recoveringRetry))
			case isCopy:
				retry.Reset()
				timer.Reset(about(copyRetry))
			default:
				timer.Reset(retry.NextBackOff())
			}
			continue
		}
		s.idle.Store(new(s.link.linkConn))
		wake = s.link.wake
		retry.Reset()
		timer.Reset(slowPoll/2 + rand.N(slowPoll/2)) //nolint:gosec // not a secret
		if s.link.isOfCluster() {
			timer.Reset(clusterPoll)
		}
	}
}

func about(d time.Duration) time.Duration { return d/2 + rand.N(d) } //nolint:gosec // not a secret

// sync exchanges events until neither side has any left.
func (s *syncer) sync(ctx context.Context) error {
	send := s.carryingOutput(s.hearingHub(s.readingHubClock(s.learningAddresses(s.link.to(s.link.channel().sync())))))
	var undecidedFor time.Duration
	for waits := false; ; {
		s.spoke.room = s.link.pushRoom()
		if waits {
			s.spoke.room = pushRoom{bytes: 1, strict: true} // the hub would take no event
		}
		r, done, err := s.spoke.syncOnce(ctx, send)
		waits = isUndecided(err)
		if errors.Is(err, errTooMuchForLink) {
			continue
		}
		if waits && undecidedFor < verdictPatience {
			undecidedFor += firstRetry
			select {
			case <-ctx.Done():
				return err
			case <-time.After(firstRetry):
				continue
			}
		}
		if done || err != nil {
			return err
		}
		s.mu.Lock()
		s.moving, s.hasPulled = s.moving || r.moved, s.hasPulled || r.pulledAll
		s.mu.Unlock()
	}
}

// notePart is called for each part that the hub answers. That outdates only a failure to reach the hub, since
// any other may meet the whole message again.
func (s *syncer) notePart() {
	s.hub.peers.hearPart(s.link.enrollment)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.lastErr == nil || isOutOfReach(s.lastErr) {
		s.moving = true
	}
}

// isOutOfReach reports whether an error says that the hub gave no answer, or that it is switched off.
func isOutOfReach(err error) bool {
	return err != nil && proto.AsError(err).Code == proto.CodeUnavailable && proto.HoldingState(err) == ""
}

// hearingHub keeps a restored spoke recovering for as long as its hub is answering.
func (s *syncer) hearingHub(send exchange) exchange {
	return func(ctx context.Context, req *request) (*reply, error) {
		answer, err := send(ctx, req)
		if err == nil || proto.HoldingState(err) == proto.StateRecovering {
			s.hub.peers.hear(s.link.enrollment, false)
		}
		return answer, err
	}
}

// CheckFirstSync refuses a project in which this daemon is a spoke that has yet to try its first sync. If its
// database is an old copy, that sync brings back the runs of its own that it lacks.
func (n *Node) CheckFirstSync(project proto.UID) error {
	s := n.syncer(project)
	if s == nil {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.tried || s.hasPulled {
		return nil
	}
	return proto.Errorf(proto.CodeUnavailable, "this spoke has only just started, and has yet to reach its hub")
}

func (s *syncer) record(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case err != nil && causeOf(err) != causeOf(s.lastErr):
		s.link.logger.Warn("cannot sync, and will keep trying", "error", err)
	case err == nil && (s.lastErr != nil || !s.tried):
		s.link.logger.Info("in sync", "hub", s.link.hub.URL)
	}
	s.tried, s.lastErr, s.moving = true, err, false
	if err == nil || proto.HoldingState(err) == proto.StateCloned {
		s.refusedAsCopy = err
	}
}

// endPause has a sync begin if the last one could not reach the hub, which has now answered something else.
func (s *syncer) endPause() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if isOutOfReach(s.lastErr) {
		select {
		case s.syncRequests <- make(chan error, 1):
		default: // one is under way
		}
	}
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
	case s.moving:
		status.Negotiation = negotiationOf(nil)
	case s.lastErr != nil:
		status.State = proto.StateRefused
		status.LastError = s.lastErr.Error()
		status.Negotiation = negotiationOf(s.lastErr)
		status.NotEnrolled = isNotEnrolled(s.lastErr)
		switch code, holding := proto.AsError(s.lastErr).Code, proto.HoldingState(s.lastErr); {
		case s.refusedAsCopy != nil:
			status.State = proto.StateCloned
		case holding == proto.StateRecovering:
			status.State = holding
		case holding == "" && (code == proto.CodeUnavailable || code == proto.CodeStorageFull):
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
