package fold_test

import (
	"slices"
	"testing"
	"time"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/tracker"
	"github.com/katacron/katacron/proto"
)

// createAs creates an issue a second later, with a request for builder.
func (r *replica) createAs(actor, title, key string) (uid proto.UID) {
	r.Helper()
	r.now = r.now.Add(time.Second)
	r.write(func(tx *fold.Tx) error {
		w := issuesOf(tx, project)
		w.Actor = actor
		created, err := w.Create(proto.CreateIssueRequest{Title: title, Metadata: r.request("builder", "Look.")}, key)
		uid = created.Issue.UID
		return err
	})
	return uid
}

// checkLastEventOf judges another replica's last event, as a hub would.
func (r *replica) checkLastEventOf(other *replica) error {
	events := other.events()
	last := events[len(events)-1]
	sealed, err := fold.VerifyEvent(last.Content, last.ContentHash)
	r.must(err)
	return query(r, func(v *fold.View) error { return v.CheckIdentity(project, sealed) })
}

func TestACreateThatTwoDaemonsAnswerIsOneIssue(t *testing.T) {
	fleet := newFleet(t, 1, 0, time.Hour)
	hub, spoke := fleet[0], fleet[1]
	first, second := hub.createAs("ann", "Review", "k"), spoke.createAs("ann", "Review", "k")
	if first != second || first.Derived() {
		t.Fatalf("the issues are %s and %s, want one that a spoke may create", first, second)
	}
	hub.must(hub.checkLastEventOf(spoke))
	hub.emit(first, proto.IssueUpdated, &proto.IssueEdit{Title: new("Edited")})
	exchange(hub, spoke)
	for _, r := range fleet {
		issues := query(r, func(v *fold.View) []proto.UID { return slices.Collect(v.Issues(project, everyIssue)) })
		issue := r.issue(first)
		if len(issues) != 2 || issue.Title != "Edited" || !issue.CreatedAt.Equal(hub.now) {
			t.Errorf("the issues are %v, with %+v", issues, issue)
		}
		if requests := r.inbox("builder"); len(requests) != 1 {
			t.Errorf("the inbox holds %v", requests)
		}
		r.wantRefoldable(project)
	}
	if hub.digest(project).Digest != spoke.digest(project).Digest {
		t.Error("the replicas differ")
	}
}

func TestAnotherCallersKeyNeitherTakesNorBlocksItsIssue(t *testing.T) {
	fleet := newFleet(t, 2, 0, -time.Hour, -time.Hour)
	hub, guesser, forger := fleet[0], fleet[1], fleet[2]
	anns := hub.createAs("ann", "Review", "k")
	if guessed := guesser.createAs("eve", "Review", "k"); guessed == anns {
		t.Fatal("another actor made the same issue")
	}
	exchange(hub, guesser)
	if again := guesser.createAs("ann", "Review", "k"); again != anns || guesser.issue(anns).Author != "ann" {
		t.Errorf("the retry got %s, want ann's %s", again, anns)
	}

	// A UID is refused whether its issue exists already, or is only expected.
	next := proto.IssueCreation{Title: "Next", Metadata: hub.request("builder", "Look."), IdempotencyKey: "next"}
	expected := fold.KeyedIssueUID(project, "ann", &next)
	for _, uid := range []proto.UID{anns, expected} {
		forger.emit(uid, proto.IssueCreated, &proto.IssueCreation{Title: "Forged"})
		if hub.checkLastEventOf(forger) == nil {
			t.Errorf("a forged creation of %s was passed", uid)
		}
	}
	if made := forger.createAs("ann", "Next", "next"); forger.issue(made).Title != "Next" {
		t.Errorf("where the UID is taken, the create got %+v", forger.issue(made))
	}
}

func TestIssuesWithKeysAreListedAndPagedByTheirCreation(t *testing.T) {
	r := newFleet(t, 3, 0)[0]
	var made []proto.UID
	for _, key := range []string{"a", "", "b", "c", "", "d", "e", ""} {
		made = append(made, r.createAs("ann", "Review", key))
	}
	// One of them leaves the project and comes back, and keeps its place.
	r.now = r.now.Add(time.Hour)
	r.write(func(tx *fold.Tx) error {
		home, _ := tx.Project(project)
		away, err := tracker.CreateProject(tx, "auditor", "away")
		r.must(err)
		r.must(errOf(issuesOf(tx, project).Move(made[2].String(), away)))
		return errOf(issuesOf(tx, away.UID).Move(made[2].String(), home))
	})
	onePerPage := func(page func(*fold.View, proto.UID) []proto.UID) (all []proto.UID) {
		for after := (proto.UID{}); ; {
			rest := query(r, func(v *fold.View) []proto.UID { return page(v, after) })
			if len(rest) == 0 || len(all) > len(made) {
				return all
			}
			after = rest[0]
			all = append(all, after)
		}
	}
	inbox := onePerPage(func(v *fold.View, after proto.UID) []proto.UID {
		return slices.Collect(v.IssuesRequesting(project, "builder", after))
	})
	r.emit(made[3], proto.IssueClosed, &proto.Transition{})
	listed := onePerPage(func(v *fold.View, before proto.UID) []proto.UID {
		return slices.Collect(v.Issues(project, fold.IssueQuery{Open: true, Closed: true, Before: before}))
	})
	listed = slices.DeleteFunc(listed, func(uid proto.UID) bool { return uid == parent })
	slices.Reverse(listed)
	if !slices.Equal(inbox, made) || !slices.Equal(listed, made) {
		t.Errorf("made %v\ninbox %v\nlist, reversed, %v", made, inbox, listed)
	}
}
