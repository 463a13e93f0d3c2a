package runner

import (
	"cmp"
	"context"
	"crypto/sha256"
	"math"
	"slices"
	"sync"

	"github.com/katacron/katacron/internal/dispatch/ledger"
	"github.com/katacron/katacron/internal/runner/outbox"
	"github.com/katacron/katacron/internal/table"
	"github.com/katacron/katacron/proto"
)

// This file gets the skips that a runner decides on by itself to its daemon, where they become
// events. Each is stored in the commit that moves the runner's own ledger past it.

// unsentSkipsTable is by job and occurrence, since a daemon joins spans only if they arrive in order.
var unsentSkipsTable = table.Named[unsentSkip]("runner.skips")

// skipsPerRequest keeps a request small even if every span has the longest texts.
const skipsPerRequest = 50

type unsentSkip struct {
	Project proto.UID         `json:"project"`
	Span    proto.SkippedSpan `json:"span"`
}

func (s *unsentSkip) key() []byte {
	keyHash := sha256.Sum256([]byte(s.Span.Key))
	return slices.Concat(s.Span.JobUID[:], []byte(s.Span.Last.UTC().Format("20060102150405.000")), keyHash[:8])
}

// applyToOwnLedger does an operation on the runner's own ledger, and stores the skip that it leads to, if any.
func (r *Runner) applyToOwnLedger(b ledger.Ledger, d *assignedJob, op *proto.ClaimOp) proto.ClaimResult {
	skew := r.project(d.ProjectUID).skewOf(d)
	b.Now, b.SteadySince = b.Now.Add(skew), b.SteadySince.Add(skew)
	b.FollowClock(&d.Job)
	return r.applyToOwnLedgerAs(b, r.actor, d, op)
}

func (r *Runner) applyToOwnLedgerAs(
	b ledger.Ledger, actor string, d *assignedJob, op *proto.ClaimOp,
) proto.ClaimResult {
	result := b.Apply(d.ProjectUID, &d.Job, actor, op)
	if result.Skipped != nil {
		r.storeSkip(b, d, *result.Skipped)
	}
	return result.ClaimResult
}

// recordLeftBehind stores the skip of what a version of a job leaves unhandled. The skip may be nil.
func (r *Runner) recordLeftBehind(b ledger.Ledger, former *assignedJob, skip *proto.FireSkip) {
	if skip != nil {
		op := proto.ClaimOp{Kind: proto.OpSkip, DefinitionEventUID: former.Job.DefinitionEventUID, Skip: skip}
		r.applyToOwnLedger(b, former, &op)
	}
}

func (r *Runner) storeSkip(b ledger.Ledger, d *assignedJob, span proto.SkippedSpan) {
	span.Machine = r.config().Label
	span.LeftToOthers = d.usesSharedLedger()
	span.SkippedAt = cmp.Or(span.SkippedAt, b.Now)
	skip := unsentSkip{Project: d.ProjectUID, Span: span}
	unsentSkipsTable.Put(b.Tx, skip.key(), &skip)
	r.queuedForOutbox.Store(true)
}

// skipQueue is the outbox's queue of unsent skips.
type skipQueue struct {
	r *Runner
	// flushing keeps the spans in order when a status asks for a flush beside the outbox's own.
	flushing sync.Mutex
}

// Flush implements outbox.Queue.
func (q *skipQueue) Flush() (failure error) {
	q.flushing.Lock()
	defer q.flushing.Unlock()
	var after []byte
	for !outbox.Unavailable(failure) {
		page, err := q.readPage(after)
		if err != nil || len(page) == 0 {
			return cmp.Or(err, failure)
		}
		after = page[len(page)-1].key()
		err = q.send(page)
		if err != nil && !outbox.Unavailable(err) && len(page) > 1 {
			err = q.sendOneByOne(page)
		}
		failure = cmp.Or(err, failure)
	}
	return failure
}

// readPage returns the next skips, as long as they are of one project.
func (q *skipQueue) readPage(after []byte) (page []unsentSkip, err error) {
	err = q.r.view(func(b ledger.Ledger) {
		for skip := range unsentSkipsTable.Rows(b.Tx, nil, after) {
			if len(page) == skipsPerRequest || len(page) > 0 && skip.Project != page[0].Project {
				break
			}
			page = append(page, skip)
		}
	})
	return page, err
}

// sendOneByOne keeps a span that the daemon refuses from holding up the others. That one stays for a later try.
func (q *skipQueue) sendOneByOne(page []unsentSkip) (failure error) {
	for i := 0; i < len(page) && !outbox.Unavailable(failure); i++ {
		failure = cmp.Or(q.send(page[i:i+1]), failure)
	}
	return failure
}

func (q *skipQueue) send(page []unsentSkip) error {
	api, err := q.r.project(page[0].Project).api()
	if err != nil {
		return err
	}
	req := proto.SkipsRequest{Actor: q.r.actor}
	for _, skip := range page {
		req.Skips = append(req.Skips, skip.Span)
	}
	ctx, cancel := context.WithTimeout(q.r.apiCtx, requestTimeout)
	defer cancel()
	if _, err := api.RecordSkips(ctx, req); err != nil {
		return timeoutAsUnavailable(err)
	}
	return q.r.update(func(b ledger.Ledger) {
		for _, skip := range page {
			unsentSkipsTable.Delete(b.Tx, skip.key())
		}
	})
}

// upgradeLedger converts a ledger of format version 1, and queues the skips that only it knew of.
// Those of a job placed on one were told to the hub when they happened.
func (r *Runner) upgradeLedger(b ledger.Ledger) {
	history := b.Upgrade(math.MaxInt)
	if len(history) == 0 {
		return
	}
	for _, d := range slices.Collect(assignedJobsTable.Rows(b.Tx, nil, nil)) {
		if d.usesSharedLedger() {
			continue
		}
		for _, skip := range history[d.Job.UID].Skips {
			r.storeSkip(b, &d, skip.Of(&d.Job))
		}
	}
}
