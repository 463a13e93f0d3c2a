package ledger

import (
	"slices"
	"time"

	"github.com/katacron/katacron/internal/instant"
	"github.com/katacron/katacron/proto"
)

// This file keeps a job going when the clock is set back, and from running twice when that step was the mistake.

const (
	// Progress that is further ahead than this was made under a clock that has since been set back.
	maxLead   = 5 * time.Second
	maxUndone = 8
)

type undoneProgress struct {
	Through time.Time `json:"through"`
	MovedAt time.Time `json:"moved_at"`
}

// IsAhead reports whether a job's progress is too far past the present to have been made under this clock.
func IsAhead(through, now time.Time) bool { return through.After(now.Add(maxLead)) }

// FollowClock moves a job's progress after a step of the clock. It must come before any decision on the job.
func (l Ledger) FollowClock(job *proto.Job) {
	row, _ := claimedTable.Get(l.Tx, job.UID[:])
	before := row.Through
	l.redoProgress(&row)
	if IsAhead(row.Through, l.Now) {
		l.undoProgress(&row, job)
	}
	if !row.Through.Equal(before) {
		claimedTable.Put(l.Tx, job.UID[:], &row)
	}
}

// redoProgress takes up progress again if the clock has jumped back to where it was made. Without that, a
// clock that was a year behind for a moment would have a year's occurrences run again.
func (l Ledger) redoProgress(row *jobRow) {
	for _, undone := range row.Undone {
		if undone.Through.After(row.Through) && !IsAhead(undone.MovedAt, l.SteadySince) {
			row.Through, row.MovedAt = undone.Through, undone.MovedAt
		}
	}
}

func (l Ledger) undoProgress(row *jobRow, job *proto.Job) {
	// A row that was written after the step does not say when the step was.
	stepEnd := l.Now
	if row.MovedAt.IsZero() || row.MovedAt.After(l.Now) {
		stepEnd = l.SteadySince
	}
	stepStart := instant.Latest(row.MovedAt, row.Through)
	through := stepEnd
	occurrences, _ := job.Definition.Trigger.Schedule(job.CreatedAt) // nil in a zone that is missing here
	if occurrences != nil && !occurrences.RepeatsAfterSetBack(stepStart.Sub(stepEnd)) {
		// What was only skipped, for being too late by the wrong clock, is no repeat.
		through = instant.Latest(through, row.Granted)
	}
	if !through.Before(row.Through) {
		return
	}
	row.Undone = slices.DeleteFunc(row.Undone, func(u undoneProgress) bool { return u.Through.Before(through) })
	row.Undone = append(row.Undone[max(len(row.Undone)-maxUndone+1, 0):], undoneProgress{row.Through, stepStart})
	row.Through, row.MovedAt = through, l.Now
	if row.Granted.After(through) {
		row.Granted = time.Time{}
	}
}
