package console

import (
	"iter"
	"time"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/proto"
)

// outcome is a run, or a native job's delivery.
type outcome struct {
	Status string
	At     time.Time
	// UID is that of the run, or of the issue that was delivered.
	UID proto.UID
	// ListedAt is what a job's outcomes are ordered by. It is later than At for a run that was reported late.
	ListedAt time.Time
}

const delivered = "delivered"

// Link returns the address of the outcome's page, or "" for an occurrence that is yet to come.
func (o outcome) Link() string {
	switch {
	case o.UID.IsZero():
		return ""
	case o.Status == delivered:
		return issueLink(o.UID)
	default:
		return runLink(o.UID)
	}
}

// outcomesOf yields a job's outcomes, newest first. A native job's parent may have other children.
// Each of those yields an outcome with no status, so that callers can bound how much they read.
func outcomesOf(v *fold.View, project proto.UID, job *proto.Job) iter.Seq[outcome] {
	return func(yield func(outcome) bool) {
		if !job.Definition.Native() {
			for run := range v.RunOutcomes(project, job.UID) {
				if !yield(outcome{string(run.Status), run.StartedAt, run.UID, run.CreatedAt}) {
					return
				}
			}
			return
		}
		children := fold.IssueQuery{Open: true, Closed: true, Parent: job.Definition.Parent()}
		for child := range v.Issues(project, children) {
			var o outcome
			if occurrence, ok := v.OccurrenceOf(project, child); ok && occurrence.JobUID == job.UID {
				o = outcome{delivered, occurrence.ScheduledAt, child, occurrence.ScheduledAt}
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
			left--
			if !yield(item) || left == 0 {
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

// runRow is a run as a list shows it.
type runRow struct {
	proto.Run
	// Of is its job or, without one, its workflow.
	Of, On link
	Start  time.Time
	// Took is set if Timed. For a run that goes on, it is the time so far.
	Took  time.Duration
	Timed bool
}

func newRunRow(v *fold.View, project proto.UID, run proto.Run) runRow {
	row := runRow{Run: v.WithNames(project, run), On: machineLinkOf(v, project, run.Machine()), Start: startOf(&run)}
	row.Of = link{row.JobName, jobLink(run.JobUID)}
	if run.JobUID.IsZero() {
		row.Of = link{row.WorkflowName, workflowLink(run.WorkflowUID)}
	}
	switch {
	case run.Status == proto.RunRunning:
		row.Took, row.Timed = max(v.Now().Sub(row.Start), 0), true
	case !run.StartedAt.IsZero() && !run.EndedAt.IsZero():
		row.Took, row.Timed = run.EndedAt.Sub(run.StartedAt), true
	}
	return row
}

func runRows(v *fold.View, project proto.UID, runs iter.Seq[proto.Run]) (rows []runRow) {
	for run := range runs {
		rows = append(rows, newRunRow(v, project, run))
	}
	return rows
}

// Headline says in one line how the run went.
func (r runRow) Headline() string {
	if steps := r.Summary.StepOutcomes(); r.Status == proto.RunSucceeded && len(steps) > 1 {
		return "every step succeeded"
	}
	return r.Summary.Headline()
}
