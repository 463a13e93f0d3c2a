package cli

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/katacron/katacron/internal/textio"
	"github.com/katacron/katacron/proto"
	"github.com/katacron/katacron/proto/client"
)

// An alert on the screen names this many machines, and as many jobs.
const shownNames = 10

func (a *app) alertsCommand() *cobra.Command {
	cmd := a.command("alerts", "List the open alerts", 0, 0, a.onDaemon(func(c *client.Client, _ []string) error {
		list, err := c.Alerts(a.ctx, a.projectFlag)
		if err != nil {
			return err
		}
		return a.show(list, func(p page) { drawAlerts(p, &list) })
	}))
	cmd.Long = "List the daemon's own open alerts, and those of every project that the token sees,\n" +
		"unless --project names one."
	cmd.AddCommand(a.silenceCommand(), a.testChannelCommand())
	return cmd
}

func someOf(names []string, total int) string {
	shown := names[:min(len(names), shownNames)]
	if total > len(shown) {
		return fmt.Sprintf("%s and %d more", strings.Join(shown, ", "), total-len(shown))
	}
	return strings.Join(shown, ", ")
}

func drawAlerts(p page, list *proto.AlertList) {
	if len(list.Alerts) == 0 {
		p.line("No alert is open.")
	}
	for i, alert := range list.Alerts {
		if i > 0 {
			p.line("")
		}
		p.line("%s  %s", alert.Ref, alert.Title)
		p.block(alert.Detail)
		p.field("    Cause", fmt.Sprintf("%s, since %s", alert.Cause, text(alert.Since)))
		p.field("    Machines", someOf(alert.Machines, alert.MachineCount))
		p.field("    Jobs", someOf(alert.Jobs, alert.JobCount))
		p.field("    Silenced until", alert.SilencedUntil)
		p.field("    Next", alert.Command)
	}
	for i, silence := range list.Silences {
		if i == 0 {
			p.line("")
		}
		p.line("Messages about %s are held back until %s.", silenced(&silence), text(silence.Until))
	}
}

func silenced(s *proto.Silence) string {
	if s.Job != "" {
		return "the jobs " + s.Job
	}
	return "the machine " + s.Machine
}

func (a *app) silenceCommand() *cobra.Command {
	var req proto.SilenceRequest
	var period string
	run := func(c *client.Client, _ []string) error {
		length, err := textio.ParsePeriod(period)
		if err != nil || length < 0 || length%time.Second != 0 || length > proto.MaxSilenceSeconds*time.Second {
			return invalid("--for: must be a period such as 2h or 3d, in whole seconds up to a year, not %q", period)
		}
		req.Actor, req.Project, req.ForSeconds = a.actor(), a.projectFlag, int64(length/time.Second)
		r, err := c.Silence(a.ctx, req)
		if err != nil {
			return err
		}
		if !r.Known {
			a.note("kata: nothing is called %s so far; check the spelling", cmp.Or(req.Job, req.Machine))
		}
		return a.show(r, func(p page) {
			if length == 0 {
				p.line("Messages about %s are no longer held back.", silenced(&r.Silence))
				return
			}
			p.line("Messages about %s are held back until %s. What is still wrong then is sent.",
				silenced(&r.Silence), text(r.Silence.Until))
		})
	}
	const use = "silence (--job PATTERN | --machine NAME) --for DURATION"
	cmd := a.command(use, "Hold back the messages about some jobs, or about a machine", 0, 0, a.onDaemon(run))
	cmd.Long = "Hold back the messages about some jobs, or about a machine. Their alerts still open, and what is\n" +
		"still wrong afterwards is sent then. It covers every project that the token sees, unless --project\n" +
		"names one."
	flags := cmd.Flags()
	flags.StringVar(&req.Job, "job", "", "the jobs' names, in which * stands for any text")
	flags.StringVar(&req.Machine, "machine", "", "the name of a machine or of a spoke, in which * stands for any text")
	flags.StringVar(&period, "for", "", "how long the silence lasts, as in 2h or 3d; 0 ends it")
	require(cmd, "for")
	cmd.MarkFlagsOneRequired("job", "machine")
	cmd.MarkFlagsMutuallyExclusive("job", "machine")
	return cmd
}

func (a *app) testChannelCommand() *cobra.Command {
	run := func(c *client.Client, args []string) error {
		trial, err := c.TestChannel(a.ctx, args[0])
		if err != nil {
			return err
		}
		err = a.show(trial, func(p page) {
			if trial.OK {
				p.line("%s accepted the test message: %s", trial.Name, trial.Answer)
			} else {
				p.line("%s did not accept the test message: %s", trial.Name, trial.Answer)
			}
		})
		if err == nil && !trial.OK {
			return quietExit(1)
		}
		return err
	}
	return a.command("test NAME", "Send a test message to a channel, and print its answer", 1, 1, a.onDaemon(run))
}
