package supervisor

import (
	"time"

	"github.com/katacron/katacron/proto"
)

// Progress is how far a run's steps have got, by key. It passes from one of the run's supervisors to the next.
type Progress map[string]StepProgress

// StepProgress is how far one step has got. The zero value is that of a step which has not started.
type StepProgress struct {
	// Attempts counts its starts in the whole run, and Failures those that failed in the job's present attempt.
	Attempts int64 `json:"attempts,omitzero"`
	Failures int64 `json:"failures,omitzero"`
	OK       bool  `json:"ok,omitzero"`
	// The rest is of its last attempt. FailedAt is on this machine's clock.
	Summary    string    `json:"summary,omitzero"`
	OutputTail string    `json:"output_tail,omitzero"`
	FailedAt   time.Time `json:"failed_at,omitzero"`
}

// ForNextAttempt returns where the job's next attempt starts. Each step that it repeats has its own retries again.
func (p Progress) ForNextAttempt(repeatSucceeded bool) Progress {
	next := make(Progress, len(p))
	for key, step := range p {
		if !step.OK || repeatSucceeded {
			step = StepProgress{Attempts: step.Attempts}
		}
		next[key] = step
	}
	return next
}

// firstUnmet returns the first step that this one waits for and that has not succeeded, or "".
func (p Progress) firstUnmet(step *proto.Step) string {
	for _, key := range step.After {
		if !p[key].OK {
			return key
		}
	}
	return ""
}

// dueAt returns when a step that is not running is to start, which is zero for at once. It reports false if the
// step has succeeded, has used up its retries, or waits for another.
func (p Progress) dueAt(step *proto.Step) (at time.Time, owed bool) {
	own := p[step.Key]
	if own.OK || own.Failures > step.Retries || p.firstUnmet(step) != "" {
		return at, false
	}
	if own.Failures > 0 {
		at = own.FailedAt.Add(step.RetryPolicy().DelayAfter(own.Failures))
	}
	return at, true
}

// notAfter returns a copy in which nothing lies after now, so that a clock which was set back stretches no delay
// beyond twice its length.
func (p Progress) notAfter(now time.Time) Progress {
	clamped := make(Progress, len(p))
	for key, step := range p {
		if step.FailedAt.After(now) {
			step.FailedAt = now
		}
		clamped[key] = step
	}
	return clamped
}
