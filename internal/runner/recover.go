package runner

import (
	"fmt"
	"os"
	"slices"

	"github.com/katacron/katacron/internal/dispatch/ledger"
	"github.com/katacron/katacron/internal/runner/supervisor"
	"github.com/katacron/katacron/proto"
)

// This file takes up what an earlier runner has left in the state.

// load takes up the jobs as they were last seen, and ends the runs that died with the last runner.
func (r *Runner) load() (err error) {
	cfg := r.config()
	if err := os.MkdirAll(r.usageDir(), 0o700); err != nil {
		return err
	}
	var inFlight map[proto.UID]bool
	byProject := map[proto.UID][]*assignedJob{}
	if err := r.update(func(b ledger.Ledger) {
		stored, _ := metaTable.Get(b.Tx, metaKey)
		if stored.Version > stateVersion {
			const tooNew = "the runner's state has format version %d and this kata reads version %d; upgrade kata"
			b.Tx.Fail(fmt.Errorf(tooNew, stored.Version, stateVersion))
		}
		stored.Version = stateVersion
		metaTable.Put(b.Tx, metaKey, &stored)
		r.drained.Store(&stored.LastDrain)
		r.upgradeLedger(b)
		inFlight = r.endLostWork(b)
		for rec := range journalTable.Rows(b.Tx, nil, nil) {
			if rec.Settle != nil {
				r.undelivered.Store(rec.Run.JobUID, rec.RunUID)
			}
		}
		clear(byProject)
		for d := range assignedJobsTable.Rows(b.Tx, nil, nil) {
			inProject := cfg.Project == "" || cfg.Project == d.ProjectName || cfg.Project == d.ProjectUID.String()
			if cfg.takes(&d) && inProject {
				byProject[d.ProjectUID] = append(byProject[d.ProjectUID], d.compileSchedule())
			}
		}
	}); err != nil {
		return err
	}
	if err := r.supervisors.Tidy(inFlight); err != nil {
		return err
	}
	if err := r.countLeftoverUsage(func(run proto.UID) bool { return !inFlight[run] }); err != nil {
		return err
	}
	if r.logs, err = supervisor.OpenLogs(LogDir(cfg.StateDir), cfg.AllLogBytes, inFlight); err != nil {
		return err
	}
	if err := r.forgetRemovedLogs(); err != nil {
		return err
	}
	for uid, jobs := range byProject {
		r.project(uid).assignToTasks(jobs)
	}
	return nil
}

// countLeftoverUsage adds to the budgets what the agents of runs that lost their supervisors had reported.
func (r *Runner) countLeftoverUsage(isOver func(run proto.UID) bool) error {
	leftover := supervisor.TakeLeftoverUsage(r.usageDir(), isOver)
	if len(leftover) == 0 {
		return nil
	}
	return r.update(func(b ledger.Ledger) {
		for agent, tokens := range leftover {
			r.addTokensUsed(b, agent, tokens)
		}
	})
}

// endLostWork marks as unknown the runs that the last runner was doing itself when it died, since nothing says how
// far they got. It returns the other runs in flight, and those with retries, which a runner can adopt.
func (r *Runner) endLostWork(b ledger.Ledger) (adoptable map[proto.UID]bool) {
	adoptable = map[proto.UID]bool{}
	for _, rec := range recordsInFlight(b) {
		if rec.Work.Supervised || rec.Retry != nil || r.supervisors.Has(rec.RunUID) {
			adoptable[rec.RunUID] = true
			continue
		}
		markLost(&rec.Evidence)
		if rec.Shared {
			rec.Settle = &proto.ClaimOp{
				Kind:    proto.OpSettle,
				JobUID:  rec.Run.JobUID,
				RunUID:  rec.RunUID,
				Outcome: proto.FireUnknown,
			}
		}
		journalTable.Put(b.Tx, rec.RunUID[:], &rec)
	}
	for _, lock := range slices.Collect(b.Locks()) {
		rec, recorded := journalTable.Get(b.Tx, lock.RunUID[:])
		switch {
		case adoptable[lock.RunUID]:
			continue
		case lock.Orphan:
			rec.HoldUntil = lock.Until
		case !recorded:
			rec = journalRecord{Project: lock.Project, RunUID: lock.RunUID, Run: lock.Run}
			rec.Run.Actor, rec.Evidence.StartedAt = "", lock.Since
			markLost(&rec.Evidence)
			journalTable.Put(b.Tx, rec.RunUID[:], &rec)
		}
		b.Orphan(&lock, rec.HoldUntil)
	}
	return adoptable
}

func recordsInFlight(b ledger.Ledger) (all []journalRecord) {
	for rec := range journalTable.Rows(b.Tx, nil, nil) {
		if rec.Evidence.Status == proto.RunRunning {
			all = append(all, rec)
		}
	}
	return all
}

const runnerLostDetail = "Its runner ended without seeing the outcome."

func markLost(evidence *proto.Evidence) {
	evidence.Status = proto.RunUnknown
	evidence.Summary = proto.Summary{
		Version: 1,
		Message: proto.RunnerLostLine + "\n" + runnerLostDetail,
	}
}

// adoptRuns takes over the runs in flight. It must come before any task decides and any roster is read, since
// those runs hold slots and locks, and may have been cancelled meanwhile.
func (r *Runner) adoptRuns() error {
	var records []journalRecord
	if err := r.view(func(b ledger.Ledger) { records = recordsInFlight(b) }); err != nil {
		return err
	}
	for _, rec := range records {
		p := r.project(rec.Project)
		run := &activeRun{p: p, uid: rec.RunUID, jobUID: rec.Run.JobUID, shared: rec.Shared, record: rec}
		run.handle, run.freeSlot = r.supervisors.Adopt(rec.RunUID), func() {}
		wait := run.awaitSupervisor
		if rec.Retry != nil {
			run.job, run.claim = rec.Retry.Job, rec.Retry.Claim
			run.job.trigger = rec.Retry.Trigger
		}
		if rec.isWaiting() {
			wait = func() (supervisor.Result, bool) { return rec.Retry.Wait.Last, true }
		} else if run.claimed() {
			r.slots.add(-1)
			run.freeSlot = func() { r.slots.add(1) }
		}
		markEnded := func() {}
		if t := p.task(rec.Run.JobUID); t != nil {
			markEnded = t.markInFlight(run, rec.Evidence.StartedAt)
		}
		untrack := run.track()
		r.runs.Go(func() {
			defer markEnded()
			defer untrack()
			run.seeThrough(0, wait)
		})
	}
	if len(records) > 0 {
		r.logger.Info("adopted the runs in flight", "count", len(records))
	}
	return nil
}
