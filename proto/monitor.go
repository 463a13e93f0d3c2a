package proto

import (
	"cmp"
	"time"
)

// Monitor makes a project's owner raise an alert when a job's runs are late, stuck or failing.
type Monitor struct {
	// LateAfterSeconds is how long after an occurrence its run may be reported; the default is 300.
	LateAfterSeconds int64 `json:"late_after_seconds,omitzero"`
	// Failures is how many in a row raise the alert; the default is 1.
	Failures int64 `json:"failures,omitzero"`
	// Notify is the inbox address to ask; the default is the job's author.
	Notify string `json:"notify,omitzero"`
	// PeriodSeconds expects a run of an external job to end within this time of the last one's end, plus
	// LateAfterSeconds. It needs FeatureFleet.
	PeriodSeconds int64 `json:"period_seconds,omitzero"`
}

// MaxMonitorFailures is the longest streak that a monitor can wait for.
const MaxMonitorFailures = 1000

func (m *Monitor) validate() error {
	const path = "definition.monitor."
	if m == nil {
		return nil
	}
	return cmp.Or(
		checkRange(path+"late_after_seconds", m.LateAfterSeconds, 0, maxSeconds/2),
		checkRange(path+"period_seconds", m.PeriodSeconds, 0, maxSeconds/2),
		checkRange(path+"failures", m.Failures, 0, MaxMonitorFailures),
		CheckAddress(path+"notify", cmp.Or(m.Notify, "author")),
	)
}

// Watch is what a monitor knows of a job, on one actor or, for placement one, on all.
type Watch struct {
	JobUID UID    `json:"job_uid"`
	Actor  string `json:"actor,omitzero"`
	// LastEvidenceAt is the latest start of a run.
	LastEvidenceAt time.Time `json:"last_evidence_at,omitzero"`
	Failures       int       `json:"consecutive_failures"`
	Retired        bool      `json:"retired,omitzero"`
	// Cause is set while there is an alert, which IssueUID holds.
	Cause    AlertCause `json:"cause,omitzero" enum:"late,offline,stuck,failing,blocked"`
	Detail   string     `json:"detail,omitzero"`
	Since    time.Time  `json:"since,omitzero"`
	IssueUID UID        `json:"issue_uid,omitzero"`
}

// RetireRequest stops a monitor from expecting runs from one actor, until that actor reports again.
type RetireRequest struct {
	Actor   string `json:"actor,omitzero"`
	Retiree string `json:"retiree"`
}
