// Package service runs a daemon and a runner in one process, as `kata up` does, and keeps the two in the fleet that a
// join code names. It reaches the daemon through the API, as any runner does.
package service

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/katacron/katacron/federation"
	"github.com/katacron/katacron/internal/daemon"
	"github.com/katacron/katacron/internal/daemon/home"
	"github.com/katacron/katacron/internal/durable"
	"github.com/katacron/katacron/proto"
	"github.com/katacron/katacron/proto/client"
)

// Connect returns a new client of the service's daemon.
type Connect = func() (*client.Client, error)

// Options says how a service runs.
type Options struct {
	Daemon daemon.Config
	// Code is a join code, or empty.
	Code string
	// Name is what the machine asks to be called. Unless someone has chosen it, its hub may vary it.
	Name         string
	NameIsChosen bool
	// Run runs the runner under the machine's name, until ctx ends and it has drained.
	Run func(ctx context.Context, name string, connect Connect) error
	// StateDirOf returns where that runner keeps its state.
	StateDirOf func(name string) (string, error)
	// Ready is called once the daemon serves, which may be long before its hub answers.
	Ready func()
}

// ErrDaemonEnded is the cause of a runner's stop if its daemon has failed.
var ErrDaemonEnded = errors.New("the daemon has ended")

// These stop the daemon and the runner, which then start again.
var (
	errCopy    = errors.New("this machine is a copy of another")
	errRenamed = errors.New("this machine has joined again under another name")
)

type service struct {
	Options
	code federation.CodeInfo
	// name is the machine's, once the runner has been started under it.
	name string
	api  *client.Client
	// codeIsSettled says that the daemon has joined with the code, or that the code has no news of its hub.
	codeIsSettled bool
	// refusedAt is when the hub last refused to let the machine back in, and loggedRefusal why.
	refusedAt     time.Time
	loggedRefusal string
}

// Run serves until ctx ends. The runner then drains, and the daemon stops after it.
func Run(ctx context.Context, opts Options) (err error) {
	s := &service{Options: opts}
	if s.Code != "" {
		if s.code, err = federation.DescribeCode(s.Code); err != nil {
			return err
		}
	}
	for {
		err := s.runOnce(ctx)
		if !errors.Is(err, errCopy) && !errors.Is(err, errRenamed) {
			return err
		}
		s.Daemon.Logger.Warn("starting again as a new machine", "because", err, "former_name", s.name)
		if err := s.setRunnerAside(); err != nil {
			return err
		}
		if errors.Is(err, errCopy) {
			if err := s.Daemon.Home.StartAfresh(); err != nil {
				return err
			}
		}
	}
}

func (s *service) runOnce(ctx context.Context) (err error) {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	connect, stopDaemon, err := s.startDaemon(ctx, stop)
	if connect == nil {
		return err
	}
	defer func() { err = cmp.Or(stopDaemon(), err) }()
	if s.api, err = connect(); err != nil {
		return err
	}
	defer s.api.Close()
	s.Ready()

	if s.name, err = s.enterFleet(ctx); ctx.Err() != nil {
		return nil
	} else if err != nil {
		return err
	}
	var watching sync.WaitGroup
	watching.Go(func() { stop(s.stayInFleet(ctx)) })
	err = s.Run(ctx, s.name, connect)
	stop(nil)
	watching.Wait()
	if cause := context.Cause(ctx); err == nil && (errors.Is(cause, errCopy) || errors.Is(cause, errRenamed)) {
		return cause
	}
	s.pushLastEvents(context.WithoutCancel(ctx))
	return err
}

// startDaemon returns once the daemon serves, or with no Connect if it has ended before that. From then on the daemon
// does not end with ctx, since the runner needs it for its drain.
func (s *service) startDaemon(
	ctx context.Context, ended context.CancelCauseFunc,
) (_ Connect, stop func() error, err error) {
	cfg := s.Daemon
	ready, result := make(chan home.Runtime, 1), make(chan error, 1)
	cfg.Ready = func(rt home.Runtime) { ready <- rt }
	serving, stopServing := context.WithCancel(context.WithoutCancel(ctx))
	go func() {
		result <- daemon.Run(serving, cfg)
		ended(ErrDaemonEnded)
	}()
	stop = func() error { stopServing(); return <-result }

	select {
	case <-ctx.Done():
		return nil, nil, stop()
	case rt := <-ready:
		token, err := cfg.Home.OwnerToken()
		if err != nil {
			return nil, nil, errors.Join(err, stop())
		}
		options := client.Options{URL: rt.URL, Token: token, TLS: rt.Pinned(), AllowInsecure: true}
		return func() (*client.Client, error) { return client.New(options) }, stop, nil
	}
}

// formerRunnersDir is beside a runner's state, and holds that of the machines which this one has been.
const formerRunnersDir = ".former"

// setRunnerAside keeps a new machine from reporting the runs of the one that it was.
func (s *service) setRunnerAside() error {
	state, err := s.StateDirOf(s.name)
	if err != nil {
		return err
	}
	former := filepath.Join(filepath.Dir(state), formerRunnersDir)
	if err := durable.MkdirAll(former, 0o700); err != nil {
		return err
	}
	err = os.Rename(state, filepath.Join(former, filepath.Base(state)+"-"+proto.NewUID(time.Now()).String()))
	if errors.Is(err, os.ErrNotExist) {
		return nil
	}
	return errors.Join(err, durable.SyncDir(former), durable.SyncDir(filepath.Dir(state)))
}

// wasAnotherMachine reports whether a runner's state has ever been set aside here.
func (s *service) wasAnotherMachine() bool {
	state, err := s.StateDirOf(s.Name)
	if err == nil {
		_, err = os.Stat(filepath.Join(filepath.Dir(state), formerRunnersDir))
	}
	return err == nil
}
