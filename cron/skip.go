package cron

import (
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/proto"
)

// RecordSkip records that occurrences of a job did not run. It reports false if they were already recorded.
// Every skip becomes an event here, whether the daemon or a runner decided on it.
func RecordSkip(tx *fold.Tx, project proto.UID, actor string, span proto.SkippedSpan) (recorded bool, err error) {
	span.First, span.Last = span.First.UTC(), span.Last.UTC()
	span.SkippedAt = span.SkippedAt.UTC()
	for known := range tx.SkipsEndingWith(project, actor, &span) {
		if known.Key == span.Key && known.Reason == span.Reason && !known.First.After(span.First) {
			return false, nil
		}
	}
	span.Continues = earlierSkips(tx.View, project, actor, &span)
	err = tx.Emit(fold.Draft{Project: project, Type: proto.OccurrenceSkipped, Actor: actor, Payload: &span})
	return err == nil, err
}

// earlierSkips returns the span that ends just before the given one and was skipped in the same way, or nil.
func earlierSkips(v *fold.View, project proto.UID, actor string, span *proto.SkippedSpan) *proto.EarlierSkips {
	last, ok := v.LastSkipLike(project, actor, span)
	if !ok || span.Key != "" || last.Key != "" || last.Reason != span.Reason || last.Detail != span.Detail ||
		last.LeftToOthers != span.LeftToOthers || last.MayHaveRun != span.MayHaveRun {
		return nil
	}
	job, err := Get[proto.JobDefinition](v, project, span.JobUID)
	if err != nil {
		return nil
	}
	occurrences := StateOf(v, project, job).Schedule
	if occurrences == nil {
		return nil
	}
	if next, _ := occurrences.Next(last.Last); !next.Equal(span.First) {
		return nil
	}
	return &proto.EarlierSkips{First: last.First, Count: last.Count}
}

// WithEarlierSkips returns a span that is not recorded yet as a list would show it once it is.
func WithEarlierSkips(v *fold.View, project proto.UID, span proto.SkippedSpan) proto.SkippedSpan {
	span.Continues = earlierSkips(v, project, proto.SystemActor, &span)
	return span.Whole()
}
