// Package federation shares projects between a hub and its spokes over NATS.
//
// NATS only carries messages; the logs on both sides are the only record. Each
// exchange is one signed request and its signed reply, starts by comparing
// features, and is acknowledged after commit. Events travel as their original
// bytes, and reach the projections through the same fold as local ones.
package federation

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"strconv"
	"sync"

	"github.com/hashicorp/go-hclog"

	"github.com/katacron/katacron/eventlog"
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/proto"
)

// Options says how a Node runs.
type Options struct {
	Store  *fold.Store
	Secret Secret
	Logger hclog.Logger
	// Listen is the HOST:PORT of the embedded broker, which starts once the node
	// is a hub. Port 0 takes a free port, and keeps it for later starts.
	Listen string
	// Advertise is the HOST:PORT that join codes give, if it is not Listen.
	Advertise string
}

// Node is one daemon's part in federation: hub of some projects, spoke of others.
type Node struct {
	opts   Options
	hub    *hub
	host   string
	port   int
	ctx    context.Context // ends with Close
	cancel context.CancelFunc
	tasks  sync.WaitGroup

	// hubMu may be held across a write; spokesMu, which the writer takes, may not.
	hubMu     sync.Mutex
	broker    *broker
	responder *responder

	spokesMu sync.Mutex
	syncers  map[proto.UID]*syncer
	unwatch  func()
}

var (
	brokerTable = eventlog.Table{Name: "federation.broker"}
	portKey     = []byte("port")
)

// Start takes up every role that the store records.
func Start(opts Options) (*Node, error) {
	opts.Logger = cmp.Or(opts.Logger, hclog.NewNullLogger())
	n := &Node{opts: opts, hub: &hub{store: opts.Store, keys: opts.Secret.keys()}, syncers: map[proto.UID]*syncer{}}
	var err error
	if n.host, n.port, err = splitAddress("--nats-listen", opts.Listen); err != nil {
		return nil, err
	}
	if _, _, err := splitAddress("--nats-advertise", cmp.Or(opts.Advertise, opts.Listen)); err != nil {
		return nil, err
	}
	n.ctx, n.cancel = context.WithCancel(context.Background())
	n.unwatch = opts.Store.Watch(n.note)
	isHub := false
	if err = opts.Store.View(func(v *fold.View) error {
		for binding := range v.Bindings() {
			isHub = isHub || binding.Role == proto.RoleHub
			n.follow(binding)
		}
		return nil
	}); err == nil && isHub {
		_, err = n.serve()
	}
	if err != nil {
		n.Close()
		return nil, err
	}
	return n, nil
}

func splitAddress(flag, address string) (string, int, error) {
	host, portText, err := net.SplitHostPort(address)
	port, portErr := strconv.ParseUint(portText, 10, 16)
	if err != nil || portErr != nil {
		return "", 0, proto.Errorf(proto.CodeValidation, "%s: %q must be HOST:PORT", flag, address)
	}
	return host, int(port), nil
}

// Close stops serving and syncing. Unpushed events stay in the log.
func (n *Node) Close() {
	n.unwatch()
	n.hubMu.Lock()
	defer n.hubMu.Unlock()
	n.spokesMu.Lock()
	n.cancel()
	n.spokesMu.Unlock()
	n.tasks.Wait()
	if n.broker != nil {
		n.broker.stop()
	}
}

// serve starts the broker if it is not running, and returns its port.
func (n *Node) serve() (int, error) {
	n.hubMu.Lock()
	defer n.hubMu.Unlock()
	if err := n.ctx.Err(); err != nil {
		return 0, err
	}
	if n.broker != nil {
		return n.broker.port, nil
	}
	port := n.port
	if port == 0 {
		if err := n.opts.Store.View(func(v *fold.View) error {
			port, _ = strconv.Atoi(string(v.Log().Get(brokerTable, portKey)))
			return nil
		}); err != nil {
			return 0, err
		}
	}
	b, err := startBroker(n.hub, n.host, port, n.opts.Logger.Named("nats"))
	if err != nil {
		return 0, err
	}
	r := newResponder(n.hub, b.conn, n.opts.Logger)
	if err = r.subscribe(n.ctx); err == nil && port == 0 {
		err = n.opts.Store.Update(n.ctx, func(tx *fold.Tx) error {
			tx.Log().Put(brokerTable, portKey, []byte(strconv.Itoa(b.port)))
			return nil
		})
	}
	if err != nil {
		b.stop()
		return 0, err
	}
	n.broker, n.responder = b, r
	n.tasks.Go(func() { r.run(n.ctx) })
	n.opts.Logger.Info("serving spokes", "address", b.server.Addr())
	return b.port, nil
}

func (n *Node) link(hub proto.HubAddress, enrollment proto.UID) link {
	return link{key: n.hub.keys.signing, hub: hub, enrollment: enrollment, logger: n.opts.Logger, wake: make(chan struct{}, 1)}
}

