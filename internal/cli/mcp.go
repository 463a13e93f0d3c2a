package cli

import (
	"context"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/katacron/katacron/internal/mcp"
	"github.com/katacron/katacron/proto"
	"github.com/katacron/katacron/proto/client"
)

const mcpHelp = `Serve the Model Context Protocol on standard input and output. Give this command to an agent's client,
which starts it. The agent can then see what needs attention, jobs and their health, why one did not run,
runs and their output, a schedule's occurrences, machines and the inbox.

It finds its daemon, token and project as every other command does, and can do no more than that token.
Beside the daemon that is the owner token, unless KATA_AUTH_TOKEN or --daemon gives a narrower one.
--project keeps it to one project.

With --allow-writes the agent can also add, change, pause, resume and trigger jobs, and clear inbox
requests. Whoever can change a job can run commands on its machines; a token with the operate role cannot.`

func (a *app) mcpCommand() *cobra.Command {
	var allowWrites bool
	run := func([]string) error {
		if isTerminal(a.in) {
			a.note("This is for an agent's client to start, and now waits for its requests. See `kata mcp --help`.")
		}
		opts := mcp.Options{
			Connect:     a.connectForTool,
			Actor:       a.actor(),
			Version:     thisBuild().Version,
			AllowWrites: allowWrites,
		}
		return mcp.Serve(a.ctx, opts, a.in, a.out)
	}
	cmd := a.command("mcp", "Give an agent tools for your jobs, as a Model Context Protocol server", 0, 0, run)
	cmd.Long = mcpHelp
	cmd.Flags().BoolVar(&allowWrites, "allow-writes", false, "also offer the tools that change and trigger jobs")
	return cmd
}

// connectForTool looks for the daemon and the project anew, in an app of its own, since tools run at the same time
// and standard input and output belong to the protocol.
func (a *app) connectForTool(ctx context.Context, project string) (*client.Client, string, error) {
	tool := *a
	tool.ctx, tool.in, tool.out = ctx, strings.NewReader(""), io.Discard
	if a.projectFlag == "" {
		tool.projectFlag = project
	} else if project != "" && project != a.projectFlag {
		return nil, "", invalid("project: this server was started for %q alone, so leave it out", a.projectFlag)
	}
	c, err := tool.connect()
	if err != nil {
		return nil, "", err
	}
	ref, err := tool.projectRef(c, "")
	if err == nil {
		return c, ref, nil
	}
	c.Close()
	if ambiguous := proto.AsError(err); ambiguous.Code == codeUsage {
		err = proto.Errorf(mcp.CodeNoProject, "%s", ambiguous.Message)
	}
	return nil, "", err
}
