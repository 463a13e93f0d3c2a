package fold

import (
	"iter"
	"strings"

	"github.com/katacron/katacron/proto"
)

// An enrollment is live until it is revoked, and a spoke's once it has been used.

func enrollmentKeys(e *proto.Enrollment) [][]byte {
	project, uid := e.ProjectUID, e.UID[:]
	keys := [][]byte{everByActor.key(project, textKey(e.Actor), uid)}
	if e.Revoked() {
		return keys
	}
	keys = append(keys, liveByUID.key(project, uid), liveByName.key(project, textKey(strings.ToLower(e.Name)), uid))
	if !e.Joined() {
		return keys
	}
	return append(keys,
		liveByInstance.key(project, e.SpokeInstance[:], uid), spokesByActor.key(project, textKey(e.Actor), uid))
}

func (t *Tx) applyEnrollment(e *proto.Enrollment) {
	var before [][]byte
	if old, ok := t.Enrollment(e.UID); ok {
		before = enrollmentKeys(&old)
	}
	enrollmentsTable.Put(t.tx, e.UID[:], e)
	t.reindex(privateIndexTable, before, enrollmentKeys(e))
}

// Enrollment returns one of this hub's enrollments.
func (v *View) Enrollment(uid proto.UID) (proto.Enrollment, bool) {
	return v.store.enrollments.load(v, enrollmentsTable, uid[:])
}

// Enrollments yields all that this hub has ever had, in every project. This and the other queries yield the oldest
// first, and no enrollment may be written during the loop.
func (v *View) Enrollments() iter.Seq[proto.Enrollment] {
	return enrollmentsTable.Rows(v.tx, nil, nil)
}

func (v *View) enrollmentsAt(prefix []byte) iter.Seq[proto.Enrollment] {
	return each(uids(v.tx.Ascend(privateIndexTable, prefix, nil)), v.Enrollment)
}

// LiveEnrollments yields a project's spokes and unused invites, without those that were revoked.
func (v *View) LiveEnrollments(project proto.UID) iter.Seq[proto.Enrollment] {
	return v.enrollmentsAt(liveByUID.key(project))
}

// LiveEnrollmentsNamed yields those of LiveEnrollments that have a name, in any letter case.
func (v *View) LiveEnrollmentsNamed(project proto.UID, name string) iter.Seq[proto.Enrollment] {
	return v.enrollmentsAt(liveByName.key(project, textKey(strings.ToLower(name))))
}

// SpokesWithInstance yields the live enrollments that a daemon has used to join a project.
func (v *View) SpokesWithInstance(project, instance proto.UID) iter.Seq[proto.Enrollment] {
	return v.enrollmentsAt(liveByInstance.key(project, instance[:]))
}

// SpokeUIDs yields a project's live enrollments that have been used, in no useful order, and reads none of them.
func (v *View) SpokeUIDs(project proto.UID) iter.Seq[proto.UID] {
	return uids(v.tx.Ascend(privateIndexTable, spokesByActor.key(project), nil))
}

// SpokesOf yields an actor's live enrollments that have been used.
func (v *View) SpokesOf(project proto.UID, actor string) iter.Seq[proto.Enrollment] {
	return v.enrollmentsAt(spokesByActor.key(project, textKey(actor)))
}

// EnrollmentsOf yields all of an actor's enrollments in a project, unused and revoked ones too.
func (v *View) EnrollmentsOf(project proto.UID, actor string) iter.Seq[proto.Enrollment] {
	return v.enrollmentsAt(everByActor.key(project, textKey(actor)))
}

// IsRevokedActor reports whether an actor has had a spoke in a project, and has none now.
func (v *View) IsRevokedActor(project proto.UID, actor string) bool {
	if _, hasSpoke := first(v.SpokesOf(project, actor)); hasSpoke {
		return false
	}
	for e := range v.EnrollmentsOf(project, actor) {
		if e.Joined() {
			return true
		}
	}
	return false
}

// UnusedEnrollments yields the invites and machine codes that are not revoked, and reads no spoke's enrollment.
func (v *View) UnusedEnrollments(project proto.UID) iter.Seq[proto.Enrollment] {
	isUsed := map[proto.UID]bool{}
	for uid := range uids(v.tx.Ascend(privateIndexTable, liveByInstance.key(project), nil)) {
		isUsed[uid] = true
	}
	live := uids(v.tx.Ascend(privateIndexTable, liveByUID.key(project), nil))
	return each(live, func(uid proto.UID) (proto.Enrollment, bool) {
		if isUsed[uid] {
			return proto.Enrollment{}, false
		}
		return v.Enrollment(uid)
	})
}

// RevokedEnrollmentsOf yields those of an actor's enrollments that are revoked, and reads no other.
func (v *View) RevokedEnrollmentsOf(project proto.UID, actor string) iter.Seq[proto.Enrollment] {
	ever := uids(v.tx.Ascend(privateIndexTable, everByActor.key(project, textKey(actor)), nil))
	return each(ever, func(uid proto.UID) (proto.Enrollment, bool) {
		if v.tx.Get(privateIndexTable, liveByUID.key(project, uid[:])) != nil {
			return proto.Enrollment{}, false
		}
		return v.Enrollment(uid)
	})
}
