package health

import (
	"fmt"
	"strings"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/dispatch"
	"github.com/katacron/katacron/proto"
)

// This file finds the runs that ended without succeeding.

// interruptions counts the runs since the last success that died or were cut short, and returns the latest.
// A run that somebody cancelled or released is no trouble, and is left out.
func (a *Assessment) interruptions(f *Finding) (n int64, last fold.Entry) {
	success := f.Status.Last(proto.HistorySucceeded).HistoryEntry
	count := func(entry proto.HistoryEntry, machine proto.Machine) {
		if a.wasEndedOnRequest(entry) {
			return
		}
		n++
		if entry.After(last.HistoryEntry) {
			last = fold.Entry{HistoryEntry: entry, Machine: machine}
		}
	}
	for _, status := range f.histories {
		// The latest is read from the status, which keeps it when the run is pruned.
		latest := status.Last(proto.HistoryInterrupted).HistoryEntry
		if !latest.After(success) {
			continue
		}
		count(latest, status.Machine)
		for entry := range a.view.NewestInterrupted(a.project.UID, a.job.UID, status.Machine) {
			if !entry.After(success) || n >= proto.MaxMonitorFailures {
				break
			}
			if entry.UID != latest.UID {
				count(entry, status.Machine)
			}
		}
	}
	return n, last
}

func (a *Assessment) wasEndedOnRequest(entry proto.HistoryEntry) bool {
	run, _ := a.view.Run(a.project.UID, entry.UID) // it may have been pruned
	if entry.Result != string(proto.FireCancelled) {
		return strings.HasPrefix(run.Summary.Message, proto.ReleasedLine)
	}
	_, asked := a.view.Signal(a.project.UID, (&proto.Signal{RunUID: entry.UID}).Identify())
	return asked || strings.HasPrefix(run.Summary.Message, proto.CancelledLine)
}

func (a *Assessment) failing(f *Finding) *Problem {
	interrupted, last := a.interruptions(f)
	f.unsuccessful = f.Status.Failures + interrupted
	if f.unsuccessful <= a.failuresAllowed() {
		return nil
	}
	if failure := f.Status.Last(proto.HistoryFailed); f.Status.Failures > 0 && failure.After(last.HistoryEntry) {
		last = failure
	}
	verb := outcomeVerbs[proto.FireOutcome(last.Result)]
	detail := "The last run " + verb
	switch {
	case f.unsuccessful == 1:
	case interrupted == 0:
		detail = fmt.Sprintf("The last %d runs failed, the latest", f.unsuccessful)
	default:
		detail = fmt.Sprintf("The last %d runs did not succeed, and the latest %s", f.unsuccessful, verb)
	}
	detail += fmt.Sprintf("%s at %s", a.on(last.Machine), stamp(last.EndedAt))
	run, _ := a.view.Run(a.project.UID, last.UID) // it may have been pruned
	if run.Summary.Message != "" {
		detail += ": " + strings.TrimSuffix(run.Summary.Headline(), ".")
	}
	problem := &Problem{
		State:   proto.HealthFailing,
		Detail:  fmt.Sprintf("%s (run %s).", detail, last.UID),
		Since:   last.EndedAt,
		WellAt:  f.Status.Last(proto.HistorySucceeded).EndedAt,
		Machine: last.Machine,
		Run:     last.UID,
	}
	switch reason, _, _ := strings.Cut(run.Summary.Message, "\n"); reason {
	case proto.LockLostLine, proto.RunnerStoppedLine, proto.RunnerLostLine:
		problem.CutShort, problem.MayGoOn = true, dispatch.IsGivenUp(&run)
	}
	// The hub calls a run unknown when its lock runs out, and the true outcome may still come.
	if last.Result == string(proto.FireUnknown) && f.unsuccessful == a.failuresAllowed()+1 {
		a.awaitReport(problem, last.StartedAt)
	}
	return problem
}
