package console

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/alert/health"
	"github.com/katacron/katacron/proto"
)

// To check a job is to work out its health. That costs one unit, and one more for each of its machines. A page checks
// what it can within a budget, which in a small fleet is everything, and leaves the rest to the background. So no page
// waits for a pass over all jobs.
const (
	// The first is for what any page counts, and the second for the jobs that it shows.
	countingBudget, showingBudget = 150, 400
	// To explain a trouble may take a look at the state of every machine.
	machinesLookedAtPerUnit = 20
	// The state of a job that has changed is still shown for this long, while it waits to be checked.
	maxOutdatedAge = 30 * time.Second
)

// summary holds an entry for every job, so that no page has to read them all.
type summary struct {
	store   *fold.Store
	rule    health.Rule
	changes changeLog
	// wanted wakes the background, and awaited gives it the jobs that a page is waiting for.
	wanted  chan struct{}
	awaited chan jobBatch
	// drawing counts the pages that are being drawn, to which the background gives way.
	drawing atomic.Int64

	mu       sync.Mutex
	projects map[proto.UID]*projectJobs
	// round counts the times that changes were taken in.
	round int64
}

// projectJobs holds the live jobs of one project.
type projectJobs struct {
	entries map[proto.UID]*entry
	// outdated holds the jobs that must be checked, which may have no entry yet.
	outdated map[proto.UID]outdatedMark
}

// outdatedMark says since when a job's entry has been outdated, and in which round it last changed.
type outdatedMark struct {
	since time.Time
	round int64
}

func newSummary(store *fold.Store, rule health.Rule) *summary {
	return &summary{store: store, rule: rule, wanted: make(chan struct{}, 1), awaited: make(chan jobBatch, maxAwaited)}
}

// stateOf returns a job's entry if its state can be shown, and otherwise nil.
func (p *projectJobs) stateOf(job proto.UID, now time.Time) *entry {
	e := p.entries[job]
	old, isOutdated := p.outdated[job]
	if e == nil || e.State == "" || isOutdated && now.Sub(old.since) > maxOutdatedAge {
		return nil
	}
	return e
}

// unchecked counts the jobs whose state cannot be shown.
func (p *projectJobs) unchecked(now time.Time) (n int) {
	for job := range p.outdated {
		if p.stateOf(job, now) == nil {
			n++
		}
	}
	return n
}

// read calls fn with a project's jobs, which nothing changes meanwhile. It reports whether some are outdated.
func (s *summary) read(project proto.UID, fn func(*projectJobs)) (isOutdated bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	p := s.projects[project]
	if p == nil {
		p = new(projectJobs)
	}
	fn(p)
	return len(p.outdated) > 0
}

// takeInChanges marks the jobs that have changed, as of every write that has been answered.
func (s *summary) takeInChanges(project proto.UID) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.projects == nil {
		s.projects = map[proto.UID]*projectJobs{}
		s.changes.start(s.store)
	}
	changed, p := s.changes.take(project), s.projects[project]
	if p == nil {
		p, changed.all = &projectJobs{entries: map[proto.UID]*entry{}, outdated: map[proto.UID]outdatedMark{}}, true
	}
	s.round++
	delete(s.projects, project) // if the changes are lost halfway, nothing of the project may be kept
	return s.store.View(func(v *fold.View) error {
		p.markOutdated(v, project, changed, s.round)
		s.projects[project] = p
		return nil
	})
}

func (p *projectJobs) markOutdated(v *fold.View, project proto.UID, changed changes, round int64) {
	mark := func(job proto.UID, since time.Time) {
		if old, was := p.outdated[job]; was {
			since = old.since
		}
		p.outdated[job] = outdatedMark{since, round}
	}
	if changed.all {
		for job := range v.JobsByName(project, false) {
			mark(job, changed.since)
		}
	}
	for job := range changed.jobs {
		mark(job, changed.since)
	}
	for parent := range changed.parents {
		for job := range v.NativeJobs(project, parent) {
			mark(job, changed.since)
		}
	}
	for job, e := range p.entries {
		if changed.all || changed.machines && e.dependsOnMachines {
			mark(job, changed.since)
		} else if !e.recheckAt.IsZero() && !e.recheckAt.After(v.Now()) {
			if _, was := p.outdated[job]; !was {
				mark(job, e.recheckAt)
			}
		}
	}
}

