package federation

import (
	"cmp"
	"context"
	"crypto/ed25519"
	"encoding/base64"
	"errors"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/nats-io/nats.go"

	"github.com/katacron/katacron/proto"
)

const (
	dialTimeout = 10 * time.Second
	// The first timeout is short, so that a lost message is noticed soon. It doubles each time it is
	// reached, up to what a full batch in each direction needs on a slow line.
	firstTimeout = 5 * time.Second
	lastTimeout  = 160 * time.Second
	pingInterval = 30 * time.Second
)

// link is a spoke's connection to one hub. It does not reconnect or buffer. The next exchange dials
// again if the connection is broken, so that each failure is reported with its own cause.
type link struct {
	key        ed25519.PrivateKey
	hub        proto.HubAddress
	enrollment proto.UID
	proof      []byte // while joining
	fabric     Fabric
	logger     hclog.Logger
	// wake is signalled when the hub has new events, and when the connection ends.
	wake chan struct{}
	// announced holds the body of a wake-up, if one had any.
	announced chan []byte

	timeout time.Duration
	conn    *nats.Conn
	connCtx context.Context // ends with conn
}

func (l *link) channel() channel { return channelOf(l.hub.Instance, public(l.key), l.enrollment) }

func (l *link) embedded() bool { return l.hub.Pin != proto.PublicKey{} }

func (l *link) dial() error {
	if l.conn != nil && !l.conn.IsClosed() {
		return nil
	}
	url, options := cmp.Or(l.fabric.URL, l.hub.URL), l.fabric.options()
	if l.embedded() {
		name, _ := public(l.key).MarshalText()
		sign := func(nonce []byte) ([]byte, error) { return forConnection.sign(l.key, nonce), nil }
		url, options = l.hub.URL, []nats.Option{
			nats.Secure(pinnedTLS(l.hub.Pin)),
			nats.UserInfo(l.enrollment.String(), base64.RawURLEncoding.EncodeToString(l.proof)),
			nats.Nkey(string(name), sign),
		}
	}
	connCtx, cancel := context.WithCancel(context.Background())
	conn, err := nats.Connect(url, append(options,
		nats.CustomInboxPrefix(l.channel().replies()),
		nats.NoReconnect(), nats.Timeout(dialTimeout), nats.PingInterval(pingInterval), logErrors(l.logger),
		nats.ClosedHandler(func(*nats.Conn) { cancel(); wakeUp(l.wake) }),
	)...)
	if err != nil {
		cancel()
		return l.explain(err)
	}
	l.conn, l.connCtx = conn, connCtx
	if _, err := conn.Subscribe(l.channel().wake(), l.noteWake); err != nil {
		l.close()
		return l.explain(err)
	}
	return nil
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
			WithHint("check --nats-url and --nats-creds")
	case errors.Is(err, nats.ErrPermissionViolation):
		return proto.Errorf(proto.CodeForbidden, "%v", err).
			WithHint("`kata federation permissions` prints the subjects that this daemon needs")
	case errors.Is(err, nats.ErrAuthorization) && l.proof != nil:
		return errCodeRefused()
	case errors.Is(err, nats.ErrAuthorization):
		return errNotEnrolled()
	case errors.Is(err, context.DeadlineExceeded):
		return proto.Errorf(proto.CodeUnavailable, "the hub at %s did not answer in time", l.hub.URL)
	case errors.Is(err, errPin):
		return proto.Errorf(proto.CodeForbidden, "%s: %v", l.hub.URL, errPin).
			WithHint("if the hub was restored without its key, " +
				"get a new invite and run `kata federation join --replace`")
	default:
		return proto.Errorf(proto.CodeUnavailable, "cannot reach the hub at %s: %v", l.hub.URL, err)
	}
}

func (l *link) close() {
	if l.conn != nil {
		l.conn.Close()
	}
}

// to returns the exchange on one subject. A failure leaves the outcome unknown,
// which is safe: every request can be sent again.
func (l *link) to(subject string) exchange {
	return func(ctx context.Context, req *request) (*reply, error) {
		if err := l.dial(); err != nil {
			return nil, err
		}
		message, err := pack(forRequest, l.key, []byte(subject), req)
		if err != nil {
			return nil, err
		}
		l.timeout = max(l.timeout, firstTimeout)
		ctx, cancel := context.WithTimeout(ctx, l.timeout)
		defer cancel()
		defer context.AfterFunc(l.connCtx, cancel)()
		start := time.Now()
		msg, err := l.conn.RequestWithContext(ctx, subject, message)
		if err != nil {
			// The broker drops a publish that it denies, and reports that only as the connection's last error.
			if denied := l.conn.LastError(); errors.Is(denied, nats.ErrPermissionViolation) {
				err = denied
			} else if l.connCtx.Err() != nil {
				err = nats.ErrConnectionClosed
			} else if errors.Is(err, context.DeadlineExceeded) {
				l.timeout = min(2*l.timeout, lastTimeout)
			}
			l.close()
			return nil, l.explain(err)
		}
		if len(message)+len(msg.Data) > maxBatchBytes/2 {
			l.timeout = min(4*time.Since(start), lastTimeout) // a large exchange shows how fast the line is
		}
		answer := new(reply)
		sender, err := unpack(forReply, msg.Data, message, answer)
		switch {
		case err != nil:
			return nil, err
		case sender != l.hub.Key:
			return nil, proto.Errorf(proto.CodeForbidden,
				"the reply from %s is not signed by this project's hub", l.hub.URL)
		case answer.Error != nil && answer.Error.Code == proto.CodeStorageFull:
			// Without the prefix, a reader would think that this daemon's disk is full.
			answer.Error.Message = "on the hub, " + answer.Error.Message
			return nil, answer.Error
		case answer.Error != nil:
			return nil, answer.Error
		default:
			return answer, nil
		}
	}
}
