package federation

import (
	"context"
	"maps"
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
	fresh map[proto.UID]proto.Contact
}

func (c *contacts) of(v *fold.View, enrollment proto.UID) proto.Contact {
	c.mu.Lock()
	defer c.mu.Unlock()
	contact, ok := c.fresh[enrollment]
	if !ok {
		contact, _ = contactsTable.GetIfReadable(v.Side(), enrollment[:]) // none, if never seen
	}
	return contact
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
		if outcome == nil {
			contact.PullCursor = out.Through
			if out.Diverged {
				contact.Acknowledged = 0
			}
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		c.fresh[req.Enrollment] = contact
		return nil
	})
}

func (c *contacts) save(ctx context.Context) error {
	c.mu.Lock()
	fresh := maps.Clone(c.fresh)
	c.mu.Unlock()
	return c.store.Update(ctx, func(tx *fold.Tx) error {
		for enrollment, contact := range fresh {
			contactsTable.Put(tx.Side(), enrollment[:], &contact)
		}
		return nil
	})
}
