package console

import (
	"cmp"
	"iter"
	"slices"
	"strings"
	"time"

	"github.com/katacron/katacron/cron"
	"github.com/katacron/katacron/cron/schedule"
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/proto"
)

const (
	// healthRuns is how far back a job's latest outcome is looked for.
	healthRuns    = 50
	maxSearchText = 200
)

// entry is a job's line in the summary. It is never changed once made.
type entry struct {
	// alert is the cause of its monitor's alert. Only a page's own copy has it.
	alert                    proto.AlertCause
	UID                      proto.UID
	Name, Words              string
	Enabled, Native, Watched bool
	// Failure is its latest outcome, if that is one. Hold is why an enabled native job does not deliver.
	Failure *failure
	Hold    string

	order, search string
	parent        proto.UID
	schedule      *schedule.Schedule
	once          time.Time
}

type failure struct {
	UID           proto.UID
	At            time.Time
	Where, Reason string
}

func (f *failure) String() string { return f.Where + ": " + cmp.Or(f.Reason, "no message") }

func newEntry(v *fold.View, project proto.UID, job *proto.Job) *entry {
	d := &job.Definition
	e := &entry{
		UID: job.UID, Name: job.Name, Words: inWords(d.Trigger), Enabled: d.Enabled, Native: d.Native(), Watched: d.Monitor != nil,
		order: strings.ToLower(job.Name), parent: d.Parent(), once: d.Trigger.At,
	}
	e.search = strings.ToLower(strings.Join([]string{job.Name, job.UID.String(), e.Words, clip(maxSearchText, d.Action.Command)}, "\n"))
	anchor := job.CreatedAt
	if !e.Native {
		e.Failure = latestFailure(v, project, job)
	} else if e.Enabled {
		status, _ := cron.Status(v, project, job.UID) // the job is there
		if status.Progress != nil {
			anchor = status.Progress.Anchor
		}
		// On a spoke it is the hub's to deliver, and no fault.
		if len(status.Holds) > 0 && !slices.ContainsFunc(status.Holds, func(h proto.Hold) bool { return h.Reason == proto.HoldNotOwner }) {
			e.Hold = sentence(status.Holds[0].Message)
			if parent, ok := v.Issue(project, e.parent); ok {
				e.Hold = strings.ReplaceAll(e.Hold, e.parent.String(), parent.QualifiedID)
			}
		}
	}
	e.schedule, _ = d.Trigger.Schedule(anchor) // a broken one has no next run
	return e
}

// latestFailure looks at one round of executors where several run the job, so that a healthy one hides no other.
func latestFailure(v *fold.View, project proto.UID, job *proto.Job) *failure {
	var succeeded []string
	for run := range atMost(healthRuns, v.Runs(project, fold.RunQuery{Job: job.UID})) {
		switch who := run.Actor + "/" + run.ExecutorLabel; {
		case run.Status != proto.RunSucceeded && run.Status != proto.RunFailed:
		case slices.Contains(succeeded, who):
			return nil
		case run.Status == proto.RunFailed:
			return &failure{UID: run.UID, At: startOf(&run), Where: executorOf(&run), Reason: firstLine(run.Summary.Message)}
		case job.Definition.Placement() == proto.PlaceOne:
			return nil
		default:
			succeeded = append(succeeded, who)
		}
	}
	return nil
}

// State is one word for how the job is doing.
func (e *entry) State() string {
	switch {
	case !e.Enabled:
		return "paused"
	case e.Failure != nil:
		return "failing"
	case e.alert != "":
		return string(e.alert)
	case e.Hold != "":
		return "held"
	default:
		return "active"
	}
}

func (e *entry) alerted(cause proto.AlertCause) *entry {
	if cause == "" {
		return e
	}
	own := *e
	own.alert = cause
	return &own
}

// next returns the job's first occurrence after an instant, or zero if it will not fire.
func (e *entry) next(after time.Time) (at time.Time) {
	switch {
	case !e.Enabled || e.Hold != "":
	case e.schedule != nil:
		if next, ok := e.schedule.Next(after); ok {
			at = next
		}
	case e.once.After(after):
		at = e.once
	}
	return at
}

// outcome is a run, or a native job's delivery.
type outcome struct {
	Status string
	At     time.Time
}

// outcomes yields from the newest back. A native job's parent may have other
// children; each gives an outcome with no status, so that callers can bound their reading.
func (e *entry) outcomes(v *fold.View, project proto.UID) iter.Seq[outcome] {
	return func(yield func(outcome) bool) {
		if !e.Native {
			for run := range v.Runs(project, fold.RunQuery{Job: e.UID}) {
				if !yield(outcome{string(run.Status), startOf(&run)}) {
					return
				}
			}
			return
		}
		for child := range v.Issues(project, fold.IssueQuery{Open: true, Closed: true, Parent: e.parent}) {
			var o outcome
			if occurrence, ok := v.OccurrenceOf(project, child); ok && occurrence.JobUID == e.UID {
				o = outcome{"delivered", occurrence.ScheduledAt}
			}
			if !yield(o) {
				return
			}
		}
	}
}

func atMost[T any](n int, all iter.Seq[T]) iter.Seq[T] {
	return func(yield func(T) bool) {
		left := n
		for item := range all {
			if left--; !yield(item) || left == 0 {
				return
			}
		}
	}
}

func startOf(run *proto.Run) time.Time {
	if run.StartedAt.IsZero() {
		return run.CreatedAt
	}
	return run.StartedAt
}

func executorOf(run *proto.Run) string {
	if run.ExecutorLabel == "" {
		return run.Actor
	}
	return run.ExecutorLabel
}
