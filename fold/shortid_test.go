package fold_test

import (
	"strings"
	"testing"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/tracker"
	"github.com/katacron/katacron/proto"
)

func TestAShortIDGrowsAndNeverComesToMeanAnotherIssue(t *testing.T) {
	r := newFleet(t, 0, 0)[0]
	create := func(end string) proto.UID {
		uid, err := proto.ParseUID("01ARZ3NDEK0000000000" + end)
		r.must(err)
		r.emit(uid, proto.IssueCreated, &proto.IssueCreation{Title: end})
		return uid
	}
	wantShort := func(uid proto.UID, short string) {
		t.Helper()
		if got := r.issue(uid); got.ShortID != short || got.QualifiedID != "ops#"+short {
			t.Errorf("%s reads as %s and %s, want %s", uid, got.ShortID, got.QualifiedID, short)
		}
	}
	find := func(ref string) (issue proto.Issue, err error) {
		err = r.Update(t.Context(), func(tx *fold.Tx) error {
			issue, err = issuesOf(tx, project).Find(ref)
			return err
		})
		return issue, err
	}
	wantRefused := func(ref, words string) {
		t.Helper()
		if issue, err := find(ref); err == nil || !strings.Contains(err.Error(), words) {
			t.Errorf("%s found %q with error %v, want %q", ref, issue.Title, err, words)
		}
	}

	first := create("11ABC4")
	wantShort(first, "abc4")
	for _, ref := range []string{"abc4", "ABC4", "ops#abc4", "1abc4", first.String()} {
		if issue, err := find(ref); err != nil || issue.UID != first {
			t.Errorf("%s found %s with error %v, want %s", ref, issue.UID, err, first)
		}
	}
	wantRefused("bc4", "has no issue")
	wantRefused("other#abc4", "has no issue")

	second, third := create("12ABC4"), create("22ABC4")
	wantShort(first, "1abc4")
	wantShort(second, "12abc4")
	wantShort(third, "22abc4")
	wantRefused("abc4", "ambiguous; use the longer form: 1abc4, 12abc4, 22abc4")

	r.write(func(tx *fold.Tx) error {
		other, err := tracker.CreateProject(tx, "auditor", "other")
		if err != nil {
			return err
		}
		return errOf(issuesOf(tx, project).Move("12abc4", other))
	})
	wantShort(third, "22abc4")
	wantRefused("2abc4", "ambiguous")
}
