package federation

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/dispatch"
	"github.com/katacron/katacron/proto"
)

const defaultInviteLife = 24 * time.Hour

// invite makes this daemon the project's hub, and records an invite.
func (h *hub) invite(
	tx *fold.Tx, project proto.Project, actor string, address proto.HubAddress, req proto.InviteRequest,
) (proto.Invite, error) {
	code := newCode(tx, project, address)
	code.Adopt = req.Adopt
	code.Terms = proto.Terms{
		Name: req.Name, Actor: cmp.Or(req.Actor, req.Name),
		Grant: cmp.Or(req.Grant, proto.GrantEvidence), Runs: cmp.Or(req.Runs, proto.RunsAll),
	}
	e := code.enrollment()
	e.ExpiresAt = tx.Now().Add(cmp.Or(time.Duration(req.ExpiresInSeconds)*time.Second, defaultInviteLife))
	if err := recordInvite(tx, actor, &e); err != nil {
		return proto.Invite{}, err
	}
	text, err := code.encode()
	return proto.Invite{Code: text, Terms: e.Terms, Address: address.URL, ExpiresAt: e.ExpiresAt}, err
}

func recordInvite(tx *fold.Tx, actor string, e *proto.Enrollment) error {
	if err := tx.Emit(fold.Draft{Type: proto.FederationInvited, Actor: actor, Payload: e}); err != nil {
		return err
	}
	old := tx.Binding(e.ProjectUID)
	if old.Role == proto.RoleHub {
		return nil
	}
	if old.Disabled {
		dispatch.Fence(tx, e.ProjectUID, tx.Now())
	}
	return rebind(tx, actor, proto.Binding{ProjectUID: e.ProjectUID, Role: proto.RoleHub})
}

// acceptsKey reports whether a key is the enrolled spoke's, or comes with proof of an invite that is still open.
// A machine code need not be open, so that its holder can be told why it is not, or repeat a join.
func acceptsKey(e *proto.Enrollment, spoke proto.PublicKey, proof []byte, now time.Time) bool {
	if e.Joined() {
		return !e.Revoked() && e.SpokeKey == spoke
	}
	isOpen := !e.Revoked() && now.Before(e.ExpiresAt)
	return (isOpen || e.IsMachineCode()) && forInvite.verify(e.InviteKey, proof, e.UID[:], spoke[:])
}

// join uses up an invite, and answers with the terms and the event that created
// the project. The spoke that used it may ask again, having lost the reply.
func (h *hub) join(ctx context.Context, spoke proto.PublicKey, req *request) (*reply, error) {
	if err := h.storeNews(ctx, spoke, &request{Epoch: req.Epoch}); err != nil {
		return nil, err
	}
	out := new(reply)
	return out, h.store.Update(ctx, func(tx *fold.Tx) error {
		e, ok := tx.Enrollment(req.Enrollment)
		if !ok || !acceptsKey(&e, spoke, req.Proof, tx.Now()) {
			return errCodeRefused(req.Machine != nil)
		}
		out.hello, out.Terms = helloOf(tx.View, e.ProjectUID), e.Terms
		out.Epoch = h.epochOf(tx.View, e.ProjectUID)
		err := cmp.Or(
			checkEnabled(tx.View, e.ProjectUID),
			negotiate(out.hello, req.hello),
			checkAdoption(tx.View, &e, req),
		)
		if err != nil {
			return err
		}
		if !tx.HasPosition(req.Seen) {
			return proto.Errorf(proto.CodeConflict,
				"the hub has lost history that this spoke holds, and has another key than the one that vouched for it").
				WithHint("put the hub's old federation.key back; " +
					"or run `kata federation join CODE --replace --force`, " +
					"and what the hub cannot verify is quarantined")
		}
		project, _ := tx.Project(e.ProjectUID)
		creation, _ := tx.RecordAt(project.ID)
		b := newBatch(req.replyRoom, 0, true)
		b.add(creation, h.keys.tag(project.UID, creation.Hash))
		out.Events = b.events
		if e.IsMachineCode() {
			machine, err := h.enrollMachine(tx, &e, spoke, req)
			out.Enrollment, out.Terms = machine.UID, machine.Terms
			return err
		}
		// A repeated join changes nothing, except that it may name a later last event for an unfinished adoption.
		if e.Joined() && (req.AdoptThrough.IsZero() || !tx.AwaitsAdoptedEvent(e.ProjectUID, e.AdoptThrough)) {
			return nil
		}
		e.SpokeInstance, e.SpokeKey, e.JoinedAt, e.AdoptThrough = req.Instance, spoke, tx.Now(), req.AdoptThrough
		if !req.AdoptThrough.IsZero() {
			dispatch.Fence(tx, e.ProjectUID, tx.Now()) // until now, the spoke has granted its own claims
		}
		return enroll(tx, &e)
	})
}

func errCodeRefused(forMachines bool) error {
	if forMachines {
		return proto.Errorf(proto.CodeForbidden,
			"the hub does not know this machine code: it was altered, or the hub was restored from before it").
			WithHint("run `kata machine invite` on the hub for a new one")
	}
	return proto.Errorf(proto.CodeForbidden,
		"the hub refused the join code: it was used before, has expired or was revoked").
		WithHint("run `kata federation invite` on the hub for a new one")
}

// enroll records the spoke, and ends the project's other enrollments of its name or instance.
func enroll(tx *fold.Tx, e *proto.Enrollment) error {
	if e.SpokeInstance.IsZero() || e.SpokeInstance == tx.Instance() {
		return proto.Errorf(proto.CodeConflict,
			"a spoke needs an identity of its own, and this one is the hub or a copy of it")
	}
	replaced := spokesAndInvitesNamed(tx.View, e.ProjectUID, e.Name)
	replaced = slices.DeleteFunc(replaced, func(other proto.Enrollment) bool { return other.UID == e.UID })
	for other := range tx.SpokesWithInstance(e.ProjectUID, e.SpokeInstance) {
		if other.Name != e.Name {
			replaced = append(replaced, other)
		}
	}
	for _, other := range replaced {
		if other.Name != e.Name && other.SpokeKey != e.SpokeKey {
			return proto.Errorf(proto.CodeConflict,
				"instance %s is enrolled as %s with another key", e.SpokeInstance, other.Name).
				WithHint("a restored spoke rejoins with an invite of its old name")
		}
	}
	// The new enrollment comes first, so that an actor which stays keeps its leases and locks.
	if err := tx.Emit(fold.Draft{Type: proto.FederationJoined, Actor: e.Actor, Payload: e}); err != nil {
		return err
	}
	return revokeAll(tx, e.Actor, replaced)
}

// liveEnrollments returns a project's spokes, unused invites and machine codes.
func liveEnrollments(v *fold.View, project proto.UID) []proto.Enrollment {
	return slices.Collect(v.LiveEnrollments(project))
}

// spokesAndInvitesNamed returns the live ones that have exactly this name.
func spokesAndInvitesNamed(v *fold.View, project proto.UID, name string) []proto.Enrollment {
	return slices.DeleteFunc(slices.Collect(v.LiveEnrollmentsNamed(project, name)), func(e proto.Enrollment) bool {
		return e.Name != name
	})
}
