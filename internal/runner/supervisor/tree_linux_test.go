package supervisor

import (
	"context"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"
)

// These tests need what only Linux can do, and the tools of util-linux and coreutils.

// work writes its process ID to the file pid, and lasts until the file go exists.
const work = `sh -c 'echo $$ >pid; echo began >>trace; until [ -e go ]; do sleep 0.02; done; echo ended >>trace'`

// escapes are ways to start work that leave the command's process group.
var escapes = map[string]string{
	"in a group of its own":   "timeout 1h " + work + "; true",
	"in a session of its own": "setsid " + work + " & wait",
	"as a daemon":             "(setsid env -i PATH=\"$PATH\" " + work + " </dev/null >/dev/null 2>&1 &)",
}

func pidIn(p *Plan, file string) int {
	return must(strconv.Atoi(strings.TrimSpace(string(must(os.ReadFile(filepath.Join(p.Dir, file)))))))
}

func isAlive(pid int) bool { return syscall.Kill(pid, 0) == nil }

func letGo(p *Plan) { must(os.Create(filepath.Join(p.Dir, "go"))).Close() }

func TestEveryDescendantEndsHoweverItDetached(t *testing.T) {
	t.Parallel()
	for name, text := range escapes {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := newPlan(t, command("", text))
			h := start(t, p)
			awaitTrace(t, p, "began")
			h.End(t.Context(), Cancelled)
			if result := await(t, h); result.Cause != Cancelled || isAlive(pidIn(p, "pid")) {
				t.Errorf("got %+v, and the work is alive: %v", result, isAlive(pidIn(p, "pid")))
			}
		})
	}
}

func TestRunLastsUntilItsLastProcessHasEnded(t *testing.T) {
	t.Parallel()
	for name, text := range escapes {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := newPlan(t, command("", "(sleep 0.7; : >go) >/dev/null 2>&1 & "+text))
			if result := execute(t, p); !result.OK || traced(p) != "began ended" {
				t.Errorf("got %+v after %q", result, traced(p))
			}
		})
	}
}

func TestCommandThatEndsInTheBackgroundHasThatStatus(t *testing.T) {
	t.Parallel()
	for text, want := range map[string]string{
		"(sleep 0.1; exit 3) &":       "exit status 3",
		"true\n(exit 4)& \n":          "exit status 4",
		"false a\\&":                  "exit status 1",
		"true & false # and so on &":  "exit status 1",
		"(exit 5) & # nightly":        "exit status 5",
		`false "a & # b"`:             "exit status 1",
		"false & true":                "exit status 0",
		"sleep 600 & kill $!; exit 0": "exit status 0",
	} {
		if got := execute(t, newPlan(t, command("", text))).Message; got != want {
			t.Errorf("%q: got %q, want %q", text, got, want)
		}
	}
}

func TestTimeoutNeedsNoProgramAndKillsWhatIgnoresIt(t *testing.T) {
	t.Parallel()
	p := newPlan(t, command("", "trap '' TERM; read -r never <never"))
	must(0, syscall.Mkfifo(filepath.Join(p.Dir, "never"), 0o600))
	p.Env, p.Timeout = []string{"PATH=/nowhere", marker(p.Run)}, time.Second
	if result := execute(t, p); result.Cause != TimedOut {
		t.Errorf("got %+v", result)
	}
}

func TestDetachedDaemonOutlivesItsRunAndCanStillWrite(t *testing.T) {
	t.Parallel()
	const daemon = `(until [ -e go ]; do sleep 0.02; done; echo late && echo wrote >>trace) &`
	p := newPlan(t, command("", "echo early; "+daemon))
	p.Detach = true
	if result := execute(t, p); !result.OK || logged(t, p.Dir, p.Run) != "early\n" {
		t.Errorf("got %+v, with the log %q", result, logged(t, p.Dir, p.Run))
	}
	if result := await(t, p.StateDir.Adopt(p.Run)); !result.OK {
		t.Errorf("a later runner gets %+v", result)
	}
	letGo(p)
	awaitTrace(t, p, "wrote")
	eventually(t, "the supervisor has ended", func() bool { return !HasProcesses(p.Run) })
}

func TestLeaseEndsProcessesPolitelyAndThenInTime(t *testing.T) {
	t.Parallel()
	p := newPlan(t, command("", "trap 'echo asked >>trace' TERM; echo began >>trace; while :; do sleep 0.02; done"))
	p.LeaseEnd, p.LeaseGrace = Uptime()+5*time.Second, time.Second
	h := start(t, p)
	awaitTrace(t, p, "began")
	end := p.LeaseEnd + time.Second
	p.StateDir.ExtendLease(p.Run, end)
	if result := await(t, h); result.Cause != LockLost || traced(p) != "began asked" || Uptime() < end {
		t.Errorf("got %+v after %q, %s past the lease", result, traced(p), Uptime()-end)
	}
}

func TestLeaseThatHasRunOutStartsNothing(t *testing.T) {
	t.Parallel()
	p := newPlan(t, command("", "echo began >>trace"))
	p.LeaseEnd = Uptime()
	if result := execute(t, p); result.Cause != LockLost || traced(p) != "" {
		t.Errorf("got %+v after %q", result, traced(p))
	}
}

func TestSupervisorEndsItsRunAtAShutdownButNotAtAHangup(t *testing.T) {
	t.Parallel()
	p := newPlan(t, command("", "echo $PPID >supervisor; kill -HUP $PPID; sleep 0.2; "+work))
	h := start(t, p)
	awaitTrace(t, p, "began")
	must(0, syscall.Kill(pidIn(p, "supervisor"), syscall.SIGTERM))
	if result := await(t, h); result.Cause != Stopped || isAlive(pidIn(p, "pid")) {
		t.Errorf("got %+v", result)
	}
}

func TestProcessesOfAKilledSupervisorAreWaitedForAndCanBeEnded(t *testing.T) {
	t.Parallel()
	p := newPlan(t, command("", "echo $PPID >supervisor; "+work))
	h := start(t, p)
	awaitTrace(t, p, "began")
	must(0, syscall.Kill(pidIn(p, "supervisor"), syscall.SIGKILL))
	if result := await(t, h); result.Cause != Lost {
		t.Errorf("got %+v", result)
	}
	over, cancel := context.WithCancelCause(t.Context())
	cancel(Cancelled)
	if _, gone := AwaitStrays(over, t.Context(), p.Run); gone {
		t.Error("the work was not found")
	}
	if cause, gone := AwaitStrays(t.Context(), over, p.Run); cause != Cancelled || !gone || traced(p) != "began" {
		t.Errorf("got %q and %v after %q", cause, gone, traced(p))
	}
}
