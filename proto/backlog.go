package proto

import (
	"time"

	"github.com/katacron/katacron/cron/schedule"
)

// maxBacklogCount bounds the work of counting a backlog.
const maxBacklogCount = 250_000

// CatchupWindow returns the time after through, up to and including now, under the job's catch-up policy.
// At most limit of its occurrences are due at once.
func (d JobDefinition) CatchupWindow(through, now time.Time, limit int) schedule.Window {
	w := schedule.Window{After: through, Until: now, Catchup: d.Catchup, Limit: limit}
	if d.GraceSeconds != nil {
		w.Grace = time.Duration(*d.GraceSeconds) * time.Second
	}
	return w
}

// CountBacklog returns what a native job has missed by now, if its progress is at through. s is its schedule.
func (d JobDefinition) CountBacklog(s *schedule.Schedule, through, now time.Time) Backlog {
	missed := s.Count(through, now, maxBacklogCount)
	if missed == 0 {
		return Backlog{}
	}
	backlog := Backlog{Missed: missed, Children: missed, Capped: missed == maxBacklogCount}
	backlog.Oldest, _ = s.Next(through)
	if d.Catchup != schedule.CatchupAll {
		due, _ := s.Due(d.CatchupWindow(through, now, maxBacklogCount))
		backlog.Children = len(due)
	}
	return backlog
}

// MayStartBacklog reports whether saving the definition can make the daemon deliver missed occurrences, at once or
// when its pause ends by itself. A job that is paused without an end delivers nothing until it is resumed.
func (d JobDefinition) MayStartBacklog() bool {
	return d.Native() && (d.Enabled || !d.PausedUntil.IsZero())
}
