package fold_test

import (
	"testing"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/tracker"
	"github.com/katacron/katacron/proto"
)

func (r *replica) drop(events ...proto.UID) {
	r.Helper()
	r.write(func(tx *fold.Tx) error { return tx.Drop(project, events) })
}

// wantRevisionPast checks an issue's revision, and that a rebuild gives the same.
func (r *replica) wantRevisionPast(least int64, project, uid proto.UID) {
	r.Helper()
	revision := func(v *fold.View) int64 {
		issue, _ := v.IssueHead(project, uid)
		return issue.Revision
	}
	live := query(r, revision)
	r.must(r.Rebuild(r.Context()))
	if rebuilt := query(r, revision); live <= least || rebuilt != live {
		r.Errorf("the revision is %d, and %d after a rebuild; want both the same and past %d", live, rebuilt, least)
	}
}

func TestDroppedRecordComesBackAtAHigherRevision(t *testing.T) {
	r, issue := newFleet(t, 1, 0)[0], proto.NewUID(epoch)
	created := r.emit(issue, proto.IssueCreated, &proto.IssueCreation{Title: "Refused"})
	edited := r.emit(issue, proto.IssueUpdated, &proto.IssueEdit{Title: new("Refused too")})
	r.drop(created.UID, edited.UID)
	r.ingest(created)
	r.wantRevisionPast(2, project, issue)
}

func TestMergeKeepsTheRevisionThatADropRaised(t *testing.T) {
	r := newFleet(t, 1, 0)[0]
	r.drop(r.emit(parent, proto.IssueUpdated, &proto.IssueEdit{Title: new("Refused")}).UID)
	var target proto.Project
	r.write(func(tx *fold.Tx) (err error) {
		if target, err = tracker.CreateProject(tx, "auditor", "target"); err != nil {
			return err
		}
		return tx.Merge(project, target.UID, "auditor")
	})
	r.wantRevisionPast(2, target.UID, parent)
}