// outdatedJobs returns those that are not known to cost more than a budget. If among is not nil, they are of those.
func (s *summary) outdatedJobs(project proto.UID, among []proto.UID, budget int) (jobs []proto.UID) {
	s.read(project, func(p *projectJobs) {
		if among == nil {
			among = slices.Collect(maps.Keys(p.outdated))
		}
		for _, job := range among {
			_, isOutdated := p.outdated[job]
			if e := p.entries[job]; isOutdated && (e == nil || e.cost <= budget) {
				jobs = append(jobs, job)
			}
		}
	})
	return jobs
}

// check checks jobs from the start of a list until the budget is spent. It returns how many it has read, and what
// is left of the budget. A job that costs more than is left gets an entry without a new state, unless mayOverspend.
func (s *summary) check(project proto.UID, jobs []proto.UID, budget int, mayOverspend bool) (read, left int, _ error) {
	if len(jobs) == 0 {
		return 0, budget, nil
	}
	// The snapshot is opened after this, and so has every change of this round.
	var round int64
	s.read(project, func(*projectJobs) { round = s.round })
	var entries []*entry
	err := s.store.View(func(v *fold.View) error {
		owner, _ := v.Project(project)
		for _, uid := range jobs {
			if budget <= 0 {
				break
			}
			job, found := fold.Definition[proto.JobDefinition](v, project, uid)
			e := &entry{UID: uid, isGone: true}
			if found && !job.Deleted() {
				e = newEntry(v, project, &job)
			}
			budget--
			if !e.isGone && (mayOverspend || e.cost <= budget+1) {
				e.setHealth(&job, s.rule.Assess(v, owner, &job))
				budget -= e.cost - 1
				if e.State.Troubled() {
					budget -= len(v.Machines(project).All()) / machinesLookedAtPerUnit
				}
			}
			e.round = round
			entries = append(entries, e)
		}
		return nil
	})
	s.read(project, func(p *projectJobs) {
		for _, e := range entries {
			p.keep(e)
		}
	})
	return len(entries), budget, err
}

func (p *projectJobs) keep(e *entry) {
	last, isOutdated := p.outdated[e.UID]
	old := p.entries[e.UID]
	switch {
	case !isOutdated || old != nil && old.round > e.round:
		return // somebody else has checked it meanwhile
	case e.isGone:
		delete(p.entries, e.UID)
	case e.State == "":
		if old != nil && old.version == e.version {
			e.jobHealth = old.jobHealth
		}
		p.entries[e.UID] = e
		return
	default:
		p.entries[e.UID] = e
	}
	if last.round <= e.round {
		delete(p.outdated, e.UID)
	} else {
		p.outdated[e.UID] = outdatedMark{e.checkedAt, last.round}
	}
}

// refresh brings projects up to date as far as one page can afford, and wakes the background for the rest.
func (s *summary) refresh(projects []proto.Project) error {
	budget := countingBudget
	for _, project := range projects {
		err := s.takeInChanges(project.UID)
		var outdated int
		s.read(project.UID, func(p *projectJobs) { outdated = len(p.outdated) })
		// To check a few of many would cost the page time, and complete nothing.
		if err == nil && outdated <= budget {
			_, budget, err = s.check(project.UID, s.outdatedJobs(project.UID, nil, budget), budget, false)
		}
		if err != nil {
			return err
		}
		if s.read(project.UID, func(*projectJobs) {}) {
			wake(s.wanted)
		}
	}
	return nil
}

// refreshSome spends a page's budget on the jobs that it is about to show, and has the background take the rest first.
func (s *summary) refreshSome(project proto.UID, jobs []proto.UID) error {
	if len(jobs) == 0 {
		return nil
	}
	_, _, err := s.check(project, s.outdatedJobs(project, jobs, showingBudget), showingBudget, false)
	if left := s.outdatedJobs(project, jobs, noLimit); len(left) > 0 {
		select {
		case s.awaited <- jobBatch{project, left}:
		default: // the page asks again
		}
	}
	return err
}
