// Package alert raises an alert, on a project's owner, when a job's evidence
// is late, stuck or failing, and ends it on recovery. It never changes evidence.
//
// What it knows is bookkeeping that it can gather again from the runs; what it
// has said is in the alerts, which are ordinary issues.
package alert

import (
	"fmt"
	"iter"
	"maps"
	"slices"
	"time"

	"github.com/katacron/katacron/eventlog"
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/instant"
	"github.com/katacron/katacron/proto"
)

var (
	watchesTable = eventlog.Table{Name: "monitor.watches"} // project, job, actor or nothing -> watch
	alertsTable  = eventlog.Table{Name: "monitor.alerts"}  // the same keys, of the watches that have an alert
	jobsTable    = eventlog.Table{Name: "monitor.jobs"}    // project, job -> watched
	cursorsTable = eventlog.Table{Name: "monitor.cursors"} // project -> the last event that the watches have seen
)

// maxRunning bounds the unfinished runs of one watch. The oldest are kept, since they are stuck first.
const maxRunning = 100

// watched is a job that has a monitor.
type watched struct {
	// Since is when it got it. Nothing is expected of the time before.
	Since    time.Time `json:"since"`
	PerActor bool      `json:"per_actor"`
}

// watch sums up runs so that seeing one again, or out of order, changes nothing.
type watch struct {
	proto.Watch
	// LastActor made the latest run, and Busy is when the latest ended.
	LastActor string    `json:"last_actor,omitzero"`
	Busy      time.Time `json:"busy,omitzero"`
	// Reviewed says that it has been judged at least once.
	Reviewed bool `json:"reviewed,omitzero"`
	// HeardAt is when the owner last got evidence.
	HeardAt     time.Time `json:"heard_at,omitzero"`
	SucceededAt time.Time `json:"succeeded_at,omitzero"`
	// Failed holds the start of each failure since SucceededAt, and Running that of each run in that state.
	Failed  map[proto.UID]time.Time `json:"failed,omitempty"`
	Running map[proto.UID]time.Time `json:"running,omitempty"`
}

func keyOf(project, job proto.UID, actor string) []byte {
	return slices.Concat(project[:], job[:], []byte(actor))
}

func decode[T any](v *fold.View, data []byte) (row T) {
	if err := proto.Decode(data, &row); err != nil {
		v.Fail(fmt.Errorf("%w: a row of the monitors cannot be read: %s", eventlog.ErrDamaged, err.Error()))
	}
	return row
}

func load[T any](v *fold.View, table eventlog.Table, key []byte) (row T, ok bool) {
	if data := v.Side().Get(table, key); data != nil {
		return decode[T](v, data), true
	}
	return row, false
}

func save(tx *fold.Tx, table eventlog.Table, key []byte, row any) {
	data, err := proto.Encode(row)
	if err != nil {
		tx.Fail(err)
	}
	tx.Side().Put(table, key, data)
}

func watchesOf(v *fold.View, project, job proto.UID) (all []watch) {
	for _, data := range v.Side().Ascend(watchesTable, keyOf(project, job, ""), nil) {
		all = append(all, decode[watch](v, data))
	}
	return all
}

// see takes in a run, which the owner received at the given time. One that
// claims to have started later than that must not silence the monitor until then.
func (w *watch) see(run *proto.Run, received time.Time) {
	start := run.StartedAt
	if start.IsZero() {
		start = run.CreatedAt
	}
	if start = instant.Earliest(start, received); start.After(w.LastEvidenceAt) {
		w.LastEvidenceAt, w.LastActor = start, run.Actor
	}
	ended := run.EndedAt
	if _, was := w.Running[run.UID]; was && ended.IsZero() && run.Status != proto.RunRunning {
		ended = received
	}
	if w.HeardAt = instant.Latest(w.HeardAt, received); !ended.IsZero() {
		w.Busy = instant.Latest(w.Busy, instant.Earliest(ended, received))
	}
	delete(w.Failed, run.UID)
	delete(w.Running, run.UID)
	switch {
	case run.Status == proto.RunSucceeded:
		w.SucceededAt = instant.Latest(w.SucceededAt, start)
		maps.DeleteFunc(w.Failed, func(_ proto.UID, at time.Time) bool { return !at.After(w.SucceededAt) })
	case run.Status == proto.RunFailed && start.After(w.SucceededAt):
		if w.Failed = with(w.Failed, run.UID, start); len(w.Failed) > proto.MaxMonitorFailures {
			delete(w.Failed, byTime(w.Failed)[0])
		}
	case run.Status == proto.RunRunning:
		if w.Running = with(w.Running, run.UID, start); len(w.Running) > maxRunning {
			delete(w.Running, byTime(w.Running)[maxRunning])
		}
	}
	w.Failures = len(w.Failed)
}

func with(runs map[proto.UID]time.Time, run proto.UID, at time.Time) map[proto.UID]time.Time {
	if runs == nil {
		runs = map[proto.UID]time.Time{}
	}
	runs[run] = at
	return runs
}

func byTime(runs map[proto.UID]time.Time) []proto.UID {
	return slices.SortedFunc(maps.Keys(runs), func(a, b proto.UID) int { return runs[a].Compare(runs[b]) })
}

// Watches returns what this daemon's monitor knows of a job.
func Watches(v *fold.View, project, job proto.UID) (all []proto.Watch) {
	for _, w := range watchesOf(v, project, job) {
		all = append(all, w.Watch)
	}
	return all
}

// Alerts yields the watches of a project that have an alert.
func Alerts(v *fold.View, project proto.UID) iter.Seq[proto.Watch] {
	return func(yield func(proto.Watch) bool) {
		for key := range v.Side().Ascend(alertsTable, project[:], nil) {
			if w, ok := load[watch](v, watchesTable, slices.Concat(project[:], key)); ok && !yield(w.Watch) {
				return
			}
		}
	}
}
