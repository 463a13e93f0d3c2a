package cli

import (
	"context"
	"os"
	"os/signal"
	"syscall"
	"time"

	systemd "github.com/coreos/go-systemd/v22/daemon"

	"github.com/katacron/katacron/internal/runner"
	"github.com/katacron/katacron/internal/runner/supervisor"
	"github.com/katacron/katacron/proto"
)

// A runner that was sent a signal just before this one started has this long to begin its drain.
const drainNoticeTime = 2 * time.Second

// serve runs the runner until it is told to stop.
func (f *runnerFlags) serve(logLevel string) (err error) {
	hangups, restarts := make(chan os.Signal, 1), make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	signal.Notify(restarts, syscall.SIGUSR1)
	opts := runner.Options{ReloadSignals: hangups, RestartSignals: restarts, Ready: notifyReady}
	opts.Reload = func() (runner.Config, error) {
		cfg, _, err := f.resolve(false)
		return cfg, err
	}
	if opts.Logger, err = f.logger(logLevel); err != nil {
		return err
	}
	if runner.IsInit() {
		supervisor.ReapOrphans()
	}
	return f.run(f.ctx, opts)
}

// run runs a runner with the config that opts.Reload gives, until ctx ends or it is signalled.
func (f *runnerFlags) run(ctx context.Context, opts runner.Options) (err error) {
	if opts.Config, err = opts.Reload(); err != nil {
		return err
	}
	// This is checked before the state is made, which would later be mistaken for that of a real runner.
	if err := opts.Config.CheckTakesJobs(); err != nil {
		return err
	}
	return awaitState(ctx, func() (begun bool, err error) {
		// A runner that is not stopping will not release the state, so that is not waited for.
		begun = !f.askToGiveWay(opts.Config.StateDir)
		err = f.withRunner(opts, func(r *runner.Runner) error {
			begun = true
			return r.Run(ctx)
		})
		return begun, err
	})
}

// askToGiveWay reports whether the state in a directory is free, or is about to be.
func (f *runnerFlags) askToGiveWay(dir string) bool {
	ctx, cancel := context.WithTimeout(f.ctx, drainNoticeTime)
	defer cancel()
	for ; ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
		remote, running := runner.Running(dir)
		if !running {
			return true
		}
		_, err := runner.ReplaceCommand.Ask(ctx, remote, struct{}{})
		if err == nil || ctx.Err() == nil && proto.AsError(err).Code != proto.CodeConflict {
			return true // one that does not answer is ending, or is of the last release
		}
	}
	return false
}

// notifyReady tells a service manager that the service has started. Without one it does nothing.
func notifyReady() {
	_, _ = systemd.SdNotify(false, systemd.SdNotifyReady) // if this is lost, the manager's own timeout says so
}
