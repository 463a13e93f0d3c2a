package jobclient

import (
	"context"
	"slices"
	"time"

	"github.com/katacron/katacron/cron/schedule"
	"github.com/katacron/katacron/proto"
	"github.com/katacron/katacron/proto/client"
)

// maxBacklogCount is where the daemon too stops counting.
const maxBacklogCount = 250_000

// MayStartBacklog reports whether saving a definition can make the daemon deliver missed occurrences, at once or when
// its pause ends by itself. A job that is paused without an end delivers nothing until a later write resumes it.
func MayStartBacklog(d *proto.JobDefinition) bool {
	return d.Native() && (d.Enabled || !d.PausedUntil.IsZero())
}

// StatusWith returns a job's status with the definition, backlog and pause that it would have once next is saved.
// A native job's new schedule applies from its progress, and not from the edit, so that backlog can be large.
// It is empty for a job that only becomes native now, and for a definition that the write will refuse.
func StatusWith(
	ctx context.Context, c *client.Client, p client.Project, uid proto.UID, next *proto.JobDefinition,
) (proto.JobStatus, error) {
	s, err := p.JobStatus(ctx, uid)
	if err != nil {
		return s, err
	}
	s.Job.Definition, s.Backlog = *next, proto.Backlog{}
	s.Holds = slices.DeleteFunc(s.Holds, func(h proto.Hold) bool { return h.Reason == proto.HoldJobDisabled })
	if !next.Enabled {
		paused := proto.Hold{Reason: proto.HoldJobDisabled, Message: "the job is paused"}
		if !next.PausedUntil.IsZero() {
			paused.Message += " until " + next.PausedUntil.UTC().Format(time.RFC3339)
		}
		s.Holds = append(s.Holds, paused)
	}
	if valid := next.Validate() == nil; !valid || !next.Native() || s.Progress == nil {
		return s, nil
	}
	daemon, err := c.Status(ctx)
	if err != nil {
		return s, err
	}
	s.Backlog, err = backlogOf(next, s.Progress, daemon.Now)
	return s, err
}

// backlogOf counts as cron.BacklogOf does in the daemon.
func backlogOf(d *proto.JobDefinition, progress *proto.Progress, now time.Time) (proto.Backlog, error) {
	s, err := d.Trigger.Schedule(progress.Anchor)
	if err != nil {
		return proto.Backlog{}, err
	}
	missed := s.Count(progress.Through, now, maxBacklogCount)
	if missed == 0 {
		return proto.Backlog{}, nil
	}
	backlog := proto.Backlog{Missed: missed, Children: missed, Capped: missed == maxBacklogCount}
	backlog.Oldest, _ = s.Next(progress.Through)
	if d.Catchup != schedule.CatchupAll {
		window := schedule.Window{After: progress.Through, Until: now, Catchup: d.Catchup, Limit: maxBacklogCount}
		if d.GraceSeconds != nil {
			window.Grace = time.Duration(*d.GraceSeconds) * time.Second
		}
		due, _ := s.Due(window)
		backlog.Children = len(due)
	}
	return backlog, nil
}
