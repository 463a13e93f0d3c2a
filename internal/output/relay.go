// Package output lets a daemon show the output of runs, which lies on their machines.
//
// Nothing dials a machine. A request for a piece of a log waits here until the runner takes it over its own
// connection, or the runner's spoke does with a sync. The answer comes back the same way, and is never stored.
// Only the ends of failed runs' output are, in side tables, and so are the bodies of pings.
//
// Requests never travel from a spoke to its hub, so a machine has no way to ask for another's output.
package output

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/dispatch"
	"github.com/katacron/katacron/internal/output/worklist"
	"github.com/katacron/katacron/proto"
)

// maxOpenRequests bounds the reads that wait for all machines together, and so the pieces in memory.
const maxOpenRequests = 512

// Federation is how a relay reaches its peers.
type Federation interface {
	// WakeSpoke has a spoke sync soon, and SyncSoon has this daemon do so with its hub.
	WakeSpoke(e *proto.Enrollment)
	SyncSoon(project proto.UID)
}

// Relay passes requests for output to machines, and their answers back.
type Relay struct {
	ctx     context.Context
	store   *fold.Store
	started time.Time
	// connected is closed once peers and fleet are set.
	connected chan struct{}
	peers     Federation
	fleet     dispatch.Fleet

	mu     sync.Mutex
	queues map[supplier]*queue
	open   int
	// onThisHost holds the runners that have listened from this daemon's host since it started.
	onThisHost map[supplier]bool
	// forHub holds, by project, the work of this daemon as a spoke.
	forHub map[proto.UID]*hubRequests
}

// supplier is who alone may see a request and answer it: a runner of this daemon, or a spoke.
type supplier struct {
	project    proto.UID
	machine    proto.Machine
	enrollment proto.UID
}

// queue exists while a supplier has a request or a listener.
type queue struct {
	requests  []*pending
	listeners []chan struct{}
}

// Host names the daemon on whose host a client is, which in a cluster is one of several. It is empty for a client
// that is elsewhere.
type Host string

// question is a request, and where its reader is.
type question struct {
	proto.OutputRequest
	reader Host
}

type pending struct {
	question
	// sent says that a spoke has been given the request.
	sent   bool
	answer chan proto.OutputAnswer
}

// NewRelay returns a relay that works until ctx ends. Syncs may use it at once, and all else after Connect.
func NewRelay(ctx context.Context, store *fold.Store) *Relay {
	r := &Relay{
		ctx:        ctx,
		store:      store,
		started:    time.Now(),
		connected:  make(chan struct{}),
		queues:     map[supplier]*queue{},
		onThisHost: map[supplier]bool{},
		forHub:     map[proto.UID]*hubRequests{},
	}
	context.AfterFunc(ctx, store.Watch(r.noteChange))
	return r
}

// noteChange wakes every listener when one may have lost its token, or its actor by a join or a leave.
func (r *Relay) noteChange(change fold.Change) {
	if change.Type != proto.TokenRevoked && change.Type != proto.FederationBound {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, q := range r.queues {
		q.tellListeners()
	}
}

// Connect gives the relay what is made after it.
func (r *Relay) Connect(peers Federation, fleet dispatch.Fleet) {
	r.peers, r.fleet = peers, fleet
	close(r.connected)
}

// withQueue calls use with a supplier's queue, under the lock.
func (r *Relay) withQueue(s supplier, use func(*queue)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	q := r.queues[s]
	if q == nil {
		q = new(queue)
	}
	use(q)
	if len(q.requests)+len(q.listeners) == 0 {
		delete(r.queues, s)
	} else {
		r.queues[s] = q
	}
}

func (q *queue) tellListeners() {
	for _, changed := range q.listeners {
		select {
		case changed <- struct{}{}:
		default:
		}
	}
}

// add returns nil if too many requests are open.
func (r *Relay) add(s supplier, req question) (p *pending) {
	r.withQueue(s, func(q *queue) {
		if len(q.requests) < worklist.MaxRequests && r.open < maxOpenRequests {
			p = &pending{question: req, answer: make(chan proto.OutputAnswer, 1)}
			q.requests = append(q.requests, p)
			r.open++
			q.tellListeners()
		}
	})
	return p
}

// take removes a request, and returns it if it was still open.
func (r *Relay) take(s supplier, id proto.UID) (p *pending) {
	r.withQueue(s, func(q *queue) {
		if i := slices.IndexFunc(q.requests, func(p *pending) bool { return p.ID == id }); i >= 0 {
			p = q.requests[i]
			q.requests = slices.Delete(q.requests, i, i+1)
			r.open--
		}
	})
	return p
}

// withdraw ends a request that has not been answered.
func (r *Relay) withdraw(s supplier, id proto.UID) {
	if r.take(s, id) != nil {
		r.withQueue(s, (*queue).tellListeners)
	}
}

// deliver ignores an answer to a request that is not open for this supplier, since its reader may have left.
func (r *Relay) deliver(s supplier, answer proto.OutputAnswer) {
	p := r.take(s, answer.ID)
	if p == nil {
		return
	}
	if answer.Refusal == "" && !fits(&answer.Piece, &p.OutputRequest) {
		answer = proto.OutputAnswer{ID: answer.ID, Refusal: proto.OutputUnreadable}
	}
	p.answer <- answer
}

// fits reports whether a piece is the one that was asked for, and gets its reader further if the log has more.
func fits(piece *proto.OutputPiece, req *proto.OutputRequest) bool {
	if len(piece.Data) == 0 {
		return piece.Offset == req.Offset && piece.Size <= req.Offset
	}
	return piece.Offset == req.Offset && len(piece.Data) <= req.MaxBytes && piece.NextOffset() <= piece.Size
}

func (r *Relay) list(s supplier, runner Host) (open []proto.OutputRequest) {
	r.withQueue(s, func(q *queue) {
		for _, p := range q.requests {
			p.sent, p.Local = true, p.reader != "" && p.reader == runner
			open = append(open, p.OutputRequest)
		}
	})
	return open
}

// Listener is a runner that waits for requests.
type Listener struct {
	// Changed is signalled when Requests may return something else, or the runner's access may have changed.
	Changed  chan struct{}
	relay    *Relay
	supplier supplier
	host     Host
}

// Listen registers a runner, whose actor the caller has checked, until the listener is closed.
func (r *Relay) Listen(project proto.UID, machine proto.Machine, host Host) *Listener {
	l := &Listener{make(chan struct{}, 1), r, supplier{project: project, machine: machine}, host}
	r.withQueue(l.supplier, func(q *queue) {
		q.listeners = append(q.listeners, l.Changed)
		if host != "" {
			r.onThisHost[l.supplier] = true
		}
	})
	return l
}

// Requests returns those that are open.
func (l *Listener) Requests() []proto.OutputRequest { return l.relay.list(l.supplier, l.host) }

// Close ends the listener.
func (l *Listener) Close() {
	l.relay.withQueue(l.supplier, func(q *queue) {
		q.listeners = slices.DeleteFunc(q.listeners, func(c chan struct{}) bool { return c == l.Changed })
	})
}

// Answer takes an answer from a runner, whose actor the caller has checked.
func (r *Relay) Answer(project proto.UID, machine proto.Machine, answer proto.OutputAnswer) {
	r.deliver(supplier{project: project, machine: machine}, answer)
}
