package federation

import (
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/proto"
)

// This file wakes the spokes that have something to pull.

// wakeReason is a kind of event that has been committed since spokes were last woken.
type wakeReason struct {
	project, origin proto.UID
	runBy           string // the actor, if the event is a run or a prune
	onlyFor         string // the actor, if the event is about a machine
	// enrollment is a token or an enrollment that has changed, and wakes nobody.
	enrollment proto.UID
	revocation bool
	everyone   bool // wake-ups may have been lost
}

// A revocation wakes this many spokes, so that it is soon held beyond the hub. The rest are sent it when they next
// sync, which a probe makes them do within seconds.
const wokenForRevocation = 16

func (r *responder) noteChange(change fold.Change) {
	if change.Type.Private() && !change.Subject.IsZero() {
		r.queueWake(wakeReason{enrollment: change.Subject})
	}
	switch {
	case change.Type == proto.RunObserved || change.Type == proto.RunsPruned:
		r.queueWake(wakeReason{project: change.Project, origin: change.Origin, runBy: change.Recipient})
	case change.Type.AboutMachine():
		r.queueWake(wakeReason{project: change.Project, origin: change.Origin, onlyFor: change.Recipient})
	case change.Type.Revokes():
		r.queueWake(wakeReason{revocation: true})
	case change.Type == proto.FederationReleased && change.Recipient != "":
		// The spoke that wrote the event has taken it out of its own log, and needs it again.
		r.queueWake(wakeReason{project: change.Project, onlyFor: change.Recipient})
	case change.Type == proto.FederationBound:
		r.queueWake(wakeReason{project: change.Project})
	case !change.Type.Private():
		r.queueWake(wakeReason{project: change.Project, origin: change.Origin})
	}
}

func (r *responder) queueWake(reason wakeReason) {
	r.mu.Lock()
	r.wakeReasons[reason] = true
	r.mu.Unlock()
	wakeUp(r.wake)
}

// concerned returns the spokes that a reason is for, and looks at no other.
func (r *responder) concerned(reason wakeReason) []*proto.Enrollment {
	switch {
	case reason.everyone:
		return r.directory.all()
	case reason.revocation:
		return r.directory.sample(wokenForRevocation, r.contacts.wasHeardLately)
	case reason.onlyFor != "":
		return r.directory.ofActor(reason.project, reason.onlyFor)
	case reason.runBy != "":
		return append(r.directory.ofActor(reason.project, reason.runBy), r.directory.fullReplicasOf(reason.project)...)
	default:
		return r.directory.inProject(reason.project)
	}
}

func (r *responder) wakeSpokes(reasons map[wakeReason]bool) {
	woken := map[proto.UID]bool{}
	for reason := range reasons {
		for _, e := range r.concerned(reason) {
			if e.SpokeInstance != reason.origin && !woken[e.UID] {
				woken[e.UID] = true
				r.wakeSpoke(e)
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
