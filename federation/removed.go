package federation

import (
	"context"
	"errors"

	"github.com/go-json-experiment/json"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/proto"
)

// A machine that was removed is sent no more events, and would go on with its jobs placed on each. So its hub tells it
// in a signed refusal. A hub that merely does not know a spoke, as after a restore, stops none of its jobs.

// isRemovedMachine reports whether a key is that of a machine which has lost its enrollment.
func isRemovedMachine(e *proto.Enrollment, key proto.PublicKey) bool {
	return e.Revoked() && !e.CodeUID.IsZero() && e.SpokeKey == key
}

func errNotEnrolled() error {
	return proto.Errorf(proto.CodeForbidden,
		"the hub has no live enrollment for this spoke: "+
			"it was revoked or replaced, or one side was restored without it").
		WithHint("get a new invite, and run `kata federation join --replace`; unpushed work is kept").
		WithData("not_enrolled", true)
}

func errRemoved() error {
	return proto.Errorf(proto.CodeForbidden, "the hub has removed this machine, so it runs none of the project's jobs").
		WithHint("to let it back in, start `kata up` with a new code from `kata machine invite`").
		WithData("state", proto.StateRemoved)
}

func isNotEnrolled(err error) bool {
	refusal, ok := errors.AsType[*proto.Error](err)
	var data struct {
		NotEnrolled bool `json:"not_enrolled"`
	}
	return ok && json.Unmarshal(refusal.Data, &data) == nil && data.NotEnrolled ||
		proto.HoldingState(err) == proto.StateRemoved
}

// noteRemoval stores whether the hub has removed this machine, given how a sync has ended. A hub that is restored
// from before the removal may take it back.
func (s *spoke) noteRemoval(ctx context.Context, outcome error) error {
	removed := proto.HoldingState(outcome) == proto.StateRemoved
	if outcome != nil && !removed {
		return nil
	}
	project, known := s.binding.ProjectUID, false
	err := s.store.View(func(v *fold.View) error { known = loadCursor(v, project).Removed; return nil })
	if err != nil || known == removed {
		return err
	}
	return s.store.Update(ctx, func(tx *fold.Tx) error {
		if c := loadCursor(tx.View, project); tx.Binding(project) == s.binding {
			c.Removed = removed
			c.save(tx, project)
		}
		return nil
	})
}

// CheckMayRun refuses a project in which this daemon's runners must start nothing: it is a refused copy of a spoke,
// or a machine that was removed.
func (n *Node) CheckMayRun(v *fold.View, project proto.UID) error {
	if v.Binding(project).Role == proto.RoleSpoke && loadCursor(v, project).Removed {
		return errRemoved()
	}
	return n.CheckNotCopy(project)
}
