package cli

import "github.com/spf13/cobra"

func (a *app) applyCommand() *cobra.Command {
	return a.command("apply -f FILE|DIR", "Make jobs and workflows match files", 0, 0, func([]string) error { return usage("apply is not finished") })
}