// follow keeps a spoke's project in sync under its binding, in place of any earlier one.
func (n *Node) follow(binding proto.Binding) {
	n.spokesMu.Lock()
	defer n.spokesMu.Unlock()
	if old := n.syncers[binding.ProjectUID]; old != nil {
		old.stop()
		delete(n.syncers, binding.ProjectUID)
	}
	if binding.Role != proto.RoleSpoke || n.ctx.Err() != nil {
		return
	}
	ctx, stop := context.WithCancel(n.ctx)
	s := &syncer{
		spoke: spoke{store: n.opts.Store, binding: binding}, link: n.link(binding.Hub, binding.EnrollmentUID),
		stop: stop, ended: ctx.Done(), asked: make(chan chan error),
	}
	s.link.logger = s.link.logger.With("project", binding.ProjectUID)
	n.syncers[binding.ProjectUID] = s
	n.tasks.Go(func() { s.run(ctx) })
}

func (n *Node) syncer(project proto.UID) *syncer {
	n.spokesMu.Lock()
	defer n.spokesMu.Unlock()
	return n.syncers[project]
}

func (n *Node) note(change fold.Change) {
	if change.Origin != n.opts.Store.Instance() {
		return
	}
	if s := n.syncer(change.Project); s != nil {
		nudge(s.link.wake)
	}
}

// InviteOptions is an invitation, and who gives it.
type InviteOptions struct {
	Project proto.UID
	Request proto.InviteRequest
	// Authorize runs in the invite's transaction, and returns the inviter's name.
	Authorize func(*fold.View) (string, error)
}

// Invite makes this node the project's hub, and returns a code that one spoke can join with.
func (n *Node) Invite(ctx context.Context, opts InviteOptions) (invite proto.Invite, err error) {
	host, _, _ := net.SplitHostPort(cmp.Or(n.opts.Advertise, n.opts.Listen))
	ip := net.ParseIP(host)
	if host == "" || ip.IsUnspecified() {
		return invite, proto.Errorf(proto.CodeValidation, "a spoke cannot dial the wildcard address %s", cmp.Or(n.opts.Advertise, n.opts.Listen)).
			WithHint("start the daemon with --nats-advertise HOST:PORT, the address at which spokes reach its --nats-listen")
	}
	check := func(v *fold.View) error {
		if v.Binding(opts.Project).Role == proto.RoleSpoke {
			return proto.Errorf(proto.CodeFederatedReadOnly, "this daemon is a spoke of the project, and only its hub can invite")
		}
		return opts.Request.Validate()
	}
	if err := n.opts.Store.View(check); err != nil {
		return invite, err
	}
	port, err := n.serve()
	if err != nil {
		return invite, err
	}
	err = n.opts.Store.Update(ctx, func(tx *fold.Tx) error {
		actor, err := opts.Authorize(tx.View)
		if err := cmp.Or(err, check(tx.View)); err != nil {
			return err
		}
		project, _ := tx.Project(opts.Project)
		invite, err = n.hub.invite(tx, project, actor, n.url(port), opts.Request)
		return err
	})
	if ip.IsLoopback() || host == "localhost" {
		invite.Warning = fmt.Sprintf("%s is a loopback address, which only spokes on this machine can reach; for others, start the daemon with --nats-listen 0.0.0.0:%d --nats-advertise HOST:%[2]d", host, port)
	}
	return invite, err
}

func (n *Node) url(port int) string {
	return "tls://" + cmp.Or(n.opts.Advertise, net.JoinHostPort(n.host, strconv.Itoa(port)))
}

// Join makes this node a spoke of the project in the code, and takes its
// baseline. If that is cut short, the node stays a spoke and resumes by itself.
func (n *Node) Join(ctx context.Context, req proto.JoinRequest) (proto.FederationStatus, error) {
	code, err := parseCode(req.Code)
	if err != nil {
		return proto.FederationStatus{}, err
	}
	key := public(n.hub.keys.signing)
	l := n.link(code.Hub, code.Enrollment)
	l.proof = code.proof(key)
	err = join(ctx, n.opts.Store, key, code, req.Replace, l.to(l.channel().join()))
	l.close()
	// The binding is read back even if ctx ended, since its commit may have gone through.
	if viewErr := n.opts.Store.View(func(v *fold.View) error {
		binding := v.Binding(code.Project)
		if s := n.syncer(code.Project); s == nil || s.spoke.binding != binding {
			n.follow(binding)
		}
		return nil
	}); err != nil || viewErr != nil {
		return proto.FederationStatus{}, cmp.Or(err, viewErr)
	}
	return n.Sync(ctx, code.Project)
}

// Sync pushes and pulls a spoke's project until nothing is left, or says why it cannot.
func (n *Node) Sync(ctx context.Context, project proto.UID) (proto.FederationStatus, error) {
	s := n.syncer(project)
	if s == nil {
		return proto.FederationStatus{}, proto.Errorf(proto.CodeConflict, "this daemon is not a spoke of the project, so it has no hub to sync with").
			WithHint("run `kata federation sync` on a spoke")
	}
	if err := s.now(ctx); err != nil {
		return proto.FederationStatus{}, err
	}
	return n.Status(project)
}
