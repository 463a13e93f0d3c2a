package main

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/katacron/katacron/internal/runner/supervisor/supervisortest"
)

// host is a directory with a home, in which a test runs kata as a service manager or a container would.
type host struct {
	*testing.T
	dir string
	env []string
}

func newHost(t *testing.T) *host {
	dir := t.TempDir()
	t.Cleanup(func() { supervisortest.EndAll(dir) })
	env := []string{"PATH=" + os.Getenv("PATH"), "GORACE=" + os.Getenv("GORACE"), "KATA_AUTHOR=ops", "HOME=" + dir}
	return &host{t, dir, append(env, "KATA_HOME="+filepath.Join(dir, "home"))}
}

func (h *host) path(name string) string { return filepath.Join(h.dir, name) }

func (h *host) kata(args ...string) string {
	h.Helper()
	cmd := exec.Command("kata", args...)
	cmd.Dir, cmd.Env = h.dir, h.env
	said, err := cmd.CombinedOutput()
	if err != nil {
		h.Fatalf("kata %s: %v\n%s", strings.Join(args, " "), err, said)
	}
	return string(said)
}

func (h *host) await(what string, done func() bool) {
	h.Helper()
	if !eventually(done) {
		h.Fatalf("waited in vain for %s; the services said:\n%s", what, contents(h.path("log")))
	}
}

func (h *host) awaitRun(job, text string) {
	h.Helper()
	h.await(job+" to have "+text, func() bool {
		return strings.Contains(h.kata("cron", "run", "list", "--job", job), text)
	})
}

func (h *host) start(cmd *exec.Cmd, env ...string) (*process, error) {
	log := must(os.OpenFile(h.path("log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600))
	defer log.Close()
	cmd.Dir, cmd.Env, cmd.Stderr = h.dir, slices.Concat(env, h.env), log
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	p := &process{cmd: cmd, exited: make(chan struct{})}
	go func() { _ = cmd.Wait(); close(p.exited) }()
	h.Cleanup(func() { p.end(syscall.SIGKILL) })
	return p, nil
}

type unit map[string]string

func readUnit(path string) unit {
	u := unit{}
	for line := range strings.Lines(contents(path)) {
		if key, value, ok := strings.Cut(strings.TrimSpace(line), "="); ok {
			u[key] = value
		}
	}
	return u
}

// startUnit runs a unit's command, and returns once that has sent READY=1 to NOTIFY_SOCKET, as sd_notify(3) says.
func (h *host) startUnit(u unit, flags ...string) *process {
	h.Helper()
	name := fmt.Sprintf("@kata-test-%d-%d", os.Getpid(), time.Now().UnixNano())
	socket := must(net.ListenUnixgram("unixgram", &net.UnixAddr{Name: name}))
	defer socket.Close()
	argv := append(strings.Fields(u["ExecStart"]), flags...)
	p := must(h.start(exec.Command(argv[0], argv[1:]...), "NOTIFY_SOCKET="+name))
	message := make([]byte, 64)
	must(0, socket.SetReadDeadline(time.Now().Add(patience)))
	if n, err := socket.Read(message); u["Type"] != "notify" || string(message[:n]) != "READY=1" {
		h.Fatalf("got %q and %v from a unit of type %s", message[:n], err, u["Type"])
	}
	return p
}

func TestUnitsSayWhenTheyAreReadyAndRestartWithoutHarmToARun(t *testing.T) {
	t.Parallel()
	for _, dir := range []string{"systemd", "systemd/system"} {
		h := newHost(t)
		runnerUnit := readUnit(filepath.Join("../../examples", dir, "kata-runner.service"))
		if runnerUnit["KillMode"] != "process" || runnerUnit["OOMPolicy"] != "continue" {
			t.Errorf("with %v, systemd would end the runs", runnerUnit)
		}
		daemon := h.startUnit(readUnit(filepath.Join("../../examples", dir, "kata.service")), "--listen", "127.0.0.1:0")
		h.kata("init", "fleet")
		const long = `[ -z "$NOTIFY_SOCKET" ] && until [ -e go ]; do sleep 0.05; done`
		h.kata("cron", "job", "add", "long", "--manual", "--", long)
		runner := h.startUnit(runnerUnit)
		h.kata("cron", "job", "trigger", "long")
		h.awaitRun("long", `"running"`)

		must(0, daemon.cmd.Process.Signal(syscall.SIGHUP))
		must(0, runner.cmd.Process.Signal(syscall.SIGHUP))
		h.await("both to reload", func() bool { return strings.Count(contents(h.path("log")), "reloaded the") == 2 })
		must(0, runner.cmd.Process.Signal(unix.SignalNum(runnerUnit["RestartKillSignal"])))
		h.await("the runner to exit", runner.hasExited)
		if !runner.cmd.ProcessState.Success() {
			t.Errorf("the runner ended with %s", runner.cmd.ProcessState)
		}
		h.startUnit(runnerUnit)
		must(os.Create(h.path("go"))).Close()
		h.awaitRun("long", `"succeeded"`)
	}
}

// childrenOf returns the states of a process's children, one letter each.
func childrenOf(parent int) (states string) {
	for _, path := range must(filepath.Glob("/proc/[0-9]*/stat")) {
		stat := contents(path)
		if f := strings.Fields(stat[strings.LastIndex(stat, ")")+1:]); len(f) > 1 && f[1] == fmt.Sprint(parent) {
			states += f[0]
		}
	}
	return states
}

func TestAsAContainersFirstProcessTheRunnerReapsOrphansAndEndsItsRunsInOrder(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	serve(t, h.path("home"))
	h.kata("init", "fleet")
	const orphan = `(until [ -e go ]; do sleep 0.05; done) >/dev/null 2>&1 &`
	h.kata("cron", "job", "add", "starter", "--manual", "--detach", "--", orphan)
	h.kata("cron", "job", "add", "long", "--manual", "--", `trap 'echo asked >asked; exit' TERM; sleep 600 & wait`)
	must(0, os.WriteFile(h.path("home/runner.toml"), []byte("drain_seconds = 1"), 0o600))
	cmd := exec.Command("kata", "runner", "--all")
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWPID,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
	}
	runner, err := h.start(cmd)
	if err != nil {
		t.Skipf("this system gives no PID namespace: %v", err)
	}
	h.kata("cron", "job", "trigger", "starter")
	h.awaitRun("starter", `"succeeded"`)
	h.await("the orphan to be the runner's only child", func() bool { return len(childrenOf(cmd.Process.Pid)) == 1 })
	must(os.Create(h.path("go"))).Close()
	h.await("the runner to have no child, not even a zombie", func() bool { return childrenOf(cmd.Process.Pid) == "" })

	h.kata("cron", "job", "trigger", "long")
	h.awaitRun("long", `"running"`)
	if code := runner.end(syscall.SIGTERM); code != 0 || contents(h.path("asked")) == "" {
		t.Errorf("the runner exited with %d, and its run was told %q", code, contents(h.path("asked")))
	}
	h.awaitRun("long", "reason: runner_stopped")
}
