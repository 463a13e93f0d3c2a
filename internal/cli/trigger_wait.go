package cli

import (
	"cmp"
	"context"
	"errors"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/katacron/katacron/proto"
	"github.com/katacron/katacron/proto/client"
)

// A trigger that nothing has started after this long is worth a note.
const triggerNoteAfter = 3 * time.Second

// triggerFollower prints the output of a trigger's runs, one run after another.
type triggerFollower struct {
	*app
	project proto.UID
	given   *proto.SignalResponse
	status  proto.TriggerStatus
	printed map[proto.UID]bool
	// quietSince is when there was last something to print. It is zero once the wait has been explained.
	quietSince time.Time
}

// awaitTrigger follows a trigger to its end, for no longer than patience unless that is zero.
func (a *app) awaitTrigger(p client.Project, given *proto.SignalResponse, patience time.Duration) error {
	project, err := p.Get(a.ctx)
	if err != nil {
		return err
	}
	if given.Replayed {
		a.note("%s", given.Detail)
	}
	if patience > 0 {
		var cancel context.CancelFunc
		a.ctx, cancel = context.WithTimeout(a.ctx, patience)
		defer cancel()
	}
	f := &triggerFollower{
		app: a, project: project.Project.UID, given: given, printed: map[proto.UID]bool{}, quietSince: time.Now(),
	}
	err = a.pollThroughOutages(p, followRetry, f.look)
	const goesOn = "the trigger goes on; the same command with --id %s follows it again"
	switch {
	case err == nil:
		return f.conclude()
	case errors.Is(a.ctx.Err(), context.DeadlineExceeded):
		return proto.Errorf(codeTimeout, "the trigger had not ended after %s", patience).
			WithHint(goesOn, given.Signal.ID)
	case a.ctx.Err() != nil:
		return proto.Errorf(proto.CodeInternal, "interrupted").WithHint(goesOn, given.Signal.ID)
	default:
		return unknownOutcome(err, goesOn, given.Signal.ID)
	}
}

func (f *triggerFollower) look(p client.Project) (ended bool, err error) {
	if f.status, err = p.TriggerStatus(f.ctx, f.given.Signal.JobUID, f.given.Signal.ID); err != nil {
		return false, err
	}
	for _, run := range f.status.Runs {
		if !f.printed[run.UID] && !f.json {
			f.printed[run.UID] = true
			f.printOutputOf(&run)
			f.quietSince = time.Now()
		}
	}
	waits := len(f.status.Waiting) > 0 || len(f.status.Runs) == 0
	if waits && !f.status.Ended && !f.quietSince.IsZero() && time.Since(f.quietSince) > triggerNoteAfter {
		f.quietSince = time.Time{}
		if len(f.status.Waiting) > 0 {
			f.note("Waiting for %.500s to start it.", strings.Join(f.status.Waiting, ", "))
		} else {
			f.note("%s", f.given.Detail)
		}
	}
	return f.status.Ended, nil
}

// printOutputOf goes on until the run has ended. Output that cannot be read is no reason to lose the outcome.
func (f *triggerFollower) printOutputOf(run *proto.Run) {
	if len(f.status.Runs)+len(f.status.Skips)+len(f.status.Waiting) > 1 {
		f.note("--- %s, run %s", run.Machine().Name(), run.UID)
	}
	reader := &outputReader{app: f.app, project: f.project, run: run.UID, follow: true}
	err := f.printOutput(run.UID, reader.copyTo)
	if err != nil && f.ctx.Err() == nil {
		f.note("The output cannot be shown: %v.", err)
	}
}

// conclude says how each run ended, and exits as the first that did not succeed.
func (f *triggerFollower) conclude() error {
	if f.json {
		if err := f.show(f.status, nil); err != nil {
			return err
		}
	}
	exit := 0
	slices.SortFunc(f.status.Runs, func(a, b proto.Run) int { return cmp.Compare(a.ExecutorLabel, b.ExecutorLabel) })
	for _, run := range f.status.Runs {
		exit = cmp.Or(exit, exitStatusOf(&run.Evidence))
		summary, _, _ := strings.Cut(run.Summary.Message, "\n\n")
		summary = strings.ReplaceAll(summary, "\n", "; ")
		f.note("Run %s on %s: %s (%s).", run.UID, run.Machine().Name(), run.Status, summary)
	}
	for _, skip := range f.status.Skips {
		exit = cmp.Or(exit, 1)
		where := ""
		if skip.Machine != "" {
			where = " on " + skip.Machine
		}
		f.note("Skipped%s: %s (%s).", where, skip.Detail, skip.Reason)
		if skip.LeftToOthers {
			f.note("The trigger is left to other machines, so one that joins may yet run it.")
		}
	}
	if len(f.status.Runs)+len(f.status.Skips) == 0 {
		return proto.Errorf(proto.CodeConflict, "the trigger has no run, and will get none").
			WithHint("its run was pruned, or the job was deleted or placed elsewhere")
	}
	if exit != 0 {
		return quietExit(exit)
	}
	return nil
}

// failedProcess finds how a command ended in a run's summary: at its start, or in the line of a step that failed.
var failedProcess = regexp.MustCompile(`(?m)(?:^|: failed \()(?:exit status (\d+)|signal: ([\w /]*\w))`)

// exitStatusOf returns the status with which a shell, or timeout(1), would report a run.
func exitStatusOf(run *proto.Evidence) int {
	const timedOut, signalled, lastSignal = 124, 128, 64
	summary, _, _ := strings.Cut(run.Summary.Message, "\n\n")
	found := failedProcess.FindStringSubmatch(summary)
	switch outcome := run.Outcome(); {
	case outcome == proto.FireSucceeded:
		return 0
	case outcome == proto.FireTimedOut:
		return timedOut
	case outcome != proto.FireFailed || found == nil:
		return 1
	}
	for signal := syscall.Signal(1); found[2] != "" && signal <= lastSignal; signal++ {
		if signal.String() == found[2] {
			return signalled + int(signal)
		}
	}
	status, _ := strconv.ParseUint(found[1], 10, 8)
	return max(int(status), 1)
}
