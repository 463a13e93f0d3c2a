package ledger

import (
	"iter"
	"slices"
	"time"

	"github.com/katacron/katacron/cron/schedule"
	"github.com/katacron/katacron/proto"
)

// Fire is an occurrence that has been claimed and not settled.
type Fire struct {
	Project proto.UID         `json:"project"`
	RunUID  proto.UID         `json:"run_uid"`
	Run     proto.RunIdentity `json:"run"`
	Due     proto.Due         `json:"due"`
	Since   time.Time         `json:"since"`
	// Until is when its lock ends, unless it is renewed.
	Until time.Time `json:"until"`
	// Ticket orders fires as they were granted. It is a time, so that it also orders those of jobs that share a cursor.
	Ticket int64 `json:"ticket"`
	// Cursor is the key of the cursor that it was given, if it has one.
	Cursor []byte `json:"cursor,omitzero"`
	// Orphan says that it has been given up as unknown, and only its lock is left.
	Orphan bool `json:"orphan,omitzero"`
}

func (f *Fire) key() []byte { return slices.Concat(f.Run.JobUID[:], f.RunUID[:]) }

// Flying yields the fires of every job that hold a lock, or held one that has just ended.
func (b Ledger) Flying() iter.Seq[Fire] { return flyingTable.Rows(b.Tx, nil, nil) }

// Abandoned yields the fires whose runners stopped renewing them, and may yet settle them.
func (b Ledger) Abandoned() iter.Seq[Fire] { return abandonedTable.Rows(b.Tx, nil, nil) }

// Abandon ends a fire as unknown, until its runner says otherwise.
func (b Ledger) Abandon(f *Fire) {
	b.Orphan(f, time.Time{})
	abandonedTable.Put(b.Tx, f.key(), f)
}

// Orphan ends a fire as unknown. Its lock stays until the given time, for work that outlives its runner.
func (b Ledger) Orphan(f *Fire, until time.Time) {
	if b.Tx.Delete(flyingTable.Table, f.key()); until.After(b.Now) {
		f.Until, f.Orphan = until, true
		flyingTable.Put(b.Tx, f.key(), f)
	}
	if row, _ := jobsTable.Get(b.Tx, f.Run.JobUID[:]); f.Ticket > row.Settled {
		row.Settled, row.LastOutcome = f.Ticket, proto.FireUnknown
		jobsTable.Put(b.Tx, f.Run.JobUID[:], &row)
	}
}

// Forget drops an abandoned fire.
func (b Ledger) Forget(f *Fire) { b.Tx.Delete(abandonedTable.Table, f.key()) }

func (e *entry) claim(actor string, op *proto.ClaimOp) proto.ClaimResult {
	fire := Fire{Project: e.project, RunUID: op.RunUID, Run: op.Run, Due: op.Due, Since: e.Now, Cursor: cursorKey(e.project, e.job)}
	fire.Run.Actor = actor
	if known, ok := flyingTable.Get(e.Tx, fire.key()); ok {
		// Its runner lost the answer.
		if known.Run != fire.Run || !known.Until.After(e.Now) {
			return proto.ClaimResult{Verdict: proto.VerdictTaken}
		}
		return e.grant(&known, op)
	}
	verdict := e.check(op, op.Due, op.Due.At)
	switch fence := e.fence(e.project); {
	case verdict != proto.VerdictDone:
		return proto.ClaimResult{Verdict: verdict}
	case !e.job.Definition.Enabled:
		return proto.ClaimResult{Verdict: proto.VerdictStale}
	case !op.Due.At.After(fence):
		return proto.ClaimResult{Verdict: proto.VerdictFenced, Fence: fence}
	}
	if other := e.lockHolder(); other != nil {
		if Queues(&e.job.Definition, op.Due, other.Since) {
			return proto.ClaimResult{Verdict: proto.VerdictBusy}
		}
		e.dealWith(op.Due, nil)
		e.record(Overlapped(op.Due))
		return proto.ClaimResult{Verdict: proto.VerdictForbidden}
	}
	fire.Ticket = max(e.Now.UnixMicro(), e.Issued+1)
	e.dealWith(op.Due, op.RunUID[:])
	e.Issued, e.LastFireTime, e.LastInvocationID = fire.Ticket, e.Now, op.RunUID
	e.commit()
	return e.grant(&fire, op)
}

