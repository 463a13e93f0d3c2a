package ledger

import (
	"testing"
	"time"
)

func TestNoLockEndsByTimeThatTheLedgerHasNotSeenPass(t *testing.T) {
	renewed := time.Date(2030, 1, 2, 0, 0, 0, 0, time.UTC)
	const day, length = 24 * time.Hour, time.Minute
	plain := Lock{Since: renewed, RenewedAt: renewed, Until: renewed.Add(length)}
	takeover, timed := plain, plain
	takeover.Takeover = true
	timed.Kept, timed.TimeoutSeconds = true, 3600
	for name, c := range map[string]struct {
		lock Lock
		// Both count from the last renewal.
		steadySince, endsAt time.Duration
	}{
		"a steady clock":                 {plain, -day, length},
		"a quick restart":                {plain, time.Second, length},
		"downtime, or a step ahead":      {plain, day, day + renewalGrace},
		"a step back":                    {plain, -day - time.Hour, -day - time.Hour + length},
		"a takeover after a step ahead":  {takeover, day, day + length},
		"a timeout across a restart":     {timed, 10 * time.Minute, time.Hour + TimeoutMargin},
		"a timeout that nobody saw pass": {timed, day, day + time.Hour + TimeoutMargin},
	} {
		l := Ledger{Now: renewed.Add(c.endsAt - time.Second), SteadySince: renewed.Add(c.steadySince)}
		heldBefore := l.Holds(&c.lock)
		l.Now = renewed.Add(c.endsAt)
		if !heldBefore || l.Holds(&c.lock) {
			t.Errorf("%s: it holds just before its end: %v, and at its end: %v", name, heldBefore, l.Holds(&c.lock))
		}
	}
}
