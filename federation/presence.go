package federation

import (
	"cmp"
	"time"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/dispatch"
	"github.com/katacron/katacron/proto"
)

// A connection proves nothing: it stays open for minutes after its spoke has frozen or lost its link, and
// on an existing NATS deployment the hub cannot see it. So the hub wakes each spoke that has been quiet,
// and a spoke is connected only while it answers with a sync that succeeds.

const (
	probeAfter = 8 * time.Second
	// This leaves room for one lost probe.
	awayAfter = 24 * time.Second
	// Probes are sent this often, and one goes out this soon for a reply that has not been acknowledged.
	probeTick = time.Second
)

// probe wakes the spokes that have been quiet.
func (r *responder) probe() {
	var quiet []*proto.Enrollment
	// If the store is damaged, the next exchange reports it.
	_ = r.hub.store.View(func(v *fold.View) error {
		for _, e := range r.directory.all() {
			c := r.contacts.of(v, e.UID)
			if !c.connectedAt.IsZero() && r.presence(v, e, &c).State != dispatch.Connected {
				r.contacts.markAway(e.UID)
			}
			if c.needsProbe(v.Now()) {
				quiet = append(quiet, e)
			}
		}
		return nil
	})
	for _, e := range quiet {
		r.contacts.markProbed(e.UID)
		r.wakeSpoke(e)
	}
}

func (c *contact) wasHeardLately() bool { return !c.heard.IsZero() && time.Since(c.heard) < awayAfter }

func (c *contact) needsProbe(now time.Time) bool {
	if c.probed.After(c.heard) {
		return time.Since(c.probed) >= probeAfter
	}
	// The store's clock counts too, since alerts wait to hear from a spoke after a deadline on that clock.
	quietFor := max(time.Since(c.heard), now.Sub(c.LastSeen))
	return quietFor >= probeAfter || c.held < c.PullCursor && quietFor >= probeTick
}

func (r *responder) presence(v *fold.View, e *proto.Enrollment, c *contact) dispatch.Presence {
	p := dispatch.Presence{
		State:     dispatch.Offline,
		Name:      e.Name,
		Actor:     e.Actor,
		LastSeen:  v.NotAhead(cmp.Or(c.LastSeen, e.JoinedAt)),
		Troubles:  c.Troubles,
		ClockSkew: time.Duration(c.ClockSkewMS) * time.Millisecond,
		Ephemeral: time.Duration(e.EphemeralSeconds) * time.Second,
	}
	switch {
	case e.Revoked():
		p.State = dispatch.Revoked
	case !c.wasHeardLately():
	case c.LastError != "":
		p.LastError, p.StalledAt = c.LastError, c.stalledAt
		p.Refused = c.Negotiation.Outcome != proto.OutcomeFailed
	case v.Binding(e.ProjectUID).Disabled:
	case r.onFabric() || r.auth.connected(e.UID):
		p.State = dispatch.Connected
		p.ConnectedAt = cmp.Or(c.connectedAt, c.LastSeen)
		p.StalledAt = c.stalledAt
	}
	return p
}

// PresenceOf implements dispatch.Presences.
func (n *Node) PresenceOf(v *fold.View, project proto.UID, actor string) (best dispatch.Presence) {
	r := n.serving.Load()
	if r == nil {
		return best
	}
	spokes := r.directory.ofActor(project, actor)
	if len(spokes) == 0 {
		// They were revoked, or one has only just joined.
		for e := range v.EnrollmentsOf(project, actor) {
			if e.Joined() {
				spokes = append(spokes, &e)
			}
		}
	}
	for _, e := range spokes {
		c := r.contacts.of(v, e.UID)
		if p := r.presence(v, e, &c); p.State > best.State {
			best = p
		}
	}
	return best
}

// Spokes implements dispatch.Presences.
func (n *Node) Spokes(v *fold.View, project proto.UID) []dispatch.Presence {
	r := n.serving.Load()
	if r == nil {
		return nil
	}
	spokes := r.directory.inProject(project)
	all := make([]dispatch.Presence, len(spokes))
	for i, e := range spokes {
		c := r.contacts.of(v, e.UID)
		all[i] = r.presence(v, e, &c)
	}
	return all
}
