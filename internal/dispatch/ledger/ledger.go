// Package ledger is the record of which occurrences of a job have been dealt
// with, what is in flight, and where a function's cursor stands.
//
// A project's owner keeps one for the jobs that a single runner fires, and each
// runner keeps its own for the rest. It reads no clock, and emits no event.
package ledger

import (
	"crypto/sha256"
	"slices"
	"strings"
	"time"

	"github.com/katacron/katacron/eventlog"
	"github.com/katacron/katacron/internal/table"
	"github.com/katacron/katacron/proto"
)

// TablePrefix starts the name of each of the ledger's tables.
const TablePrefix = "ledger."

var (
	jobsTable      = table.Named[standing](TablePrefix + "jobs")          // job -> standing
	skipsTable     = table.Named[[]proto.FireSkip](TablePrefix + "skips") // job -> []proto.FireSkip
	keysTable      = eventlog.Table{Name: TablePrefix + "keys"}           // job, hash of key -> its run, or nothing if skipped
	flyingTable    = table.Named[Fire](TablePrefix + "flying")            // job, run -> Fire
	abandonedTable = table.Named[Fire](TablePrefix + "abandoned")         // job, run -> Fire
	cursorsTable   = table.Named[cursor](TablePrefix + "cursors")         // job or project, name and key -> cursor
	fencesTable    = table.Named[time.Time](TablePrefix + "fences")       // project -> time
)

const (
	maxSkips = 50
	// An occurrence may be this far ahead of the ledger's clock. Beyond that, one
	// runner's wrong clock would use up the occurrences of all.
	maxEarly = 2 * time.Second
)

// Ledger is the ledger within one transaction.
type Ledger struct {
	Tx  table.Tx
	Now time.Time
}

// standing is a job's row. Its schedule needs no record for each occurrence:
// they are dealt with in order, so all up to LastScheduleTime are.
type standing struct {
	proto.FireState
	// Issued is the ticket of the latest fire, and Settled that of the latest with an outcome.
	Issued  int64 `json:"issued"`
	Settled int64 `json:"settled"`
}

func keyOf(job proto.UID, key string) []byte {
	sum := sha256.Sum256([]byte(key))
	return slices.Concat(job[:], sum[:16])
}

// entry is one job's part of the book, during one operation.
type entry struct {
	Ledger
	project proto.UID
	job     *proto.Job
	standing
}

func (e *entry) commit() { jobsTable.Put(e.Tx, e.job.UID[:], &e.standing) }

// Apply does one operation, other than a report, for an actor.
func (b Ledger) Apply(project proto.UID, job *proto.Job, actor string, op *proto.ClaimOp) proto.ClaimResult {
	e := &entry{Ledger: b, project: project, job: job}
	e.standing, _ = jobsTable.Get(b.Tx, job.UID[:])
	result := proto.ClaimResult{Verdict: proto.VerdictDone}
	switch op.Kind {
	case proto.OpClaim:
		result = e.claim(actor, op)
	case proto.OpSkip:
		result.Verdict = e.skip(op)
	case proto.OpPeek:
		if result.State = new(b.State(project, job)); !op.Due.At.IsZero() && e.dealtWith(op.Due) {
			result.Verdict = proto.VerdictTaken
		}
	default:
		result.Verdict = e.onFire(actor, op)
	}
	result.Through = e.LastScheduleTime
	return result
}

func (e *entry) dealtWith(due proto.Due) bool {
	if due.Key == "" {
		return !due.At.After(e.LastScheduleTime)
	}
	return e.DealtWith(e.job.UID, due)
}

func (e *entry) dealWith(due proto.Due, run []byte) {
	if due.Key == "" {
		e.LastScheduleTime = due.At.UTC()
		return
	}
	e.Tx.Put(keysTable, keyOf(e.job.UID, due.Key), run)
	if id, manual := strings.CutPrefix(due.Key, proto.ManualKeyPrefix); manual {
		e.LastManualTrigger = id
	}
}

// check says whether an operation may deal with the occurrences from first to last.
func (e *entry) check(op *proto.ClaimOp, first proto.Due, last time.Time) proto.Verdict {
	switch {
	case e.dealtWith(first):
		return proto.VerdictTaken
	case op.DefinitionEventUID != e.job.DefinitionEventUID || e.job.Deleted():
		return proto.VerdictStale
	case last.After(e.Now.Add(maxEarly)) && !strings.HasPrefix(first.Key, proto.ManualKeyPrefix):
		return proto.VerdictEarly
	default:
		return proto.VerdictDone
	}
}

