package jobfile

import (
	"bytes"
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/katacron/katacron/internal/jsondiff"
	"github.com/katacron/katacron/proto"
)

// Action is what becomes of a job or workflow.
type Action string

// The actions.
const (
	Created   Action = "created"
	Updated   Action = "updated"
	Unchanged Action = "unchanged"
	Deleted   Action = "deleted"
)

// Step is what one job or workflow needs.
type Step struct {
	Kind    Kind
	Name    string
	UID     proto.UID
	Action  Action
	Changes []proto.FieldChange
	// Expected is the version that the step was planned against, and none for a creation.
	Expected proto.UID
	// Document is nil for a deletion.
	Document *Document
}

// Plan makes one project match its documents. The stages are in the order in
// which they must be done; the steps of one stage do not depend on each other.
type Plan struct {
	Workflows, Jobs, PrunedJobs, PrunedWorkflows []*Step
}

// Stages returns the stages in order.
func (p *Plan) Stages() [][]*Step {
	return [][]*Step{p.Workflows, p.Jobs, p.PrunedJobs, p.PrunedWorkflows}
}

// Target is the project that a plan is for.
type Target struct {
	// Jobs and Workflows are its live records.
	Jobs      []proto.Job
	Workflows []proto.Workflow
	// Prune deletes those that no document names.
	Prune  bool
	NewUID func() proto.UID
}

// Plan matches documents to records by name. It fills in the workflow_uid of
// each job that names its workflow.
func (t Target) Plan(documents []*Document) (*Plan, error) {
	plan := &Plan{}
	jobs, workflows := newNameIndex(Job, t.Jobs), newNameIndex(Workflow, t.Workflows)
	for _, d := range documents {
		if d.Workflow != nil {
			step, _, err := workflows.match(d, *d.Workflow, t.NewUID)
			if err != nil {
				return nil, d.Blame(err)
			}
			plan.Workflows = append(plan.Workflows, step)
		}
	}
	usable := map[proto.UID]string{}
	for _, w := range t.Workflows {
		usable[w.UID] = w.Name
	}
	for _, step := range plan.Workflows {
		usable[step.UID] = step.Name
	}
	for _, d := range documents {
		if d.Job == nil {
			continue
		}
		if err := t.link(d, workflows, usable); err != nil {
			return nil, d.Blame(err)
		}
		step, current, err := jobs.match(d, *d.Job, t.NewUID)
		// The daemon would refuse this too, but only after earlier writes.
		if err == nil && current != nil && current.Definition.Native() {
			if parent := current.Definition.Parent(); d.Job.Parent() != parent {
				err = invalid("definition.issue",
					"%q is a native job bound to %s, which cannot change; use another name", d.Name, parent)
			}
		}
		if err != nil {
			return nil, d.Blame(err)
		}
		plan.Jobs = append(plan.Jobs, step)
	}
	if t.Prune {
		plan.PrunedJobs, plan.PrunedWorkflows = jobs.unclaimed(), workflows.unclaimed()
	}
	return plan, nil
}

// link checks that a job's workflow will be live once the plan is done.
func (t Target) link(d *Document, workflows *nameIndex[proto.WorkflowDefinition], usable map[proto.UID]string) error {
	const field = workflowField + "_uid"
	uid := &d.Job.Action.WorkflowUID
	if step := workflows.claimed[d.workflowName]; step != nil {
		*uid = step.UID
	} else if d.workflowName != "" {
		live, err := workflows.only(field, d.workflowName)
		if live == nil {
			missing := invalid(field, "neither the files nor the project has a workflow named %q", d.workflowName)
			return cmp.Or[error](err, missing)
		}
		*uid = live.UID
	}
	switch name, ok := usable[*uid]; {
	case uid.IsZero():
		return nil
	case !ok:
		return invalid(field, "%s is not a live workflow in this project", *uid).
			WithHint("write workflow: NAME to go by its name")
	case t.Prune && workflows.claimed[name] == nil:
		return invalid(field, "the workflow %q is not in the files, so pruning would delete it", name).
			WithHint("add it to the files, or leave out --prune")
	default:
		return nil
	}
}

// nameIndex holds, by name, the live records of one kind and the steps that documents have claimed.
type nameIndex[D proto.Definition] struct {
	kind    Kind
	live    map[string][]*proto.Record[D]
	claimed map[string]*Step
}

func newNameIndex[D proto.Definition](kind Kind, records []proto.Record[D]) *nameIndex[D] {
	s := &nameIndex[D]{kind: kind, live: map[string][]*proto.Record[D]{}, claimed: map[string]*Step{}}
	for i, record := range records {
		s.live[record.Name] = append(s.live[record.Name], &records[i])
	}
	return s
}

// only returns the one live record of a name, or nil if there is none.
func (s *nameIndex[D]) only(field, name string) (*proto.Record[D], error) {
	records := s.live[name]
	if len(records) < 2 {
		return cmp.Or(records...), nil
	}
	var uids []string
	for _, record := range records {
		uids = append(uids, record.UID.String())
	}
	return nil, invalid(field, "%d live %ss are named %q: %s", len(records), s.kind, name, strings.Join(uids, ", ")).
		WithHint("rename or delete all but one")
}

func (s *nameIndex[D]) match(d *Document, definition D, newUID func() proto.UID) (*Step, *proto.Record[D], error) {
	if earlier := s.claimed[d.Name]; earlier != nil {
		return nil, nil, invalid("name", "the %s %q is defined twice; the first is in %s",
			s.kind, d.Name, earlier.Document.Source)
	}
	current, err := s.only("name", d.Name)
	if err != nil {
		return nil, nil, err
	}
	step := &Step{Kind: s.kind, Name: d.Name, Action: Created, Document: d}
	s.claimed[d.Name] = step
	var before jsontext.Value
	if current == nil {
		step.UID = newUID()
	} else {
		step.UID = current.UID
		step.Expected = current.DefinitionEventUID
		step.Action = Updated
		before, err = canonical(current.Definition)
	}
	after, afterErr := canonical(definition)
	switch {
	case err != nil || afterErr != nil:
		return nil, nil, cmp.Or(err, afterErr)
	case bytes.Equal(before, after):
		step.Action = Unchanged
	case !d.Expected.IsZero() && d.Expected != step.Expected:
		const format = "expected_event_uid: no live %s named %q is at version %s"
		return nil, nil, proto.Errorf(proto.CodeCronConflict, format, s.kind, d.Name, d.Expected).
			WithHint("leave the field out to replace whichever version is current")
	default:
		step.Changes = jsondiff.Changes(before, after)
	}
	return step, current, nil
}

func (s *nameIndex[D]) unclaimed() []*Step {
	var steps []*Step
	for _, name := range slices.Sorted(maps.Keys(s.live)) {
		for _, record := range s.live[name] {
			if s.claimed[name] == nil {
				steps = append(steps, &Step{
					Kind:     s.kind,
					Name:     name,
					UID:      record.UID,
					Action:   Deleted,
					Expected: record.DefinitionEventUID,
				})
			}
		}
	}
	return steps
}

// LaterTwins finds the records that have the same name as an earlier one, and maps their UIDs to their versions.
func LaterTwins[D proto.Definition](records []proto.Record[D]) map[proto.UID]proto.UID {
	first, twins := map[string]int64{}, map[proto.UID]proto.UID{}
	for _, record := range records {
		first[record.Name] = min(record.ID, cmp.Or(first[record.Name], record.ID))
	}
	for _, record := range records {
		if record.ID != first[record.Name] {
			twins[record.UID] = record.DefinitionEventUID
		}
	}
	return twins
}
