package dispatch

import (
	"slices"

	"github.com/katacron/katacron/cron"
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/instant"
	"github.com/katacron/katacron/proto"
)

// RecordSkips records what a machine has skipped, in order.
func RecordSkips(tx *fold.Tx, project proto.UID, actor string, spans []proto.SkippedSpan) (proto.SkipsResponse, error) {
	var out proto.SkipsResponse
	if err := tx.CheckNotArchived(project); err != nil {
		return out, err
	}
	for _, span := range spans {
		recorded, err := cron.RecordSkip(tx, project, actor, span)
		if err != nil {
			return out, err
		}
		if recorded {
			out.Recorded++
		}
	}
	return out, nil
}

// openPause returns the occurrences that a paused job has skipped so far, or nil. They follow from
// the event that paused it, and become an event of their own when the pause ends.
func openPause(v *fold.View, project proto.UID, job *proto.Job) *proto.ListedSkip {
	if job.Definition.Enabled || job.Deleted() || CheckRunnable(&job.Definition) != nil {
		return nil
	}
	versions := versionsOf(v, project, job)
	present := versions[len(versions)-1]
	for _, earlier := range slices.Backward(versions) {
		if earlier.active() || !earlier.sameOccurrences(&present) {
			break
		}
		present.UpdatedAt = earlier.UpdatedAt
	}
	after := instant.Latest(ledgerOf(v).Through(job.UID), v.ScheduledThrough(project, job.UID))
	until := instant.Earliest(v.Now(), job.Definition.PausedUntil)
	span := present.skip(after, until, proto.Suspended, proto.SkipDetailPaused)
	if span == nil {
		return nil
	}
	span.SkippedAt = span.Last
	return &proto.ListedSkip{SkippedSpan: cron.WithEarlierSkips(v, project, *span), Open: true}
}

// ListSkips returns a page of a job's skips. The first page of a paused job starts with its open
// span, which does not count against the limit.
func ListSkips(v *fold.View, project proto.UID, job *proto.Job, q fold.SkipQuery, limit int) proto.SkipList {
	var page proto.SkipList
	q.Job = job.UID
	open := openPause(v, project, job)
	if open != nil && q.Before == nil {
		page.Skips = append(page.Skips, *open)
		limit++
	}
	for skip := range v.Skips(project, q) {
		if open != nil && skip.Machine == "" && skip.Key == "" && skip.First.Equal(open.First) {
			continue // the open span includes it
		}
		if len(page.Skips) == limit {
			page.NextBeforeUID = page.Skips[limit-1].UID
			break
		}
		page.Skips = append(page.Skips, skip)
	}
	return page
}
