package federation

import (
	"maps"
	"slices"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/dispatch"
	"github.com/katacron/katacron/proto"
)

// This file takes access away from tokens, ping URLs and spokes, together with the locks and leases that a spoke holds.

// hasAccess reports whether a UID is that of a token, a ping secret or an enrollment which has not been revoked here.
func hasAccess(v *fold.View, uid proto.UID) bool {
	if token, ok := v.Token(uid); ok {
		return token.RevokedAt.IsZero()
	}
	if secret, ok := v.PingSecret(uid); ok {
		return !secret.Revoked()
	}
	e, ok := v.Enrollment(uid)
	return ok && !e.Revoked()
}

// RevokeAgain revokes those of the given tokens, ping secrets and enrollments that a restore has brought back,
// and returns them.
func RevokeAgain(tx *fold.Tx, revoked []proto.UID) (again []proto.UID, err error) {
	for _, uid := range revoked {
		if !hasAccess(tx.View, uid) {
			rememberIfUnknown(tx, uid)
			continue
		}
		if token, ok := tx.Token(uid); ok {
			token.RevokedAt = tx.Now()
			err = tx.Emit(fold.Draft{Type: proto.TokenRevoked, Actor: proto.SystemActor, Payload: &token})
		} else if secret, ok := tx.PingSecret(uid); ok {
			err = tx.RevokePingSecret(secret, proto.SystemActor)
		} else {
			e, _ := tx.Enrollment(uid)
			actor := proto.SystemActor
			if e.IsMachineCode() {
				actor = e.Actor // or it would pass for an invite that a restore has voided, which is not passed on
			}
			err = revokeAll(tx, actor, []proto.Enrollment{e})
		}
		if err != nil {
			return nil, err
		}
		again = append(again, uid)
	}
	return again, nil
}

// rememberIfUnknown keeps the revocation of what was made after the backup, and so is not in the database. It may be
// that of a machine, which would otherwise come back with a code that the backup does hold.
func rememberIfUnknown(tx *fold.Tx, uid proto.UID) {
	_, isToken := tx.Token(uid)
	_, isEnrollment := tx.Enrollment(uid)
	_, isPingSecret := tx.PingSecret(uid)
	if !isToken && !isEnrollment && !isPingSecret && !isRevokedUnknown(tx.View, uid) {
		holdRevocations(tx, proto.UID{}, []revocation{{UID: uid}})
	}
}

func isRevokedUnknown(v *fold.View, uid proto.UID) bool {
	var noProject proto.UID
	return v.Side().Get(revokedTable, slices.Concat(noProject[:], uid[:])) != nil
}

// revokeAll ends enrollments. An actor that is left without one in its project loses its leases and locks there.
func revokeAll(tx *fold.Tx, actor string, enrollments []proto.Enrollment) error {
	holders := map[proto.UID][]string{}
	for _, e := range enrollments {
		e.RevokedAt = tx.Now()
		event := proto.FederationRevoked
		if e.Lapsed {
			// Spokes and backups need no list of these, which would grow with each machine that a fleet has had.
			// A restored hub finds by itself that the machine is away.
			event = proto.FederationLapsed
		}
		if err := tx.Emit(fold.Draft{Type: event, Actor: actor, Payload: &e}); err != nil {
			return err
		}
		if e.Joined() {
			holders[e.ProjectUID] = append(holders[e.ProjectUID], e.Actor)
		}
	}
	for _, project := range slices.SortedFunc(maps.Keys(holders), proto.UID.Compare) {
		left := slices.Compact(slices.Sorted(slices.Values(holders[project])))
		left = slices.DeleteFunc(left, func(name string) bool { return !tx.IsRevokedActor(project, name) })
		dispatch.FreeLocksOf(tx, project, left)
		if err := dispatch.RemoveMachinesOf(tx, project, actor, left); err != nil {
			return err
		}
		if err := endLeases(tx, project, left, actor); err != nil {
			return err
		}
	}
	return nil
}

// revokedActors returns the actors that have had a spoke in a project, and have none now.
func revokedActors(v *fold.View, project proto.UID) (actors []string) {
	hasSpoke := map[string]bool{}
	for e := range v.Enrollments() {
		if e.ProjectUID == project && e.Joined() {
			hasSpoke[e.Actor] = hasSpoke[e.Actor] || !e.Revoked()
		}
	}
	return slices.DeleteFunc(slices.Sorted(maps.Keys(hasSpoke)), func(actor string) bool { return hasSpoke[actor] })
}

// endLeases ends the leases of revoked holders. A recovering hub does not know yet who holds what, and does this when
// it has recovered. Each release has the lowest clock, so that it loses to a later lease which is yet to arrive.
func endLeases(tx *fold.Tx, project proto.UID, holders []string, actor string) error {
	if len(holders) == 0 || tx.CheckNotArchived(project) != nil || tx.CheckUpToDate(project) != nil {
		return nil //nolint:nilerr // a project that takes no writes must not stop a revocation
	}
	for _, issue := range slices.Collect(tx.LeasedTo(project, holders)) {
		if err := tx.Emit(fold.Draft{
			Project:     project,
			Issue:       issue,
			Type:        proto.IssueLeaseReleased,
			Actor:       actor,
			Payload:     &proto.Transition{Reason: "its holder was revoked"},
			LowestClock: true,
		}); err != nil {
			return err
		}
	}
	return nil
}

// RemoveMachine takes a machine out of a project. One that joined with a machine code loses its access too.
func (n *Node) RemoveMachine(tx *fold.Tx, project proto.UID, actor string, m *fold.MachineRecord) error {
	if err := dispatch.RemoveMachine(tx, project, actor, m); err != nil || !m.Settings.Enrolled {
		return err
	}
	return revokeAll(tx, actor, slices.Collect(tx.SpokesOf(project, m.Actor)))
}
