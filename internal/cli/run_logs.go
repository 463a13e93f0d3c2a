package cli

import (
	"context"
	"errors"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/katacron/katacron/internal/runner/clock"
	"github.com/katacron/katacron/proto"
	"github.com/katacron/katacron/proto/client"
)

const (
	// One read of a run that is followed waits this long for more output.
	followWaitSeconds = 10
	// A daemon answers well within this time beyond that wait, so its connection must have gone dead.
	outputReadTimeout = 45 * time.Second
	// Once output has begun, a daemon or a machine that goes away is waited for this long, or longer with --follow.
	outputPatience = 30 * time.Second
)

func (a *app) runLogsCommand() *cobra.Command {
	var follow bool
	logs := func(p client.Project, args []string) error {
		run, err := requiredUID("run", args[0])
		if err != nil {
			list := shellCommand([]string{"kata", "cron", "run", "list", "--job", args[0]})
			return proto.AsError(err).WithHint("if that is a job's name, `%s` shows the UIDs of its runs", list)
		}
		project, err := p.Get(a.ctx)
		if err != nil {
			return err
		}
		reader := &outputReader{app: a, project: project.Project.UID, run: run, follow: follow}
		return a.printOutput(run, reader.copyTo)
	}
	cmd := a.command("logs RUN", "Print a run's output, from its machine", 1, 1, a.inProject(nil, logs))
	cmd.Long = "Print a run's output, with secrets masked. The hub gets it from the run's machine, if that has\n" +
		"share_output on. If the machine is away or no longer has the log, and the run has failed, this prints\n" +
		"the end that the hub keeps, and says so on standard error. It needs the write role."
	cmd.Flags().BoolVarP(&follow, "follow", "f", false, "go on until the run has ended")
	return cmd
}

// outputReader reads a run's output piece by piece. After a break it goes on at the same offset.
type outputReader struct {
	*app
	project, run proto.UID
	follow       bool

	offset int64
	// begun says that a piece has come, which may have been empty.
	begun bool
	// broken says that the daemon must be looked for again before the next request.
	broken bool
}

func (r *outputReader) copyTo(w io.Writer) error {
	var firstSize int64
	for toldFull := false; ; r.begun = true {
		piece, err := r.next()
		if err != nil {
			return err
		}
		if !r.begun {
			firstSize = piece.Size
		}
		r.explainKeptEnd(&piece)
		if _, err := w.Write(piece.Data); err != nil {
			return err
		}
		r.offset = piece.NextOffset()
		caughtUp := r.offset >= piece.Size
		if caughtUp && piece.Full && !toldFull {
			toldFull = true
			r.note("The log has reached its bound, run_log_bytes. It gets the end of the output when the run ends.")
		}
		if caughtUp && piece.Ended || !r.follow && r.offset >= firstSize {
			return nil
		}
	}
}

func (r *outputReader) explainKeptEnd(piece *proto.OutputResponse) {
	switch {
	case piece.KeptBecause == nil:
	case piece.Offset > r.offset:
		r.note("This is only the end of the output, as the daemon has kept it, without the %s before it: %s.",
			count(int(piece.Offset-r.offset), "byte"), piece.KeptBecause.Message)
	case !r.begun:
		r.note("This is all of the output, as the daemon has kept it: %s.", piece.KeptBecause.Message)
	}
}

// next returns the next piece. The first is asked for only once, so that a machine which is away is named promptly.
func (r *outputReader) next() (proto.OutputResponse, error) {
	var awaySince time.Time
	for told := false; ; {
		piece, err := r.read()
		cause := err
		if err == nil && piece.KeptBecause != nil && piece.Offset > r.offset {
			cause = piece.KeptBecause // the kept end would leave a gap, which the machine may yet fill
		}
		if !r.begun || cause == nil || proto.AsError(cause).Code != proto.CodeUnavailable {
			return piece, err
		}
		if awaySince.IsZero() {
			awaySince = time.Now()
		}
		switch away := time.Since(awaySince); {
		case away > followPatience, away > outputPatience && (!r.follow || err == nil || r.hasEnded()):
			return piece, err
		case away > outageNoteAfter && !told:
			told = true
			r.note("Waiting to go on, since %v.", cause)
		}
		if !clock.Sleep(r.ctx, clock.Real{}, followRetry) {
			return piece, r.ctx.Err()
		}
		r.broken = true
	}
}

func (r *outputReader) read() (piece proto.OutputResponse, err error) {
	opts := client.OutputOptions{Offset: r.offset}
	if r.follow && r.begun {
		opts.WaitSeconds = followWaitSeconds
	}
	err = r.ask(func(ctx context.Context, p client.Project) error {
		piece, err = p.RunOutput(ctx, r.run, opts)
		return err
	})
	return piece, err
}

// hasEnded reports whether the daemon says that the run is no longer running.
func (r *outputReader) hasEnded() bool {
	var found proto.RunResponse
	err := r.ask(func(ctx context.Context, p client.Project) (err error) { found, err = p.Run(ctx, r.run); return err })
	return err == nil && found.Run.Status != proto.RunRunning
}

func (r *outputReader) ask(request func(context.Context, client.Project) error) error {
	connect := r.connect
	if r.broken {
		connect = r.reconnect
	}
	c, err := connect()
	if err != nil {
		return err
	}
	r.broken = false
	ctx, cancel := context.WithTimeout(r.ctx, outputReadTimeout)
	defer cancel()
	err = request(ctx, c.Project(r.project.String()))
	if errors.Is(err, context.DeadlineExceeded) && r.ctx.Err() == nil {
		return proto.Errorf(proto.CodeUnavailable, "the daemon did not answer in time")
	}
	return err
}
