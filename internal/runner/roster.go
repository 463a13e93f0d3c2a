package runner

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/katacron/katacron/internal/dispatch/ledger"
	"github.com/katacron/katacron/proto"
)

// reading is a roster's place in the daemon's log, and when it was applied.
type reading struct {
	afterID int64
	applied time.Time
}

// overtakes reports whether the reading is newer than a roster that was asked for at sent. Places
// are compared only if the two requests overlapped, since a daemon that was restored counts anew.
func (r reading) overtakes(roster *proto.Roster, sent time.Time) bool {
	return r.afterID > roster.AfterID && !sent.After(r.applied)
}

// admit reports whether a roster is new enough to apply, and returns the jobs that must keep what a newer one said.
func (p *project) admit(roster *proto.Roster, only proto.UID, sent time.Time) (kept map[proto.UID]reading, ok bool) {
	if p.whole.overtakes(roster, sent) || p.newer[only].overtakes(roster, sent) {
		return nil, false
	}
	this := reading{roster.AfterID, p.r.clock.Now()}
	if !only.IsZero() {
		p.newer[only] = this
		return nil, true
	}
	p.whole = this
	maps.DeleteFunc(p.newer, func(_ proto.UID, r reading) bool { return !r.overtakes(roster, sent) })
	return p.newer, true
}

// apply makes the project's tasks those of a roster, which covers one job or all, and was asked for at sent.
func (p *project) apply(roster *proto.Roster, only proto.UID, sent time.Time) {
	p.applying.Lock()
	defer p.applying.Unlock()
	kept, ok := p.admit(roster, only, sent)
	if !ok {
		return
	}
	keeps := func(job proto.UID) bool { _, ok := kept[job]; return ok }
	roster.Duties = slices.DeleteFunc(roster.Duties, func(d proto.Duty) bool { return keeps(d.Job.UID) })
	roster.Deleted = slices.DeleteFunc(roster.Deleted, keeps)
	taken, changed := p.choose(roster)
	var dropped []*duty
	candidates := []*task{p.task(only)}
	if only.IsZero() {
		candidates = p.allTasks()
	}
	for _, t := range candidates {
		if t != nil && t.current() != nil && !taken[t.current().Job.UID] && !keeps(t.current().Job.UID) {
			dropped = append(dropped, t.current())
		}
	}
	if len(changed)+len(dropped) == 0 && (len(roster.Deleted) == 0 || !only.IsZero()) {
		return
	}
	if err := p.remember(changed, dropped, roster.Deleted); err != nil {
		p.logger.Error("cannot write to the runner's state", "error", err)
	}
	for _, d := range dropped {
		p.task(d.Job.UID).set(nil)
	}
	p.adopt(changed)
}

// choose returns the jobs that the runner takes from a roster, and those among them that are new or changed.
func (p *project) choose(roster *proto.Roster) (taken map[proto.UID]bool, changed []*duty) {
	workflows := map[proto.UID]*proto.Workflow{}
	for i, workflow := range roster.Workflows {
		workflows[workflow.UID] = &roster.Workflows[i]
	}
	taken = map[proto.UID]bool{}
	for _, offered := range roster.Duties {
		d := &duty{
			Duty: offered, Workflow: workflows[offered.Job.Definition.Action.WorkflowUID],
			ProjectUID: p.uid, ProjectName: roster.Project.Name, Role: roster.Role, TakenAt: p.r.now(),
		}
		if !p.r.cfg.takes(d) {
			p.depend(d) // a change to its workflow may make it an agent's job
			continue
		}
		taken[d.Job.UID] = true
		if t := p.task(d.Job.UID); t != nil && t.current() != nil {
			if d.TakenAt = t.current().TakenAt; d.same(t.current()) {
				continue
			}
		}
		changed = append(changed, d.compile())
	}
	return taken, changed
}

func (p *project) remember(changed, dropped []*duty, deleted []proto.UID) error {
	return p.r.update(func(b ledger.Ledger) {
		for _, d := range changed {
			dutiesTable.Put(b.Tx, d.key(), d)
		}
		for _, d := range dropped {
			dutiesTable.Delete(b.Tx, d.key())
			hintsTable.Delete(b.Tx, d.Job.UID[:])
		}
		for _, job := range deleted {
			b.DropCursors(job)
		}
	})
}

func (p *project) depend(d *duty) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, record := range d.dependencies() {
		if !slices.Contains(p.dependents[record], d.Job.UID) {
			p.dependents[record] = append(p.dependents[record], d.Job.UID)
		}
	}
}

// adopt gives each duty to its task, which goes on from the runner's own ledger if it is new.
func (p *project) adopt(duties []*duty) {
	tasks := make([]*task, len(duties))
	// A ledger that cannot be read fails each fire that would rest on it.
	_ = p.r.view(func(b ledger.Ledger) {
		for i, d := range duties {
			tasks[i] = &task{p: p, progress: progress{through: b.Through(d.Job.UID)}}
		}
	})
	for i, d := range duties {
		p.depend(d)
		p.mu.Lock()
		t := cmp.Or(p.tasks[d.Job.UID], tasks[i], &task{p: p})
		p.tasks[d.Job.UID] = t
		p.mu.Unlock()
		t.set(d)
	}
}
