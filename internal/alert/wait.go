package alert

import (
	"cmp"
	"time"

	"github.com/katacron/katacron/internal/dispatch"
	"github.com/katacron/katacron/internal/instant"
	"github.com/katacron/katacron/proto"
)

// This file decides how long a job's problem waits for news before it may open an alert.

const (
	// A spoke that comes back with skips, or a runner that comes back, has this long to run the jobs that were missed.
	// That is enough for the frequent ones.
	rerunTime = 90 * time.Second
	// No problem waits longer for a report, or a spoke that keeps restarting would put its alerts off for ever.
	longestWait = 5 * time.Minute
	// The runs that die with one runner reach the hub within this time, as their locks run out one by one.
	gatherTime = 15 * time.Second
)

// wait names one that goes on from pass to pass.
type wait struct {
	job     proto.UID
	machine proto.Machine
	forRuns bool
}

// waitingSince returns the time of the first in the row of passes that have asked about a wait.
func (g *grouping) waitingSince(w wait) time.Time {
	g.waits[w] = instant.Earliest(cmp.Or(g.project.waits[w], g.now), g.now)
	return g.waits[w]
}

// waitForReport returns until when a problem waits for a report that would clear it.
func (g *grouping) waitForReport(job *jobReport, p *problem) time.Time {
	until := instant.Latest(g.reportExpectedUntil(p), g.waitForRerun(job, p))
	if !until.After(g.now) {
		return until
	}
	return instant.Earliest(until, g.waitingSince(wait{job: job.uid, machine: p.Machine}).Add(longestWait))
}

func (g *grouping) reportExpectedUntil(p *problem) (until time.Time) {
	if p.AwaitedSince.IsZero() {
		return until
	}
	if p.AwaitedSince.Before(g.project.started) {
		until = g.project.started.Add(settleTime)
	}
	switch spoke := g.presenceOf(p.Machine); {
	case spoke.State == dispatch.Offline:
		return instant.Latest(until, g.awayUntil(&spoke, spokePatienceWhenLate))
	case spoke.State != dispatch.Connected:
		return until
	case !spoke.LastSeen.After(p.Since):
		// It may have frozen. Within seconds it answers a probe, or shows as away.
		return never
	case !spoke.ConnectedAt.After(instant.Earliest(p.Missed, p.Since)):
		return until
	case p.Skipped != "":
		return instant.Latest(until, spoke.ConnectedAt.Add(rerunTime))
	default:
		return instant.Latest(until, spoke.ConnectedAt.Add(settleTime))
	}
}

// waitForOtherRuns returns until when a run that lost its runner waits to see whether other jobs' runs did too.
func (g *grouping) waitForOtherRuns(job *jobReport, p *problem) time.Time {
	if !p.lostItsRunner() {
		return time.Time{}
	}
	since := g.waitingSince(wait{job: job.uid, machine: p.Machine, forRuns: true})
	running := g.countCutShort().running
	if running == 0 || running == 1 && job.running > 0 {
		return time.Time{}
	}
	return since.Add(gatherTime)
}
