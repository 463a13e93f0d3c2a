package fold

import (
	"bytes"
	"crypto/sha256"
	"hash"

	"github.com/katacron/katacron/proto"
)

// Digest sums up a project's folded state, leaving out the IDs and revisions
// that are each daemon's own. It reads the whole project.
func (v *View) Digest(project proto.Project) proto.ProjectDigest {
	uid := project.UID
	digest := proto.ProjectDigest{UID: uid, Name: project.Name, Runs: map[string]proto.Hash{}}
	state := sha256.New()
	add := func(h hash.Hash, record any) { h.Write(append(v.encode(record), '\n')) }

	// What a project requires can rest on runs that a replica is not sent.
	project.ID, project.Requires = 0, nil
	add(state, project)
	for job := range Definitions[proto.JobDefinition](v, uid) {
		job.ID, job.ProjectID, job.Revision = 0, 0, 0
		add(state, job)
	}
	for workflow := range Definitions[proto.WorkflowDefinition](v, uid) {
		workflow.ID, workflow.ProjectID, workflow.Revision = 0, 0, 0
		add(state, workflow)
	}
	for recurrence := range v.Recurrences(uid) {
		recurrence.ID, recurrence.ProjectID, recurrence.Revision = 0, 0, 0
		add(state, recurrence)
	}
	for issueUID := range v.Issues(uid, IssueQuery{Open: true, Closed: true, Deleted: true}) {
		issue, _ := v.Issue(uid, issueUID)
		issue.ID, issue.ProjectID, issue.Revision = 0, 0, 0
		add(state, issue)
		add(state, v.Comments(uid, issueUID))
		add(state, v.lastLease(uid, issueUID))
	}
	digest.State = proto.Hash(state.Sum(nil))

	// A run is its winning event and its creation time. The event's bytes start with its actor.
	actors := map[string]hash.Hash{}
	for run := range v.StoredRuns(uid) {
		actor, _, _ := bytes.Cut(bytes.TrimPrefix(run.Event.Data, []byte(`{"actor":`)), []byte(`,"created_at":"`))
		h := actors[string(actor)]
		if h == nil {
			h = sha256.New()
			actors[string(actor)] = h
		}
		h.Write(append(timeKey(run.CreatedAt), run.Event.Hash[:]...))
	}
	for actor, h := range actors {
		digest.Runs[decodeRow[string](v, runsTable, []byte(actor))] = proto.Hash(h.Sum(nil))
	}
	digest.Digest = sha256.Sum256(v.encode([]any{digest.State, digest.Runs}))
	return digest
}
