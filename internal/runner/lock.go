package runner

import (
	"context"
	"time"

	"github.com/katacron/katacron/internal/runner/clock"
	"github.com/katacron/katacron/internal/runner/supervisor"
	"github.com/katacron/katacron/proto"
)

// renewLock renews the fire's claim on the project's owner until stop is called.
//
// Where overlap is forbidden, the fire must end before the owner lets another
// begin. The owner counts from when it got a request, and this counts nine
// tenths as long from when it was sent.
func (run *activeRun) renewLock(sent time.Time, cancel context.CancelCauseFunc) (lease *supervisor.Lease, stop func()) {
	if !run.record.Shared {
		return nil, func() {}
	}
	length := time.Duration(run.claim.LockSeconds) * time.Second
	margin := min(length/10, functionLockMargin/2)
	c := run.p.r.clock
	var expiry clock.Timer
	if run.job.forbidsOverlap() {
		lease = supervisor.NewLease(c)
		lease.Extend(sent.Add(length - margin))
		expiry = c.AfterFunc(sent.Add(length-margin).Sub(c.Now()), func() { cancel(supervisor.ErrLockLost) })
	}
	ctx, end := context.WithCancel(context.Background())
	renew := func() {
		for pause := length / 6; run.p.r.sleep(ctx, pause); {
			sent := c.Now()
			result, err := run.p.claims.do(&proto.ClaimOp{Kind: proto.OpRenew, JobUID: run.job.Job.UID, RunUID: run.claim.RunUID, LockSeconds: run.claim.LockSeconds})
			switch pause = length / 6; {
			case err != nil:
				pause = min(length/20, time.Second)
			case result.Verdict != proto.VerdictDone:
				if lease != nil {
					cancel(supervisor.ErrLockLost)
				}
				return
			case lease != nil && !lease.Expired() && expiry.Stop():
				lease.Extend(sent.Add(length - margin))
				expiry.Reset(sent.Add(length - margin).Sub(c.Now()))
			}
		}
	}
	// A function's lock may already last for as long as the function can.
	if run.call == nil || length < run.job.timeout()+functionLockMargin {
		run.p.r.runs.Go(renew)
	}
	return lease, func() {
		if end(); expiry != nil {
			expiry.Stop()
		}
	}
}
