package cluster

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/katacron/katacron/proto"
)

// One port carries all that members say to each other. TLS tells the uses apart, by the protocol that the caller names.
type protocol string

const (
	forRaft   protocol = "kata-raft/1"
	forCalls  protocol = "kata-calls/1"  // HTTP: reports, and requests that are passed on
	forSpokes protocol = "kata-spokes/1" // a spoke's connection, on its way to the leader's broker
	forJoin   protocol = "kata-join/1"   // HTTP, and the only one that needs no certificate
)

const (
	dialTimeout      = 2 * time.Second
	handshakeTimeout = 5 * time.Second
	// Anyone can begin a handshake or ask to join, so only this many may at once, each for a short time.
	maxHandshakes, maxJoins = 512, 8
	joinConnectionLife      = 2*leaderWait + callTimeout
	acceptPause             = 100 * time.Millisecond
)

// Port is a daemon's cluster port. Until the daemon is a member, it closes every connection.
type Port struct {
	listener net.Listener
	// Advertise is the HOST:PORT at which the others reach it.
	Advertise string
	network   atomic.Pointer[network]
	accepting sync.WaitGroup
}

// Listen opens the port. advertise may be empty if listen names one address.
func Listen(ctx context.Context, listen, advertise string) (*Port, error) {
	if _, err := dialableHost("--cluster-listen", listen, advertise == ""); err != nil {
		return nil, err
	}
	if advertise != "" {
		if _, err := dialableHost("--cluster-advertise", advertise, true); err != nil {
			return nil, err
		}
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", listen)
	if err != nil {
		return nil, proto.Errorf(proto.CodeUnavailable, "%v", err).
			WithHint("choose another address with --cluster-listen HOST:PORT")
	}
	p := &Port{listener: listener, Advertise: advertise}
	if advertise == "" {
		p.Advertise = withPortOf(listen, listener)
	}
	p.accepting.Go(func() {
		handshakes := make(chan struct{}, maxHandshakes)
		endHandshake := func() { <-handshakes }
		acceptAll(listener, func(conn net.Conn) {
			handshakes <- struct{}{}
			if n := p.network.Load(); n == nil || !n.tasks.start(func() { n.accept(conn, endHandshake) }) {
				endHandshake()
				_ = conn.Close()
			}
		})
	})
	return p, nil
}

// Close closes the port.
func (p *Port) Close() {
	_ = p.listener.Close() // it fails only if it is closed
	p.accepting.Wait()
}

func dialableHost(flag, address string, mustBeOne bool) (string, error) {
	host, port, err := net.SplitHostPort(address)
	if err == nil {
		_, err = net.LookupPort("tcp", port)
	}
	switch {
	case err != nil || port == "":
		return "", proto.Errorf(proto.CodeValidation, "%s: %.200q must be HOST:PORT", flag, address)
	case mustBeOne && isWildcard(host):
		return "", proto.Errorf(proto.CodeValidation, "%s: no member can dial the wildcard address %s", flag, address).
			WithHint("give the address at which the others reach this daemon, with --cluster-advertise HOST:PORT")
	default:
		return host, nil
	}
}

func isWildcard(host string) bool { return host == "" || net.ParseIP(host).IsUnspecified() }

func hostOf(address string) string {
	host, _, _ := net.SplitHostPort(address)
	return host
}

func isLoopback(address string) bool {
	return hostOf(address) == "localhost" || net.ParseIP(hostOf(address)).IsLoopback()
}

// withPortOf returns an address's host with the port that a listener has got.
func withPortOf(address string, listener net.Listener) string {
	_, port, _ := net.SplitHostPort(listener.Addr().String())
	return net.JoinHostPort(hostOf(address), port)
}

// acceptAll calls handle for each connection, until the listener is closed.
func acceptAll(listener net.Listener, handle func(net.Conn)) {
	for {
		conn, err := listener.Accept()
		switch {
		case err == nil:
			handle(conn)
		case errors.Is(err, net.ErrClosed):
			return
		default:
			time.Sleep(acceptPause) // the process may be out of descriptors
		}
	}
}

// network makes and takes one member's connections. They all end with its context.
type network struct {
	ctx       context.Context
	tasks     *tasks
	name      string
	authority proto.PublicKey
	// certificates is empty for a daemon that has yet to join.
	certificates []tls.Certificate
	handlers     map[protocol]func(*peerConn)
}

// peerConn is a connection with a member or, if from is zero, with a daemon that asks to join.
type peerConn struct {
	net.Conn
	from    proto.UID
	raw     net.Conn
	release func() bool
	// onClose, if set, may be called more than once.
	onClose func()
}

// Close says no goodbye in TLS, which would wait for a peer that has stopped reading.
func (c *peerConn) Close() error {
	c.release()
	if c.onClose != nil {
		c.onClose()
	}
	return c.raw.Close()
}

func (n *network) own(raw net.Conn) *peerConn {
	return &peerConn{raw: raw, release: context.AfterFunc(n.ctx, func() { _ = raw.Close() })}
}

func (n *network) accept(raw net.Conn, endHandshake func()) {
	conn := n.own(raw)
	secure := tls.Server(raw, &tls.Config{
		MinVersion:             tls.VersionTLS13,
		Certificates:           n.certificates,
		NextProtos:             []string{string(forRaft), string(forCalls), string(forSpokes), string(forJoin)},
		ClientAuth:             tls.RequestClientCert,
		SessionTicketsDisabled: true,
		VerifyConnection: func(state tls.ConnectionState) (err error) {
			if protocol(state.NegotiatedProtocol) != forJoin {
				conn.from, err = memberIn(state, n.authority)
			}
			return err
		},
	})
	conn.Conn = secure
	ctx, cancel := context.WithTimeout(n.ctx, handshakeTimeout)
	defer cancel()
	err := secure.HandshakeContext(ctx)
	endHandshake()
	handle := n.handlers[protocol(secure.ConnectionState().NegotiatedProtocol)]
	if err != nil || handle == nil {
		_ = conn.Close()
		return
	}
	handle(conn)
}

// limitingJoins returns a handler that passes on only a few connections at a time, and closes each before long.
func limitingJoins(handle func(*peerConn)) func(*peerConn) {
	joins := make(chan struct{}, maxJoins)
	return func(conn *peerConn) {
		select {
		case joins <- struct{}{}:
			expiry := time.AfterFunc(joinConnectionLife, func() { _ = conn.raw.Close() })
			conn.onClose = sync.OnceFunc(func() { expiry.Stop(); <-joins })
			handle(conn)
		default:
			_ = conn.Close()
		}
	}
}

// dialError is a failure to connect, after which nothing has been sent.
type dialError struct{ error }

func (e dialError) Unwrap() error { return e.error }

func (n *network) dial(ctx context.Context, to peer, use protocol) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	defer context.AfterFunc(n.ctx, cancel)()
	raw, err := new(net.Dialer).DialContext(ctx, "tcp", to.Address)
	if err != nil {
		return nil, dialError{err}
	}
	conn := n.own(raw)
	secure := tls.Client(raw, &tls.Config{
		MinVersion:   tls.VersionTLS13,
		Certificates: n.certificates,
		NextProtos:   []string{string(use)},
		// The name is the caller's, so that a proxy or a capture can tell the members apart.
		ServerName:         n.name + ".member.kata",
		InsecureSkipVerify: true, //nolint:gosec // the cluster's authority and the member's ID stand in for a host name
		VerifyConnection: func(state tls.ConnectionState) error {
			id, err := memberIn(state, n.authority)
			if err == nil && id != to.ID {
				return errOtherMember
			}
			return err
		},
	})
	conn.Conn, conn.from = secure, to.ID
	if err := secure.HandshakeContext(ctx); err != nil {
		_ = conn.Close()
		return nil, dialError{err}
	}
	return conn, nil
}

// queue is a net.Listener of connections that were accepted elsewhere.
type queue struct {
	ctx     context.Context
	stop    context.CancelFunc
	address string
	conns   chan net.Conn
}

func newQueue(ctx context.Context, address string) *queue {
	q := &queue{address: address, conns: make(chan net.Conn)}
	q.ctx, q.stop = context.WithCancel(ctx)
	return q
}

func (q *queue) add(conn net.Conn) {
	select {
	case q.conns <- conn:
	case <-q.ctx.Done():
		_ = conn.Close()
	}
}

func (q *queue) Accept() (net.Conn, error) {
	select {
	case conn := <-q.conns:
		return conn, nil
	case <-q.ctx.Done():
		return nil, net.ErrClosed
	}
}

func (q *queue) Close() error    { q.stop(); return nil }
func (q *queue) Addr() net.Addr  { return q }
func (q *queue) Network() string { return "tcp" }
func (q *queue) String() string  { return q.address }
