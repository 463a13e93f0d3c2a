package cluster

import (
	"context"
	"slices"
	"strings"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/proto"
)

// This file holds an operator's changes to a cluster that has a leader. They run on that leader.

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
func (m *Member) Remove(ctx context.Context, name string) (none proto.ClusterStatus, err error) {
	t, _ := m.serving()
	if t == nil {
		return none, errNotLeading()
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
		return none, err
	}
	if gone.ID == m.id {
		return m.awaitSuccessor(ctx, m.others())
	}
	waiting, cancel := context.WithTimeout(ctx, commitTimeout)
	defer cancel()
	for isListed := true; isListed && pause(waiting, pollEvery, nil); {
		_, isListed = m.server(gone.ID)
	}
	return m.Status(ctx), nil
}

// awaitSuccessor returns the status that one of some members gives, once that leads.
func (m *Member) awaitSuccessor(ctx context.Context, candidates []peer) (proto.ClusterStatus, error) {
	ctx, cancel := context.WithTimeout(ctx, stopWorkTimeout+leaderWait)
	defer cancel()
	for pause(ctx, pollEvery, nil) {
		for _, candidate := range candidates {
			if leader := m.otherLeader(); leader != nil && leader.ID != candidate.ID {
				continue
			}
			if status, err := call[proto.ClusterStatus](ctx, m.calls, candidate, statusPath, struct{}{}); err == nil {
				return status, nil
			}
		}
	}
	return proto.ClusterStatus{}, proto.Errorf(proto.CodeUnavailable, "the other member has not taken over yet").
		WithHint("`kata cluster status` shows who leads")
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
func (m *Member) Transfer(ctx context.Context, name string) (none proto.ClusterStatus, err error) {
	t, _ := m.serving()
	if t == nil {
		return none, errNotLeading()
	}
	successor, err := t.chooseSuccessor(name)
	switch {
	case err != nil:
		return none, err
	case successor == m.id:
		return t.Status(), nil
	}
	t.handOver(successor)
	return m.awaitSuccessor(ctx, slices.DeleteFunc(m.others(), func(p peer) bool { return p.ID != successor }))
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
