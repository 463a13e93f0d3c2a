package runner

import (
	"slices"

	"github.com/katacron/katacron/proto"
)

// This file deals with a claim whose answer was lost. Until that is done, its task decides nothing else.

// resolveDoubt asks for the same claim again while its occurrence is still the one to fire.
func (t *task) resolveDoubt(d *duty, plans []plan) step {
	r, due := t.p.r, t.doubt.Due
	planned := slices.ContainsFunc(plans, func(p plan) bool { return p.due != nil && p.due.Key == due.Key && p.due.At.Equal(due.At) })
	// The clock was set back, and the occurrence will be due again.
	if at := due.At.Add(jitterOf(&d.Job, r.cfg.Label)); !planned && r.now().Before(at) {
		return step{wake: at}
	}
	if !planned || t.doubt.Run != r.identity(d, due) || r.gate(d, due, r.now()) != nil {
		return t.dropDoubt(d, proto.HubUnreachable, "the answer to its claim was lost")
	}
	// A slot that waited for a silent hub would be lost to the jobs that need no hub.
	if _, err := t.p.ask(d, &proto.ClaimOp{Kind: proto.OpPeek}); err != nil {
		return t.failed(d, due, err, false)
	}
	return t.fire(d, due)
}

// fullInDoubt does not ask whether the occurrence has been dealt with, since this very claim may have done that.
func (t *task) fullInDoubt(d *duty, h *hold) step {
	if !h.waits {
		return t.dropDoubt(d, h.reason, h.detail)
	}
	s := t.waitUntilLate(d, t.doubt.Due, h)
	s.queued = true
	return s
}

// dropDoubt gives the claim back, in case it was granted.
func (t *task) dropDoubt(d *duty, reason proto.FireSkipReason, detail string) step {
	due := t.doubt.Due
	result, err := t.p.claims.do(&proto.ClaimOp{Kind: proto.OpSettle, JobUID: d.Job.UID, RunUID: t.doubt.RunUID, Skip: single(due, reason, clip(detail))})
	if err != nil {
		return t.failed(d, due, err, false)
	}
	if t.doubt = nil; result.Verdict == proto.VerdictDone {
		return t.answered(d, due, &result)
	}
	return step{moved: true}
}
