package federation

import (
	"cmp"
	"fmt"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/dispatch"
	"github.com/katacron/katacron/proto"
)

// Status describes one project's federation as this node sees it.
func (n *Node) Status(uid proto.UID) (proto.FederationStatus, error) {
	return n.status(uid, func(v *fold.View, _ *responder) (all []*proto.Enrollment) {
		for e := range v.Enrollments() {
			if e.ProjectUID == uid && !e.IsMachineCode() {
				all = append(all, &e)
			}
		}
		return all
	})
}

// LiveStatus is Status without unused invites and revoked spokes, and costs nothing for those.
func (n *Node) LiveStatus(uid proto.UID) (proto.FederationStatus, error) {
	return n.status(uid, func(_ *fold.View, r *responder) []*proto.Enrollment { return r.directory.inProject(uid) })
}

// PartialStatus is Status for a reader that shows a few spokes at a time, since each costs a count of its lag. choose
// is given every enrollment that is not revoked, in a slice of its own, and returns those to describe.
func (n *Node) PartialStatus(
	uid proto.UID, choose func(*fold.View, []*proto.Enrollment) []*proto.Enrollment,
) (proto.FederationStatus, error) {
	return n.status(uid, func(v *fold.View, r *responder) []*proto.Enrollment {
		live := r.directory.inProject(uid)
		for e := range v.UnusedEnrollments(uid) {
			if !e.IsMachineCode() {
				live = append(live, &e)
			}
		}
		return choose(v, live)
	})
}

func (n *Node) status(
	uid proto.UID, listed func(*fold.View, *responder) []*proto.Enrollment,
) (status proto.FederationStatus, err error) {
	n.hubMu.Lock()
	r, address := n.responder, n.presentAddress().URL
	n.hubMu.Unlock()
	err = n.opts.Store.View(func(v *fold.View) error {
		project, _ := v.Project(uid)
		binding := v.Binding(uid)
		status = proto.FederationStatus{
			ProjectUID:  uid,
			ProjectName: project.Name,
			Role:        binding.Role,
			State:       proto.StateLocal,
			Quarantined: v.CountQuarantined(uid),
		}
		switch {
		case binding.Role == proto.RoleSpoke:
			n.describeSpoke(v, binding, &status)
		case binding.Role == proto.RoleHub && r != nil:
			status.State, status.Address = proto.StateServing, address
			backlogs := v.Backlogs(uid, maxScan)
			for _, e := range listed(v, r) {
				status.Spokes = append(status.Spokes, r.describe(v, e, backlogs))
			}
		}
		if binding.Disabled {
			status.State = proto.StateDisabled
		}
		if err := v.CheckUpToDate(uid); err != nil {
			status.State, status.LastError = proto.HoldingState(err), cmp.Or(status.LastError, err.Error())
		}
		return nil
	})
	// This is done outside the transaction, because the NATS client holds its lock while it writes.
	if status.State == proto.StateServing {
		r.describeConnection(&status)
	}
	return status, err
}

func (r *responder) describeConnection(status *proto.FederationStatus) {
	switch connected, err := r.conn.trouble(); {
	case !connected:
		status.State = proto.StateOffline
		status.LastError = fmt.Sprintf("the hub is not connected to NATS at %s: %v", status.Address, err)
	case err != nil:
		status.State, status.LastError = proto.StateRefused, err.Error()
	}
}

// ServingFailure returns why NATS keeps this node from serving its spokes, or "".
func (n *Node) ServingFailure() string {
	r := n.serving.Load()
	if r == nil {
		return ""
	}
	if _, err := r.conn.trouble(); err != nil {
		return err.Error()
	}
	return ""
}

// HubAddressOf returns where a spoke looks for its hub: at the members that it has learned of, or else where its code
// said.
func HubAddressOf(v *fold.View, binding proto.Binding) string {
	if learned := loadFollowed(v, binding.ProjectUID).Addresses; len(learned) > 0 {
		return embeddedURL(learned)
	}
	return binding.Hub.URL
}

func (n *Node) describeSpoke(v *fold.View, binding proto.Binding, status *proto.FederationStatus) {
	c := loadCursor(v, binding.ProjectUID)
	status.State, status.Address, status.Enrollment = proto.StateSyncing, HubAddressOf(v, binding), binding.Terms
	status.Pending, status.PushCursor, status.PullCursor = pending(v, binding.ProjectUID, c), c.Push, c.Pull
	status.BaselineThrough, status.HubRestoredAt = c.BaselineThrough, c.HubRestoredAt
	if c.Pull == 0 || c.BaselineThrough != 0 {
		status.State = proto.StateBaseline
	}
	if s := n.syncer(binding.ProjectUID); s != nil {
		s.describe(status)
	}
}

func (r *responder) describe(v *fold.View, e *proto.Enrollment, backlogs *fold.Backlogs) proto.SpokeStatus {
	contact := r.contacts.of(v, e.UID)
	s := proto.SpokeStatus{
		Terms:    e.Terms,
		State:    spokeState(v, e),
		Instance: e.SpokeInstance,
		Contact:  contact.Contact,
	}
	if !e.Joined() || e.Revoked() {
		return s
	}
	s.Connected = r.presence(v, e, &contact).State == dispatch.Connected
	s.Quarantined = v.CountQuarantinedOf(e.ProjectUID, e.Name)
	s.Lag = backlogs.Count(audienceOf(e.Terms, true), contact.held)
	return s
}

func spokeState(v *fold.View, e *proto.Enrollment) proto.SpokeState {
	switch {
	case e.Revoked():
		return proto.SpokeRevoked
	case v.AwaitsAdoptedEvent(e.ProjectUID, e.AdoptThrough):
		return proto.SpokeAdopting
	case e.Joined():
		return proto.SpokeJoined
	case v.Now().Before(e.ExpiresAt):
		return proto.SpokeInvited
	default:
		return proto.SpokeExpired
	}
}
