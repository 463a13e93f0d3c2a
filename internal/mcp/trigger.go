package mcp

import (
	"cmp"
	"context"
	"time"

	"github.com/katacron/katacron/proto"
)

const (
	// maxWaitSeconds leaves time within callTimeout for the trigger itself.
	maxWaitSeconds = 45
	pollInterval   = 200 * time.Millisecond
	// shownOfTrigger bounds the runs and the skips of a trigger for many machines.
	shownOfTrigger = 10
)

func triggerJobTool() tool {
	return tool{
		name:  "trigger_job",
		title: "Run a job now",
		description: "Run a job now, beside its schedule. With wait_seconds, the answer has the run and how it " +
			"ended, or why it was skipped. A paused job does not run. To wait longer, call again with the id from " +
			"the answer, which starts nothing more.",
		effect:  runsCommands,
		handler: inProject(triggerJob),
	}
}

type triggerJobArgs struct {
	jobArgs
	WaitSeconds int              `json:"wait_seconds,omitzero"`
	ID          string           `json:"id,omitzero"`
	On          proto.Target     `json:"on,omitzero"`
	Variables   *proto.Variables `json:"variables,omitzero"`
}

type triggered struct {
	ID     string `json:"id"`
	Detail string `json:"detail,omitzero"`
	// Ended says that nothing runs for the trigger any more, and that nothing will.
	Ended bool `json:"ended"`
	// Outcomes counts all its runs, by status.
	Outcomes map[proto.RunStatus]int `json:"run_counts,omitempty"`
	Runs     []runRow                `json:"runs,omitempty"`
	Skipped  []proto.ListedSkip      `json:"skipped,omitempty"`
	// CannotFollow says why what became of it is not known here.
	CannotFollow string `json:"cannot_follow_because,omitzero"`
}

func triggerJob(c *call, args *triggerJobArgs) (answer, error) {
	uid, err := c.findJob(args.Job)
	if err != nil {
		return answer{}, err
	}
	// Made here, so that it can be given again if the answer is lost.
	id := cmp.Or(args.ID, proto.NewUID(time.Now()).String())
	req := proto.TriggerRequest{Actor: c.actor, ID: id, Target: args.On, Env: args.Variables}
	given, err := c.project.TriggerJob(c.ctx, uid, req)
	if err != nil {
		if c.ctx.Err() != nil || proto.AsError(err).Code == proto.CodeUnavailable {
			again := "the same id"
			if args.ID == "" {
				again = "the id " + id
			}
			err = advisedError{err, "The job may have been triggered. To be sure, call again with " + again + "."}
		}
		return answer{}, err
	}

	// The trigger stands whatever becomes of the wait, so a failure from here on must not pass for the trigger's.
	status, err := c.awaitTrigger(uid, id, time.Duration(args.WaitSeconds)*time.Second)
	data := triggered{ID: id, Ended: status.Ended, Outcomes: map[proto.RunStatus]int{}}
	for i := range status.Runs {
		data.Outcomes[status.Runs[i].Status]++
		if i < shownOfTrigger {
			data.Runs = append(data.Runs, runRowOf(&status.Runs[i]))
		}
	}
	data.Skipped = status.Skips[:min(len(status.Skips), shownOfTrigger)]
	result := answer{data: &data, whole: wholeRun}
	switch {
	case err != nil:
		data.Detail, data.CannotFollow = given.Detail, err.Error()
		result.advice = "The job was triggered. list_runs shows its run once that has begun."
	case !status.Ended:
		data.Detail = given.Detail
		result.advice = "The job was triggered, and has not ended. To wait, call again with this id and wait_seconds."
	}
	if max(len(status.Runs), len(status.Skips)) > shownOfTrigger {
		result.more = "Only the first machines are shown. list_runs has the other runs, and explain_job the skips."
	}
	return result, nil
}

// awaitTrigger returns a trigger's status once that has ended, or when the wait is over.
func (c *call) awaitTrigger(job proto.UID, id string, wait time.Duration) (proto.TriggerStatus, error) {
	waiting, cancel := context.WithTimeout(c.ctx, wait)
	defer cancel()
	for {
		status, err := c.project.TriggerStatus(c.ctx, job, id)
		if err != nil || status.Ended {
			return status, err
		}
		select {
		case <-waiting.Done():
			return status, nil
		case <-time.After(pollInterval):
		}
	}
}
