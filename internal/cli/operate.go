package cli

import (
	"bufio"
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/katacron/katacron/proto"
	"github.com/katacron/katacron/proto/client"
)

func operatorCommands(jobs *jobCommands) []*cobra.Command {
	a := jobs.app
	status := func(p client.Project, uid proto.UID) error {
		s, err := p.JobStatus(a.ctx, uid)
		if err != nil {
			return err
		}
		return a.showOrPipe(s, func(p page) { drawStatus(p, &s) })
	}
	// A script gets the write's response, and a person gets the job's status.
	then := func(p client.Project, r proto.JobResponse, err error) error {
		if err != nil || a.json || !isTerminal(a.out) {
			return jobs.showOne(r, err)
		}
		return status(p, r.Job.UID)
	}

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
		return then(p, r, err)
	})
	resume.Flags().BoolVar(&discard, "discard-missed", false, "skip the occurrences that were missed")
	resume.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask, on a terminal, before delivering a backlog")

	var through, note string
	runRepair := func(p client.Project, uid proto.UID) error {
		at, err := instant("--through", through, a.daemonTime)
		if err != nil {
			return err
		}
		r, err := p.RepairJob(a.ctx, uid, proto.RepairRequest{Actor: a.actor(), Through: at, Note: note})
		return then(p, r, err)
	}
	repair := jobs.on("repair", "Replace a native job's progress if it is broken or ahead of the clock", runRepair)
	repair.Flags().StringVar(&through, "through", "",
		"go on after this instant, or now; the default is the newest child, but no later than now")
	repair.Flags().StringVar(&note, "note", "", "why, for the event log")

	return []*cobra.Command{
		jobs.on("status", "Say how a job is doing, and when it is due", status),
		resume, repair, skipsCommand(jobs),
		triggerCommand(jobs), retireCommand(jobs),
		jobs.on("pause", "Pause a job", func(p client.Project, uid proto.UID) error {
			r, err := p.PauseJob(a.ctx, uid, proto.ActorRequest{Actor: a.actor()})
			return then(p, r, err)
		}),
	}
}

func triggerCommand(jobs *jobCommands) *cobra.Command {
	a := jobs.app
	var id, on string
	var force bool
	cmd := jobs.on("trigger", "Have a runner run a job now", func(p client.Project, uid proto.UID) error {
		// Made here, so that it can be given again if the answer is lost.
		id = cmp.Or(id, proto.NewUID(time.Now()).String())
		req := proto.TriggerRequest{Actor: a.actor(), ID: id, Target: proto.Target(on), Force: force}
		if err := req.Target.Validate("--on"); err != nil {
			return err
		}
		r, err := p.TriggerJob(a.ctx, uid, req)
		if err != nil {
			return unknownOutcome(err, "trigger it again with --id %s; a repeat is harmless", id)
		}
		return a.showOrPipe(r, func(p page) { p.line("%s", cmp.Or(r.Detail, "Trigger "+id+" was given.")) })
	})
	cmd.Flags().StringVar(&id, "id", "", "run once for each distinct value (default a new one)")
	cmd.Flags().StringVar(&on, "on", "", "only on those of the job's machines whose tags match, "+targetHelp)
	cmd.Flags().BoolVar(&force, "force", false, forceHelp)
	return cmd
}

// ask refuses unless a person at a terminal agrees. A script is not asked.
func (a *app) ask(question, refusal string) error {
	if !isTerminal(a.in) {
		return nil
	}
	fmt.Fprint(a.err, question+" [y/N] ")
	answers := make(chan string, 1)
	go func() {
		answer, _ := bufio.NewReader(a.in).ReadString('\n')
		answers <- strings.ToLower(strings.TrimSpace(answer))
	}()
	select {
	case answer := <-answers:
		if answer == "y" || answer == "yes" {
			return nil
		}
	case <-a.ctx.Done():
	}
	return proto.Errorf(proto.CodeConflict, "%s", refusal)
}

func (a *app) daemonTime() (time.Time, error) {
	c, err := a.connect()
	if err != nil {
		return time.Time{}, err
	}
	status, err := c.Status(a.ctx)
	return status.Now, err
}
