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
	hub       *hub
	conn      *hubConnection
	auth      *authenticator // nil on an existing NATS deployment
	contacts  *contacts
	transfers *transfers
	logger    hclog.Logger
	directory *directory
	cluster   Cluster // nil for a lone hub
	// announced is the addresses that the spokes were last woken for. It belongs to run.
	announced []string

	mu          sync.Mutex
	stopped     bool
	busy        map[string]*nats.Msg // subjects with a request in progress, and the request that waits behind it
	inProgress  map[string]int       // requests in progress, by the key that their subject names
	wakeReasons map[wakeReason]bool
	wake        chan struct{}
	handlers    sync.WaitGroup
}

// One spoke has at most this many requests in progress, across its projects, and all spokes together
// at most maxInProgress. The rest go unanswered, and are sent again.
const (
	maxInProgressPerKey = 16
	maxInProgress       = 2048
)

// A hub that NATS refuses a subscription or a publish asks again this often.
const recheckRefusalEvery = 3 * time.Second

func newResponder(h *hub, logger hclog.Logger) *responder {
	return &responder{
		hub:         h,
		logger:      logger,
		conn:        new(hubConnection),
		transfers:   &transfers{bySubject: map[string]transfer{}},
		contacts:    newContacts(h.store),
		directory:   newDirectory(),
		busy:        map[string]*nats.Msg{},
		inProgress:  map[string]int{},
		wakeReasons: map[wakeReason]bool{},
		wake:        make(chan struct{}, 1),
	}
}

func hubChannels(hub proto.UID) channel { return channel("kata." + hub.String() + ".*.*") }

func (r *responder) onFabric() bool { return r.auth == nil }

// prepareConnection sets up the connection that brings the spokes' requests, and does not start it.
func (r *responder) prepareConnection(ctx context.Context, dial dialFunc) {
	r.conn = &hubConnection{
		dial:         dial,
		subjects:     hubChannels(r.hub.store.Instance()).toHub(),
		handle:       func(msg *nats.Msg) { r.accept(ctx, msg) },
		onConnect:    func() { r.queueWake(wakeReason{everyone: true}) },
		recheckEvery: recheckRefusalEvery,
		logger:       r.logger,
	}
}

func keyOf(subject string) string { return strings.Split(subject, ".")[2] }

// accept handles one request at a time from each spoke, so that a flood from one does not slow the
// others. Only the newest request waits behind it, because a spoke that asks again after losing its
// connection no longer waits for the earlier answers.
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
	if len(r.busy) >= maxInProgress || r.inProgress[keyOf(msg.Subject)] >= maxInProgressPerKey {
		return
	}
	r.inProgress[keyOf(msg.Subject)]++
	r.busy[msg.Subject] = nil
	r.handlers.Go(func() {
		for ; msg != nil; msg = r.next(msg.Subject) {
			answer, err := r.answer(ctx, msg)
			if err == nil && answer != nil {
				err = r.conn.publish(msg.Reply, answer)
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
		key := keyOf(subject)
		r.inProgress[key]--
		if r.inProgress[key] == 0 {
			delete(r.inProgress, key)
		}
		return nil
	}
	r.busy[subject] = nil
	return waiting
}

// run wakes spokes until ctx ends, and then waits for the requests in progress.
func (r *responder) run(ctx context.Context) {
	defer r.hub.store.Watch(r.noteChange)()
	r.announced = r.memberAddresses()
	r.queueWake(wakeReason{everyone: true})
	r.loadSpokes()
	saveTicker := time.NewTicker(saveContactsEvery)
	defer saveTicker.Stop()
	probeTicker := time.NewTicker(probeTick)
	defer probeTicker.Stop()
	for {
		select {
		case <-r.wake:
		case <-probeTicker.C:
			r.probe()
			r.announceMembers()
			r.transfers.dropAbandoned(time.Now())
		case <-saveTicker.C:
			r.saveContacts(ctx)
		case <-ctx.Done():
			r.mu.Lock()
			r.stopped = true
			r.mu.Unlock()
			r.handlers.Wait()
			r.saveContacts(context.WithoutCancel(ctx))
			return
		}
		r.mu.Lock()
		reasons := r.wakeReasons
		r.wakeReasons = map[wakeReason]bool{}
		r.mu.Unlock()
		for reason := range reasons {
			if !reason.enrollment.IsZero() {
				r.followEnrollment(reason.enrollment)
			}
		}
		r.wakeSpokes(reasons)
	}
}

func (r *responder) saveContacts(ctx context.Context) {
	if err := r.contacts.save(ctx, r.directory.has); err != nil {
		r.logger.Warn("cannot store when spokes were last seen", "error", err)
	}
}

// loadSpokes fills the directory, and disconnects those that were revoked before the hub began to watch for that.
func (r *responder) loadSpokes() {
	var enrollments []*proto.Enrollment
	var revoked []proto.UID
	if err := r.hub.store.View(func(v *fold.View) error {
		for binding := range v.Bindings() {
			for e := range v.LiveEnrollments(binding.ProjectUID) {
				enrollments = append(enrollments, &e)
			}
		}
		revoked = v.Revoked()
		return nil
	}); err != nil {
		r.logger.Error("cannot read the enrollments", "error", err)
	}
	for _, e := range enrollments {
		r.directory.put(e)
	}
	for _, uid := range revoked {
		r.dropSpoke(uid)
	}
}

// followEnrollment takes in the change to one enrollment.
func (r *responder) followEnrollment(uid proto.UID) {
	var e proto.Enrollment
	if err := r.hub.store.View(func(v *fold.View) error { e, _ = v.Enrollment(uid); return nil }); err != nil {
		r.logger.Error("cannot read an enrollment", "enrollment", uid, "error", err)
	}
	if e.Revoked() {
		r.dropSpoke(uid)
	} else {
		r.directory.put(&e)
	}
}

func (r *responder) dropSpoke(enrollment proto.UID) {
	r.directory.remove(enrollment)
	if !r.onFabric() {
		r.auth.disconnectEnrollment(enrollment)
	}
}
