package cli

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
)

func newRoot() *cobra.Command {
	root := new(app).root()
	root.InitDefaultCompletionCmd()
	return root
}

func TestEveryCommandHasAnExampleThatParses(t *testing.T) {
	var shown []string
	for _, line := range examples(newRoot()) {
		words, err := exec.CommandContext(t.Context(), "sh", "-c", `CODE=code; printf '%s\n' `+line).Output()
		if err != nil {
			t.Fatalf("%s: %v", line, err)
		}
		cmd, args, err := newRoot().Find(strings.Split(strings.TrimSpace(string(words)), "\n")[1:])
		for _, check := range []func() error{
			func() error { return cmd.ParseFlags(args) },
			func() error { return cmd.ValidateArgs(cmd.Flags().Args()) },
			cmd.ValidateRequiredFlags,
			cmd.ValidateFlagGroups,
		} {
			if err == nil {
				err = check()
			}
		}
		shown = append(shown, cmd.CommandPath())
		if err != nil {
			t.Errorf("%s: %v", line, err)
		}
	}
	var visit func(*cobra.Command)
	visit = func(cmd *cobra.Command) {
		if !cmd.HasSubCommands() && !slices.Contains(shown, cmd.CommandPath()) || cmd.Example != "" {
			t.Errorf("%s needs its examples in examples.txt", cmd.CommandPath())
		}
		for _, sub := range cmd.Commands() {
			visit(sub)
		}
	}
	visit(newRoot())
}
