package cli

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/katacron/katacron/internal/runner/outbox"
	"github.com/katacron/katacron/internal/runner/outbox/remote"
	"github.com/katacron/katacron/proto"
)

// A daemon has this long to take a record before it is spooled, and as long again to take the waiting ones.
const localSendTimeout, remoteSendTimeout = time.Second, 3 * time.Second

// quietExit ends the program with a status, and nothing more to say.
type quietExit int

func (s quietExit) Error() string { return fmt.Sprintf("exit status %d", int(s)) }

func (a *app) wrapCommand() *cobra.Command {
	var homeDir, label string
	const summary = "Run a command unchanged, and record the run"
	cmd := a.command("wrap JOB -- COMMAND...", summary, 2, math.MaxInt, func(args []string) error {
		if a.cmd.ArgsLenAtDash() != 1 {
			return usage("the job's name is the one argument before --, and the command comes after").
				WithHint("quote a name that holds spaces")
		}
		env := os.Environ()
		if homeDir != "" {
			if err := os.Setenv("KATA_HOME", homeDir); err != nil {
				return err
			}
		}
		return a.wrap(args[0], label, args[1:], env)
	})
	cmd.Long = "Run a command with its input, output, environment, signals and exit status unchanged, " +
		"and record the run.\n" +
		"What the daemon does not take at once waits in the home's spool. No shell reads the command."
	cmd.Flags().StringVar(&homeDir, "home", "", "use this KATA_HOME, without setting it for the command")
	cmd.Flags().StringVar(&label, "label", "", "the name of this machine in the run (default the host's name)")
	return cmd
}

func (a *app) wrap(job, label string, argv, env []string) error {
	began := time.Now()
	child := a.startChild(argv, env)

	// The wrapper does nothing before the command has started, not even reading a file.
	w := &runReporter{app: a, record: outbox.Record{UID: proto.NewUID(began), Job: job, Executor: label}}
	evidence := proto.Evidence{
		Status:    proto.RunRunning,
		Summary:   proto.Summary{Version: 1},
		StartedAt: began.UTC().Truncate(time.Millisecond),
	}
	started := make(chan struct{})
	go func(evidence proto.Evidence) {
		defer close(started)
		w.prepare()
		_ = w.report(evidence) // the report of the end repeats everything in this one
	}(evidence)

	end := child.wait()
	// The duration is monotonic, so that setting the time back cannot put the end before the start.
	evidence.EndedAt = evidence.StartedAt.Add(time.Since(began)).Truncate(time.Millisecond)
	evidence.Summary.Message = end.message
	evidence.Status = proto.RunFailed
	if end.status == 0 {
		evidence.Status = proto.RunSucceeded
	}
	<-started
	switch err := w.report(evidence); {
	case err != nil:
		a.note("kata: this run of %s is not recorded: %v", job, err)
	case outbox.BeyondRole(w.failure):
		a.note("kata: this run of %s is not recorded, and is kept in %s: %v", job, w.spool.Refused(), w.failure)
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
	w.spool = outbox.In(string(h))
	w.homeErr = err
	w.timeout = localSendTimeout
	w.record.Actor = w.actor()
	w.record.Teammate = w.inheritedTeammate()
	w.record.Executor = cmp.Or(w.record.Executor, hostName())
	w.record.Project, _ = w.selectedProject() // without one, only a daemon with one project takes the run
	if server := w.remote(); server != "" {
		// A list with no address in it must not pass for the home's daemon.
		w.record.Server = cmp.Or(strings.Join(origins(server), ","), server)
		w.timeout = remoteSendTimeout
	}
}

// sendContext returns a context that outlasts the program's own, because the signals that end that one are meant
// for the command.
func (w *runReporter) sendContext() (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(w.ctx), w.timeout)
}

// report sends the evidence to the daemon, or else spools it. It fails only if the evidence is lost.
func (w *runReporter) report(evidence proto.Evidence) error {
	w.record.Evidence = evidence
	// After a short command, the wrapper does not wait a second time for a daemon that has just timed out.
	if !w.stalled || evidence.EndedAt.Sub(evidence.StartedAt) > w.timeout {
		ctx, cancel := w.sendContext()
		defer cancel()
		c, err := w.connect()
		if err == nil {
			err = w.record.Send(ctx, remote.Daemon(c))
		}
		w.failure = err
		w.stalled = err != nil && ctx.Err() != nil
	}
	switch {
	case w.failure == nil || w.homeErr != nil:
		return w.failure
	case !outbox.BeyondRole(w.failure):
		return w.spool.Add(&w.record)
	case evidence.Status == proto.RunRunning:
		return w.failure
	default:
		return w.spool.AddRefused(&w.record, w.failure)
	}
}

// drain sends the spool's records for a remote daemon. A local daemon drains its spool by itself.
func (w *runReporter) drain() {
	if c, err := w.connect(); cmp.Or(err, w.homeErr) == nil {
		ctx, cancel := w.sendContext()
		defer cancel()
		// What is left waits for the next run, and `kata doctor` shows what was set aside.
		_ = w.spool.Drain(ctx, remote.Daemon(c), origins(w.record.Server), func(string, error) {})
	}
}
