package federation

import (
	"slices"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/proto"
)

// Adoption merges a spoke's local project into the hub's project of the same name. The adopted events
// keep the old project's UID, which is how the hub tells them from what the spoke writes afterwards.

func errNativeHistory() error {
	return proto.Errorf(proto.CodeCronConflict,
		"a project with native delivery history cannot be adopted; it stays as it is, and goes on delivering here").
		WithHint("make this daemon its hub instead, with `kata federation invite`")
}

// projectToAdopt returns the local project that a join brings along and its last event, or zero values.
func projectToAdopt(v *fold.View, code *joinCode) (local proto.Project, last proto.UID, err error) {
	found := v.FindProjects(code.ProjectName)
	if _, held := v.Project(code.Project); held || !code.Adopt {
		return local, last, nil
	}
	if len(found) != 1 || v.Binding(found[0].UID).Role != proto.RoleLocal {
		return local, last, proto.Errorf(proto.CodeConflict,
			"the invite adopts a local project named %.80q, and this daemon has none", code.ProjectName).
			WithHint("give it that name with `kata projects rename`, and join with the same code")
	}
	local = found[0]
	if slices.Contains(local.Requires, proto.FeatureNotifyChildren) {
		return local, last, errNativeHistory()
	}
	for r := range v.ProjectRecords(local.UID, 0) {
		last = r.UID
	}
	return local, last, nil
}

func mayBePrunedOrWithheld(t proto.EventType) bool { return t == proto.RunObserved || t.AboutMachine() }

// markEndOfHistory makes sure that a project which is to be adopted ends with an event that cannot be
// pruned or withheld. The hub knows that an adoption is complete when it holds that event.
func markEndOfHistory(tx *fold.Tx, code *joinCode) error {
	local, last, err := projectToAdopt(tx.View, code)
	if err != nil {
		return err
	}
	if r, ok := tx.LookupRecord(last); !ok || !mayBePrunedOrWithheld(tx.Envelope(r).Type) {
		return nil
	}
	return tx.Emit(fold.Draft{
		Project: local.UID,
		Type:    proto.ProjectRenamed,
		Actor:   proto.SystemActor,
		Payload: &proto.ProjectName{Name: local.Name},
	})
}

// checkAdoption is the hub's check of a join that brings a project along, or that follows an
// adoption whose history this hub holds only in part.
func checkAdoption(v *fold.View, e *proto.Enrollment, req *request) error {
	switch {
	case !v.AwaitsAdoptedEvent(e.ProjectUID, req.AdoptThrough):
		return nil
	case !e.Adopt:
		return proto.Errorf(proto.CodeConflict,
			"the spoke holds adopted history that the hub lacks, and the invite was not made with --adopt").
			WithHint("run `kata federation invite %s --adopt` on the hub", e.Name)
	case slices.Contains(req.AdoptRequires, proto.FeatureNotifyChildren):
		return errNativeHistory()
	default:
		spoke := hello{Protocol: req.Protocol, Features: req.Features, Requires: req.AdoptRequires}
		return negotiate(helloOf(v, e.ProjectUID), spoke)
	}
}

// checkAdopted checks one adopted event. It may keep its original author, but it may not claim to come
// from the hub, or change a record that the hub's project made.
func checkAdopted(v *fold.View, e *proto.Enrollment, event *fold.Sealed) error {
	_, ours := v.Project(event.ProjectUID)
	switch {
	case slices.Contains(event.Requires(), proto.FeatureNotifyChildren):
		return errNativeHistory()
	case ours || event.Origin == v.Instance() || event.Type.Private():
		return proto.Errorf(proto.CodeForbidden,
			"spoke %s cannot bring along events of this hub or its projects", e.Name)
	case !v.KeepsOwnRecordsIntact(e.ProjectUID, event):
		return proto.Errorf(proto.CodeConflict, "adopted history cannot change a record that the hub's project made")
	default:
		return nil
	}
}
