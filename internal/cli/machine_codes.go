package cli

import "github.com/spf13/cobra"

// machineCodeCommands returns the commands below `kata machine` that make, list and revoke codes.
func (a *app) machineCodeCommands() []*cobra.Command { return nil }
