package fold

import (
	"encoding/binary"
	"maps"
	"slices"

	"github.com/katacron/katacron/proto"
)

// A prune takes a run's observations out of the log, up to the clock that it
// names, and leaves a tombstone that keeps them out. The log then holds the same
// events whichever came first, the prune or an observation.
type tombstone struct {
	through proto.Clock
	seq     int64 // of the latest prune that named the run
}

const tombstoneSize = 3 * 8

// The actor is part of the key because a spoke that is sent only its own runs is sent only their prunes.
func tombstoneKey(project, run proto.UID, actor string) []byte {
	return pair(project, run, textKey(actor)[:8]...)
}

func (v *View) decodeTombstone(b []byte) tombstone {
	if len(b) != tombstoneSize {
		v.damaged("a tombstone has %d bytes instead of %d", len(b), tombstoneSize)
	}
	n := func(i int) int64 { return int64(binary.BigEndian.Uint64(b[8*i:])) }
	return tombstone{through: proto.Clock{PhysicalMS: n(0), Counter: n(1)}, seq: n(2)}
}

// writeTombstones writes a prune's tombstones, and returns its runs in order.
func (t *Tx) writeTombstones(e *decodedEvent, p *proto.Prune) []proto.UID {
	runs := slices.SortedFunc(maps.Keys(p.Runs), proto.UID.Compare)
	for _, run := range runs {
		key, through := tombstoneKey(e.project, run, p.Actor), p.Runs[run].Clock()
		if old := t.tx.Get(prunedTable, key); old != nil && t.decodeTombstone(old).through.Compare(through) > 0 {
			through = t.decodeTombstone(old).through
		}
		row := make([]byte, 0, tombstoneSize)
		for _, n := range []int64{through.PhysicalMS, through.Counter, e.seq} {
			row = binary.BigEndian.AppendUint64(row, uint64(n))
		}
		t.tx.Put(prunedTable, key, row)
	}
	return runs
}

func (t *Tx) applyPrune(e *decodedEvent, p *proto.Prune) {
	for _, uid := range t.writeTombstones(e, p) {
		t.pruneSkip(e.project, uid)
		for _, seq := range t.removeRunRows(e.project, uid) {
			r := t.record(seq)
			observation := t.decodeEvent(r)
			if t.coveredByTombstone(e.project, observation.Content, uid) {
				t.removeEvent(r, observation)
			} else {
				t.apply(observation)
			}
		}
		if row, ok := t.runRow(e.project, uid); ok {
			row.Revision = t.formerRevision(e.project, uid)
			t.tx.Put(runsTable, pair(uid, e.project), row.encode())
		}
	}
}

// pruneSkip removes the skip whose event has this UID, if there is one and a tombstone covers it.
func (t *Tx) pruneSkip(project, uid proto.UID) {
	r, ok := t.tx.Lookup(uid)
	if !ok || r.Stream != project {
		return
	}
	e := t.decodeEvent(r)
	if span, ok := e.payload.(*proto.SkippedSpan); ok && t.coveredByTombstone(project, e.Content, uid) {
		t.removeSkip(r, e, span)
	}
}

// formerRevision returns the revision that a run's revisions count from. The revision that a pruned run
// had reached cannot be told from the remaining events, but it is less than the prune's sequence number.
func (v *View) formerRevision(project, run proto.UID) int64 {
	var pruned int64
	for _, row := range v.tx.Ascend(prunedTable, pair(project, run), nil) {
		pruned = max(pruned, v.decodeTombstone(row).seq)
	}
	return v.droppedRevision(project, run) + pruned
}

func (v *View) coveredByTombstone(project proto.UID, observation *proto.Content, run proto.UID) bool {
	row := v.tx.Get(prunedTable, tombstoneKey(project, run, observation.Actor))
	return row != nil && observation.Clock().Compare(v.decodeTombstone(row).through) <= 0
}

// Pruned reports whether an event is an observation or a skip that a prune has removed for good.
func (v *View) Pruned(project proto.UID, e *Sealed) bool {
	switch e.payload.(type) {
	case *proto.RunDocument, *proto.SkippedSpan:
		return v.coveredByTombstone(project, &e.Content, subject(&e.Content, e.payload))
	default:
		return false
	}
}

// WasPruned reports whether a prune has ever named the run.
func (v *View) WasPruned(project, run proto.UID) bool {
	for range v.tx.Ascend(prunedTable, pair(project, run), nil) {
		return true
	}
	return false
}

func (v *View) everRan(project, run proto.UID) bool {
	_, ok := v.runRow(project, run)
	return ok || v.WasPruned(project, run)
}

// EverPruned reports whether any of a project's runs or skips has been pruned.
func (v *View) EverPruned(project proto.UID) bool {
	for range v.tx.Ascend(prunedTable, project[:], nil) {
		return true
	}
	return false
}
