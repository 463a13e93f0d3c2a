package alert

import (
	"maps"
	"slices"
	"time"

	"github.com/katacron/katacron/internal/alert/health"
	"github.com/katacron/katacron/internal/instant"
	"github.com/katacron/katacron/proto"
)

// This file finds the problems of jobs that are really their machine's, or the project's.

// addToShared gives a problem to the alert of its machine or of the project, and reports whether one took it.
func (g *grouping) addToShared(job *jobReport, p *problem, t trouble) bool {
	machine := p.Machine
	if p.NoMore {
		machine = proto.Machine{} // it stays late whatever becomes of its machine
	}
	name := qualified(machine)
	ofMachine := p.IsLate() || p.lostItsRunner()
	switch {
	case ofMachine && g.isOpen(familyMachine, name):
		g.addToMachine(name, p, t)
	case p.State == proto.HealthOffline:
		spoke := g.presenceOf(machine)
		t.machine, t.since, t.renewedAt = spoke.Name, time.Time{}, time.Time{}
		t.listed = health.EnrolledMachine(g.project.fleet, spoke.Actor) != nil
		g.add(familyLink, spoke.Name, t)
	case !ofMachine:
		return false
	case g.addToRunner(job, p, t):
	case name != "" && g.isInCrowd(familyMachine, t):
		g.addToMachine(name, p, t)
	case p.onlyBeforeStart && job.gap != nil:
		// The restore's alert tells of it.
	case p.onlyBeforeStart:
		t.cause = proto.AlertDowntime
		t.raiseAt = instant.Latest(t.raiseAt, g.project.started.Add(downtimeWait))
		g.add(familyDowntime, "", t)
	case g.isOneOfSeveral(p, machine):
		g.addToMachine(name, p, t)
	default:
		return false
	}
	return true
}

func (g *grouping) isOneOfSeveral(p *problem, machine proto.Machine) bool {
	switch {
	case p.lostItsRunner():
		counted := g.countCutShort()
		return counted.on[machine] > 1 || counted.anywhere > crowd
	case machine == proto.Machine{}:
		return g.missedOn(machine) > crowd
	default:
		return g.missedOn(machine) > 1
	}
}

func (g *grouping) addToMachine(machine string, p *problem, t trouble) {
	t.cause = proto.AlertLate
	if p.CutShort {
		t.cause = proto.AlertFailing
	} else if p.HoldsLock {
		t.cause = proto.AlertStuck
	}
	if machine == "" {
		t.machine, t.actor, t.listed = "", "", false
	}
	g.add(familyMachine, machine, t)
}

// missedOn counts the jobs that have missed an occurrence on a machine. Those that are not overdue yet count
// too, or the first job to be so would get an alert of its own.
func (g *grouping) missedOn(machine proto.Machine) int {
	if g.missed != nil {
		return g.missed[machine]
	}
	g.missed = map[proto.Machine]int{}
	for _, job := range g.project.reports {
		missedOn := map[proto.Machine]bool{}
		for _, m := range job.machines {
			if isDue(m.missedAt, g.now) {
				missedOn[m.dueOn] = true
			}
		}
		for _, p := range job.allProblems() {
			switch {
			case !p.IsLate():
			case p.NoMore:
				clear(missedOn)
				missedOn[proto.Machine{}] = true
			case !p.Skipped.Blocks():
				missedOn[p.Machine] = true
			}
		}
		for machine := range missedOn {
			g.missed[machine]++
		}
	}
	return g.missed[machine]
}

func (r *jobReport) allProblems() []problem {
	return slices.Concat(slices.Collect(maps.Values(r.problems))...)
}

// lostItsRunner reports whether the problem is a run whose runner has died, stopped or fallen silent.
func (p *problem) lostItsRunner() bool { return p.CutShort || p.HoldsLock }

// cutShortJobs counts the jobs whose last run lost its runner, without those whose own alert has told of it.
type cutShortJobs struct {
	on       map[proto.Machine]int
	anywhere int
	// running counts the jobs to which the same may be about to happen.
	running int
}

func (g *grouping) countCutShort() *cutShortJobs {
	if g.cutShort != nil {
		return g.cutShort
	}
	g.cutShort = &cutShortJobs{on: map[proto.Machine]int{}}
	for _, job := range g.project.reports {
		if job.running > 0 {
			g.cutShort.running++
		}
		found := false
		for _, p := range job.allProblems() {
			if p.lostItsRunner() && !g.project.issues.open[jobAlertID(job.uid)].hasToldOf(job, &p) {
				g.cutShort.on[p.Machine]++
				found = true
			}
		}
		if found {
			g.cutShort.anywhere++
		}
	}
	return g.cutShort
}