// Queues reports whether an occurrence waits for a fire that has been in flight
// since the given time, rather than being skipped: it does if it is a backlog that must all be run.
func Queues(job *proto.JobDefinition, due proto.Due, since time.Time) bool {
	return job.Catchup == schedule.CatchupAll && due.Key == "" && !due.At.After(since)
}

// Overlapped returns the skip of an occurrence that met a fire in flight.
func Overlapped(due proto.Due) proto.FireSkip {
	return proto.FireSkip{First: due.At, Last: due.At, Count: 1, Key: due.Key, Reason: proto.ConcurrencyForbidden, Detail: "an earlier fire was still in flight"}
}

func (e *entry) lockHolder() *Fire {
	if e.job.Definition.Overlap == proto.OverlapAllow {
		return nil
	}
	for fire := range flyingTable.Rows(e.Tx, e.job.UID[:], nil) {
		if fire.Until.After(e.Now) {
			return &fire
		}
	}
	return nil
}

func (e *entry) grant(fire *Fire, op *proto.ClaimOp) proto.ClaimResult {
	e.extend(fire, op)
	stored, _ := cursorsTable.Get(e.Tx, fire.Cursor)
	return proto.ClaimResult{Verdict: proto.VerdictDone, Cursor: stored.Value}
}

func (e *entry) extend(fire *Fire, op *proto.ClaimOp) {
	if until := e.Now.Add(time.Duration(op.LockSeconds) * time.Second); until.After(fire.Until) {
		fire.Until = until
		flyingTable.Put(e.Tx, fire.key(), fire)
	}
}

// onFire does an operation on a fire, which only its own actor may.
func (e *entry) onFire(actor string, op *proto.ClaimOp) proto.Verdict {
	key := slices.Concat(e.job.UID[:], op.RunUID[:])
	fire, flying := flyingTable.Get(e.Tx, key)
	if !flying {
		fire, _ = abandonedTable.Get(e.Tx, key)
	}
	switch {
	case fire.RunUID.IsZero() || fire.Run.Actor != actor:
		return proto.VerdictLost
	case op.Kind == proto.OpAdvance:
		return e.advance(&fire, op)
	case op.Kind == proto.OpSettle:
		e.Tx.Delete(flyingTable.Table, key)
		e.Tx.Delete(abandonedTable.Table, key)
		e.settle(&fire, op)
	case !flying || !fire.Until.After(e.Now):
		return proto.VerdictLost
	default:
		e.extend(&fire, op)
	}
	return proto.VerdictDone
}

func (e *entry) settle(fire *Fire, op *proto.ClaimOp) {
	if op.Skip != nil {
		span := *op.Skip
		span.First, span.Last, span.Key, span.Count, span.Runner = fire.Due.At, fire.Due.At, fire.Due.Key, 1, ""
		e.record(span)
		return
	}
	if op.Outcome == proto.FireSucceeded {
		e.LastSuccessTime = e.Now
	}
	// Where fires overlap, the one that began last says how the job stands.
	if fire.Ticket >= e.Settled {
		e.Settled, e.LastOutcome = fire.Ticket, op.Outcome
		switch op.Outcome.Status() {
		case proto.RunSucceeded:
			e.ConsecutiveFailures = 0
		case proto.RunFailed:
			e.ConsecutiveFailures++
		}
	}
	e.commit()
}

// Failing reports whether the latest fire of a job to succeed or fail has failed.
func (b Ledger) Failing(job proto.UID) bool {
	row, _ := jobsTable.Get(b.Tx, job[:])
	return row.ConsecutiveFailures > 0
}
