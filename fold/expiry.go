package fold

import (
	"encoding/binary"
	"iter"
	"time"

	"github.com/katacron/katacron/eventlog"
	"github.com/katacron/katacron/proto"
)

// The log is in the order of receipt, so expired runs are found without an index. A cursor records how
// far the log has been searched. If the cursor is lost, the search starts from the beginning.
var pruneCursorsTable = eventlog.Table{Name: "retention.cursors"} // project -> sequence

// PruneCandidate is an event that retention has yet to look at.
type PruneCandidate struct {
	ID         int64
	ReceivedAt time.Time
	// IsRun says that the event holds the outcome of a run, and IsSkip that it is a skip. No other may be pruned.
	IsRun, IsSkip bool

	uid   proto.UID
	actor string
	clock proto.Clock
	item  *historyItem
}

// PruneCandidates yields a project's events past its prune cursor, oldest first.
func (v *View) PruneCandidates(project proto.UID) iter.Seq[PruneCandidate] {
	var after int64
	if cursor := v.tx.Get(pruneCursorsTable, project[:]); len(cursor) == 8 {
		after = int64(binary.BigEndian.Uint64(cursor))
	}
	return each(v.tx.Stream(project, after), func(r eventlog.Record) (PruneCandidate, bool) {
		e := v.decodeEvent(r)
		c := PruneCandidate{ID: r.Seq, ReceivedAt: e.received, actor: e.Actor, clock: e.Clock()}
		c.uid = subject(e.Content, e.payload)
		switch p := e.payload.(type) {
		case *proto.RunDocument:
			row, _ := v.runRow(project, p.UID)
			c.IsRun = p.Status.Finished() && row.Seq == r.Seq
			c.item = runItem(project, p, e.CreatedAt, e.received)
		case *proto.SkippedSpan:
			c.IsSkip = true
			c.item = skipItem(e, p)
		}
		return c, true
	})
}

// SetPruneCursor makes PruneCandidates go on after the event with the given ID.
func (t *Tx) SetPruneCursor(project proto.UID, id int64) {
	t.Side().Put(pruneCursorsTable, project[:], binary.BigEndian.AppendUint64(nil, uint64(id)))
}
