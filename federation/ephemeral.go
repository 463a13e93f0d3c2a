package federation

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/agenda"
	"github.com/katacron/katacron/internal/dispatch"
	"github.com/katacron/katacron/proto"
)

// This file removes the ephemeral machines that stay away. An absence is the sum of the short steps of the monotonic
// clock during which the hub could have heard the machine. It is not stored, and so starts again with the hub.

const (
	countAbsenceEvery = time.Second
	// A longer step than this means that the hub itself stood still.
	longestAbsenceStep = 5 * time.Second
	// Once the hub can hear again, a machine that was waiting for it may take this long to ask.
	returnGrace = lastRetry + dialTimeout
)

// absences counts those of one project's machines, for as long as the hub can hear them.
type absences struct {
	// deafAt is when it was last unable to, on the store's clock, and hearingFor is how long it has been able since.
	deafAt     time.Time
	hearingFor time.Duration
	byActor    map[string]absence
}

type absence struct {
	lastSeen time.Time
	away     time.Duration
	// isAware says that the machine has been heard, or has joined, since the hub could hear again.
	isAware bool
}

// count adds a step, and returns the actors of the machines that have been away for their time.
func (a *absences) count(spokes []dispatch.Presence, step time.Duration) (lapsed []string) {
	a.hearingFor += step
	next := map[string]absence{}
	for _, p := range spokes {
		if p.Ephemeral == 0 || p.State == dispatch.Revoked {
			continue
		}
		m, known := a.byActor[p.Actor]
		switch {
		case p.State == dispatch.Connected || p.LastError != "" || known && p.LastSeen.After(m.lastSeen):
			m = absence{isAware: true}
		case !known:
			m.isAware = p.LastSeen.After(a.deafAt)
		case m.isAware || a.hearingFor > returnGrace:
			m.away += step
		}
		m.lastSeen = p.LastSeen
		next[p.Actor] = m
		if m.away >= p.Ephemeral {
			lapsed = append(lapsed, p.Actor)
		}
	}
	a.byActor = next
	return lapsed
}

type ephemeralMachines struct {
	node *Node
	// countedAt is zero until the node is a hub.
	countedAt time.Time
	byProject map[proto.UID]*absences
}

// EphemeralMachines returns the chore that removes those which stay away.
func (n *Node) EphemeralMachines() agenda.Chore {
	m := &ephemeralMachines{node: n, byProject: map[proto.UID]*absences{}}
	return agenda.Chore{
		Name:   "ephemeral machines",
		WakeOn: func(change fold.Change) bool { return change.Type == proto.FederationBound },
		Run:    m.run,
	}
}

func (m *ephemeralMachines) run(ctx context.Context) (time.Duration, error) {
	if m.node.serving.Load() == nil {
		return agenda.Never, nil
	}
	lapsed, err := m.count()
	if err != nil || len(lapsed) == 0 {
		return countAbsenceEvery, err
	}
	return countAbsenceEvery, m.node.opts.Store.Update(ctx, func(tx *fold.Tx) error {
		for project, actors := range lapsed {
			for _, actor := range actors {
				if err := m.node.lapse(tx, project, actor); err != nil {
					return err
				}
			}
		}
		return nil
	})
}

// count returns, by project, the actors of the machines that have been away for their time.
func (m *ephemeralMachines) count() (map[proto.UID][]string, error) {
	n, now := m.node, time.Now()
	step := now.Sub(cmp.Or(m.countedAt, now))
	m.countedAt = now
	wasDeaf := step > longestAbsenceStep || n.ServingFailure() != ""
	lapsed := map[proto.UID][]string{}
	return lapsed, n.opts.Store.View(func(v *fold.View) error {
		for binding := range v.Bindings() {
			project := binding.ProjectUID
			if wasDeaf || !hearsMachines(v, project) {
				m.byProject[project] = &absences{deafAt: v.Now()}
				continue
			}
			counts := cmp.Or(m.byProject[project], &absences{deafAt: n.hub.started})
			m.byProject[project] = counts
			if actors := counts.count(n.Spokes(v, project), step); len(actors) > 0 {
				lapsed[project] = actors
			}
		}
		return nil
	})
}

func hearsMachines(v *fold.View, project proto.UID) bool {
	return v.Binding(project).Role == proto.RoleHub && v.IsActiveOwner(project)
}

// lapse removes an ephemeral machine, unless it has just come back.
func (n *Node) lapse(tx *fold.Tx, project proto.UID, actor string) error {
	if !hearsMachines(tx.View, project) || n.PresenceOf(tx.View, project, actor).State == dispatch.Connected {
		return nil
	}
	ended := slices.DeleteFunc(slices.Collect(tx.SpokesOf(project, actor)), func(e proto.Enrollment) bool {
		return e.EphemeralSeconds == 0
	})
	for i := range ended {
		ended[i].Lapsed = true
	}
	tx.OnCommit(func() { n.opts.Logger.Info("removed an ephemeral machine that stayed away", "machine", actor) })
	return revokeAll(tx, proto.SystemActor, ended)
}
