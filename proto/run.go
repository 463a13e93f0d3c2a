package proto

import (
	"cmp"
	"math"
	"strings"
	"time"
	"unicode/utf8"
)

// RunStatus is what a machine reports of a run. Any status may follow any other.
type RunStatus string

// The statuses of a run.
const (
	RunRunning   RunStatus = "running"
	RunSucceeded RunStatus = "succeeded"
	RunFailed    RunStatus = "failed"
	RunCancelled RunStatus = "cancelled"
	RunUnknown   RunStatus = "unknown"
)

// Finished reports whether the status is an outcome. An unknown run may yet get one.
func (s RunStatus) Finished() bool { return s == RunSucceeded || s == RunFailed || s == RunCancelled }

// RunIdentity is the part of a run that no later observation may change.
type RunIdentity struct {
	Actor                      string   `json:"actor,omitzero"`
	JobUID                     UID      `json:"job_uid,omitzero"`
	DefinitionEventUID         UID      `json:"definition_event_uid,omitzero"`
	WorkflowUID                UID      `json:"workflow_uid,omitzero"`
	WorkflowDefinitionEventUID UID      `json:"workflow_definition_event_uid,omitzero"`
	OccurrenceKey              string   `json:"occurrence_key,omitzero"`
	IssueUID                   UID      `json:"issue_uid,omitzero"`
	Teammate                   Teammate `json:"teammate,omitzero" nullable:"true"`
	ExecutorLabel              string   `json:"executor_label,omitzero"`
	// BackfillUID is the backfill that asked for the run. It needs FeatureFleet.
	BackfillUID UID `json:"backfill_uid,omitzero"`
}

// Machine returns where the run happened.
func (i RunIdentity) Machine() Machine { return Machine{Actor: i.Actor, Label: i.ExecutorLabel} }

// ClaimKey returns the Key of the Due that the run is for, or its OccurrenceKey if that has none.
func (i RunIdentity) ClaimKey() string {
	if i.BackfillUID.IsZero() {
		return i.OccurrenceKey
	}
	return backfillKey(i.BackfillUID, i.OccurrenceKey)
}

// Differs returns the name of the first field in which i and other differ, or "".
func (i RunIdentity) Differs(other RunIdentity) string {
	for _, f := range []struct {
		name string
		same bool
	}{
		{"job_uid", i.JobUID == other.JobUID},
		{"definition_event_uid", i.DefinitionEventUID == other.DefinitionEventUID},
		{"workflow_uid", i.WorkflowUID == other.WorkflowUID},
		{"workflow_definition_event_uid", i.WorkflowDefinitionEventUID == other.WorkflowDefinitionEventUID},
		{"occurrence_key", i.OccurrenceKey == other.OccurrenceKey},
		{"issue_uid", i.IssueUID == other.IssueUID},
		{"actor", i.Actor == other.Actor},
		{"teammate", i.Teammate == other.Teammate},
		{"executor_label", i.ExecutorLabel == other.ExecutorLabel},
		{"backfill_uid", i.BackfillUID == other.BackfillUID},
	} {
		if !f.same {
			return f.name
		}
	}
	return ""
}

func (i RunIdentity) validate() error {
	noJob := i.JobUID.IsZero() && i.DefinitionEventUID.IsZero()
	noWorkflow := i.WorkflowUID.IsZero() && i.WorkflowDefinitionEventUID.IsZero()
	if noJob && noWorkflow {
		return invalid("job_uid", "a run needs job_uid with definition_event_uid, "+
			"or workflow_uid with workflow_definition_event_uid, or both pairs")
	}
	return cmp.Or(
		checkPair("job_uid", i.JobUID, "definition_event_uid", i.DefinitionEventUID),
		checkPair("workflow_uid", i.WorkflowUID, "workflow_definition_event_uid", i.WorkflowDefinitionEventUID),
		checkOptionalActor("actor", i.Actor),
		checkChars("occurrence_key", i.OccurrenceKey, maxOccurrenceKeyChars),
		checkBytes("executor_label", i.ExecutorLabel, maxNameBytes),
		i.Teammate.Validate(),
	)
}

func checkPair(aName string, a UID, bName string, b UID) error {
	switch {
	case a.IsZero() == b.IsZero():
		return nil
	case a.IsZero():
		return invalid(aName, "is required with %s", bName)
	default:
		return invalid(bName, "is required with %s", aName)
	}
}

// Evidence is the part of a run that each observation replaces.
type Evidence struct {
	Status    RunStatus `json:"status" enum:"running,succeeded,failed,cancelled,unknown"`
	Summary   Summary   `json:"summary"`
	StartedAt time.Time `json:"started_at,omitzero"`
	EndedAt   time.Time `json:"ended_at,omitzero"`
}

