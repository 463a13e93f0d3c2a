// Package supervisor runs one job's processes: a command, an agent or a workflow's steps. It knows no schedule
// and no daemon.
//
// Each attempt of a run has a supervisor, which is this program in a process of its own. It owns the whole tree of
// processes, the timeout and the log, and leaves the result on disk. So it needs no runner, and whichever
// runner has the state directory next can adopt it.
//
// A result may be shared. Anything that could hold a secret or a path of this machine goes to the run's log
// instead, or nowhere.
package supervisor

import (
	"context"
	"encoding/gob"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/go-json-experiment/json"
)

// argument is the first argument of a supervisor. Its second is the run, for people who list processes.
const argument = "--supervise-run"

// A supervisor reads its plan from its standard input, and has the run's log as its standard error. These are
// the other files that it inherits.
const (
	controlFD = 3
	resultFD  = 4
)

// Invoked reports whether this process was started as a supervisor. It must then call Main, and do nothing else.
func Invoked() bool { return len(os.Args) > 1 && os.Args[1] == argument }

// Main supervises one run, and returns the process's exit status.
func Main() int {
	syscall.CloseOnExec(controlFD)
	syscall.CloseOnExec(resultFD)
	ctx, end := context.WithCancelCause(context.Background())
	defer end(nil)
	endOnShutdown(end)

	var plan Plan
	if err := gob.NewDecoder(os.Stdin).Decode(&plan); err != nil {
		fmt.Fprintln(os.Stderr, "[kata] nothing was started, since the runner gave no whole plan")
		return 1
	}
	log := newLog(os.Stderr, plan.LogBytes)
	lease := newLease(plan.LeaseEnd, plan.LeaseGrace, func() { end(LockLost) })
	go obey(os.NewFile(controlFD, "control"), end, lease.extend)
	if plan.Timeout > 0 {
		time.AfterFunc(plan.Timeout, func() { end(TimedOut) })
	}

	e := newExecution(&plan, log, end)
	result := e.run(ctx, lease)
	result.EndedAt = time.Now()
	if result.Cause != "" {
		log.Note("%s", result.Cause)
	}
	log.Close()
	plan.StateDir.publish(plan.Run, &result, func() {
		toRunner := os.NewFile(resultFD, "result")
		_ = json.MarshalWrite(toRunner, &result) // the runner may be gone
		_ = toRunner.Close()
	})
	// What a detached job has left running would die of a broken pipe if nothing read its output.
	e.readers.Wait()
	return 0
}

// endOnShutdown ends the run in good order when the supervisor is told to stop, as it is when its machine shuts
// down. SIGHUP is meant for daemons and runners, which reload on it.
func endOnShutdown(end context.CancelCauseFunc) {
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP)
	go func() {
		for received := range signals {
			if received != syscall.SIGHUP {
				end(Stopped)
			}
		}
	}()
}
