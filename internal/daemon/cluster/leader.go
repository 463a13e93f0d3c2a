package cluster

import (
	"context"
	"sync"
	"time"

	"github.com/hashicorp/raft"
)

// This file keeps track of who leads, for all that waits on the leader or holds a connection to it.

const (
	// What was sent to a leader is given up this long after another has taken over. Its last answers are on their way.
	answerGrace = 500 * time.Millisecond
	// A follower that has lost sight of its leader may see it again, so it holds on for this long.
	lostLeaderGrace = 3 * time.Second
)

// knownLeader is a member that leads, as far as this one knows.
type knownLeader struct {
	peer
	// ctx ends a moment after it has stopped leading.
	ctx    context.Context
	expiry *time.Timer
}

type leaderWatch struct {
	mu sync.Mutex
	// last is the latest leader, which isLost says that Raft no longer knows.
	last   *knownLeader
	isLost bool
}

// get returns nil while no leader is known.
func (w *leaderWatch) get() *knownLeader {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.isLost {
		return nil
	}
	return w.last
}

// set takes in Raft's leader, which is zero if there is none. It reports whether that is another than before.
func (w *leaderWatch) set(ctx context.Context, leader peer) (isNew bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	last, wasLost := w.last, w.isLost
	w.isLost = leader.ID.IsZero()
	switch {
	case w.isLost && last != nil && !wasLost:
		last.expiry.Reset(lostLeaderGrace)
		return false
	case w.isLost, last != nil && last.peer == leader && (!wasLost || last.expiry.Stop()):
		return false
	case last != nil:
		last.expiry.Reset(answerGrace)
	}
	ctx, cancel := context.WithCancel(ctx)
	w.last = &knownLeader{peer: leader, ctx: ctx, expiry: time.AfterFunc(time.Hour, cancel)}
	w.last.expiry.Stop() // until it has stopped leading
	return true
}

// watchRaft looks at Raft whenever that has changed. It relies on no single observation, since Raft drops some.
func (m *Member) watchRaft() {
	observed := make(chan raft.Observation, 1)
	observer := raft.NewObserver(observed, false, func(o *raft.Observation) bool {
		_, isState := o.Data.(raft.RaftState)
		_, isLeader := o.Data.(raft.LeaderObservation)
		return isState || isLeader
	})
	m.raft.RegisterObserver(observer)
	defer m.raft.DeregisterObserver(observer)
	for {
		if t := m.term.Load(); t != nil && !m.leadsIn(t.raftTerm) {
			t.end()
		}
		address, _ := m.raft.LeaderWithID()
		if leader := peerAt(address); m.leader.set(m.ctx, leader) && leader.ID != m.id {
			m.logger.Info("follows a leader", "address", leader.Address)
		}
		m.changed.raise()
		select {
		case <-observed:
		case <-m.ctx.Done():
			return
		}
	}
}

// serving returns the member's term and its hub, if it leads and that takes requests.
func (m *Member) serving() (*Term, Hub) {
	if t := m.term.Load(); t != nil && t.working.Err() == nil {
		if hub := t.hub.Load(); hub != nil {
			return t, *hub
		}
	}
	return nil, nil
}

// otherLeader returns the leader, unless that is this member or there is none.
func (m *Member) otherLeader() *knownLeader {
	if leader := m.leader.get(); leader != nil && leader.ID != m.id {
		return leader
	}
	return nil
}

// during returns a context that also ends with the leader's.
func (l *knownLeader) during(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	release := context.AfterFunc(l.ctx, cancel)
	return ctx, func() {
		release()
		cancel()
	}
}
