package federation

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/nats-io/nats.go"
)

const (
	redialEvery     = time.Second
	hubPingInterval = 10 * time.Second
	// A denied publish is tried again for this long after it was last met. Its spoke may be gone by then.
	deniedPublishLasts = 5 * time.Minute
)

// hubConnection keeps a hub connected to NATS and subscribed. It replaces a connection that has failed, because the
// client's own reconnection gives up at any error that it does not know, and never repeats a refused subscription.
type hubConnection struct {
	dial     dialFunc
	options  []nats.Option
	subjects []string
	handle   nats.MsgHandler
	// onConnect is called for each new connection, once it has its subscriptions.
	onConnect func()
	// recheckEvery is how often a deployment that refuses something is asked again.
	recheckEvery time.Duration
	logger       hclog.Logger

	current atomic.Pointer[nats.Conn]
	// dialErr is why the last attempt to connect failed, if it did.
	dialErr atomic.Pointer[error]
	// limitIsTooLow says that a message did not fit since the last attempt.
	limitIsTooLow atomic.Bool
	changed       chan struct{}

	// These belong to keep.
	triedAt   time.Time
	logged    string
	changedAt time.Time
}

// isRefusal reports whether an error is one after which the server leaves the connection open, but of little use.
func isRefusal(err error) bool {
	return errors.Is(err, nats.ErrPermissionViolation) || errors.Is(err, nats.ErrMaxSubscriptionsExceeded)
}

func adviseOnRefusal(err error) error {
	if errors.Is(err, nats.ErrMaxSubscriptionsExceeded) {
		return fmt.Errorf("%w; raise max_subscriptions on the NATS server, or its user's limit, to at least 4", err)
	}
	return fmt.Errorf("%w; allow the subjects that `kata federation permissions` prints", err)
}

// trouble returns why the hub is not connected or, if it is, what the deployment has refused it.
func (c *hubConnection) trouble() (connected bool, err error) {
	conn := c.current.Load()
	if conn != nil && !conn.IsClosed() {
		if err := conn.LastError(); isRefusal(err) {
			return true, adviseOnRefusal(err)
		}
		return true, nil
	}
	if dialErr := c.dialErr.Load(); dialErr != nil {
		return false, *dialErr
	}
	return false, cmp.Or(conn.LastError(), nats.ErrConnectionClosed)
}

func (c *hubConnection) publish(subject string, data []byte) error {
	conn := c.current.Load()
	if conn == nil {
		return nats.ErrConnectionClosed
	}
	return conn.Publish(subject, data)
}

// maxPayload returns the size of the largest message that the hub may send.
func (c *hubConnection) maxPayload() int { return maxPayloadOf(c.current.Load()) }

// recheckLimit has keep ask whether max_payload was raised, which a server tells only to a new connection.
func (c *hubConnection) recheckLimit() {
	c.limitIsTooLow.Store(true)
	wakeUp(c.changed)
}

var errStillConnecting = errors.New("no NATS server has answered yet")

// start keeps the connection until ctx ends. It returns after the first attempt to connect, or at the deadline,
// so that a silent server does not keep the daemon from starting.
func (c *hubConnection) start(ctx context.Context, tasks *sync.WaitGroup, deadline time.Time) {
	c.changed = make(chan struct{}, 1)
	c.dialErr.Store(&errStillConnecting)
	tried := make(chan struct{})
	tasks.Go(func() {
		c.renew()
		close(tried)
		c.keep(ctx)
	})
	select {
	case <-tried:
	case <-time.After(time.Until(deadline)):
		c.logger.Warn("not connected to NATS, and will keep trying", "error", errStillConnecting)
	}
}

// keep renews the connection whenever it is in trouble, and closes it when ctx ends.
func (c *hubConnection) keep(ctx context.Context) {
	defer func() { c.current.Load().Close() }()
	for ctx.Err() == nil {
		var retry <-chan time.Time
		connected, err := c.trouble()
		c.log(connected, err)
		if !connected {
			retry = time.After(redialEvery - time.Since(c.triedAt))
		} else if err != nil || c.limitIsTooLow.Load() {
			retry = time.After(c.recheckEvery - time.Since(c.triedAt))
		}
		select {
		case <-ctx.Done():
		case <-c.changed:
		case <-retry:
			c.renew()
		}
	}
}

var localAddress = regexp.MustCompile(`\S+:\d+->`)

// causeOf returns an error's text without the local port, which differs with each attempt.
func causeOf(err error) string {
	if err == nil {
		return ""
	}
	return localAddress.ReplaceAllLiteralString(err.Error(), "")
}

func (c *hubConnection) log(connected bool, err error) {
	text := causeOf(err)
	if text == c.logged {
		return
	}
	c.logged, c.changedAt = text, time.Now()
	switch {
	case err == nil:
		c.logger.Info("connected to NATS")
	case connected:
		c.logger.Warn("NATS refuses what this hub needs, and will be asked again", "error", err)
	default:
		c.logger.Warn("not connected to NATS, and will keep trying", "error", err)
	}
}

// renew makes a new connection. One that is open still serves what it can, and so it stays until a new one is better.
func (c *hubConnection) renew() {
	defer func() { c.triedAt = time.Now() }()
	c.limitIsTooLow.Store(false)
	old := c.current.Load()
	conn, err := c.dial(append([]nats.Option{
		nats.PingInterval(hubPingInterval),
		nats.ClosedHandler(func(*nats.Conn) { wakeUp(c.changed) }),
		nats.ErrorHandler(c.noteError),
	}, c.options...)...)
	isTrial := old != nil && !old.IsClosed()
	if err != nil {
		c.dialErr.Store(&err)
		if isTrial && isRefusal(old.LastError()) {
			old.Close() // it is of little use, and may hold the last place that the server has for this user
		}
		return
	}
	if !isTrial {
		c.current.Store(conn)
	}
	c.dialErr.Store(nil)
	err = c.subscribe(conn, old)
	if err != nil && !isTrial {
		c.dialErr.Store(new(cmp.Or(conn.LastError(), err)))
	}
	if err != nil || isTrial && !isBetter(conn, old) {
		conn.Close()
		return
	}
	c.current.Store(conn)
	old.Close()
	c.onConnect()
}

func isBetter(conn, old *nats.Conn) bool {
	return !isRefusal(conn.LastError()) && (old.LastError() != nil || conn.MaxPayload() > old.MaxPayload())
}

var deniedPublish = regexp.MustCompile(`Publish to "([^"]+)"`)

// subscribe returns once the server has answered each subscription. A publish that the old connection was denied is
// repeated, with an empty message, since only that shows whether it is allowed now.
func (c *hubConnection) subscribe(conn, old *nats.Conn) error {
	for _, subject := range c.subjects {
		if _, err := conn.Subscribe(subject, c.handle); err != nil {
			return err
		}
	}
	if old != nil && isRefusal(old.LastError()) && time.Since(c.changedAt) < deniedPublishLasts {
		if denied := deniedPublish.FindStringSubmatch(old.LastError().Error()); denied != nil {
			_ = conn.Publish(denied[1], nil) // the flush fails too
		}
	}
	return conn.FlushTimeout(dialTimeout)
}

func (c *hubConnection) noteError(_ *nats.Conn, _ *nats.Subscription, err error) {
	if !isRefusal(err) {
		c.logger.Warn("NATS reported an error", "error", err)
	}
	wakeUp(c.changed)
}
