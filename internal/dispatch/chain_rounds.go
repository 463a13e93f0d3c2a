package dispatch

import (
	"slices"
	"time"

	"github.com/katacron/katacron/internal/instant"
	"github.com/katacron/katacron/proto"
)

// This file decides which upstream outcomes belong together. It reads no store and no clock.
//
// A round holds one outcome of each upstream job, and is over once all of those are the wanted one. The danger is that
// yesterday's outcome of one job is paired with today's of another, for the job that follows them would then stay a day
// behind for good. So the outcomes of schedules wait in line, and a round gives up its oldest ones for as long as
// the next occurrences of their jobs lie closer to the others. How long the runs took plays no part in that. Any other
// outcome simply takes the place of those before it.

// upstreamJob is what the rules need to know of one of the jobs that another comes after.
type upstreamJob struct {
	uid proto.UID
	// outcomes is in the order they ended.
	outcomes []outcome
	// inFlight holds when each run that has no outcome yet was started.
	inFlight []time.Time
	nextRun  pace
}

// pace returns when a job is next expected to run after an instant, or zero if that is not known.
type pace func(after time.Time) time.Time

// round has one outcome of each upstream job, in the order they ended.
type round []outcome

func compareEnds(a, b outcome) int { return a.EndedAt.Compare(b.EndedAt) }

func compareOccurrences(a, b outcome) int { return a.At.Compare(b.At) }

type roundMaker struct {
	after *proto.After
	jobs  map[proto.UID]*upstreamJob
	// lines holds each job's outcomes that no round has taken or given up. The first of each is in the open round.
	lines map[proto.UID][]outcome
	// unmet is the open round as it last was with an outcome that is not the wanted one, or nil.
	unmet round
	// awaited names the jobs whose runs in flight the round waits for. It is nil until the round has looked for those.
	awaited map[proto.UID]bool
	over    []round
}

// makeRounds goes through the outcomes in the order they ended, so that it does not matter how late some arrived.
func makeRounds(after *proto.After, jobs []*upstreamJob) *roundMaker {
	m := &roundMaker{after: after, jobs: map[proto.UID]*upstreamJob{}, lines: map[proto.UID][]outcome{}}
	isTaken := map[proto.UID]bool{}
	if len(jobs) > 1 {
		m.over = backfilledRounds(after, jobs, isTaken)
	}
	var present []outcome
	for _, job := range jobs {
		m.jobs[job.uid] = job
		for _, o := range job.outcomes {
			if len(jobs) == 1 || o.Cause != proto.CausedByBackfill && !isTaken[o.UID] {
				present = append(present, o)
			}
		}
	}
	slices.SortStableFunc(present, compareEnds)
	for _, o := range present {
		m.add(o)
	}
	return m
}

// full returns the open round, or nil while it lacks a job.
func (m *roundMaker) full() (r round) {
	for _, job := range m.after.JobUIDs {
		if len(m.lines[job]) == 0 {
			return nil
		}
		r = append(r, m.lines[job][0])
	}
	slices.SortStableFunc(r, compareEnds)
	return r
}

// latest returns a job's last outcome that no round has taken or given up, or zero.
func (m *roundMaker) latest(job proto.UID) (o outcome) {
	if line := m.lines[job]; len(line) > 0 {
		return line[len(line)-1]
	}
	return o
}

// remove takes those of the outcomes that are first in their lines out of them.
func (m *roundMaker) remove(outcomes ...outcome) {
	for _, o := range outcomes {
		if line := m.lines[o.Job]; len(line) > 0 && line[0].UID == o.UID {
			m.lines[o.Job] = line[1:]
		}
	}
}

