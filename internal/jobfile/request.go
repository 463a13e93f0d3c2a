package jobfile

import (
	"cmp"
	"slices"
	"strings"

	"github.com/katacron/katacron/proto"
)

// request is proto.DefinitionRequest, open to a definition with more fields.
type request[D any] struct {
	Name             string    `json:"name"`
	Definition       D         `json:"definition"`
	Actor            string    `json:"actor"`
	ExpectedEventUID proto.UID `json:"expected_event_uid"`
}

// jobFile is a job that may leave open whether it is on, and that may name its workflow and its upstream jobs.
type jobFile struct {
	Version *int  `json:"version"`
	Enabled *bool `json:"enabled"`
	Trigger struct {
		proto.Trigger
		After *struct {
			Jobs []string `json:"jobs"`
			proto.After
		} `json:"after"`
	} `json:"trigger"`
	Action struct {
		proto.Action
		Workflow string `json:"workflow"`
	} `json:"action"`
	proto.JobDefinition
}

type workflowFile struct {
	Version *int `json:"version"`
	proto.WorkflowDefinition
}

// The fields that hold names, and those that hold the UIDs which they stand for.
const (
	workflowField    = "definition.action.workflow"
	workflowUIDField = "definition.action.workflow_uid"
	upstreamField    = "definition.trigger.after.jobs"
	upstreamUIDField = "definition.trigger.after.job_uids"
)

func decodeRequest[D any](d *Document) (*D, error) {
	if d.isRecord {
		return decodeRecord[D](d)
	}
	var r request[D]
	if err := proto.Decode(d.text, &r); err != nil {
		return nil, err
	}
	d.Name = strings.TrimSpace(r.Name)
	d.Actor = r.Actor
	d.Expected = r.ExpectedEventUID
	if d.Actor == "" {
		return &r.Definition, nil
	}
	return &r.Definition, proto.CheckCaller("actor", d.Actor)
}

func (d *Document) decodeWorkflow() error {
	file, err := decodeRequest[workflowFile](d)
	if err != nil {
		return err
	}
	d.Workflow = &file.WorkflowDefinition
	d.Workflow.Version = *cmp.Or(file.Version, new(defaultVersion))
	fillWorkflow(d.Workflow)
	return nil
}

func (d *Document) decodeJob() error {
	file, err := decodeRequest[jobFile](d)
	if err != nil {
		return err
	}
	d.Job = &file.JobDefinition
	d.Job.Version = *cmp.Or(file.Version, new(defaultVersion))
	d.wish = wishOf(file.Enabled)
	d.Job.Enabled = d.wish == wishOn
	d.Job.Trigger, d.Job.Action = file.Trigger.Trigger, file.Action.Action
	d.spelling = map[string]string{}
	if after := file.Trigger.After; after != nil {
		d.Job.Trigger.After = &after.After
		if err := d.nameUpstream(after.Jobs); err != nil {
			return err
		}
	}
	if err := d.nameWorkflow(file.Action.Workflow); err != nil {
		return err
	}
	fillJob(d.Job)
	if d.Job.Trigger.Kind == "" {
		return invalid("definition.trigger", "needs one of cron, interval_seconds, at and after, or a kind").
			WithHint("a job that is due only when it is triggered has trigger: {kind: manual}")
	}
	return nil
}

// The rules on a definition's shape ask only that its UIDs be there and differ. So nameWorkflow and nameUpstream put
// in made-up ones, until the names are looked up.

func (d *Document) nameWorkflow(name string) error {
	d.workflowName = strings.TrimSpace(name)
	if d.workflowName == "" {
		return nil
	}
	if !d.Job.Action.WorkflowUID.IsZero() {
		return invalid(workflowField, "is not allowed beside workflow_uid")
	}
	d.spelling[workflowUIDField] = workflowField
	d.Job.Action.WorkflowUID = proto.UID{1}
	return nil
}

func (d *Document) nameUpstream(names []string) error {
	after := d.Job.Trigger.After
	switch {
	case len(after.JobUIDs) > 0 && len(names) > 0:
		return invalid(upstreamField, "is not allowed beside job_uids")
	case len(after.JobUIDs) > 0:
		return nil
	case len(names) > proto.MaxUpstreamJobs:
		return invalid(upstreamField, "names %d jobs; the limit is %d", len(names), proto.MaxUpstreamJobs)
	}
	d.spelling[upstreamUIDField] = upstreamField
	for i, name := range names {
		name = strings.TrimSpace(name)
		if name == "" {
			return invalid(upstreamField, "has an empty name")
		}
		if slices.Contains(d.upstreamNames, name) {
			return invalid(upstreamField, "names the job %q twice", name)
		}
		d.upstreamNames = append(d.upstreamNames, name)
		after.JobUIDs = append(after.JobUIDs, proto.UID{1, byte(i)})
	}
	return nil
}

func validate[D proto.Definition](name string, definition *D) error {
	return (&proto.DefinitionRequest[D]{Name: name, Definition: definition}).Validate()
}
