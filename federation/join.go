package federation

import (
	"context"
	"crypto/rand"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/proto"
)

// checkJoin refuses a join that would clash with what this daemon holds. It
// runs before the hub is asked too, so that a refusal does not use up the code.
func checkJoin(v *fold.View, code *joinCode, replace bool) error {
	binding := v.Binding(code.Project)
	_, held := v.Project(code.Project)
	switch {
	case held && binding.Role != proto.RoleSpoke:
		return proto.Errorf(proto.CodeConflict, "this daemon owns project %.80q, so it cannot be its spoke", code.ProjectName).
			WithHint("run the join against the spoke's daemon")
	case held && !replace && binding.EnrollmentUID != code.Enrollment:
		return proto.Errorf(proto.CodeConflict, "this daemon is already a spoke of project %.80q", code.ProjectName).
			WithHint("join with --replace to use the new code; unpushed work is kept")
	case !held && len(v.FindProjects(code.ProjectName)) > 0:
		return proto.Errorf(proto.CodeConflict, "this daemon has another project named %.80q", code.ProjectName).
			WithHint("rename it with `kata projects rename`, then join with the same code")
	default:
		return nil
	}
}

// join enrolls with the hub and binds the project. Its history follows by sync.
func join(ctx context.Context, store *fold.Store, key proto.PublicKey, code *joinCode, replace bool, send exchange) error {
	req := &request{Enrollment: code.Enrollment, Nonce: rand.Text(), Instance: store.Instance(), Proof: code.proof(key)}
	if err := store.View(func(v *fold.View) error {
		req.hello = helloOf(v, code.Project)
		return checkJoin(v, code, replace)
	}); err != nil {
		return err
	}
	answer, err := send(ctx, req)
	if err != nil {
		return err
	}
	events, err := unsealAll(answer.Events)
	if err != nil {
		return err
	}
	return store.Update(ctx, func(tx *fold.Tx) error {
		if err := checkJoin(tx.View, code, replace); err != nil {
			return err
		}
		if err := negotiate(answer.hello, helloOf(tx.View, code.Project)); err != nil {
			return err
		}
		start := fromScratch(tx.View)
		if err := tx.Emit(fold.Draft{Type: proto.FederationBound, Actor: answer.Terms.Actor, Payload: &proto.Binding{
			ProjectUID: code.Project, Role: proto.RoleSpoke, Hub: code.Hub, EnrollmentUID: code.Enrollment, Terms: answer.Terms,
		}}); err != nil {
			return err
		}
		for i, event := range events {
			if _, err := tx.Ingest(event, fold.Placement{Project: code.Project, Tag: answer.Events[i].Tag}); err != nil {
				return err
			}
		}
		return start.save(tx, code.Project)
	})
}
