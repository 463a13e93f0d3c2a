package jobfile

import (
	"bytes"
	"cmp"
	"slices"
	"time"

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
	// Pause is set if a file's job is paused once the step is done.
	Pause *Pause
	// PausesJob is set if the step pauses a job that was on, or changes when its pause ends.
	PausesJob bool

	// stage orders the steps in one list of a plan.
	stage int
}

// Plan makes one project match its documents.
type Plan struct {
	Workflows, Jobs, PrunedJobs, PrunedWorkflows []*Step
}

// Writes returns the stages for the documents, in the order in which they must be done. The steps of one stage do not
// depend on each other.
func (p *Plan) Writes() [][]*Step { return slices.Concat(inStages(p.Workflows), inStages(p.Jobs)) }

// Deletions returns the stages that follow the writes.
func (p *Plan) Deletions() [][]*Step {
	return slices.Concat(inStages(p.PrunedJobs), inStages(p.PrunedWorkflows))
}

// Stages returns the writes, and then the deletions.
func (p *Plan) Stages() [][]*Step { return slices.Concat(p.Writes(), p.Deletions()) }

// Target is the project that a plan is for.
type Target struct {
	// Jobs and Workflows are its live records.
	Jobs      []proto.Job
	Workflows []proto.Workflow
	// Prune deletes those that no document names.
	Prune  bool
	NewUID func() proto.UID
	// ManualPauses holds the ManualPause of each job in PausesToLookUp. They are kept, unless Resume is set.
	ManualPauses map[proto.UID]*Pause
	Resume       bool
	// Now is the daemon's time. It matters only to a document that has a TimedPause.
	Now time.Time
}

// Plan matches documents to records by name. It fills in the UIDs of the workflows
// and upstream jobs that go by name, and whether each job is to be on.
func (t Target) Plan(documents []*Document) (*Plan, error) {
	plan, c := &Plan{}, NewCatalog(t.Jobs, t.Workflows)
	// Every document gets its UID first, since a job may name one that is defined further on.
	for _, d := range documents {
		step, err := t.claim(d, c)
		switch {
		case err != nil:
			return nil, d.Blame(err)
		case step.Kind == Job:
			plan.Jobs = append(plan.Jobs, step)
		default:
			plan.Workflows = append(plan.Workflows, step)
		}
	}
	for _, step := range slices.Concat(plan.Workflows, plan.Jobs) {
		if err := t.decide(step, c); err != nil {
			return nil, step.Document.Blame(err)
		}
	}
	if t.Prune {
		plan.PrunedJobs, plan.PrunedWorkflows = c.jobs.unclaimed(), c.workflows.unclaimed()
	}
	var jobs []proto.UID
	for _, step := range plan.Jobs {
		jobs = append(jobs, step.UID)
	}
	for _, job := range t.Jobs {
		jobs = append(jobs, job.UID)
	}
	if err := cmp.Or(c.order(plan), c.checkUpstreamHasRuns(jobs)); err != nil {
		return nil, err
	}
	return plan, nil
}

func (t Target) claim(d *Document, c Catalog) (*Step, error) {
	switch {
	case d.Deleted:
		return &Step{Kind: d.Kind(), Name: d.Name, UID: d.uid, Action: Unchanged, Document: d}, nil
	case d.Job != nil:
		return c.jobs.claim(d, t.NewUID)
	default:
		return c.workflows.claim(d, t.NewUID)
	}
}

// decide sets what a step does.
func (t Target) decide(step *Step, c Catalog) error {
	d := step.Document
	if d.Deleted {
		return nil
	}
	if d.Workflow != nil {
		return compare(step, c.workflows.liveUIDs[step.UID], *d.Workflow)
	}
	if err := c.link(d); err != nil {
		return err
	}
	current := c.jobs.liveUIDs[step.UID]
	// The daemon would refuse this too, but only after earlier writes.
	if current != nil && current.Definition.Native() && d.Job.Parent() != current.Definition.Parent() {
		return invalid("definition.issue", "%q is a native job bound to %s, which cannot change; use another name",
			d.Name, current.Definition.Parent())
	}
	t.decidePause(step, current)
	if err := compare(step, current, *d.Job); err != nil {
		return err
	}
	return c.checkLinks(step, t.Prune)
}

// compare sets the action and the changes of a step. current is nil if the project has no such record.
func compare[D proto.Definition](step *Step, current *proto.Record[D], definition D) (err error) {
	var before jsontext.Value
	step.Action = Created
	if current != nil {
		step.Action = Updated
		before, err = canonical(current.Definition)
	}
	after, afterErr := canonical(definition)
	switch d := step.Document; {
	case err != nil || afterErr != nil:
		return cmp.Or(err, afterErr)
	case bytes.Equal(before, after):
		step.Action = Unchanged
	case !d.Expected.IsZero() && d.Expected != step.Expected:
		const format = "expected_event_uid: no live %s named %q is at version %s"
		return proto.Errorf(proto.CodeCronConflict, format, step.Kind, d.Name, d.Expected).
			WithHint("leave the field out to replace whichever version is current")
	default:
		step.Changes = jsondiff.Changes(before, after)
	}
	return nil
}
