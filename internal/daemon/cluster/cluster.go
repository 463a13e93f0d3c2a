// Package cluster makes several daemons one hub. Consensus is hashicorp/raft's.
//
// The leader runs the hub as a lone daemon would, except that each commit goes through Raft before it is stored.
// The others apply those commits, and pass requests and spokes on to the leader. To the hub, each term of a leader
// is a new start on a database that has lost nothing.
package cluster

import (
	"context"
	"crypto/tls"
	"errors"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"

	"github.com/katacron/katacron/federation"
	"github.com/katacron/katacron/internal/daemon/home"
	"github.com/katacron/katacron/proto"
)

const (
	// A follower stands for election after one to three times this without a heartbeat, and a leader steps down
	// after this long without a majority.
	electionTimeout   = 750 * time.Millisecond
	entriesPerMessage = 16
	cachedEntries     = 32
)

// Options says how a daemon takes part in a cluster.
type Options struct {
	Database *home.Database
	Port     *Port
	Logger   hclog.Logger
	// Name is the one that the daemon asks for when it founds or joins a cluster. The default is its host's.
	Name string
	// URL is where the daemon serves the API, and OwnerToken is the one in its home.
	URL, OwnerToken string
	Version         string
	Features        proto.Features
	// FederationSecret returns the secret in the home's key file.
	FederationSecret func() (federation.Secret, error)
	// BrokerListen and BrokerAdvertise are the daemon's --nats-listen and --nats-advertise. Both are empty on an
	// existing NATS deployment.
	BrokerListen, BrokerAdvertise string
	// MaxSpokeConnections bounds the connections that are passed on to the leader's broker.
	MaxSpokeConnections int
	// Settings returns those that the daemon has of its own.
	Settings func() Settings
	// FixedSettings names the groups that a daemon must not bring into a cluster that has done without them.
	FixedSettings []string
	// Trouble returns what is wrong with the daemon itself, such as a disk that is nearly full, or "".
	Trouble func() string
	// Lead runs the hub until ctx ends.
	Lead func(ctx context.Context, t *Term) error
}

// Member is a daemon's part in a cluster.
type Member struct {
	opts   Options
	id     proto.UID
	logger hclog.Logger
	db     *home.Database
	// ctx ends with Close, and running before that, with Retire.
	ctx, running      context.Context
	stop, stopRunning context.CancelFunc
	handedOver        chan struct{}
	tasks             tasks

	identityMu sync.Mutex
	identity   identity

	storage    *storage
	machine    *stateMachine
	snapshots  *snapshots
	network    *network
	transport  *transport
	raft       *raft.Raft
	calls      *http.Transport
	httpServer *http.Server
	relay      *relay

	// term is set while the member leads, and changed is raised whenever that or the leader changes.
	term        atomic.Pointer[Term]
	changed     signal
	leader      leaderWatch
	contact     contact
	leadFailure failure
}

// Start takes up the membership that the home records.
func Start(opts Options) (_ *Member, err error) {
	m := &Member{opts: opts, logger: opts.Logger, db: opts.Database, handedOver: make(chan struct{})}
	if m.identity, err = loadIdentity(m.db.Home); err != nil {
		return nil, err
	}
	if m.identity.Leaving {
		return nil, m.db.Home.ErrUnfitMember("it was being taken out of it, and that was cut short")
	}
	m.id = m.identity.ID
	if m.storage, err = openStorage(m.db.Home); err != nil {
		return nil, err
	}
	m.ctx, m.stop = context.WithCancel(context.Background())
	m.running, m.stopRunning = context.WithCancel(m.ctx)
	m.contact.begin()
	if err := m.start(); err != nil {
		return nil, errors.Join(err, m.Close())
	}
	return m, nil
}

func (m *Member) start() (err error) {
	if m.machine, err = newStateMachine(m.ctx, m.db, m.logger); err != nil {
		return err
	}
	if why, err := m.storage.mismatch(m.machine.last.Load()); err != nil {
		return err
	} else if why != "" {
		return m.db.Home.ErrUnfitMember(why)
	}
	certificate, err := m.identity.certificate()
	if err != nil {
		return err
	}
	m.network = &network{
		ctx: m.ctx, tasks: &m.tasks, name: m.identity.Name,
		authority: m.identity.authority(), certificates: []tls.Certificate{certificate},
	}
	if m.relay, err = m.listenForSpokes(); err != nil {
		return err
	}
	raftConns := newQueue(m.ctx, string(peer{m.id, m.opts.Port.Advertise}.raftAddress()))
	if err := m.startRaft(raftStream{raftConns, m.network}); err != nil {
		return err
	}
	httpConns := m.serveCalls()
	m.network.handlers = map[protocol]func(*peerConn){
		forRaft:   func(c *peerConn) { raftConns.add(impatientConn{c}) },
		forCalls:  func(c *peerConn) { httpConns.add(c) },
		forJoin:   limitingJoins(func(c *peerConn) { httpConns.add(c) }),
		forSpokes: m.relay.takeFromMember,
	}
	m.opts.Port.network.Store(m.network)
	for _, task := range []func(){m.watchRaft, m.leadWhenElected, m.report, m.trimLog, m.relay.run} {
		m.tasks.start(task)
	}
	return nil
}

