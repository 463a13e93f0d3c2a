package runner

import (
	"cmp"
	"slices"

	"github.com/katacron/katacron/internal/ledger"
	"github.com/katacron/katacron/proto"
)

// apply makes the project's tasks those of a roster, which covers one job or all.
func (p *project) apply(roster *proto.Roster, only proto.UID) {
	p.applying.Lock()
	defer p.applying.Unlock()
	if only.IsZero() {
		clear(p.asOf) // the daemon may have been restored, and count anew
	} else if p.asOf[only] > roster.AfterID {
		return
	} else {
		p.asOf[only] = roster.AfterID
	}
	taken, changed := p.choose(roster)
	var dropped []*duty
	candidates := []*task{p.task(only)}
	if only.IsZero() {
		candidates = p.allTasks()
	}
	for _, t := range candidates {
		if t != nil && t.current() != nil && !taken[t.current().Job.UID] {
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
	return p.r.update(func(b ledger.Book) {
		for _, d := range changed {
			dutiesTable.put(b.Tx, d.key(), d)
		}
		for _, d := range dropped {
			b.Tx.Delete(dutiesTable.Table, d.key())
			b.Tx.Delete(hintsTable.Table, d.Job.UID[:])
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
	_ = p.r.view(func(b ledger.Book) {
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
