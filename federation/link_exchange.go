package federation

import (
	"context"
	"errors"
	"time"

	"github.com/katacron/katacron/proto"
)

// This file carries one request over a link, and brings back its reply.

// errTooMuchForLink is the timeout of an exchange that is worth repeating at once, with smaller messages.
var errTooMuchForLink = errors.New("the link has become slower")

// to returns the exchange on one subject. A failure leaves the outcome unknown,
// which is safe: every request can be sent again.
func (l *link) to(subject string) exchange {
	return func(ctx context.Context, req *request) (*reply, error) {
		began := time.Now()
		if err := l.dial(); err != nil {
			return nil, err
		}
		if !req.Now.IsZero() {
			req.Now = req.Now.Add(time.Since(began)) // or the dial would count as the skew of the spoke's clock
		}
		// On a busy link the dial can take all the caller's time. The connection is kept for the next exchange.
		if ctx.Err() != nil {
			return nil, l.explain(ctx.Err())
		}
		message, err := l.pack(subject, req)
		if err != nil {
			return nil, err
		}
		send := l.roundTrip
		if push, _ := l.rooms(); len(message) > push && push >= leastPartRoom && l.hubTakesParts() {
			send = l.sendInParts
		}
		answer, err := send(ctx, subject, message)
		if err != nil || answer.Part == nil {
			return answer, err
		}
		return l.fetchParts(ctx, subject, message, answer.Part)
	}
}

func (l *link) hubTakesParts() bool {
	limit := l.hubLimit.Load()
	return limit != nil && *limit > 0
}

// rooms returns the most bytes that a request and its reply should have. The limits of both ends count in both
// directions, since a leaf node applies its own to what it is sent too.
func (l *link) rooms() (push, pull int) {
	limit := maxPayloadOf(l.conn)
	if hubs := l.hubLimit.Load(); hubs != nil && *hubs > 0 {
		limit = min(limit, *hubs)
	}
	if l.pace == nil {
		return limit, limit
	}
	push, pull = l.pace.rooms(time.Now())
	return min(push, limit), min(pull, limit)
}

func (l *link) pushRoom() pushRoom {
	push, _ := l.rooms()
	return pushRoom{bytes: push, strict: l.hubLimit.Load() == nil}
}

func (l *link) pack(subject string, req *request) ([]byte, error) {
	_, req.Room = l.rooms()
	req.Start = l.start.get()
	return pack(forRequest, l.key, []byte(subject), req)
}

// roundTrip sends one message, and waits for the one that answers it.
func (l *link) roundTrip(ctx context.Context, subject string, message []byte) (*reply, error) {
	if limit := maxPayloadOf(l.conn); len(message) > limit {
		// The next exchange must find out whether the limit has been raised, or the hub upgraded.
		l.close()
		l.hubLimit.Store(nil)
		return nil, errMaxPayload(proto.RoleSpoke, proto.RoleHub, len(message), limit)
	}
	l.timeout = max(l.timeout, firstTimeout)
	ctx, cancel := context.WithTimeout(ctx, l.timeout)
	defer cancel()
	defer context.AfterFunc(l.connCtx, cancel)()
	if l.pace == nil && l.isOfCluster() {
		defer l.closeIfVanished()()
	}
	start := time.Now()
	msg, err := l.conn.RequestWithContext(ctx, subject, message)
	if err != nil {
		return nil, l.fail(err)
	}
	took := time.Since(start)
	answer, err := l.open(msg.Data, message)
	if err != nil {
		return nil, err
	}
	l.hubLimit.Store(new(answer.MaxPayload))
	l.start.note(answer)
	if l.pace != nil {
		worked := time.Duration(answer.WorkedMS) * time.Millisecond
		l.pace.record(time.Now(), len(message), len(msg.Data), max(took-worked, 0))
	}
	// Either the next exchange will be sized to take no longer than this one, or this one shows how fast the line is.
	if l.pace != nil && l.hubTakesParts() || len(message)+len(msg.Data) > maxBatchBytes/2 {
		l.timeout = min(4*took, lastTimeout)
	}
	return answer, refusalIn(answer)
}

// fail closes the connection of an exchange that got no answer, and returns the cause.
func (l *link) fail(err error) error {
	defer l.close()
	switch last := l.conn.LastError(); {
	case isRefusal(last):
		err = last
	case l.conn.IsClosed():
		err = whyClosed(l.conn)
	case l.connCtx.Err() != nil:
		err = context.Cause(l.connCtx)
	case errors.Is(err, context.DeadlineExceeded):
		l.timeout = min(2*l.timeout, lastTimeout)
		if l.pace != nil && l.pace.timedOut(time.Now()) {
			return errTooMuchForLink
		}
	}
	return l.explain(err)
}

// open returns the hub's reply to a request, if it is that.
func (l *link) open(message, request []byte) (*reply, error) {
	answer := new(reply)
	sender, err := unpack(forReply, message, request, answer)
	if err == nil && sender != l.hub.Key {
		err = proto.Errorf(proto.CodeForbidden, "the reply from %s is not signed by this project's hub", l.hub.URL)
	}
	return answer, err
}

func refusalIn(answer *reply) error {
	if answer.Error == nil {
		return nil
	}
	if answer.Error.Code == proto.CodeStorageFull {
		// Without the prefix, a reader would think that this daemon's disk is full.
		answer.Error.Message = "on the hub, " + answer.Error.Message
	}
	return answer.Error
}
