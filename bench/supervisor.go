package main

import (
	"bufio"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
	"time"

	"github.com/katacron/katacron/proto"
)

// startLine is a named pipe to which commands write a line, such as their parent's process ID, as their first act.
type startLine struct {
	path  string
	file  *os.File
	lines *bufio.Scanner
}

func (b *bench) newStartLine() *startLine {
	l := &startLine{path: filepath.Join(b.tempDir(), "line")}
	check(syscall.Mkfifo(l.path, 0o600))
	l.file = must(os.OpenFile(l.path, os.O_RDWR, 0))
	b.cleanup(func() { _ = l.file.Close() })
	l.lines = bufio.NewScanner(l.file)
	return l
}

func (l *startLine) command(then string) proto.Action {
	return proto.Action{Kind: proto.ActionExecute, Command: fmt.Sprintf("echo $PPID >'%s'; %s", l.path, then)}
}

// awaitStart returns the parent of the next command that starts.
func (l *startLine) awaitStart() (parent int) { return must(strconv.Atoi(l.awaitLine())) }

func (l *startLine) awaitLine() string {
	check(l.file.SetReadDeadline(time.Now().Add(waitTimeout)))
	require(l.lines.Scan(), "no command started")
	return l.lines.Text()
}

// awaitExit waits for a supervisor, which would otherwise outlive its scenario.
func (b *bench) awaitExit(pid int) {
	b.await("a supervisor's end", 10*time.Millisecond, func() bool { return memoryOf(pid) == 0 })
}

func commandsAtOnce(b *bench) {
	const jobs = 200
	k, line, due := b.newHub(), b.newStartLine(), time.Now().Add(3*time.Second)
	b.putJobs(k, jobs, func(int) *proto.JobDefinition {
		return runnerJob(proto.Trigger{Kind: proto.TriggerOnce, At: due}, line.command("exec /bin/sleep 5"))
	})
	b.startRunner(k, jobs, "http://127.0.0.1/unused")
	require(time.Now().Before(due), "the runner was not ready before the jobs were due")
	var supervisors []int
	for range jobs {
		supervisors = append(supervisors, line.awaitStart())
	}
	atMost("200 commands due at once: the last has started", millis(time.Since(due)), "ms", 3000)
	for _, pid := range supervisors {
		b.awaitExit(pid)
	}
}

func supervisorCost(b *bench) {
	called := make(chan struct{}, 1)
	endpoint := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		called <- struct{}{}
		_, _ = w.Write([]byte("{}"))
	}))
	b.cleanup(endpoint.Close)
	k, line := b.newHub(), b.newStartLine()
	actions := []proto.Action{
		callF, line.command("true"), line.command("/bin/sleep 2"),
		line.command("/usr/bin/yes a line of output | /usr/bin/head -c 500000000"),
	}
	jobs, _ := b.putJobs(k, len(actions), func(i int) *proto.JobDefinition {
		return runnerJob(proto.Trigger{Kind: proto.TriggerManual}, actions[i])
	})
	b.startRunner(k, len(actions), endpoint.URL)
	trigger := func(job int) { must(k.fleet.TriggerJob(b.ctx, jobs[job].JobUID, proto.TriggerRequest{})) }

	// A call takes the same way from its trigger through its claim, and has no supervisor.
	var calls, commands, shells []time.Duration
	for range 31 {
		calls = append(calls, timed(func() { trigger(0); <-called }))
		b.sleep(50 * time.Millisecond)
		commands = append(commands, timed(func() { trigger(1); line.awaitStart() }))
		b.sleep(50 * time.Millisecond)
		shell := exec.Command("/bin/sh", "-c", actions[1].Command) //nolint:gosec // the benchmark's own command
		shells = append(shells, timed(func() { check(shell.Start()); line.awaitStart() }))
		check(shell.Wait())
	}
	report("from a trigger to its command's start", millis(median(commands)), "ms")
	atMost("of which the supervisor's", millis(median(commands)-median(calls)-median(shells)), "ms", 30)

	for i, what := range []string{"a supervisor's memory, with a quiet command", "with one that prints 500 MB"} {
		trigger(2 + i)
		peak, supervisor := 0.0, line.awaitStart()
		b.await("the command's end", 5*time.Millisecond, func() bool {
			memory := memoryOf(supervisor)
			peak = max(peak, memory)
			return memory == 0
		})
		atMost(what, peak, "MiB", 10)
	}
}
