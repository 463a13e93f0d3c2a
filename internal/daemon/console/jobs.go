package console

import (
	"cmp"
	"slices"
	"strconv"
	"time"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/alert/health"
	"github.com/katacron/katacron/proto"
)

const (
	jobsPerPage  = 30
	stripLength  = 20
	maxWorkflows = 100
	// checking is shown in place of a state that has yet to be worked out.
	checking proto.HealthState = "checking"
)

// jobRow is a job as a list shows it.
type jobRow struct {
	proto.Job
	State proto.HealthState
	Words string
	Next  time.Time
	// Strip holds the latest outcomes, oldest first, and Tally counts them in words.
	Strip []outcome
	Tally string

	// outline can tell when the job is due, for as long as its view lasts.
	outline *health.Assessment
}

// newJobRow takes the job's state, which is empty if it is not known.
func newJobRow(v *fold.View, job *proto.Job, outline *health.Assessment, state proto.HealthState) jobRow {
	row := jobRow{Job: *job, State: cmp.Or(state, checking), Words: jobInWords(&job.Definition), outline: outline}
	if job.Deleted() {
		row.State = deleted
	}
	row.Next = outline.NextAfter(v.Now())
	return row
}

func (v *pageRequest) jobRows(view *fold.View, found *selection) (rows []jobRow) {
	for _, uid := range found.jobs {
		if job, ok := fold.Definition[proto.JobDefinition](view, v.Project.UID, uid); ok {
			rows = append(rows, newJobRow(view, &job, v.Health.Outline(view, v.Project, &job), found.states[uid]))
		}
	}
	return rows
}

func (row *jobRow) addStrip(v *fold.View, project proto.UID) {
	counts := map[string]int{}
	for o := range atMost(stripLength, outcomesOf(v, project, &row.Job)) {
		if o.Status != "" {
			row.Strip = append(row.Strip, o)
			counts[o.Status]++
		}
	}
	slices.Reverse(row.Strip)
	var parts []string
	for _, status := range bySeverity {
		if counts[status] > 0 {
			parts = append(parts, strconv.Itoa(counts[status])+" "+status)
		}
	}
	row.Tally = joinWithAnd(parts)
}

func liveWorkflows(v *fold.View, project proto.UID) (first []link, hasMore bool) {
	for workflow := range fold.Definitions[proto.WorkflowDefinition](v, project) {
		switch {
		case workflow.Deleted():
		case len(first) == maxWorkflows:
			return first, true
		default:
			first = append(first, link{workflow.Name, workflowLink(workflow.UID)})
		}
	}
	return first, false
}

func (v *pageRequest) jobs() error {
	found, err := v.selectJobs("jobs", jobsPerPage)
	if err != nil {
		return err
	}
	p := struct {
		Selection        selection
		Rows             []jobRow
		Workflows        []link
		HasMoreWorkflows bool
	}{Selection: found}
	if err := v.Store.View(func(view *fold.View) error {
		p.Rows = v.jobRows(view, &found)
		for i := range p.Rows {
			p.Rows[i].addStrip(view, v.Project.UID)
		}
		p.Workflows, p.HasMoreWorkflows = liveWorkflows(view, v.Project.UID)
		return nil
	}); err != nil {
		return err
	}
	return v.show("jobs", "Jobs", &p)
}
