package runner

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/katacron/katacron/internal/dispatch/ledger"
	"github.com/katacron/katacron/proto"
)

// record is a run in the journal: all that the daemon must still be told of it.
// Each part can be sent again without harm.
type record struct {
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
	outboxPage    = 256
	firstFlush    = 250 * time.Millisecond
	lastFlush     = 10 * time.Second
	// A restored daemon has this long to get a run's issue back from its peers. They may hold the
	// run with that issue, and evidence without it would be another run's.
	issuePatience = 10 * time.Minute
)

// recover ends what was in flight when the runner last died. Its processes ended with it, but nothing says how far they got.
func (r *Runner) recover(b ledger.Ledger) {
	for _, fire := range slices.Collect(b.Flying()) {
		if fire.Orphan {
			b.Orphan(&fire, fire.Until)
			continue
		}
		rec, ok := journalTable.Get(b.Tx, fire.RunUID[:])
		if !ok {
			fire.Run.Actor = ""
			rec = record{Project: fire.Project, RunUID: fire.RunUID, Run: fire.Run, Evidence: proto.Evidence{Status: proto.RunRunning, StartedAt: fire.Since}}
			journalTable.Put(b.Tx, rec.RunUID[:], &rec)
		}
		b.Orphan(&fire, rec.HoldUntil)
	}
	var unfinished []record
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

func refusal(err error) bool { return err != nil && proto.AsError(err).Code == proto.CodeValidation }

func (p *project) makeIssue(ctx context.Context, rec *record) error {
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
	if refusal(err) || err != nil && proto.AsError(err).Code == proto.CodeIdempotencyMismatch {
		p.logger.Warn("cannot make a run's issue", "run", rec.RunUID, "error", err)
	} else if err != nil {
		return timedOut(err)
	}
	rec.Run.IssueUID, rec.Issue = made.Issue.UID, nil
	p.r.keepIssue(rec)
	return nil
}

// keepIssue puts on disk what a record says of its issue. A restored daemon has forgotten the idempotency key, and would make a second.
func (r *Runner) keepIssue(rec *record) {
	// The evidence is worth more than this precaution, so it goes on if the disk is full.
	_ = r.update(func(b ledger.Ledger) {
		if stored, ok := journalTable.Get(b.Tx, rec.RunUID[:]); ok {
			stored.Run, stored.Issue, stored.IssueMissedAt = rec.Run, rec.Issue, rec.IssueMissedAt
			journalTable.Put(b.Tx, rec.RunUID[:], &stored)
		}
	})
}

// awaitsIssue reports whether a daemon that lacks a run's issue may yet get it.
func (r *Runner) awaitsIssue(rec *record) bool {
	if rec.IssueMissedAt.IsZero() {
		rec.IssueMissedAt = r.now()
		r.keepIssue(rec)
	}
	return r.now().Sub(rec.IssueMissedAt) < issuePatience
}

// observe sends the record's evidence. An outcome replaces whatever the daemon has; running and unknown replace no outcome.
func (p *project) observe(ctx context.Context, rec *record) error {
	if err := p.makeIssue(ctx, rec); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	api, err := p.api()
	if err != nil {
		return err
	}
	const tries = 4
	for range tries {
		o := proto.Observation{RunIdentity: rec.Run, Evidence: rec.Evidence, ExpectedRevision: rec.revision}
		o.Actor = cmp.Or(o.Actor, p.r.actor)
		var answer proto.ObserveResponse
		if answer, err = api.Observe(ctx, rec.RunUID, o); err == nil {
			rec.revision = answer.Run.Revision
			return nil
		}
		var data struct {
			Current proto.Run `json:"current"`
		}
		e := proto.AsError(err)
		_ = json.Unmarshal(e.Data, &data) // most errors have none
		switch current, conflict := &data.Current, e.Code == proto.CodeCronConflict; {
		case refusal(err) && !rec.Run.IssueUID.IsZero():
			if p.r.awaitsIssue(rec) {
				return err
			}
			rec.Run.IssueUID = proto.UID{} // the issue has left the project, or was lost
		case !conflict:
			return timedOut(err)
		case current.UID.IsZero() && rec.revision == 0:
			return nil // it had arrived, and has been pruned
		case current.Status.Finished() && !rec.Evidence.Status.Finished(), current.Status == proto.RunUnknown && rec.Evidence.Status == proto.RunUnknown:
			return nil
		case current.UID.IsZero():
			rec.revision = 0 // the daemon was restored
		default:
			rec.Run, rec.revision = current.RunIdentity, current.Revision
		}
	}
	return err
}

// errHeld means that a record must wait, with nothing wrong.
var errHeld = errors.New("a function of a runner that died may still be running")

// deliver tells the daemon all that a record holds, and then drops it from the journal.
func (p *project) deliver(rec *record) error {
	r := p.r
	var err error
	if rec.Evidence.Status != "" {
		r.deliveries <- struct{}{}
		err = p.observe(r.talking, rec)
		<-r.deliveries
	}
	if unavailable(err) {
		return err
	}
	// Evidence that is refused stays for a later try, but holds no lock.
	if err = cmp.Or(err, p.settle(rec)); err != nil {
		return err
	}
	return r.update(func(b ledger.Ledger) { journalTable.Delete(b.Tx, rec.RunUID[:]) })
}

func (p *project) settle(rec *record) (err error) {
	switch op := rec.Settle; {
	case op == nil:
		return nil
	case rec.HoldUntil.After(p.r.now()):
		return errHeld
	case op.Kind == proto.OpSettle:
		if _, err = p.claims.do(op); unavailable(err) {
			return errOwnerAway{err}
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
	ctx, cancel := context.WithTimeout(p.r.talking, requestTimeout)
	defer cancel()
	api, err := p.api()
	if err == nil {
		_, err = api.Claims(ctx, proto.ClaimsRequest{Actor: p.r.actor, Ops: []proto.ClaimOp{*rec.Settle}})
	}
	return timedOut(err)
}

// errOwnerAway means that the daemon took the evidence, and could not reach its hub with the rest.
type errOwnerAway struct{ cause error }

func (e errOwnerAway) Error() string { return e.cause.Error() }

// buffered notes that a record is left in the journal.
func (r *Runner) buffered(cause error) {
	r.mu.Lock()
	if text := cause.Error(); text != r.outboxErr {
		r.outboxErr = text
		r.logger.Warn("keeping a run's record on disk, to send it later", "error", cause)
	}
	r.mu.Unlock()
	r.nudgeOutbox()
}

func (r *Runner) nudgeOutbox() {
	select {
	case r.outboxWake <- struct{}{}:
	default:
	}
}

// runOutbox sends what is in the journal until nothing is, and then waits to be told of more.
func (r *Runner) runOutbox(ctx context.Context) {
	for pause := firstFlush; ; pause = min(2*pause, lastFlush) {
		var retry <-chan time.Time
		if r.flush() {
			pause = firstFlush / 2
		} else {
			retry = time.After(pause)
		}
		select {
		case <-ctx.Done():
			return
		case <-retry:
		case <-r.outboxWake:
			sleep(ctx, firstFlush) // whoever told of it has only just tried
		}
	}
}

// flush tries every record that no fire owns, until the daemon proves to be away. It reports whether none is left.
func (r *Runner) flush() bool {
	var left error
	for after := []byte(nil); !unavailable(left); {
		var page []record
		if err := r.view(func(b ledger.Ledger) {
			for rec := range journalTable.Rows(b.Tx, nil, after) {
				if page = append(page, rec); len(page) == outboxPage {
					break
				}
			}
		}); err != nil || len(page) == 0 {
			left = cmp.Or(err, left)
			break
		}
		after = page[len(page)-1].RunUID[:]
		left = cmp.Or(r.deliverAll(page), left)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.outboxErr = ""; left != nil {
		r.outboxErr = left.Error()
	}
	return left == nil
}

func (r *Runner) deliverAll(page []record) error {
	errs := make([]error, len(page))
	var sending sync.WaitGroup
	for i := range page {
		// One that was running when the page was read has been delivered or will be flushed again.
		if rec := &page[i]; rec.Evidence.Status != proto.RunRunning && !r.tracked(rec.RunUID) {
			sending.Go(func() { errs[i] = r.project(rec.Project).deliver(rec) })
		}
	}
	sending.Wait()
	if i := slices.IndexFunc(errs, unavailable); i >= 0 {
		return errs[i]
	}
	return cmp.Or(errs...)
}
