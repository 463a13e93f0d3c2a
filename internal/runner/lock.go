package runner

import (
	"context"
	"time"

	"github.com/katacron/katacron/internal/runner/clock"
	"github.com/katacron/katacron/internal/runner/supervisor"
	"github.com/katacron/katacron/proto"
)

// renewLock renews the run's claim on the project's owner until stop is called.
//
// Where overlap is forbidden, the run must end before the owner lets another one begin. The owner counts the lock's
// length from when it got a request. The runner counts from when it sent that request, on monotonic time, and takes
// off a margin.
func (run *activeRun) renewLock(sent time.Time, cancel context.CancelCauseFunc) (lease *supervisor.Lease, stop func()) {
	if !run.record.Shared {
		return nil, func() {}
	}
	r := run.p.r
	length := time.Duration(run.claim.LockSeconds) * time.Second
	margin := min(length/10, functionLockMargin/2)
	var expiry clock.Timer
	if run.job.forbidsOverlap() {
		deadline := sent.Add(length - margin)
		lease = supervisor.NewLease(r.clock)
		lease.Extend(deadline)
		expiry = r.clock.AfterFunc(deadline.Sub(r.clock.Now()), func() { cancel(supervisor.ErrLockLost) })
	}
	ctx, stopRenewing := context.WithCancel(context.Background())
	renew := func() {
		for pause := length / 6; r.sleep(ctx, pause); {
			deadline := r.clock.Now().Add(length - margin)
			result, err := run.p.claims.do(&proto.ClaimOp{
				Kind:        proto.OpRenew,
				JobUID:      run.job.Job.UID,
				RunUID:      run.claim.RunUID,
				LockSeconds: run.claim.LockSeconds,
			})
			pause = length / 6
			switch {
			case err != nil:
				pause = min(length/20, time.Second)
			case result.Verdict != proto.VerdictDone:
				if lease != nil {
					cancel(supervisor.ErrLockLost)
				}
				return
			case lease != nil && !lease.Expired() && expiry.Stop():
				lease.Extend(deadline)
				expiry.Reset(deadline.Sub(r.clock.Now()))
			}
		}
	}
	// A function's lock needs no renewal if it already lasts for as long as the function may.
	if run.call == nil || length < run.job.timeout()+functionLockMargin {
		r.runs.Go(renew)
	}
	return lease, func() {
		stopRenewing()
		if expiry != nil {
			expiry.Stop()
		}
	}
}
