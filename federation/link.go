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
	// A lost message is noticed soon, and each timeout doubles the next, up to
	// what a full batch each way needs on a slow line.
	firstTimeout = 5 * time.Second
	lastTimeout  = 160 * time.Second
	pingInterval = 30 * time.Second
)

// link is a spoke's connection to one hub. It does not reconnect or buffer: a
// broken one is dialled again by whoever next has something to exchange, so
// that each failure has its own cause.
type link struct {
	key        ed25519.PrivateKey
	hub        proto.HubAddress
	enrollment proto.UID
	proof      []byte // while joining
	fabric     Fabric
	logger     hclog.Logger
	// wake is nudged when the hub has news, and when the connection ends.
	wake chan struct{}

	timeout time.Duration
	conn    *nats.Conn
	gone    context.Context // ends with conn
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
		url, options = l.hub.URL, []nats.Option{
			nats.Secure(pinnedTLS(l.hub.Pin)),
			nats.UserInfo(l.enrollment.String(), base64.RawURLEncoding.EncodeToString(l.proof)),
			nats.Nkey(string(name), func(nonce []byte) ([]byte, error) { return forConnection.sign(l.key, nonce), nil }),
		}
	}
	gone, end := context.WithCancel(context.Background())
	conn, err := nats.Connect(url, append(options,
		nats.CustomInboxPrefix(l.channel().replies()),
		nats.NoReconnect(), nats.Timeout(dialTimeout), nats.PingInterval(pingInterval), logErrors(l.logger),
		nats.ClosedHandler(func(*nats.Conn) { end(); nudge(l.wake) }),
	)...)
	if err != nil {
		end()
		return l.explain(err)
	}
	l.conn, l.gone = conn, gone
	if _, err := conn.Subscribe(l.channel().wake(), func(*nats.Msg) { nudge(l.wake) }); err != nil {
		l.close()
		return l.explain(err)
	}
	return nil
}

func (l *link) explain(err error) error {
	switch {
	case errors.Is(err, nats.ErrAuthorization) && !l.embedded():
		return proto.Errorf(proto.CodeForbidden, "the NATS deployment refuses this daemon's credentials").WithHint("check --nats-url and --nats-creds")
	case errors.Is(err, nats.ErrPermissionViolation):
		return proto.Errorf(proto.CodeForbidden, "%v", err).WithHint("`kata federation permissions` prints the subjects that this daemon needs")
	case errors.Is(err, nats.ErrAuthorization) && l.proof != nil:
		return errCodeSpent()
	case errors.Is(err, nats.ErrAuthorization):
		return errNotEnrolled()
	case errors.Is(err, context.DeadlineExceeded):
		return proto.Errorf(proto.CodeUnavailable, "the hub at %s did not answer in time", l.hub.URL)
	case errors.Is(err, errPin):
		return proto.Errorf(proto.CodeForbidden, "%s: %v", l.hub.URL, errPin).
			WithHint("if the hub was restored without its key, get a new invite and run `kata federation join --replace`")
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
		defer context.AfterFunc(l.gone, cancel)()
		start := time.Now()
		msg, err := l.conn.RequestWithContext(ctx, subject, message)
		if err != nil {
			// A publish that the broker denies is dropped, and reported on the side.
			if denied := l.conn.LastError(); errors.Is(denied, nats.ErrPermissionViolation) {
				err = denied
			} else if l.gone.Err() != nil {
				err = nats.ErrConnectionClosed
			} else if errors.Is(err, context.DeadlineExceeded) {
				l.timeout = min(2*l.timeout, lastTimeout)
			}
			l.close()
			return nil, l.explain(err)
		}
		if len(message)+len(msg.Data) > maxBatchBytes/2 {
			l.timeout = min(4*time.Since(start), lastTimeout) // the line is as fast as this
		}
		answer := new(reply)
		sender, err := unpack(forReply, msg.Data, message, answer)
		switch {
		case err != nil:
			return nil, err
		case sender != l.hub.Key:
			return nil, proto.Errorf(proto.CodeForbidden, "the reply from %s is not signed by this project's hub", l.hub.URL)
		case answer.Error != nil && answer.Error.Code == proto.CodeStorageFull:
			answer.Error.Message = "on the hub, " + answer.Error.Message // lest it be taken for this daemon's disk
			return nil, answer.Error
		case answer.Error != nil:
			return nil, answer.Error
		default:
			return answer, nil
		}
	}
}
