package cli

import (
	"cmp"
	"net/url"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/katacron/katacron/proto"
	"github.com/katacron/katacron/proto/client"
)

func (a *app) uiCommand() *cobra.Command {
	run := func(c *client.Client, _ []string) error {
		link, err := c.ConsoleLink(a.ctx, proto.ActorRequest{Actor: a.actor()})
		if err != nil {
			return err
		}
		if project := cmp.Or(a.projectFlag, os.Getenv("KATA_PROJECT")); project != "" {
			link.URL = strings.Replace(link.URL, "#", "?project="+url.QueryEscape(project)+"#", 1)
		}
		return a.show(link, func(p page) {
			a.note("Open this link within five minutes. It works once, and gives the browser your token's rights:")
			p.line("%s", link.URL)
		})
	}
	return a.command("ui", "Print a one-use sign-in link for the web console", 0, 0, a.onDaemon(run))
}
