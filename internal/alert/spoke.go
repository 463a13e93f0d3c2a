package alert

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/alert/health"
	"github.com/katacron/katacron/internal/dispatch"
	"github.com/katacron/katacron/internal/instant"
	"github.com/katacron/katacron/internal/textio"
	"github.com/katacron/katacron/proto"
)

// This file finds what is wrong with a hub's spokes.

const (
	// A spoke may be away, or fail to sync, for this long without an alert, as it is during a restart.
	spokePatience = time.Minute
	// If a job is overdue there, this much is enough.
	spokePatienceWhenLate = 20 * time.Second
	// A refusal is told of after this long, by when the rest of a push, or of the fleet, has met it too.
	refusalPatience = 10 * time.Second
)

func (g *grouping) addSpokes() {
	for _, spoke := range g.spokes {
		if t, ok := g.linkTrouble(&spoke); ok {
			g.add(familyLink, spoke.Name, t)
		}
		g.addOwnTrouble(familyDisk, proto.AlertDisk, &spoke)
		g.addOwnTrouble(familyBackup, proto.AlertBackup, &spoke)
		if !g.addSkew(&spoke) {
			g.addOwnTrouble(familyClock, proto.AlertClock, &spoke)
		}
	}
	for _, t := range g.project.quarantine {
		g.add(familyQuarantine, t.machine, t)
	}
}

// awayUntil returns when a spoke has been silent for the given time. One that has not been heard from
// since the daemon began to watch gets longer, since it must first notice that its hub is back.
func (g *grouping) awayUntil(spoke *dispatch.Presence, patience time.Duration) time.Time {
	if spoke.LastSeen.Before(g.project.started) {
		return g.project.started.Add(settleTime + spokePatience)
	}
	return spoke.LastSeen.Add(patience)
}

func (g *grouping) linkTrouble(spoke *dispatch.Presence) (trouble, bool) {
	if spoke.State == dispatch.Connected && spoke.StalledAt.IsZero() {
		return trouble{}, false
	}
	t := trouble{machine: spoke.Name, actor: spoke.Actor, since: spoke.StalledAt, renewedAt: spoke.StalledAt}
	t.listed = health.EnrolledMachine(g.project.fleet, spoke.Actor) != nil
	// What failed before the daemon began to watch, as while it was switched off, may have been its own doing.
	stalledAt := instant.Latest(spoke.StalledAt, g.project.started)
	t.raiseAt = stalledAt.Add(spokePatience)
	switch {
	case spoke.Refused:
		t.cause, t.raiseAt = proto.AlertRefused, stalledAt.Add(refusalPatience)
		t.detail = fmt.Sprintf("The hub refuses the %s: %s.", g.call(spoke), spoke.LastError)
	case spoke.LastError != "":
		t.cause = proto.AlertSync
		t.detail = fmt.Sprintf("The syncs of the %s fail: %s.", g.call(spoke), spoke.LastError)
	case spoke.State == dispatch.Offline:
		mayBeAway, resumedAt := health.MayBeAway(g.view, g.project.uid, spoke)
		if mayBeAway {
			return t, false
		}
		t.cause = proto.AlertOffline
		t.raiseAt = instant.Latest(g.awayUntil(spoke, spokePatience), resumedAt.Add(spokePatience))
		t.since, t.renewedAt = spoke.LastSeen, spoke.LastSeen
		t.detail = fmt.Sprintf("The %s was last heard from at %s. It may hold runs that have not arrived.",
			g.call(spoke), stamp(spoke.LastSeen))
	case !spoke.StalledAt.IsZero():
		t.cause = proto.AlertSync
		t.detail = fmt.Sprintf("The %s keeps asking for the same events, so it cannot store them. "+
			"`kata doctor` there says why.", g.call(spoke))
	default:
		return t, false
	}
	return t, true
}

// call returns "spoke NAME" or "machine NAME".
func (g *grouping) call(spoke *dispatch.Presence) string {
	return health.CallSpoke(g.project.fleet, spoke)
}

// addSkew reports whether a spoke's clock is so far from the hub's that its jobs placed on each run at wrong times.
func (g *grouping) addSkew(spoke *dispatch.Presence) bool {
	if spoke.State != dispatch.Connected || spoke.ClockSkew.Abs() <= health.HarmlessSkew {
		return false
	}
	since := g.waitingSince(wait{machine: proto.Machine{Actor: spoke.Actor, Label: spoke.Name}})
	g.add(familyClock, spoke.Name, trouble{
		cause:   proto.AlertClock,
		machine: spoke.Name,
		actor:   spoke.Actor,
		detail: fmt.Sprintf("The clock of the %s differs from the hub's by %s. Jobs placed on each go by "+
			"that clock, and all others by the hub's.",
			g.call(spoke), textio.FormatPeriod(spoke.ClockSkew.Abs().Round(time.Minute))),
		since:     since,
		raiseAt:   since.Add(spokePatience),
		renewedAt: g.dayAgo(),
	})
	return true
}

// addOwnTrouble adds a trouble that a spoke has reported of its own daemon.
func (g *grouping) addOwnTrouble(f family, cause proto.AlertCause, spoke *dispatch.Presence) {
	// A spoke that is away, or has only just started, cannot say that the trouble is over.
	settled := spoke.State == dispatch.Connected && g.now.Sub(spoke.ConnectedAt) >= settleTime
	var raiseAt time.Time
	switch {
	case slices.Contains(spoke.Troubles, cause):
	case !settled && g.isOpen(f, spoke.Name):
		raiseAt = never
	default:
		return
	}
	g.add(f, spoke.Name, trouble{
		cause:     cause,
		machine:   spoke.Name,
		actor:     spoke.Actor,
		detail:    fmt.Sprintf("The %s reports this of itself. `kata doctor` there says more.", g.call(spoke)),
		raiseAt:   raiseAt,
		renewedAt: g.dayAgo(),
	})
}

// quarantineTroubles returns one trouble for each spoke that has events in quarantine. It is never nil.
func quarantineTroubles(v *fold.View, project proto.UID) []trouble {
	bySpoke, counts := map[string]*trouble{}, map[string]int{}
	for entry := range v.Quarantine(project, proto.UID{}) {
		record, _ := v.RecordAt(entry.ID)
		at := time.UnixMilli(record.ReceivedMS).UTC()
		t := bySpoke[entry.Spoke]
		if t == nil {
			t = &trouble{cause: proto.AlertQuarantine, machine: entry.Spoke, raiseAt: never}
			if event, _ := v.Quarantined(project, entry.UID); event.Reason != nil {
				t.detail = fmt.Sprintf(" The reason for one is: %.300s.", event.Reason.Message)
			}
			bySpoke[entry.Spoke] = t
		}
		counts[entry.Spoke]++
		t.since, t.renewedAt = instant.Earliest(t.since, at), instant.Latest(t.renewedAt, at)
		// An event that is held waits for another, or for a lease to end, and often leaves by itself.
		wait := refusalPatience
		if entry.Held {
			wait = spokePatience
		}
		t.raiseAt = instant.Earliest(t.raiseAt, at.Add(wait))
	}
	troubles := []trouble{}
	for spoke, t := range bySpoke {
		t.detail = fmt.Sprintf("The hub has not taken %s of %s.", count(counts[spoke], "event"), spoke) + t.detail
		troubles = append(troubles, *t)
	}
	slices.SortFunc(troubles, func(a, b trouble) int { return cmp.Compare(a.machine, b.machine) })
	return troubles
}
