package federation

import (
	"slices"
	"time"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/daemon/auth"
	"github.com/katacron/katacron/proto"
)

// This file revokes tokens, and a spoke that goes on writing and asking, and checks that no restore lets them back.

var (
	tokenRevoked       = mustHappen("token revoked")
	spokeRevoked       = mustHappen("spoke revoked")
	revocationLost     = mustHappen("restore lost a revocation that a spoke holds")
	revokedSpokeWaited = mustHappen("revoked spoke reached a hub that had lost its revocation")
)

func (s *simulation) createTokens() {
	s.must(s.hub.store.Update(s.t.Context(), func(tx *fold.Tx) error {
		for range 4 {
			draft := proto.Token{Actor: "ci", Role: proto.RoleAdmin}
			created, err := auth.Create(tx, auth.Caller{Owner: true}, "hub", draft)
			if err != nil {
				return err
			}
			s.tokens = append(s.tokens, created.Token.ID)
		}
		return nil
	}))
}

func (s *simulation) dismissedEnrollment() proto.UID {
	return s.spokeCore(s.dismissed).binding.EnrollmentUID
}

func (s *simulation) revoke() {
	if !s.oneIn(2) {
		s.must(s.hub.store.Update(s.t.Context(), func(tx *fold.Tx) error {
			_, err := auth.Revoke(tx, auth.Caller{Owner: true}, "hub", anyOf(s, s.tokens))
			return err
		}))
		s.note(s.hub, tokenRevoked)
		return
	}
	uid := s.dismissedEnrollment()
	s.must(s.hub.store.Update(s.t.Context(), func(tx *fold.Tx) error {
		e, _ := tx.Enrollment(uid)
		return revokeAll(tx, "hub", []proto.Enrollment{e})
	}))
	s.note(s.hub, spokeRevoked)
}

// heldRevocations returns what the healthy spokes hold.
func (s *simulation) heldRevocations() (all []proto.UID) {
	for _, n := range s.spokes {
		s.read(n, func(v *fold.View) {
			held, _ := heldRevocations(v, s.project, proto.UID{}, 0)
			for _, r := range held {
				all = append(all, r.UID)
			}
		})
	}
	return all
}

func (s *simulation) hasAccess(uid proto.UID) (has bool) {
	s.read(s.hub, func(v *fold.View) { has = hasAccess(v, uid) })
	return has
}

// expectRevocationsToHold is for a hub that knows that it was restored. While it waits for a spoke that holds the
// dismissed one's revocation, and once it has heard from that, the dismissed spoke must get nowhere.
func (s *simulation) expectRevocationsToHold() {
	held := s.heldRevocations()
	if slices.ContainsFunc(held, s.hasAccess) {
		s.note(s.hub, revocationLost)
	}
	if slices.Contains(held, s.dismissedEnrollment()) {
		s.shutOutUntil = s.now.Add(simRecoveryWait)
	}
}

// tryAsDismissed has the dismissed spoke write an issue, if it must not get through, and make a few exchanges.
func (s *simulation) tryAsDismissed() {
	n := s.dismissed
	shutOut := s.now.Before(s.shutOutUntil) || !s.hasAccess(s.dismissedEnrollment())
	var issue proto.UID
	if shutOut {
		s.must(n.store.Update(s.t.Context(), func(tx *fold.Tx) error {
			created, err := s.tracker(n, tx).Create(proto.CreateIssueRequest{Title: "after the revocation"}, "")
			issue = created.Issue.UID
			return err
		}))
		if s.hasAccess(s.dismissedEnrollment()) {
			s.note(n, revokedSpokeWaited)
		}
	}
	for range 3 {
		m := s.plan(n)
		answer := s.ask(s.hub, n, fromWire[request](s, m.body))
		if answer == nil {
			break
		}
		if shutOut && len(answer.Events) > 0 {
			s.t.Fatal("the revoked spoke was sent events")
		}
		s.deliverReply(&simMessage{spoke: n, round: m.round, isReply: true, body: s.toWire(answer)})
	}
	s.read(s.hub, func(v *fold.View) {
		if shutOut && v.EverHadIssue(s.project, issue) {
			s.t.Fatal("the hub took new work from the revoked spoke")
		}
	})
}

func (s *simulation) checkRevocations() {
	held := s.heldRevocations()
	for _, uid := range append(slices.Clone(s.tokens), s.dismissedEnrollment()) {
		switch isHeld, hasAccess := slices.Contains(held, uid), s.hasAccess(uid); {
		case isHeld && hasAccess:
			s.t.Errorf("%s has access, though a spoke holds its revocation", uid)
		case !isHeld && !hasAccess:
			s.t.Errorf("no spoke holds the revocation of %s", uid)
		}
	}
}

// forgetShutOut is for any restore, after which the revocation may survive nowhere.
func (s *simulation) forgetShutOut() { s.shutOutUntil = time.Time{} }
