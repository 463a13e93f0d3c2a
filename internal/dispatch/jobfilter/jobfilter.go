// Package jobfilter holds the rule for which jobs a runner takes. The runner applies it to its roster, and the
// project's owner to what the runner has said of itself.
package jobfilter

import (
	"slices"
	"strings"

	"github.com/katacron/katacron/internal/textio"
	"github.com/katacron/katacron/proto"
)

// Filter is the part of a runner's config that selects jobs.
type Filter struct {
	// Jobs holds names, patterns and ULIDs. Agents narrows them to the jobs of those agents. Without Jobs, it
	// takes all the jobs of those agents.
	Jobs, Agents []string
}

// Takes reports whether the runner takes a job. The workflow is the job's, or nil.
func (f Filter) Takes(job *proto.Job, workflow *proto.Workflow) bool {
	if len(f.Agents) == 0 {
		return Matches(f.Jobs, job)
	}
	agentTaken := UsesAgent(job, workflow) && slices.Contains(f.Agents, job.Definition.Agent())
	return agentTaken && (len(f.Jobs) == 0 || Matches(f.Jobs, job))
}

// Matches reports whether any of the names, patterns and ULIDs is the job's.
func Matches(patterns []string, job *proto.Job) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		return pattern == "*" || textio.Matches(pattern, job.Name) || strings.EqualFold(pattern, job.UID.String())
	})
}

// UsesAgent reports whether the job's action, or a step of its workflow, is a prompt.
func UsesAgent(job *proto.Job, workflow *proto.Workflow) bool {
	isPrompt := func(s proto.Step) bool { return s.Kind == proto.StepPrompt }
	return job.Definition.Action.Prompt != "" ||
		workflow != nil && slices.ContainsFunc(workflow.Definition.Steps, isPrompt)
}
