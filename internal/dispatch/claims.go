// Package dispatch is a daemon's side of its runners' work: it grants their claims
// from the ledger, keeps on-failure issues, and ends the runs of runners that died.
// It launches nothing.
package dispatch

import (
	"time"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/dispatch/ledger"
	"github.com/katacron/katacron/proto"
)

// A response must fit a NATS message, with the one result that goes past this.
const maxResponseBytes = 512 << 10

func book(v *fold.View) ledger.Ledger { return ledger.Ledger{Tx: v.Side(), Now: v.Now()} }

// Apply does the operations of a valid request, for an actor. All but reports need the project's owner.
func Apply(tx *fold.Tx, project proto.UID, actor string, req *proto.ClaimsRequest) (proto.ClaimsResponse, error) {
	var out proto.ClaimsResponse
	if !req.Reports() && !tx.Binding(project).Owns() {
		return out, proto.Errorf(proto.CodeUnavailable, "federation of this project is disabled, so no claim can be granted").WithHint("run `kata federation enable`")
	}
	p, _ := tx.Project(project)
	for i, size := 0, 0; i < len(req.Ops) && size < maxResponseBytes; i++ {
		result := apply(tx, &p, actor, &req.Ops[i])
		size += 128 + len(result.Cursor)
		if result.State != nil {
			state, _ := proto.Encode(result.State) // it was read from JSON
			size += len(state)
		}
		out.Results = append(out.Results, result)
	}
	return out, nil
}

func apply(tx *fold.Tx, project *proto.Project, actor string, op *proto.ClaimOp) proto.ClaimResult {
	job, ok := fold.Definition[proto.JobDefinition](tx.View, project.UID, op.JobUID)
	b, d := book(tx.View), &job.Definition
	closed := !project.ArchivedAt.IsZero() || d.Native() || d.Placement() != proto.PlaceOne
	switch {
	case !ok, closed && (op.Kind == proto.OpClaim || op.Kind == proto.OpSkip):
		return proto.ClaimResult{Verdict: proto.VerdictStale}
	case op.Kind == proto.OpReport:
		health{tx, project.UID, &job, actor, actor + "/" + op.Run.ExecutorLabel}.follow(op)
		return proto.ClaimResult{Verdict: proto.VerdictDone}
	}
	result := b.Apply(project.UID, &job, actor, op)
	// An outcome that a later fire's has overtaken says nothing of the job's health.
	if op.Kind == proto.OpSettle && result.Verdict == proto.VerdictDone && b.Failing(job.UID) == (op.Outcome.Status() == proto.RunFailed) {
		health{tx, project.UID, &job, proto.SystemActor, ""}.follow(op)
	}
	return result
}

// State returns what a project's owner knows of a job's fires, or nil if that is not its to know.
func State(v *fold.View, project proto.UID, job *proto.Job) *proto.FireState {
	if v.Binding(project).Role == proto.RoleSpoke || job.Definition.Native() || job.Definition.Placement() != proto.PlaceOne {
		return nil
	}
	return new(book(v).State(project, job))
}

// Fence makes the daemon grant nothing in a project that was due up to the given
// time. It is for an owner that lacks the record of those claims.
func Fence(tx *fold.Tx, project proto.UID, at time.Time) {
	ledger.Ledger{Tx: tx.Side(), Now: at}.Fence(project)
}

// Merge follows a merge of projects.
func Merge(tx *fold.Tx, source, target proto.UID) { book(tx.View).Merge(source, target) }
