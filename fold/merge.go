package fold

import (
	"slices"

	"github.com/katacron/katacron/proto"
)

// Merge makes the source project's events, unchanged, part of the target's
// stream. The projections end up as a fold of that stream would leave them,
// and the source is no more.
func (t *Tx) Merge(source, target proto.UID, actor string) error {
	if err := t.checkDisjoint(source, target); err != nil {
		return err
	}
	if err := t.Emit(Draft{
		Project: target, Type: proto.ProjectMerged, Actor: actor,
		Payload: &proto.ProjectMerge{SourceUID: source, SourceName: t.projectRow(source).Name.Value},
	}); err != nil {
		return err
	}
	return t.absorb(source, target)
}

// Adopt is Merge on a spoke, which writes nothing in its hub's name.
func (t *Tx) Adopt(source, target proto.UID) error {
	if err := t.checkDisjoint(source, target); err != nil {
		return err
	}
	return t.absorb(source, target)
}

func (t *Tx) absorb(source, target proto.UID) error {
	// An issue that once moved between the two has a row in each.
	shared := map[proto.UID]bool{}
	for issue := range uids(t.tx.Ascend(issuesTable, source[:], nil)) {
		if t.EverHeld(target, issue) {
			shared[issue] = true
		}
	}
	for issue := range shared {
		t.forgetIssue(source, issue)
		t.forgetIssue(target, issue)
	}

	for _, run := range slices.Collect(uids(t.tx.Ascend(runListsTable, pair(source, proto.UID{}), nil))) {
		t.tx.Put(runsTable, pair(run, target), t.tx.Get(runsTable, pair(run, source)))
		t.tx.Delete(runsTable, pair(run, source))
	}
	for _, table := range projectTables {
		keys, values := t.takePrefix(table, source[:])
		for i, key := range keys {
			t.tx.Put(table, slices.Concat(target[:], key), values[i])
		}
	}
	t.require(target, t.projectRow(source).Requires)
	t.forgetProject(source)
	t.tx.Restream(source, target)
	t.refold(target, shared)
	return t.carryDrops(source, target)
}

// checkDisjoint refuses two projects that hold one UID, which only replicas of
// different hubs can.
func (t *Tx) checkDisjoint(source, target proto.UID) error {
	shared := func(uid proto.UID) error {
		return proto.Errorf(proto.CodeCronConflict, "both projects hold a definition or run with the UID %s, and a merge replaces neither", uid)
	}
	for key := range t.tx.Ascend(documentsTable, source[:], nil) {
		if t.tx.Get(documentsTable, slices.Concat(target[:], key)) != nil {
			return shared(lastUID(key))
		}
	}
	for run := range uids(t.tx.Ascend(runListsTable, pair(source, proto.UID{}), nil)) {
		if _, ok := t.runRow(target, run); ok {
			return shared(run)
		}
	}
	return nil
}

func (t *Tx) forgetProject(uid proto.UID) {
	row := t.projectRow(uid)
	t.reindex(projectNamesTable, row.nameKeys(uid), nil)
	t.tx.Delete(projectsTable, uid[:])
	t.cachedUID, t.cached = uid, projectRow{}
}
