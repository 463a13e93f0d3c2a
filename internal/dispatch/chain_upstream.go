package dispatch

import (
	"slices"
	"time"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/instant"
	"github.com/katacron/katacron/proto"
)

// This file reads what a job needs to know of the jobs that it comes after.

// outcome is how an upstream job has ended once. As a rule it is one run. For a job placed on each, which another
// comes after together with others, it is one occurrence on all machines, and holds the run that ended last.
type outcome struct {
	fold.AwaitedRun
	// status is failed if any of its runs has failed, and decidedBy is a run that has that status.
	status    proto.RunStatus
	decidedBy proto.UID
}

func outcomeOf(run fold.AwaitedRun) outcome { return outcome{run, run.Status, run.UID} }

type upstreamReader struct {
	view     *fold.View
	project  proto.UID
	follower *proto.Job
	// recheckAt is when the reader stops waiting for a machine, or zero if it waits for none.
	recheckAt time.Time
}

func (r *upstreamReader) readAll() (jobs []*upstreamJob) {
	for _, uid := range r.follower.Definition.Trigger.Upstream() {
		jobs = append(jobs, r.read(uid))
	}
	return jobs
}

func (r *upstreamReader) read(uid proto.UID) *upstreamJob {
	v, upstream := r.view, &upstreamJob{uid: uid}
	isOnly := len(r.follower.Definition.Trigger.Upstream()) == 1
	for run := range v.AwaitedRuns(r.project, r.follower.UID, uid) {
		upstream.outcomes = append(upstream.outcomes, outcomeOf(run))
		if isOnly && len(upstream.outcomes) == maxLinksAtOnce {
			break
		}
	}
	if isOnly {
		return upstream
	}
	job, _ := fold.Definition[proto.JobDefinition](v, r.project, uid)
	upstream.nextRun = r.paceOf(&job, map[proto.UID]bool{})
	runningKeys := map[string]bool{}
	for _, status := range v.Statuses(r.project, uid) {
		for entry := range v.RunningAfter(r.project, uid, status.Machine, fold.Entry{}) {
			run, _ := v.Run(r.project, entry.UID)
			runningKeys[run.ClaimKey()] = true
			if run.BackfillUID.IsZero() {
				upstream.inFlight = append(upstream.inFlight, entry.StartedAt)
			}
		}
	}
	if job.Definition.Placement() == proto.PlaceEach {
		r.joinMachines(&job, upstream, runningKeys)
	}
	return upstream
}

// paceOf goes by a job's schedule or period. A job that comes after others is as slow as the slowest of those. Each
// job is asked once, however many ways lead to it.
func (r *upstreamReader) paceOf(job *proto.Job, seen map[proto.UID]bool) pace {
	seen[job.UID] = true
	var upstream []pace
	for _, uid := range job.Definition.Trigger.Upstream() {
		if earlier, _ := fold.Definition[proto.JobDefinition](r.view, r.project, uid); !seen[uid] {
			upstream = append(upstream, r.paceOf(&earlier, seen))
		}
	}
	occurrences, _ := job.Definition.Trigger.Cadence(job.CreatedAt) // nil in a zone that is missing here
	return func(after time.Time) (next time.Time) {
		if occurrences != nil {
			next, _ = job.Definition.NextActive(occurrences, after)
		} else if period := job.Definition.Period(); period > 0 {
			next = after.Add(period)
		}
		for _, nextRun := range upstream {
			next = instant.Latest(next, nextRun(after))
		}
		return next
	}
}

// joinMachines makes one outcome of the runs of each occurrence. One that some machine has yet to finish counts as in
// flight and, unless it is a backfill's, holds back those after it.
func (r *upstreamReader) joinMachines(job *proto.Job, upstream *upstreamJob, runningKeys map[string]bool) {
	followed, _ := r.view.Run(r.project, r.view.LastFollowedRun(r.project, r.follower.UID, job.UID))
	var joined []outcome
	index := map[string]int{}
	for _, o := range upstream.outcomes {
		switch i, known := index[o.Key]; {
		case o.Key != "" && o.Key == followed.ClaimKey():
			// Its machine has reported after the wait for it was over.
		case o.Key != "" && known:
			o.StartedAt = instant.Earliest(o.StartedAt, joined[i].StartedAt)
			if joined[i].status == proto.RunFailed {
				o.status, o.decidedBy = proto.RunFailed, joined[i].decidedBy
			}
			joined[i] = o
		default:
			index[o.Key], joined = len(joined), append(joined, o)
		}
	}
	upstream.outcomes = nil
	isHeldBack := false
	for i, o := range joined {
		isBackfill := o.Cause == proto.CausedByBackfill
		// Only the latest is waited for, or a run on a machine that has died would hold the chain for good.
		isRunning := runningKeys[o.Key] && (isBackfill || i == len(joined)-1)
		switch {
		case isHeldBack && !isBackfill:
		case !isRunning && !r.awaitsMachine(job, &o):
			upstream.outcomes = append(upstream.outcomes, o)
		case !isBackfill:
			isHeldBack, upstream.inFlight = true, append(upstream.inFlight, o.StartedAt)
		}
	}
	slices.SortStableFunc(upstream.outcomes, compareEnds)
}

// awaitsMachine reports whether one of a job's machines has yet to start an occurrence. That is waited for as long as
// the job's grace and jitter, since the machine may be offline.
func (r *upstreamReader) awaitsMachine(job *proto.Job, o *outcome) bool {
	v := r.view
	until := o.EndedAt.Add(job.Definition.Grace() + time.Duration(job.Definition.Runner.JitterSeconds)*time.Second)
	if o.Key == "" || !v.Now().Before(until) {
		return false
	}
	trigger, _ := v.Signal(r.project, proto.TriggerUID(job.UID, o.Key))
	occurrence, notScheduled := time.Parse(time.RFC3339, o.Key)
	for _, m := range AimOf(v, r.project, job).Machines() {
		progress := v.MachineProgress(r.project, job.UID, m.Machine, o.Key)
		hasStarted := progress.KeyHandled || notScheduled == nil && !progress.Through.Before(occurrence)
		if !hasStarted && whyIdle(v, m) == "" && IsMeantFor(v, r.project, &trigger, m) {
			r.recheckAt = instant.Earliest(r.recheckAt, until)
			return true
		}
	}
	return false
}
