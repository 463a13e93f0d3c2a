package console

import (
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/alert/health"
	"github.com/katacron/katacron/proto"
)

const (
	jobsPerPage  = 30
	stripLength  = 20
	maxWorkflows = 100
	maxTerms     = 8
)

// selection is one page of the jobs that a search finds.
type selection struct {
	Page, Query             string
	State                   proto.HealthState
	All, Found, First, Last int
	Previous, Next          string
	entries                 []*entry
}

// States lists what a search can be narrowed to.
func (selection) States() []proto.HealthState { return proto.HealthStates() }

func (v *pageRequest) selectJobs(page string, size int) (selection, error) {
	all, err := v.summary.jobs(v.Project.UID)
	s := selection{Page: page, Query: v.query("q"), State: proto.HealthState(v.query("state")), All: len(all)}
	terms := slices.Collect(atMost(maxTerms, strings.FieldsSeq(strings.ToLower(s.Query))))
	for _, e := range all {
		lacks := func(term string) bool { return !strings.Contains(e.searchText, term) }
		if (s.State == "" || s.State == e.State) && !slices.ContainsFunc(terms, lacks) {
			s.entries = append(s.entries, e)
		}
	}
	s.Found = len(s.entries)
	number, _ := strconv.Atoi(v.query("page")) // anything but a number means the first page
	number = max(1, min(number, (s.Found+size-1)/size))
	s.First, s.Last = (number-1)*size+1, min(number*size, s.Found)
	s.entries = s.entries[s.First-1 : s.Last]
	if number > 1 {
		s.Previous = v.link("page", strconv.Itoa(number-1))
	}
	if s.Last < s.Found {
		s.Next = v.link("page", strconv.Itoa(number+1))
	}
	return s, err
}

type jobRow struct {
	*entry
	Next time.Time
	// Strip holds the latest outcomes, oldest first, and Tally counts them in words.
	Strip []outcome
	Tally string
}

func rowOf(v *fold.View, project proto.UID, e *entry, assessed *health.Assessment) jobRow {
	row, counts := jobRow{entry: e, Next: assessed.NextAfter(v.Now())}, map[string]int{}
	for o := range atMost(stripLength, e.outcomes(v, project)) {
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
	return row
}

func (v *pageRequest) jobs() error {
	found, err := v.selectJobs("jobs", jobsPerPage)
	if err != nil {
		return err
	}
	p := struct {
		Selection selection
		Rows      []jobRow
		Workflows []proto.Workflow
		CanWrite  bool
	}{Selection: found, CanWrite: v.CanWrite}
	if err := v.Store.View(func(view *fold.View) error {
		for _, e := range found.entries {
			p.Rows = append(p.Rows, rowOf(view, v.Project.UID, e, v.outline(view, e.UID)))
		}
		for workflow := range atMost(maxWorkflows, fold.Definitions[proto.WorkflowDefinition](view, v.Project.UID)) {
			if !workflow.Deleted() {
				p.Workflows = append(p.Workflows, workflow)
			}
		}
		return nil
	}); err != nil {
		return err
	}
	return v.show("jobs", "Jobs", &p)
}
