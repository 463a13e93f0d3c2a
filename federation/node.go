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
	"net"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/dispatch"
	"github.com/katacron/katacron/proto"
)

// Options says how a Node runs.
type Options struct {
	Store  *fold.Store
	Secret Secret
	Logger hclog.Logger
	// Listen is the HOST:PORT of the embedded broker, which starts once the node
	// is a hub. Port 0 takes that of its latest invite, or else a free one.
	Listen string
	// Advertise is the HOST:PORT that join codes give, if it is not Listen.
	Advertise string
	// MaxConnections bounds the spokes' connections to the embedded broker. Zero leaves NATS's own limit.
	MaxConnections int
	Fabric         Fabric
	// RecoveryWait is how long a restored daemon waits for a silent peer. Zero is DefaultRecoveryWait.
	RecoveryWait time.Duration
	// Now times how long a spoke's start has been silent, and must be monotonic. The default is time.Now.
	Now func() time.Time
	// Version is what a spoke tells its hub.
	Version string
	// Troubles, if set, returns the causes of this daemon's own alerts, which a spoke tells its hub too.
	Troubles func() []proto.AlertCause
	// Runners is the daemon's own, which take turns with those of its spokes.
	Runners *dispatch.Runners
	// Output may be nil.
	Output OutputCarrier
	// Cluster is set if the node runs on a cluster's leader. Its members then bring the spokes to Listen.
	Cluster Cluster
}

// Node is one daemon's part in federation: hub of some projects, spoke of others.
type Node struct {
	opts   Options
	hub    *hub
	dialer *dialer
	host   string
	port   int
	ctx    context.Context // ends with Close
	cancel context.CancelFunc
	tasks  sync.WaitGroup

	// startID is this daemon's own, and starts holds those of its spokes.
	startID   proto.UID
	starts    *starts
	spellings actorSpellings
	// lastJoin is the latest attempt to join a hub, or nil.
	lastJoin atomic.Pointer[joinAttempt]

	// hubMu and updateMu may be held across a transaction; spokesMu, which the writer takes, may not.
	updateMu  sync.Mutex
	hubMu     sync.Mutex
	broker    *broker
	responder *responder
	address   proto.HubAddress
	// serving holds responder too, for callers that must not wait for hubMu.
	serving atomic.Pointer[responder]

	spokesMu sync.Mutex
	syncers  map[proto.UID]*syncer
	unwatch  func()
}

// Start takes up every role that the store records.
func Start(opts Options) (*Node, error) {
	opts.Logger = cmp.Or(opts.Logger, hclog.NewNullLogger())
	if opts.Now == nil {
		opts.Now = time.Now
	}
	n := &Node{
		startID: proto.NewUID(time.Now()),
		starts:  newStarts(opts.Now),
		opts:    opts,
		hub:     newHub(opts.Store, opts.Secret.keys(), opts.Logger, cmp.Or(opts.RecoveryWait, DefaultRecoveryWait)),
		syncers: map[proto.UID]*syncer{},
	}
	n.hub.fleet = dispatch.Fleet{Presences: n, Runners: opts.Runners}
	n.hub.output = opts.Output
	var err error
	if n.host, n.port, err = splitAddress("--nats-listen", opts.Listen); err != nil {
		return nil, err
	}
	if _, _, err := splitAddress("--nats-advertise", cmp.Or(opts.Advertise, opts.Listen)); err != nil {
		return nil, err
	}
	if err := opts.Fabric.validate(); err != nil {
		return nil, err
	}
	n.ctx, n.cancel = context.WithCancel(context.Background())
	n.dialer = &dialer{ctx: n.ctx, fabric: opts.Fabric}
	n.unwatch = opts.Store.Watch(n.noteChange)
	var bindings []proto.Binding
	err = cmp.Or(
		n.hub.startRecovery(n.ctx),
		opts.Store.View(func(v *fold.View) error {
			bindings = slices.Collect(v.Bindings())
			n.spellings.load(v)
			return nil
		}),
	)
	for _, binding := range bindings {
		if err == nil && binding.Role == proto.RoleHub {
			_, err = n.serve()
		} else if err == nil {
			err = n.updateSyncer(binding.ProjectUID)
		}
	}
	if err != nil {
		n.Close()
		return nil, err
	}
	return n, nil
}

// node returns the Node that a hub is part of, or an idle one for a hub that stands alone.
func (h *hub) node() *Node {
	if n, ok := h.fleet.Presences.(*Node); ok {
		return n
	}
	return &Node{starts: newStarts(time.Now)}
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
		n.broker = nil
	}
}

