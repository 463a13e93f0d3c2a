package mcp

import (
	"time"

	"github.com/katacron/katacron/proto"
)

func pauseJobTool() tool {
	return tool{
		name:  "pause_job",
		title: "Pause a job",
		description: "Pause a job, so that its occurrences are skipped and it raises no alert. A run that is going " +
			"goes on. With for or until, the pause ends by itself; otherwise it lasts until resume_job.",
		effect:  marks,
		handler: inProject(pauseJob),
	}
}

type pauseJobArgs struct {
	jobArgs
	For   *seconds  `json:"for,omitzero"`
	Until time.Time `json:"until,omitzero"`
}

func pauseJob(c *call, args *pauseJobArgs) (answer, error) {
	req := proto.PauseRequest{Actor: c.actor, Until: args.Until}
	if setSeconds(&req.ForSeconds, args.For); args.For != nil && req.ForSeconds == 0 {
		return answer{}, invalid("for: must be 1s or more; leave it out for a pause without an end")
	}
	uid, err := c.findJob(args.Job)
	if err != nil {
		return answer{}, err
	}
	paused, err := c.project.PauseJobFor(c.ctx, uid, req)
	return c.describeSaved(&paused, err)
}

func resumeJobTool() tool {
	return tool{
		name:  "resume_job",
		title: "Resume a job",
		description: "End a job's pause, so that it runs again when it is due. Someone may have paused it for a " +
			"reason, so resume only a job that you paused or that your user names.",
		effect:  runsCommands,
		handler: inProject(resumeJob),
	}
}

type resumeJobArgs struct {
	jobArgs
	backlogArgs
}

func resumeJob(c *call, args *resumeJobArgs) (answer, error) {
	uid, err := c.findJob(args.Job)
	if err != nil {
		return answer{}, err
	}
	if args.DiscardMissed == nil {
		status, err := c.project.JobStatus(c.ctx, uid)
		if err != nil {
			return answer{}, err
		}
		if status.Backlog.Children > 0 && !status.Job.Definition.Enabled {
			return answer{}, backlogError(status.Backlog)
		}
	}
	req := proto.ResumeRequest{Actor: c.actor, DiscardMissed: args.discards()}
	resumed, err := c.project.ResumeJob(c.ctx, uid, req)
	return c.describeSaved(&resumed, err)
}
