package fold

import (
	"encoding/binary"
	"iter"
	"time"

	"github.com/katacron/katacron/eventlog"
	"github.com/katacron/katacron/internal/table"
	"github.com/katacron/katacron/proto"
)

// The log is in the order of receipt, so it needs no index to find expired runs:
// only a note of how far it holds none. Without the note, the search starts over.
var pruneCursorsTable = eventlog.Table{Name: "retention.cursors"} // project -> sequence

// Aging is an event that retention has yet to pass.
type Aging struct {
	ID         int64
	ReceivedAt time.Time
	// Run is set if the event holds the outcome of a run that may be pruned, with its Actor and Clock.
	Run   proto.UID
	Actor string
	Clock proto.Clock
}

// Aging yields a project's events past its prune cursor, oldest first.
func (v *View) Aging(project proto.UID) iter.Seq[Aging] {
	var after int64
	if cursor := v.tx.Get(pruneCursorsTable, project[:]); len(cursor) == 8 {
		after = int64(binary.BigEndian.Uint64(cursor))
	}
	return each(v.tx.Stream(project, after), func(r eventlog.Record) (Aging, bool) {
		aging, e := Aging{ID: r.Seq, ReceivedAt: time.UnixMilli(r.ReceivedMS).UTC()}, v.unfold(r)
		if run, ok := e.payload.(*proto.RunDocument); ok && run.Status.Finished() {
			if row, _ := v.runRow(project, run.UID); row.Seq == r.Seq {
				aging.Run, aging.Actor, aging.Clock = run.UID, e.Actor, e.Clock()
			}
		}
		return aging, true
	})
}

// SetPruneCursor makes Aging go on after the event with the given ID.
func (t *Tx) SetPruneCursor(project proto.UID, id int64) {
	t.tx.Put(pruneCursorsTable, project[:], binary.BigEndian.AppendUint64(nil, uint64(id)))
}

var pruneHoldsTable = table.Named[time.Time]("retention.holds") // project -> when the hold ends

// PruneHold reports whether pruning is held, and until when. The time is zero if the hold has yet to begin.
func (v *View) PruneHold(project proto.UID) (until time.Time, held bool) {
	until, held = pruneHoldsTable.Get(v.tx, project[:])
	return until, held && (until.IsZero() || until.After(v.now))
}

// HoldPruning sets what PruneHold returns. A time that has passed ends the hold.
func (t *Tx) HoldPruning(project proto.UID, until time.Time) {
	pruneHoldsTable.Put(t.tx, project[:], &until)
	if !until.IsZero() && !until.After(t.now) {
		t.tx.Delete(pruneHoldsTable.Table, project[:])
	}
}
