package fold_test

import (
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/proto"
)

func TestAJobsListHasEachRunsPresentOutcome(t *testing.T) {
	r := newFleet(t, 1, 0)[0]
	job := jobDocument(proto.DeriveUID(proto.UID{}, r.now, "job"), "backup")
	job.Author, job.CreatedAt = "ops", r.now
	version := proto.Event{Content: proto.Content{UID: r.emitAs("ops", proto.JobCreated, job)}}
	var want []fold.RunOutcome
	for i, status := range []proto.RunStatus{
		proto.RunRunning, proto.RunSucceeded, proto.RunFailed, proto.RunCancelled, proto.RunUnknown,
	} {
		r.now = r.now.Add(time.Minute).Truncate(time.Millisecond)
		run := runDocument(proto.DeriveUID(proto.UID{}, r.now, "run"), version, "", r.now)
		run.Actor, run.JobUID, run.Status = "ops", job.UID, proto.RunRunning
		run.StartedAt = r.now.Add(time.Duration(1-i) * time.Hour)
		r.emitAs("ops", proto.RunObserved, run)
		run.Status = status
		r.emitAs("ops", proto.RunObserved, run)
		want = append(want, fold.RunOutcome{UID: run.UID, Status: status, CreatedAt: r.now, StartedAt: run.StartedAt})
	}
	slices.Reverse(want)
	got := query(r, func(v *fold.View) []fold.RunOutcome { return slices.Collect(v.RunOutcomes(project, job.UID)) })
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}
