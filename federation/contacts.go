package federation

import (
	"cmp"
	"context"
	"maps"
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
	saveContactsEvery = 5 * time.Minute
	maxVersionBytes   = 64
	maxFeatures       = 32
)

// contacts is what a hub knows of each spoke's latest request. It is stored
// only now and then, so that a poll costs no commit.
type contacts struct {
	store *fold.Store
	mu    sync.Mutex
	fresh map[proto.UID]contact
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
}

func (c *contacts) of(v *fold.View, enrollment proto.UID) contact {
	c.mu.Lock()
	defer c.mu.Unlock()
	known, ok := c.fresh[enrollment]
	if !ok {
		known.Contact, _ = contactsTable.GetIfReadable(v.Side(), enrollment[:]) // none, if never seen
		known.held = known.Acknowledged
	}
	return known
}

// markAway notes that a spoke is not connected, so that its next request counts as its return.
func (c *contacts) markAway(enrollment proto.UID) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if known, ok := c.fresh[enrollment]; ok {
		known.connectedAt = time.Time{}
		c.fresh[enrollment] = known
	}
}

// hearPart keeps a spoke from looking away while one of its syncs travels in parts.
func (c *contacts) hearPart(enrollment proto.UID) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if known, ok := c.fresh[enrollment]; ok {
		known.heard = time.Now()
		c.fresh[enrollment] = known
	}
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
		contact := c.of(v, req.Enrollment)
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
		c.mu.Lock()
		defer c.mu.Unlock()
		c.fresh[req.Enrollment] = contact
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

func (c *contacts) save(ctx context.Context) error {
	c.mu.Lock()
	fresh := maps.Clone(c.fresh)
	c.mu.Unlock()
	return c.store.Update(ctx, func(tx *fold.Tx) error {
		for enrollment, contact := range fresh {
			contactsTable.Put(tx.Side(), enrollment[:], &contact.Contact)
		}
		return nil
	})
}
