package fold_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/katacron/katacron/eventlog"
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/tracker"
	"github.com/katacron/katacron/proto"
)

var (
	ownRunsOfWeb = fold.Audience{Actor: "web", MachineEvents: true}
	allRunsOfWeb = fold.Audience{Actor: "web", MachineEvents: true, AllRuns: true}
)

func (r *replica) reportRunner(actor string) proto.UID {
	runner := proto.RunnerInfo{Label: actor, StartUID: job, State: proto.RunnerUp, OS: "linux", Arch: "arm"}
	uid := proto.Machine{Actor: actor, Label: actor}.UID()
	return r.emitAs(actor, proto.MachineReported, &proto.MachineReport{UID: uid, RunnerInfo: runner, ChangedAt: epoch})
}

// wantSent checks the types of the events that an audience is sent, and that the index is what the log folds to.
func (r *replica) wantSent(project proto.UID, a fold.Audience, want ...proto.EventType) {
	r.Helper()
	r.must(r.View(func(v *fold.View) error {
		var got []proto.EventType
		for id, isSent := range v.EventsFor(project, a, 0) {
			if isSent {
				got = append(got, v.Envelope(v.IndexedRecord(id)).Type)
			}
		}
		if n := v.Backlogs(project, 100).Count(a, 0); !slices.Equal(got, want) || n != int64(len(want)) {
			r.Errorf("%+v is sent %v, counted as %d; want %v", a, got, n, want)
		}
		return nil
	}))
	if problems := r.auditProblems(); len(problems) > 0 {
		r.Error(problems)
	}
}

func (r *replica) auditProblems() (problems []string) {
	r.must(r.View(func(v *fold.View) (err error) {
		problems, err = v.Audit(r.Context(), newReplica(r.T, 99).Store)
		return err
	}))
	return problems
}

func TestWhoIsSentAnEventStaysRightThroughDropMergeAndReset(t *testing.T) {
	const created, issue, report = proto.ProjectCreated, proto.IssueCreated, proto.MachineReported
	r := newFleet(t, 1, 0)[0]
	r.reportRunner("db")
	r.reportRunner("web")
	refused := r.reportRunner("web")
	r.wantSent(project, ownRunsOfWeb, created, issue, report, report)
	r.wantSent(project, fold.Audience{Actor: "web", AllRuns: true}, created, issue)

	r.drop(refused)
	r.wantSent(project, ownRunsOfWeb, created, issue, report)
	r.wantSent(project, allRunsOfWeb, created, issue, report)

	var target proto.Project
	r.write(func(tx *fold.Tx) (err error) {
		if target, err = tracker.CreateProject(tx, "auditor", "target"); err != nil {
			return err
		}
		return tx.Merge(project, target.UID, "auditor")
	})
	r.wantSent(project, ownRunsOfWeb)
	r.wantSent(target.UID, ownRunsOfWeb, created, issue, report, created, proto.ProjectMerged)
	r.wantSent(target.UID, allRunsOfWeb, created, issue, report, created, proto.ProjectMerged)

	r.write(func(tx *fold.Tx) error { return tx.Reset(target.UID, "auditor") })
	r.wantSent(target.UID, ownRunsOfWeb, created, proto.ProjectMerged)
}

func TestABacklogIsCountedUpToItsLimitFromAnyPlace(t *testing.T) {
	const limit = 5
	r := newFleet(t, 1, 0)[0]
	var ids []int64
	for range 300 { // past the IDs that fit in one byte
		ids = append(ids, r.emit(parent, proto.IssueUpdated, &proto.IssueEdit{Title: new("Edited")}).ID)
	}
	r.must(r.View(func(v *fold.View) error {
		short, long := v.Backlogs(project, limit), v.Backlogs(project, len(ids))
		for _, behind := range []int{0, 2, 1, limit, 299, 60, 3, limit + 1} {
			for _, a := range []fold.Audience{ownRunsOfWeb, allRunsOfWeb} {
				after := ids[len(ids)-1-behind]
				if short.Count(a, after) != int64(min(behind, limit)) || long.Count(a, after) != int64(behind) {
					t.Errorf("%d events count as %d, and as %d", behind, short.Count(a, after), long.Count(a, after))
				}
			}
		}
		return nil
	}))
}

func TestAnAuditFindsAnEventThatNobodyWouldBeSent(t *testing.T) {
	r := newFleet(t, 1, 0)[0]
	audiences := eventlog.Table{Name: "fold.audiences"}
	r.must(r.log.Update(t.Context(), func(tx *eventlog.Tx) error {
		var lost []byte
		for key := range tx.Ascend(audiences, nil, nil) {
			lost = key
		}
		tx.Delete(audiences, lost)
		return nil
	}))
	if problems := r.auditProblems(); len(problems) != 1 || !strings.Contains(problems[0], audiences.Name) {
		t.Errorf("the audit finds %q", problems)
	}
}
