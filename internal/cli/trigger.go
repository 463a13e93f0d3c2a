package cli

import (
	"cmp"
	"time"

	"github.com/spf13/cobra"

	"github.com/katacron/katacron/proto"
	"github.com/katacron/katacron/proto/client"
)

func triggerCommands(jobs *jobCommands) []*cobra.Command {
	return []*cobra.Command{triggerCommand(jobs)}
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
