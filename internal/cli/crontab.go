package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/katacron/katacron/cron/schedule"
	"github.com/katacron/katacron/internal/jobfile"
	"github.com/katacron/katacron/internal/jobfile/crontab"
	"github.com/katacron/katacron/proto"
	"github.com/katacron/katacron/proto/client"
)

// crontabImport is one run of `kata cron import-crontab`: an apply whose documents come from a crontab.
type crontabImport struct {
	applyRun
	format       crontab.Options
	jobs         crontab.Import
	monitorFlags monitorFlags
	timeout      time.Duration
	table        *crontab.Table
	notes        []crontab.Remark
	// strays names the jobs of an earlier import whose lines are no longer in the crontab.
	strays []string
}

func (a *app) importCrontabCommand() *cobra.Command {
	r := &crontabImport{applyRun: applyRun{app: a}}
	cmd := a.command("import-crontab FILE|-", "Make a job of each line of a crontab", 1, 1, func(args []string) error {
		data, err := a.readUpTo(args[0], crontab.MaxFileBytes, "a crontab")
		if err != nil {
			return err
		}
		if err = r.importText(args[0], string(data)); err == nil {
			return r.present()
		}
		if r.jobs.External && !a.json {
			// `crontab -` at the end of a pipe would take no output for an empty crontab.
			_ = printLines(a.out, crontab.Lines(string(data))) // the failure matters more
		}
		return err
	})
	cmd.Long = "Make a job of each line of a crontab, and report the lines left out. " +
		"The jobs are for a runner, and start\n" +
		"paused so that nothing runs twice. With --wrap, cron goes on running them: the jobs are monitored, and\n" +
		"the output is the crontab to install, in which each line records its runs."
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.BoolVar(&r.dryRun, "dry-run", false, "show what would change, and write nothing")
	flags.BoolVar(&r.jobs.Enable, "enable", false,
		"do not leave the jobs paused; remove their lines from cron first")
	flags.BoolVar(&r.jobs.External, "wrap", false,
		"make monitored external jobs, and print the crontab with each line wrapped")
	flags.BoolVar(&r.format.System, "system", false, "each line names a user, as in /etc/crontab and /etc/cron.d")
	flags.BoolVar(&r.jobs.AnyUser, "any-user", false,
		"with --system, let a job run as its runner's user instead of its line's")
	flags.StringVar(&r.format.Timezone, "timezone", "",
		"IANA zone of the lines that no CRON_TZ covers (default this machine's)")
	flags.DurationVar(&r.timeout, "timeout", 0,
		"when a run counts as stuck, and a runner ends it (default 24h with --wrap, else never)")
	r.monitorFlags.register(flags)
	return cmd
}

func (r *crontabImport) importText(path, text string) (err error) {
	if r.jobs.AnyUser && (!r.format.System || r.jobs.External) {
		return usage("--any-user goes with --system, and not with --wrap")
	}
	if r.jobs.Monitor, err = r.monitorFlags.monitor(r.app); err != nil {
		return err
	}
	if r.jobs.TimeoutSeconds, err = r.seconds("timeout", r.timeout); err != nil {
		return err
	}
	if err := proto.CheckAddress("--notify", cmp.Or(r.monitorFlags.notify, "author")); err != nil {
		return err
	}
	if r.monitorFlags.failures > proto.MaxMonitorFailures {
		return invalid("--failures: must be at most %d, not %d", proto.MaxMonitorFailures, r.monitorFlags.failures)
	}
	if r.format.Timezone == "" {
		if r.format.Timezone, err = machineZone("/etc"); err != nil {
			return err
		}
	}
	if _, err := schedule.Zone(r.format.Timezone); err != nil {
		return invalid("--timezone: %v", err)
	}
	if r.table, err = crontab.Parse(text, r.format); err != nil {
		return proto.Errorf(proto.CodeTooLarge, "%s: %v", path, err)
	}
	r.jobs.Source = loginName() + "@" + hostName() + ":" + filepath.Base(path)
	to, err := r.destinationOf(&jobfile.Document{})
	if err != nil {
		return err
	}
	list, err := to.Jobs(r.ctx, client.ListOptions{})
	if err != nil {
		return err
	}
	r.collect(to, path, list.Jobs)
	// Planned against the list that the definitions were built on, so that a job made meanwhile is never replaced.
	target := jobfile.Target{Jobs: list.Jobs, NewUID: func() proto.UID { return proto.NewUID(time.Now()) }}
	if to.plan, err = target.Plan(to.documents); err != nil {
		return err
	}
	r.outcome.DryRun = r.dryRun
	if err := r.execute(to); err != nil {
		return proto.AsError(err).WithHint("once that is mended, import again; what was written stays")
	}
	return nil
}