// serve starts answering spokes if it has not yet, and returns the address at which they find this hub.
func (n *Node) serve() (proto.HubAddress, error) {
	n.hubMu.Lock()
	defer n.hubMu.Unlock()
	if n.ctx.Err() != nil || n.responder != nil {
		return n.presentAddress(), n.ctx.Err()
	}
	r := newResponder(n.hub, n.opts.Logger)
	r.cluster = n.opts.Cluster
	address := proto.HubAddress{Instance: n.opts.Store.Instance(), Key: public(n.hub.keys.signing)}
	deadline := time.Now().Add(dialTimeout)
	if n.opts.Fabric.URL != "" {
		if err := n.opts.Fabric.checkFiles(); err != nil {
			return address, err
		}
		servers, _ := parseServers(n.opts.Fabric.URL) // checked at the start
		address.URL = publicAddress(servers)
		n.meetOtherHubs(n.dialer.withDiscovery(servers), deadline)
		r.prepareConnection(n.ctx, n.dialer.withDiscovery(servers))
	} else {
		b, err := n.startEmbeddedBroker()
		if err != nil {
			return address, err
		}
		address.URL = embeddedScheme + cmp.Or(n.opts.Advertise, net.JoinHostPort(n.host, strconv.Itoa(b.port)))
		address.Pin = public(n.hub.keys.tls)
		n.broker, r.auth = b, b.auth
		r.prepareConnection(n.ctx, b.dial)
	}
	r.conn.handle = waitingByStart(r.conn.handle)
	// The connection outlasts the requests in progress, which are still answered.
	connected, disconnect := context.WithCancel(context.Background())
	r.conn.start(connected, &n.tasks, deadline)
	r.loadSpokes() // so that presence is known from the start
	n.responder, n.address = r, address
	n.serving.Store(r)
	n.tasks.Go(func() { defer disconnect(); r.run(n.ctx) })
	n.opts.Logger.Info("serving spokes", "address", n.presentAddress().URL)
	return n.presentAddress(), nil
}

// presentAddress names every member that the hub has now. It needs hubMu.
func (n *Node) presentAddress() proto.HubAddress {
	address := n.address
	if n.opts.Cluster != nil && n.broker != nil {
		address.URL = embeddedURL(n.opts.Cluster.BrokerAddresses())
	}
	return address
}

func (n *Node) startEmbeddedBroker() (*broker, error) {
	port := n.port
	if err := n.opts.Store.View(func(v *fold.View) error {
		if n.port != 0 || n.opts.Cluster != nil {
			return nil
		}
		for e := range v.Enrollments() {
			if e.Hub.Pin != (proto.PublicKey{}) {
				_, port, _ = splitAddress("", addressesIn(e.Hub.URL)[0])
			}
		}
		return nil
	}); err != nil {
		return nil, err
	}
	logger := n.opts.Logger.Named("nats")
	b, err := startBroker(n.hub, n.host, port, n.opts.MaxConnections, logger)
	if err != nil && port != n.port {
		logger.Warn("the port that spokes know is taken, so they will not find this hub; taking another", "port", port)
		return startBroker(n.hub, n.host, 0, n.opts.MaxConnections, logger)
	}
	return b, err
}

func (n *Node) link(hub proto.HubAddress, enrollment proto.UID) link {
	return link{
		key:        n.hub.keys.signing,
		hub:        hub,
		addresses:  newHubAddresses(hub),
		enrollment: enrollment,
		dialer:     n.dialer,
		start:      &ownStart{claim: startClaim{ID: n.startID}},
		hubLimit:   new(atomic.Pointer[int]),
		logger:     n.opts.Logger,
		wake:       make(chan struct{}, 1),
		announced:  make(chan []byte, 1),
	}
}

// updateSyncer gives a project the syncer that its binding calls for: a new one, the same, or none.
func (n *Node) updateSyncer(project proto.UID) error {
	n.updateMu.Lock()
	defer n.updateMu.Unlock()
	var binding proto.Binding
	var followed followedHub
	if err := n.opts.Store.View(func(v *fold.View) error {
		binding, followed = v.Binding(project), loadFollowed(v, project)
		return nil
	}); err != nil {
		return err
	}
	n.spokesMu.Lock()
	defer n.spokesMu.Unlock()
	if old := n.syncers[project]; old != nil {
		if old.spoke.binding == binding {
			return nil
		}
		old.stop()
		delete(n.syncers, project)
	}
	if binding.Role != proto.RoleSpoke || binding.Disabled || n.ctx.Err() != nil {
		return nil
	}
	ctx, stop := context.WithCancel(n.ctx)
	s := &syncer{
		spoke:        spoke{store: n.opts.Store, binding: binding, version: n.opts.Version, troubles: n.opts.Troubles},
		hub:          n.hub,
		link:         n.link(binding.Hub, binding.EnrollmentUID),
		claimLink:    make(chan *link, 1),
		stop:         stop,
		ended:        ctx.Done(),
		syncRequests: make(chan chan error),
	}
	s.link.logger = s.link.logger.With("project", project)
	s.link.pace, s.link.onPart = new(pace), s.notePart
	claimLink := n.link(binding.Hub, binding.EnrollmentUID)
	claimLink.logger, claimLink.hubLimit, claimLink.start = s.link.logger, s.link.hubLimit, s.link.start
	s.link.addresses.learn(binding.Hub, followed.Addresses)
	claimLink.addresses = s.link.addresses
	s.claimLink <- &claimLink
	s.claimsIdle = time.AfterFunc(closeClaimLinkAfter, s.closeClaimLink)
	n.syncers[project] = s
	n.tasks.Go(func() { s.run(ctx) })
	n.tasks.Go(func() { n.tellFormerHub(ctx, &s.spoke) })
	return nil
}

func (n *Node) stopSyncer(project proto.UID) {
	n.spokesMu.Lock()
	defer n.spokesMu.Unlock()
	if s := n.syncers[project]; s != nil {
		s.stop()
		delete(n.syncers, project)
	}
}

func (n *Node) syncer(project proto.UID) *syncer {
	n.spokesMu.Lock()
	defer n.spokesMu.Unlock()
	return n.syncers[project]
}

func (n *Node) noteChange(change fold.Change) {
	if change.Type == proto.MachineReported {
		n.spellings.add(change.Actor)
	}
	if change.Origin != n.opts.Store.Instance() {
		return
	}
	if s := n.syncer(change.Project); s != nil {
		wakeUp(s.link.wake)
	}
}