func (e *entry) skip(op *proto.ClaimOp) proto.Verdict {
	span := *op.Skip
	if verdict := e.check(op, proto.Due{At: span.First, Key: span.Key}, span.Last); verdict != proto.VerdictDone {
		return verdict
	}
	if span.Reason == proto.MissedDeadline && !span.First.After(e.fence(e.project)) {
		span.Detail = "due before this daemon was restored or took the project over, so it may have run"
	}
	if span.Runner == "" {
		e.dealWith(proto.Due{At: span.Last, Key: span.Key}, nil)
	}
	e.record(span)
	return proto.VerdictDone
}

// record adds a span to the job's skips, and commits the entry.
func (e *entry) record(span proto.FireSkip) {
	span.SkippedAt = e.Now
	skips, _ := skipsTable.Get(e.Tx, e.job.UID[:])
	// Each runner's latest span grows for as long as its reason stays and no occurrence comes between.
	for i, last := range slices.Backward(skips) {
		if last.Runner != span.Runner {
			continue
		}
		if joined, ok := e.join(last, span); ok {
			span, skips = joined, slices.Delete(skips, i, i+1)
		}
		break
	}
	skips = append(skips, span)
	skipsTable.Put(e.Tx, e.job.UID[:], new(skips[max(len(skips)-maxSkips, 0):]))
	e.LastSkipTime, e.LastSkipReason = e.Now, span.Reason
	e.commit()
}

// join returns one span in place of two, if the later follows on the earlier or was only sent again.
func (e *entry) join(earlier, later proto.FireSkip) (proto.FireSkip, bool) {
	if earlier.Key != later.Key || earlier.Reason != later.Reason || earlier.Detail != later.Detail {
		return later, false
	}
	if !later.First.Before(earlier.First) && !later.Last.After(earlier.Last) {
		return earlier, true
	}
	occurrences, _ := e.job.Definition.Trigger.Schedule(e.job.CreatedAt) // it was checked when it was saved
	if occurrences == nil || later.Key != "" {
		return later, false
	}
	next, _ := occurrences.Next(earlier.Last)
	follows := next.Equal(later.First)
	later.First, later.Count = earlier.First, earlier.Count+later.Count
	return later, follows
}

// State returns what the book knows of a job.
func (b Ledger) State(project proto.UID, job *proto.Job) proto.FireState {
	row, _ := jobsTable.Get(b.Tx, job.UID[:])
	state := row.FireState
	state.Skips, _ = skipsTable.Get(b.Tx, job.UID[:])
	for fire := range flyingTable.Rows(b.Tx, job.UID[:], nil) {
		if fire.Orphan {
			continue
		}
		if state.InFlightCount++; state.InFlight == nil {
			state.InFlight = &proto.InFlight{InvocationID: fire.RunUID, Since: fire.Since, Runner: fire.Run.ExecutorLabel}
		}
	}
	state.Cursor = b.cursorPlace(project, job)
	return state
}

// DealtWith reports whether an occurrence of a job has been fired or skipped.
func (b Ledger) DealtWith(job proto.UID, due proto.Due) bool {
	if due.Key == "" {
		return !due.At.After(b.Through(job))
	}
	return b.Tx.Get(keysTable, keyOf(job, due.Key)) != nil
}

// Through returns the last occurrence of a job's schedule that has been dealt with.
func (b Ledger) Through(job proto.UID) time.Time {
	row, _ := jobsTable.Get(b.Tx, job[:])
	return row.LastScheduleTime
}

func (b Ledger) fence(project proto.UID) time.Time {
	at, _ := fencesTable.Get(b.Tx, project[:])
	return at
}

// Fence refuses a project's occurrences up to Now, of which this book may have lost the record.
func (b Ledger) Fence(project proto.UID) {
	if b.Now.After(b.fence(project)) {
		fencesTable.Put(b.Tx, project[:], new(b.Now.UTC()))
	}
}

// Merge follows a merge of projects. Jobs keep their records, which are known by the job alone.
func (b Ledger) Merge(source, target proto.UID) {
	Ledger{b.Tx, b.fence(source)}.Fence(target)
	b.moveCursors(source, target)
}
