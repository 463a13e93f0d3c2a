// Package cli is the kata command line. It reaches a running daemon through
// proto/client alone, and opens a database only while its daemon is stopped.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/katacron/katacron/proto"
	"github.com/katacron/katacron/proto/client"
)

// app is one run of the command line.
type app struct {
	ctx      context.Context
	in       io.Reader
	out, err io.Writer
	cmd      *cobra.Command // the one being run; nil until its arguments have passed

	json                                     bool
	projectFlag, workspaceFlag, as, teammate string
	server, daemon                           string

	connected *client.Client
	noBars    bool
	workspace string // the file that selected the project, if one did
}

// Main runs one command, and returns its exit code.
func Main(ctx context.Context, args []string, in io.Reader, out, errOut io.Writer) int {
	a := &app{ctx: ctx, in: in, out: out, err: errOut}
	root := a.root()
	if len(args) > 0 && strings.HasPrefix(args[0], cobra.ShellCompRequestCmd) {
		a.addCompletions(root)
	}
	root.SetArgs(args)
	root.SetOut(out)
	root.SetErr(errOut)
	failed, err := root.ExecuteContextC(ctx)
	if err == nil {
		return 0
	}
	if a.cmd == nil {
		a.json = a.json || slices.Contains(args, "--json")
		err = usage("%v", err).WithHint("see `%s --help`", failed.CommandPath())
	}
	return a.report(err)
}

func (a *app) root() *cobra.Command {
	root := &cobra.Command{
		Use:           "kata",
		Short:         "Cron for fleets",
		SilenceUsage:  true,
		SilenceErrors: true,
		Version:       thisBuild().Version,
		Long:          rootHelp,
	}
	flags := root.PersistentFlags()
	flags.BoolVar(&a.json, "json", false, "print JSON")
	flags.StringVar(&a.projectFlag, "project", "", "the project to work in, by name, ID or ULID (or KATA_PROJECT)")
	flags.StringVar(&a.as, "as", "", "the actor to record as the author of changes (or KATA_AUTHOR)")
	flags.StringVar(&a.teammate, "teammate", "", "who you are, among several that share one actor (or KATA_TEAMMATE)")
	flags.StringVar(&a.server, "server", "",
		"the daemon's URL, or a cluster's URLs with commas (default KATA_SERVER, or else the daemon in KATA_HOME)")
	flags.StringVar(&a.daemon, "daemon", "",
		"use a connection that kata login saved; local means the daemon in KATA_HOME")
	flags.StringVar(&a.workspaceFlag, "workspace", "", "the directory whose .kata.toml selects the project")
	root.MarkFlagsMutuallyExclusive("server", "daemon")
	cron := a.cronCommand()
	cron.Long = cronHelp
	for _, sub := range cron.Commands() {
		cron.SuggestFor = append(cron.SuggestFor, sub.Name(), sub.Name()+"s")
	}
	jobs := []*cobra.Command{
		cron, a.initCommand(), a.applyCommand(), a.alertsCommand(), a.uiCommand(), a.mcpCommand(),
		a.upCommand(), a.runnerCommand(), a.machineCommand(),
	}
	access := append(a.loginCommands(), a.tokensCommand(), a.projectsCommand(), a.retentionCommand(), a.eventsCommand())
	daemon := slices.Concat(
		a.daemonCommands(),
		[]*cobra.Command{a.doctorCommand(), a.federationCommand(), a.clusterCommand()},
		a.backupCommands(),
		a.maintenanceCommands(),
	)
	issues := slices.Concat(a.issueReads(), a.issueWrites(), a.metadataCommands(), a.inboxCommands())
	issues = append(issues, a.recurrenceCommand())
	for _, section := range []struct {
		title    string
		commands []*cobra.Command
	}{
		{"Running jobs:", jobs},
		{"Projects and access:", access},
		{"Daemons and backups:", daemon},
		{"Issues and inbox:", issues},
	} {
		root.AddGroup(&cobra.Group{ID: section.title, Title: section.title})
		for _, command := range section.commands {
			command.GroupID = section.title
			root.AddCommand(command)
		}
	}
	addExamples(root)
	return root
}

