package federation

import (
	"context"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/nats-io/nats.go"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/proto"
)

// responder connects a hub to NATS: it answers requests, and wakes the spokes
// that have something to pull.
type responder struct {
	hub    *hub
	conn   *nats.Conn
	logger hclog.Logger

	mu       sync.Mutex
	stopped  bool
	busy     map[string]*nats.Msg // subjects with a request in hand, and the one that waits
	lastSeen map[proto.UID]time.Time
	news     map[news]bool
	wake     chan struct{}
	handlers sync.WaitGroup
}

// news is a kind of event that has been committed since spokes were last woken.
type news struct {
	project, origin proto.UID
	runBy           string // the actor, if the event is a run
	enrollments     bool
}

func newResponder(h *hub, conn *nats.Conn, logger hclog.Logger) *responder {
	return &responder{
		hub: h, conn: conn, logger: logger, wake: make(chan struct{}, 1),
		busy: map[string]*nats.Msg{}, lastSeen: map[proto.UID]time.Time{}, news: map[news]bool{},
	}
}

func (r *responder) subscribe(ctx context.Context) error {
	every := channel("kata." + r.hub.store.Instance().String() + ".*.*")
	for _, subject := range []string{every.join(), every.sync()} {
		if _, err := r.conn.Subscribe(subject, func(msg *nats.Msg) { r.accept(ctx, msg) }); err != nil {
			return err
		}
	}
	return r.conn.Flush()
}

// accept takes one request at a time from each spoke, so that a flood takes
// nothing from the others. Only the newest waits behind it: a spoke that lost
// its connection asks again, and has given up on the earlier ones.
func (r *responder) accept(ctx context.Context, msg *nats.Msg) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.stopped {
		return
	}
	if _, busy := r.busy[msg.Subject]; busy {
		r.busy[msg.Subject] = msg
		return
	}
	r.busy[msg.Subject] = nil
	r.handlers.Go(func() {
		for ; msg != nil; msg = r.next(msg.Subject) {
			answer, err := r.answer(ctx, msg)
			if err == nil {
				err = msg.Respond(answer)
			}
			if err != nil && ctx.Err() == nil {
				r.logger.Warn("a request went unanswered", "subject", msg.Subject, "error", err)
			}
		}
	})
}

// next takes the request that waits on a subject, or frees the subject and returns nil.
func (r *responder) next(subject string) *nats.Msg {
	r.mu.Lock()
	defer r.mu.Unlock()
	waiting := r.busy[subject]
	if waiting == nil || r.stopped {
		delete(r.busy, subject)
		return nil
	}
	r.busy[subject] = nil
	return waiting
}

func (r *responder) answer(ctx context.Context, msg *nats.Msg) ([]byte, error) {
	var req request
	spoke, err := unpack(forRequest, msg.Data, []byte(msg.Subject), &req)
	if err != nil {
		return nil, err
	}
	// The hub may publish anywhere, so a reply subject must not make it speak for the spoke.
	c := channelOf(r.hub.store.Instance(), spoke, req.Enrollment)
	handle := map[string]func(context.Context, proto.PublicKey, *request) (*reply, error){c.join(): r.hub.join, c.sync(): r.hub.sync}[msg.Subject]
	if handle == nil || !strings.HasPrefix(msg.Reply, c.replies()+".") {
		return nil, proto.Errorf(proto.CodeForbidden, "its subjects are not its sender's")
	}
	out, err := handle(ctx, spoke, &req)
	if err != nil {
		out = &reply{hello: hello{Protocol: protocolVersion, Features: r.hub.store.Features()}, Error: proto.AsError(err)}
	} else {
		r.mu.Lock()
		r.lastSeen[req.Enrollment] = r.hub.store.Now()
		r.mu.Unlock()
	}
	return pack(forReply, r.hub.keys.signing, msg.Data, out)
}

func (r *responder) seen(enrollment proto.UID) time.Time {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.lastSeen[enrollment]
}

func (r *responder) note(change fold.Change) {
	n := news{project: change.Project, origin: change.Origin}
	switch {
	case change.Type == proto.RunObserved:
		n.runBy = change.Actor
	case change.Type.Private():
		n = news{enrollments: true}
	}
	r.mu.Lock()
	r.news[n] = true
	r.mu.Unlock()
	nudge(r.wake)
}

// run wakes spokes until ctx ends, and then waits for the requests in hand.
func (r *responder) run(ctx context.Context) {
	defer r.hub.store.Watch(r.note)()
	r.note(fold.Change{Type: proto.FederationJoined})
	var spokes map[proto.UID][]proto.Enrollment
	for {
		select {
		case <-r.wake:
		case <-ctx.Done():
			r.mu.Lock()
			r.stopped = true
			r.mu.Unlock()
			r.handlers.Wait()
			return
		}
		r.mu.Lock()
		fresh := r.news
		r.news = map[news]bool{}
		r.mu.Unlock()
		if fresh[news{enrollments: true}] {
			spokes = r.spokes()
		}
		woken := map[proto.UID]bool{}
		for n := range fresh {
			for _, e := range spokes[n.project] {
				wanted := n.origin != e.SpokeInstance && (n.runBy == "" || n.runBy == e.Actor || e.Runs == proto.RunsAll)
				if wanted && !woken[e.UID] {
					woken[e.UID] = true
					// A wake-up that is lost is made good by the spoke's slow poll.
					_ = r.conn.Publish(channelOf(r.hub.store.Instance(), e.SpokeKey, e.UID).wake(), nil)
				}
			}
		}
	}
}

func (r *responder) spokes() map[proto.UID][]proto.Enrollment {
	byProject := map[proto.UID][]proto.Enrollment{}
	if err := r.hub.store.View(func(v *fold.View) error {
		for e := range v.Enrollments() {
			if e.Joined() && !e.Revoked() {
				byProject[e.ProjectUID] = append(byProject[e.ProjectUID], e)
			}
		}
		return nil
	}); err != nil {
		r.logger.Error("cannot read the enrollments", "error", err)
	}
	return byProject
}

func nudge(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
