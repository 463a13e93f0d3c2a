package federation

import (
	"slices"
	"sync"
	"time"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/proto"
)

// DefaultRecoveryWait is how long a restored daemon waits for a peer that it has not heard from.
const DefaultRecoveryWait = time.Minute

const (
	// A peer that has begun to hand back is given up once it has been silent for longer than a spoke's longest
	// pause between tries.
	handBackSilence = lastRetry + 5*time.Second
	// No peer can prolong a recovery by more than this.
	longestHandBack = 15 * time.Minute
)

// recoveryPeers holds what a recovering daemon has heard from its peers. A restart begins the wait again.
type recoveryPeers struct {
	// now is a monotonic clock, so that no step of the wall clock cuts the wait short.
	now  func() time.Time
	wait time.Duration

	mu    sync.Mutex
	began time.Time
	// heard is by enrollment: a spoke's on a hub, and its own on a spoke.
	heard map[proto.UID]handBack
	// hasRevocations says that the first stage is over. A spoke that joins later does not bring it back.
	hasRevocations bool
	// lastAwaited holds, by project, the spoke that was last found to keep the recovery waiting.
	lastAwaited sync.Map
}

type handBack struct {
	heardAt  time.Time
	finished bool
}

func (p *recoveryPeers) startWaiting() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.began, p.heard, p.hasRevocations = p.now(), map[proto.UID]handBack{}, false
}

// hear notes that a peer has given all its revocations and, if it is finished, all its events too.
func (p *recoveryPeers) hear(enrollment proto.UID, finished bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.heard != nil {
		p.heard[enrollment] = handBack{p.now(), finished || p.heard[enrollment].finished}
	}
}

// hearPart keeps a peer that has begun to hand back from being given up while a message travels in parts.
func (p *recoveryPeers) hearPart(enrollment proto.UID) {
	if !p.of(enrollment).heardAt.IsZero() {
		p.hear(enrollment, false)
	}
}

func (p *recoveryPeers) of(enrollment proto.UID) handBack {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.heard[enrollment]
}

// timeLeft is negative once the wait for silent peers is over.
func (p *recoveryPeers) timeLeft() time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.wait - p.now().Sub(p.began)
}

// unfinished returns a project's spokes that have not handed back all that they hold.
func (p *recoveryPeers) unfinished(v *fold.View, project proto.UID) []proto.Enrollment {
	if v.Binding(project).Disabled {
		return nil // they are not answered
	}
	return slices.DeleteFunc(slices.Collect(v.LiveEnrollments(project)), func(e proto.Enrollment) bool {
		return !e.Joined() || p.of(e.UID).finished
	})
}

// hasSpoke reports whether any of a project's spokes passes a test. Every request asks this during a recovery, so
// the spoke that passed last time is tried first: it most often passes again.
func (p *recoveryPeers) hasSpoke(v *fold.View, project proto.UID, test func(enrollment proto.UID) bool) bool {
	if v.Binding(project).Disabled {
		return false // they are not answered
	}
	if last, ok := p.lastAwaited.Load(project); ok && test(last.(proto.UID)) && hasAccess(v, last.(proto.UID)) {
		return true
	}
	for enrollment := range v.SpokeUIDs(project) {
		if test(enrollment) {
			p.lastAwaited.Store(project, enrollment)
			return true
		}
	}
	return false
}

// waitingFor returns the spokes that keep a project's recovery from going on.
func (p *recoveryPeers) waitingFor(v *fold.View, project proto.UID) []proto.Enrollment {
	firstStage := p.awaitsRevocations(v)
	return slices.DeleteFunc(p.unfinished(v, project), func(e proto.Enrollment) bool {
		return firstStage != p.of(e.UID).heardAt.IsZero()
	})
}

// awaitsRevocations reports whether the hub is in the first stage. That is the same for all its projects,
// since every spoke holds the revocations of all.
func (p *recoveryPeers) awaitsRevocations(v *fold.View) bool {
	p.mu.Lock()
	over := p.hasRevocations
	p.mu.Unlock()
	if over || p.timeLeft() <= 0 {
		return false
	}
	isUnheard := func(enrollment proto.UID) bool { return p.of(enrollment).heardAt.IsZero() }
	projects := v.Recovery().Projects
	for _, project := range projects {
		if p.hasSpoke(v, project, isUnheard) {
			return true
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.hasRevocations = len(projects) > 0
	return false
}

func (p *recoveryPeers) isHandingBack(enrollment proto.UID) bool {
	peer := p.of(enrollment)
	return !peer.heardAt.IsZero() && !peer.finished && p.now().Sub(peer.heardAt) < handBackSilence &&
		p.timeLeft() > -longestHandBack
}

// isAwaited reports whether a recovering project must go on waiting.
func (p *recoveryPeers) isAwaited(v *fold.View, project proto.UID) bool {
	switch binding := v.Binding(project); {
	case binding.Role == proto.RoleLocal || binding.Disabled:
		return false
	case binding.Role == proto.RoleSpoke:
		own := binding.EnrollmentUID
		return !p.of(own).finished && p.timeLeft() > 0 || p.isHandingBack(own)
	default:
		return p.awaitsRevocations(v) || p.hasSpoke(v, project, p.isHandingBack)
	}
}
