package federation

import (
	"crypto/rand"
	"crypto/subtle"
	"encoding/base64"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/proto"
)

const (
	brokerStartTimeout = 5 * time.Second
	handshakeSeconds   = 10
	maxSubscriptions   = 16
	// A spoke needs one connection, and has a dead one or two after a network fault.
	maxConnections  = 4
	maxMessageBytes = 1 << 20
	// A client is cut off once this much waits for it, or a write to it takes this long. The
	// hub's own connection carries every spoke's requests, and a stop waits for a write.
	maxPendingBytes = 64 << 20
	writeTimeout    = 10 * time.Second
)

// broker is the embedded NATS server, with the hub's own connection to it.
type broker struct {
	server *server.Server
	conn   *nats.Conn
	port   int
	gate   *gate
}

func startBroker(h *hub, host string, port, connections int, logger hclog.Logger) (*broker, error) {
	tlsConfig, err := h.keys.serverTLS()
	if err != nil {
		return nil, err
	}
	if port == 0 {
		port = server.RANDOM_PORT
	}
	if connections > 0 {
		connections++ // the hub's own
	}
	gate := &gate{store: h.store, hubToken: rand.Text()}
	srv, err := server.NewServer(&server.Options{
		Host: host, Port: port, NoSigs: true, NoSystemAccount: true,
		TLSConfig: tlsConfig, TLSTimeout: handshakeSeconds, AuthTimeout: handshakeSeconds, MaxSubs: maxSubscriptions,
		MaxConn: connections, MaxPayload: maxMessageBytes, MaxPending: maxPendingBytes, WriteDeadline: writeTimeout,
		CustomClientAuthentication: gate, AlwaysEnableNonce: true,
	})
	if err != nil {
		return nil, err
	}
	gate.server = srv
	log := &brokerLog{logger: logger}
	srv.SetLogger(log, false, false)
	srv.Start()
	b := &broker{server: srv, gate: gate}
	if fatal := log.fatal.Load(); fatal != nil {
		err = errors.New(*fatal)
	} else if !srv.ReadyForConnections(brokerStartTimeout) {
		err = errors.New("it did not become ready")
	} else {
		b.port = srv.Addr().(*net.TCPAddr).Port
		b.conn, err = nats.Connect("", nats.InProcessServer(srv), nats.Token(gate.hubToken), nats.MaxReconnects(-1), logErrors(logger))
	}
	if err != nil {
		b.stop()
		return nil, proto.Errorf(proto.CodeUnavailable, "cannot listen for spokes on %s: %v", net.JoinHostPort(host, strconv.Itoa(port)), err).
			WithHint("start the daemon with another --nats-listen address")
	}
	return b, nil
}

func (b *broker) stop() {
	if b.conn != nil {
		b.conn.Close()
	}
	b.server.Shutdown()
	b.server.WaitForShutdown()
}

// logErrors keeps the client from printing to standard error by itself.
func logErrors(logger hclog.Logger) nats.Option {
	return nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) {
		logger.Warn("NATS reported an error", "error", err)
	})
}

// gate lets each spoke in by its key, to its own subjects only.
type gate struct {
	store    *fold.Store
	server   *server.Server
	hubToken string

	// admitting is held from the look at an enrollment until its client is listed, so
	// that a revocation either refuses a connection or finds it to cut.
	admitting sync.Mutex
	// clients holds the IDs of each enrollment's connections. It is read without admitting, whose
	// holder opens a transaction, so that it can be read from within one.
	clients sync.Map
}

// Check implements server.Authentication. A spoke gives its enrollment as the
// user, its key as the nkey and, to join, its proof as the password.
func (g *gate) Check(client server.ClientAuthentication) bool {
	opts := client.GetOpts()
	if subtle.ConstantTimeCompare([]byte(opts.Token), []byte(g.hubToken)) == 1 {
		return true
	}
	var key proto.PublicKey
	uid, err := proto.ParseUID(opts.Username)
	signature, err2 := base64.RawURLEncoding.DecodeString(opts.Sig)
	proof, err3 := base64.RawURLEncoding.DecodeString(opts.Password)
	if errors.Join(err, err2, err3, key.UnmarshalText([]byte(opts.Nkey))) != nil || !forConnection.verify(key, signature, client.GetNonce()) {
		return false
	}
	g.admitting.Lock()
	defer g.admitting.Unlock()
	if g.store.View(func(v *fold.View) error {
		if e, ok := v.Enrollment(uid); !ok || !letsIn(&e, key, proof, v.Now()) {
			return errCodeSpent()
		}
		return nil
	}) != nil {
		return false
	}
	c := channelOf(g.store.Instance(), key, uid)
	client.RegisterUser(&server.User{Username: opts.Username, Permissions: &server.Permissions{
		Publish:   &server.SubjectPermission{Allow: c.up()},
		Subscribe: &server.SubjectPermission{Allow: c.down()},
	}})
	ids := append(slices.DeleteFunc(g.clientsOf(uid), func(id uint64) bool { return !g.open(id) }), client.GetID())
	g.disconnect(ids[:max(len(ids)-maxConnections, 0)])
	g.clients.Store(uid, ids[max(len(ids)-maxConnections, 0):])
	return true
}

func (g *gate) disconnect(ids []uint64) {
	for _, id := range ids {
		_ = g.server.DisconnectClientByID(id) // it may have gone already
	}
}

// cut ends an enrollment's connections, which would outlive its revocation.
func (g *gate) cut(enrollment proto.UID) {
	g.admitting.Lock()
	defer g.admitting.Unlock()
	g.disconnect(g.clientsOf(enrollment))
	g.clients.Delete(enrollment)
}

func (g *gate) connected(enrollment proto.UID) bool {
	return slices.ContainsFunc(g.clientsOf(enrollment), g.open)
}

func (g *gate) clientsOf(enrollment proto.UID) []uint64 {
	stored, _ := g.clients.Load(enrollment)
	ids, _ := stored.([]uint64)
	return slices.Clone(ids)
}

func (g *gate) open(id uint64) bool { return g.server.GetClient(id) != nil }

// brokerLog is the embedded server's server.Logger.
type brokerLog struct {
	logger hclog.Logger
	fatal  atomic.Pointer[string]
}

func (l *brokerLog) Noticef(format string, v ...any) { l.logger.Debug(fmt.Sprintf(format, v...)) }
func (l *brokerLog) Warnf(format string, v ...any)   { l.logger.Warn(fmt.Sprintf(format, v...)) }
func (l *brokerLog) Errorf(format string, v ...any)  { l.logger.Warn(fmt.Sprintf(format, v...)) }
func (l *brokerLog) Fatalf(format string, v ...any)  { l.fatal.Store(new(fmt.Sprintf(format, v...))) }
func (l *brokerLog) Debugf(string, ...any)           {}
func (l *brokerLog) Tracef(string, ...any)           {}
