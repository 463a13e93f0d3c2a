package federation

import (
	"cmp"
	"context"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/proto"
)

// This file turns one message from a spoke into the message that answers it.

// call is a request whose signature and subjects have been checked.
type call struct {
	request
	msg     *nats.Msg
	spoke   proto.PublicKey
	channel channel
	handle  func(context.Context, proto.PublicKey, *request) (*reply, error)
	// maxPayload is the hub's own limit, as it was when the request came.
	maxPayload int
	began      time.Time
}

func (c *call) isSync() bool { return c.msg.Subject == c.channel.sync() }

func (c *call) takesParts() bool { return c.Room > 0 && c.maxPayload >= leastPartRoom }

func (r *responder) open(msg *nats.Msg) (*call, error) {
	c := &call{msg: msg, maxPayload: r.conn.maxPayload(), began: time.Now()}
	var err error
	if c.spoke, err = unpack(forRequest, msg.Data, []byte(msg.Subject), &c.request); err != nil {
		return nil, err
	}
	// The hub may publish on any subject, so the reply subject must be the spoke's own. Otherwise a spoke
	// could have the hub publish where the spoke itself may not.
	own := channelOf(r.hub.store.Instance(), c.spoke, c.Enrollment)
	c.channel, c.handle = own, map[string]func(context.Context, proto.PublicKey, *request) (*reply, error){
		own.join(): r.hub.join, own.sync(): r.hub.sync, own.lease(): r.hub.lease, own.claims(): r.hub.claims,
	}[msg.Subject]
	if c.handle == nil || !strings.HasPrefix(msg.Reply, own.replies()+".") || !server.IsValidPublishSubject(msg.Reply) {
		return nil, proto.Errorf(proto.CodeForbidden, "its subjects are not its sender's")
	}
	c.replyRoom = c.maxPayload
	if c.Room > 0 {
		c.replyRoom = min(max(c.Room, leastPartRoom), c.maxPayload)
	}
	return c, nil
}

// answer returns nil for a request that needs no answer, or that is another copy's to answer.
func (r *responder) answer(ctx context.Context, msg *nats.Msg) ([]byte, error) {
	msg = asSent(msg)
	c, err := r.open(msg)
	if err != nil {
		return nil, err
	}
	if c.Start.Stopping {
		r.hub.node().starts.hearServed(c.channel, c.Start)
		return nil, nil
	}
	if err := r.admitStart(c); err != nil {
		return r.refuse(c, err)
	}
	if c.Part != nil || c.Fetch != nil {
		return r.answerPart(ctx, c)
	}
	whole, err := r.answerWhole(ctx, c)
	if err != nil {
		return r.refuse(c, err)
	}
	if len(whole) <= c.replyRoom || !c.takesParts() {
		return whole, nil
	}
	first, err := r.transfers.offer(msg.Subject, msg.Data, whole, c.replyRoom)
	return r.packPart(c, first, err)
}

// answerWhole returns the signed reply to a whole request, or the hub's refusal.
func (r *responder) answerWhole(ctx context.Context, c *call) (whole []byte, err error) {
	arrived := r.hub.store.Now()
	out, err := c.handle(ctx, c.spoke, &c.request)
	if err == nil && out.Diverged {
		err = r.confirmLeader()
	}
	if err == nil && c.isSync() {
		out.Addresses = r.memberAddresses()
		err = r.answerOutput(ctx, c, out)
	}
	if err == nil {
		whole, err = r.pack(c, out)
	}
	if err == nil && len(whole) > c.maxPayload && !c.takesParts() {
		err = errMaxPayload(proto.RoleHub, proto.RoleSpoke, len(whole), c.maxPayload)
		r.logger.Warn("a reply is too large for NATS", "enrollment", c.Enrollment, "error", err)
		r.conn.recheckLimit()
	}
	if c.isSync() {
		r.contacts.record(c.spoke, &c.request, arrived, out, err)
	}
	if r.onFabric() && err == nil && c.FollowsEpochs && out.Epoch.isAfter(c.Epoch.UID) {
		// The copy that this one has replaced may always answer first, and the spoke would never see this reply.
		announcement, _ := json.Marshal(out.Epoch)         // it holds no text
		_ = r.conn.publish(c.channel.wake(), announcement) // if it is lost, the next request brings another
	}
	return whole, err
}

