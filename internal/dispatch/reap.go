package dispatch

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/dispatch/ledger"
	"github.com/katacron/katacron/proto"
)

const (
	reapEvery = time.Second
	// Abandoned fires are looked at less often, and only for so long, for a spoke to bring their evidence.
	reapsPerRecheck = 15
	keepAbandoned   = 7 * 24 * time.Hour
)

// Reap ends the fires whose locks run out, and drops the cursors of deleted jobs, until ctx ends.
func Reap(ctx context.Context, store *fold.Store, logger hclog.Logger) {
	var deletions atomic.Bool
	deletions.Store(true)
	deleted := make(chan struct{}, 1)
	defer store.Watch(func(change fold.Change) {
		if change.Type == proto.JobDeleted && !deletions.Swap(true) && len(deleted) == 0 {
			deleted <- struct{}{}
		}
	})()
	var lastErr string
	for n, tick := 0, time.Tick(reapEvery); ; n++ {
		r := reaping{recheck: n%reapsPerRecheck == 0, deletions: deletions.Swap(false)}
		// The look is apart from the write, so that the writer is left alone while all is well.
		err := store.View(r.look)
		if err == nil && len(r.fires)+len(r.jobs) > 0 {
			err = store.Update(ctx, r.do)
		}
		if err != nil && ctx.Err() == nil && err.Error() != lastErr {
			lastErr = err.Error()
			logger.Error("cannot end the fires of runners that are gone", "error", err)
		}
		select {
		case <-ctx.Done():
			return
		case <-deleted:
		case <-tick:
		}
	}
}

type reaping struct {
	recheck, deletions bool
	fires              []ledger.Fire
	jobs               []proto.UID
}

func (r *reaping) findFires(v *fold.View) (expired, abandoned []ledger.Fire) {
	expired = slices.DeleteFunc(slices.Collect(book(v).Flying()), func(f ledger.Fire) bool { return f.Until.After(v.Now()) })
	if r.recheck {
		abandoned = slices.DeleteFunc(slices.Collect(book(v).Abandoned()), func(f ledger.Fire) bool {
			run, _ := v.Run(f.Project, f.RunUID)
			return run.Status != proto.RunRunning && v.Now().Sub(f.Until) < keepAbandoned
		})
	}
	return expired, abandoned
}

func (r *reaping) look(v *fold.View) error {
	r.fires = slices.Concat(r.findFires(v))
	if !r.deletions {
		return nil
	}
	for job := range book(v).CursorOwners() {
		for project := range v.Projects() {
			if found, _ := fold.Definition[proto.JobDefinition](v, project.UID, job); found.Deleted() {
				r.jobs = append(r.jobs, job)
			}
		}
	}
	return nil
}

func (r *reaping) do(tx *fold.Tx) error {
	b := book(tx.View)
	expired, abandoned := r.findFires(tx.View)
	for _, fire := range expired {
		b.Abandon(&fire)
		recordUnknown(tx, &fire)
	}
	for _, fire := range abandoned {
		if recordUnknown(tx, &fire); tx.Now().Sub(fire.Until) >= keepAbandoned {
			b.Forget(&fire)
		}
	}
	for _, job := range r.jobs {
		b.DropCursors(job)
	}
	return nil
}

// recordUnknown writes the evidence that a fire's runner no longer can. It
// yields, so that an outcome which is still on its way from a spoke wins.
func recordUnknown(tx *fold.Tx, fire *ledger.Fire) {
	run, known := tx.Run(fire.Project, fire.RunUID)
	switch {
	case known && (run.Status != proto.RunRunning || run.Actor != fire.Run.Actor), !tx.Binding(fire.Project).Owns():
		return
	case !known && (tx.RunAnywhere(fire.RunUID) || tx.WasPruned(fire.Project, fire.RunUID) || mayDiffer(tx.View, fire)):
		return
	case !known:
		run.RunDocument = proto.RunDocument{UID: fire.RunUID, RunIdentity: fire.Run, CreatedAt: tx.Now()}
		run.StartedAt = fire.Since
	}
	run.Status, run.Summary = proto.RunUnknown, proto.Summary{Version: 1, Message: "reason: runner_lost\nIts runner stopped renewing its claim, and reported no outcome."}
	// A refusal, as of an archived project, leaves the run for a later look.
	_ = tx.Emit(fold.Draft{Project: fire.Project, Type: proto.RunObserved, Actor: run.Actor, Payload: &run.RunDocument, Yields: true})
}

// mayDiffer reports whether a spoke may hold the run with an issue that was made
// after the claim. Recording it without would have the spoke's evidence refused.
func mayDiffer(v *fold.View, fire *ledger.Fire) bool {
	var version proto.Document[proto.JobDefinition]
	if r, ok := v.LookupRecord(fire.Run.DefinitionEventUID); !ok || proto.Decode(v.Event(r).Payload, &version) != nil {
		return true
	}
	if policy := version.Definition.Issue; policy == nil || policy.Kind != proto.IssuePerRun {
		return false
	}
	return slices.ContainsFunc(slices.Collect(v.Enrollments()), func(e proto.Enrollment) bool { return e.ProjectUID == fire.Project && e.Actor == fire.Run.Actor })
}
