package jobclient

import (
	"context"
	"slices"
	"time"

	"github.com/katacron/katacron/proto"
	"github.com/katacron/katacron/proto/client"
)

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
	schedule, err := next.Trigger.Schedule(s.Progress.Anchor)
	if err != nil {
		return s, err
	}
	s.Backlog = next.CountBacklog(schedule, s.Progress.Through, daemon.Now)
	return s, nil
}
