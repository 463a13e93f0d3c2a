package federation

import (
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/katacron/katacron/proto"
)

// Copies of a spoke's home have one key and one enrollment, so only the ID that a daemon draws at its start tells them
// apart. A hub serves one start of each spoke. This file decides which, and whether another is a restart or a copy.
//
// To call a start a copy takes proof that two ran at once, which a late message from a daemon that has died must not
// give. So each reply has a ticket, higher than all before it, and each request returns the last that its sender got.
//
// Nothing of this is stored. After the hub's own restart, each start says whether it was served or refused before.

const (
	// A new start is served once the one before has left the hub's wake-ups unanswered for restartPatience.
	// A known copy waits for copyPatience, which outlasts a spoke's longest pause between tries, and a restart.
	restartPatience = 3 * time.Second
	copyPatience    = 2 * lastRetry
	// A start that was served before gets its place back if it turns up this soon after a new one has taken that.
	returnWithin = 2 * lastRetry
	// A start that has not asked for this long is taken to be gone.
	askerGoneAfter = lastRetry + 5*time.Second

	forgetSpokeAfter = time.Hour
	maxOtherStarts   = 1024
)

// startClaim is what a request says of the daemon that sends it. It is zero from a version that knows no starts.
type startClaim struct {
	ID     proto.UID `json:"id"`
	Ticket int64     `json:"ticket,omitzero"`
	// Served and Refused say what the hub last decided for it, if anything.
	Served  bool `json:"served,omitzero"`
	Refused bool `json:"refused,omitzero"`
	// Stopping comes alone, and gets no reply. It spares the spoke's next start the wait.
	Stopping bool `json:"stopping,omitzero"`
}

type verdict int

const (
	serveStart verdict = iota
	undecided
	refuseCopy
)

// start is one run of a spoke's daemon, as its hub has heard it.
type start struct {
	id proto.UID
	// These are tickets. It was first heard at first, last heard at last, and is known to have run after alive.
	first, last, alive int64
	heardAt            time.Time
	isCopy, hasStopped bool
	// overlapAt is when it was last refused while it was proven to run beside the one that is served.
	overlapAt time.Time
}

// spokeStarts holds the starts of one enrollment.
type spokeStarts struct {
	enrollment *proto.Enrollment
	// served is nil while only known copies have asked.
	served *start
	others map[proto.UID]*start
	// mayReturnUntil is how long the start that was served earlier may take its place back.
	mayReturnUntil time.Time
	// unansweredSince is when another start first asked since served was last heard, and askedAt when one last did.
	unansweredSince, askedAt time.Time
}

// starts holds those of all the spokes of a hub.
type starts struct {
	// now must be monotonic.
	now func() time.Time
	// Tickets follow firstTicket, which is random so that those of an earlier run of the hub count for nothing.
	firstTicket int64
	lastTicket  atomic.Int64

	mu        sync.Mutex
	byChannel map[channel]*spokeStarts
	// contested holds those that have other starts than the one served.
	contested map[channel]*spokeStarts
	sweptAt   time.Time
}

func newStarts(now func() time.Time) *starts {
	s := &starts{
		now:         now,
		firstTicket: rand.Int64N(1 << 52), //nolint:gosec // not a secret
		byChannel:   map[channel]*spokeStarts{},
		contested:   map[channel]*spokeStarts{},
	}
	s.lastTicket.Store(s.firstTicket)
	return s
}

func (s *starts) newTicket() int64 { return s.lastTicket.Add(1) }

func (s *starts) hear(heard *start, claim startClaim) {
	if claim.ID.IsZero() {
		claim.Ticket = heard.last // it returns no tickets, and asks again only after its last request has ended
	}
	heard.last, heard.heardAt, heard.hasStopped = s.newTicket(), s.now(), claim.Stopping
	if heard.first == 0 {
		heard.first = heard.last
	}
	if s.firstTicket < claim.Ticket && claim.Ticket < heard.last {
		heard.alive = max(heard.alive, claim.Ticket)
	}
}

// hearServed reports whether a request is from the start that is served, and if so takes note of it.
func (s *starts) hearServed(c channel, claim startClaim) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.hearServedLocked(s.byChannel[c], claim)
}

func (s *starts) hearServedLocked(spoke *spokeStarts, claim startClaim) bool {
	if spoke == nil || spoke.served == nil || spoke.served.id != claim.ID {
		return false
	}
	s.hear(spoke.served, claim)
	spoke.unansweredSince = time.Time{}
	return true
}

