package clock

import (
	"time"

	"github.com/cenkalti/backoff/v5"
)

// DoublingPauses returns pauses that start at first and double up to longest. They have no random part, since the
// manual states them.
func DoublingPauses(first, longest time.Duration) backoff.BackOff {
	return &backoff.ExponentialBackOff{InitialInterval: first, Multiplier: 2, MaxInterval: longest}
}

// A hub's change of leader, or a quick restart, is over within steadyFor.
const (
	steadyPause = 500 * time.Millisecond
	steadyFor   = 6 * time.Second
)

// OutagePauses returns pauses for a daemon or a hub that is away. They are DoublingPauses that stay at half a second
// until they add up to six seconds, so that the end of a short outage is noticed promptly.
func OutagePauses(first, longest time.Duration) backoff.BackOff {
	return &outagePauses{first: first, longest: longest}
}

type outagePauses struct {
	first, longest time.Duration
	last, total    time.Duration
}

func (p *outagePauses) NextBackOff() time.Duration {
	p.last = min(max(p.first, 2*p.last), p.longest)
	if p.total < steadyFor {
		p.last = min(p.last, steadyPause)
	}
	p.total += p.last
	return p.last
}

func (p *outagePauses) Reset() { p.last, p.total = 0, 0 }
