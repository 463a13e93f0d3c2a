package cluster

import (
	"cmp"
	"context"
	"math/rand/v2"
	"time"

	"github.com/hashicorp/raft"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/proto"
)

// This file runs the hub while the member leads, and hands over.

const (
	// The hub has this long to finish its writes before another member takes over.
	stopWorkTimeout = 3 * time.Second
	// A member that could not run the hub leaves that to the others for this long.
	leadFailureLasts = time.Minute
	leadRetry        = time.Second
)

func (m *Member) leadsIn(raftTerm uint64) bool {
	return m.raft.State() == raft.Leader && m.raft.CurrentTerm() == raftTerm
}

// leadWhenElected returns once the member has begun to stop, and has handed over if it could.
func (m *Member) leadWhenElected() {
	defer close(m.handedOver)
	for m.running.Err() == nil {
		changed := m.changed.next()
		if m.raft.State() != raft.Leader {
			pause(m.running, time.Second, changed)
			continue
		}
		if err := m.lead(); err != nil {
			if m.leadFailure.note(err) {
				m.logger.Error("was elected, and cannot run the hub", "error", err)
			}
			m.transfer(proto.UID{})
			pause(m.running, leadRetry, nil)
		}
	}
	m.transfer(proto.UID{})
}

// lead runs one term. It returns an error only if the trouble is this member's own.
func (m *Member) lead() error {
	t := &Term{member: m, raftTerm: m.raft.CurrentTerm(), followers: map[proto.UID]*follower{}}
	t.valid, t.end = context.WithCancel(m.ctx)
	t.working, t.stopWork = context.WithCancel(t.valid)
	defer t.end()
	defer context.AfterFunc(m.running, func() { t.handOver(proto.UID{}) })()
	m.term.Store(t)
	defer m.changed.raise()
	defer m.term.Store(nil)

	if passed, err := t.passBarrier(); !passed {
		return err
	}
	if err := t.begin(); err != nil || t.working.Err() != nil {
		return t.finish(err)
	}
	m.logger.Info("leads the cluster", "term", t.raftTerm)
	stopped := make(chan struct{})
	var hubErr error
	go func() {
		defer close(stopped)
		defer t.stopWork()
		hubErr = m.opts.Lead(t.working, t)
	}()
	t.manage()
	pause(t.valid, stopWorkTimeout, stopped)
	wasCutShort := t.valid.Err() != nil
	_ = t.finish(nil)
	<-stopped
	m.logger.Info("has stopped leading", "term", t.raftTerm)
	if wasCutShort || t.successor.Load() != nil {
		return nil // a hub whose term ends while it starts fails for that reason
	}
	return hubErr
}

// passBarrier waits until the database has every commit of the leaders before this one.
func (t *Term) passBarrier() (passed bool, err error) {
	m := t.member
	for t.working.Err() == nil && t.isCurrent() {
		ctx, cancel := context.WithTimeout(t.working, commitTimeout)
		err := await(ctx, func() raft.Future { return m.raft.Barrier(commitTimeout) })
		cancel()
		if err == nil {
			return t.isCurrent(), nil
		}
		if err := m.machine.failure.within(commitTimeout); err != nil {
			return false, err
		}
		pause(t.working, redialEvery, nil)
	}
	return false, nil
}

// begin takes the database, and brings the member's own row up to date.
func (t *Term) begin() error {
	m := t.member
	writer := m.machine.lendLog(t)
	own := m.describe()
	var features proto.Features
	var wasRemoved bool
	err := m.db.Store().View(func(v *fold.View) error {
		features = commonFeatures(v, own)
		wasRemoved = len(memberRows(v)) > 0 && !hasRow(v, m.id)
		return nil
	})
	if err == nil {
		t.Store, err = m.db.StoreFor(t.valid, writer, features)
	}
	if wasRemoved {
		t.handOver(proto.UID{})
	}
	if err != nil || wasRemoved {
		return err
	}
	return t.Store.Update(t.valid, func(tx *fold.Tx) error {
		putMember(tx, own)
		t.Inherited = inheritedSettings(tx.View, own)
		t.noteBrokers(memberRows(tx.View))
		return nil
	})
}

// finish ends the term, and hands over if that was asked for. It returns err unless the term's end has caused it.
func (t *Term) finish(err error) error {
	if t.valid.Err() != nil {
		err = nil
	}
	t.end()
	if chosen := t.successor.Load(); chosen != nil && !t.member.transfer(cmp.Or(*chosen, t.bestSuccessor())) {
		pause(t.member.running, redialEvery, nil)
	}
	return err
}

// transfer has a voter take over, if this member leads. A zero ID stands for any that answers its heartbeats.
// Raft's own choice may be one that has died since the last commit.
func (m *Member) transfer(to proto.UID) (done bool) {
	if m.raft.State() != raft.Leader {
		return true
	}
	voters := m.voters()
	// Two members that both cannot run the hub must not hand it back and forth for ever.
	for _, i := range rand.Perm(len(voters)) { //nolint:gosec // not a secret
		voter := voters[i]
		if voter.ID != to && (!to.IsZero() || !m.answersHeartbeats(voter.ID)) {
			continue
		}
		err := await(m.ctx, func() raft.Future {
			return m.raft.LeadershipTransferToServer(raftID(voter.ID), voter.raftAddress())
		})
		if err != nil {
			m.logger.Warn("could not hand over", "to", voter.Address, "error", err)
		}
		return err == nil
	}
	return false
}
