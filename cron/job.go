package cron

import (
	"cmp"
	"time"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/proto"
)

// CheckJob checks a job's next version against the one before it, which is zero for a new job,
// and against the workflow and the issues that it names.
func CheckJob(
	v *fold.View, project proto.UID, before proto.JobDefinition, next *proto.Document[proto.JobDefinition],
) error {
	job := next.Definition
	switch {
	case before.Native() && !job.Native():
		return proto.Errorf(proto.CodeValidation,
			"definition.action: a native job cannot become an adapter job; delete it and create another")
	case before.Native() && job.Parent() != before.Parent():
		return proto.Errorf(proto.CodeValidation,
			"definition.issue.parent_uid: the job is bound to %s, and a binding cannot change; "+
				"create another job for %s", before.Parent(), job.Parent())
	case next.Deleted():
		return nil
	}
	if uid := job.Action.WorkflowUID; !uid.IsZero() {
		if workflow, ok := fold.Definition[proto.WorkflowDefinition](v, project, uid); !ok || workflow.Deleted() {
			return proto.Errorf(proto.CodeValidation,
				"definition.action.workflow_uid: %s is not a live workflow in this project", uid)
		}
	}
	// Only an issue that this version newly names must be live. Otherwise, deleting an issue would
	// block every later edit of the jobs that name it.
	newIssue := func(field string, uid, old proto.UID) error {
		if uid.IsZero() || uid == old {
			return nil
		}
		if issue, ok := v.IssueHead(project, uid); !ok || issue.Deleted() {
			return proto.Errorf(proto.CodeValidation, "%s: %s is not a live issue in this project", field, uid)
		}
		return nil
	}
	policy, old := cmp.Or(job.Issue, &proto.IssuePolicy{}), cmp.Or(before.Issue, &proto.IssuePolicy{})
	return cmp.Or(
		newIssue("definition.trigger.issue_uid", job.Trigger.IssueUID, before.Trigger.IssueUID),
		newIssue("definition.issue.uid", policy.UID, old.UID),
		newIssue("definition.issue.parent_uid", policy.ParentUID, old.ParentUID),
	)
}

// bind starts a native job's progress at the present, so nothing earlier is ever due.
func bind(tx *fold.Tx, at Target, parent proto.UID) error {
	anchor := tx.Now().Truncate(time.Second)
	progress := proto.Progress{Version: 1, Anchor: anchor, Through: anchor}
	return tx.Emit(fold.Draft{
		Project: at.Project, Issue: parent, Type: proto.IssueCheckpointed, Actor: at.Actor,
		Payload: &proto.Checkpoint{JobUID: at.UID, Progress: progress},
	})
}
