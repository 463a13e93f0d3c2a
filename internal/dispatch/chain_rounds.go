package dispatch

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/katacron/katacron/proto"
)

// This file decides which upstream outcomes belong together. It reads no store and no clock.
//
// A round holds the latest outcome of each upstream job, and is over once all of those are the wanted one. The danger
// is that yesterday's outcome of one job is paired with today's of another, for the job that follows them would then
// stay a day behind for good. These rules keep that from happening:
//
//   - An outcome leaves the round when its job is about to run again.
//   - When all are there, the round waits for the newer runs that are in flight at that moment.
//   - A round in which all are there, and one is not the wanted one, stays open only for somebody to run that job
//     again. The next run that nobody asked for ends it, unmet.
//   - The outcomes of a backfill do not replace each other. Each is paired with the nearest occurrence of the others'.

// upstreamJob is what the rules need to know of one of the jobs that another comes after.
type upstreamJob struct {
	uid proto.UID
	// outcomes is in the order they ended.
	outcomes []outcome
	// inFlight holds when each run that has no outcome yet was started.
	inFlight []time.Time
	// nextRun returns when the job is next expected to run after an instant, or zero if that is not known.
	nextRun func(after time.Time) time.Time
}

// round has one outcome of each upstream job, in the order they ended.
type round []outcome

type roundMaker struct {
	after *proto.After
	jobs  map[proto.UID]*upstreamJob
	// open holds each job's latest outcome, after the earlier ones of the same backfill.
	open map[proto.UID][]outcome
	// awaited names the jobs whose runs in flight the round waits for. It is nil until all outcomes are there.
	awaited map[proto.UID]bool
	over    []round
}

// makeRounds goes through the outcomes in the order they ended, so that it does not matter how late some arrived.
func makeRounds(after *proto.After, jobs []*upstreamJob) *roundMaker {
	m := &roundMaker{after: after, jobs: map[proto.UID]*upstreamJob{}, open: map[proto.UID][]outcome{}}
	var all []outcome
	for _, job := range jobs {
		m.jobs[job.uid], all = job, append(all, job.outcomes...)
	}
	slices.SortStableFunc(all, compareEnds)
	for _, o := range all {
		m.add(o)
	}
	return m
}

func compareEnds(a, b outcome) int { return a.EndedAt.Compare(b.EndedAt) }

func (m *roundMaker) isMet(r round) bool {
	return !slices.ContainsFunc(r, func(o outcome) bool { return !m.after.Accepts(o.status) })
}

func (m *roundMaker) add(o outcome) {
	if before := m.pick(nil); before != nil && !m.isMet(before) && !o.isByHand() && len(m.awaited) == 0 {
		m.end(before)
	}
	m.dropReplaced(&o)
	m.open[o.Job] = append(m.open[o.Job], o)
	delete(m.awaited, o.Job)
	r := m.pick(&o)
	switch {
	case r == nil:
		m.awaited = nil
	case !slices.ContainsFunc(r, func(o outcome) bool { return o.backfilled().IsZero() }):
		m.end(r)
	case !m.awaitsNewerRuns(r, &o) && m.isMet(r):
		m.end(r)
	}
}

func (m *roundMaker) dropReplaced(o *outcome) {
	isBackfill := !o.backfilled().IsZero()
	for job, outcomes := range m.open {
		latest := &outcomes[len(outcomes)-1]
		switch {
		case isBackfill && !latest.backfilled().IsZero():
		case job == o.Job || m.isOutdated(latest, o):
			delete(m.open, job)
		default:
			m.open[job] = outcomes[len(outcomes)-1:]
		}
	}
}

// isOutdated reports whether an outcome's job is about to run again when another job ends. That is so if its next run
// is less than a third as far away as this one. A job that runs far more often than the other is waited for only if
// it is due already.
func (m *roundMaker) isOutdated(o, ended *outcome) bool {
	now := ended.EndedAt
	next, age := m.jobs[o.Job].nextRun(o.EndedAt), now.Sub(o.EndedAt)
	if ended.isByHand() || next.IsZero() || next.Sub(now).Abs() >= age/3 {
		return false
	}
	othersNext := m.jobs[ended.Job].nextRun(now)
	return !next.After(now) || othersNext.IsZero() || age > othersNext.Sub(now)/2
}

// pick returns the open round, or nil while it lacks a job. ended is the outcome that has just been added, or nil.
func (m *roundMaker) pick(ended *outcome) (r round) {
	if len(m.open) < len(m.jobs) {
		return nil
	}
	for _, job := range m.after.JobUIDs {
		outcomes := m.open[job]
		switch {
		case ended != nil && job == ended.Job:
		case ended != nil && !ended.backfilled().IsZero():
			r = append(r, slices.MinFunc(outcomes, func(a, b outcome) int {
				distance := func(o outcome) time.Duration { return o.backfilled().Sub(ended.backfilled()).Abs() }
				return cmp.Compare(distance(a), distance(b))
			}))
		default:
			r = append(r, outcomes[len(outcomes)-1])
		}
	}
	if ended != nil {
		r = append(r, *ended)
	}
	slices.SortStableFunc(r, compareEnds)
	return r
}

// awaitsNewerRuns looks for runs in flight only once in a round. Otherwise two jobs that are nearly always running
// would keep each other waiting for ever.
func (m *roundMaker) awaitsNewerRuns(r round, ended *outcome) bool {
	if m.awaited == nil {
		m.awaited = map[proto.UID]bool{}
		for _, o := range r {
			if m.jobs[o.Job].startedBetween(o.EndedAt, ended.EndedAt) {
				m.awaited[o.Job] = true
			}
		}
	}
	return len(m.awaited) > 0
}

// startedBetween reports whether the job has a run that started between two instants, and was in flight at the second.
func (j *upstreamJob) startedBetween(first, second time.Time) bool {
	isBetween := func(start time.Time) bool { return !start.Before(first) && start.Before(second) }
	later, _ := slices.BinarySearchFunc(j.outcomes, second, func(o outcome, t time.Time) int {
		return o.EndedAt.Compare(t.Add(time.Millisecond))
	})
	hasEndedSince := later < len(j.outcomes) && isBetween(j.outcomes[later].StartedAt)
	return hasEndedSince || slices.ContainsFunc(j.inFlight, isBetween)
}

// end keeps only the outcomes of backfills that come after those of the round.
func (m *roundMaker) end(r round) {
	m.over, m.awaited = append(m.over, r), nil
	for _, taken := range r {
		outcomes := m.open[taken.Job]
		m.open[taken.Job] = outcomes[1+slices.IndexFunc(outcomes, func(o outcome) bool { return o.UID == taken.UID }):]
	}
	maps.DeleteFunc(m.open, func(_ proto.UID, outcomes []outcome) bool { return len(outcomes) == 0 })
}
