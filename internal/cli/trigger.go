package cli

import (
	"cmp"
	"time"

	"github.com/spf13/cobra"

	"github.com/katacron/katacron/proto"
	"github.com/katacron/katacron/proto/client"
)

func triggerCommands(jobs *jobCommands) []*cobra.Command {
	return append(backfillCommands(jobs), triggerCommand(jobs))
}

func triggerCommand(jobs *jobCommands) *cobra.Command {
	a := jobs.app
	var id, on string
	var env []string
	var wait, force bool
	var patience time.Duration
	run := func(p client.Project, uid proto.UID) error {
		// Made here, so that it can be given again if the answer is lost.
		id = cmp.Or(id, proto.NewUID(time.Now()).String())
		req := proto.TriggerRequest{Actor: a.actor(), ID: id, Target: proto.Target(on), Force: force}
		values, err := assignments("--env", "VAR=VALUE", env)
		if err := cmp.Or(err, req.Target.Validate("--on")); err != nil {
			return err
		}
		if len(values) > 0 {
			req.Env = new(proto.Variables(values))
		}
		if a.given("wait-timeout") && (!wait || patience <= 0) {
			return usage("--wait-timeout goes with --wait, and must be positive")
		}
		if wait {
			// A daemon that could not follow the trigger says so before anything is started.
			if _, err := p.TriggerStatus(a.ctx, uid, id); err != nil && proto.AsError(err).Code != proto.CodeNotFound {
				return err
			}
		}
		r, err := p.TriggerJob(a.ctx, uid, req)
		if err != nil {
			return unknownOutcome(err, "trigger it again with --id %s; a repeat is harmless", id)
		}
		if wait {
			return a.awaitTrigger(p, &r, patience)
		}
		return a.showOrPipe(r, func(p page) { p.line("%s", cmp.Or(r.Detail, "Trigger "+id+" was given.")) })
	}
	cmd := jobs.on("trigger", "Run a job now, and with --wait follow it to its end", run)
	cmd.Long = `Have a runner run a job now. With --wait, print the run's output as it comes, and exit as the run did:
with its command's exit status, with 124 if it timed out, and with 1 if it did not succeed for another
reason. For a job placed on each, the machines' outputs follow one another, and the first failure counts.`
	flags := cmd.Flags()
	flags.BoolVar(&wait, "wait", false, "follow the run's output, and exit as the run did")
	periodVar(flags, &patience, "wait-timeout", 0, "stop waiting after this long, and exit with 8; the run goes on")
	flags.StringArrayVar(&env, "env", nil,
		"`VAR=VALUE` gives this run another value for one of the job's variables; the whole project can read it")
	flags.StringVar(&id, "id", "", "run once for each distinct value (default a new one)")
	flags.StringVar(&on, "on", "", "only on those of the job's machines whose tags match, "+targetHelp)
	flags.BoolVar(&force, "force", false, forceHelp)
	return cmd
}
