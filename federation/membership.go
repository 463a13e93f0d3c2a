package federation

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"strings"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/proto"
)

// Invite makes this node the project's hub, and returns a code that one spoke can join with.
func (n *Node) Invite(ctx context.Context, c Command, req proto.InviteRequest) (invite proto.Invite, err error) {
	embedded, advertised := n.opts.Fabric.URL == "", cmp.Or(n.opts.Advertise, n.opts.Listen)
	host, _, _ := net.SplitHostPort(advertised)
	ip := net.ParseIP(host)
	if embedded && (host == "" || ip.IsUnspecified()) {
		return invite, proto.Errorf(proto.CodeValidation, "a spoke cannot dial the wildcard address %s", advertised).
			WithHint("start the daemon with --nats-advertise HOST:PORT, " +
				"the address at which spokes reach its --nats-listen")
	}
	check := func(v *fold.View) error {
		if v.Binding(c.Project).Hub.URL != "" {
			return proto.Errorf(proto.CodeFederatedReadOnly,
				"this daemon holds a spoke's copy of the project, and only its hub can invite").
				WithHint("to make this copy the owner, run `kata federation leave` and then `kata federation enable`")
		}
		return cmp.Or(v.CheckNotReplaced(c.Project), req.Validate())
	}
	if err := n.opts.Store.View(check); err != nil {
		return invite, err
	}
	address, err := n.serve()
	if err != nil {
		return invite, err
	}
	err = n.opts.Store.Update(ctx, func(tx *fold.Tx) error {
		actor, err := c.Authorize(tx.View)
		if err := cmp.Or(err, check(tx.View)); err != nil {
			return err
		}
		project, _ := tx.Project(c.Project)
		invite, err = n.hub.invite(tx, project, actor, address, req)
		return err
	})
	if embedded && (ip.IsLoopback() || host == "localhost") {
		port := address.URL[strings.LastIndexByte(address.URL, ':')+1:]
		const warning = "%s is a loopback address, which only spokes on this machine can reach; " +
			"for others, start the daemon with --nats-listen 0.0.0.0:%s --nats-advertise HOST:%[2]s"
		invite.Warning = fmt.Sprintf(warning, host, port)
	} else if n.opts.Fabric.hasQuery() {
		invite.Warning = "the code leaves out the query of --nats-url, which may be a secret; " +
			"if the server needs it, start the spoke with a --nats-url of its own"
	}
	return invite, err
}

// Join makes this node a spoke of the project in the code, and takes its
// baseline. If that is cut short, the node stays a spoke and resumes by itself.
// authorize runs in the transaction that makes it one.
func (n *Node) Join(
	ctx context.Context, req proto.JoinRequest, authorize func(*fold.View) error,
) (proto.FederationStatus, error) {
	code, err := parseCode(req.Code)
	if err := cmp.Or(n.opts.Store.View(authorize), err); err != nil {
		return proto.FederationStatus{}, err
	}
	key := public(n.hub.keys.signing)
	l := n.link(code.Hub, code.Enrollment)
	l.proof = code.proof(key)
	params := joinParams{key: key, code: code, replace: req.Replace, force: req.Force, authorize: authorize}
	err = join(ctx, n.opts.Store, params, l.to(l.channel().join()))
	l.close()
	if err := cmp.Or(err, n.updateSyncer(code.Project)); err != nil {
		return proto.FederationStatus{}, err
	}
	if req.NoWait {
		return n.Status(code.Project)
	}
	status, err := n.Sync(ctx, code.Project)
	if proto.HoldingState(err) == proto.StateRecovering {
		return n.Status(code.Project) // the hub may be waiting for the next spoke to join
	}
	return status, err
}

// Sync pushes and pulls a spoke's project until nothing is left, or says why it cannot.
func (n *Node) Sync(ctx context.Context, project proto.UID) (proto.FederationStatus, error) {
	s := n.syncer(project)
	if s == nil {
		return proto.FederationStatus{}, proto.Errorf(proto.CodeConflict,
			"this daemon is not an enabled spoke of the project, so it has no hub to sync with").
			WithHint("`kata federation status` shows its role")
	}
	if err := s.syncNow(ctx); err != nil {
		return proto.FederationStatus{}, err
	}
	return n.Status(project)
}
