package console

import (
	"iter"
	"strings"
	"time"

	"github.com/katacron/katacron/internal/alert/health"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/proto"
)

const maxSearchText = 200

// entry is a job's line in the summary. It is never changed once made.
type entry struct {
	UID         proto.UID
	Name, Words string
	Native      bool
	State       proto.HealthState
	// Trouble is the detail of a state that needs attention, and Since is when that showed.
	Trouble string
	Since   time.Time

	order, search string
	parent        proto.UID
	// recheckAt is when State could change with no event, or zero.
	recheckAt time.Time
}

func newEntry(job *proto.Job, assessed *health.Assessment) *entry {
	d := &job.Definition
	e := &entry{
		UID:       job.UID,
		Name:      job.Name,
		Words:     inWords(d.Trigger),
		Native:    d.Native(),
		State:     assessed.State(),
		order:     strings.ToLower(job.Name),
		parent:    d.Parent(),
		recheckAt: assessed.RecheckAt,
	}
	searched := []string{job.Name, job.UID.String(), e.Words, clip(maxSearchText, d.Action.Command)}
	e.search = strings.ToLower(strings.Join(searched, "\n"))
	if e.State.Troubled() {
		e.Trouble = assessed.Health(0).Detail
		e.Since = assessed.Worst().Problems[0].Since
	}
	return e
}

// assess returns the health of a job as it is now, for a page that shows more than its line in the summary.
func (v *visit) assess(view *fold.View, uid proto.UID) *health.Assessment {
	job, _ := fold.Definition[proto.JobDefinition](view, v.Project.UID, uid)
	return v.Alerts.Rule.Assess(view, v.Project, &job)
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