// collect turns entries into documents and, for --wrap, their lines into wrapped ones.
func (r *crontabImport) collect(to *destination, path string, live []proto.Job) {
	named := map[string][]*proto.Job{}
	for i, job := range live {
		named[job.Name] = append(named[job.Name], &live[i])
	}
	for _, e := range r.table.Entries {
		job, err := r.jobs.Job(e, cmp.Or(named[e.Name]...))
		if n := len(named[e.Name]); n > 1 {
			err = fmt.Errorf("%d jobs are named %q already", n, e.Name)
		}
		delete(named, e.Name)
		if err == nil && r.jobs.External {
			err = r.wrapLine(e, to.name)
		}
		if err != nil {
			r.table.LeftOut = append(r.table.LeftOut, crontab.Remark{Line: e.Line, Reason: err.Error()})
			continue
		}
		r.remarkOnUser(e)
		to.documents = append(to.documents, &jobfile.Document{
			Source: jobfile.Source{File: path, Line: e.Line, Number: len(to.documents) + 1},
			Name:   e.Name,
			Actor:  r.actor(),
			Job:    job,
		})
	}
	for i, job := range live {
		if named[job.Name] != nil && r.jobs.Made(&live[i]) {
			r.strays = append(r.strays, job.Name)
		}
	}
	r.remarkOnVariables()
}

// wrapLine rewrites a line to call `kata cron wrap`. It passes every setting as a flag, since
// cron's environment is bare.
func (r *crontabImport) wrapLine(e *crontab.Entry, project string) error {
	kata, pathErr := ownPath()
	h, homeErr := homeDir()
	dir, absErr := filepath.Abs(string(h))
	flags := []string{"--project", project}
	server := r.remote()
	if isOwn(e) {
		flags = append(flags, "--home", dir)
	} else if rt, running := h.Running(); running {
		server = cmp.Or(server, rt.URL) // the home is closed to other users
	}
	for _, flag := range [][]string{{"--server", server}, {"--as", r.as}, {"--teammate", r.teammate}} {
		if flag[1] != "" {
			flags = append(flags, flag...)
		}
	}
	line, err := e.Wrap(kata, flags...)
	if err = cmp.Or(pathErr, homeErr, absErr, err); err == nil {
		r.table.Lines[e.Line-1] = line
	}
	return err
}

func isOwn(e *crontab.Entry) bool { return e.User == "" || e.User == loginName() }

// ownPath prefers the path that was called, since a link outlasts the version that it points to.
func ownPath() (string, error) {
	if path, err := exec.LookPath(os.Args[0]); err == nil {
		return filepath.Abs(path)
	}
	return os.Executable()
}

func loginName() string {
	if login, err := user.Current(); err == nil {
		return login.Username
	}
	return fmt.Sprint(os.Getuid())
}

func hostName() string {
	name, _ := os.Hostname()
	return cmp.Or(name, "localhost")
}

// machineZone returns the zone that cron works in. The TZ of the user's shell has no say in that.
func machineZone(etc string) (string, error) {
	localtime := filepath.Join(etc, "localtime")
	if _, err := os.Stat(localtime); errors.Is(err, fs.ErrNotExist) {
		return "UTC", nil
	}
	link, _ := os.Readlink(localtime)
	_, linked, _ := strings.Cut(link, "zoneinfo/")
	written, _ := os.ReadFile(filepath.Join(etc, "timezone"))
	for _, name := range []string{strings.TrimPrefix(linked, "posix/"), strings.TrimSpace(string(written))} {
		if _, err := schedule.Zone(name); err == nil && name != "" {
			return name, nil
		}
	}
	return "", invalid("%s does not say which zone this machine is in", localtime).
		WithHint("pass --timezone, such as --timezone Europe/Berlin")
}

func printLines(w io.Writer, lines []string) error {
	_, err := io.WriteString(w, strings.Join(slices.Concat(lines, []string{""}), "\n"))
	return err
}
