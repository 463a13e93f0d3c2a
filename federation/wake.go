package federation

import (
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/proto"
)

// This file wakes the spokes that have something to pull.

// wakeReason is a kind of event that has been committed since spokes were last woken.
type wakeReason struct {
	project, origin proto.UID
	runBy           string // the actor, if the event is a run
	onlyFor         string // the actor, if the event is about a machine
	enrollments     bool
	everyone        bool // there is a revocation, or wake-ups may have been lost
}

func (r *responder) noteChange(change fold.Change) {
	switch change.Type {
	case proto.RunObserved:
		r.queueWake(wakeReason{project: change.Project, origin: change.Origin, runBy: change.Actor})
	case proto.OccurrenceSkipped, proto.HistorySummarized, proto.MachineReported, proto.MachineConfigured:
		r.queueWake(wakeReason{project: change.Project, origin: change.Origin, onlyFor: change.Recipient})
	case proto.FederationJoined:
		r.queueWake(wakeReason{enrollments: true})
	case proto.FederationRevoked:
		r.queueWake(wakeReason{enrollments: true})
		r.queueWake(wakeReason{everyone: true})
	case proto.TokenRevoked:
		r.queueWake(wakeReason{everyone: true})
	case proto.FederationBound, proto.FederationReleased:
		// The origin is left out, so that the spoke which wrote an event is also woken when it leaves quarantine.
		r.queueWake(wakeReason{project: change.Project})
	default:
		if !change.Type.Private() {
			r.queueWake(wakeReason{project: change.Project, origin: change.Origin})
		}
	}
}

func (r *responder) queueWake(reason wakeReason) {
	r.mu.Lock()
	r.wakeReasons[reason] = true
	r.mu.Unlock()
	wakeUp(r.wake)
}

func (reason wakeReason) concerns(spoke *proto.Enrollment) bool {
	switch {
	case reason.origin == spoke.SpokeInstance:
		return false
	case reason.onlyFor != "":
		return reason.onlyFor == spoke.Actor
	default:
		return reason.runBy == "" || reason.runBy == spoke.Actor || spoke.Runs == proto.RunsAll
	}
}

func (r *responder) wakeSpokes(spokes map[proto.UID][]proto.Enrollment, reasons map[wakeReason]bool) {
	woken := map[proto.UID]bool{}
	for reason := range reasons {
		for _, e := range spokes[reason.project] {
			if reason.concerns(&e) && !woken[e.UID] {
				woken[e.UID] = true
				r.wakeSpoke(&e)
			}
		}
	}
}

func (r *responder) wakeSpoke(e *proto.Enrollment) {
	// If a wake-up is lost, the next probe makes up for it.
	_ = r.conn.publish(channelOf(r.hub.store.Instance(), e.SpokeKey, e.UID).wake(), nil)
}

func wakeUp(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
