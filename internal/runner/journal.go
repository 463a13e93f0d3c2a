package runner

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/katacron/katacron/internal/dispatch/ledger"
	"github.com/katacron/katacron/internal/runner/outbox"
	"github.com/katacron/katacron/proto"
)

// journalRecord is a run in the journal: all that the daemon must still be told of it.
// Each part can be sent again without harm.
type journalRecord struct {
	Project proto.UID         `json:"project"`
	RunUID  proto.UID         `json:"run_uid"`
	Run     proto.RunIdentity `json:"run"`
	// Evidence has no status if the work never started.
	Evidence proto.Evidence `json:"evidence"`
	// Issue must be made before the run can be observed.
	Issue *proto.CreateIssueRequest `json:"issue,omitzero"`
	// IssueMissedAt is when the daemon was first found to lack the run's issue.
	IssueMissedAt time.Time `json:"issue_missed_at,omitzero"`
	// Shared says that the project's owner holds the claim.
	Shared bool `json:"shared,omitzero"`
	// Settle is sent last, since the owner watches over the evidence until then.
	Settle *proto.ClaimOp `json:"settle,omitzero"`
	// HoldUntil is how long a function may go on after its runner has died.
	HoldUntil time.Time `json:"hold_until,omitzero"`

	revision int64
}

const (
	maxDeliveries = 16
	// A restored daemon has this long to get a run's issue back from its peers. They may hold the
	// run with that issue, and evidence without it would be another run's.
	missingIssueTimeout = 10 * time.Minute
)

// recoverInFlight ends what was in flight when the runner last died. Its processes ended with it, but nothing says how far they got.
func (r *Runner) recoverInFlight(b ledger.Ledger) {
	for _, fire := range slices.Collect(b.Flying()) {
		if fire.Orphan {
			b.Orphan(&fire, fire.Until)
			continue
		}
		rec, ok := journalTable.Get(b.Tx, fire.RunUID[:])
		if !ok {
			fire.Run.Actor = ""
			rec = journalRecord{Project: fire.Project, RunUID: fire.RunUID, Run: fire.Run, Evidence: proto.Evidence{Status: proto.RunRunning, StartedAt: fire.Since}}
			journalTable.Put(b.Tx, rec.RunUID[:], &rec)
		}
		b.Orphan(&fire, rec.HoldUntil)
	}
	var unfinished []journalRecord
	for rec := range journalTable.Rows(b.Tx, nil, nil) {
		if rec.Evidence.Status == proto.RunRunning {
			unfinished = append(unfinished, rec)
		}
	}
	for _, rec := range unfinished {
		rec.Evidence.Status = proto.RunUnknown
		rec.Evidence.Summary = proto.Summary{Version: 1, Message: "reason: runner_lost\nIts runner ended without seeing the outcome."}
		if rec.Shared {
			rec.Settle = &proto.ClaimOp{Kind: proto.OpSettle, JobUID: rec.Run.JobUID, RunUID: rec.RunUID, Outcome: proto.FireUnknown}
		}
		journalTable.Put(b.Tx, rec.RunUID[:], &rec)
	}
}

func isValidationError(err error) bool {
	return err != nil && proto.AsError(err).Code == proto.CodeValidation
}

func (p *project) makeIssue(ctx context.Context, rec *journalRecord) error {
	if rec.Issue == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	api, err := p.api()
	if err != nil {
		return err
	}
	req := *rec.Issue
	req.Actor = p.r.actor
	made, err := api.CreateIssue(ctx, req, "run:"+rec.RunUID.String())
	// A run whose issue cannot be made is still evidence.
	if isValidationError(err) || err != nil && proto.AsError(err).Code == proto.CodeIdempotencyMismatch {
		p.logger.Warn("cannot make a run's issue", "run", rec.RunUID, "error", err)
	} else if err != nil {
		return timeoutAsUnavailable(err)
	}
	rec.Run.IssueUID, rec.Issue = made.Issue.UID, nil
	p.r.storeIssue(rec)
	return nil
}

// storeIssue puts on disk what a record says of its issue. A restored daemon has forgotten the idempotency key, and would make a second.
func (r *Runner) storeIssue(rec *journalRecord) {
	// The evidence is worth more than this precaution, so it goes on if the disk is full.
	_ = r.update(func(b ledger.Ledger) {
		if stored, ok := journalTable.Get(b.Tx, rec.RunUID[:]); ok {
			stored.Run, stored.Issue, stored.IssueMissedAt = rec.Run, rec.Issue, rec.IssueMissedAt
			journalTable.Put(b.Tx, rec.RunUID[:], &stored)
		}
	})
}

