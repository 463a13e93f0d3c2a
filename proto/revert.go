package proto

import (
	"cmp"
	"slices"
	"time"
)

// maxRevertPatterns is how many patterns one revert may have.
const maxRevertPatterns = 1000

// RevertRequest makes a project's jobs and workflows what they were at an instant.
type RevertRequest struct {
	Actor string    `json:"actor,omitzero"`
	To    time.Time `json:"to"`
	// Jobs, if set, selects the jobs by ULID, or by a pattern that fits their name then or now.
	Jobs []string `json:"jobs,omitempty"`
	// DryRun answers as the revert would, and changes nothing.
	DryRun bool `json:"dry_run,omitzero"`
	// DiscardMissed skips the backlog of each native job that the revert changes.
	DiscardMissed bool `json:"discard_missed,omitzero"`
}

// Validate checks the request.
func (r *RevertRequest) Validate() error {
	return cmp.Or(
		required("to", !r.To.IsZero()),
		checkRange("jobs", int64(len(r.Jobs)), 0, maxRevertPatterns),
		refused("jobs", slices.Contains(r.Jobs, ""), "to hold an empty pattern"),
	)
}

// RevertAction is what a revert does to one job or workflow.
type RevertAction string

// The actions of a revert.
const (
	RevertRestored RevertAction = "restored"
	RevertUpdated  RevertAction = "updated"
	RevertDeleted  RevertAction = "deleted"
)

// DefinitionRef names a job or a workflow.
type DefinitionRef struct {
	Kind string `json:"kind" enum:"job,workflow"`
	UID  UID    `json:"uid"`
	Name string `json:"name"`
}

// RevertChange is what a revert does to one job or workflow, and what follows from that.
type RevertChange struct {
	DefinitionRef
	Action RevertAction `json:"action"`
	// Changes is how its name and definition change.
	Changes []FieldChange `json:"changes"`
	// Backlog is what a native job has missed, before any of it is discarded.
	Backlog Backlog `json:"backlog,omitzero"`
	// Overdue is set for a one-shot whose instant has passed without a run or a skip.
	Overdue *OverdueOccurrence `json:"overdue,omitzero"`
	// PendingTriggers counts the triggers of a restored job that still wait for a runner.
	PendingTriggers int `json:"pending_triggers,omitzero"`
	// OtherJobs are the live jobs that use a changed workflow, and that the request does not select.
	OtherJobs []DefinitionRef `json:"other_jobs,omitempty"`
}

// OverdueOccurrence is the one occurrence of a job, which lies in the past.
type OverdueOccurrence struct {
	At time.Time `json:"at"`
	// Skipped says that it will not run, since the job was deleted or paused. Otherwise its catch-up policy decides.
	Skipped bool `json:"skipped"`
}

// LateVersion is a version that a revert goes by although it reached this daemon after the instant, since it was
// written before.
type LateVersion struct {
	DefinitionRef
	WrittenAt  time.Time `json:"written_at"`
	ReceivedAt time.Time `json:"received_at"`
}

// RevertResponse says what a revert has changed or, in a dry run, would change.
type RevertResponse struct {
	To     time.Time `json:"to"`
	DryRun bool      `json:"dry_run"`
	// Results are in the order in which they are written.
	Results []RevertChange `json:"results"`
	Late    []LateVersion  `json:"late,omitempty"`
	// UndoTo is the instant to revert to in order to undo this revert. It is set if anything was changed.
	UndoTo time.Time `json:"undo_to,omitzero"`
}
