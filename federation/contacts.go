package federation

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/table"
	"github.com/katacron/katacron/proto"
)

var contactsTable = table.Named[proto.Contact]("federation.contacts") // by enrollment

const (
	// After a crash of the hub, a spoke may seem to have been last seen up to this much earlier than it was.
	saveContactsEvery = 30 * time.Second
	maxVersionBytes   = 64
	maxFeatures       = 32
)

// contacts is what a hub knows of each spoke's latest request. It is stored
// only now and then, so that a poll costs no commit.
type contacts struct {
	store *fold.Store
	mu    sync.Mutex
	// known holds those that have been heard or asked about.
	known map[proto.UID]*contact
}

func newContacts(store *fold.Store) *contacts {
	return &contacts{store: store, known: map[proto.UID]*contact{}}
}

// contact is a spoke's latest request. Only its proto.Contact is stored, so presence starts afresh with the hub.
type contact struct {
	proto.Contact
	// heard is on the monotonic clock, so that no step of the wall clock makes a spoke look away.
	heard time.Time
	// held is how far the spoke is known to hold the log: what it has acknowledged, and any stretch
	// after that which had nothing for it.
	held int64
	// connectedAt is when the spoke came back, and zero once it has been seen to be away.
	connectedAt time.Time
	// stalledAt is when its requests began to fail, or to ask again for what it had been sent.
	stalledAt time.Time
	// probed is when it was last woken for being quiet, on the monotonic clock.
	probed time.Time
	// savedHeard is what heard was when the contact was last stored.
	savedHeard time.Time
}

func (c *contacts) of(v *fold.View, enrollment proto.UID) contact {
	c.mu.Lock()
	defer c.mu.Unlock()
	return *c.load(v, enrollment)
}

// load needs the lock held.
func (c *contacts) load(v *fold.View, enrollment proto.UID) *contact {
	known := c.known[enrollment]
	if known == nil {
		stored, _ := contactsTable.GetIfReadable(v.Side(), enrollment[:]) // none, if never seen
		known = &contact{Contact: stored, held: stored.Acknowledged}
		c.known[enrollment] = known
	}
	return known
}

// with calls fn for a contact, if that is in memory.
func (c *contacts) with(enrollment proto.UID, fn func(*contact)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if known := c.known[enrollment]; known != nil {
		fn(known)
	}
}

func (c *contacts) wasHeardLately(enrollment proto.UID) (yes bool) {
	c.with(enrollment, func(known *contact) { yes = known.wasHeardLately() })
	return yes
}

// markAway notes that a spoke is not connected, so that its next request counts as its return.
func (c *contacts) markAway(enrollment proto.UID) {
	c.with(enrollment, func(known *contact) { known.connectedAt = time.Time{} })
}

func (c *contacts) markProbed(enrollment proto.UID) {
	c.with(enrollment, func(known *contact) { known.probed = time.Now() })
}

// hearPart keeps a spoke from looking away while one of its syncs travels in parts.
func (c *contacts) hearPart(enrollment proto.UID) {
	c.with(enrollment, func(known *contact) {
		if !known.heard.IsZero() {
			known.heard = time.Now()
		}
	})
}

// truncateUTF8 shortens a peer's text to at most maxBytes, without leaving half a character.
func truncateUTF8(s string, maxBytes int) string {
	return strings.ToValidUTF8(s[:min(len(s), maxBytes)], "")
}

func (c *contacts) record(spoke proto.PublicKey, req *request, arrived time.Time, out *reply, outcome error) {
	// If the store is damaged, the exchange has already failed and reported it.
	_ = c.store.View(func(v *fold.View) error {
		if e, ok := v.Enrollment(req.Enrollment); !ok || e.SpokeKey != spoke {
			return nil
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		contact := c.load(v, req.Enrollment)
		// One reply may have been lost; a cursor further back than that means a restore or a reset.
		if req.After < contact.Acknowledged && (outcome != nil || !out.Diverged) {
			contact.RestoredAt = arrived
		}
		askedAgain := req.After == contact.held && contact.PullCursor > contact.held
		if !askedAgain && outcome == nil {
			contact.stalledAt = time.Time{}
		} else if contact.stalledAt.IsZero() {
			contact.stalledAt = arrived
		}
		contact.heard = time.Now()
		contact.connectedAt = cmp.Or(contact.connectedAt, arrived)
		contact.LastSeen = arrived
		contact.Version = truncateUTF8(req.Version, maxVersionBytes)
		contact.ClockSkewMS = req.Now.Sub(arrived).Milliseconds()
		contact.Acknowledged = req.After
		contact.PullCursor = req.After
		contact.Negotiation = negotiationOf(outcome)
		contact.Features = nil
		for _, feature := range req.Features[:min(len(req.Features), maxFeatures)] {
			contact.Features = append(contact.Features, proto.Feature(truncateUTF8(string(feature), maxVersionBytes)))
		}
		contact.Troubles = nil
		for _, cause := range []proto.AlertCause{proto.AlertDisk, proto.AlertBackup, proto.AlertClock} {
			if slices.Contains(req.Troubles, cause) {
				contact.Troubles = append(contact.Troubles, cause)
			}
		}
		contact.noteOutcome(out, outcome)
		return nil
	})
}

func (c *contact) noteOutcome(out *reply, outcome error) {
	c.held, c.LastError = c.Acknowledged, ""
	switch {
	case outcome != nil:
		c.LastError = truncateUTF8(proto.AsError(outcome).Message, maxReasonBytes)
	case out.Diverged:
		c.PullCursor, c.Acknowledged, c.held = 0, 0, 0
	case len(out.Events) == 0:
		c.PullCursor, c.held = out.Through, out.Through
	default:
		c.PullCursor = out.Through
	}
}

// save stores the contacts that have changed, and then forgets those of spokes that are no longer live.
func (c *contacts) save(ctx context.Context, isLive func(enrollment proto.UID) bool) error {
	all := map[proto.UID]contact{}
	c.mu.Lock()
	for enrollment, known := range c.known {
		all[enrollment] = *known
	}
	c.mu.Unlock()
	if err := c.store.Update(ctx, func(tx *fold.Tx) error {
		for enrollment, contact := range all {
			if !contact.heard.Equal(contact.savedHeard) {
				contactsTable.Put(tx.Side(), enrollment[:], &contact.Contact)
			}
		}
		return nil
	}); err != nil {
		return err
	}
	for enrollment, saved := range all {
		isGone := !isLive(enrollment)
		c.with(enrollment, func(known *contact) {
			known.savedHeard = saved.heard
			if isGone && known.heard.Equal(saved.heard) {
				delete(c.known, enrollment)
			}
		})
	}
	return nil
}
