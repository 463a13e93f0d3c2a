package supervisor

import (
	"context"
	"encoding/gob"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"syscall"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/katacron/katacron/proto"
)

// A supervisor that is not this process's child is looked at this often.
const adoptedPoll = 100 * time.Millisecond

// Handle is a runner's hold on a supervisor. Letting go of it changes nothing for the run.
type Handle struct {
	dir Dir
	run proto.UID
	// fromChild gives the result at once, and even if the disk is full. It is nil for an adopted run.
	fromChild *os.File
}

// Start starts a run's supervisor, and closes the log. If it fails, nothing has been started.
func Start(plan *Plan, log *os.File) (_ *Handle, err error) {
	defer log.Close()
	h := &Handle{dir: plan.StateDir, run: plan.Run}
	defer func() {
		if err != nil {
			_ = h.fromChild.Close()
			h.dir.Forget(h.run)
		}
	}()
	control, err := h.dir.createControl(h.run)
	if err != nil {
		return nil, err
	}
	defer control.Close()
	program, err := ownProgram()
	if err != nil {
		return nil, err
	}
	cmd := &exec.Cmd{
		Path: program,
		Args: []string{"kata", argument, h.run.String()},
		Env:  []string{marker(h.run), "GOMAXPROCS=1"},
		Dir:  "/",
		// In a session of its own, it gets no signal from the runner's terminal.
		SysProcAttr: &syscall.SysProcAttr{Setsid: true},
		Stderr:      log,
	}
	var toRunner *os.File
	if h.fromChild, toRunner, err = os.Pipe(); err != nil {
		return nil, err
	}
	defer toRunner.Close()
	cmd.ExtraFiles = []*os.File{controlFD - 3: control, resultFD - 3: toRunner}
	// The plan holds secrets, so it is in no file and no argument.
	input, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	defer input.Close()
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	err = gob.NewEncoder(input).Encode(plan)
	go cmd.Wait() //nolint:errcheck // this only keeps it from becoming a zombie
	return h, err
}

// Adopt returns a hold on a run that another process has started.
func (d Dir) Adopt(run proto.UID) *Handle { return &Handle{dir: d, run: run} }

// End asks for the run to be ended. The order is sent again until it is taken, or ctx ends.
func (h *Handle) End(ctx context.Context, cause Cause) {
	for {
		if _, err := h.dir.send(h.run, order(orderEnd, cause)); err == nil || !sleep(ctx, adoptedPoll) {
			return
		}
	}
}

// ExtendLease moves the end of a run's lease to the given Uptime, if it has a supervisor now and that has a lease.
func (d Dir) ExtendLease(run proto.UID, until time.Duration) {
	_, _ = d.send(run, order(orderLease, int64(until))) // the next renewal sends another
}

// Wait returns the run's result, whose cause is Lost if the supervisor has died without one. It reports false if
// ctx ends first.
func (h *Handle) Wait(ctx context.Context) (result Result, ended bool) {
	if h.fromChild != nil {
		defer h.fromChild.Close()
		defer context.AfterFunc(ctx, func() { _ = h.fromChild.Close() })()
		if json.UnmarshalRead(h.fromChild, &result) == nil {
			return result, true
		}
	}
	for {
		if result, ended = h.look(); ended || !sleep(ctx, adoptedPoll) {
			return result, ended
		}
	}
}

func (h *Handle) look() (result Result, ended bool) {
	if h.dir.IsAtWork(h.run) {
		return result, false
	}
	data, err := os.ReadFile(h.dir.resultPath(h.run))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return result, false
	}
	if json.Unmarshal(data, &result) != nil {
		return Result{Cause: Lost, Progress: h.dir.storedProgress(h.run)}, true
	}
	return result, true
}

// sleep reports whether ctx is still live after d. Waits for processes are in real time.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
	return ctx.Err() == nil
}