// The first lines of the summaries of runs that did not end by themselves.
const (
	TimedOutLine      = "reason: timed_out"       // it was ended at its timeout
	CancelledLine     = "reason: cancelled"       // somebody asked for its end
	LockLostLine      = "reason: lock_lost"       // its runner could not renew its lock
	RunnerStoppedLine = "reason: runner_stopped"  // its machine or container was shut down
	RunnerLostLine    = "reason: runner_lost"     // its runner died, or fell silent
	OverBudgetLine    = "reason: budget_exceeded" // its agents used too many tokens
	ReleasedLine      = "reason: released"        // somebody freed its lock by hand
)

// Outcome returns how the run ended, or "" while it is running.
func (e Evidence) Outcome() FireOutcome {
	switch e.Status {
	case RunRunning:
		return ""
	case RunSucceeded:
		return FireSucceeded
	case RunCancelled:
		return FireCancelled
	case RunFailed:
		if strings.HasPrefix(e.Summary.Message, TimedOutLine) {
			return FireTimedOut
		}
		return FireFailed
	default:
		return FireUnknown
	}
}

// Summary is what a machine reports about the result of a run.
type Summary struct {
	Version      int    `json:"version"`
	Message      string `json:"message,omitzero"`
	InputTokens  int64  `json:"input_tokens,omitzero"`
	OutputTokens int64  `json:"output_tokens,omitzero"`
}

func (s Summary) checkSize() error {
	// An escape is six bytes at most, and the other fields are under 128.
	if 6*len(s.Message)+128 <= MaxSummaryBytes && utf8.ValidString(s.Message) {
		return nil
	}
	return checkEncodedSize("summary", s, MaxSummaryBytes)
}

// UTC returns e with its times in UTC: the form that is stored, and in which
// two reports of the same evidence are equal.
func (e Evidence) UTC() Evidence {
	e.StartedAt, e.EndedAt = e.StartedAt.UTC(), e.EndedAt.UTC()
	return e
}

func (e Evidence) validate() error {
	if !e.StartedAt.IsZero() && !e.EndedAt.IsZero() && e.EndedAt.Before(e.StartedAt) {
		return invalid("ended_at", "%s is before started_at, %s",
			e.EndedAt.Format(time.RFC3339Nano), e.StartedAt.Format(time.RFC3339Nano))
	}
	return cmp.Or(
		oneOf("status", e.Status, RunRunning, RunSucceeded, RunFailed, RunCancelled, RunUnknown),
		checkVersion("summary.version", e.Summary.Version),
		checkRange("summary.input_tokens", e.Summary.InputTokens, 0, math.MaxInt64),
		checkRange("summary.output_tokens", e.Summary.OutputTokens, 0, math.MaxInt64),
		e.Summary.checkSize(),
		checkInstant("started_at", e.StartedAt),
		checkInstant("ended_at", e.EndedAt),
	)
}

// Observation reports a run. ExpectedRevision is 0 for a new run, and the
// run's current revision for a report that changes it.
type Observation struct {
	RunIdentity
	Evidence
	ExpectedRevision int64 `json:"expected_revision" required:"false"`
}

// Validate checks every rule that needs no stored state.
func (o *Observation) Validate() error {
	return cmp.Or(
		o.RunIdentity.validate(),
		o.Evidence.validate(),
		checkRange("expected_revision", o.ExpectedRevision, 0, math.MaxInt64),
	)
}

// RunDocument is one whole version of a run, and the payload of its events.
type RunDocument struct {
	UID UID `json:"uid"`
	RunIdentity
	Evidence
	CreatedAt time.Time `json:"created_at"`
}

func (d *RunDocument) validate(event *Content) error {
	return cmp.Or(
		required("uid", !d.UID.IsZero()),
		required("created_at", !d.CreatedAt.IsZero()),
		checkInstant("created_at", d.CreatedAt),
		refused("actor", d.Actor != event.Actor, "to differ from the event's actor"),
		d.RunIdentity.validate(),
		d.Evidence.validate(),
	)
}

// Run is a run as a daemon holds it now.
type Run struct {
	ID        int64 `json:"id"`
	ProjectID int64 `json:"project_id"`
	RunDocument
	Revision  int64     `json:"revision"`
	UpdatedAt time.Time `json:"updated_at"`
	// A daemon adds the present names of the run's job and workflow, and the short ID of its issue.
	JobName      string `json:"job_name,omitzero"`
	WorkflowName string `json:"workflow_name,omitzero"`
	IssueShortID string `json:"issue_short_id,omitzero"`
}

// RunResponse holds one run.
type RunResponse struct {
	Run Run `json:"run"`
}

// ObserveResponse answers an observation. A replay commits no event.
type ObserveResponse struct {
	Run      Run       `json:"run"`
	Events   []Receipt `json:"events"`
	Replayed bool      `json:"replayed"`
}

// RunList is a page of runs, newest first.
type RunList struct {
	Runs          []Run `json:"runs"`
	NextBeforeUID UID   `json:"next_before_uid,omitzero"`
}
