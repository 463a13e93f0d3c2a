package alert

import (
	"maps"
	"time"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/alert/health"
	"github.com/katacron/katacron/internal/dispatch"
	"github.com/katacron/katacron/internal/instant"
	"github.com/katacron/katacron/proto"
)

// This file finds the machines that have no runner.

// A machine may be without a runner for this long without an alert, as it is during a restart.
const runnerPatience = time.Minute

// absentRunner is a machine without a runner, for which the late jobs there wait.
type absentRunner struct {
	trouble
	// stopped says that it was stopped on purpose. That is no trouble until a job is late for it.
	stopped, added bool
}

func (g *grouping) addRunners() {
	for _, m := range g.project.lackingRunners {
		if runner := g.absentRunnerOf(m.Machine); runner != nil {
			g.addRunner(m.Machine, runner)
		}
	}
}

func (g *grouping) addRunner(machine proto.Machine, runner *absentRunner) {
	if runner.added {
		return
	}
	runner.added = true
	// An alert that its jobs have opened for the machine meanwhile becomes this one.
	if name := qualified(machine); g.isOpen(familyMachine, name) && !g.isOpen(familyRunner, name) {
		g.add(familyMachine, name, runner.trouble)
	} else {
		g.add(familyRunner, name, runner.trouble)
	}
}

// absentRunnerOf returns nil for a machine that has a runner, or need not have one.
func (g *grouping) absentRunnerOf(machine proto.Machine) *absentRunner {
	m := g.project.fleet.Find(machine)
	if m == nil || m.Report.State == proto.RunnerUp || m.Settings.IsDraining(g.now) {
		return nil
	}
	runner, known := g.absentRunners[machine]
	if !known {
		runner = g.findAbsentRunner(m)
		g.absentRunners[machine] = runner
	}
	return runner
}

func (g *grouping) findAbsentRunner(m *fold.MachineRecord) *absentRunner {
	spoke := g.project.watcher.rule.StatusOf(g.view, g.project.uid, m).Spoke
	if spoke.Ephemeral > 0 && m.Report.State == proto.RunnerStopped {
		return nil // it is on its way out
	}
	since := instant.Earliest(dispatch.RunnerGoneSince(m), g.now)
	runner := &absentRunner{stopped: !health.LacksRunner(m), trouble: trouble{
		cause:     proto.AlertNoRunner,
		machine:   m.Name,
		actor:     m.Actor,
		listed:    true,
		detail:    health.DescribeRunner(m),
		since:     since,
		renewedAt: since,
		raiseAt:   never,
	}}
	if spoke.State == dispatch.Offline || spoke.State == dispatch.Revoked {
		// Nothing says that the runner is back, so its alert stays until the spoke's takes its place.
		isOpen := g.isInCrowd(familyRunner, runner.trouble) ||
			g.isOpen(familyRunner, qualified(m.Machine)) || g.isOpen(familyMachine, qualified(m.Machine))
		if !isOpen || spoke.Ephemeral == 0 && !g.awayUntil(&spoke, spokePatience).After(g.now) {
			return nil
		}
		return runner
	}
	if !runner.stopped {
		// After any start, the runner needs a moment to check in, and its spoke to pass that on.
		runner.raiseAt = instant.Latest(
			since.Add(runnerPatience),
			m.Settings.ResumesAt.Add(runnerPatience),
			g.project.started.Add(runnerPatience),
			spoke.ConnectedAt.Add(settleTime),
		)
	}
	return runner
}

// addToRunner gives a problem to the alert of its machine's runner, and reports whether that took it.
func (g *grouping) addToRunner(job *jobReport, p *problem, t trouble) bool {
	runner := g.absentRunnerOf(p.Machine)
	if runner == nil || p.NoMore || p.State == proto.HealthOffline {
		return false
	}
	// What a stop has cut short, and what else is wrong with a job, is told as that.
	if runner.stopped && (!p.IsLate() || p.onlyBeforeStart || g.project.issues.open[jobAlertID(job.uid)] != nil) {
		return false
	}
	if p.CutShort || p.onlyBeforeStart {
		t.raiseAt = instant.Latest(t.raiseAt, runner.raiseAt)
	}
	t.cause, t.since, t.renewedAt = proto.AlertNoRunner, time.Time{}, time.Time{}
	g.addRunner(p.Machine, runner)
	g.add(familyRunner, qualified(p.Machine), t)
	return true
}

// noteReturns records the runners that are back. The empty machine stands for any.
func (p *project) noteReturns(fleet *fold.Machines, changed []proto.Machine, now time.Time) {
	maps.DeleteFunc(p.returnedAt, func(_ proto.Machine, at time.Time) bool { return now.Sub(at).Abs() > rerunTime })
	for _, machine := range changed {
		before, after := p.fleet.Find(machine), fleet.Find(machine)
		wasGone := before != nil && before.Report.State != proto.RunnerUp
		if wasGone && after != nil && after.Report.State == proto.RunnerUp {
			p.returnedAt[machine], p.returnedAt[proto.Machine{}] = now, now
		}
	}
}

// waitForRerun returns until when a job that was late while a runner was gone waits for that runner to run it.
func (g *grouping) waitForRerun(job *jobReport, p *problem) time.Time {
	machine := p.Machine
	if job.takesTurns {
		machine = proto.Machine{}
	}
	returned := g.project.returnedAt[machine]
	if !p.IsLate() || p.NoMore || !returned.After(p.Missed) {
		return time.Time{}
	}
	return returned.Add(rerunTime)
}
