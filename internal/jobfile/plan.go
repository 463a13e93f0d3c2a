package jobfile

import (
	"bytes"
	"cmp"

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
	// PausesJob is set if the step pauses a job that was on.
	PausesJob bool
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
	// ManualPauses holds the ManualPause of each job in PausesToLookUp. They are kept, unless Resume is set.
	ManualPauses map[proto.UID]*Pause
	Resume       bool
}

// Plan matches documents to records by name. It fills in the workflow_uid of
// each job that names its workflow, and whether each job is to be on.
func (t Target) Plan(documents []*Document) (*Plan, error) {
	plan := &Plan{}
	jobs, workflows := newNameIndex(Job, t.Jobs), newNameIndex(Workflow, t.Workflows)
	for _, d := range documents {
		if d.Workflow != nil {
			step, err := t.planWorkflow(d, workflows)
			if err != nil {
				return nil, d.Blame(err)
			}
			plan.Workflows = append(plan.Workflows, step)
		}
	}
	for _, d := range documents {
		if d.Job != nil {
			step, err := t.planJob(d, jobs, workflows)
			if err != nil {
				return nil, d.Blame(err)
			}
			plan.Jobs = append(plan.Jobs, step)
		}
	}
	if t.Prune {
		plan.PrunedJobs, plan.PrunedWorkflows = jobs.unclaimed(), workflows.unclaimed()
	}
	return plan, nil
}

type (
	jobIndex      = nameIndex[proto.JobDefinition]
	workflowIndex = nameIndex[proto.WorkflowDefinition]
)

func stepForDeleted(d *Document) *Step {
	return &Step{Kind: d.Kind(), Name: d.Name, UID: d.uid, Action: Unchanged, Document: d}
}

func (t Target) planWorkflow(d *Document, workflows *workflowIndex) (*Step, error) {
	if d.Deleted {
		return stepForDeleted(d), nil
	}
	step, current, err := workflows.claim(d, t.NewUID)
	if err != nil {
		return nil, err
	}
	return step, compare(step, current, *d.Workflow)
}

func (t Target) planJob(d *Document, jobs *jobIndex, workflows *workflowIndex) (*Step, error) {
	if d.Deleted {
		return stepForDeleted(d), nil
	}
	if err := t.link(d, workflows); err != nil {
		return nil, err
	}
	step, current, err := jobs.claim(d, t.NewUID)
	if err != nil {
		return nil, err
	}
	// The daemon would refuse this too, but only after earlier writes.
	if current != nil && current.Definition.Native() && d.Job.Parent() != current.Definition.Parent() {
		return nil, invalid("definition.issue", "%q is a native job bound to %s, which cannot change; use another name",
			d.Name, current.Definition.Parent())
	}
	if d.wish != 0 {
		step.Pause = t.pauseAfter(d.wish, current)
		d.Job.Enabled = step.Pause == nil
	}
	step.PausesJob = current != nil && current.Definition.Enabled && !d.Job.Enabled
	return step, compare(step, current, *d.Job)
}

// link checks that a job's workflow will be live once the plan is done.
func (t Target) link(d *Document, workflows *workflowIndex) error {
	const field = workflowField + "_uid"
	uid := &d.Job.Action.WorkflowUID
	if d.workflowName != "" {
		live, err := workflows.only(field, d.workflowName)
		switch step := workflows.claimedNames[d.workflowName]; {
		case err != nil:
			return err
		case step != nil:
			*uid = step.UID
		case live != nil:
			*uid = live.UID
		default:
			return invalid(field, "neither the files nor the project has a workflow named %q", d.workflowName)
		}
	} else if step := workflows.printedAs[*uid]; step != nil {
		*uid = step.UID
	}
	switch live := workflows.liveUIDs[*uid]; {
	case uid.IsZero(), workflows.claimed[*uid] != nil:
		return nil
	case live == nil:
		return invalid(field, "%s is not a live workflow in this project", *uid).
			WithHint("write workflow: NAME to go by its name")
	case t.Prune:
		return invalid(field, "the workflow %q is not in the files, so pruning would delete it", live.Name).
			WithHint("add it to the files, or leave out --prune")
	default:
		return nil
	}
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
