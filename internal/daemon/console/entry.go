package console

import (
	"iter"
	"strings"
	"time"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/alert/health"
	"github.com/katacron/katacron/proto"
)

const maxSearchText = 200

// entry is what the summary holds about one job. Pages share it, so it is never changed once made.
type entry struct {
	UID         proto.UID
	Name, Words string
	Native      bool
	State       proto.HealthState
	// Trouble is the detail of a state that needs attention, and Since is when the problem began.
	Trouble string
	Since   time.Time

	sortKey, searchText string
	parent              proto.UID
	takesTurns          bool
	// recheckAt is when State could change through the passing of time alone, or zero if it cannot.
	recheckAt time.Time
}

func newEntry(job *proto.Job, assessed *health.Assessment) *entry {
	d := &job.Definition
	e := &entry{
		UID:        job.UID,
		Name:       job.Name,
		Words:      jobInWords(d),
		Native:     d.Native(),
		State:      assessed.State(),
		sortKey:    strings.ToLower(job.Name),
		parent:     d.Parent(),
		takesTurns: d.Placement() == proto.PlaceOne,
		recheckAt:  assessed.RecheckAt,
	}
	searched := []string{job.Name, job.UID.String(), e.Words, clip(maxSearchText, d.Action.Command)}
	e.searchText = strings.ToLower(strings.Join(searched, "\n"))
	if e.State.Troubled() {
		e.Trouble = assessed.Health(0).Detail
		e.Since = assessed.Worst().Problems[0].Since
	}
	return e
}

// outline returns what a page needs to tell when a job is due, which its entry in the summary does not say.
func (v *pageRequest) outline(view *fold.View, uid proto.UID) *health.Assessment {
	job, _ := fold.Definition[proto.JobDefinition](view, v.Project.UID, uid)
	return v.Health.Outline(view, v.Project, &job)
}

// outcome is a run, or a native job's delivery.
type outcome struct {
	Status string
	At     time.Time
}

// outcomes yields the job's outcomes, newest first. A native job's parent may have other children.
// Each of those yields an outcome with no status, so that callers can bound how much they read.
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

func machineOf(v *fold.View, project proto.UID, run *proto.Run) string {
	if m := v.Machines(project).Find(run.Machine()); m != nil {
		return m.Name
	}
	return run.Machine().Name()
}
