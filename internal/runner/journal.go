package runner

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/katacron/katacron/internal/dispatch/ledger"
	"github.com/katacron/katacron/internal/instant"
	"github.com/katacron/katacron/internal/runner/outbox"
	"github.com/katacron/katacron/proto"
)

// journalRecord is a run in the journal: everything that the daemon must still be told about it. Each part can be
// sent again without harm.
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
	// Settle is sent last, because the owner treats the run as in flight until then, and so notices if it is lost.
	Settle *proto.ClaimOp `json:"settle,omitzero"`
	// HoldUntil is how long a function may go on after its runner has died.
	HoldUntil time.Time `json:"hold_until,omitzero"`
	// Cursor is a function's next one, if the owner has yet to be given it. It is sent first.
	Cursor jsontext.Value `json:"cursor,omitzero"`
	// Work is what a runner needs to adopt the run.
	Work runTerms `json:"work,omitzero"`
	// Retry is set if the run may start its work more than once.
	Retry *retryState `json:"retry,omitzero"`

	// revision is the daemon's revision of the run as last seen. It is not stored.
	revision int64
}

// hasLog reports whether the run has a log. That of a function holds only the notes on its attempts.
func (rec *journalRecord) hasLog() bool { return rec.Work.Supervised || rec.Retry != nil }

// isWaiting reports whether the run is between attempts, and so has no work going on.
func (rec *journalRecord) isWaiting() bool {
	return rec.Evidence.Status == proto.RunRunning && rec.Retry != nil && rec.Retry.Wait != nil
}

// runTerms is what it takes to see a run to its end. The job may have been changed or deleted by then.
type runTerms struct {
	JobName     string    `json:"job_name,omitzero"`
	ProjectName string    `json:"project_name,omitzero"`
	Agent       string    `json:"agent,omitzero"`
	Due         proto.Due `json:"due,omitzero"`
	// Supervised says that the work is processes, and Calls that it is a function. Otherwise it is a notification.
	Supervised bool `json:"supervised,omitzero"`
	Calls      bool `json:"calls,omitzero"`
	// Each of these is zero for none.
	TimeoutSeconds  int64 `json:"timeout_seconds,omitzero"`
	TakeoverSeconds int64 `json:"takeover_seconds,omitzero"`
}

func termsOf(d *assignedJob, due proto.Due) runTerms {
	job := &d.Job.Definition
	return runTerms{
		JobName:         d.Job.Name,
		ProjectName:     d.ProjectName,
		Agent:           job.Agent(),
		Due:             due,
		Supervised:      job.StartsProcesses(),
		Calls:           d.function() != nil,
		TimeoutSeconds:  int64(d.timeout() / time.Second),
		TakeoverSeconds: job.Runner.TakeoverSeconds,
	}
}

func (w *runTerms) timeout() time.Duration { return time.Duration(w.TimeoutSeconds) * time.Second }

// goesOn reports whether the work goes on if its lock cannot be renewed.
func (w *runTerms) goesOn() bool { return w.Calls || w.Supervised && w.TakeoverSeconds == 0 }

const (
	maxDeliveries = 16
	// A restored daemon has this long to get a run's issue back from its peers. They may hold the run with that
	// issue, and a report without the issue would conflict with the run's identity.
	missingIssueTimeout = 10 * time.Minute
)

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
	// A run is reported even if its issue cannot be made.
	if isValidationError(err) || err != nil && proto.AsError(err).Code == proto.CodeIdempotencyMismatch {
		p.logger.Warn("cannot make a run's issue", "run", rec.RunUID, "error", err)
	} else if err != nil {
		return timeoutAsUnavailable(err)
	}
	rec.Run.IssueUID = made.Issue.UID
	rec.Issue = nil
	p.r.storeIssue(rec)
	return nil
}

// storeIssue writes what a record says of its issue to the journal, so that the run keeps its identity even if a
// restored daemon would answer in another way.
func (r *Runner) storeIssue(rec *journalRecord) {
	// Reporting the run matters more than this precaution, so it goes on even if the disk is full.
	_ = r.update(func(b ledger.Ledger) {
		if stored, ok := journalTable.Get(b.Tx, rec.RunUID[:]); ok {
			stored.Run = rec.Run
			stored.Issue = rec.Issue
			stored.IssueMissedAt = rec.IssueMissedAt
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
	// Giving up cannot be undone, so time that the runner has not seen pass does not count.
	now, steadySince := r.readClock()
	return now.Sub(instant.Latest(rec.IssueMissedAt, steadySince)) < missingIssueTimeout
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
	report.HasNews = rec.Evidence.Status == proto.RunRunning && rec.Evidence.Summary.Message != ""
	err := report.Send(ctx, api)
	rec.revision = report.Revision
	if report.Identity != identity {
		rec.Run = report.Identity
	}
	return err
}

// errFunctionMayBeRunning means that a record must wait, although nothing has failed.
var errFunctionMayBeRunning = errors.New("a function of a runner that died may still be running")

// deliver tells the daemon all that a record holds, and then drops it from the journal.
func (p *project) deliver(rec *journalRecord) error {
	r := p.r
	if len(rec.Cursor) > 0 {
		if recorded, err := p.sendCursor(rec); err != nil || !recorded {
			return err
		}
	}
	var err, outputErr error
	if rec.Evidence.Status != "" {
		r.deliverySlots <- struct{}{}
		if err = p.observe(r.apiCtx, rec); err == nil {
			outputErr = p.sendOutputEnd(rec)
		}
		<-r.deliverySlots
	}
	if outbox.Unavailable(err) {
		return err
	}
	// A run that the daemon refused stays in the journal for a later try, but its lock is released now.
	if err = cmp.Or(err, p.sendOutcome(rec), outputErr); err != nil {
		return err
	}
	return r.update(func(b ledger.Ledger) { journalTable.Delete(b.Tx, rec.RunUID[:]) })
}

// sendOutcome releases the run's claim on the project's owner, if it has one there.
func (p *project) sendOutcome(rec *journalRecord) error {
	if !rec.Shared || rec.Settle == nil {
		return nil
	}
	if rec.HoldUntil.After(p.r.now()) {
		return errFunctionMayBeRunning
	}
	_, err := p.claims.do(rec.Settle)
	if outbox.Unavailable(err) {
		return ownerUnavailableError{err}
	}
	return err
}

// ownerUnavailableError means that the daemon took the run, but could not reach its hub to release the claim. It
// does not unwrap, so that the outbox goes on to give the daemon the other runs.
type ownerUnavailableError struct{ cause error }

func (e ownerUnavailableError) Error() string { return e.cause.Error() }

// journalQueue returns the journal as a queue for the outbox to flush.
func (r *Runner) journalQueue() outbox.Queue {
	return outbox.PagedQueue[journalRecord]{
		ReadPage: pageReader(r, journalTable, func(rec *journalRecord) []byte { return rec.RunUID[:] }),
		Deliver:  r.deliverIfEnded,
	}
}

// deliverIfEnded leaves alone the record of a run that was in flight when its page was read, or still is. Such a
// run delivers its own record, and wakes the outbox if that fails.
func (r *Runner) deliverIfEnded(rec *journalRecord) error {
	if rec.Evidence.Status == proto.RunRunning || r.tracked(rec.RunUID) {
		return nil
	}
	return r.project(rec.Project).deliver(rec)
}
