package cli

import (
	_ "embed"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/katacron/katacron/proto"
	"github.com/katacron/katacron/proto/client"
)

// exampleLines holds one command a line. A command's help shows the first few that start with its name.
//
//go:embed examples.txt
var exampleLines string

const maxExamples = 5

func examples(cmd *cobra.Command) (lines []string) {
	for line := range strings.SplitSeq(exampleLines, "\n") {
		if strings.HasPrefix(line+" ", cmd.CommandPath()+" ") {
			lines = append(lines, line)
		}
	}
	return lines
}

func addExamples(root *cobra.Command) {
	help := root.HelpFunc()
	root.SetHelpFunc(func(cmd *cobra.Command, args []string) {
		lines := examples(cmd)
		cmd.Example = "  " + strings.Join(lines[:min(len(lines), maxExamples)], "\n  ")
		help(cmd, args)
	})
}

// addCompletions has the shell ask the daemon for the names that a command's form or flags call for.
func (a *app) addCompletions(cmd *cobra.Command) {
	names := map[string]func() ([]string, error){
		"job":      a.jobNames,
		"workflow": a.workflowNames,
		"project":  a.projectNames,
		"daemon":   loginNames,
	}
	complete := func(list func() ([]string, error)) cobra.CompletionFunc {
		return func(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
			all, _ := list() // a shell has no place for an error
			printable := slices.DeleteFunc(all, func(name string) bool { return name != inert(name, "") })
			return printable, cobra.ShellCompDirectiveNoFileComp
		}
	}
	if form := strings.Fields(cmd.Use); len(form) > 1 {
		if list := names[strings.ToLower(strings.Trim(form[1], "[]"))]; list != nil {
			cmd.ValidArgsFunction = func(
				c *cobra.Command, args []string, typed string,
			) ([]string, cobra.ShellCompDirective) {
				if len(args) > 0 {
					return nil, cobra.ShellCompDirectiveDefault
				}
				return complete(list)(c, args, typed)
			}
		}
	}
	cmd.LocalFlags().VisitAll(func(flag *pflag.Flag) {
		if list := names[flag.Name]; list != nil {
			_ = cmd.RegisterFlagCompletionFunc(flag.Name, complete(list)) // the flag exists, and is visited once
		}
	})
	for _, sub := range cmd.Commands() {
		a.addCompletions(sub)
	}
}

func namesOf[T any](records []T, name func(*T) string) (names []string) {
	for i := range records {
		names = append(names, name(&records[i]))
	}
	return names
}

func (a *app) jobNames() ([]string, error) {
	p, err := a.project("")
	if err != nil {
		return nil, err
	}
	r, err := p.Jobs(a.ctx, client.ListOptions{})
	return namesOf(r.Jobs, func(j *proto.Job) string { return j.Name }), err
}

func (a *app) workflowNames() ([]string, error) {
	p, err := a.project("")
	if err != nil {
		return nil, err
	}
	r, err := p.Workflows(a.ctx, client.ListOptions{})
	return namesOf(r.Workflows, func(w *proto.Workflow) string { return w.Name }), err
}

func (a *app) projectNames() ([]string, error) {
	c, err := a.connect()
	if err != nil {
		return nil, err
	}
	r, err := c.Projects(a.ctx, client.ListOptions{})
	return namesOf(r.Projects, func(p *proto.Project) string { return p.Name }), err
}
