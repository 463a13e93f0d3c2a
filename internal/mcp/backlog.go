package mcp

import (
	"time"

	"github.com/katacron/katacron/internal/jobclient"
	"github.com/katacron/katacron/proto"
)

// backlogArgs is part of each write that can make a native job deliver what it has missed. A tool cannot ask in the
// middle of a call, so it refuses such a write until the agent has made the choice.
type backlogArgs struct {
	DiscardMissed *bool `json:"discard_missed,omitzero"`
}

func (a backlogArgs) discards() bool { return a.DiscardMissed != nil && *a.DiscardMissed }

func backlogError(b proto.Backlog) error {
	atLeast := ""
	if b.Capped {
		atLeast = "at least "
	}
	return advisedError{
		proto.Errorf(proto.CodeCronConflict, "the job would have a backlog: %s%d missed since %s; its catchup "+
			"delivers %d as issues", atLeast, b.Missed, b.Oldest.UTC().Format(time.RFC3339), b.Children),
		"Nothing was changed. Call again with discard_missed: true to skip the backlog, or false to deliver it. " +
			"Ask your user if you do not know which is wanted.",
	}
}

// checkNoBacklogStarts refuses a definition with which a job would deliver missed occurrences.
func (c *call) checkNoBacklogStarts(uid proto.UID, next *proto.JobDefinition) error {
	if !next.MayStartBacklog() {
		return nil
	}
	status, err := jobclient.StatusWith(c.ctx, c.daemon, c.project, uid, next)
	if err == nil && status.Backlog.Children > 0 {
		return backlogError(status.Backlog)
	}
	return err
}
