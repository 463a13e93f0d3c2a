package federation

import (
	"cmp"
	"context"
	"crypto/rand"

	"github.com/katacron/katacron/eventlog"
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/proto"
)

type joinParams struct {
	key            proto.PublicKey
	code           *joinCode
	replace, force bool
	// machine is set if the code is a machine code.
	machine   *machineWish
	authorize func(*fold.View) error
}

// checkJoin refuses a join that would clash with what this daemon holds. It
// runs before the hub is asked too, so that a refusal does not use up the code.
func checkJoin(v *fold.View, code *joinCode, replace bool) error {
	binding := v.Binding(code.Project)
	_, held := v.Project(code.Project)
	switch {
	case held && binding.Hub.URL == "":
		return proto.Errorf(proto.CodeConflict,
			"this daemon owns project %.80q, so it cannot be its spoke", code.ProjectName).
			WithHint("run the join against the spoke's daemon")
	case binding.Role == proto.RoleSpoke && !replace && binding.EnrollmentUID != code.Enrollment:
		return proto.Errorf(proto.CodeConflict, "this daemon is already a spoke of project %.80q", code.ProjectName).
			WithHint("join with --replace to use the new code; unpushed work is kept")
	case !held && !code.Adopt && len(v.FindProjects(code.ProjectName)) > 0:
		otherWay := "get an invite made with --adopt"
		if code.ForMachines {
			otherWay = "set KATA_HOME to a new directory"
		}
		return proto.Errorf(proto.CodeConflict, "this daemon has another project named %.80q", code.ProjectName).
			WithHint("rename it with `kata projects rename`, and join with the same code; or %s", otherWay)
	default:
		return nil
	}
}

// checkUnpushed refuses new terms under which the hub would quarantine the spoke's unpushed work.
func checkUnpushed(v *fold.View, code *joinCode, terms proto.Terms) error {
	for r := range v.ProjectRecords(code.Project, loadCursor(v, code.Project).Push) {
		if r.Tag != (eventlog.Tag{}) {
			continue
		}
		event, err := wireEvent{Event: r.Data, Hash: r.Hash}.decode()
		if err == nil && event.ProjectUID == code.Project {
			if err := v.CheckSpokeWrite(code.Project, terms, event); err != nil {
				hint := "get an invite with a fitting --actor and --grant"
				if code.ForMachines {
					hint = "sync first, or keep the name"
				}
				return proto.Errorf(proto.CodeConflict,
					"the invite's terms do not cover the unpushed event %s by %s: %v", event.UID, event.Actor, err).
					WithHint("%s; or join with --force, and such events are quarantined", hint)
			}
		}
	}
	return nil
}

// join enrolls with the hub and binds the project. Its history follows by sync.
func join(ctx context.Context, store *fold.Store, j joinParams, send exchange) error {
	code, replace := j.code, j.replace
	req := &request{
		Enrollment: code.Enrollment,
		Nonce:      rand.Text(),
		Instance:   store.Instance(),
		Proof:      code.proof(j.key),
	}
	if err := store.Update(ctx, func(tx *fold.Tx) error {
		v := tx.View
		if err := cmp.Or(checkJoin(v, code, replace), j.authorize(v)); err != nil {
			return err
		}
		if err := markEndOfHistory(tx, code); err != nil {
			return err
		}
		req.hello = helloOf(v, code.Project)
		local, last, err := projectToAdopt(v, code)
		old := v.Binding(code.Project)
		req.AdoptThrough, req.AdoptRequires = cmp.Or(last, old.AdoptThrough), local.Requires
		terms := code.Terms
		if j.machine != nil {
			req.Machine = &machineWish{Name: j.machine.Name, AnyName: j.machine.AnyName, Former: old.EnrollmentUID}
			if req.Machine.AnyName {
				req.Machine.Name = cmp.Or(old.Terms.Actor, j.machine.Name) // what it has written is by that actor
			}
			terms = machineTerms(req.Machine.Name)
		}
		if err != nil || j.force {
			return err
		}
		if old.Hub.Key != code.Hub.Key {
			req.Seen = loadCursor(v, code.Project).Seen
		} else {
			req.Epoch = loadFollowed(v, code.Project).Epoch
		}
		return checkUnpushed(v, code, terms)
	}); err != nil {
		return err
	}
	answer, err := refusingReplaced(send)(ctx, req)
	if err != nil {
		return err
	}
	events, err := decodeEvents(answer.Events)
	if err != nil {
		return err
	}
	return store.Update(ctx, func(tx *fold.Tx) error {
		local, last, adoptErr := projectToAdopt(tx.View, code)
		err := cmp.Or(
			j.authorize(tx.View),
			checkJoin(tx.View, code, replace || tx.Binding(code.Project).EnrollmentUID == answer.Enrollment),
			adoptErr,
			negotiate(answer.hello, helloOf(tx.View, code.Project)),
		)
		if err != nil {
			return err
		}
		if !last.IsZero() && last != req.AdoptThrough {
			return proto.Errorf(proto.CodeConflict, "project %s was written to during its adoption", local.Name).
				WithHint("join again, with the same code")
		}
		if err := quarantineOf(tx, code.Project).putBackHeld(); err != nil {
			return err
		}
		start := initialCursor(tx.View)
		start.HubReadsMachineEvents = answer.MachineEvents
		start.Epoch = answer.Epoch.UID
		followAnew(tx, code, answer.Epoch)
		binding := &proto.Binding{
			ProjectUID:    code.Project,
			Role:          proto.RoleSpoke,
			Hub:           code.Hub,
			EnrollmentUID: cmp.Or(answer.Enrollment, code.Enrollment),
			Terms:         answer.Terms,
			AdoptThrough:  req.AdoptThrough,
		}
		bound := fold.Draft{Type: proto.FederationBound, Actor: answer.Terms.Actor, Payload: binding}
		if err := tx.Emit(bound); err != nil {
			return err
		}
		for i, event := range events {
			placement := fold.Placement{Project: code.Project, Tag: answer.Events[i].Tag}
			if _, err := tx.Ingest(event, placement); err != nil {
				return err
			}
		}
		if !last.IsZero() {
			if err := tx.Adopt(local.UID, code.Project); err != nil {
				return err
			}
		}
		start.save(tx, code.Project)
		return nil
	})
}
