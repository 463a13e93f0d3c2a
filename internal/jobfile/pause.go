package jobfile

import (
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

// Pause says why a job is paused. By and At are set for a pause that is kept.
type Pause struct {
	Reason PauseReason `json:"reason"`
	By     string      `json:"by,omitzero"`
	At     time.Time   `json:"at,omitzero"`
}

// ManualPause returns the pause in a paused job's history, or nil if the job was created paused or a file paused it.
func ManualPause(history proto.History) *Pause {
	switchesOff := func(c proto.FieldChange) bool { return c.Field == "definition.enabled" && c.From == "true" }
	for _, version := range slices.Backward(history.Versions) {
		switch {
		case !slices.ContainsFunc(version.Changes, switchesOff):
		case version.PausedByFile:
			return nil
		default:
			return &Pause{Reason: PauseKept, By: version.Author, At: version.CreatedAt}
		}
	}
	return nil
}

// PausesToLookUp returns the jobs for which Plan needs an entry in ManualPauses.
func (t Target) PausesToLookUp(documents []*Document) []proto.UID {
	mayStart := map[string]bool{}
	for _, d := range documents {
		mayStart[d.Name] = mayStart[d.Name] || d.wish == wishOn || d.wish == wishUnsaid
	}
	var uids []proto.UID
	for _, job := range t.Jobs {
		if !job.Definition.Enabled && mayStart[job.Name] {
			uids = append(uids, job.UID)
		}
	}
	return uids
}

// pauseAfter returns why a file's job is paused after the apply, or nil if it is on. current is nil for a new job.
func (t Target) pauseAfter(w wish, current *proto.Job) *Pause {
	var manual *Pause
	if current != nil {
		manual = t.ManualPauses[current.UID]
	}
	switch {
	case w == wishOff:
		return &Pause{Reason: PausedByFile}
	case manual != nil && !t.Resume:
		return manual
	case manual != nil, w == wishOn, current != nil && current.Definition.Enabled:
		return nil
	default:
		return &Pause{Reason: PausedByDefault}
	}
}
