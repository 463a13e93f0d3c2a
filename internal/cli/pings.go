package cli

import (
	"net"
	"net/url"

	"github.com/spf13/cobra"

	"github.com/katacron/katacron/proto"
	"github.com/katacron/katacron/proto/client"
)

const pingSuffixHelp = `A HEAD, GET or POST reports a success. Add /start, /fail, /EXIT-STATUS or /log for the rest, and
?rid=UUID to pair a start with its end. The body is kept as the run's output. This is the protocol
of Healthchecks, so its clients work too. The URL is a secret, and you need the write role to see it.
A pipe gets JSON, so a script takes the URL from it with: jq -r .url`

func pingCommands(jobs *jobCommands) []*cobra.Command {
	return []*cobra.Command{pingURLCommand(jobs), jobs.pingKeyCommand()}
}

func pingURLCommand(jobs *jobCommands) *cobra.Command {
	a := jobs.app
	var rotate bool
	const short = "Print the URL at which curl reports an external job's runs"
	cmd := jobs.on("ping-url", short, func(p client.Project, job proto.UID) error {
		ask := p.PingURL
		if rotate {
			ask = p.RotatePingURL
		}
		r, err := ask(a.ctx, job, proto.ActorRequest{Actor: a.actor()})
		const howToUse = "Report a success with `curl -fsS -m 10 --retry 5 URL`, and a failure with URL/fail."
		return a.showPingURL(r, err, howToUse)
	})
	cmd.Long = short + ". It is the same until you rotate it.\n\n" + pingSuffixHelp
	cmd.Flags().BoolVar(&rotate, "rotate", false, "make a new URL; the old one stops working at once")
	return cmd
}

func (a *app) pingKeyCommand() *cobra.Command {
	var rotate bool
	const short = "Print the project's ping key, which pings and creates external jobs by name"
	cmd := a.command("ping-key", short, 0, 0, a.inProject(nil, func(p client.Project, _ []string) error {
		ask := p.PingKey
		if rotate {
			ask = p.RotatePingKey
		}
		r, err := ask(a.ctx, proto.ActorRequest{Actor: a.actor()})
		const howToUse = "Add /NAME to ping the job of that name, or /NAME?create=1 to create it if need be."
		return a.showPingURL(r, err, howToUse)
	}))
	cmd.Long = "Print the project's ping key, as a URL. URL/NAME pings the external job of that name. With\n" +
		"?create=1 it creates one that is missing, which then expects a ping each day.\n\n" + pingSuffixHelp
	cmd.Flags().BoolVar(&rotate, "rotate", false, "make a new key; the old one stops working at once")
	return cmd
}

func (a *app) showPingURL(r proto.PingURL, err error, howToUse string) error {
	if err != nil {
		return err
	}
	if r.Unshown > 0 {
		a.note("An earlier URL still works, and cannot be shown since the daemon was restored without its key. " +
			"--rotate ends both.")
	}
	return a.showOrPipe(r, func(p page) {
		a.note("%s", howToUse)
		if u, err := url.Parse(r.URL); err == nil && net.ParseIP(u.Hostname()).IsLoopback() {
			a.note("For another machine, put in an address at which the daemon listens; see `kata serve --listen`.")
		}
		p.line("%s", r.URL)
	})
}
