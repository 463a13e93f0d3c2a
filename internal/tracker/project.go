// Package tracker holds the commands and reads of projects, issues, the inbox,
// planning dates and recurrences. It checks no credentials; it is told which
// subtree, if any, the caller is confined to.
package tracker

import (
	"strings"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/proto"
)

// NoProject is the answer for a project that does not exist, or that the caller may not see.
func NoProject(ref string) error {
	return proto.Errorf(proto.CodeNotFound, "there is no project %.80q", ref).
		WithHint("`kata projects list` shows them")
}

// FindProject returns the project that ref, an ID, a ULID or a name, means.
func FindProject(v *fold.View, ref string) (proto.Project, error) {
	switch found := v.FindProjects(ref); len(found) {
	case 0:
		return proto.Project{}, NoProject(ref)
	case 1:
		return found[0], nil
	default:
		return proto.Project{}, proto.Errorf(proto.CodeConflict, "%d projects are named %s", len(found), ref).
			WithHint("name one by its ID or ULID, which `kata projects list` shows")
	}
}

// CreateProject creates a project with a name that no other has.
func CreateProject(tx *fold.Tx, actor, name string) (proto.Project, error) {
	return nameProject(tx, tx.NewUID(), proto.ProjectCreated, actor, name)
}

// RenameProject gives a project a name that no other has.
func RenameProject(tx *fold.Tx, project proto.Project, actor, name string) (proto.Project, error) {
	if name == project.Name {
		return project, nil
	}
	return nameProject(tx, project.UID, proto.ProjectRenamed, actor, name)
}

func nameProject(tx *fold.Tx, uid proto.UID, event proto.EventType, actor, name string) (proto.Project, error) {
	name = strings.TrimSpace(name)
	for _, other := range tx.FindProjects(name) {
		if other.Name == name {
			return proto.Project{}, proto.Errorf(proto.CodeConflict, "name: there is already a project %s", name)
		}
	}
	payload := &proto.ProjectName{Name: name}
	return changeProject(tx, fold.Draft{Project: uid, Type: event, Actor: actor, Payload: payload})
}

// ArchiveProject makes a project read-only and pauses its jobs, or undoes that.
func ArchiveProject(tx *fold.Tx, project proto.Project, actor string, archive bool) (proto.Project, error) {
	if archive != project.ArchivedAt.IsZero() {
		return project, nil
	}
	event := proto.ProjectRestored
	if archive {
		event = proto.ProjectArchived
	}
	return changeProject(tx, fold.Draft{Project: project.UID, Type: event, Actor: actor, Payload: &proto.Transition{}})
}

func changeProject(tx *fold.Tx, draft fold.Draft) (proto.Project, error) {
	err := tx.Emit(draft)
	project, _ := tx.Project(draft.Project)
	return project, err
}

// MergeProjects moves all that source holds into target, and returns target.
func MergeProjects(tx *fold.Tx, source, target proto.Project, actor string) (proto.Project, error) {
	if err := checkTransfer(tx.View, "merge", source, target); err != nil {
		return target, err
	}
	if keep := target.KeepRunsSeconds; keep > 0 && (source.KeepRunsSeconds == 0 || source.KeepRunsSeconds > keep) {
		for range tx.StoredRuns(source.UID) {
			return target, proto.Errorf(proto.CodeConflict,
				"project %s keeps finished runs for %s only, so the merge would prune runs that %s keeps",
				target.Name, target.KeepRuns(), source.Name).
				WithHint("first give both the same retention, with `kata retention set`")
		}
	}
	err := tx.Merge(source.UID, target.UID, actor)
	target, _ = tx.Project(target.UID)
	return target, err
}

// checkTransfer refuses to carry records between projects that replicas also hold.
func checkTransfer(v *fold.View, verb string, from, to proto.Project) error {
	if from.UID == to.UID {
		return proto.Errorf(proto.CodeValidation, "a %s needs two projects, and both are %s", verb, from.Name)
	}
	for _, project := range []proto.Project{from, to} {
		if role := v.Binding(project.UID).Role; role != proto.RoleLocal {
			return proto.Errorf(proto.CodeFederatedReadOnly,
				"project %s is federated (this daemon is its %s), so it takes part in no %s", project.Name, role, verb)
		}
		if !project.ArchivedAt.IsZero() {
			return proto.Errorf(proto.CodeProjectArchived,
				"project %s is archived, so it takes part in no %s", project.Name, verb).
				WithHint("run `kata projects restore %s`", project.Name)
		}
	}
	return nil
}