// awaitsIssue reports whether a daemon that lacks a run's issue may yet get it.
func (r *Runner) awaitsIssue(rec *journalRecord) bool {
	if rec.IssueMissedAt.IsZero() {
		rec.IssueMissedAt = r.now()
		r.storeIssue(rec)
	}
	return r.now().Sub(rec.IssueMissedAt) < missingIssueTimeout
}

// observe sends the record's evidence, after making the run's issue if that is still to be done.
func (p *project) observe(ctx context.Context, rec *journalRecord) error {
	if err := p.makeIssue(ctx, rec); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	api, err := p.api()
	if err != nil {
		return err
	}
	err = p.sendEvidence(ctx, api, rec)
	if isValidationError(err) && !rec.Run.IssueUID.IsZero() && !p.r.awaitsIssue(rec) {
		rec.Run.IssueUID = proto.UID{} // the issue has left the project, or was lost
		err = p.sendEvidence(ctx, api, rec)
	}
	return timeoutAsUnavailable(err)
}

// sendEvidence keeps in the record what the daemon says of the run, so that the next observation takes one request.
func (p *project) sendEvidence(ctx context.Context, api outbox.Project, rec *journalRecord) error {
	identity := rec.Run
	identity.Actor = cmp.Or(identity.Actor, p.r.actor)
	report := outbox.Report{UID: rec.RunUID, Identity: identity, Evidence: rec.Evidence, Revision: rec.revision}
	err := report.Send(ctx, api)
	rec.revision = report.Revision
	if report.Identity != identity {
		rec.Run = report.Identity
	}
	return err
}

// errFunctionMayBeRunning means that a record must wait, with nothing wrong.
var errFunctionMayBeRunning = errors.New("a function of a runner that died may still be running")

// deliver tells the daemon all that a record holds, and then drops it from the journal.
func (p *project) deliver(rec *journalRecord) error {
	r := p.r
	var err error
	if rec.Evidence.Status != "" {
		r.deliverySlots <- struct{}{}
		err = p.observe(r.apiCtx, rec)
		<-r.deliverySlots
	}
	if outbox.Unavailable(err) {
		return err
	}
	// Evidence that is refused stays for a later try, but holds no lock.
	if err = cmp.Or(err, p.sendOutcome(rec)); err != nil {
		return err
	}
	return r.update(func(b ledger.Ledger) { journalTable.Delete(b.Tx, rec.RunUID[:]) })
}

func (p *project) sendOutcome(rec *journalRecord) (err error) {
	switch op := rec.Settle; {
	case op == nil:
		return nil
	case rec.HoldUntil.After(p.r.now()):
		return errFunctionMayBeRunning
	case op.Kind == proto.OpSettle:
		if _, err = p.claims.do(op); outbox.Unavailable(err) {
			return ownerUnavailableError{err}
		}
		return err
	}
	// A report that a later outcome has overtaken would leave the issue wrong.
	var overtaken bool
	if err := p.r.view(func(b ledger.Ledger) {
		overtaken = b.Failing(rec.Run.JobUID) != (rec.Settle.Outcome.Status() == proto.RunFailed)
	}); err != nil || overtaken {
		return err
	}
	ctx, cancel := context.WithTimeout(p.r.apiCtx, requestTimeout)
	defer cancel()
	api, err := p.api()
	if err == nil {
		_, err = api.Claims(ctx, proto.ClaimsRequest{Actor: p.r.actor, Ops: []proto.ClaimOp{*rec.Settle}})
	}
	return timeoutAsUnavailable(err)
}

// ownerUnavailableError means that the daemon took the evidence, and could not reach its hub with the rest.
type ownerUnavailableError struct{ cause error }

func (e ownerUnavailableError) Error() string { return e.cause.Error() }

// journalQueue returns the journal as a queue for the outbox to flush.
func (r *Runner) journalQueue() outbox.Queue {
	return outbox.PagedQueue[journalRecord]{ReadPage: r.readJournalPage, Deliver: r.deliverIfEnded}
}

func (r *Runner) readJournalPage(after *journalRecord, limit int) (page []journalRecord, err error) {
	var afterKey []byte
	if after != nil {
		afterKey = after.RunUID[:]
	}
	err = r.view(func(b ledger.Ledger) {
		for rec := range journalTable.Rows(b.Tx, nil, afterKey) {
			page = append(page, rec)
			if len(page) == limit {
				break
			}
		}
	})
	return page, err
}

// deliverIfEnded leaves alone the record of a run that was in flight when its page was read, or still is. Such a
// run delivers its own record, and wakes the outbox if that fails.
func (r *Runner) deliverIfEnded(rec *journalRecord) error {
	if rec.Evidence.Status == proto.RunRunning || r.tracked(rec.RunUID) {
		return nil
	}
	return r.project(rec.Project).deliver(rec)
}
