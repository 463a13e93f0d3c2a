package runner

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/katacron/katacron/internal/dispatch/ledger"
	"github.com/katacron/katacron/internal/instant"
	"github.com/katacron/katacron/proto"
)

// rosterPosition is a roster's place in the daemon's log, and when it was applied.
type rosterPosition struct {
	afterID int64
	applied time.Time
}

// newerThan reports whether the position is later than that of a roster that was asked for at sent. Positions are
// compared only if the two requests overlapped, since a daemon that was restored counts anew.
func (r rosterPosition) newerThan(roster *proto.Roster, sent time.Time) bool {
	return r.afterID > roster.AfterID && !sent.After(r.applied)
}

// admitRoster reports whether a roster is new enough to apply, and returns the jobs that must keep what a newer
// roster said of them.
func (p *project) admitRoster(
	roster *proto.Roster, only proto.UID, sent time.Time,
) (kept map[proto.UID]rosterPosition, ok bool) {
	if p.fullRoster.newerThan(roster, sent) || p.jobRosters[only].newerThan(roster, sent) {
		return nil, false
	}
	this := rosterPosition{roster.AfterID, p.r.clock.Now()}
	if !only.IsZero() {
		p.jobRosters[only] = this
		return nil, true
	}
	p.fullRoster = this
	maps.DeleteFunc(p.jobRosters, func(_ proto.UID, r rosterPosition) bool { return !r.newerThan(roster, sent) })
	return p.jobRosters, true
}

// applyRoster makes the project's tasks those of a roster, which covers one job or all, and was asked for at sent.
func (p *project) applyRoster(roster *proto.Roster, only proto.UID, sent time.Time) {
	p.applying.Lock()
	defer p.applying.Unlock()
	kept, ok := p.admitRoster(roster, only, sent)
	if !ok {
		return
	}
	p.noteMachine(roster, only)
	keeps := func(job proto.UID) bool {
		_, ok := kept[job]
		return ok
	}
	roster.Duties = slices.DeleteFunc(roster.Duties, func(d proto.Duty) bool { return keeps(d.Job.UID) })
	roster.Deleted = slices.DeleteFunc(roster.Deleted, keeps)
	taken, changed := p.selectJobs(roster)
	var dropped []*assignedJob
	candidates := []*task{p.task(only)}
	if only.IsZero() {
		candidates = p.allTasks()
	}
	for _, t := range candidates {
		if t != nil && t.currentJob() != nil && !taken[t.currentJob().Job.UID] && !keeps(t.currentJob().Job.UID) {
			dropped = append(dropped, t.currentJob())
		}
	}
	if len(changed)+len(dropped) == 0 && (len(roster.Deleted) == 0 || !only.IsZero()) {
		return
	}
	p.changeJobs(changed, dropped, roster.Deleted)
}

func (p *project) changeJobs(changed, dropped []*assignedJob, deleted []proto.UID) {
	if err := p.storeJobs(changed, dropped, deleted); err != nil {
		p.logger.Error("cannot write to the runner's state", "error", err)
	}
	for _, d := range dropped {
		p.task(d.Job.UID).setJob(nil)
	}
	p.assignToTasks(changed)
}

// dropJobsNotTaken lets go of the jobs that the config no longer takes, even if the daemon is away.
func (p *project) dropJobsNotTaken() {
	p.applying.Lock()
	defer p.applying.Unlock()
	var dropped []*assignedJob
	for _, t := range p.allTasks() {
		if d := t.currentJob(); d != nil && !p.r.config().takes(d) {
			dropped = append(dropped, d)
		}
	}
	p.changeJobs(nil, dropped, nil)
}

// selectJobs returns the jobs that the runner takes from a roster, and those among them that are new or changed.
func (p *project) selectJobs(roster *proto.Roster) (taken map[proto.UID]bool, changed []*assignedJob) {
	workflows := map[proto.UID]*proto.Workflow{}
	for i, workflow := range roster.Workflows {
		workflows[workflow.UID] = &roster.Workflows[i]
	}
	machine := cmp.Or(roster.Machine, &proto.RosterMachine{})
	taken = map[proto.UID]bool{}
	for _, offered := range roster.Duties {
		d := &assignedJob{
			Duty:        offered,
			Workflow:    workflows[offered.Job.Definition.Action.WorkflowUID],
			ProjectUID:  p.uid,
			ProjectName: roster.Project.Name,
			Role:        roster.Role,
			TakenAt:     p.r.now(),
		}
		d.MachineName, d.Draining = machine.Name, machine.Idle != ""
		if !d.Draining && !d.usesSharedLedger() {
			d.DrainEndedAt = machine.ResumesAt
		}
		if !p.r.config().takes(d) {
			p.watchDependencies(d) // a change to its workflow may make it an agent's job
			continue
		}
		taken[d.Job.UID] = true
		d = d.compileSchedule().resumedIfDue(p.r.now())
		if t := p.task(d.Job.UID); t != nil && t.currentJob() != nil {
			d.TakenAt = instant.Earliest(t.currentJob().TakenAt, d.TakenAt)
			if d.sameVersion(t.currentJob()) {
				continue
			}
		}
		changed = append(changed, d)
	}
	return taken, changed
}

func (p *project) storeJobs(changed, dropped []*assignedJob, deleted []proto.UID) error {
	return p.r.update(func(b ledger.Ledger) {
		for _, d := range changed {
			if former, ok := assignedJobsTable.Get(b.Tx, d.key()); ok {
				former.compileSchedule()
				p.r.recordLeftBehind(b, &former, former.skipWhenReplaced(d, b.Through(d.Job.UID)))
			} else if !d.usesSharedLedger() {
				uncheckedJobsTable.Put(b.Tx, d.Job.UID[:], &uncheckedJob{Project: d.ProjectUID, Job: d.Job.UID})
				p.r.queuedForOutbox.Store(true)
			}
			assignedJobsTable.Put(b.Tx, d.key(), d)
		}
		for _, d := range dropped {
			isDeleted := slices.Contains(deleted, d.Job.UID)
			p.r.recordLeftBehind(b, d, d.skipWhenDropped(isDeleted, b.Through(d.Job.UID), b.Now))
			assignedJobsTable.Delete(b.Tx, d.key())
			hintsTable.Delete(b.Tx, d.Job.UID[:])
		}
	})
}

func (p *project) watchDependencies(d *assignedJob) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, record := range d.dependencies() {
		if !slices.Contains(p.dependents[record], d.Job.UID) {
			p.dependents[record] = append(p.dependents[record], d.Job.UID)
		}
	}
}

// assignToTasks gives each job to its task. A new task goes on from where the runner's own ledger has got to.
func (p *project) assignToTasks(jobs []*assignedJob) {
	tasks := make([]*task, len(jobs))
	// If the ledger cannot be read, every run that depends on it fails with that error later.
	_ = p.r.view(func(b ledger.Ledger) {
		for i, d := range jobs {
			tasks[i] = &task{p: p, progress: progress{handledThrough: b.Through(d.Job.UID)}}
		}
	})
	for i, d := range jobs {
		if d.missingZone != "" {
			p.logger.Warn("a job is held", "job", d.Job.Name, "reason", proto.MissingZoneText(d.missingZone))
		}
		p.watchDependencies(d)
		p.mu.Lock()
		t := cmp.Or(p.tasks[d.Job.UID], tasks[i], &task{p: p})
		p.tasks[d.Job.UID] = t
		p.mu.Unlock()
		t.setJob(d)
	}
}