func (r *responder) answerPart(ctx context.Context, c *call) ([]byte, error) {
	if err := r.admitPart(c); err != nil {
		return r.refuse(c, err)
	}
	subject := c.msg.Subject
	if c.Fetch != nil {
		next, err := r.transfers.fetch(subject, c.Fetch, c.replyRoom)
		return r.packPart(c, next, err)
	}
	message, age, err := r.transfers.receive(subject, c.Part)
	if message == nil {
		return r.packPart(c, nil, err)
	}
	inner, err := r.open(&nats.Msg{Subject: subject, Reply: c.msg.Reply, Data: message})
	if err != nil {
		return r.refuse(c, err)
	}
	inner.Now = inner.Now.Add(age) // or the time of the transfer would count as the skew of the spoke's clock
	whole, err := r.answerWhole(ctx, inner)
	if err != nil {
		return r.refuse(c, err)
	}
	first, err := r.transfers.offer(subject, message, whole, c.replyRoom)
	return r.packPart(c, first, err)
}

// admitPart lets only an enrolled spoke use the hub's memory. A part of a sync also shows that the spoke is there.
func (r *responder) admitPart(c *call) error {
	err := r.hub.store.View(func(v *fold.View) error {
		e, ok := v.Enrollment(c.Enrollment)
		if !ok || e.SpokeKey != c.spoke || e.Revoked() {
			return errNotEnrolled()
		}
		return checkEnabled(v, e.ProjectUID)
	})
	if err == nil && c.isSync() {
		r.contacts.hearPart(c.Enrollment)
		r.hub.peers.hearPart(c.Enrollment)
	}
	return err
}

func (r *responder) packPart(c *call, p *part, err error) ([]byte, error) {
	if err != nil {
		return r.refuse(c, err)
	}
	return r.pack(c, &reply{hello: hello{Protocol: protocolVersion}, Part: p})
}

func (r *responder) refuse(c *call, refusal error) ([]byte, error) {
	if r.onFabric() && r.leavesToOtherCopy(&c.request, refusal) {
		return nil, nil
	}
	refusal = cmp.Or(r.confirmLeader(), refusal)
	hubHello := hello{Protocol: protocolVersion, Features: r.hub.store.Features()}
	out := &reply{hello: hubHello, Error: proto.AsError(refusal)}
	message, err := r.pack(c, out)
	if len(message) > c.maxPayload {
		tooLarge := errMaxPayload(proto.RoleHub, proto.RoleSpoke, len(message), c.maxPayload)
		r.logger.Warn("a refusal is too large for NATS", "refusal", refusal, "error", tooLarge)
		out.Error = proto.AsError(tooLarge)
		return r.pack(c, out)
	}
	return message, err
}

func (r *responder) pack(c *call, out *reply) ([]byte, error) {
	out.Now, out.MaxPayload, out.WorkedMS = r.hub.store.Now(), c.maxPayload, time.Since(c.began).Milliseconds()
	out.Ticket = r.hub.node().starts.newTicket()
	return pack(forReply, r.hub.keys.signing, c.msg.Data, out)
}

// leavesToOtherCopy reports whether a refusal must not be sent on an existing NATS deployment. The copy that has
// replaced this hub gets the same request there, and the spoke takes whichever answer comes first.
func (r *responder) leavesToOtherCopy(req *request, refusal error) bool {
	leaves := proto.HoldingState(refusal) == proto.StateReplaced
	// If the store is damaged, the refusal says so.
	_ = r.hub.store.View(func(v *fold.View) error {
		if _, known := v.Enrollment(req.Enrollment); !known {
			leaves = len(v.Replacements()) > 0
		}
		return nil
	})
	return leaves
}
