package jobfile

import (
	"cmp"
	"fmt"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/katacron/katacron/cron/schedule"
	"github.com/katacron/katacron/proto"
)

// A file may leave out the fields that a daemon requires but that have an obvious value. Only a field whose absence
// a daemon refuses has a default here, so a complete request means the same in a file as it does to the API.

const (
	defaultVersion = 1
	defaultKind    = "job"
	defaultOverlap = proto.OverlapForbid
)

// defaultPlacement is external for a job that expects pings and has no work of its own, and "" for any other.
func defaultPlacement(d *proto.JobDefinition) proto.Placement {
	if d.Period() != 0 && hasNoWork(d) {
		return proto.PlaceExternal
	}
	return ""
}

// FillPlacement gives a job that names no placement the one that its other fields call for.
func FillPlacement(d *proto.JobDefinition) {
	d.Runner.Placement = cmp.Or(d.Runner.Placement, defaultPlacement(d))
}

func hasNoWork(d *proto.JobDefinition) bool {
	return d.Action == proto.Action{Kind: proto.ActionExecute}
}

// defaultTriggerKind returns the kind that a job's fields call for, or "" if they leave it open.
func defaultTriggerKind(d *proto.JobDefinition) proto.TriggerKind {
	switch t := d.Trigger; {
	case t.Cron != "":
		return proto.TriggerCron
	case t.IntervalSeconds != 0:
		return proto.TriggerInterval
	case !t.At.IsZero():
		return proto.TriggerOnce
	case t.After != nil:
		return proto.TriggerAfter
	case d.Runner.Placement == proto.PlaceExternal && t.IssueUID.IsZero():
		return proto.TriggerManual
	default:
		return ""
	}
}

func defaultActionKind(a proto.Action) proto.ActionKind {
	if a.Recipient != "" {
		return proto.ActionNotify
	}
	return proto.ActionExecute
}

// DefaultCatchup runs a one-shot however late it is, since no later occurrence makes up for it.
func DefaultCatchup(d *proto.JobDefinition) schedule.Catchup {
	if d.Trigger.Kind == proto.TriggerOnce && d.GraceSeconds == nil {
		return schedule.CatchupLatest
	}
	return schedule.CatchupSkip
}

func defaultStepKind(s proto.Step) proto.StepKind {
	if s.Prompt != "" {
		return proto.StepPrompt
	}
	return proto.StepCommand
}

// NewJob returns an enabled job with the defaults, for flags and tools to say when it is due and what it does.
func NewJob() *proto.JobDefinition {
	d := &proto.JobDefinition{Version: defaultVersion, Enabled: true, Trigger: proto.Trigger{Kind: proto.TriggerManual}}
	fillJob(d)
	return d
}

// fillJob leaves out the version, since only the decoder can tell a missing one from a wrong 0.
func fillJob(d *proto.JobDefinition) {
	d.Kind = cmp.Or(d.Kind, defaultKind)
	d.Action.Kind = cmp.Or(d.Action.Kind, defaultActionKind(d.Action))
	FillPlacement(d)
	d.Trigger.Kind = cmp.Or(d.Trigger.Kind, defaultTriggerKind(d))
	d.Overlap = cmp.Or(d.Overlap, defaultOverlap)
	d.Catchup = cmp.Or(d.Catchup, DefaultCatchup(d))
	if d.Issue == nil && d.Action.Kind == proto.ActionExecute {
		d.Issue = &proto.IssuePolicy{Kind: proto.IssueOnFailure}
	}
}

func fillWorkflow(d *proto.WorkflowDefinition) {
	for i, step := range d.Steps {
		d.Steps[i].Kind = cmp.Or(step.Kind, defaultStepKind(step))
	}
}

// fieldSet holds true for some fields of a request.
type fieldSet map[jsontext.Pointer]bool

// defaultsInJob returns the fields that reading would fill in just as they are.
func defaultsInJob(d *proto.JobDefinition) fieldSet {
	return fieldSet{
		"/definition/version":          d.Version == defaultVersion,
		"/definition/kind":             d.Kind == defaultKind,
		"/definition/trigger/kind":     d.Trigger.Kind == defaultTriggerKind(d),
		"/definition/action/kind":      d.Action.Kind == defaultActionKind(d.Action),
		"/definition/issue/kind":       d.Issue != nil && d.Issue.Kind == proto.IssueOnFailure,
		"/definition/overlap":          d.Overlap == defaultOverlap,
		"/definition/catchup":          d.Catchup == DefaultCatchup(d),
		"/definition/runner/placement": d.Runner.Placement == defaultPlacement(d),
	}
}

func defaultsInWorkflow(d *proto.WorkflowDefinition) fieldSet {
	fields := fieldSet{"/definition/version": d.Version == defaultVersion}
	for i, step := range d.Steps {
		fields[jsontext.Pointer(fmt.Sprintf("/definition/steps/%d/kind", i))] = step.Kind == defaultStepKind(step)
	}
	return fields
}
