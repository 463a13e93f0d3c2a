package jobfile

import (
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

// jobFile is a job that may leave open whether it is on, and whose action may name its workflow.
type jobFile struct {
	proto.JobDefinition
	Enabled *bool `json:"enabled"`
	Action  struct {
		proto.Action
		Workflow string `json:"workflow"`
	} `json:"action"`
}

const workflowField = "definition.action.workflow"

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

func (d *Document) decodeWorkflow() (err error) {
	if d.Workflow, err = decodeRequest[proto.WorkflowDefinition](d); err != nil {
		return err
	}
	return validate(d.Name, d.Workflow)
}

func (d *Document) decodeJob() error {
	file, err := decodeRequest[jobFile](d)
	if err != nil {
		return err
	}
	d.Job = &file.JobDefinition
	d.wish = wishOf(file.Enabled)
	d.Job.Enabled = d.wish == wishOn
	d.workflowName = strings.TrimSpace(file.Action.Workflow)
	d.Job.Action = file.Action.Action
	job := *d.Job
	if d.workflowName != "" {
		if !job.Action.WorkflowUID.IsZero() {
			return invalid(workflowField, "is not allowed beside workflow_uid")
		}
		// The rules ask only whether there is a workflow, so any UID will do.
		job.Action.WorkflowUID = proto.UID{1}
		d.spelling = map[string]string{workflowField + "_uid": workflowField}
	}
	return validate(d.Name, &job)
}

func validate[D proto.Definition](name string, definition *D) error {
	return (&proto.DefinitionRequest[D]{Name: name, Definition: definition}).Validate()
}
