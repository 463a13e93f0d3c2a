package proto

import (
	"cmp"
	"time"
)

// Machine is where a run happens: the actor that reports it, and the label that it reports under.
type Machine struct {
	Actor string `json:"actor"`
	Label string `json:"executor_label,omitzero"`
}

// Name is what people call the machine.
func (m Machine) Name() string { return cmp.Or(m.Label, m.Actor) }

// HistoryKind sorts a job's runs and skips by what they mean for its status.
type HistoryKind string

// The kinds of history. Each starts with a letter of its own, which is its name in an index.
const (
	HistorySucceeded   HistoryKind = "succeeded"
	HistoryFailed      HistoryKind = "failed"
	HistoryInterrupted HistoryKind = "interrupted" // a run that was cancelled, or whose outcome is unknown
	HistoryRunning     HistoryKind = "running"
	HistoryExcused     HistoryKind = "excused"   // a skip that was asked for
	HistoryBlocked     HistoryKind = "blocked"   // a skip whose cause lasts until someone mends it
	HistoryMissed      HistoryKind = "missed"    // any other skip
	HistoryTriggered   HistoryKind = "triggered" // a run or a skip of a trigger, which has one of the other kinds too
)

// HistoryKind returns the kind of a run that has this status.
func (s RunStatus) HistoryKind() HistoryKind {
	switch s {
	case RunRunning:
		return HistoryRunning
	case RunSucceeded:
		return HistorySucceeded
	case RunFailed:
		return HistoryFailed
	default:
		return HistoryInterrupted
	}
}

// HistoryEntry is the part of one run or skip that a job's status depends on.
type HistoryEntry struct {
	// UID is that of the run, or of the skip's event.
	UID UID `json:"uid"`
	// At is its place in the job's history: its occurrence or, for a run that names none, its start.
	At        time.Time `json:"at"`
	StartedAt time.Time `json:"started_at"`
	// EndedAt is when the run ended, or when the skip was recorded.
	EndedAt time.Time `json:"ended_at,omitzero"`
	// Scheduled says that At is an occurrence of the job's schedule which no other machine was left to run.
	Scheduled bool `json:"scheduled,omitzero"`
	// Result is a run's FireOutcome, a skip's FireSkipReason or, for HistoryTriggered, the trigger's ID.
	Result string `json:"result,omitzero"`
}

// IsZero reports whether the entry names no run or skip.
func (e HistoryEntry) IsZero() bool { return e.UID.IsZero() }

// After reports whether e comes later in a job's history than other. Every entry is after the zero entry.
func (e HistoryEntry) After(other HistoryEntry) bool {
	if e.IsZero() || other.IsZero() {
		return !e.IsZero()
	}
	return cmp.Or(e.At.Compare(other.At), e.StartedAt.Compare(other.StartedAt), e.UID.Compare(other.UID)) > 0
}

// HistorySummary stands in for the runs and skips of one job and machine that the log no longer
// holds, so that pruning them changes no status. It is the payload of an event, and replaces
// the earlier summaries of that job and machine in all but its Keys.
type HistorySummary struct {
	JobUID UID `json:"job_uid"`
	// Machine is empty for the skips that are about the job as a whole.
	Machine Machine                      `json:"machine"`
	Latest  map[HistoryKind]HistoryEntry `json:"latest,omitempty"`
	// Failures counts the failed runs that are gone, and that came after the machine's last success.
	Failures int64 `json:"failures,omitzero"`
	// Through is the last occurrence of the schedule that was run or skipped.
	Through time.Time `json:"through,omitzero"`
	// Keys names the triggers and one-shots that were handled.
	Keys []string `json:"keys,omitempty"`
}

// Identify returns the UID that all summaries of the job and machine share.
func (s *HistorySummary) Identify() UID {
	return DeriveUID(s.JobUID, time.Unix(0, 0), "summary", s.Machine.Actor, s.Machine.Label)
}

func (s *HistorySummary) validate(event *Content) error {
	actor := cmp.Or(s.Machine.Actor, SystemActor)
	return cmp.Or(
		required("job_uid", !s.JobUID.IsZero()),
		refused("machine.actor", actor != event.Actor, "to differ from the event's actor"),
		checkBytes("machine.executor_label", s.Machine.Label, maxNameBytes),
		checkRange("failures", s.Failures, 0, maxCounter),
	)
}
