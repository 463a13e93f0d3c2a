package proto

import (
	"cmp"
	"time"
)

// IsPausedAt reports whether the job is paused at an instant. A pause for a time is over at its end, even where
// the version with which the project's owner resumes the job has yet to arrive.
func (d JobDefinition) IsPausedAt(at time.Time) bool {
	return !d.Enabled && (d.PausedUntil.IsZero() || at.Before(d.PausedUntil))
}

// LastPausedInstant returns the last instant of a pause for a time, given when the version was written. An
// occurrence at PausedUntil itself runs.
func (d JobDefinition) LastPausedInstant(written time.Time) time.Time {
	if last := d.PausedUntil.Add(-time.Millisecond); last.After(written) {
		return last
	}
	return written
}

// PauseRequest pauses a job until it is resumed or, with ForSeconds or Until, for a time.
type PauseRequest struct {
	Actor      string    `json:"actor,omitzero"`
	ForSeconds int64     `json:"for_seconds,omitzero"`
	Until      time.Time `json:"until,omitzero"`
	// Force is as in a DefinitionRequest.
	Force bool `json:"force,omitzero"`
}

// Validate checks how long the pause is.
func (r *PauseRequest) Validate() error {
	return cmp.Or(
		checkRange("for_seconds", r.ForSeconds, 0, maxSeconds),
		checkInstant("until", r.Until),
		refused("until", r.ForSeconds != 0 && !r.Until.IsZero(), "together with for_seconds"),
	)
}

// JobSelection names jobs: each entry is a name, a ULID, or a pattern with *, ? and [a-z].
type JobSelection struct {
	Jobs []string `json:"jobs"`
	// DryRun only lists the jobs, as they are.
	DryRun bool `json:"dry_run,omitzero"`
}

func (s *JobSelection) validate() error {
	return checkRange("jobs", int64(len(s.Jobs)), 1, MaxPageSize)
}

// PauseJobsRequest pauses several jobs in one commit.
type PauseJobsRequest struct {
	JobSelection
	PauseRequest
}

// Validate checks the selection and the time.
func (r *PauseJobsRequest) Validate() error { return cmp.Or(r.validate(), r.PauseRequest.Validate()) }

// ResumeJobsRequest resumes several jobs in one commit. DiscardMissed applies to the native ones among them.
type ResumeJobsRequest struct {
	JobSelection
	ResumeRequest
}

// Validate checks the selection.
func (r *ResumeJobsRequest) Validate() error { return r.validate() }

// SwitchedJobs answers a request to pause or resume several jobs.
type SwitchedJobs struct {
	// Jobs holds all that were selected, by name.
	Jobs []SwitchedJob `json:"jobs"`
}

// SwitchedJob is a job as the request leaves it.
type SwitchedJob struct {
	UID         UID       `json:"uid"`
	Name        string    `json:"name"`
	Native      bool      `json:"native,omitzero"`
	Paused      bool      `json:"paused"`
	PausedUntil time.Time `json:"paused_until,omitzero"`
	Changed     bool      `json:"changed"`
}
