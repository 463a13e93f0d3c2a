package runner

import (
	"bytes"
	"context"
	"crypto/sha256"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/katacron/katacron/internal/dispatch/ledger"
	"github.com/katacron/katacron/internal/jsondiff"
	"github.com/katacron/katacron/proto"
)

// approval is the version of a job that an operator has seen.
type approval struct {
	Document jsontext.Value `json:"document"`
}

// covers reports whether a job's document is the approved one. Both are canonical, so their bytes are compared.
func (a approval) covers(document jsontext.Value) bool { return bytes.Equal(a.Document, document) }

// approvalDocument returns everything that says what the job does. It always shows the job as enabled, because
// pausing and resuming need no approval.
func (d *assignedJob) approvalDocument() jsontext.Value {
	var all struct {
		Name       string                    `json:"name"`
		Definition proto.JobDefinition       `json:"definition"`
		Workflow   *proto.WorkflowDefinition `json:"workflow,omitzero"`
	}
	all.Name = d.Job.Name
	all.Definition = d.Job.Definition
	all.Definition.Enabled, all.Definition.PausedUntil = true, time.Time{}
	if d.Workflow != nil {
		all.Workflow = &d.Workflow.Definition
	}
	// Neither call can fail, since the definitions were read from JSON.
	data, _ := proto.Encode(&all)
	data, _ = proto.Canonical(data)
	return data
}

func (r *Runner) lastApproved(d *assignedJob) (last approval) {
	// If the state cannot be read, nothing is approved.
	_ = r.view(func(b ledger.Ledger) { last, _ = approvalsTable.Get(b.Tx, d.Job.UID[:]) })
	return last
}

func (r *Runner) approved(d *assignedJob) bool {
	return !r.config().RequireApproval || r.lastApproved(d).covers(d.approvalDocument())
}

// ApproveRequest shows how a job differs from its approved version or, with that answer's Fingerprint, approves it.
type ApproveRequest struct {
	Job         string     `json:"job"`
	Fingerprint proto.Hash `json:"fingerprint,omitzero"`
}

// Approval says whether a job's present version is approved, and how it differs from the last one that was.
type Approval struct {
	Project     string              `json:"project"`
	Name        string              `json:"name"`
	JobUID      proto.UID           `json:"job_uid"`
	Changes     []proto.FieldChange `json:"changes"`
	Fingerprint proto.Hash          `json:"fingerprint"`
	Approved    bool                `json:"approved"`
}

// Approve approves only the version that was shown.
func (r *Runner) Approve(ctx context.Context, req ApproveRequest) (Approval, error) {
	if err := r.readAllRosters(ctx); err != nil {
		return Approval{}, err
	}
	found, err := r.findJobs(req.Job)
	if err == nil && len(found) > 1 {
		err = invalid("%d jobs are named %q; use a ULID", len(found), req.Job)
	}
	if err != nil {
		return Approval{}, err
	}
	t, d := found[0].task, found[0].job
	document, last := d.approvalDocument(), r.lastApproved(d)
	a := Approval{
		Project:     d.ProjectName,
		Name:        d.Job.Name,
		JobUID:      d.Job.UID,
		Changes:     jsondiff.Changes(last.Document, document),
		Fingerprint: sha256.Sum256(document),
		Approved:    last.covers(document),
	}
	switch req.Fingerprint {
	case proto.Hash{}:
		return a, nil
	case a.Fingerprint:
		a.Approved = true
		defer t.wake()
		return a, r.update(func(b ledger.Ledger) { approvalsTable.Put(b.Tx, d.Job.UID[:], &approval{document}) })
	default:
		const changed = "job %q has changed since it was shown, and was not approved"
		return a, proto.Errorf(proto.CodeConflict, changed, d.Job.Name).WithHint("approve it again")
	}
}
