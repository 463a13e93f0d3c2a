package client

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptrace"
	"strings"
	"sync/atomic"
	"time"

	"github.com/katacron/katacron/proto"
)

// This file sends a request for a client that has several addresses.

// No further member is tried this long after a request's first failure. A member without a leader holds a request for
// four seconds, so a cluster without a majority gives its reason after two such waits.
const failoverTime = 3 * time.Second

var errSilent = errors.New("it has gone silent")

// openOnAny tries members, each at most once, for as long as sending the request again cannot repeat its effect.
func (c *Client) openOnAny(ctx context.Context, r request, body []byte) (*response, error) {
	var (
		tried []*member
		// refusal is the latest reason that a member gave. It says more than lost, the latest failure to get one.
		refusal, lost error
		refusalTime   time.Duration
		giveUpAt      time.Time
		outside       outsiders
	)
	for {
		m, healthy, err := c.choose(ctx, tried)
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
		if err != nil {
			return nil, cmp.Or(refusal, outside.explain(cmp.Or(lost, err)))
		}
		// The same refusal from another member would come too late, and the caller would learn no reason.
		if deadline, ok := ctx.Deadline(); ok && !healthy && refusal != nil && time.Until(deadline) < refusalTime {
			return nil, refusal
		}

		began := time.Now()
		res, answered, err := c.attempt(ctx, m, r, body)
		switch {
		case errors.Is(err, context.Canceled):
			return nil, err
		case errors.Is(err, context.DeadlineExceeded):
			c.noteFailed(m)
			return nil, err
		case outside.note(m, err):
			c.noteFailed(m)
			if tried = append(tried, m); len(tried) == len(c.members) {
				return nil, cmp.Or(refusal, outside.explain(lost), outside.badToken, err)
			}
			continue
		case !mayBeTheMembersFault(err):
			c.noteWorked(m)
			return res, err
		}
		c.noteFailed(m)

		notTaken := proto.WasNotTaken(err)
		if !notTaken && r.method != http.MethodGet {
			return nil, err
		}
		// A member may have lost the leader's answer. If a second says the same, it is the hub's own answer.
		if answered && !notTaken && refusal != nil && !proto.WasNotTaken(refusal) {
			return nil, err
		}
		if answered {
			refusal, refusalTime = err, time.Since(began)
		} else {
			lost = err
		}
		if giveUpAt.IsZero() {
			giveUpAt = time.Now().Add(failoverTime)
		}
		tried = append(tried, m)
		if len(tried) == len(c.members) || time.Now().After(giveUpAt) {
			return nil, cmp.Or(refusal, outside.explain(lost))
		}
	}
}

// outsiders holds the refusals of addresses whose daemons may have left the cluster. A caller gives up on such a
// refusal, so it is returned only if no member could be merely away.
type outsiders struct {
	badToken error
	said     []string
}

// note reports whether err is one. A token that a second address refuses is refused by the hub.
func (o *outsiders) note(from *member, err error) bool {
	switch {
	case err != nil && proto.AsError(err).Code == proto.CodeTokenInvalid && o.badToken == nil:
		o.badToken = err
	case proto.HoldingState(err) != proto.StateRemoved:
		return false
	}
	o.said = append(o.said, from.origin+" says that "+proto.AsError(err).Message)
	return true
}

// explain adds the refusals to the error of the addresses that do not answer, if there is one.
func (o *outsiders) explain(noAnswer error) error {
	if noAnswer == nil || len(o.said) == 0 {
		return noAnswer
	}
	all := *proto.AsError(noAnswer)
	all.Message = strings.Join(append(o.said, all.Message), "; ")
	return &all
}

// mayBeTheMembersFault reports whether another member might do better. All give the same answer for a hub that is
// recovering or was replaced.
func mayBeTheMembersFault(err error) bool {
	if err == nil {
		return false
	}
	return proto.WasNotTaken(err) || proto.AsError(err).Code == proto.CodeUnavailable && proto.HoldingState(err) == ""
}

// attempt sends a request to one member, and gives up if that goes silent. Unless the answer is a stream, it is read
// whole, so that one which is cut short counts as lost. answered says that an error is the member's own.
func (c *Client) attempt(
	ctx context.Context, m *member, r request, body []byte,
) (res *response, answered bool, err error) {
	watched, stop := c.watch(ctx, m)
	var connected atomic.Bool
	trace := &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { connected.Store(true) }}
	req, err := c.newRequest(httptrace.WithClientTrace(watched, trace), m, r, body)
	if err != nil {
		stop()
		return nil, false, err
	}
	raw, err := c.http.Do(req)
	if err != nil {
		stop()
		if ctx.Err() != nil {
			return nil, false, ctx.Err()
		}
		if !connected.Load() {
			return nil, false, m.noAnswer(err).NotTaken()
		}
		return nil, false, m.noAnswer(err)
	}
	m.noteHeard()
	raw.Body = &watchedBody{ReadCloser: raw.Body, client: c, from: m, ctx: ctx, stop: stop}
	res = &response{Response: raw, client: c, from: m}
	if r.stream && res.succeeded() {
		return res, true, nil
	}
	defer raw.Body.Close()
	if !res.succeeded() {
		answered, err = res.failure()
		return nil, answered, err
	}
	whole, err := io.ReadAll(raw.Body)
	if err != nil {
		return nil, false, res.noAnswer(ctx, err)
	}
	res.Body = io.NopCloser(bytes.NewReader(whole))
	return res, true, nil
}

// watch returns a context that ends with errSilent if the member freezes or is cut off before stop is called.
// A wait that is shorter than watchEvery costs no request.
func (c *Client) watch(ctx context.Context, m *member) (watched context.Context, stop func()) {
	watched, cancel := context.WithCancelCause(ctx)
	timer := time.AfterFunc(watchEvery, func() {
		for {
			if !m.heardWithin(watchEvery / 2) {
				alive, saysUnhealthy := m.checkAlive(watched)
				if !alive {
					cancel(errSilent)
				}
				if saysUnhealthy {
					c.noteFailed(m) // this wait goes on, but new requests look for a member that has a leader
				}
			}
			if !sleep(watched, watchEvery) {
				return
			}
		}
	})
	return watched, func() {
		timer.Stop()
		cancel(nil)
	}
}

// watchedBody keeps its member watched until it is closed.
type watchedBody struct {
	io.ReadCloser
	client *Client
	from   *member
	ctx    context.Context // the caller's
	stop   func()
}

func (b *watchedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if n > 0 {
		b.from.noteHeard()
	}
	if err != nil && !errors.Is(err, io.EOF) && b.ctx.Err() == nil {
		b.client.noteFailed(b.from)
	}
	return n, err
}

func (b *watchedBody) Close() error {
	defer b.stop()
	return b.ReadCloser.Close()
}
