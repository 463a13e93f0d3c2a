package jobfile

import (
	"cmp"
	"slices"
	"time"

	"github.com/katacron/katacron/proto"
)

// This file decides whether a job is on or paused once its file has been applied.

// wish is what a file says about whether its job is on. A document that was not read from a file has none, and
// its definition is written as it is.
type wish int

const (
	wishOn wish = iota + 1
	wishOff
	wishUnsaid
)

func wishOf(enabled *bool) wish {
	switch {
	case enabled == nil:
		return wishUnsaid
	case *enabled:
		return wishOn
	default:
		return wishOff
	}
}

// PauseReason says why a job is paused after an apply.
type PauseReason string

// The reasons.
const (
	PausedByFile    PauseReason = "file"    // its file says so
	PausedByDefault PauseReason = "default" // its file does not say, and nobody has started it
	PauseKept       PauseReason = "kept"    // somebody paused it by another way than a file
)

// Pause says why a job is paused. By and At are set for a pause that is kept, and Until for one that ends by itself.
type Pause struct {
	Reason PauseReason `json:"reason"`
	By     string      `json:"by,omitzero"`
	At     time.Time   `json:"at,omitzero"`
	Until  time.Time   `json:"until,omitzero"`
}

// ManualPause returns the pause in a paused job's history, or nil if the job was created paused or a file paused it.
// Whoever last changed when a pause ends has made it theirs.
func ManualPause(history proto.History) *Pause {
	pauses := func(c proto.FieldChange) bool {
		return c.Field == "definition.enabled" && c.From == "true" || c.Field == "definition.paused_until"
	}
	for i, version := range slices.Backward(history.Versions) {
		switch {
		case !slices.ContainsFunc(version.Changes, pauses):
		case version.PausedByFile, i == 0:
			return nil
		default:
			return &Pause{Reason: PauseKept, By: version.Author, At: version.CreatedAt}
		}
	}
	return nil
}

// TimedPause reports whether the document's job is paused until an instant, and on from then.
func (d *Document) TimedPause() bool { return d.Job != nil && !d.Job.PausedUntil.IsZero() }

// PausesToLookUp returns the jobs for which Plan needs an entry in ManualPauses.
func (t Target) PausesToLookUp(documents []*Document) []proto.UID {
	mayStart := map[string]bool{}
	for _, d := range documents {
		mayStart[d.Name] = mayStart[d.Name] || d.wish == wishOn || d.wish == wishUnsaid || d.TimedPause()
	}
	var uids []proto.UID
	for _, job := range t.Jobs {
		if !job.Definition.Enabled && mayStart[job.Name] {
			uids = append(uids, job.UID)
		}
	}
	return uids
}

// decidePause sets whether a step's job is on, and until when it is not. current is nil for a new job.
func (t Target) decidePause(step *Step, current *proto.Job) {
	job := step.Document.Job
	if step.Document.wish != 0 {
		step.Pause = t.pauseAfter(step.Document, current)
		job.Enabled, job.PausedUntil = step.Pause == nil, cmp.Or(step.Pause, &Pause{}).Until
	}
	if current == nil || job.Enabled {
		return
	}
	was := current.Definition
	step.PausesJob = was.Enabled || !was.PausedUntil.Equal(job.PausedUntil)
	if !step.PausesJob {
		job.PausedUntil = was.PausedUntil // another spelling of the instant would pass for a new pause
	}
}

// pauseAfter returns why a file's job is paused after the apply, or nil if it is on.
func (t Target) pauseAfter(d *Document, current *proto.Job) *Pause {
	var was proto.JobDefinition
	var manual *Pause
	if current != nil {
		was, manual = current.Definition, t.ManualPauses[current.UID]
	}
	w, until := d.wish, d.Job.PausedUntil
	switch {
	case until.After(t.Now):
		w = wishOff
	case d.TimedPause():
		w = wishOn
	}
	// A file's pause that ends must not cut short somebody's longer one.
	endsSooner := d.TimedPause() && (was.PausedUntil.IsZero() || until.Before(was.PausedUntil))
	switch {
	case manual != nil && !t.Resume && (w != wishOff || endsSooner):
		return &Pause{Reason: PauseKept, By: manual.By, At: manual.At, Until: was.PausedUntil}
	case w == wishOff:
		return &Pause{Reason: PausedByFile, Until: until}
	case manual != nil, w == wishOn, was.Enabled:
		return nil
	default:
		return &Pause{Reason: PausedByDefault, Until: was.PausedUntil}
	}
}