func (m *roundMaker) add(o outcome) {
	if o.Cause != proto.CausedBySchedule {
		for job, line := range m.lines {
			m.lines[job] = line[max(len(line)-1, 0):]
		}
	}
	areScheduled := o.Cause == proto.CausedBySchedule && m.latest(o.Job).Cause == proto.CausedBySchedule
	// Without a pace, nothing would ever move the line up.
	if !areScheduled || m.awaited[o.Job] || m.jobs[o.Job].nextRun(o.At).IsZero() {
		m.lines[o.Job] = nil
	}
	m.lines[o.Job] = append(m.lines[o.Job], o)
	// Somebody who triggers a job wants the round to go on with what it has, and so does a round that has waited.
	mayNarrow := o.Cause != proto.CausedByHand && len(m.awaited) == 0
	delete(m.awaited, o.Job)
	for m.advance(&o, mayNarrow) {
	}
}

// advance takes one step with the open round after an outcome has come, and reports false if there is none to take.
func (m *roundMaker) advance(ended *outcome, mayNarrow bool) bool {
	r := m.full()
	if r == nil {
		return false
	}
	if outdated := m.outdatedIn(r); len(outdated) > 0 && mayNarrow {
		m.giveUp(outdated)
		return true
	}
	if m.awaitsNewerRuns(r, ended) {
		return false
	}
	unwanted := slices.DeleteFunc(slices.Clone(r), func(o outcome) bool { return m.after.Accepts(o.status) })
	if len(unwanted) == 0 {
		m.end(r)
		return true
	}
	m.unmet = r
	replaced := slices.IndexFunc(unwanted, func(o outcome) bool { return len(m.lines[o.Job]) > 1 })
	if replaced >= 0 {
		m.remove(unwanted[replaced])
	}
	return replaced >= 0
}

// giveUp puts a round that could not be met on record, once it loses one of its outcomes for good.
func (m *roundMaker) giveUp(outdated []outcome) {
	m.remove(outdated...)
	m.awaited = nil
	for _, o := range outdated {
		if slices.ContainsFunc(m.unmet, func(member outcome) bool { return member.UID == o.UID }) {
			m.end(m.unmet)
		}
	}
}

func (m *roundMaker) end(r round) {
	m.remove(r...)
	m.over, m.unmet, m.awaited = append(m.over, r), nil, nil
}

// outdatedIn returns the oldest outcomes of a round, if the next runs of their jobs would narrow it. They must do so by
// a tenth of the way to the first of those runs, or jobs that are half a period apart would be paired now one way and
// now the other.
func (m *roundMaker) outdatedIn(r round) []outcome {
	sorted := slices.SortedStableFunc(slices.Values(r), compareOccurrences)
	oldest, newest := sorted[0].At, sorted[len(sorted)-1].At
	var firstNext, lastNext time.Time
	for i, o := range sorted[:len(sorted)-1] {
		next := m.jobs[o.Job].nextRun(o.At)
		if next.IsZero() {
			return nil
		}
		firstNext, lastNext = instant.Earliest(firstNext, next), instant.Latest(lastNext, next)
		narrowed := instant.Latest(newest, lastNext).Sub(instant.Earliest(sorted[i+1].At, firstNext))
		if narrowed < newest.Sub(oldest)-firstNext.Sub(oldest)/10 {
			return sorted[:i+1]
		}
	}
	return nil
}

// awaitsNewerRuns is for outcomes that no schedule ties together. It looks for runs in flight only once in a round, or
// two jobs that are nearly always running would keep each other waiting for ever.
func (m *roundMaker) awaitsNewerRuns(r round, ended *outcome) bool {
	if m.awaited == nil {
		m.awaited = map[proto.UID]bool{}
		for _, o := range r {
			areScheduled := o.Cause == proto.CausedBySchedule && ended.Cause == proto.CausedBySchedule
			if !areScheduled && m.jobs[o.Job].startedBetween(o.EndedAt, ended.EndedAt) {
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
	for _, o := range j.outcomes[later:] {
		if o.Cause != proto.CausedByBackfill {
			return isBetween(o.StartedAt) || slices.ContainsFunc(j.inFlight, isBetween)
		}
	}
	return slices.ContainsFunc(j.inFlight, isBetween)
}
