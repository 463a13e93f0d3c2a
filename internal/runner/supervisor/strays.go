package supervisor

import (
	"bytes"
	"context"
	"syscall"
	"time"

	"github.com/katacron/katacron/proto"
)

// A run's processes outlive a supervisor that is killed. They are then found by a variable that they inherit,
// so that the run does not count as over while they are at work.

const strayPoll = 500 * time.Millisecond

func marker(run proto.UID) string { return "KATA_RUN_UID=" + run.String() }

func straysOf(run proto.UID) (pids []int) {
	variable := []byte("\x00" + marker(run) + "\x00")
	for _, p := range withDescendants(listProcesses(), func(p processEntry) bool {
		return bytes.Contains(append([]byte{0}, environmentOf(p.pid)...), variable)
	}) {
		pids = append(pids, p.pid)
	}
	return pids
}

// HasProcesses reports whether any process of a run can be found on this machine.
func HasProcesses(run proto.UID) bool { return len(straysOf(run)) > 0 }

// AwaitStrays waits until a run that has lost its supervisor has no process left, and ends them once runCtx has
// ended. It returns the cause for which it did that, or Lost. It reports false if ctx ends first.
func AwaitStrays(ctx, runCtx context.Context, run proto.UID) (cause Cause, gone bool) {
	var askedAt time.Time
	for cause = Lost; ; {
		switch strays := straysOf(run); {
		case len(strays) == 0:
			return cause, true
		case ctx.Err() != nil:
			return cause, false
		case runCtx.Err() == nil:
		case askedAt.IsZero():
			cause, askedAt = CauseOf(runCtx), time.Now()
			signalAll(strays, syscall.SIGTERM, syscall.SIGCONT)
		case time.Since(askedAt) > TermGrace:
			signalAll(strays, syscall.SIGKILL)
		}
		sleep(ctx, strayPoll)
	}
}
