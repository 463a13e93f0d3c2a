package fold_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/katacron/katacron/eventlog"
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/tracker"
	"github.com/katacron/katacron/proto"
)

// holding is an issue with all that must travel with it.
type holding struct {
	Issue    proto.Issue
	Comments []proto.Comment
	Asked    []proto.UID
	InInbox  bool
}

func (r *replica) holdings() map[proto.UID]holding {
	return query(r, func(v *fold.View) map[proto.UID]holding {
		all := map[proto.UID]holding{}
		for p := range v.Projects() {
			inbox := slices.Collect(v.Inbox(p.UID, "builder", proto.UID{}))
			for uid := range v.Issues(p.UID, everyIssue) {
				if _, twice := all[uid]; twice {
					r.Errorf("issue %s is in two projects", uid)
				}
				issue, _ := v.Issue(p.UID, uid)
				asks := slices.ContainsFunc(inbox, func(request proto.InboxRequest) bool {
					return request.IssueUID == uid
				})
				all[uid] = holding{issue, v.Comments(p.UID, uid), v.Asked(p.UID, uid), asks}
			}
		}
		return all
	})
}

func TestMovesAndMergesLoseNothingAndRefoldAlike(t *testing.T) {
	local := cmpopts.IgnoreFields(proto.Issue{},
		"ID", "ProjectID", "ProjectUID", "ShortID", "QualifiedID", "Revision", "UpdatedAt")
	forSeeds(t, 20, func(t *testing.T, seed uint64, random *rand.Rand) {
		r := newReplica(t, seed)
		var projects []proto.Project
		var issues []proto.UID
		for i := range 4 {
			r.write(func(tx *fold.Tx) error {
				p, err1 := tracker.CreateProject(tx, "auditor", fmt.Sprint("project", i))
				req := proto.CreateIssueRequest{Title: "Issue", Metadata: r.request("builder", "New.")}
				created, err2 := issuesOf(tx, p.UID).Create(req, "")
				projects, issues = append(projects, p), append(issues, created.Issue.UID)
				document := jobDocument(tx.NewUID(), "review")
				err3 := tx.Emit(fold.Draft{Project: p.UID, Type: proto.JobCreated, Actor: "auditor", Payload: document})
				if err := errors.Join(err1, err2, err3); err != nil {
					return err
				}
				run := runDocument(tx.NewUID(), tx.Receipts()[2].Event, "", epoch)
				run.JobUID = document.UID
				return tx.Emit(fold.Draft{Project: p.UID, Type: proto.RunObserved, Actor: "auditor", Payload: run})
			})
		}
		keeps := func(what string, command func(*fold.Tx) error) {
			before := r.holdings()
			r.write(command)
			after := r.holdings()
			if diff := cmp.Diff(before, after, local); diff != "" {
				t.Fatalf("a %s changed issues (-before +after):\n%s", what, diff)
			}
			for uid, held := range after {
				if was := before[uid].Issue.Revision; held.Issue.Revision < was {
					t.Fatalf("a %s took a revision from %d down to %d", what, was, held.Issue.Revision)
				}
			}
		}
		for len(projects) > 1 {
			for step := range 25 {
				r.now = r.now.Add(pick(random, 0, time.Second, -time.Second))
				issue, to := r.holdings()[pick(random, issues...)].Issue, pick(random, projects...)
				if random.IntN(2) == 0 && to.UID != issue.ProjectUID {
					keeps("move", func(tx *fold.Tx) error {
						return errOf(issuesOf(tx, issue.ProjectUID).Move(issue.UID.String(), to))
					})
				} else {
					r.write(func(tx *fold.Tx) error {
						return editAsUser(issuesOf(tx, issue.ProjectUID), random, issue.UID, step)
					})
				}
			}
			random.Shuffle(len(projects), func(i, j int) { projects[i], projects[j] = projects[j], projects[i] })
			keeps("merge", func(tx *fold.Tx) error { return tx.Merge(projects[0].UID, projects[1].UID, "auditor") })
			projects = projects[1:]
			r.wantRefoldable(projects[0].UID)
		}
		if got := query(r, func(v *fold.View) [3]int {
			return [3]int{
				len(slices.Collect(v.Projects())),
				len(slices.Collect(fold.DefinitionsNamed[proto.JobDefinition](v, projects[0].UID, "review"))),
				len(slices.Collect(v.Runs(projects[0].UID, fold.RunQuery{}))),
			}
		}); got != [3]int{1, 4, 4} {
			t.Errorf("projects, jobs and runs: %v, want 1, 4 and 4", got)
		}
	})
}

