package cluster

import (
	"context"
	"errors"
	"io"
	"net"
	"strconv"
	"time"

	"github.com/katacron/katacron/proto"
)

// Only the leader runs a broker, and every member takes spokes' connections and joins them to that. So a spoke is
// served at any member's address, even one that it knows from an old join code. Its TLS ends at the broker.

const (
	spokeBufferBytes = 4 << 10
	// brokerReady is what a leader sends first, so that a member can tell a refusal from a spoke's end.
	brokerReady = 1
)

var errNoBroker = errors.New("the leader runs no broker")

type relay struct {
	*Member
	listener net.Listener
	// advertise is the HOST:PORT that spokes are told.
	advertise string
	slots     chan struct{}
}

// brokerAddress returns what spokes are told of a daemon that listens for them at an address.
func brokerAddress(opts *Options, listening string) string {
	if opts.BrokerAdvertise != "" || listening == "" {
		return opts.BrokerAdvertise
	}
	host, port, _ := net.SplitHostPort(listening)
	if isWildcard(host) {
		host = hostOf(opts.Port.Advertise)
	}
	return net.JoinHostPort(host, port)
}

// listenForSpokes takes another port if its own is in use, as when several members share a host. Spokes learn of it.
func (m *Member) listenForSpokes() (*relay, error) {
	r := &relay{Member: m, slots: make(chan struct{}, m.opts.MaxSpokeConnections)}
	if m.opts.BrokerListen == "" {
		r.listener = newQueue(m.ctx, "") // to which nothing is added
		return r, nil
	}
	host, port, err := net.SplitHostPort(m.opts.BrokerListen)
	if err != nil {
		return nil, proto.Errorf(proto.CodeValidation, "--nats-listen: %q must be HOST:PORT", m.opts.BrokerListen)
	}
	ports := []string{port, strconv.Itoa(m.identity.BrokerPort), "0"}
	if port == "0" {
		ports = ports[1:]
	} else if m.opts.BrokerAdvertise != "" {
		ports = ports[:1]
	}
	for _, port := range ports {
		if r.listener, err = new(net.ListenConfig).Listen(m.ctx, "tcp", net.JoinHostPort(host, port)); err == nil {
			break
		}
	}
	if err != nil {
		return nil, proto.Errorf(proto.CodeUnavailable, "cannot listen for spokes on %s: %v", m.opts.BrokerListen, err).
			WithHint("start the daemon with another --nats-listen address")
	}
	r.advertise = brokerAddress(&m.opts, withPortOf(m.opts.BrokerListen, r.listener))
	got := r.listener.Addr().(*net.TCPAddr).Port
	if port != "0" && port != strconv.Itoa(got) {
		m.logger.Warn("the port of --nats-listen is in use, so this member takes spokes at another", "port", got)
	}
	if got != m.identity.BrokerPort {
		m.updateIdentity(func(i *identity) { i.BrokerPort = got })
	}
	return r, nil
}

func (r *relay) close() { _ = r.listener.Close() } // it fails only if it is closed

func (r *relay) run() {
	defer context.AfterFunc(r.running, r.close)()
	acceptAll(r.listener, func(spoke net.Conn) {
		select {
		case r.slots <- struct{}{}:
			if r.tasks.start(func() { r.takeFromSpoke(spoke); <-r.slots }) {
				return
			}
		default:
		}
		_ = spoke.Close()
	})
}

// takeFromSpoke holds a connection through an election, so that the spoke is served as soon as there is a leader.
func (r *relay) takeFromSpoke(spoke net.Conn) {
	defer spoke.Close()
	// If there is none in time, the spoke sees its connection closed, and tries another member.
	_ = r.withLeader(r.running,
		func(t *Term, hub Hub) error {
			broker, err := dialBroker(t, hub)
			if err == nil {
				splice(t.valid, spoke, broker)
			}
			return err
		},
		func(leader *knownLeader) error {
			tunnel, err := r.dialLeader(leader)
			if err == nil {
				splice(leader.ctx, spoke, tunnel)
			}
			return err
		})
}

func dialBroker(t *Term, hub Hub) (net.Conn, error) {
	address := hub.BrokerAddress()
	if address == "" {
		return nil, errNoBroker
	}
	return (&net.Dialer{Timeout: dialTimeout}).DialContext(t.valid, "tcp", address)
}

func (r *relay) dialLeader(leader *knownLeader) (net.Conn, error) {
	tunnel, err := r.network.dial(leader.ctx, leader.peer, forSpokes)
	if err != nil {
		return nil, err
	}
	_ = tunnel.SetReadDeadline(time.Now().Add(dialTimeout)) // if it is closed, the read says so
	if _, err := io.ReadFull(tunnel, make([]byte, 1)); err != nil {
		return nil, errors.Join(err, tunnel.Close())
	}
	return tunnel, tunnel.SetReadDeadline(time.Time{})
}

func (r *relay) takeFromMember(tunnel *peerConn) {
	defer tunnel.Close()
	t, hub := r.serving()
	if t == nil {
		return
	}
	if broker, err := dialBroker(t, hub); err == nil {
		_, _ = tunnel.Write([]byte{brokerReady}) // if it is broken, the splice ends at once
		splice(t.valid, tunnel, broker)
	}
}

// splice copies in both directions until one ends or ctx does, and closes both connections.
func splice(ctx context.Context, a, b net.Conn) {
	closeBoth := func() { _, _ = a.Close(), b.Close() }
	defer context.AfterFunc(ctx, closeBoth)()
	carry := func(to, from net.Conn) {
		defer closeBoth()
		// The wrappers keep io.Copy from using a pipe, which would hold two more descriptors for each direction.
		_, _ = io.CopyBuffer(struct{ io.Writer }{to}, struct{ io.Reader }{from}, make([]byte, spokeBufferBytes))
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		carry(a, b)
	}()
	carry(b, a)
	<-done
}