// judge decides on a request of a live enrollment. Unless the verdict is to serve it, the caller must wake the spoke.
// mayBeConnected reports false for a start that is known to have no connection.
func (s *starts) judge(c channel, e *proto.Enrollment, claim startClaim, mayBeConnected func(proto.UID) bool) verdict {
	s.mu.Lock()
	defer s.mu.Unlock()
	now, spoke := s.now(), s.byChannel[c]
	if s.hearServedLocked(spoke, claim) {
		return serveStart
	}
	if spoke == nil {
		s.forgetSilentSpokes(now)
		spoke = &spokeStarts{enrollment: e}
		s.byChannel[c] = spoke
	}
	asker := spoke.others[claim.ID]
	if asker == nil {
		asker = &start{id: claim.ID}
	}
	s.hear(asker, claim)
	asker.isCopy = asker.isCopy || claim.Refused
	// While nobody asked, nobody was woken either, and the hub itself may have been out of reach.
	if spoke.unansweredSince.IsZero() || now.Sub(spoke.askedAt) > askerGoneAfter {
		spoke.unansweredSince = now
	}
	spoke.askedAt = now

	decided := spoke.decide(asker, claim.Served, now, mayBeConnected)
	if decided == serveStart {
		spoke.serve(asker, claim.Served, now)
		return serveStart
	}
	if spoke.others == nil {
		spoke.others, s.contested[c] = map[proto.UID]*start{}, spoke
	}
	if len(spoke.others) < maxOtherStarts {
		spoke.others[asker.id] = asker
	}
	return decided
}

func (s *spokeStarts) decide(asker *start, wasServed bool, now time.Time, mayBeConnected func(proto.UID) bool) verdict {
	silence := now.Sub(s.unansweredSince)
	isFree := s.served == nil || s.served.hasStopped || silence >= restartPatience || !mayBeConnected(s.served.id)
	isReturning := wasServed && !asker.isCopy && now.Before(s.mayReturnUntil)
	switch {
	case asker.isCopy && silence >= copyPatience:
		return serveStart
	case !asker.isCopy && isFree:
		return serveStart
	case isReturning && asker.alive > s.served.first:
		return serveStart
	case s.served != nil && asker.alive > s.served.first && s.served.alive > asker.first:
		asker.isCopy, asker.overlapAt = true, now
		return refuseCopy
	case asker.isCopy:
		return refuseCopy
	default:
		return undecided
	}
}

func (s *spokeStarts) serve(next *start, wasServed bool, now time.Time) {
	s.mayReturnUntil, s.unansweredSince = time.Time{}, time.Time{}
	if !wasServed && !next.isCopy {
		s.mayReturnUntil = now.Add(returnWithin)
	}
	delete(s.others, next.id)
	s.served = next
}

func (s *starts) forgetSilentSpokes(now time.Time) {
	if now.Sub(s.sweptAt) < forgetSpokeAfter {
		return
	}
	s.sweptAt = now
	maps.DeleteFunc(s.byChannel, func(_ channel, spoke *spokeStarts) bool {
		isSilent := spoke.served == nil || now.Sub(spoke.served.heardAt) > forgetSpokeAfter
		return isSilent && now.Sub(spoke.askedAt) > forgetSpokeAfter
	})
}

// isServed reports whether a start is the one of its spoke that is served.
func (s *starts) isServed(c channel, id proto.UID) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	spoke := s.byChannel[c]
	return spoke != nil && spoke.served != nil && spoke.served.id == id
}

// ClonedSpoke is a spoke whose home runs more than once.
type ClonedSpoke struct {
	*proto.Enrollment
	// Refused counts the copies beside the one that is served.
	Refused int
}

// cloned also forgets the starts that are gone.
func (s *starts) cloned() (found []ClonedSpoke) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := s.now()
	for c, spoke := range s.contested {
		maps.DeleteFunc(spoke.others, func(_ proto.UID, o *start) bool { return now.Sub(o.heardAt) > askerGoneAfter })
		refused := 0
		for _, other := range spoke.others {
			if now.Sub(other.overlapAt) <= askerGoneAfter {
				refused++
			}
		}
		if refused > 0 {
			found = append(found, ClonedSpoke{spoke.enrollment, refused})
		}
		if len(spoke.others) == 0 {
			spoke.others = nil
			delete(s.contested, c)
		}
	}
	slices.SortFunc(found, func(a, b ClonedSpoke) int { return a.UID.Compare(b.UID) })
	return found
}
