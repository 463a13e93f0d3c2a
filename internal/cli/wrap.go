package cli

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/katacron/katacron/internal/runner/outbox"
	"github.com/katacron/katacron/internal/runner/outbox/remote"
	"github.com/katacron/katacron/proto"
)

// A daemon has this long to take a record before it is spooled, and a backlog as long again.
const localSendTimeout, remoteSendTimeout = time.Second, 3 * time.Second

// quietExit ends the program with a status, and nothing more to say.
type quietExit int

func (s quietExit) Error() string { return fmt.Sprintf("exit status %d", int(s)) }

func (a *app) wrapCommand() *cobra.Command {
	var homeDir string
	cmd := a.command("wrap JOB -- COMMAND...", "Run a command unchanged, and record the run", 2, math.MaxInt, func(args []string) error {
		if a.cmd.ArgsLenAtDash() != 1 {
			return usage("the job's name is the one argument before --, and the command comes after").WithHint("quote a name that holds spaces")
		}
		env := os.Environ()
		if homeDir != "" {
			if err := os.Setenv("KATA_HOME", homeDir); err != nil {
				return err
			}
		}
		return a.wrap(args[0], args[1:], env)
	})
	cmd.Long = "Run a command with its input, output, environment, signals and exit status unchanged, and record the run.\n" +
		"What the daemon does not take at once waits in the home's spool. No shell reads the command."
	cmd.Flags().StringVar(&homeDir, "home", "", "use this KATA_HOME, without setting it for the command")
	return cmd
}

func (a *app) wrap(job string, argv, env []string) error {
	began := time.Now()
	child := a.startChild(argv, env)

	// Nothing of ours comes before the command's start, not even reading a file.
	w := &runReporter{app: a, record: outbox.Record{UID: proto.NewUID(began), Job: job}}
	evidence := proto.Evidence{Status: proto.RunRunning, Summary: proto.Summary{Version: 1}, StartedAt: began.UTC().Truncate(time.Millisecond)}
	started := make(chan struct{})
	go func(evidence proto.Evidence) {
		defer close(started)
		w.prepare()
		_ = w.report(evidence) // the end says all that the start does
	}(evidence)

	end := child.wait()
	// By the monotonic clock, so that setting the time back cannot put the end before the start.
	evidence.EndedAt = evidence.StartedAt.Add(time.Since(began)).Truncate(time.Millisecond)
	if evidence.Status, evidence.Summary.Message = proto.RunFailed, end.message; end.status == 0 {
		evidence.Status = proto.RunSucceeded
	}
	<-started
	switch err := w.report(evidence); {
	case err != nil:
		a.note("kata: this run of %s is not recorded: %v", job, err)
	case w.failure != nil && !outbox.Transient(w.failure):
		a.note("kata: this run of %s is not recorded, and is kept in %s: %v", job, w.spool, w.failure)
	}
	if w.record.Server != "" && !outbox.Transient(w.failure) {
		w.drain()
	}
	return end.exitAlike()
}

// runReporter gets the evidence of one run to the daemon, or else into the spool.
type runReporter struct {
	*app
	record  outbox.Record
	spool   outbox.Dir
	homeErr error
	timeout time.Duration
	// failure is why the latest record was not sent, and stalled says that the daemon let the time run out.
	failure error
	stalled bool
}

func (w *runReporter) prepare() {
	h, err := homeDir()
	w.spool, w.homeErr, w.timeout = outbox.In(string(h)), err, localSendTimeout
	w.record.Actor, w.record.Teammate, w.record.Executor = w.actor(), w.inheritedTeammate(), hostName()
	w.record.Project, _ = w.selectedProject() // without one, only a daemon with one project takes the run
	if server := w.remote(); server != "" {
		w.record.Server, w.timeout = origin(server), remoteSendTimeout
	}
}

// sendContext outlasts the signals that end the program's context, which are the command's to act on.
func (w *runReporter) sendContext() (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(w.ctx), w.timeout)
}

// report fails only if the evidence is lost.
func (w *runReporter) report(evidence proto.Evidence) error {
	w.record.Evidence = evidence
	// A short command does not wait twice for the same silence.
	if !w.stalled || evidence.EndedAt.Sub(evidence.StartedAt) > w.timeout {
		ctx, cancel := w.sendContext()
		defer cancel()
		c, err := w.connect()
		if err == nil {
			err = w.record.Send(ctx, remote.Daemon(c))
		}
		w.failure, w.stalled = err, err != nil && ctx.Err() != nil
	}
	if w.failure == nil || w.homeErr != nil {
		return w.failure
	}
	return w.spool.Add(&w.record)
}

// drain does for a remote daemon what a local one does for itself.
func (w *runReporter) drain() {
	if c, err := w.connect(); cmp.Or(err, w.homeErr) == nil {
		ctx, cancel := w.sendContext()
		defer cancel()
		// What is left waits for the next run, and `kata doctor` shows what was set aside.
		_ = w.spool.Drain(ctx, remote.Daemon(c), []string{w.record.Server}, func(string, error) {})
	}
}
