package cli

import (
	"bytes"
	"regexp"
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

func helpOf(t *testing.T, path ...string) string {
	t.Helper()
	var out bytes.Buffer
	if status := Main(t.Context(), append(path, "--help"), nil, &out, &out); status != 0 {
		t.Fatalf("the help of %s: %s", path, &out)
	}
	return out.String()
}

// An indented line that starts with kata, or with a prompt and kata, is an example.
var exampleInHelp = regexp.MustCompile(`(?m)^[ \t]+((?:\$ )?kata .*)$`)

// The scripts in cmd/kata/testdata/examples run the lines of examples.txt, so help must show those and no others.
func TestHelpShowsTheExamplesThatAreRun(t *testing.T) {
	isShown := map[string]bool{}
	for _, e := range examples(newRoot()) {
		isShown[e.line] = false
	}
	var visit func(*cobra.Command)
	visit = func(cmd *cobra.Command) {
		text, rest, _ := strings.Cut(helpOf(t, strings.Fields(cmd.CommandPath())[1:]...), "Usage:\n")
		_, rest, _ = strings.Cut(rest, "\n\n")
		if cmd.HasParent() && cmd.Parent().Name() == "completion" {
			text = "" // it is cobra's, and about setting up a shell
		}
		shown := exampleInHelp.FindAllStringSubmatch(text+rest, -1)
		if len(shown) == 0 {
			t.Errorf("%s needs an example in examples.txt", cmd.CommandPath())
		}
		for _, match := range shown {
			if _, known := isShown[match[1]]; !known {
				t.Errorf("the help of %s has an example that belongs in examples.txt: %s", cmd.CommandPath(), match[1])
			}
			isShown[match[1]] = true
		}
		for _, sub := range cmd.Commands() {
			visit(sub)
		}
	}
	visit(newRoot())
	for line, shown := range isShown {
		if !shown {
			t.Errorf("no help shows this example: %s", line)
		}
	}
}

func TestHelpLeadsToAnOperatorsDailyWork(t *testing.T) {
	tasks := []string{
		"--retries", "--after", "backfill", "--wait", "--env", "pause", "--for", "export", "edit", "ping-url",
		"report", "operate", "kata mcp",
	}
	for _, path := range [][]string{nil, {"cron"}} {
		opening, _, _ := strings.Cut(helpOf(t, path...), "Flags:")
		for _, task := range tasks {
			if !strings.Contains(opening, task) {
				t.Errorf("the help of kata %s does not mention %s", path, task)
			}
		}
	}
	root := newRoot()
	inFirstGroup := func(cmd *cobra.Command) bool { return cmd.Name() == "cron" && cmd.GroupID == root.Groups()[0].ID }
	if !slices.ContainsFunc(root.Commands(), inFirstGroup) {
		t.Error("the first group of commands is not that of jobs")
	}
}