func editAsUser(w tracker.Writer, random *rand.Rand, issue proto.UID, step int) error {
	ref, text := issue.String(), strconv.Itoa(step)
	switch random.IntN(7) {
	case 0:
		return errOf(w.Edit(ref, proto.EditIssueRequest{Title: &text}))
	case 1:
		return errOf(w.Comment(ref, proto.CommentRequest{Body: text}, ""))
	case 2:
		return errOf(w.Notify(ref, proto.NotifyRequest{To: "builder", Message: text}))
	case 3:
		return errOf(w.Clear(ref, proto.ClearRequest{To: "builder"}))
	case 4:
		return errOf(w.Patch(ref, proto.Metadata{proto.KeyDeadlineOn: []byte(pick(random, "null", `"2026-01-01"`))}))
	case 5:
		return errOf(tracker.DateSweeper{}.Do(w.Tx, w.Project.UID, issue))
	default:
		return errOf(w.Transition(ref, pick(random, proto.IssueClosed, proto.IssueReopened), ""))
	}
}

func TestAuditFindsAProjectionThatStrayedAndRebuildMendsIt(t *testing.T) {
	table := eventlog.Table{Name: "fold.metadata"}
	key := slices.Concat(project[:], parent[:], []byte(proto.SlotKey("builder")))
	for name, stray := range map[string]func(*eventlog.Tx){
		"a lost row":    func(tx *eventlog.Tx) { tx.Delete(table, key) },
		"a changed row": func(tx *eventlog.Tx) { tx.Put(table, key, []byte("{}")) },
		"an extra row":  func(tx *eventlog.Tx) { tx.Put(table, []byte{0xff}, nil) },
	} {
		t.Run(name, func(t *testing.T) {
			r := newFleet(t, 0, 0)[0]
			r.notify(parent, "builder", "Look.")
			r.must(r.log.Update(t.Context(), func(tx *eventlog.Tx) error { stray(tx); return nil }))
			if problems := r.audit(); len(problems) != 1 || !strings.Contains(problems[0], table.Name) {
				t.Errorf("the audit found %q, want %s alone", problems, table.Name)
			}
			r.must(r.Rebuild(t.Context()))
			if problems := r.audit(); len(problems) > 0 || len(r.inbox("builder")) != 1 {
				t.Errorf("after a rebuild the audit found %q, and the inbox holds %v", problems, r.inbox("builder"))
			}
		})
	}
}

func TestOpenRebuildsWhatAnotherFoldVersionMade(t *testing.T) {
	r := newFleet(t, 0, 0)[0]
	r.write(func(tx *fold.Tx) error { // more than one batch of a rebuild
		for range 2100 {
			req := proto.CommentRequest{Body: "Again."}
			if err := errOf(issuesOf(tx, project).Comment(parent.String(), req, "")); err != nil {
				return err
			}
		}
		return nil
	})
	want, instance := r.digest(project), r.Instance()
	r.must(r.log.Update(t.Context(), func(tx *eventlog.Tx) error {
		tx.Put(eventlog.Table{Name: "fold.identity"}, []byte("version"), []byte("0"))
		tx.Drop(eventlog.Table{Name: "fold.issues"})
		return nil
	}))
	var err error
	r.Store, err = fold.Open(t.Context(), r.log, fold.Options{Now: r.Now})
	r.must(err)
	if got := r.digest(project); got.Digest != want.Digest || r.Instance() != instance {
		t.Errorf("reopened as %s with %+v, want %s with %+v", r.Instance(), got, instance, want)
	}
}
