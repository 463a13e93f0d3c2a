package federation

import (
	"cmp"
	"context"
	"crypto/ed25519"
	"encoding/base64"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/nats-io/nats.go"

	"github.com/katacron/katacron/proto"
)

const (
	// The first timeout is short, so that a lost message is noticed soon. It doubles each time it is reached, up to
	// what a slow line needs for a full batch in each direction, which a hub that cuts nothing to size may send.
	firstTimeout = 5 * time.Second
	lastTimeout  = 160 * time.Second
	pingInterval = 30 * time.Second
)

// link is a spoke's connection to one hub. It does not reconnect or buffer. The next exchange dials
// again if the connection is broken, so that each failure is reported with its own cause.
type link struct {
	key         ed25519.PrivateKey
	hub         proto.HubAddress
	addresses   *hubAddresses // of an embedded broker
	enrollment  proto.UID
	proof       []byte // while joining
	forMachines bool   // the proof is of a machine code
	start       *ownStart
	dialer      *dialer
	logger      hclog.Logger
	// wake is signalled when the hub has new events, and when the connection ends.
	wake chan struct{}
	// announced holds the body of a wake-up, if one had any.
	announced chan []byte
	// hubLimit is the MaxPayload of the hub's last reply, on this link or on one that shares it. It is nil before any.
	hubLimit *atomic.Pointer[int]
	// Only a link that syncs has a pace, and an onPart to call for each part that the hub has answered.
	pace   *pace
	onPart func()

	timeout time.Duration
	linkConn
	// borrowed says that the connection is another link's, and so is not closed by this one.
	borrowed bool
}

type linkConn struct {
	conn    *nats.Conn
	connCtx context.Context // ends when conn is closed or is refused something, with that as its cause
}

func (l *link) channel() channel { return channelOf(l.hub.Instance, public(l.key), l.enrollment) }

func (l *link) embedded() bool { return l.hub.Pin != proto.PublicKey{} }

func (c *linkConn) isOpen() bool {
	return c.conn != nil && !c.conn.IsClosed() && c.connCtx.Err() == nil
}

func (l *link) dial() error {
	if l.isOpen() {
		return nil
	}
	l.close()
	connCtx, end := context.WithCancelCause(context.Background())
	conn, err := l.connect(
		nats.CustomInboxPrefix(l.channel().replies()+"."+l.start.get().ID.String()),
		nats.PingInterval(pingInterval),
		nats.ClosedHandler(func(conn *nats.Conn) {
			if err := conn.LastError(); err != nil && !isRefusal(err) {
				l.logger.Warn("lost the connection to NATS", "error", err)
			}
			end(whyClosed(conn))
			wakeUp(l.wake)
		}),
		// The server drops a publish or a subscription that it refuses, and says so only here.
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) {
			if !isRefusal(err) {
				l.logger.Warn("NATS reported an error", "error", err)
				return
			}
			end(err)
			wakeUp(l.wake)
		}),
	)
	if err != nil {
		end(err)
		return l.explain(err)
	}
	l.linkConn, l.borrowed = linkConn{conn, connCtx}, false
	start := time.Now()
	_, err = conn.Subscribe(l.channel().wake(), l.noteWake)
	if err == nil {
		err = conn.FlushTimeout(dialTimeout)
	}
	if err := cmp.Or(conn.LastError(), err); err != nil {
		l.close()
		return l.explain(err)
	}
	if l.pace != nil {
		l.pace.roundTrip = time.Since(start)
	}
	return nil
}

func whyClosed(conn *nats.Conn) error {
	if err := conn.LastError(); err != nil {
		return fmt.Errorf("%w: %w", nats.ErrConnectionClosed, err)
	}
	return nats.ErrConnectionClosed
}

func (l *link) connect(options ...nats.Option) (*nats.Conn, error) {
	if l.embedded() {
		return l.connectEmbedded(options)
	}
	servers, err := parseServers(cmp.Or(l.dialer.fabric.URL, l.hub.URL))
	if err != nil {
		return nil, err
	}
	conn, _, err := l.dialer.dial(servers, options...)
	return conn, err
}

func (l *link) connectEmbedded(options []nats.Option) (*nats.Conn, error) {
	name, _ := public(l.key).MarshalText()
	sign := func(nonce []byte) ([]byte, error) { return forConnection.sign(l.key, nonce), nil }
	options = append(options,
		nats.Secure(pinnedTLS(l.hub.Pin)),
		nats.UserInfo(l.enrollment.String(), base64.RawURLEncoding.EncodeToString(l.proof)),
		nats.Nkey(string(name), sign),
		nats.Name(l.start.get().ID.String()),
		nats.NoReconnect(), nats.Timeout(dialTimeout),
	)
	if !l.isOfCluster() {
		return nats.Connect(l.hub.URL, options...)
	}
	_, addresses := l.addresses.get()
	race := &racingDialer{ctx: l.dialer.ctx, addresses: addresses}
	options = append(options, nats.SetCustomDialer(race), nats.SkipHostLookup())
	conn, err := nats.Connect(embeddedURL(addresses[:1]), options...)
	if err != nil {
		l.addresses.demote(race.winner)
	}
	return conn, cmp.Or(race.err, err)
}

// isOfCluster reports whether the hub has several addresses to try.
func (l *link) isOfCluster() bool {
	if !l.embedded() {
		return false
	}
	_, addresses := l.addresses.get()
	return len(addresses) > 1
}

func (l *link) noteWake(msg *nats.Msg) {
	if len(msg.Data) > 0 {
		select {
		case l.announced <- msg.Data:
		default:
		}
	}
	wakeUp(l.wake)
}

func (l *link) explain(err error) error {
	switch {
	case errors.Is(err, nats.ErrAuthorization) && !l.embedded():
		return proto.Errorf(proto.CodeForbidden, "the NATS deployment refuses this daemon's credentials").
			WithHint("check --nats-url, --nats-creds and --nats-cert")
	case isRefusal(err):
		return proto.Errorf(proto.CodeForbidden, "%v", adviseOnRefusal(err))
	case errors.Is(err, nats.ErrNoResponders):
		return proto.Errorf(proto.CodeUnavailable,
			"cannot reach the hub at %s: it is not connected to NATS, or was refused its subscriptions", l.hub.URL).
			WithHint("if the hub is running, `kata federation status` there says why")
	case errors.Is(err, nats.ErrAuthorization) && l.proof != nil:
		return errCodeRefused(l.forMachines)
	case errors.Is(err, nats.ErrAuthorization):
		return errNotEnrolled()
	case err == context.DeadlineExceeded: //nolint:errorlint // a dial that timed out wraps it, and says more
		return proto.Errorf(proto.CodeUnavailable, "the hub at %s did not answer in time", l.hub.URL)
	case errors.Is(err, errPin):
		return proto.Errorf(proto.CodeForbidden, "%s: %v", l.hub.URL, errPin).
			WithHint("if the hub was restored without its key, " +
				"get a new code, and restart `kata up` with it or run `kata federation join --replace`")
	default:
		return proto.Errorf(proto.CodeUnavailable, "cannot reach the hub at %s: %v", l.hub.URL, err)
	}
}

func (l *link) close() {
	if l.conn != nil && !l.borrowed {
		l.conn.Close()
	}
}
