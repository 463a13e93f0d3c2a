package federation

import (
	"cmp"
	"context"
	"time"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/proto"
)

// A lock can expire while its renewal waits, so a claim has a shorter timeout than a sync.
const claimTimeout = 5 * time.Second

// Most machines of a large fleet claim seldom, and each open connection takes the hub's memory.
const closeClaimLinkAfter = 30 * time.Second

func (h *hub) claims(ctx context.Context, spoke proto.PublicKey, req *request) (*reply, error) {
	out, ask := new(reply), proto.ClaimsRequest{Ops: req.Claims}
	invalid := ask.Validate()
	if err := h.storeNews(ctx, spoke, req); err != nil {
		return nil, err
	}
	return out, h.store.Update(ctx, func(tx *fold.Tx) error {
		e, err := h.admit(tx.View, spoke, req, out)
		if err := cmp.Or(err, invalid); err != nil {
			return err
		}
		if e.Grant == proto.GrantPull || ask.Reports() {
			return proto.Errorf(proto.CodeFederatedReadOnly,
				"spoke %s needs the evidence grant to claim an occurrence, and keeps its reports to itself", e.Name)
		}
		if h.mayBeRevoked(tx.View, &e) {
			return fold.ErrRecovering(proto.RoleHub)
		}
		answer, err := h.fleet.Apply(tx, e.ProjectUID, e.Actor, &ask)
		out.Claims = answer.Results
		return err
	})
}

// ForwardClaims passes a runner's operations from a spoke to its hub, which must be within reach.
func (n *Node) ForwardClaims(ctx context.Context, c Command, req proto.ClaimsRequest) (proto.ClaimsResponse, error) {
	var out proto.ClaimsResponse
	s := n.syncer(c.Project)
	if s == nil {
		return out, proto.Errorf(proto.CodeUnavailable, "the project's hub was changed, or the daemon is stopping")
	}
	if err := n.CheckNotCopy(c.Project); err != nil {
		return out, err
	}
	var ask request
	if err := n.opts.Store.View(func(v *fold.View) error {
		ask = s.spoke.request(v)
		ask.Claims = req.Ops
		_, err := c.Authorize(v)
		return err
	}); err != nil {
		return out, err
	}
	ctx, cancel := context.WithTimeout(ctx, claimTimeout)
	defer cancel()
	select {
	case l := <-s.claimLink:
		defer func() { s.claimLink <- l }()
		answer, err := s.sendClaims(ctx, l, &ask)
		if err == nil {
			out.Results = answer.Claims
			s.endPause()
		}
		return out, err
	case <-s.ended:
	case <-ctx.Done():
	}
	return out, proto.Errorf(proto.CodeUnavailable, "the hub at %s did not answer in time", s.link.hub.URL)
}

// sendClaims uses the connection of the syncs if that is idle, and otherwise the link's own.
func (s *syncer) sendClaims(ctx context.Context, l *link, ask *request) (*reply, error) {
	idle := s.idle.Load()
	if idle == nil || !idle.isOpen() {
		defer s.claimsIdle.Reset(closeClaimLinkAfter)
		return refusingReplaced(l.to(l.channel().claims()))(ctx, ask)
	}
	borrowing := *l
	borrowing.linkConn, borrowing.borrowed = *idle, true
	defer borrowing.close()
	answer, err := refusingReplaced(borrowing.to(l.channel().claims()))(ctx, ask)
	if err != nil {
		s.idle.CompareAndSwap(idle, nil) // it may be dead, which only its next sync finds out
	}
	if !idle.isOpen() {
		l.close() // its own connection leads to the same place, and the next claim would wait on that too
	}
	return answer, err
}

// closeClaimLink closes the connection for claims, unless it is in use. The next claim dials again.
func (s *syncer) closeClaimLink() {
	select {
	case l := <-s.claimLink:
		l.close()
		s.claimLink <- l
	default:
	}
}
