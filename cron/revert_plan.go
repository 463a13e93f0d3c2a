package cron

import (
	"bytes"
	"slices"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/textio"
	"github.com/katacron/katacron/proto"
)

// This file decides what a revert makes of each job and workflow. It writes nothing.

// reversion is one job or workflow as it is, as it was, and as the revert leaves it.
type reversion[D proto.Definition] struct {
	now  proto.Document[D]
	then fold.PastVersion[D]
	// existed says that it had been created by then, and selected that the revert applies to it.
	existed, selected bool
	// keepLive says that a job needs this workflow, whatever it was then.
	keepLive bool
}

func reversionsOf[D proto.Definition](v *fold.View, project proto.UID, to time.Time) (all []*reversion[D]) {
	for record := range fold.Definitions[D](v, project) {
		r := &reversion[D]{now: record.Document}
		r.then, r.existed = fold.DefinitionAsOf[D](v, project, record.UID, to)
		all = append(all, r)
	}
	return all
}

func (r *reversion[D]) wasLive() bool { return r.existed && !r.then.Deleted() }

// after returns the version that the revert leaves, or nil if it leaves a tombstone.
func (r *reversion[D]) after() *proto.Document[D] {
	switch {
	case !r.selected && !r.now.Deleted():
		return &r.now
	case r.selected && (r.wasLive() || r.keepLive):
		return &r.then.Document
	default:
		return nil
	}
}

// action returns what must be written, or "" if nothing.
func (r *reversion[D]) action() proto.RevertAction {
	switch after := r.after(); {
	case !r.selected, after == nil && r.now.Deleted():
		return ""
	case after == nil:
		return proto.RevertDeleted
	case r.now.Deleted():
		return proto.RevertRestored
	case bytes.Equal(contentOf(&r.now), contentOf(after)):
		return ""
	default:
		return proto.RevertUpdated
	}
}

func (r *reversion[D]) ref() proto.DefinitionRef {
	name := r.now.Name
	if after := r.after(); after != nil {
		name = after.Name
	}
	return proto.DefinitionRef{Kind: lifecycleOf[D]().noun, UID: r.now.UID, Name: name}
}

// contentOf returns what a revert takes from a version, as canonical JSON.
func contentOf[D proto.Definition](d *proto.Document[D]) jsontext.Value {
	// The version was read from JSON, so neither step fails.
	data, _ := proto.Encode(map[string]any{"name": d.Name, "definition": &d.Definition})
	data, _ = proto.Canonical(data)
	return data
}

type revertPlan struct {
	jobs      []*reversion[proto.JobDefinition]
	workflows []*reversion[proto.WorkflowDefinition]
	// users holds the jobs that use each workflow after the revert.
	users map[proto.UID][]*reversion[proto.JobDefinition]
}

func planRevert(v *fold.View, project proto.UID, req *proto.RevertRequest) (*revertPlan, error) {
	p := &revertPlan{
		jobs:      reversionsOf[proto.JobDefinition](v, project, req.To),
		workflows: reversionsOf[proto.WorkflowDefinition](v, project, req.To),
		users:     map[proto.UID][]*reversion[proto.JobDefinition]{},
	}
	if err := p.selectJobs(req.Jobs); err != nil {
		return nil, err
	}
	p.selectWorkflows(len(req.Jobs) == 0)
	if err := checkNames(p.jobs); err != nil {
		return nil, err
	}
	return p, checkNames(p.workflows)
}

func (p *revertPlan) selectJobs(patterns []string) error {
	for _, job := range p.jobs {
		job.selected = len(patterns) == 0
	}
	for _, pattern := range patterns {
		uid, _ := proto.ParseUID(pattern) // most patterns are no ULID
		found := false
		for _, job := range p.jobs {
			fitsThen := job.existed && textio.Matches(pattern, job.then.Name)
			if fitsThen || textio.Matches(pattern, job.now.Name) || uid == job.now.UID {
				job.selected, found = true, true
			}
		}
		if !found {
			return proto.Errorf(proto.CodeNotFound, "no job fits %.80q, by its name then or now", pattern).
				WithHint("`kata cron job list --include-deleted` shows the names")
		}
	}
	return nil
}

// selectWorkflows selects them all, or else those that the selected jobs need, and those that have come since and
// that only the selected jobs have kept in use.
func (p *revertPlan) selectWorkflows(all bool) {
	usedNow := map[proto.UID]bool{}
	for _, job := range p.jobs {
		if job.selected && !job.now.Deleted() {
			usedNow[job.now.Definition.Action.WorkflowUID] = true
		}
		if after := job.after(); after != nil {
			uid := after.Definition.Action.WorkflowUID
			p.users[uid] = append(p.users[uid], job)
		}
	}
	for _, workflow := range p.workflows {
		users := p.users[workflow.now.UID]
		needed := slices.ContainsFunc(users, func(job *reversion[proto.JobDefinition]) bool { return job.selected })
		leftOver := usedNow[workflow.now.UID] && len(users) == 0 && !workflow.wasLive()
		workflow.selected = all || needed || leftOver
		// Edits on two daemons can have left a live job with a deleted workflow. A revert makes no such pair anew.
		workflow.keepLive = slices.ContainsFunc(users, func(job *reversion[proto.JobDefinition]) bool {
			return !workflow.now.Deleted() || job.action() != ""
		})
	}
}

// checkNames refuses to give a name to a second live job or workflow, unless the two shared it then.
// Such a name would no longer do as an argument, and `kata apply` would refuse it.
func checkNames[D proto.Definition](all []*reversion[D]) error {
	named := map[string][]*reversion[D]{}
	for _, r := range all {
		if after := r.after(); after != nil {
			named[after.Name] = append(named[after.Name], r)
		}
	}
	for _, r := range all {
		after := r.after()
		if after == nil || !r.now.Deleted() && r.now.Name == after.Name {
			continue
		}
		for _, other := range named[after.Name] {
			if !other.selected && (!other.wasLive() || other.then.Name != after.Name) {
				noun := lifecycleOf[D]().noun
				err := proto.Errorf(proto.CodeCronConflict, "the %s %s has that name now", noun, other.now.UID).
					WithHint("rename or delete that %s first, or revert more jobs", noun)
				return cannotRevert(r.ref(), err)
			}
		}
	}
	return nil
}
