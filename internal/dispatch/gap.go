package dispatch

import (
	"slices"
	"time"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/instant"
	"github.com/katacron/katacron/proto"
)

// A job has at most this many gaps for one restore. The last takes in all that is left, with any runs in it.
const maxGaps = 100

// stretch is a time, both ends included, of which the log says what happened.
type stretch struct{ first, last time.Time }

// gapsIn returns the parts of a span, whose record a restore has lost, that no run or skip in the log accounts for.
func (v *version) gapsIn(view *fold.View, project proto.UID, lost *proto.SkippedSpan) (gaps []proto.SkippedSpan) {
	after := lost.First.Add(-time.Nanosecond)
	addGapUpTo := func(until time.Time) {
		if span := v.skip(after, until, "", ""); span != nil {
			gaps = append(gaps, span.AsGap())
		}
	}
	for _, known := range accountedFor(view, project, lost) {
		if len(gaps) == maxGaps-1 {
			break
		}
		if known.first.After(after) {
			addGapUpTo(known.first.Add(-time.Nanosecond))
		}
		after = instant.Latest(after, known.last)
	}
	addGapUpTo(lost.Last)
	return gaps
}

// accountedFor returns the runs and skips that lie in a span, in the order in which they begin.
func accountedFor(v *fold.View, project proto.UID, span *proto.SkippedSpan) (known []stretch) {
	for _, at := range v.RunsBetween(project, span.JobUID, span.First, span.Last) {
		known = append(known, stretch{at, at})
	}
	for skip := range v.Skips(project, fold.SkipQuery{Job: span.JobUID}) {
		if skip.Key != "" || skip.LeftToOthers || skip.First.After(span.Last) {
			continue
		}
		if skip.Last.Before(span.First) {
			break
		}
		known = append(known, stretch{skip.First, skip.Last})
	}
	slices.SortFunc(known, func(a, b stretch) int { return a.first.Compare(b.first) })
	return known
}
