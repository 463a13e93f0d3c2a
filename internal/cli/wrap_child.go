package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

const posixShell = "/bin/sh"

var forwardedSignals = []os.Signal{
	syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM,
	syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGALRM, syscall.SIGWINCH,
}

// ignoredSignals is read before main asks for SIGINT, which would hide that nohup or a shell's & had it ignored.
var ignoredSignals = slices.DeleteFunc(slices.Clone(forwardedSignals), func(s os.Signal) bool {
	return !signal.Ignored(s)
})

// wrappedChild is the command of `kata cron wrap`. It stays in our process group, and so keeps its terminal.
type wrappedChild struct {
	cmd     *exec.Cmd
	signals chan os.Signal
	// unstarted is how it ended, if it never began.
	unstarted *childEnd
}

type childEnd struct {
	status  int
	signal  syscall.Signal
	message string
}

func (a *app) startChild(argv, env []string) *wrappedChild {
	// The signals stay caught after the command has ended, so that none interrupts the report of its run.
	c := &wrappedChild{signals: make(chan os.Signal, 2*len(forwardedSignals))}
	for _, s := range forwardedSignals {
		if slices.Contains(ignoredSignals, s) {
			signal.Ignore(s)
		} else {
			signal.Notify(c.signals, s)
		}
	}
	if a.ctx.Err() != nil && len(c.signals) == 0 {
		c.signals <- syscall.SIGTERM // one came while only main was listening
	}
	start := func(path string, args []string) error {
		c.cmd = &exec.Cmd{Path: path, Args: args, Env: env, Stdin: a.in, Stdout: a.out, Stderr: a.err}
		return c.cmd.Start()
	}
	path, err := findProgram(argv[0])
	if err == nil {
		err = start(path, argv)
	}
	if errors.Is(err, syscall.ENOEXEC) { // a script without a #! line
		err = start(posixShell, slices.Concat([]string{posixShell, path}, argv[1:]))
	}
	if err == nil {
		return c
	}
	status, why := 126, cmp.Or(errors.Unwrap(err), err).Error()
	if errors.Is(err, fs.ErrNotExist) {
		status, why = 127, "not found"
	}
	a.note("kata: %s: %s", argv[0], why)
	message := fmt.Sprintf("exit status %d\nThe command could not be started: %s.", status, why)
	c.unstarted = &childEnd{status: status, message: message}
	return c
}

// findProgram searches as a shell does. Unlike exec.LookPath, it takes a relative
// directory in PATH, and tells a file that may not be run from none at all.
func findProgram(name string) (string, error) {
	if strings.Contains(name, "/") {
		return name, nil
	}
	failure := fs.ErrNotExist
	for _, dir := range filepath.SplitList(cmp.Or(os.Getenv("PATH"), "/usr/bin:/bin")) {
		path, err := exec.LookPath(cmp.Or(dir, ".") + "/" + name)
		if err == nil {
			return path, nil
		}
		if info, err := os.Stat(filepath.Join(dir, name)); err == nil && !info.IsDir() {
			failure = fs.ErrPermission
		}
	}
	return "", failure
}

func (c *wrappedChild) wait() childEnd {
	if c.unstarted != nil {
		return *c.unstarted
	}
	exited := make(chan error, 1)
	go func() { exited <- c.cmd.Wait() }()
	for {
		select {
		case s := <-c.signals:
			_ = c.cmd.Process.Signal(s) // it may just have ended
		case err := <-exited:
			if c.cmd.ProcessState == nil {
				return childEnd{status: 1, message: err.Error()}
			}
			status := c.cmd.ProcessState.Sys().(syscall.WaitStatus)
			if status.Signaled() {
				return childEnd{128 + int(status.Signal()), status.Signal(), c.cmd.ProcessState.String()}
			}
			return childEnd{status: status.ExitStatus(), message: c.cmd.ProcessState.String()}
		}
	}
}

// exitAlike ends this process in the way that the command ended. Go's runtime would swallow some signals and print
// its stacks at others, so the process turns into a shell, which sends the signal to itself.
func (e childEnd) exitAlike() error {
	if e.signal != 0 {
		script := fmt.Sprintf("ulimit -c 0; kill -%d $$; exit %d", int(e.signal), e.status)
		// If there is no shell, the exit status has to do.
		_ = syscall.Exec(posixShell, []string{"sh", "-c", script}, nil) //nolint:gosec // only two numbers vary
	}
	return quietExit(e.status)
}
