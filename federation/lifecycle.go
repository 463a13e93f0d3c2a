package federation

import (
	"context"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/dispatch"
	"github.com/katacron/katacron/proto"
)

// Command names the project that an operator acts on.
type Command struct {
	Project proto.UID
	// Authorize runs in the command's transaction, and returns the operator's name.
	Authorize func(*fold.View) (string, error)
}

// run commits a command, and brings the project's syncer in line with its binding.
func (n *Node) run(
	ctx context.Context, c Command, command func(tx *fold.Tx, actor string) error,
) (proto.FederationStatus, error) {
	if err := n.opts.Store.Update(ctx, func(tx *fold.Tx) error {
		actor, err := c.Authorize(tx.View)
		if err != nil {
			return err
		}
		return command(tx, actor)
	}); err != nil {
		return proto.FederationStatus{}, err
	}
	if err := n.updateSyncer(c.Project); err != nil {
		return proto.FederationStatus{}, err
	}
	return n.Status(c.Project)
}

func rebind(tx *fold.Tx, actor string, binding proto.Binding) error {
	if binding == tx.Binding(binding.ProjectUID) {
		return nil
	}
	return tx.Emit(fold.Draft{Type: proto.FederationBound, Actor: actor, Payload: &binding})
}

func errRole(binding proto.Binding, verb string) error {
	return proto.Errorf(proto.CodeConflict,
		"this daemon's role in the project is %s, so there is nothing to %s", binding.Role, verb)
}

// Revoke ends the enrollment and the unused invites of a name, and closes its connections.
func (n *Node) Revoke(ctx context.Context, c Command, name string) (proto.FederationStatus, error) {
	return n.run(ctx, c, func(tx *fold.Tx, actor string) error {
		// The other copy would learn of the revocation from the list beside the backups.
		if err := tx.CheckNotReplaced(c.Project); err != nil {
			return err
		}
		named := spokesAndInvitesNamed(tx.View, c.Project, name)
		if len(named) == 0 {
			return proto.Errorf(proto.CodeNotFound,
				"this daemon has no live spoke or invite named %.80q in the project", name).
				WithHint("`kata federation status` on the hub lists them")
		}
		return revokeAll(tx, actor, named)
	})
}

// Enable switches a project's federation on. Enabling a copy that has left its hub makes this daemon deliver it.
// Enabling a hub that was replaced needs force. If the daemon delivers again through this, beforeDelivery runs in the
// same commit.
func (n *Node) Enable(
	ctx context.Context, c Command, force bool, beforeDelivery func(tx *fold.Tx, actor string) error,
) (proto.FederationStatus, error) {
	return n.run(ctx, c, func(tx *fold.Tx, actor string) error {
		replaced := tx.CheckNotReplaced(c.Project)
		if replaced != nil {
			if !force {
				refusal := proto.AsError(replaced)
				refusal.Code = proto.CodeConflict
				return refusal
			}
			if err := n.hub.overrule(tx, c.Project); err != nil {
				return err
			}
		}
		binding := tx.Binding(c.Project)
		deliversAgain := binding.Role != proto.RoleSpoke && (binding.Disabled || replaced != nil)
		if binding.Role == proto.RoleLocal && binding.Disabled {
			dispatch.Fence(tx, c.Project, tx.Now()) // the old hub may have granted what was due until now
		}
		binding.Disabled = false
		if binding.Role == proto.RoleLocal {
			// From here on the project has a history of its own, and cannot rejoin its hub.
			binding = proto.Binding{ProjectUID: c.Project, Role: proto.RoleLocal}
		}
		if err := rebind(tx, actor, binding); err != nil || !deliversAgain {
			return err
		}
		return beforeDelivery(tx, actor)
	})
}

// Disable switches a project's federation off. A hub that is off neither answers nor delivers; a spoke that is off
// keeps its work for later.
func (n *Node) Disable(ctx context.Context, c Command) (proto.FederationStatus, error) {
	return n.run(ctx, c, func(tx *fold.Tx, actor string) error {
		binding := tx.Binding(c.Project)
		if binding.Role == proto.RoleLocal {
			return errRole(binding, "disable")
		}
		binding.Disabled = true
		return rebind(tx, actor, binding)
	})
}

// Leave makes a project local, keeping its data. A hub revokes its spokes. A
// spoke's copy stays disabled, so that it does not deliver beside its old hub,
// and keeps its actor, so that it can join again with what it writes meanwhile.
func (n *Node) Leave(ctx context.Context, c Command) (proto.FederationStatus, error) {
	return n.run(ctx, c, func(tx *fold.Tx, actor string) error {
		old := tx.Binding(c.Project)
		if old.Role == proto.RoleLocal {
			return errRole(old, "leave")
		}
		if err := tx.CheckNotReplaced(c.Project); err != nil {
			return err
		}
		if err := revokeAll(tx, actor, liveEnrollments(tx.View, c.Project)); err != nil {
			return err
		}
		left := old
		left.Role, left.Disabled = proto.RoleLocal, old.Role == proto.RoleSpoke
		return rebind(tx, actor, left)
	})
}

// Reset drops a spoke's copy of a project, which it then takes anew from the hub.
func (n *Node) Reset(ctx context.Context, c Command, force bool) (proto.FederationStatus, error) {
	// The hub may have been restored, and lost events that it had acknowledged. Only a sync can rule that out.
	var unsynced error
	if !force {
		_, unsynced = n.Sync(ctx, c.Project)
	}
	status, err := n.run(ctx, c, func(tx *fold.Tx, actor string) error {
		if binding := tx.Binding(c.Project); binding.Role != proto.RoleSpoke {
			return errRole(binding, "reset")
		}
		if unpushed := pending(tx.View, c.Project, loadCursor(tx.View, c.Project)); unpushed > 0 && !force {
			return proto.Errorf(proto.CodeConflict,
				"a reset would drop %d events that the hub has not acknowledged", unpushed).
				WithHint("run `kata federation sync` first, or reset with --force to drop them")
		}
		if unsynced != nil {
			return proto.Errorf(proto.CodeConflict,
				"a reset needs a sync first, to be sure that the hub holds all that this copy does: %v", unsynced).
				WithHint("reset with --force to drop the copy regardless")
		}
		if err := tx.Reset(c.Project, actor); err != nil {
			return err
		}
		cursor{}.save(tx, c.Project)
		return nil
	})
	if s := n.syncer(c.Project); s != nil {
		wakeUp(s.link.wake)
	}
	return status, err
}
