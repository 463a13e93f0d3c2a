package proto

import (
	"cmp"
	"slices"
	"strings"
	"time"
)

// BackfillStep is one occurrence of a backfill, as its trigger holds it.
type BackfillStep struct {
	UID        UID       `json:"uid"`
	Occurrence time.Time `json:"occurrence"`
	// Machines are those that are to run it, for a job placed on each.
	Machines []UID `json:"machine_uids,omitempty"`
}

// IsFor reports whether a machine is to run the step.
func (s *BackfillStep) IsFor(machine UID) bool {
	return len(s.Machines) == 0 || slices.Contains(s.Machines, machine)
}

// Key returns the ID of the step's trigger, which is also the key under which it is claimed or skipped.
func (s *BackfillStep) Key() string { return backfillKey(s.UID, Due{At: s.Occurrence}.String()) }

func backfillKey(backfill UID, occurrence string) string {
	return backfillKeyPrefix + backfill.String() + ":" + occurrence
}

// Backfilled returns the backfill that an occurrence belongs to, and the instant of the schedule that it stands for.
// For any other occurrence it returns zero values.
func (d Due) Backfilled() (backfill UID, occurrence time.Time) {
	rest, isStep := strings.CutPrefix(d.Key, backfillKeyPrefix)
	if !isStep {
		return UID{}, time.Time{}
	}
	uidText, instantText, _ := strings.Cut(rest, ":")
	backfill, badUID := ParseUID(uidText)
	occurrence, badInstant := time.Parse(time.RFC3339, instantText)
	if badUID != nil || badInstant != nil {
		return UID{}, time.Time{}
	}
	return backfill, occurrence
}

func (s *BackfillStep) validate(id string) error {
	return cmp.Or(
		required("backfill.uid", !s.UID.IsZero()),
		required("backfill.occurrence", !s.Occurrence.IsZero()),
		checkInstant("backfill.occurrence", s.Occurrence),
		refused("id", id != s.Key(), "to differ from the one that follows from the backfill"),
	)
}

// MaxBackfillRuns is the most runs that one backfill may ask for, on all its machines together.
const MaxBackfillRuns = 10_000

// BackfillRequest runs the occurrences of a job's schedule from From up to To, which is left out.
type BackfillRequest struct {
	Actor string `json:"actor,omitzero"`
	// UID, if the caller chooses one, makes a repeat of the request a replay.
	UID  UID       `json:"uid,omitzero"`
	From time.Time `json:"from"`
	To   time.Time `json:"to"`
	// IncludeSucceeded also runs the occurrences that have succeeded.
	IncludeSucceeded bool `json:"include_succeeded,omitzero"`
	// DryRun only says what would run.
	DryRun bool `json:"dry_run,omitzero"`
	// Force is as in a DefinitionRequest.
	Force bool `json:"force,omitzero"`
}

// Validate checks the span.
func (r *BackfillRequest) Validate() error {
	return cmp.Or(
		required("from", !r.From.IsZero()),
		required("to", !r.To.IsZero()),
		checkInstant("from", r.From),
		checkInstant("to", r.To),
		refused("from", r.From.Unix() < 0, "before 1970"),
		refused("to", !r.To.After(r.From), "at or before from, since the span leaves out its end"),
	)
}

// BackfillPlan is what a BackfillRequest comes to. Its counts are of runs: for a job placed on each, an occurrence
// counts once for each machine.
type BackfillPlan struct {
	// Occurrences are those that get a run, oldest first, and Count is how many runs that makes.
	Occurrences []time.Time `json:"occurrences"`
	Count       int         `json:"count"`
	// Succeeded counts what is left out for having succeeded. Underway counts what is left out because it is running,
	// or waits to be run by the schedule or by another backfill.
	Succeeded int `json:"succeeded"`
	Underway  int `json:"underway"`
	// PrunedBefore is set if the span reaches back past the project's retention. Runs from before then may have
	// been pruned, so that their occurrences run again even if they succeeded.
	PrunedBefore time.Time `json:"pruned_before,omitzero"`
}

// BackfillResponse answers a BackfillRequest. It has no Backfill after a dry run, or if there is nothing to run.
type BackfillResponse struct {
	Plan     BackfillPlan `json:"plan"`
	Backfill *Backfill    `json:"backfill,omitzero"`
	Replayed bool         `json:"replayed"`
}

// BackfillState says whether a backfill goes on.
type BackfillState string

// The states of a backfill.
const (
	BackfillRunning   BackfillState = "running"
	BackfillFinished  BackfillState = "finished"
	BackfillCancelled BackfillState = "cancelled"
)

// Backfill is how far a backfill has got.
type Backfill struct {
	UID       UID           `json:"uid"`
	JobUID    UID           `json:"job_uid"`
	CreatedAt time.Time     `json:"created_at"`
	State     BackfillState `json:"state" enum:"running,finished,cancelled"`
	// First and Last are its oldest and its newest occurrence.
	First time.Time `json:"first"`
	Last  time.Time `json:"last"`
	// Count is how many runs it asked for, and is the sum of the other counts.
	Count     int `json:"count"`
	Waiting   int `json:"waiting"`
	Running   int `json:"running"`
	Succeeded int `json:"succeeded"`
	// Failed includes the runs whose outcome is unknown.
	Failed    int `json:"failed"`
	Skipped   int `json:"skipped"`
	Cancelled int `json:"cancelled"`
	// Pruned counts those that have ended, and whose outcome the project's retention has removed.
	Pruned int `json:"pruned"`
}

// BackfillList holds a job's latest backfills, newest first.
type BackfillList struct {
	Backfills []Backfill `json:"backfills"`
}

// BackfillProgress holds one backfill.
type BackfillProgress struct {
	Backfill Backfill `json:"backfill"`
}
