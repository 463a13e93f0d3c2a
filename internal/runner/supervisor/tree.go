package supervisor

import (
	"context"
	"errors"
	"maps"
	"os"
	"os/signal"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/katacron/katacron/internal/runner/clock"
)

const (
	// TermGrace is how long a process that is told to end has before it is killed.
	TermGrace = 5 * time.Second
	// Not every process's end is signalled to the supervisor, so it also looks, with pauses within these bounds.
	firstLook, longestLook = 5 * time.Millisecond, 250 * time.Millisecond
)

var errEnding = errors.New("the run is being ended")

// tree is every process that a supervisor has started, with their descendants. A process has only one, since it
// waits for all children.
type tree struct {
	mu sync.Mutex
	// exits holds the commands that have not ended, and groups the process groups that may have members.
	exits  map[int]chan syscall.WaitStatus
	groups map[int]bool
	ending bool
	// reaped is closed and replaced whenever a child has ended.
	reaped chan struct{}
}

func newTree() (*tree, error) {
	t := &tree{exits: map[int]chan syscall.WaitStatus{}, groups: map[int]bool{}, reaped: make(chan struct{})}
	onChildExit(func() { t.reap() })
	return t, becomeSupervisor()
}

func onChildExit(fn func()) {
	exited := make(chan os.Signal, 1)
	signal.Notify(exited, syscall.SIGCHLD)
	go func() {
		for fn(); ; fn() {
			<-exited
		}
	}()
}

// reapChildren collects the children that have ended, and reports whether any child is left.
func reapChildren(ended func(pid int, status syscall.WaitStatus)) (left bool) {
	for {
		var status syscall.WaitStatus
		switch pid, err := syscall.Wait4(-1, &status, syscall.WNOHANG, nil); {
		case pid > 0:
			ended(pid, status)
		case !errors.Is(err, syscall.EINTR):
			return !errors.Is(err, syscall.ECHILD)
		}
	}
}

// ReapOrphans collects every child of this process from now on, as the first process of a container must.
func ReapOrphans() { onChildExit(func() { HasChildren() }) }

// HasChildren is for a process that has called ReapOrphans.
func HasChildren() bool { return reapChildren(func(int, syscall.WaitStatus) {}) }

func (t *tree) reap() (childrenLeft bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	childrenLeft = reapChildren(func(pid int, status syscall.WaitStatus) {
		if exit := t.exits[pid]; exit != nil {
			exit <- status
			delete(t.exits, pid)
		}
		close(t.reaped)
		t.reaped = make(chan struct{})
	})
	// The ID of an empty group may go to a stranger.
	maps.DeleteFunc(t.groups, func(group int, _ bool) bool { return errors.Is(syscall.Kill(-group, 0), syscall.ESRCH) })
	return childrenLeft
}

// start starts a command as the leader of a new process group.
func (t *tree) start(argv []string, attr *syscall.ProcAttr) (group int, exit <-chan syscall.WaitStatus, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.ending {
		return 0, nil, errEnding
	}
	attr.Sys = &syscall.SysProcAttr{Setpgid: true}
	group, err = syscall.ForkExec(argv[0], argv, attr) //nolint:gosec // this is the job
	if err != nil {
		return 0, nil, err
	}
	t.exits[group], t.groups[group] = make(chan syscall.WaitStatus, 1), true
	return group, t.exits[group], nil
}

func (t *tree) isEmpty() bool { return !t.reap() && !hasOrphans() }

func (t *tree) isGroupEmpty(group int) bool {
	t.reap()
	t.mu.Lock()
	defer t.mu.Unlock()
	return !t.groups[group]
}

// await reports whether done came true before ctx ended.
func (t *tree) await(ctx context.Context, done func() bool) bool {
	for pauses := clock.DoublingPauses(firstLook, longestLook); ; {
		t.mu.Lock()
		reaped := t.reaped
		t.mu.Unlock()
		if done() {
			return true
		}
		select {
		case <-reaped:
		case <-time.After(pauses.NextBackOff()):
		case <-ctx.Done():
			return false
		}
	}
}

// signal reaches each process once. A group is signalled as a whole, which no fork can outrun.
func (t *tree) signal(signals ...syscall.Signal) {
	t.reap()
	t.mu.Lock()
	defer t.mu.Unlock()
	var targets []int
	for group := range t.groups {
		targets = append(targets, -group)
	}
	for _, p := range supervisedProcesses() {
		if !t.groups[p.group] {
			targets = append(targets, p.pid)
		}
	}
	signalAll(targets, signals...)
}

// signalAll ignores failures. A process may have ended, and one of another user is waited for instead.
func signalAll(targets []int, signals ...syscall.Signal) {
	for _, s := range signals {
		for _, target := range targets {
			_ = syscall.Kill(target, s)
		}
	}
}

// end returns once every process has ended. They are asked first, and killed after the grace.
func (t *tree) end(grace time.Duration) {
	t.mu.Lock()
	t.ending = true
	t.mu.Unlock()
	// A process that is stopped must be woken to act on the request.
	t.signal(syscall.SIGTERM, syscall.SIGCONT)
	ctx, cancel := context.WithTimeout(context.Background(), grace)
	defer cancel()
	if t.await(ctx, t.isEmpty) {
		return
	}
	t.await(context.Background(), func() bool {
		t.signal(syscall.SIGKILL)
		return t.isEmpty()
	})
}

// processEntry is a live process of this machine.
type processEntry struct{ pid, parent, group int }

// withDescendants returns the processes that match, and all that descend from them. It leaves this process out.
func withDescendants(all []processEntry, matches func(processEntry) bool) (found []processEntry) {
	children := map[int][]processEntry{}
	for _, p := range all {
		if matches(p) {
			found = append(found, p)
		} else {
			children[p.parent] = append(children[p.parent], p)
		}
	}
	for i := 0; i < len(found); i++ {
		found = append(found, children[found[i].pid]...)
		delete(children, found[i].pid)
	}
	return slices.DeleteFunc(found, func(p processEntry) bool { return p.pid == os.Getpid() })
}
