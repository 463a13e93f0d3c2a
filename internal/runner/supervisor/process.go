// Package supervisor runs one job's processes: a command, an agent or a workflow's steps, each as a process group.
// It also keeps their logs. It knows no schedule and no daemon.
//
// What it returns may be shared. Anything that could hold a secret or a path of this machine goes to the run's log
// instead, or nowhere.
package supervisor

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/katacron/katacron/internal/runner/clock"
)

const shell = "/bin/sh"

// These are waits for real processes, so they are in real time whatever clock a plan has.
const (
	// A process that is told to end has this long before it is killed.
	termGrace = 5 * time.Second
	// What a command leaves in the background has this long to finish its output.
	lingerGrace = time.Second
)

// The watcher leads each process group, and kills it when the runner's end of its
// input closes or the last deadline that it read there passes. So a group ends
// even if its runner is killed or frozen.
const watcherScript = `trap '' TERM INT HUP
while read -r seconds; do
	old=$timer
	(sleep "$seconds" && kill -s KILL 0) &
	timer=$!
	[ -z "$old" ] || { kill -s KILL "$old"; wait "$old"; }
done
kill -s KILL 0`

// ErrLockLost is the cause with which a run ends when another run of its job may have been allowed to start.
var ErrLockLost = errors.New("the overlap lock was lost")

// Lease is how long a run's processes may live. A nil one sets no limit.
type Lease struct {
	clock clock.Clock

	mu       sync.Mutex
	until    time.Time
	watchers map[*os.File]bool
}

// NewLease returns a lease that has run out, until it is extended.
func NewLease(c clock.Clock) *Lease { return &Lease{clock: c} }

// Extend moves the end of the lease.
func (l *Lease) Extend(until time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.until = until
	for watcher := range l.watchers {
		l.sendDeadline(watcher)
	}
}

// Expired reports whether the lease has run out.
func (l *Lease) Expired() bool {
	if l == nil {
		return false
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	return !l.clock.Now().Before(l.until)
}

func (l *Lease) sendDeadline(watcher *os.File) {
	// A watcher that has gone, or was stopped along with its group, reads no more.
	_ = watcher.SetWriteDeadline(time.Now().Add(10 * time.Millisecond))
	_, _ = fmt.Fprintf(watcher, "%.3f\n", max(l.until.Sub(l.clock.Now()), 0).Seconds())
}

func (l *Lease) attach(watcher *os.File) (detach func()) {
	if l == nil {
		return func() {}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.watchers == nil {
		l.watchers = map[*os.File]bool{}
	}
	l.watchers[watcher] = true
	l.sendDeadline(watcher)
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.watchers, watcher)
	}
}

type process struct {
	argv, env  []string
	dir, input string
	output     io.Writer
	lease      *Lease
}

// run returns once the whole group has been ended. Its error means that nothing was started.
func (p *process) run(ctx context.Context) (*os.ProcessState, error) {
	input, lifeline, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer lifeline.Close()
	watcher := exec.Command(shell, "-c", watcherScript, "kata-watcher") //nolint:noctx // it ends with its group
	watcher.Stdin = input
	watcher.Env = []string{"PATH=" + os.Getenv("PATH")}
	watcher.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	err = watcher.Start()
	_ = input.Close()
	if err != nil {
		return nil, err
	}
	// The group's ID cannot go to another process before the watcher is waited for.
	signal := func(s syscall.Signal) { _ = syscall.Kill(-watcher.Process.Pid, s) }
	defer func() {
		signal(syscall.SIGKILL)
		_ = watcher.Wait()
	}()
	defer p.lease.attach(lifeline)()

	cmd := exec.Command(p.argv[0], p.argv[1:]...) //nolint:gosec,noctx // this is the job, and ctx ends its group
	output, writer, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	drained := make(chan struct{})
	go func() {
		_, _ = io.Copy(p.output, output)
		close(drained)
	}()
	defer func() {
		_ = output.Close()
		<-drained
	}()
	cmd.Dir = p.dir
	cmd.Env = p.env
	cmd.Stdout, cmd.Stderr = writer, writer
	cmd.WaitDelay = lingerGrace
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pgid: watcher.Process.Pid}
	if p.input != "" {
		cmd.Stdin = strings.NewReader(p.input)
	}
	err = cmd.Start()
	_ = writer.Close()
	if err != nil {
		return nil, err
	}
	exited := make(chan struct{})
	go func() {
		_ = cmd.Wait() // the process's state says how it went
		close(exited)
	}()
	select {
	case <-exited:
		await(drained, ctx.Done(), time.After(lingerGrace))
		return cmd.ProcessState, nil
	case <-ctx.Done():
	}
	if !errors.Is(context.Cause(ctx), ErrLockLost) {
		signal(syscall.SIGTERM)
		// A shell ends at once, while children that hold its output may still be cleaning up.
		if over := time.After(termGrace); await(exited, nil, over) {
			await(drained, nil, over)
		}
	}
	signal(syscall.SIGKILL)
	_ = cmd.Process.Kill() // it may have left the group
	<-exited
	await(drained, nil, time.After(lingerGrace))
	return cmd.ProcessState, nil
}

// await reports whether done came before the other two.
func await(done, stop <-chan struct{}, timeout <-chan time.Time) bool {
	select {
	case <-done:
		return true
	case <-stop:
	case <-timeout:
	}
	return false
}
