package federation

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/url"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/nats-io/nats.go"
)

const dialTimeout = 10 * time.Second

// dialer connects to an existing NATS deployment. It tries the servers one by one, because the client would report
// the failure of only the last, and has one order of greeting and TLS handshake for all.
type dialer struct {
	ctx    context.Context // ends any dial that is under way
	fabric Fabric
	// tlsFirst has the hosts that want the TLS handshake before they greet.
	tlsFirst sync.Map
}

// natsServer is one server of a deployment.
type natsServer struct {
	url *url.URL
	// secure forbids a connection without TLS. tlsName, if set, stands for the URL's host in the certificate.
	secure  bool
	tlsName string
}

// dial returns a connection that does not reconnect. It reads the credentials and certificates anew.
func (d *dialer) dial(servers []natsServer, options ...nats.Option) (*nats.Conn, natsServer, error) {
	failures := make([]error, len(servers))
	for _, i := range rand.Perm(len(servers)) { //nolint:gosec // it only spreads the load
		conn, err := d.dialServer(servers[i], options)
		if err == nil {
			return conn, servers[i], nil
		}
		failures[i] = adviseOnTLS(err)
		if len(servers) > 1 {
			failures[i] = fmt.Errorf("%s: %w", servers[i].url.Host, failures[i])
		}
	}
	// The order is always that of the list, so that the same failure has the same text.
	all := failures[0]
	for _, err := range failures[1:] {
		all = fmt.Errorf("%w; %w", all, err)
	}
	return nil, natsServer{}, all
}

// dialServer tries the other order of greeting and handshake if the server seems to expect that. Neither order is
// less strict than the other about TLS.
func (d *dialer) dialServer(s natsServer, options []nats.Option) (*nats.Conn, error) {
	if _, known := d.tlsFirst.Load(s.url.Host); known {
		conn, err := d.connect(s, options, nats.TLSHandshakeFirst())
		if !spokePlainText(err) {
			return conn, err
		}
		d.tlsFirst.Delete(s.url.Host)
	}
	conn, err := d.connect(s, options)
	if isWebsocket(s.url) || !saidNothing(err) {
		return conn, err
	}
	conn, firstErr := d.connect(s, options, nats.TLSHandshakeFirst())
	_, unconnected := errors.AsType[unreachable](firstErr)
	if unconnected || spokePlainText(firstErr) || endedInSilence(firstErr) {
		return nil, fmt.Errorf("the server did not greet as NATS does: %w", err)
	}
	d.tlsFirst.Store(s.url.Host, true)
	return conn, firstErr
}

func spokePlainText(err error) bool {
	_, is := errors.AsType[tls.RecordHeaderError](err)
	return is
}

func endedInSilence(err error) bool {
	return errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, os.ErrDeadlineExceeded)
}

func saidNothing(err error) bool {
	return !errors.Is(err, nats.ErrTLS) && (endedInSilence(err) || errors.Is(err, nats.ErrNoInfoReceived))
}

func (d *dialer) connect(s natsServer, options []nats.Option, more ...nats.Option) (*nats.Conn, error) {
	if s.secure {
		more = append(more, nats.Secure(&tls.Config{MinVersion: tls.VersionTLS12, ServerName: s.tlsName}))
	}
	tcp := &tcpDialer{ctx: d.ctx, release: func() bool { return false }}
	more = append(more, nats.SetCustomDialer(tcp), nats.SkipHostLookup(), nats.NoReconnect(), nats.Timeout(dialTimeout))
	conn, err := nats.Connect(s.url.String(), slices.Concat(d.fabric.options(), options, more)...)
	tcp.release()
	if tcp.err != nil {
		return nil, unreachable{tcp.err}
	}
	if tcp.greeting.end() && err != nil {
		return nil, fmt.Errorf("%w; raise max_connections on the NATS server", nats.ErrMaxConnectionsExceeded)
	}
	return conn, err
}

// unreachable is a failure to make a TCP connection, which says nothing of how the server greets.
type unreachable struct{ error }

// tcpDialer keeps the error that the client would report as "no servers available". Until it is released, its
// connection ends with its context.
type tcpDialer struct {
	ctx      context.Context
	err      error
	release  func() bool
	greeting greetingConn
}

func (t *tcpDialer) Dial(network, address string) (net.Conn, error) {
	conn, err := (&net.Dialer{Timeout: dialTimeout}).DialContext(t.ctx, network, address)
	t.err = err
	if err != nil {
		return nil, err
	}
	t.release = context.AfterFunc(t.ctx, func() { _ = conn.Close() })
	t.greeting.Conn = conn
	return &t.greeting, nil
}

// adviseOnTLS puts the way out into the message itself, since the log and the status show no hint.
func adviseOnTLS(err error) error {
	if _, is := errors.AsType[*tls.CertificateVerificationError](err); is {
		return fmt.Errorf("%w (--nats-ca names the authorities to trust)", err)
	}
	op, _ := errors.AsType[*net.OpError](err)
	isAlert := op != nil && op.Op == "remote error"
	wasCutOff := errors.Is(err, nats.ErrTLS) && !spokePlainText(err) && !errors.Is(err, os.ErrDeadlineExceeded)
	if isAlert || wasCutOff {
		return fmt.Errorf("%w (if the server wants a client certificate, check --nats-cert and --nats-key)", err)
	}
	return err
}

// dialFunc makes a connection that does not reconnect.
type dialFunc func(...nats.Option) (*nats.Conn, error)

// withDiscovery dials the given servers, and also those of the cluster that its last connection was told of.
func (d *dialer) withDiscovery(given []natsServer) dialFunc {
	var last *nats.Conn
	var lastServer natsServer
	return func(options ...nats.Option) (*nats.Conn, error) {
		servers := slices.Clone(given)
		if last != nil {
			for _, s := range append(lastServer.peers(last), lastServer) {
				if !slices.ContainsFunc(servers, func(other natsServer) bool { return other.url.Host == s.url.Host }) {
					servers = append(servers, s)
				}
			}
		}
		conn, server, err := d.dial(servers, options...)
		if err == nil {
			_, notTLS := conn.TLSConnectionState()
			last, lastServer = conn, server
			lastServer.secure = server.secure || notTLS == nil
		}
		return conn, err
	}
}

// peers returns the servers that s has told of. They get its credentials. Since a cluster tells of addresses and
// certificates have names, one that is known by its address must also show the name of s.
func (s natsServer) peers(conn *nats.Conn) (peers []natsServer) {
	for _, text := range conn.DiscoveredServers() {
		told, err := url.Parse(text)
		if err != nil {
			continue
		}
		peer := natsServer{url: new(*s.url), secure: s.secure}
		peer.url.Host = told.Host
		name := cmp.Or(s.tlsName, s.url.Hostname())
		if net.ParseIP(told.Hostname()) != nil && net.ParseIP(name) == nil {
			peer.tlsName = name
		}
		peers = append(peers, peer)
	}
	return peers
}