// An empty selector is most often an unset shell variable, and ignoring it
// would pick other records than were meant.
var selectors = []string{
	"project", "server", "parent", "issue", "job", "job-uid", "before-uid", "cursor", "idempotency-key",
	"executor", "since", "until", "id", "label", "state-dir", "machine", "instance", "s3-endpoint",
	"daemon", "workspace", "on", "join", "name",
}

const mayBeEmpty = "may be empty"

// command returns a command that takes from least to most arguments.
func (a *app) command(use, short string, least, most int, run func(args []string) error) *cobra.Command {
	return &cobra.Command{
		Use: use, Short: short,
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) < least || len(args) > most {
				return fmt.Errorf("got %d arguments; the form is: %s", len(args), cmd.UseLine())
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			a.cmd = cmd
			for _, name := range selectors {
				flag := cmd.Flags().Lookup(name)
				if flag != nil && flag.Changed && flag.Value.String() == "" && flag.Annotations[mayBeEmpty] == nil {
					return usage("--%s is empty", name)
				}
			}
			return run(args)
		},
	}
}

func group(use, short string, commands ...*cobra.Command) *cobra.Command {
	g := &cobra.Command{
		Use:   use,
		Short: short,
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	g.AddCommand(commands...)
	return g
}

// require marks flags that the command has just defined, so it cannot fail.
func require(cmd *cobra.Command, flags ...string) {
	for _, flag := range flags {
		_ = cmd.MarkFlagRequired(flag)
	}
}

func count[N int | int64](n N, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

func (a *app) given(flag string) bool { return a.cmd.Flags().Changed(flag) }

// These codes are the command line's own.
const (
	codeUsage   proto.Code = "usage"
	codeTimeout proto.Code = "wait_timed_out"
)

func usage(format string, args ...any) *proto.Error { return proto.Errorf(codeUsage, format, args...) }

func invalid(format string, args ...any) *proto.Error {
	return proto.Errorf(proto.CodeValidation, format, args...)
}

func exit(code proto.Code) (kind string, status int) {
	switch http := code.Status(); {
	case code == codeUsage:
		return "usage", 2
	case code == codeTimeout:
		return "timeout", 8
	case code == proto.CodeValidation, code == proto.CodeTooLarge:
		return "validation", 3
	case code == proto.CodeUnavailable, code == proto.CodeStorageFull:
		return "unavailable", 7
	case code == proto.CodeRevisionConflict:
		return "precondition", 6
	case http == proto.CodeNotFound.Status():
		return "not_found", 4
	case http == proto.CodeConflict.Status():
		return "conflict", 5
	case http == proto.CodeAuthRequired.Status(), http == proto.CodeForbidden.Status():
		return "denied", 1
	default:
		return "internal", 1
	}
}

func (a *app) report(err error) int {
	if status, ok := errors.AsType[quietExit](err); ok {
		return int(status)
	}
	e := proto.AsError(err)
	if errors.Is(err, context.Canceled) {
		e = proto.Errorf(proto.CodeInternal, "interrupted")
	}
	if a.workspace != "" && strings.HasPrefix(e.Message, "there is no project") {
		e.Hint = fmt.Sprintf("if that is the project in %s, `kata init NAME` selects another", a.workspace)
	}
	kind, status := exit(e.Code)
	if !a.json {
		fmt.Fprintln(a.err, "kata:", inert(e.Message, "\n\t"))
		if e.Hint != "" {
			fmt.Fprintln(a.err, "hint:", inert(e.Hint, ""))
		}
		return status
	}
	type failure struct {
		Kind string `json:"kind"`
		*proto.Error
		ExitCode int `json:"exit_code"`
	}
	data, _ := proto.Encode(map[string]failure{"error": {kind, e, status}})
	fmt.Fprintf(a.err, "%s\n", data)
	return status
}
