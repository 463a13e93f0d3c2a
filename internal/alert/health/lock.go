package health

import (
	"fmt"
	"time"

	"github.com/katacron/katacron/internal/dispatch"
	"github.com/katacron/katacron/proto"
)

// A renewal is no event, so a lock whose runner is silent is looked at again this often.
const recheckLockEvery = 2 * time.Second

// silentHolder finds the run that keeps a job's lock although its runner no longer renews it.
func (a *Assessment) silentHolder(f *Finding) *Problem {
	lock, kept := dispatch.KeptLockOf(a.view, a.job.UID)
	aboutHolder := f.Status.Machine == proto.Machine{} || f.Status.Machine == lock.Machine
	if !kept || !aboutHolder || !a.passed(lock.SilentAt) {
		return nil
	}
	a.recheckAt(a.view.Now().Add(recheckLockEvery))
	detail := fmt.Sprintf("Run %s%s holds the job's lock, and its runner has been silent since %s. "+
		"The run may still be going on, so no other starts until that runner is back",
		lock.Run, a.on(lock.Machine), stamp(lock.RenewedAt))
	if !lock.Until.IsZero() {
		detail += ", or the timeout has passed at " + stamp(lock.Until)
	}
	problem := &Problem{
		State:     proto.HealthStuck,
		Detail:    fmt.Sprintf("%s. If the run is over, `kata cron run release %s` frees the lock.", detail, lock.Run),
		Since:     lock.SilentAt,
		WellAt:    lock.RenewedAt,
		Machine:   lock.Machine,
		Run:       lock.Run,
		HoldsLock: true,
		MayGoOn:   true,
	}
	a.awaitReport(problem, lock.RenewedAt)
	return problem
}
