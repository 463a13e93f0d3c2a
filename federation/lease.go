package federation

import (
	"cmp"
	"context"
	"time"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/proto"
)

// changeLease runs on the project's owner. A lease is exclusive because the owner has a single writer.
func changeLease(tx *fold.Tx, project, uid proto.UID, actor string, req proto.LeaseRequest) (*proto.Lease, error) {
	if issue, ok := tx.IssueHead(project, uid); !ok || issue.Deleted() && !req.Release {
		return nil, proto.Errorf(proto.CodeIssueNotFound, "the project's owner has no live issue %s", uid)
	}
	if err := tx.CheckUpToDate(project); err != nil {
		return nil, err
	}
	draft := fold.Draft{Project: project, Issue: uid, Actor: actor}
	switch current := tx.Lease(project, uid); {
	case !req.Release:
		lease := &proto.Lease{Holder: actor}
		if req.TTLSeconds > 0 {
			lease.ExpiresAt = tx.Now().Add(time.Duration(req.TTLSeconds) * time.Second)
		}
		draft.Type, draft.Payload = proto.IssueLeased, lease
		return lease, tx.Emit(draft)
	case current == nil:
		return nil, nil
	case current.Holder != actor && !req.Force:
		return nil, proto.Errorf(proto.CodeLeased, "the lease on issue %s is %s's", uid, current.Holder).
			WithHint("an admin on the hub can end it with `kata federation lease release --force`").
			WithData("lease", current)
	default:
		draft.Type, draft.Payload = proto.IssueLeaseReleased, &proto.Transition{}
		return nil, tx.Emit(draft)
	}
}

func (h *hub) lease(ctx context.Context, spoke proto.PublicKey, req *request) (*reply, error) {
	if err := h.storeNews(ctx, spoke, req); err != nil {
		return nil, err
	}
	out := new(reply)
	return out, h.store.Update(ctx, func(tx *fold.Tx) error {
		e, err := h.admit(tx.View, spoke, req, out)
		if err := cmp.Or(err, req.Lease.Validate()); err != nil {
			return err
		}
		if e.Grant == proto.GrantPull || req.Lease.Force {
			return proto.Errorf(proto.CodeFederatedReadOnly,
				"a spoke needs the evidence grant to hold a lease, and cannot end another's")
		}
		out.Lease, err = changeLease(tx, e.ProjectUID, req.Issue, e.Actor, req.Lease)
		return err
	})
}

// Lease takes, renews or releases an issue's lease. A spoke asks its hub, and so must be able to reach it.
func (n *Node) Lease(
	ctx context.Context, c Command, issue proto.UID, req proto.LeaseRequest,
) (proto.LeaseResponse, error) {
	out := proto.LeaseResponse{IssueUID: issue}
	s := n.syncer(c.Project)
	if s == nil {
		_, err := n.run(ctx, c, func(tx *fold.Tx, actor string) (err error) {
			if binding := tx.Binding(c.Project); !binding.Owns() && (!req.Release || binding.Role == proto.RoleSpoke) {
				return proto.Errorf(proto.CodeUnavailable,
					"federation of this project is disabled, so no lease can be granted").
					WithHint("run `kata federation enable`")
			}
			out.Lease, err = changeLease(tx, c.Project, issue, actor, req)
			return err
		})
		return out, err
	}
	// The first sync gives the hub the issue and the holder's edits. The second brings the lease to the spoke.
	if err := s.syncNow(ctx); err != nil {
		return out, err
	}
	var ask request
	if err := n.opts.Store.View(func(v *fold.View) error {
		ask = s.spoke.request(v)
		_, err := c.Authorize(v)
		return err
	}); err != nil {
		return out, err
	}
	ask.Issue, ask.Lease = issue, req
	l := n.link(s.spoke.binding.Hub, s.spoke.binding.EnrollmentUID)
	l.start = s.link.start
	defer l.close()
	answer, err := refusingReplaced(l.to(l.channel().lease()))(ctx, &ask)
	if err != nil {
		return out, err
	}
	out.Lease = answer.Lease
	return out, s.syncNow(ctx)
}
