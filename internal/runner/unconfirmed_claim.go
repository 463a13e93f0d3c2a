package runner

import (
	"slices"

	"github.com/katacron/katacron/internal/dispatch/ledger"
	"github.com/katacron/katacron/proto"
)

// This file handles a claim whose answer was lost. Until such a claim is resolved, its task decides nothing else.

// resolveUnconfirmedClaim asks for the same claim again if its occurrence is still the one to run, and otherwise
// releases it.
func (t *task) resolveUnconfirmedClaim(d *assignedJob, plans []plan) planResult {
	r, due := t.p.r, t.unconfirmedClaim.Due
	planned := slices.ContainsFunc(plans, func(p plan) bool {
		return p.due != nil && p.due.Key == due.Key && p.due.At.Equal(due.At)
	})
	// The clock was set back a little, and the occurrence will be due again.
	at := due.At.Add(jitterOf(&d.Job, r.config().Label))
	if !planned && t.now().Before(at) && !ledger.IsAhead(due.At, t.now()) {
		return planResult{wake: at}
	}
	if !planned || t.unconfirmedClaim.Run != r.identity(d, due) || r.findBlocker(d, due, t.now()) != nil {
		return t.giveUpUnconfirmedClaim()
	}
	// Check that the hub answers before taking a slot. Waiting with one would keep it from jobs that need no hub.
	if _, err := t.p.askLedger(d, &proto.ClaimOp{Kind: proto.OpPeek, VerdictOnly: true}); err != nil {
		return t.retryAfterError(d, due, err, false)
	}
	return t.startRun(d, due)
}

// handleNoSlotUnconfirmed does not ask whether the occurrence has been handled, since this very claim may have
// handled it.
func (t *task) handleNoSlotUnconfirmed(d *assignedJob, block *blocker) planResult {
	if !block.waits {
		return t.releaseUnconfirmedClaim(d, block.reason, block.detail)
	}
	s := t.waitUntilLate(d, t.unconfirmedClaim.Due, block)
	s.queued = true
	return s
}

// giveUpUnconfirmedClaim needs no job, since the runner may no longer take it.
func (t *task) giveUpUnconfirmedClaim() planResult {
	return t.releaseUnconfirmedClaim(t.unconfirmedJob, proto.HubUnreachable, "the answer to its claim was lost")
}

// releaseUnconfirmedClaim gives the claim back, in case it was granted.
func (t *task) releaseUnconfirmedClaim(d *assignedJob, reason proto.FireSkipReason, detail string) planResult {
	due := t.unconfirmedClaim.Due
	result, err := t.p.claims.do(&proto.ClaimOp{
		Kind:   proto.OpSettle,
		JobUID: d.Job.UID,
		RunUID: t.unconfirmedClaim.RunUID,
		Skip:   skipOne(due, reason, clipDetail(detail)),
	})
	if err != nil {
		return t.retryAfterError(d, due, err, false)
	}
	t.p.r.setClaiming(t.unconfirmedClaim.RunUID, false)
	t.unconfirmedClaim = nil
	if result.Verdict == proto.VerdictDone {
		return t.applyVerdict(d, due, &result)
	}
	return planResult{replan: true}
}
