package cli

import (
	"fmt"

	"github.com/katacron/katacron/cron/schedule"
	"github.com/katacron/katacron/proto"
	"github.com/katacron/katacron/proto/client"
)

const backlogLeft = "the job has a backlog, and was left as it was"

func describeBacklog(s *proto.JobStatus) string {
	b := s.Backlog
	if b.Missed == 0 {
		return "none"
	}
	return fmt.Sprintf("%s; catchup %s delivers %d", describeMissed(b), s.Job.Definition.Catchup, b.Children)
}

func describeMissed(b proto.Backlog) string {
	atLeast := ""
	if b.Capped {
		atLeast = "at least "
	}
	return fmt.Sprintf("%s%d missed since %s", atLeast, b.Missed, text(b.Oldest))
}

func (a *app) confirmBacklog(s *proto.JobStatus, discard, yes bool) error {
	if !s.Native || a.json {
		return nil
	}
	a.note("Backlog: %s.", describeBacklog(s))
	for _, hold := range s.Holds {
		if hold.Reason != proto.HoldJobDisabled {
			a.note("It will still be held: %s.", hold.Message)
		}
	}
	switch {
	case s.Backlog.Children == 0:
		return nil
	case discard:
		a.note("Skipping it.")
		return nil
	}
	a.note("--discard-missed skips it.")
	if yes {
		return nil
	}
	return a.ask("Deliver it?", backlogLeft)
}

// reviewEdit warns of the children that a new schedule would make at once, since
// it applies from the job's progress and not from the edit.
func (a *app) reviewEdit(p client.Project, uid proto.UID, next *proto.JobDefinition) error {
	const most = 100_000
	if a.json || !next.Native() || !next.Enabled || next.Catchup != schedule.CatchupAll || next.Validate() != nil {
		return nil
	}
	status, err := p.JobStatus(a.ctx, uid)
	if err != nil || status.Progress == nil {
		return err
	}
	now, err := a.daemonTime()
	if err != nil {
		return err
	}
	s, err := next.Trigger.Schedule(status.Progress.Anchor)
	if err != nil {
		return err
	}
	n := s.Count(status.Progress.Through, now, most)
	if n == 0 {
		return nil
	}
	a.note("This definition is due %d times or more since %s, and catchup all delivers each. "+
		"To skip them, save it paused and resume with --discard-missed.",
		n, text(status.Progress.Through))
	return a.ask("Save it as it is?", backlogLeft)
}
