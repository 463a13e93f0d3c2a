package cluster

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/raft"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/proto"
)

// This file is the leader's care of its cluster: who is in it, who votes, and whether another should lead.

const manageEvery = 250 * time.Millisecond

// manage returns when the hub should stop.
func (t *Term) manage() {
	for t.working.Err() == nil {
		if err := t.lookAfterCluster(); err != nil && t.working.Err() == nil {
			t.member.logger.Debug("cannot change the members, and will try again", "error", err)
		}
		pause(t.working, manageEvery, nil)
	}
}

func (t *Term) lookAfterCluster() error {
	m, own := t.member, t.member.describe()
	var rows []memberRow
	var isOutdated bool
	if err := t.Store.View(func(v *fold.View) error {
		rows = memberRows(v)
		isOutdated = !inheritedSettings(v, own).equal(t.Inherited) ||
			!slices.Equal(commonFeatures(v, own), t.Store.Features())
		return nil
	}); err != nil {
		return err
	}
	t.noteBrokers(rows)
	place := slices.IndexFunc(rows, func(row memberRow) bool { return row.ID == m.id })
	switch successor := t.bestSuccessor(); {
	case place < 0:
		t.handOver(successor) // the next leader takes it out of Raft's list
	case isOutdated:
		m.logger.Info("starts the hub again, since another member's settings or features have changed")
		t.stopWork()
	case !successor.IsZero() && m.trouble() != "":
		m.logger.Warn("hands over to a member that is better off", "trouble", m.trouble())
		t.handOver(successor)
	case t.isOutOfReach():
		m.logger.Warn("hands over, since the other members cannot dial this one", "address", own.Address)
		t.handOver(successor)
	case !rows[place].equal(own):
		return t.updateRow(t.working, own)
	default:
		return t.alignRaft(rows)
	}
	return nil
}

// updateRow stores what a member says of itself, unless that has been removed.
func (t *Term) updateRow(ctx context.Context, row memberRow) error {
	return t.Store.Update(ctx, func(tx *fold.Tx) error {
		if hasRow(tx.View, row.ID) {
			putMember(tx, row)
		}
		return nil
	})
}

// alignRaft makes Raft's list of members that of the database. A new member votes once it has caught up, so that
// the majority never depends on one that is still being sent the data.
func (t *Term) alignRaft(rows []memberRow) error {
	m := t.member
	change := func(what, name string, call func() raft.IndexFuture) error {
		err := await(t.working, func() raft.Future { return call() })
		if err == nil {
			m.logger.Info(what, "member", name)
		}
		return err
	}
	for _, server := range m.servers() {
		if !slices.ContainsFunc(rows, func(row memberRow) bool { return raftID(row.ID) == server.ID }) {
			remove := func() raft.IndexFuture { return m.raft.RemoveServer(server.ID, 0, commitTimeout) }
			if err := change("a member has left", peerAt(server.Address).Address, remove); err != nil {
				return err
			}
		}
	}
	for _, row := range rows {
		var err error
		id, address := raftID(row.ID), row.raftAddress()
		switch server, _ := m.server(row.ID); {
		case server.Address != address:
			// A voter stays one, at its new address.
			add := func() raft.IndexFuture { return m.raft.AddNonvoter(id, address, 0, commitTimeout) }
			err = change("a member is at "+row.Address, row.Name, add)
		case server.Suffrage != raft.Voter && t.follower(row.ID).hasCaughtUp():
			promote := func() raft.IndexFuture { return m.raft.AddVoter(id, address, 0, commitTimeout) }
			err = change("a member has caught up, and votes", row.Name, promote)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func findMember(rows []memberRow, name string) (memberRow, error) {
	var names []string
	for _, row := range rows {
		if strings.EqualFold(row.Name, name) {
			return row, nil
		}
		names = append(names, row.Name)
	}
	return memberRow{}, proto.Errorf(proto.CodeNotFound, "the cluster has no member named %.80q", name).
		WithHint("its members are %s", strings.Join(names, ", "))
}

// Remove takes a member out of the cluster, and returns once it no longer counts toward the majority.
func (m *Member) Remove(ctx context.Context, name string) error {
	t, _ := m.serving()
	if t == nil {
		return errNotLeading()
	}
	var gone memberRow
	if err := t.Store.Update(ctx, func(tx *fold.Tx) (err error) {
		rows := memberRows(tx.View)
		if gone, err = findMember(rows, name); err != nil {
			return err
		}
		membersTable.Delete(tx.Side(), gone.ID[:])
		return t.checkMajorityWithout(gone, rows)
	}); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, commitTimeout)
	defer cancel()
	for isListed := true; isListed && pause(ctx, pollEvery, nil); {
		_, isListed = m.server(gone.ID)
		isListed = isListed && !m.ownIdentity().Removed
	}
	return nil
}

func (t *Term) checkMajorityWithout(gone memberRow, rows []memberRow) error {
	var voters int
	var missing []string
	for _, row := range rows {
		if row.ID == gone.ID || !t.member.isVoter(row.ID) {
			continue
		}
		voters++
		if row.ID != t.member.id && !t.follower(row.ID).hasCaughtUp() {
			missing = append(missing, row.Name)
		}
	}
	switch {
	case voters == 0:
		return proto.Errorf(proto.CodeConflict, "%s is the cluster's only voter", gone.Name).
			WithHint("to make the last member a lone daemon again, start it without --cluster-listen")
	case voters-len(missing) <= voters/2:
		return proto.Errorf(proto.CodeConflict, "without %s, the cluster would have no majority, for want of %s",
			gone.Name, strings.Join(missing, " and ")).WithHint("first bring back or remove what is down or lagging")
	default:
		return nil
	}
}

// Transfer has another member lead, and returns once it does. An empty name stands for the one that is furthest on.
func (m *Member) Transfer(ctx context.Context, name string) error {
	t, _ := m.serving()
	if t == nil {
		return errNotLeading()
	}
	successor, err := t.chooseSuccessor(name)
	if err != nil || successor == m.id {
		return err
	}
	t.handOver(successor)
	ctx, cancel := context.WithTimeout(ctx, stopWorkTimeout+leaderWait)
	defer cancel()
	for pause(ctx, pollEvery, nil) {
		if leader := m.otherLeader(); leader != nil && leader.ID == successor {
			return nil
		}
	}
	return proto.Errorf(proto.CodeUnavailable, "the other member has not taken over").
		WithHint("`kata cluster status` shows who leads")
}

func (t *Term) chooseSuccessor(name string) (proto.UID, error) {
	if name == "" {
		if best := t.bestSuccessor(); !best.IsZero() {
			return best, nil
		}
		return proto.UID{}, proto.Errorf(proto.CodeConflict, "no other member is a healthy voter").
			WithHint("`kata cluster status` says what is wrong with them")
	}
	row, err := findMember(t.member.rows(), name)
	if err != nil || row.ID == t.member.id {
		return row.ID, err
	}
	problem := t.follower(row.ID).problem()
	if problem == "" && !t.member.isVoter(row.ID) {
		problem = "it does not vote yet"
	}
	if problem != "" {
		return proto.UID{}, proto.Errorf(proto.CodeConflict, "%s cannot lead: %s", row.Name, problem)
	}
	return row.ID, nil
}
