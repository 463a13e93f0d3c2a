package fold

import (
	"time"

	"github.com/katacron/katacron/internal/instant"
	"github.com/katacron/katacron/proto"
)

// A run or a skip that arrived while the daemon's clock ran ahead is filed in the future, where it would hide
// all that follows it. So a status reads it as having happened when the clock was set right.

// maxRedated bounds the misdated entries of one kind that a status reads past.
const maxRedated = 10_000

// redate returns an entry of a history with the times at which it is taken to have happened.
func (v *View) redate(h historyID, stored proto.HistoryEntry) Entry {
	entry := Entry{HistoryEntry: stored, Machine: h.machine}
	by, misdated := v.latestPossible(instant.Latest(stored.At, stored.StartedAt, stored.EndedAt), func() int64 {
		if row, ok := v.runRow(h.project, stored.UID); ok {
			return row.Seq
		}
		skip, _ := v.tx.Lookup(stored.UID)
		return skip.Seq
	})
	if !misdated {
		return entry
	}
	entry.AsDated = new(stored)
	entry.Scheduled = entry.Scheduled && !entry.At.After(by)
	for _, at := range []*time.Time{&entry.At, &entry.StartedAt, &entry.EndedAt} {
		if at.After(by) {
			*at = by
		}
	}
	return entry
}

// latestEntry returns the entry of one kind that happened last. It is zero if there is none.
func (v *View) latestEntry(h historyID, kind proto.HistoryKind, lastFiled proto.HistoryEntry) Entry {
	latest := v.redate(h, lastFiled)
	if latest.AsDated == nil {
		return latest
	}
	read := 0
	for stored := range v.entriesUpToNow(h, kind) {
		entry := v.redate(h, stored)
		if entry.After(latest.HistoryEntry) {
			latest = entry
		}
		read++
		if entry.At.Equal(stored.At) || read == maxRedated {
			break
		}
	}
	return latest
}

// failuresSince counts the failed runs in a history that happened after a success.
func (v *View) failuresSince(h historyID, success proto.HistoryEntry) (n int64) {
	for stored := range v.entriesAfter(h, proto.HistoryFailed, entryKey(success)) {
		if v.redate(h, stored).After(success) {
			n++
		}
	}
	return n
}
