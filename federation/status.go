package federation

import (
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/proto"
)

// Status describes one project's federation as this node sees it.
func (n *Node) Status(uid proto.UID) (status proto.FederationStatus, err error) {
	n.hubMu.Lock()
	b, r := n.broker, n.responder
	n.hubMu.Unlock()
	err = n.opts.Store.View(func(v *fold.View) error {
		project, _ := v.Project(uid)
		binding := v.Binding(uid)
		status = proto.FederationStatus{ProjectUID: uid, ProjectName: project.Name, Role: binding.Role, State: proto.StateLocal}
		switch {
		case binding.Role == proto.RoleSpoke:
			c := loadCursor(v, uid)
			status.State, status.Address, status.Enrollment = proto.StateSyncing, binding.Hub.URL, binding.Terms
			status.Pending, status.PushCursor, status.PullCursor = pending(v, uid, c), c.Push, c.Pull
			if s := n.syncer(uid); s != nil {
				s.describe(&status)
			}
		case binding.Role == proto.RoleHub && b != nil:
			status.State, status.Address = proto.StateServing, n.url(b.port)
			for e := range v.Enrollments() {
				if e.ProjectUID == uid {
					status.Spokes = append(status.Spokes, proto.SpokeStatus{
						Terms: e.Terms, State: spokeState(v, &e), Instance: e.SpokeInstance, LastSeen: r.seen(e.UID),
					})
				}
			}
		}
		return nil
	})
	return status, err
}

func spokeState(v *fold.View, e *proto.Enrollment) proto.SpokeState {
	switch {
	case e.Revoked():
		return proto.SpokeRevoked
	case e.Joined():
		return proto.SpokeJoined
	case v.Now().Before(e.ExpiresAt):
		return proto.SpokeInvited
	default:
		return proto.SpokeExpired
	}
}