func (m *Member) startRaft(stream raftStream) error {
	// Raft logs each failed heartbeat. What an operator needs of that is in the member's own log and status.
	logger := hclog.NewNullLogger()
	if m.logger.IsDebug() {
		logger = m.logger.Named("raft")
	}
	config := raft.DefaultConfig()
	config.LocalID, config.Logger = raftID(m.id), logger
	config.HeartbeatTimeout, config.ElectionTimeout = electionTimeout, electionTimeout
	config.LeaderLeaseTimeout = electionTimeout - time.Millisecond
	config.MaxAppendEntries = entriesPerMessage
	config.NoSnapshotRestoreOnStart, config.ShutdownOnRemove = true, false
	config.SnapshotThreshold = ^uint64(0) // trimLog asks for them

	m.snapshots = &snapshots{storage: m.storage, machine: m.machine}
	m.transport = newTransport(stream, logger)
	started := make(chan struct{})
	m.transport.cannotLead, m.transport.checkDisk, m.transport.canTake = m.cannotLead, m.checkDisk, m.canTakeDatabase
	m.transport.isWanted = func(term uint64, follower raft.ServerAddress) bool {
		<-started
		server, isListed := m.server(peerAt(follower).ID)
		return m.leadsIn(term) && isListed && server.Address == follower
	}
	defer close(started)
	entries, err := raft.NewLogCache(cachedEntries, m.storage.entries)
	if err == nil {
		m.raft, err = raft.NewRaft(config, m.machine, entries, m.storage.votes, m.snapshots, m.transport)
	}
	if err != nil {
		return err
	}
	if voters := m.voters(); len(voters) != 1 || voters[0].ID != m.id {
		return nil
	}
	// A shorter timeout is looked at right away, so a cluster of one does not wait to elect itself.
	sooner := m.raft.ReloadableConfig()
	sooner.HeartbeatTimeout = config.LeaderLeaseTimeout
	return m.raft.ReloadConfig(sooner)
}

// Retire hands over, if the member leads. It goes on passing requests to the others until Close.
func (m *Member) Retire() {
	hadFollowers := m.raft.State() == raft.Leader && len(m.servers()) > 1
	m.stopRunning()
	<-m.handedOver
	if !hadFollowers || m.raft.State() == raft.Leader {
		return
	}
	// Until the followers know the next leader they pass writes on to this one, and must hear that it took none.
	for until := time.Now().Add(electionTimeout); m.otherLeader() == nil && time.Now().Before(until); {
		time.Sleep(pollEvery)
	}
	time.Sleep(leaderQuietAfter)
}

// Close stops the member. The database stays open.
func (m *Member) Close() (err error) {
	m.opts.Port.network.Store(nil)
	m.stop()
	if m.raft != nil {
		err = m.raft.Shutdown().Error()
	} else if m.transport != nil {
		err = m.transport.Close()
	}
	if m.relay != nil {
		m.relay.close()
	}
	if m.httpServer != nil {
		err = errors.Join(err, m.httpServer.Close())
		m.calls.CloseIdleConnections()
	}
	m.tasks.close()
	return errors.Join(err, m.storage.close())
}

// Name returns the name by which the cluster knows the member.
func (m *Member) Name() string { return m.ownIdentity().Name }

func (m *Member) ownIdentity() identity {
	m.identityMu.Lock()
	defer m.identityMu.Unlock()
	return m.identity
}

// updateIdentity changes what only spares the next start some work, and so need not reach the disk.
func (m *Member) updateIdentity(change func(*identity)) {
	m.identityMu.Lock()
	defer m.identityMu.Unlock()
	change(&m.identity)
	if err := m.identity.save(m.db.Home); err != nil {
		m.logger.Warn("cannot update "+home.MemberFile, "error", err)
	}
}

// servers returns the members as Raft has them now.
func (m *Member) servers() []raft.Server { return m.raft.GetConfiguration().Configuration().Servers }

func (m *Member) server(id proto.UID) (raft.Server, bool) {
	for _, server := range m.servers() {
		if server.ID == raftID(id) {
			return server, true
		}
	}
	return raft.Server{}, false
}

func (m *Member) isVoter(id proto.UID) bool {
	server, isListed := m.server(id)
	return isListed && server.Suffrage == raft.Voter
}

func (m *Member) voters() (voters []peer) {
	for _, server := range m.servers() {
		if server.Suffrage == raft.Voter {
			voters = append(voters, peerAt(server.Address))
		}
	}
	return voters
}

// isMajority reports whether more than half of the voters pass a test.
func (m *Member) isMajority(test func(voter peer) bool) bool {
	voters, passed := m.voters(), 0
	for _, voter := range voters {
		if test(voter) {
			passed++
		}
	}
	return passed > len(voters)/2
}
