package federation

import (
	"errors"
	"strings"
	"sync"

	"github.com/go-json-experiment/json"
	"github.com/nats-io/nats.go"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/proto"
)

// This file carries the verdicts on a spoke's starts from its hub to the spoke.

// ClonedSpokes returns the spokes of which this hub is refusing copies.
func (n *Node) ClonedSpokes() []ClonedSpoke { return n.starts.cloned() }

// admitStart refuses a request from another start of its spoke than the one that is served.
// A request that has no live enrollment is left for its handler to refuse.
func (r *responder) admitStart(c *call) error {
	starts := r.hub.node().starts
	if c.msg.Subject == c.channel.join() || starts.hearServed(c.channel, c.Start) {
		return nil
	}
	var e proto.Enrollment
	var isLive bool
	if err := r.hub.store.View(func(v *fold.View) error {
		e, isLive = v.Enrollment(c.Enrollment)
		isLive = isLive && e.SpokeKey == c.spoke && !e.Revoked() && checkEnabled(v, e.ProjectUID) == nil
		return nil
	}); err != nil || !isLive {
		return err
	}
	mayBeConnected := func(start proto.UID) bool { return r.onFabric() || r.auth.hasConnection(e.UID, start) }
	decided := starts.judge(c.channel, &e, c.Start, mayBeConnected)
	if decided == serveStart {
		return nil
	}
	r.wakeSpoke(&e) // so that the start which is served shows whether it is still there
	if decided == refuseCopy {
		return errCloned(e.Name)
	}
	return proto.Errorf(proto.CodeUnavailable,
		"the hub is finding out whether an earlier start of spoke %s is still running", e.Name).
		WithHint("this ends within seconds").WithData("undecided", true)
}

func errCloned(name string) error {
	return proto.Errorf(proto.CodeUnavailable,
		"this daemon is a copy of spoke %s, and the hub serves another copy of the same home instead", name).
		WithHint("stop this one; or run `kata up --join CODE` here with a code from `kata machine invite`, "+
			"and it joins as a new machine").
		WithData("state", proto.StateCloned)
}

func isUndecided(err error) bool {
	refusal, ok := errors.AsType[*proto.Error](err)
	var data struct {
		Undecided bool `json:"undecided"`
	}
	return ok && json.Unmarshal(refusal.Data, &data) == nil && data.Undecided
}

// Copies share their subjects, and of the requests that wait on one subject only the newest is answered. So that no
// copy drops another's, a request waits under its subject and its start, which its reply subject gives.

// startSeparator cannot be in a subject.
const startSeparator = " "

func waitingByStart(accept nats.MsgHandler) nats.MsgHandler {
	return func(msg *nats.Msg) {
		// After the start come the tokens of the connection and of the request.
		if _, rest, _ := strings.Cut(msg.Reply, ".reply."); strings.Count(rest, ".") == 2 {
			msg.Subject += startSeparator + rest[:strings.IndexByte(rest, '.')]
		}
		accept(msg)
	}
}

// asSent undoes waitingByStart.
func asSent(msg *nats.Msg) *nats.Msg {
	subject, _, _ := strings.Cut(msg.Subject, startSeparator)
	return &nats.Msg{Subject: subject, Reply: msg.Reply, Data: msg.Data}
}

// ownStart is what a spoke says of its start to one hub. All its links to that hub share it.
type ownStart struct {
	mu    sync.Mutex
	claim startClaim
}

func (o *ownStart) get() startClaim {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.claim
}

func (o *ownStart) note(answer *reply) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.claim.Ticket = answer.Ticket
	switch {
	case answer.Error == nil:
		o.claim.Served, o.claim.Refused = true, false
	case proto.HoldingState(answer.Error) == proto.StateCloned:
		o.claim.Served, o.claim.Refused = false, true
	}
}

// sayStopping tells the hub that this start ends, if that needs no new connection. The message may be lost.
func (l *link) sayStopping() {
	req := &request{Enrollment: l.enrollment, Start: l.start.get()}
	// A hub that gives no tickets would take it for a sync.
	if !l.isOpen() || req.Start.Ticket == 0 {
		return
	}
	req.Start.Stopping = true
	subject := l.channel().sync()
	if message, err := pack(forRequest, l.key, []byte(subject), req); err == nil {
		_ = l.conn.PublishRequest(subject, l.conn.NewRespInbox(), message)
	}
}

// CheckNotCopy refuses a project whose hub serves another copy of this daemon's home, with the holding state
// StateCloned. That lasts until a sync succeeds, also while the hub is out of reach.
func (n *Node) CheckNotCopy(project proto.UID) error {
	s := n.syncer(project)
	if s == nil {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.refusedAsCopy
}
