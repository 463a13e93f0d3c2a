package federation

import "time"

// A spoke sizes its messages, and its hub's, so that an exchange holds the link for about half a second. A claim that
// shares the link then waits no longer than that, and both sides hear from each other all through a long transfer.

const (
	targetTransfer = 500 * time.Millisecond
	// The first size suits 32 KB a second. From there, three exchanges take a fast link to maxMessageBytes.
	firstRoom = 16 << 10
	leastRoom = 4 << 10
	maxGrowth = 4
	// A link may have changed once it has carried little for this long.
	paceLasts = 10 * time.Second
	// After a timeout, messages stay smaller than they were for this long.
	ceilingLasts = 10 * time.Minute
)

// pace is how large a link's messages should be. Its zero value is that of a link which has not been measured.
type pace struct {
	push, pull int
	measuredAt time.Time
	// roundTrip is the part of an exchange's time that smaller messages would not reduce.
	roundTrip time.Duration
	// compared is the exchange that roundTrip was last worked out from.
	compared   exchangeTime
	ceiling    int
	timedOutAt time.Time
}

type exchangeTime struct {
	bytes int
	took  time.Duration
}

// estimateRoundTrip tells distance from a lack of bandwidth, since only the second calls for smaller messages. Two
// exchanges of different sizes give a straight line, and its time for no bytes is the round trip.
func (p *pace) estimateRoundTrip(now exchangeTime) {
	before := p.compared
	if sizesDiffer := 4*max(now.bytes, before.bytes) >= 5*min(now.bytes, before.bytes); sizesDiffer {
		p.compared = now
		if before.bytes > 0 {
			perByte := float64(now.took-before.took) / float64(now.bytes-before.bytes)
			p.roundTrip = max(now.took-time.Duration(perByte*float64(now.bytes)), 0)
			p.roundTrip = min(p.roundTrip, before.took)
		}
	}
	p.roundTrip = min(p.roundTrip, now.took)
}

// rooms returns the most bytes that a request and its reply should have.
func (p *pace) rooms(now time.Time) (push, pull int) {
	if p.push == 0 {
		p.push, p.pull = firstRoom, firstRoom
	}
	if now.Sub(p.measuredAt) > paceLasts {
		p.push, p.pull = min(p.push, firstRoom), min(p.pull, firstRoom)
	}
	return p.push, p.pull
}

// record takes in an exchange that has just ended, and its time without that which the hub worked on it.
func (p *pace) record(now time.Time, sent, received int, took time.Duration) {
	p.estimateRoundTrip(exchangeTime{sent + received, took})
	factor := min(float64(targetTransfer)/float64(max(took-p.roundTrip, 1)), maxGrowth)
	most := maxMessageBytes
	if now.Sub(p.timedOutAt) < ceilingLasts {
		most = p.ceiling
	}
	resize := func(room, used int) int {
		fits := int(float64(used) * factor)
		if factor >= 1 {
			fits = max(fits, room) // a small message that was quick says nothing against a larger one
		}
		return min(max(fits, leastRoom), most)
	}
	p.push, p.pull = resize(p.push, sent), resize(p.pull, received)
	if sent+received >= firstRoom/2 {
		p.measuredAt = now
	}
}

// timedOut starts again with small messages, and reports whether they had been large enough to be the likely cause.
// Each time it halves the ceiling, so that it does not report so for ever.
func (p *pace) timedOut(now time.Time) (hadGrown bool) {
	largest := max(p.push, p.pull)
	if largest <= firstRoom {
		p.push, p.pull = leastRoom, leastRoom
		return false
	}
	p.push, p.pull = firstRoom, firstRoom
	p.ceiling, p.timedOutAt = max(largest/2, firstRoom), now
	return true
}
