package cluster

import (
	"context"
	"errors"
	"math/rand/v2"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/proto"
)

const (
	// A commit has this long to reach a majority, and a little longer for each further part.
	commitTimeout  = 5 * time.Second
	timeoutPerPart = 500 * time.Millisecond
	confirmTimeout = 2 * time.Second
)

// Term is one stretch for which a member leads. It lasts only while the member's database is known to be the latest
// in the cluster, so it ends at the first commit whose outcome is not known.
type Term struct {
	// Store takes the hub's commands. Each commit is answered once a majority has it on disk.
	Store *fold.Store
	// Inherited holds the settings that other members have, and this one has not.
	Inherited Settings

	member   *Member
	raftTerm uint64
	// valid ends when the term can commit no more. working ends before that, when the hub should stop.
	valid, working context.Context
	end, stopWork  context.CancelFunc
	hub            atomic.Pointer[Hub]
	// successor is set once the member means to hand over. A zero ID stands for whoever is furthest on.
	successor atomic.Pointer[proto.UID]
	brokers   atomic.Pointer[[]string]

	mu        sync.Mutex
	followers map[proto.UID]*follower
	// servingSince is zero until the hub takes requests and reports. firstCommit is the last that was made by then.
	servingSince time.Time
	firstCommit  int64

	// promoting is the member whose vote Raft already lists, although no majority has stored that yet.
	promoting atomic.Pointer[proto.UID]
}

// Hub is what a leader runs.
type Hub interface {
	// TryServe answers a request, unless the hub is stopping.
	TryServe(http.ResponseWriter, *http.Request) bool
	// BrokerAddress returns where the embedded broker listens, or "" if none runs.
	BrokerAddress() string
	// TakeSpooled records a run that `kata cron wrap` has left in a member's home.
	TakeSpooled(ctx context.Context, record []byte) error
}

// Serve has the requests of all members go to a hub, until it should stop.
func (t *Term) Serve(hub Hub) {
	t.mu.Lock()
	t.servingSince, t.firstCommit = time.Now(), t.member.machine.last.Load()
	t.mu.Unlock()
	t.member.leadFailure.note(nil)
	t.hub.Store(&hub)
	t.member.changed.raise()
}

// servedFor is zero while the hub is still starting.
func (t *Term) servedFor() time.Duration {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.servingSince.IsZero() {
		return 0
	}
	return time.Since(t.servingSince)
}

// Over returns a channel that is closed once the term can commit no more.
func (t *Term) Over() <-chan struct{} { return t.valid.Done() }

func errNotLeading() error {
	return proto.Errorf(proto.CodeUnavailable, "this member no longer leads its cluster, so the request was not taken").
		WithHint("try again; `kata cluster status` shows the members").NotTaken()
}

func errOutcomeUnknown(why string) error {
	return proto.Errorf(proto.CodeUnavailable, "the write may or may not take effect: %s", why).
		WithHint("look before you repeat it; `kata cluster status` shows the members")
}

// Replicate implements eventlog.Replicator.
func (t *Term) Replicate(number int64, data []byte, store func() error) error {
	if !t.isCurrent() {
		return errNotLeading()
	}
	commit := proposed{fold.Commit{Number: number, Data: data}, rand.Uint64()} //nolint:gosec // not a secret
	p := &proposal{id: commit.id, store: store, result: make(chan error, 1)}
	machine := t.member.machine
	machine.pending.Store(p)
	err := t.propose(commit.entries())
	switch {
	case !machine.pending.CompareAndSwap(p, nil):
		err = <-p.result
	case errors.Is(err, raft.ErrNotLeader), errors.Is(err, raft.ErrLeadershipTransferInProgress):
		err = errNotLeading()
	case errors.Is(err, context.DeadlineExceeded):
		err = errOutcomeUnknown("no majority of the cluster has stored it in time")
	case err == nil, errors.Is(err, context.Canceled), errors.Is(err, raft.ErrLeadershipLost):
		err = errOutcomeUnknown("the leader lost touch with the majority of its cluster meanwhile")
	default:
		err = errOutcomeUnknown("the leader cannot store it: " + err.Error())
	}
	if err != nil {
		t.end()
	}
	return err
}

// propose returns once the last entry has been applied. If it returns ErrNotLeader, that is not in the log.
func (t *Term) propose(entries [][]byte) error {
	ctx, cancel := context.WithTimeout(t.valid, commitTimeout+time.Duration(len(entries)-1)*timeoutPerPart)
	defer cancel()
	return await(ctx, func() (last raft.Future) {
		for _, entry := range entries {
			last = t.member.raft.Apply(entry, commitTimeout)
		}
		return last
	})
}

func (t *Term) isCurrent() bool { return t.valid.Err() == nil && t.member.leadsIn(t.raftTerm) }

// Confirm implements eventlog.Replicator.
func (t *Term) Confirm() error { return t.confirmSince(time.Now()) }

// confirmSince returns nil once a majority has followed this member at some moment after the given one.
// No other can have been elected before that moment.
func (t *Term) confirmSince(since time.Time) error {
	for t.isCurrent() {
		if t.majoritySince(since) {
			return nil
		}
		// Raft's own answer may rest on older heartbeats, but asking has it send new ones at once.
		ctx, cancel := context.WithDeadline(t.valid, since.Add(confirmTimeout))
		err := await(ctx, t.member.raft.VerifyLeader)
		cancel()
		if err != nil {
			break
		}
	}
	return errNotLeading()
}

func (t *Term) majoritySince(since time.Time) bool {
	return t.member.isMajority(func(voter peer) bool {
		return voter.ID == t.member.id || t.member.transport.hasFollowed(raftID(voter.ID), t.raftTerm, since)
	})
}

// handOver has the hub stop, and then another member lead.
func (t *Term) handOver(successor proto.UID) {
	t.successor.CompareAndSwap(nil, &successor)
	t.stopWork()
}
