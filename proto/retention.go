package proto

import (
	"cmp"
	"time"
)

// Retention is how long a project keeps finished runs, and the payload that sets it.
type Retention struct {
	// KeepRunsSeconds counts from when the owning daemon took in a run's outcome. Zero is for ever.
	KeepRunsSeconds int64 `json:"keep_runs_seconds,omitzero"`
}

// KeepRuns returns KeepRunsSeconds as a duration.
func (r Retention) KeepRuns() time.Duration { return time.Duration(r.KeepRunsSeconds) * time.Second }

// Validate checks the period.
func (r Retention) Validate() error {
	return checkRange("keep_runs_seconds", r.KeepRunsSeconds, 0, maxSeconds)
}

func (r *Retention) validate(*Content) error { return r.Validate() }

// RetentionRequest sets a project's retention.
type RetentionRequest struct {
	Actor           string `json:"actor,omitzero"`
	KeepRunsSeconds *int64 `json:"keep_runs_seconds"`
}

// Validate refuses a request that names no period.
func (r *RetentionRequest) Validate() error {
	return required("keep_runs_seconds", r.KeepRunsSeconds != nil)
}

// RetentionStatus is a retention, with what this daemon has yet to prune under it.
type RetentionStatus struct {
	KeepRunsSeconds int64 `json:"keep_runs_seconds"`
	// Pruning says that this daemon is the one that prunes: it owns the project, which is not archived.
	Pruning bool `json:"pruning"`
	// Hold is why pruning waits. HeldUntil is when it goes on if the daemon keeps running, unless the retention is
	// set before then.
	Hold      *PruneHold `json:"hold,omitzero"`
	HeldUntil time.Time  `json:"held_until,omitzero"`
	Expired   int        `json:"expired_runs"`
	// Capped says that counting stopped at its limit, and there may be more.
	Capped bool `json:"capped,omitzero"`
}

// PruneHoldReason says why pruning waits.
type PruneHoldReason string

// The reasons for which pruning waits.
const (
	// PruneHeldByRestore means that the retention may have been lengthened since the backup.
	PruneHeldByRestore PruneHoldReason = "restore"
	// PruneHeldByClockJump means that the daemon was stopped for long, or that its clock was set ahead.
	PruneHeldByClockJump PruneHoldReason = "clock_jump"
)

// PruneHold is a wait of pruning, which ends when the daemon has run for a day.
type PruneHold struct {
	Reason PruneHoldReason `json:"reason"`
	// RemainingSeconds is how much longer the daemon must run.
	RemainingSeconds int64 `json:"remaining_seconds"`
	// Jump is what the clock showed before and after, if that is the reason.
	Jump ClockStep `json:"jump,omitzero"`
}

// Remaining returns RemainingSeconds as a duration.
func (h *PruneHold) Remaining() time.Duration { return time.Duration(h.RemainingSeconds) * time.Second }

// maxPrunedRuns is how many runs one event may name.
const maxPrunedRuns = 5000

// Prune is the payload with which a project's owner removes finished runs and skips of one actor.
type Prune struct {
	Actor string `json:"actor"`
	// Runs gives the clock of each run's last observation. Observations up to that clock are removed
	// permanently. A later one is a report that the owner had not seen, and brings the run back.
	// A skip is named by the UID and the clock of its event.
	Runs map[UID]ClockPair `json:"runs"`
}

// ClockPair is a Clock written as [physical_ms, counter]. The short form saves space in a Prune, which
// may hold thousands and is never removed.
type ClockPair [2]int64

// Clock returns the clock that the pair spells.
func (p ClockPair) Clock() Clock { return Clock{PhysicalMS: p[0], Counter: p[1]} }

func (p *Prune) validate(*Content) error {
	for _, clock := range p.Runs {
		err := cmp.Or(checkRange("runs", clock[0], 0, maxPhysicalMS), checkRange("runs", clock[1], 0, maxCounter))
		if err != nil {
			return err
		}
	}
	return cmp.Or(CheckActor("actor", p.Actor), checkRange("runs", int64(len(p.Runs)), 1, maxPrunedRuns))
}
