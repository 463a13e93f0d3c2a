package cli

import (
	"github.com/spf13/cobra"

	"github.com/katacron/katacron/proto"
	"github.com/katacron/katacron/proto/client"
)

func pauseCommands(jobs *jobCommands) []*cobra.Command {
	a := jobs.app
	var discard, yes bool
	resume := jobs.on("resume", "Resume a job, after stating its backlog", func(p client.Project, uid proto.UID) error {
		s, err := p.JobStatus(a.ctx, uid)
		if err == nil {
			err = a.confirmBacklog(&s, discard, yes)
		}
		if err != nil {
			return err
		}
		r, err := p.ResumeJob(a.ctx, uid, proto.ResumeRequest{Actor: a.actor(), DiscardMissed: discard})
		return showChanged(jobs, p, r, err)
	})
	resume.Flags().BoolVar(&discard, "discard-missed", false, "skip the occurrences that were missed")
	resume.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask, on a terminal, before delivering a backlog")

	pause := jobs.on("pause", "Pause a job", func(p client.Project, uid proto.UID) error {
		r, err := p.PauseJob(a.ctx, uid, proto.ActorRequest{Actor: a.actor()})
		return showChanged(jobs, p, r, err)
	})
	return []*cobra.Command{pause, resume}
}
