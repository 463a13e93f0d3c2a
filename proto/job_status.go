package proto

import "time"

// HoldReason says why a daemon is not delivering a job.
type HoldReason string

// The reasons for not delivering.
const (
	HoldJobDeleted         HoldReason = "job_deleted"
	HoldJobDisabled        HoldReason = "job_disabled"
	HoldProjectArchived    HoldReason = "project_archived"
	HoldParentClosed       HoldReason = "parent_closed"
	HoldParentDeleted      HoldReason = "parent_deleted"
	HoldNotNative          HoldReason = "not_native"
	HoldNotOwner           HoldReason = "not_owner"
	HoldFederationDisabled HoldReason = "federation_disabled"
	HoldRestore            HoldReason = "restore"
	HoldFeatureMissing     HoldReason = "feature_missing"
	HoldProgressBroken     HoldReason = "progress_broken"
	HoldProgressAhead      HoldReason = "progress_ahead"
	HoldScheduleBroken     HoldReason = "schedule_broken"
)

// Hold is one reason for not delivering, and what would lift it.
type Hold struct {
	Reason  HoldReason `json:"reason"`
	Message string     `json:"message"`
}

// Backlog counts the occurrences of a native job that are due, and neither delivered nor skipped yet.
type Backlog struct {
	Missed int `json:"missed"`
	// Children is how many of those its catch-up policy would deliver now.
	Children int       `json:"children"`
	Oldest   time.Time `json:"oldest,omitzero"`
	// Capped says that counting stopped at its limit, and there may be more.
	Capped bool `json:"capped,omitzero"`
}

// JobStatus says how a job is doing, when it is due and, for a native job, whether this daemon delivers it.
type JobStatus struct {
	Job        Job         `json:"job"`
	Health     Health      `json:"health"`
	Native     bool        `json:"native"`
	Delivering bool        `json:"delivering"`
	Holds      []Hold      `json:"holds"`
	Next       []time.Time `json:"next"`
	Progress   *Progress   `json:"progress,omitzero"`
	Backlog    Backlog     `json:"backlog"`
	// LastSkipped is the latest span of occurrences that got no child.
	LastSkipped *Skip `json:"last_skipped,omitzero"`
	// Fires is what the project's owner knows of the runs of a job whose placement is one.
	Fires *FireState `json:"fires,omitzero"`
	// Watches is what the owner's monitor knows of it.
	Watches []Watch `json:"watches,omitempty"`
	// After has an entry for each job that it comes after, and Before names the jobs that come after it.
	After  []UpstreamStatus `json:"after,omitempty"`
	Before []string         `json:"before,omitempty"`
	// Backfill is its latest backfill, for as long as that has not ended.
	Backfill *Backfill `json:"backfill,omitzero"`
}

// ResumeRequest resumes a paused job. DiscardMissed first skips the occurrences in its backlog.
type ResumeRequest struct {
	Actor         string `json:"actor,omitzero"`
	DiscardMissed bool   `json:"discard_missed,omitzero"`
}

// RepairRequest replaces a native job's progress. Without Through, it goes on
// after the newest child, and is refused unless the progress is broken. Progress that lies
// ahead of the clock goes on from the present.
type RepairRequest struct {
	Actor   string    `json:"actor,omitzero"`
	Through time.Time `json:"through,omitzero"`
	Note    string    `json:"note,omitzero"`
	// DiscardMissed skips the backlog that the job has once it is repaired.
	DiscardMissed bool `json:"discard_missed,omitzero"`
	// DryRun changes nothing, and answers with that backlog.
	DryRun bool `json:"dry_run,omitzero"`
}

// Version is one event in the history of a job or workflow.
type Version struct {
	EventUID  UID       `json:"event_uid"`
	Type      EventType `json:"type"`
	Author    string    `json:"author"`
	Origin    UID       `json:"origin_instance_uid"`
	CreatedAt time.Time `json:"created_at"`
	// Changes is how the version differs from the one before it.
	Changes []FieldChange `json:"changes"`
	// PausedByFile is as in the request that made the version.
	PausedByFile bool `json:"paused_by_file,omitzero"`
}

// FieldChange is one field's JSON before and after; "" means that it was absent.
type FieldChange struct {
	Field string `json:"field"`
	From  string `json:"from,omitzero"`
	To    string `json:"to,omitzero"`
}

// History holds every version, losing edits too, with the current one last.
type History struct {
	Versions []Version `json:"versions"`
}
