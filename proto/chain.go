package proto

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"
)

// MaxUpstreamJobs is how many jobs one job may come after.
const MaxUpstreamJobs = 50

// AfterOutcome says which runs of an upstream job count.
type AfterOutcome string

// The outcomes that a job can come after. A run that was cancelled, or whose outcome is unknown, is none of them.
const (
	AfterSuccess AfterOutcome = "success"
	AfterFailure AfterOutcome = "failure"
	AfterEither  AfterOutcome = "either"
)

// After makes a job due when other jobs of its project have run. It needs FeatureFleet.
type After struct {
	JobUIDs []UID `json:"job_uids"`
	// Outcome is success if it is empty.
	Outcome AfterOutcome `json:"outcome,omitzero" enum:"success,failure,either"`
}

// Upstream returns the jobs that a trigger comes after, and none for a trigger of another kind.
func (t Trigger) Upstream() []UID {
	if t.After == nil {
		return nil
	}
	return t.After.JobUIDs
}

// Wanted returns the outcome, or the default.
func (a *After) Wanted() AfterOutcome { return cmp.Or(a.Outcome, AfterSuccess) }

func (a *After) outcomeNoun() string {
	if a.Wanted() == AfterEither {
		return "success or failure"
	}
	return string(a.Wanted())
}

// Accepts reports whether an upstream run with this status counts.
func (a *After) Accepts(status RunStatus) bool {
	switch status {
	case RunSucceeded:
		return a.Wanted() != AfterFailure
	case RunFailed:
		return a.Wanted() != AfterSuccess
	default:
		return false
	}
}

func (a *After) equal(other *After) bool {
	if a == nil || other == nil {
		return a == other
	}
	return a.Wanted() == other.Wanted() && slices.Equal(a.JobUIDs, other.JobUIDs)
}

func (a *After) validate(field string) error {
	if a == nil {
		return required(field, false)
	}
	if n := len(a.JobUIDs); n < 1 || n > MaxUpstreamJobs {
		return invalid(field+".job_uids", "must name from 1 to %d jobs, not %d", MaxUpstreamJobs, n)
	}
	for i, uid := range a.JobUIDs {
		if uid.IsZero() {
			return required(fmt.Sprintf("%s.job_uids[%d]", field, i), false)
		}
		if slices.Contains(a.JobUIDs[:i], uid) {
			return invalid(field+".job_uids", "names job %s twice", uid)
		}
	}
	return oneOf(field+".outcome", a.Wanted(), AfterSuccess, AfterFailure, AfterEither)
}

// ChainLink is what made a project's owner trigger a job that comes after others.
type ChainLink struct {
	// Runs has one run of each upstream job. The one that ended the wait is last.
	Runs []UpstreamRun `json:"runs"`
	// Cause is what set the chain off, and Occurrence the instant that it stands for. Both are handed down a chain, so
	// that a job which comes after several can tell which of their runs belong together.
	Cause      RunCause  `json:"cause,omitzero" enum:"schedule,backfill,hand"`
	Occurrence time.Time `json:"occurrence,omitzero"`
	// Unmet, if it is set, says why the job is to be skipped and not run.
	Unmet string `json:"unmet,omitzero"`
	// Settled says that every earlier trigger of the chain had been run or skipped. A spoke is sent only its own runs,
	// and would otherwise take those triggers for waiting, for ever.
	Settled bool `json:"settled,omitzero"`
}

// RunCause says why a run happened. It is empty for one that was only reported, as by a ping.
type RunCause string

// The causes of a run.
const (
	CausedBySchedule RunCause = "schedule"
	CausedByBackfill RunCause = "backfill"
	CausedByHand     RunCause = "hand"
)

// UpstreamRun is a run that another job comes after.
type UpstreamRun struct {
	JobUID     UID       `json:"job_uid"`
	JobName    string    `json:"job_name"`
	RunUID     UID       `json:"run_uid"`
	Occurrence string    `json:"occurrence_key,omitzero"`
	Status     RunStatus `json:"status" enum:"succeeded,failed"`
	EndedAt    time.Time `json:"ended_at"`
}

// Last returns the run that ended the wait.
func (l *ChainLink) Last() UpstreamRun { return l.Runs[len(l.Runs)-1] }

// ChainKey returns the ID of the trigger that follows an upstream run, which is also the key of its occurrence.
func ChainKey(run UID) string { return chainKeyPrefix + run.String() }

// IsChainKey reports whether an occurrence key is one that ChainKey returns.
func IsChainKey(key string) bool { return strings.HasPrefix(key, chainKeyPrefix) }

func (l *ChainLink) validate(id string) error {
	if err := checkRange("after.runs", int64(len(l.Runs)), 1, MaxUpstreamJobs); err != nil {
		return err
	}
	for i, run := range l.Runs {
		path := fmt.Sprintf("after.runs[%d].", i)
		if err := cmp.Or(
			required(path+"job_uid", !run.JobUID.IsZero()),
			required(path+"run_uid", !run.RunUID.IsZero()),
			checkBytes(path+"job_name", run.JobName, maxNameBytes),
			checkChars(path+"occurrence_key", run.Occurrence, maxOccurrenceKeyChars),
			oneOf(path+"status", run.Status, RunSucceeded, RunFailed),
			checkInstant(path+"ended_at", run.EndedAt),
		); err != nil {
			return err
		}
	}
	return cmp.Or(
		oneOf("after.cause", cmp.Or(l.Cause, CausedByHand), CausedBySchedule, CausedByBackfill, CausedByHand),
		checkInstant("after.occurrence", l.Occurrence),
		checkBytes("after.unmet", l.Unmet, maxMessageBytes),
		refused("id", id != ChainKey(l.Last().RunUID), "to differ from the one that follows from the last run"),
	)
}

// UpstreamStatus is where a job stands with one of the jobs that it comes after.
type UpstreamStatus struct {
	JobUID  UID    `json:"job_uid"`
	JobName string `json:"job_name"`
	// RunUID and Status are those of its latest run that the job has yet to follow, if there is one.
	RunUID UID       `json:"run_uid,omitzero"`
	Status RunStatus `json:"status,omitzero" enum:"succeeded,failed"`
}
