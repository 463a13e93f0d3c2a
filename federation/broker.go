package federation

import (
	"crypto/rand"
	"crypto/subtle"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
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
	// A spoke's daemon needs two connections, and has a dead one or two after a network fault. Its copies have their
	// own, so that they do not close each other's, up to a limit for all together.
	maxConnections         = 4
	maxConnectionsOfCopies = 64
	// Any number of machines may be joining with one code, each for this long. The holders of codes that are no longer
	// open, and machines that were removed, connect only to be told so, and share a few connections.
	joinConnectionLife = time.Minute
	maxToBeRefused     = 64
	// A client is disconnected once this many bytes wait for it, or a write to it takes this long. The
	// first is large because the hub's own connection carries every spoke's requests. The second is
	// short because a shutdown waits for the write.
	maxPendingBytes = 64 << 20
	writeTimeout    = 10 * time.Second
)

// broker is the embedded NATS server.
type broker struct {
	server *server.Server
	port   int
	auth   *authenticator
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
	auth := &authenticator{store: h.store, starts: h.node().starts, hubToken: rand.Text()}
	srv, err := server.NewServer(&server.Options{
		Host: host, Port: port, NoSigs: true, NoSystemAccount: true,
		TLSConfig: tlsConfig, TLSTimeout: handshakeSeconds, AuthTimeout: handshakeSeconds, MaxSubs: maxSubscriptions,
		MaxConn: connections, MaxPayload: maxMessageBytes, MaxPending: maxPendingBytes, WriteDeadline: writeTimeout,
		CustomClientAuthentication: auth, AlwaysEnableNonce: true,
	})
	if err != nil {
		return nil, err
	}
	auth.server = srv
	log := &brokerLog{logger: logger}
	srv.SetLogger(log, false, false)
	srv.Start()
	b := &broker{server: srv, auth: auth}
	if fatal := log.fatal.Load(); fatal != nil {
		err = errors.New(*fatal)
	} else if !srv.ReadyForConnections(brokerStartTimeout) {
		err = errors.New("it did not become ready")
	} else {
		b.port = srv.Addr().(*net.TCPAddr).Port
	}
	if err != nil {
		b.stop()
		address := net.JoinHostPort(host, strconv.Itoa(port))
		return nil, proto.Errorf(proto.CodeUnavailable, "cannot listen for spokes on %s: %v", address, err).
			WithHint("start the daemon with another --nats-listen address")
	}
	return b, nil
}

func (b *broker) stop() {
	b.server.Shutdown()
	b.server.WaitForShutdown()
}

// dial makes the hub's own connection.
func (b *broker) dial(options ...nats.Option) (*nats.Conn, error) {
	return nats.Connect("", append(options,
		nats.InProcessServer(b.server), nats.Token(b.auth.hubToken), nats.NoReconnect())...)
}

// authenticator admits each spoke by its key, and limits it to its own subjects.
type authenticator struct {
	store    *fold.Store
	starts   *starts
	server   *server.Server
	hubToken string

	// listing is held while the lists change, and never across a transaction.
	listing sync.Mutex
	// toBeRefused holds the connections that are let in only to be told why they get no further: those of removed
	// machines, and those made with machine codes that are no longer open.
	toBeRefused []connection
	// clients holds each enrollment's connections. It can be read without listing.
	clients sync.Map
}

type connection struct {
	id uint64
	// start is zero for a spoke that does not give it.
	start proto.UID
}

// Check implements server.Authentication. A spoke gives its enrollment as the user, its key as the nkey, its start as
// the connection's name and, to join, its proof as the password.
func (a *authenticator) Check(client server.ClientAuthentication) bool {
	opts := client.GetOpts()
	if subtle.ConstantTimeCompare([]byte(opts.Token), []byte(a.hubToken)) == 1 {
		return true
	}
	var key proto.PublicKey
	keyErr := key.UnmarshalText([]byte(opts.Nkey))
	uid, uidErr := proto.ParseUID(opts.Username)
	signature, signatureErr := base64.RawURLEncoding.DecodeString(opts.Sig)
	proof, proofErr := base64.RawURLEncoding.DecodeString(opts.Password)
	if errors.Join(keyErr, uidErr, signatureErr, proofErr) != nil {
		return false
	}
	if !forConnection.verify(key, signature, client.GetNonce()) {
		return false
	}
	var e proto.Enrollment
	accepted := false
	// If the store is damaged, nobody is accepted.
	_ = a.store.View(func(v *fold.View) error {
		var known bool
		e, known = v.Enrollment(uid)
		accepted = known && acceptsKey(&e, key, proof, v.Now()) || isRemovedMachine(&e, key)
		return nil
	})
	if !accepted {
		return false
	}
	c := channelOf(a.store.Instance(), key, uid)
	user := &server.User{Username: opts.Username, Permissions: &server.Permissions{
		Publish:   &server.SubjectPermission{Allow: c.toHub()},
		Subscribe: &server.SubjectPermission{Allow: c.toSpoke()},
	}}
	if e.IsMachineCode() {
		user.Permissions.Publish.Allow = []string{c.join()}
		user.ConnectionDeadline = time.Now().Add(joinConnectionLife)
		client.RegisterUser(user)
		if machineCodeState(&e, a.store.Now()) != proto.MachineCodeOpen {
			a.listToBeRefused(client.GetID())
		}
		return true
	}
	if e.Revoked() {
		user.Permissions.Publish.Allow = []string{c.sync()}
		client.RegisterUser(user)
		a.listToBeRefused(client.GetID())
		return true
	}
	client.RegisterUser(user)
	start, _ := proto.ParseUID(opts.Name)
	a.list(c, uid, connection{client.GetID(), start})
	// The enrollment is read again now that the client is listed. So a revocation is either seen here, or finds the
	// client in the list and closes it.
	_ = a.store.View(func(v *fold.View) error { accepted = hasAccess(v, uid); return nil })
	return accepted
}

