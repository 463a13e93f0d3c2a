package dispatch

import (
	"cmp"
	"slices"
	"time"

	"github.com/katacron/katacron/proto"
)

// The outcomes of a backfill come in any order, and beside those of the present. So they form rounds by their
// occurrences alone: each occurrence of the job that runs least often, with the nearest occurrence of every other.

// backfilledRounds returns the rounds in which all outcomes are the wanted one, and at least one is a backfill's. It
// marks their runs in isTaken. An occurrence that has the wrong outcome is as good as missing, so that its round is
// still there when another backfill has mended it.
func backfilledRounds(after *proto.After, jobs []*upstreamJob, isTaken map[proto.UID]bool) (rounds []round) {
	isBackfilled := func(o outcome) bool { return o.Cause == proto.CausedByBackfill }
	var sample time.Time
	wanted := map[proto.UID][]outcome{}
	for _, job := range jobs {
		if i := slices.IndexFunc(job.outcomes, isBackfilled); i >= 0 {
			sample = job.outcomes[i].At
		}
		wanted[job.uid] = wantedByOccurrence(after, job)
	}
	if sample.IsZero() {
		return nil
	}
	rarest := slices.MaxFunc(jobs, func(a, b *upstreamJob) int {
		return cmp.Compare(a.nextRun.gapAfter(sample), b.nextRun.gapAfter(sample))
	})
	for _, anchor := range wanted[rarest.uid] {
		var r round
		for _, job := range jobs {
			if o, ok := job.nextRun.nearest(wanted[job.uid], anchor.At); ok && !isTaken[o.UID] {
				r = append(r, o)
			}
		}
		if len(r) == len(jobs) && slices.ContainsFunc(r, isBackfilled) {
			for _, o := range r {
				isTaken[o.UID] = true
			}
			slices.SortStableFunc(r, compareEnds)
			rounds = append(rounds, r)
		}
	}
	return rounds
}

// wantedByOccurrence returns the latest outcome of each of a job's occurrences if that is the wanted one, in order.
func wantedByOccurrence(after *proto.After, job *upstreamJob) []outcome {
	all := slices.DeleteFunc(slices.Clone(job.outcomes), func(o outcome) bool {
		return o.Cause != proto.CausedByBackfill && o.Cause != proto.CausedBySchedule
	})
	slices.Reverse(all)
	slices.SortStableFunc(all, compareOccurrences)
	all = slices.CompactFunc(all, func(a, b outcome) bool { return a.At.Equal(b.At) })
	return slices.DeleteFunc(all, func(o outcome) bool { return !after.Accepts(o.status) })
}

// gapAfter returns how far apart the first few runs after an instant lie, together.
func (next pace) gapAfter(at time.Time) time.Duration {
	const runs = 5
	first := next(at)
	last := first
	for i := 0; i < runs && !last.IsZero(); i++ {
		last = next(last)
	}
	return last.Sub(first)
}

// nearest returns the outcome of the occurrence that lies nearest to an instant, if the outcomes have that one. Of two
// that are equally near, it is the earlier.
func (next pace) nearest(outcomes []outcome, at time.Time) (outcome, bool) {
	i, exact := slices.BinarySearchFunc(outcomes, at, func(o outcome, t time.Time) int { return o.At.Compare(t) })
	if exact {
		return outcomes[i], true
	}
	if i > 0 && next(outcomes[i-1].At).Sub(at) >= at.Sub(outcomes[i-1].At) {
		return outcomes[i-1], true
	}
	if i < len(outcomes) {
		asFarBefore := at.Add(-outcomes[i].At.Sub(at))
		return outcomes[i], !next(asFarBefore.Add(-time.Nanosecond)).Before(outcomes[i].At)
	}
	return outcome{}, false
}
