package proto

import (
	"cmp"
	"strings"
	"time"
)

// BackfillStep is one occurrence of a backfill, as its trigger holds it.
type BackfillStep struct {
	UID        UID       `json:"uid"`
	Occurrence time.Time `json:"occurrence"`
	// Machines, if there are any, are the only ones to run it. On the job's others it has succeeded.
	Machines []UID `json:"machine_uids,omitempty"`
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
