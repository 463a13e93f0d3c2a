package federation

import (
	"context"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/proto"
)

// responder connects a hub to NATS: it answers requests, and wakes the spokes
// that have something to pull.
type responder struct {
	hub      *hub
	conn     *nats.Conn
	gate     *gate // nil on an existing NATS deployment
	contacts *contacts
	logger   hclog.Logger
	// byActor holds the enrollments that have been used, revoked ones too. It is replaced, never changed.
	byActor atomic.Pointer[map[spokeActor][]proto.Enrollment]

	mu       sync.Mutex
	stopped  bool
	busy     map[string]*nats.Msg // subjects with a request in hand, and the one that waits
	inHand   map[string]int       // by the key that a subject names
	news     map[news]bool
	wake     chan struct{}
	handlers sync.WaitGroup
}

type spokeActor struct {
	project proto.UID
	actor   string
}

// news is a kind of event that has been committed since spokes were last woken.
type news struct {
	project, origin proto.UID
	runBy           string // the actor, if the event is a run
	onlyFor         string // the actor, if the event is about a machine
	enrollments     bool
	everyone        bool // wake-ups may have been lost
}

// One spoke has at most this many requests in hand, across its projects, and all
// spokes together at most maxInHand. The rest go unanswered, and are sent again.
const (
	maxInHandPerKey = 16
	maxInHand       = 2048
)

func newResponder(h *hub, logger hclog.Logger) *responder {
	return &responder{
		hub: h, logger: logger, contacts: &contacts{store: h.store, fresh: map[proto.UID]proto.Contact{}}, wake: make(chan struct{}, 1),
		busy: map[string]*nats.Msg{}, inHand: map[string]int{}, news: map[news]bool{},
	}
}

func hubChannels(hub proto.UID) channel { return channel("kata." + hub.String() + ".*.*") }

func (r *responder) subscribe(ctx context.Context) error {
	for _, subject := range hubChannels(r.hub.store.Instance()).up() {
		if _, err := r.conn.Subscribe(subject, func(msg *nats.Msg) { r.accept(ctx, msg) }); err != nil {
			return err
		}
	}
	if !r.conn.IsConnected() {
		return nil // the subscriptions are made on connecting
	}
	return r.conn.Flush()
}

func keyOf(subject string) string { return strings.Split(subject, ".")[2] }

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
	if len(r.busy) >= maxInHand || r.inHand[keyOf(msg.Subject)] >= maxInHandPerKey {
		return
	}
	r.inHand[keyOf(msg.Subject)]++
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
		if r.inHand[keyOf(subject)]--; r.inHand[keyOf(subject)] == 0 {
			delete(r.inHand, keyOf(subject))
		}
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
	handle := map[string]func(context.Context, proto.PublicKey, *request) (*reply, error){
		c.join(): r.hub.join, c.sync(): r.hub.sync, c.lease(): r.hub.lease, c.claims(): r.hub.claims,
	}[msg.Subject]
	if handle == nil || !strings.HasPrefix(msg.Reply, c.replies()+".") || !server.IsValidPublishSubject(msg.Reply) {
		return nil, proto.Errorf(proto.CodeForbidden, "its subjects are not its sender's")
	}
	arrived := r.hub.store.Now()
	out, err := handle(ctx, spoke, &req)
	if msg.Subject == c.sync() {
		r.contacts.record(spoke, &req, arrived, out, err)
	}
	if err != nil {
		out = &reply{hello: hello{Protocol: protocolVersion, Features: r.hub.store.Features()}, Error: proto.AsError(err)}
	}
	return pack(forReply, r.hub.keys.signing, msg.Data, out)
}

func (r *responder) note(change fold.Change) {
	switch change.Type {
	case proto.RunObserved:
		r.announce(news{project: change.Project, origin: change.Origin, runBy: change.Actor})
	case proto.OccurrenceSkipped, proto.HistorySummarized:
		r.announce(news{project: change.Project, origin: change.Origin, onlyFor: change.Actor})
	case proto.FederationJoined, proto.FederationRevoked:
		r.announce(news{enrollments: true})
	case proto.FederationBound, proto.FederationReleased:
		// An event that leaves quarantine is news to the spoke that wrote it, too.
		r.announce(news{project: change.Project})
	default:
		if !change.Type.Private() {
			r.announce(news{project: change.Project, origin: change.Origin})
		}
	}
}

func (r *responder) announce(n news) {
	r.mu.Lock()
	r.news[n] = true
	r.mu.Unlock()
	nudge(r.wake)
}

// run wakes spokes until ctx ends, and then waits for the requests in hand.
func (r *responder) run(ctx context.Context) {
	defer r.hub.store.Watch(r.note)()
	r.announce(news{everyone: true})
	spokes := r.spokes()
	keep := time.NewTicker(keepContactsEvery)
	defer keep.Stop()
	for {
		select {
		case <-r.wake:
		case <-keep.C:
			r.keepContacts(ctx)
		case <-ctx.Done():
			r.mu.Lock()
			r.stopped = true
			r.mu.Unlock()
			r.handlers.Wait()
			r.keepContacts(context.WithoutCancel(ctx))
			return
		}
		r.mu.Lock()
		fresh := r.news
		r.news = map[news]bool{}
		r.mu.Unlock()
		if fresh[news{enrollments: true}] {
			spokes = r.spokes()
		}
		if fresh[news{everyone: true}] {
			for project := range spokes {
				fresh[news{project: project}] = true
			}
		}
		r.wakeSpokes(spokes, fresh)
	}
}

func (r *responder) keepContacts(ctx context.Context) {
	if err := r.contacts.keep(ctx); err != nil {
		r.logger.Warn("cannot store when spokes were last seen", "error", err)
	}
}

func (n news) concerns(spoke *proto.Enrollment) bool {
	switch {
	case n.origin == spoke.SpokeInstance:
		return false
	case n.onlyFor != "":
		return n.onlyFor == spoke.Actor
	default:
		return n.runBy == "" || n.runBy == spoke.Actor || spoke.Runs == proto.RunsAll
	}
}

func (r *responder) wakeSpokes(spokes map[proto.UID][]proto.Enrollment, fresh map[news]bool) {
	woken := map[proto.UID]bool{}
	for n := range fresh {
		for _, e := range spokes[n.project] {
			if n.concerns(&e) && !woken[e.UID] {
				woken[e.UID] = true
				// A wake-up that is lost is made good by the spoke's slow poll.
				_ = r.conn.Publish(channelOf(r.hub.store.Instance(), e.SpokeKey, e.UID).wake(), nil)
			}
		}
	}
}

// spokes returns the live spokes of each project, and cuts off the revoked.
func (r *responder) spokes() map[proto.UID][]proto.Enrollment {
	byProject := map[proto.UID][]proto.Enrollment{}
	byActor := map[spokeActor][]proto.Enrollment{}
	var revoked []proto.UID
	if err := r.hub.store.View(func(v *fold.View) error {
		for e := range v.Enrollments() {
			if e.Joined() {
				actor := spokeActor{e.ProjectUID, e.Actor}
				byActor[actor] = append(byActor[actor], e)
			}
			if e.Revoked() {
				revoked = append(revoked, e.UID)
			} else if e.Joined() {
				byProject[e.ProjectUID] = append(byProject[e.ProjectUID], e)
			}
		}
		return nil
	}); err != nil {
		r.logger.Error("cannot read the enrollments", "error", err)
	}
	r.byActor.Store(&byActor)
	for _, enrollment := range revoked {
		if r.gate != nil {
			r.gate.cut(enrollment)
		}
	}
	return byProject
}

func nudge(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