func (a *authenticator) list(c channel, enrollment proto.UID, added connection) {
	a.listing.Lock()
	defer a.listing.Unlock()
	all := append(a.clientsOf(enrollment), added)
	all = a.keepNewest(all, maxConnections, func(other connection) bool { return other.start == added.start })
	all = a.keepNewest(all, maxConnectionsOfCopies, func(o connection) bool { return !a.starts.isServed(c, o.start) })
	a.clients.Store(enrollment, all)
}

func (a *authenticator) listToBeRefused(id uint64) {
	a.listing.Lock()
	defer a.listing.Unlock()
	a.toBeRefused = append(a.toBeRefused, connection{id: id})
	a.toBeRefused = a.keepNewest(a.toBeRefused, maxToBeRefused, func(connection) bool { return true })
}

// keepNewest closes all but the last few of the connections that count, and returns all that are still open.
func (a *authenticator) keepNewest(all []connection, most int, counts func(connection) bool) []connection {
	all = slices.DeleteFunc(all, func(c connection) bool { return !a.isOpen(c) })
	for i := len(all) - 1; i >= 0; i-- {
		if !counts(all[i]) {
			continue
		}
		if most--; most < 0 {
			a.disconnect(all[i])
			all = slices.Delete(all, i, i+1)
		}
	}
	return all
}

func (a *authenticator) disconnect(connections ...connection) {
	for _, c := range connections {
		_ = a.server.DisconnectClientByID(c.id) // it may have gone already
	}
}

// disconnectEnrollment closes an enrollment's connections, which would otherwise outlive its revocation.
func (a *authenticator) disconnectEnrollment(enrollment proto.UID) {
	a.listing.Lock()
	defer a.listing.Unlock()
	a.disconnect(a.clientsOf(enrollment)...)
	a.clients.Delete(enrollment)
}

func (a *authenticator) connected(enrollment proto.UID) bool {
	return slices.ContainsFunc(a.clientsOf(enrollment), a.isOpen)
}

func (a *authenticator) hasConnection(enrollment, start proto.UID) bool {
	isOfStart := func(c connection) bool { return c.start == start && a.isOpen(c) }
	return slices.ContainsFunc(a.clientsOf(enrollment), isOfStart)
}

func (a *authenticator) clientsOf(enrollment proto.UID) []connection {
	stored, _ := a.clients.Load(enrollment)
	all, _ := stored.([]connection)
	return slices.Clone(all)
}

func (a *authenticator) isOpen(c connection) bool { return a.server.GetClient(c.id) != nil }

// brokerLog is the embedded server's server.Logger.
type brokerLog struct {
	logger hclog.Logger
	fatal  atomic.Pointer[string]
}

func (l *brokerLog) Noticef(format string, v ...any) { l.logger.Debug(fmt.Sprintf(format, v...)) }
func (l *brokerLog) Warnf(format string, v ...any)   { l.logger.Warn(fmt.Sprintf(format, v...)) }
func (l *brokerLog) Fatalf(format string, v ...any)  { l.fatal.Store(new(fmt.Sprintf(format, v...))) }
func (l *brokerLog) Debugf(string, ...any)           {}
func (l *brokerLog) Tracef(string, ...any)           {}

// Errorf gives no warning for a peer that just hangs up, as a check of the port does, or a spoke that has tired of
// waiting for an election. The server words that like a fault of the certificate.
func (l *brokerLog) Errorf(format string, v ...any) {
	level := hclog.Warn
	if slices.Contains(v, any(io.EOF)) {
		level = hclog.Debug
	}
	l.logger.Log(level, fmt.Sprintf(format, v...))
}
