package fold

import (
	"slices"
	"time"

	"github.com/katacron/katacron/internal/instant"
)

// This file notices that the daemon's clock went ahead by more than the daemon saw pass. Downtime and a clock that is
// wrong look alike, so nothing that cannot be undone rests on the new time until the daemon has run on it for a day.

const (
	// SettlingTime is how long a daemon must run after a jump of its clock, or a restore, before it relies on either.
	SettlingTime = 24 * time.Hour
	// SaveClockEvery is how often a daemon calls SaveClock. A crash loses no more of its running time than this.
	SaveClockEvery = 5 * time.Minute
	// A shorter gap may be only the time since the clock was last saved, and a restart.
	shortestJump = 2 * SaveClockEvery
)

// clockJump is a step ahead of the clock, or the time for which the daemon was stopped.
type clockJump struct {
	From time.Time `json:"from"`
	To   time.Time `json:"to"`
	// RanMS is the daemon's running time when it happened.
	RanMS int64 `json:"ran_ms"`
}

// settlesIn returns how much longer the daemon must run for a day to have passed since it had run for sinceMS.
func (c *clockState) settlesIn(sinceMS int64) time.Duration {
	return time.Duration(sinceMS)*time.Millisecond + SettlingTime - c.ran
}

// unsettledJumps returns the jumps of the last day of running time, oldest first.
func (c *clockState) unsettledJumps() []clockJump {
	for i, jump := range c.jumps {
		if c.settlesIn(jump.RanMS) > 0 {
			return c.jumps[i:]
		}
	}
	return nil
}

// noteJump records a jump if it is long enough. Those of one hour of running time count as one, which bounds
// their number.
func (c *clockState) noteJump(from, to time.Time) {
	if from.IsZero() || to.Sub(from) < shortestJump {
		return
	}
	jump := clockJump{From: toMillisecond(from), To: toMillisecond(to), RanMS: c.ran.Milliseconds()}
	jumps := slices.Clone(c.unsettledJumps()) // views share the old list
	hour := time.Hour.Milliseconds()
	if last := len(jumps) - 1; last >= 0 && jumps[last].RanMS/hour == jump.RanMS/hour {
		jump.From, jump.To = instant.Earliest(jumps[last].From, jump.From), instant.Latest(jumps[last].To, jump.To)
		jumps = jumps[:last]
	}
	jumps = append(jumps, jump)
	c.jumps = jumps
}

func (j clockJump) equal(other clockJump) bool { return j.RanMS == other.RanMS && j.To.Equal(other.To) }

func toMillisecond(t time.Time) time.Time { return t.UTC().Truncate(time.Millisecond) }

// RunningTime returns how long daemons have run on this database, by a clock that is never set.
func (v *View) RunningTime() time.Duration { return v.clock.ran }

// SettledNow returns the latest time that the daemon relies on for what cannot be undone. That is the present,
// but for a day of running time after a jump it is the time before the jump.
func (v *View) SettledNow() time.Time {
	now := v.now
	for _, jump := range v.clock.unsettledJumps() {
		now = instant.Earliest(now, jump.From)
	}
	return now
}
