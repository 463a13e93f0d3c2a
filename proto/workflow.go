package proto

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/go-json-experiment/json/jsontext"
)

// WorkflowDefinition is a list of steps, each of which may wait for earlier ones.
type WorkflowDefinition struct {
	Version int            `json:"version"`
	About   string         `json:"about,omitzero"`
	Input   jsontext.Value `json:"input,omitzero"`
	Steps   []Step         `json:"steps"`
	Options jsontext.Value `json:"options,omitzero"`
}

// StepKind says what a step runs.
type StepKind string

// The kinds of step.
const (
	StepCommand StepKind = "command"
	StepPrompt  StepKind = "prompt"
)

// Step is one command or prompt of a workflow.
type Step struct {
	Key     string         `json:"key"`
	Kind    StepKind       `json:"kind" enum:"command,prompt"`
	Command string         `json:"command,omitzero"`
	Prompt  string         `json:"prompt,omitzero"`
	After   []string       `json:"after,omitempty"`
	Retries int64          `json:"retries,omitzero"`
	Options jsontext.Value `json:"options,omitzero"`

	// RetryDelaySeconds and RetryBackoff are as in a RetryPolicy. They need FeatureFleet.
	RetryDelaySeconds int64 `json:"retry_delay_seconds,omitzero"`
	RetryBackoff      int64 `json:"retry_backoff,omitzero"`
}

// needsFleet reports whether a peer without FeatureFleet would refuse the workflow. Such a peer applies the
// key rules of options to the input too.
func (d WorkflowDefinition) needsFleet() bool {
	stepNeedsIt := func(s Step) bool { return !isASCII(s.Key) || s.RetryDelaySeconds != 0 || s.RetryBackoff != 0 }
	return slices.ContainsFunc(d.Steps, stepNeedsIt) || checkOpaque("input", d.Input, localOnlyKeys) != nil
}

// Validate checks every rule of a workflow.
func (d WorkflowDefinition) Validate() error {
	if err := cmp.Or(
		checkVersion("definition.version", d.Version),
		checkOpaque("definition.input", d.Input, nil),
		checkOptions("definition.options", d.Options),
		checkEncodedSize("definition", d, MaxDefinitionBytes),
	); err != nil {
		return err
	}
	if len(d.Steps) == 0 {
		return invalid("definition.steps", "needs at least one step")
	}
	earlier := make(map[string]bool, len(d.Steps))
	for i, step := range d.Steps {
		if err := step.validate(fmt.Sprintf("definition.steps[%d].", i), earlier); err != nil {
			return err
		}
		earlier[step.Key] = true
	}
	return nil
}

func (s Step) validate(path string, earlier map[string]bool) error {
	if earlier[s.Key] {
		return invalid(path+"key", "%s is the key of an earlier step; each must be unique", quote(s.Key))
	}
	for _, key := range s.After {
		if !earlier[key] {
			return invalid(path+"after", "%s is not the key of an earlier step", quote(key))
		}
	}
	work, other := s.Command, refused(path+"prompt", s.Prompt != "", "on a command step")
	if s.Kind == StepPrompt {
		work, other = s.Prompt, refused(path+"command", s.Command != "", "on a prompt step")
	}
	return cmp.Or(
		checkPortable(path+"key", s.Key),
		oneOf(path+"kind", s.Kind, StepCommand, StepPrompt),
		other,
		checkNotBlank(path+string(s.Kind), work),
		s.RetryPolicy().validate(path),
		checkOptions(path+"options", s.Options),
	)
}
