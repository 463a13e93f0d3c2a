package proto

import (
	"cmp"
	"time"
)

// OccurrenceKey is the metadata key of a child's provenance, an Occurrence.
const OccurrenceKey = systemKeyPrefix + "occurrence"

// ProgressKey returns the metadata key, on the parent, of a native job's Progress.
func ProgressKey(job UID) string { return systemKeyPrefix + "progress." + job.String() }

// Occurrence says which job, version and instant a child was delivered for.
type Occurrence struct {
	Version            int       `json:"version"`
	JobUID             UID       `json:"job_uid"`
	DefinitionEventUID UID       `json:"definition_event_uid"`
	ScheduledAt        time.Time `json:"scheduled_at"`
}

func (o *Occurrence) validate() error {
	const path = "metadata." + OccurrenceKey + "."
	return cmp.Or(
		checkVersion(path+"version", o.Version),
		required(path+"job_uid", !o.JobUID.IsZero()),
		required(path+"definition_event_uid", !o.DefinitionEventUID.IsZero()),
		required(path+"scheduled_at", !o.ScheduledAt.IsZero()),
	)
}

// Progress is how far a native job has got: every occurrence up to Through has been
// delivered or skipped. Intervals count from Anchor, the time of binding.
type Progress struct {
	Version int       `json:"version"`
	Anchor  time.Time `json:"anchor"`
	Through time.Time `json:"through"`
}

// Validate refuses progress that delivery must not act on.
func (p Progress) Validate() error {
	return cmp.Or(
		checkVersion("progress.version", p.Version),
		required("progress.anchor", !p.Anchor.IsZero()),
		required("progress.through", !p.Through.IsZero()),
		checkInstant("progress.through", p.Through),
		refused("progress.through", p.Through.Before(p.Anchor), "to precede the anchor"),
	)
}

// SkipReason says why occurrences got no child.
type SkipReason string

// The reasons for skipping an occurrence of a native job.
const (
	SkipSuperseded SkipReason = "superseded" // catchup latest: a newer occurrence was due
	SkipTooLate    SkipReason = "too_late"   // catchup skip: older than the grace
	SkipDiscarded  SkipReason = "discarded"  // an operator discarded the backlog
)

// Skip is a span of occurrences, both ends included, that got no child.
type Skip struct {
	First  time.Time  `json:"first"`
	Last   time.Time  `json:"last"`
	Reason SkipReason `json:"reason"`
}

// Checkpoint is the payload that records a native job's progress on its parent.
// The highest (Generation, Through) wins; only a repair raises Generation.
type Checkpoint struct {
	JobUID     UID      `json:"job_uid"`
	Progress   Progress `json:"progress"`
	Generation int64    `json:"generation,omitzero"`
	Skipped    *Skip    `json:"skipped,omitzero"`
	Note       string   `json:"note,omitzero"`
}

func (c *Checkpoint) validate(*Content) error {
	return cmp.Or(
		required("job_uid", !c.JobUID.IsZero()),
		c.Progress.Validate(),
		checkRange("generation", c.Generation, 0, maxCounter),
		checkBytes("note", c.Note, maxMessageBytes),
	)
}
