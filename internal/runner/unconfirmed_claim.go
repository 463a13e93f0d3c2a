package runner

import (
	"slices"

	"github.com/katacron/katacron/proto"
)

// This file deals with a claim whose answer was lost. Until that is done, its task decides nothing else.

// resolveUnconfirmedClaim asks for the same claim again while its occurrence is still the one to fire.
func (t *task) resolveUnconfirmedClaim(d *assignedJob, plans []plan) planResult {
	r, due := t.p.r, t.unconfirmedClaim.Due
	planned := slices.ContainsFunc(plans, func(p plan) bool { return p.due != nil && p.due.Key == due.Key && p.due.At.Equal(due.At) })
	// The clock was set back, and the occurrence will be due again.
	if at := due.At.Add(jitterOf(&d.Job, r.cfg.Label)); !planned && r.now().Before(at) {
		return planResult{wake: at}
	}
	if !planned || t.unconfirmedClaim.Run != r.identity(d, due) || r.findBlocker(d, due, r.now()) != nil {
		return t.releaseUnconfirmedClaim(d, proto.HubUnreachable, "the answer to its claim was lost")
	}
	// A slot that waited for a silent hub would be lost to the jobs that need no hub.
	if _, err := t.p.askLedger(d, &proto.ClaimOp{Kind: proto.OpPeek}); err != nil {
		return t.retryAfterError(d, due, err, false)
	}
	return t.startRun(d, due)
}

// handleNoSlotUnconfirmed does not ask whether the occurrence has been dealt with, since this very claim may have done that.
func (t *task) handleNoSlotUnconfirmed(d *assignedJob, h *blocker) planResult {
	if !h.waits {
		return t.releaseUnconfirmedClaim(d, h.reason, h.detail)
	}
	s := t.waitUntilLate(d, t.unconfirmedClaim.Due, h)
	s.queued = true
	return s
}

// releaseUnconfirmedClaim gives the claim back, in case it was granted.
func (t *task) releaseUnconfirmedClaim(d *assignedJob, reason proto.FireSkipReason, detail string) planResult {
	due := t.unconfirmedClaim.Due
	result, err := t.p.claims.do(&proto.ClaimOp{Kind: proto.OpSettle, JobUID: d.Job.UID, RunUID: t.unconfirmedClaim.RunUID, Skip: skipOne(due, reason, clipDetail(detail))})
	if err != nil {
		return t.retryAfterError(d, due, err, false)
	}
	if t.unconfirmedClaim = nil; result.Verdict == proto.VerdictDone {
		return t.applyVerdict(d, due, &result)
	}
	return planResult{replan: true}
}
