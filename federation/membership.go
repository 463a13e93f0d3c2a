package federation

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"net"
	"os"
	"strings"
	"time"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/proto"
)

// Invite makes this node the project's hub, and returns a code that one spoke can join with.
func (n *Node) Invite(ctx context.Context, c Command, req proto.InviteRequest) (invite proto.Invite, err error) {
	warning, err := n.inviteWith(ctx, c, req.Validate(),
		func(tx *fold.Tx, project proto.Project, actor string, address proto.HubAddress) (err error) {
			invite, err = n.hub.invite(tx, project, actor, address, req)
			n.spellings.add(invite.Actor)
			return err
		})
	invite.Warning = warning
	return invite, err
}

// inviteWith starts serving spokes and runs record, unless the request is invalid or no spoke could join.
// Its warning is about the address that a code gives.
func (n *Node) inviteWith(
	ctx context.Context, c Command, invalid error,
	record func(tx *fold.Tx, project proto.Project, actor string, address proto.HubAddress) error,
) (warning string, err error) {
	embedded, advertised := n.opts.Fabric.URL == "", cmp.Or(n.opts.Advertise, n.opts.Listen)
	host, _, _ := net.SplitHostPort(advertised)
	ip := net.ParseIP(host)
	if embedded && (host == "" || ip.IsUnspecified()) {
		return "", proto.Errorf(proto.CodeValidation, "a spoke cannot dial the wildcard address %s", advertised).
			WithHint("start the daemon with --nats-advertise HOST:PORT, " +
				"the address at which spokes reach its --nats-listen")
	}
	check := func(v *fold.View) error {
		if v.Binding(c.Project).Hub.URL != "" {
			return proto.Errorf(proto.CodeFederatedReadOnly,
				"this daemon holds a spoke's copy of the project, and only its hub can invite").
				WithHint("run this command on the hub; if that is gone for good, " +
					"`kata federation leave` and then `kata federation enable` make this copy the owner")
		}
		return cmp.Or(v.CheckNotReplaced(c.Project), invalid)
	}
	if err := n.opts.Store.View(check); err != nil {
		return "", err
	}
	address, err := n.serve()
	if err != nil {
		return "", err
	}
	err = n.opts.Store.Update(ctx, func(tx *fold.Tx) error {
		actor, err := c.Authorize(tx.View)
		if err := cmp.Or(err, check(tx.View)); err != nil {
			return err
		}
		project, _ := tx.Project(c.Project)
		return record(tx, project, actor, address)
	})
	if embedded && (ip.IsLoopback() || host == "localhost") {
		port := address.URL[strings.LastIndexByte(address.URL, ':')+1:]
		const format = "%s is a loopback address, which only spokes on this machine can reach; " +
			"for others, start the daemon with --nats-listen 0.0.0.0:%s --nats-advertise HOST:%[2]s"
		warning = fmt.Sprintf(format, host, port)
	} else if n.opts.Fabric.hasQuery() {
		warning = "the code leaves out the query of --nats-url, which may be a secret; " +
			"if the server needs it, start the spoke with a --nats-url of its own"
	}
	return warning, err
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
	wish, err := wishOf(code, req)
	if err != nil {
		return proto.FederationStatus{}, err
	}
	if req.DryRun {
		status, err := n.Status(code.Project)
		return status, cmp.Or(err, n.tryCode(ctx, code))
	}
	leavesSpokeAsItIs := code.ForMachines && !req.Replace
	if req.IfMoved && !leavesSpokeAsItIs {
		err := n.opts.Store.View(func(v *fold.View) error { leavesSpokeAsItIs = !saysHubMoved(v, code); return nil })
		if err != nil {
			return proto.FederationStatus{}, err
		}
	}
	if leavesSpokeAsItIs {
		status, err := n.Status(code.Project)
		if err != nil || status.Role == proto.RoleSpoke {
			status.AlreadyJoined = true
			if status.NotEnrolled && !req.NoWait {
				err = errNotEnrolled()
			}
			return status, err
		}
	}
	key := public(n.hub.keys.signing)
	l := n.link(code.Hub, code.Enrollment)
	l.proof, l.forMachines = code.proof(key), code.ForMachines
	params := joinParams{
		key: key, code: code, machine: wish, replace: req.Replace, force: req.Force, authorize: authorize,
	}
	err = join(ctx, n.opts.Store, params, l.to(l.channel().join()))
	l.close()
	n.lastJoin.Store(&joinAttempt{ended: time.Now(), err: err, followsMove: req.IfMoved})
	if err == nil && code.ForMachines {
		n.stopSyncer(code.Project) // the binding may be the same, and its last refusal is out of date
	}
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

type joinAttempt struct {
	ended time.Time
	err   error
	// followsMove says that `kata up` made it in the background, so no caller has shown a refusal to anyone.
	followsMove bool
}

// JoinFailure returns why a hub that this node is to join could not be reached, or why one that has moved refused it,
// or "". Each lasts for longer than `kata up` pauses before its next attempt.
func (n *Node) JoinFailure() string {
	last := n.lastJoin.Load()
	if last == nil || last.err == nil {
		return ""
	}
	switch failure, age := proto.AsError(last.err), time.Since(last.ended); {
	case failure.Code == proto.CodeUnavailable && age < 30*time.Second:
		return failure.Message
	case failure.Code != proto.CodeUnavailable && last.followsMove && age < 90*time.Second:
		return strings.TrimSuffix(failure.Message+"; "+failure.Hint, "; ")
	default:
		return ""
	}
}

// tryCode returns why a machine code would not let a new machine in, and changes nothing.
func (n *Node) tryCode(ctx context.Context, code *joinCode) error {
	if !code.ForMachines {
		return proto.Errorf(proto.CodeValidation, "dry_run: applies to a machine code only")
	}
	l := n.link(code.Hub, code.Enrollment)
	defer l.close()
	l.proof, l.forMachines = code.proof(public(l.key)), true
	req := &request{Enrollment: code.Enrollment, Nonce: rand.Text(), Proof: l.proof}
	req.Machine = &machineWish{DryRun: true}
	err := n.opts.Store.View(func(v *fold.View) error { req.hello = helloOf(v, code.Project); return nil })
	if err == nil {
		_, err = l.to(l.channel().join())(ctx, req)
	}
	return err
}

// wishOf returns nil for a code that is no machine code.
func wishOf(code *joinCode, req proto.JoinRequest) (*machineWish, error) {
	switch {
	case code.ForMachines && req.Name == "":
		host, _ := os.Hostname() // the hub has a name for a host without one
		return &machineWish{Name: cleanName(host), AnyName: true}, nil
	case code.ForMachines && req.AnyName:
		return &machineWish{Name: cleanName(req.Name), AnyName: true}, nil
	case code.ForMachines:
		return &machineWish{Name: req.Name}, proto.CheckMachineName("name", req.Name)
	case req.Name == "" || req.AnyName || req.Name == code.Terms.Name:
		return nil, nil
	default:
		return nil, proto.Errorf(proto.CodeValidation,
			"name: this code is for the spoke %.80q, and gives no other name", code.Terms.Name).
			WithHint("leave out --name, or get a code from `kata machine invite`")
	}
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
