package cluster

import (
	"context"

	"github.com/katacron/katacron/proto"
)

const statusPath = "/status"

// Status describes the cluster as its leader sees it or, if that is out of reach, as this member does.
func (m *Member) Status(ctx context.Context) proto.ClusterStatus {
	if t, _ := m.serving(); t != nil {
		return t.Status()
	}
	var status proto.ClusterStatus
	err := m.withLeader(ctx,
		func(t *Term, _ Hub) error { status = t.Status(); return nil },
		func(leader *knownLeader) (err error) {
			ctx, cancel := leader.during(ctx)
			defer cancel()
			status, err = call[proto.ClusterStatus](ctx, m.calls, leader.peer, statusPath, struct{}{})
			return err
		})
	if err != nil {
		return m.ownView(err)
	}
	return status
}

func (t *Term) answerStatus(context.Context, proto.UID, *struct{}) (proto.ClusterStatus, error) {
	return t.Status(), nil
}

func (m *Member) shown(row memberRow) proto.ClusterMember {
	return proto.ClusterMember{
		Name: row.Name, URL: row.URL, Voter: m.isVoter(row.ID), Version: row.Version, Address: row.Address,
	}
}

// Status describes the cluster. Just after an election, it waits a moment for the followers' first reports.
func (t *Term) Status() (status proto.ClusterStatus) {
	m := t.member
	for _, row := range m.rows() {
		member := m.shown(row)
		if id := t.promoting.Load(); id != nil && *id == row.ID {
			member.Voter = false
		}
		if row.ID == m.id {
			member.Leader, member.Problem = true, m.trouble()
		} else {
			f := t.awaitFirstReport(row.ID)
			member.Lag, member.Problem, member.CatchingUp = f.lag, f.problem(), f.isCatchingUp()
			if f.isSilent() {
				member.Lag = m.machine.last.Load() - f.commit
			}
		}
		member.Healthy = member.Problem == ""
		status.Members = append(status.Members, member)
	}
	return status
}

func (t *Term) awaitFirstReport(id proto.UID) follower {
	for t.follower(id).heardAt.IsZero() && t.servedFor() < reportEvery && pause(t.working, pollEvery, nil) {
		continue
	}
	return t.follower(id)
}

func (m *Member) ownView(why error) proto.ClusterStatus {
	status := proto.ClusterStatus{Problem: why.Error()}
	rows := m.rows()
	if len(rows) == 0 {
		rows = append(rows, m.describe())
	}
	for _, row := range rows {
		member := m.shown(row)
		member.Problem = "it has no leader"
		if err := m.contact.failureOf(row.ID); err != nil {
			member.Problem = "it does not answer: " + err.Error()
		} else if m.WasRemoved() {
			member.Problem = "this daemon no longer hears of it"
		}
		status.Members = append(status.Members, member)
	}
	return status
}

// State is what a member can say of itself without asking another.
type State struct {
	Leads, HasLeader bool
	// Commit is the last that it has applied.
	Commit   int64
	LogBytes int64
}

// State returns how the member stands.
func (m *Member) State() State {
	t, _ := m.serving()
	return State{
		Leads:     t != nil,
		HasLeader: m.leader.get() != nil && !m.WasRemoved(),
		Commit:    m.machine.last.Load(),
		LogBytes:  m.storage.entries.bytes.Load(),
	}
}
