package ledger

import (
	"cmp"
	"time"

	"github.com/katacron/katacron/internal/instant"
)

// This file says how long a lock lasts. Downtime and a clock that jumped ahead look alike, and in neither case
// could the lock's runner renew it. So no lock ends by a span of time that the ledger's holder has not seen pass.

const (
	// After a start or a step of the clock, a runner has this long to renew a lock that is at least as long.
	renewalGrace = 30 * time.Second
	// TimeoutMargin is how long past its job's timeout, counted from its claim, a run may have processes.
	TimeoutMargin = 15 * time.Second
)

// SilentAt returns when a lock runs out, unless it is renewed before then.
func (l Ledger) SilentAt(lock *Lock) time.Time {
	renewedAt := cmp.Or(lock.RenewedAt, lock.Since)
	length := lock.Until.Sub(renewedAt)
	switch {
	case renewedAt.After(l.Now):
		return l.SteadySince.Add(length)
	case !renewedAt.Before(l.SteadySince) || lock.Orphan:
		return lock.Until
	case lock.Takeover:
		return l.SteadySince.Add(length) // its run is ended no sooner than that
	default:
		return instant.Latest(lock.Until, l.SteadySince.Add(min(length, renewalGrace)))
	}
}

// IsSilent reports whether a lock's renewal is overdue.
func (l Ledger) IsSilent(lock *Lock) bool { return !l.SilentAt(lock).After(l.Now) }

// KeptUntil returns when a kept lock ends because its run's timeout has passed, or zero if the run has none.
func (l Ledger) KeptUntil(lock *Lock) time.Time {
	if lock.TimeoutSeconds == 0 {
		return time.Time{}
	}
	longest := time.Duration(lock.TimeoutSeconds)*time.Second + TimeoutMargin
	if until := lock.Since.Add(longest); until.After(l.SteadySince) && !lock.Since.After(l.Now) {
		return until
	}
	return l.SteadySince.Add(longest)
}

// Holds reports whether a lock still keeps other runs of its job from starting.
func (l Ledger) Holds(lock *Lock) bool {
	if !l.IsSilent(lock) {
		return true
	}
	until := l.KeptUntil(lock)
	return lock.Kept && (until.IsZero() || until.After(l.Now))
}

// mayHaveEnded reports whether a kept lock's runner has had no chance to say that its run is over. An occurrence
// is not skipped on account of such a run, and waits.
func (l Ledger) mayHaveEnded(lock *Lock) bool {
	// A runner renews a lock six times within its length.
	missedRenewal := l.Now.Sub(lock.RenewedAt) > lock.Until.Sub(lock.RenewedAt)/3
	return lock.Kept && (missedRenewal || l.IsSilent(lock) || lock.RenewedAt.Before(l.SteadySince))
}
