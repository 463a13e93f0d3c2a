package fold

import (
	"cmp"
	"iter"
	"slices"
	"strings"
	"time"

	"github.com/katacron/katacron/proto"
)

// This file folds runs and skips into each job's history on each machine. A history is a sorted
// set: what is in it depends on the events alone, and never on the order in which they arrived.
// The one thing that is counted rather than looked up, the failures in a row, is counted again
// whenever the last success changes.

// maxClockLead is how far past its arrival a run or skip may be dated. One that is dated later
// came from a wrong clock, and is placed at its arrival so that it hides nothing that follows it.
const maxClockLead = time.Minute

// statusRow exists for each job and machine that has a history or a summary.
type statusRow struct {
	Machine proto.Machine `json:"machine"`
	// Failures counts the failed runs in the history that come after the last success in it.
	Failures int64 `json:"failures,omitzero"`
}

// historyID names one job's history on one machine. The empty machine stands for the job as a whole.
type historyID struct {
	project, job proto.UID
	machine      proto.Machine
}

func machineKey(machine proto.Machine) []byte {
	return textKey(machine.Actor + "\x00" + machine.Label)[:8]
}

func (h historyID) key() []byte { return pair(h.project, h.job, machineKey(h.machine)...) }

func (h historyID) kindKey(kind proto.HistoryKind) []byte { return append(h.key(), kind[0]) }

// historyItem is a run or a skip, with the history and the kind that it is stored under.
type historyItem struct {
	historyID
	kind  proto.HistoryKind
	entry proto.HistoryEntry
	// handledKey is set if the item handles a trigger or a one-shot.
	handledKey string
}

// triggerEntry returns the entry that lists the item among the handled triggers, with the trigger's ID as its result.
func (i *historyItem) triggerEntry() proto.HistoryEntry {
	entry := i.entry
	entry.Result = strings.TrimPrefix(i.handledKey, proto.ManualKeyPrefix)
	if backfill, _ := (proto.Due{Key: i.handledKey}).Backfilled(); !backfill.IsZero() {
		entry.At = cmp.Or(entry.StartedAt, entry.At)
	}
	return entry
}

func isDatedAhead(at, received time.Time) bool { return at.After(received.Add(maxClockLead)) }

// clampToArrival returns at, or the time of arrival if at is more than maxClockLead after it.
func clampToArrival(at, received time.Time) time.Time {
	if isDatedAhead(at, received) {
		at = received
	}
	return toMillisecond(at)
}

// runItem returns nil for the run of a workflow that belongs to no job.
func runItem(project proto.UID, run *proto.RunDocument, observed, received time.Time) *historyItem {
	if run.JobUID.IsZero() {
		return nil
	}
	item := &historyItem{historyID: historyID{project, run.JobUID, run.Machine()}, kind: run.Status.HistoryKind()}
	start := clampToArrival(cmp.Or(run.StartedAt, run.EndedAt, run.CreatedAt), received)
	item.entry = proto.HistoryEntry{UID: run.UID, At: start, StartedAt: start, Result: string(run.Outcome())}
	if key := run.ClaimKey(); proto.HandledOnce(key) {
		item.handledKey = key
	} else if key != "" {
		if occurrence, err := time.Parse(time.RFC3339, key); err == nil {
			item.entry.At = clampToArrival(occurrence, received)
			item.entry.Scheduled = item.entry.At.Equal(occurrence)
		}
	}
	if run.Status != proto.RunRunning {
		item.entry.EndedAt = clampToArrival(cmp.Or(run.EndedAt, observed), received)
	}
	switch _, backfilled := (proto.Due{Key: item.handledKey}).Backfilled(); {
	case !backfilled.IsZero() && run.Status != proto.RunRunning:
		// Its outcome must not hide that of a later occurrence. While it runs it is filed at its start, where it
		// shows if it hangs.
		item.entry.At = clampToArrival(backfilled, received)
	case run.Status == proto.RunFailed && run.Machine() == proto.PingMachine():
		// Pinged runs may overlap, and a failure is news even if a run that started later has succeeded.
		item.entry.At = item.entry.EndedAt
	}
	return item
}

// entryKey sorts as HistoryEntry.After does. It is nil for no entry.
func entryKey(e proto.HistoryEntry) []byte {
	if e.IsZero() {
		return nil
	}
	return slices.Concat(timeKey(e.At), timeKey(e.StartedAt), e.UID[:])
}

// An entry's value is its end, a byte that says whether it is scheduled, and its result. Every run
// has an entry, so the encoding is binary, which is smaller and faster than JSON.
const (
	entryKeySize  = 8 + 8 + len(proto.UID{})
	entryHeadSize = 8 + 1
)

func entryValue(e proto.HistoryEntry) []byte {
	value := append(timeKey(e.EndedAt), 0)
	if e.Scheduled {
		value[entryHeadSize-1] = 1
	}
	return append(value, e.Result...)
}

func (v *View) decodeEntries(stored iter.Seq2[[]byte, []byte]) iter.Seq[proto.HistoryEntry] {
	return func(yield func(proto.HistoryEntry) bool) {
		for key, value := range stored {
			if !yield(v.decodeEntry(key, value)) {
				return
			}
		}
	}
}

func (v *View) decodeEntry(key, value []byte) proto.HistoryEntry {
	if len(key) != entryKeySize || len(value) < entryHeadSize {
		v.damaged("an entry of a job's history cannot be read")
	}
	return proto.HistoryEntry{
		UID:       lastUID(key),
		At:        keyTime(key),
		StartedAt: keyTime(key[8:]),
		EndedAt:   keyTime(value),
		Scheduled: value[entryHeadSize-1] == 1,
		Result:    string(value[entryHeadSize:]),
	}
}

// lastEntries yields the last entry of each kind that a history has. Most have only one or two kinds, so it goes from
// each to the next rather than ask for all.
func (v *View) lastEntries(h historyID) iter.Seq2[proto.HistoryKind, proto.HistoryEntry] {
	return func(yield func(proto.HistoryKind, proto.HistoryEntry) bool) {
		prefix := h.key()
		for before := []byte(nil); ; {
			var key, value []byte
			for key, value = range v.tx.Descend(historyTable, prefix, before) {
				break
			}
			if len(key) == 0 {
				return
			}
			i := slices.IndexFunc(historyKinds, func(kind proto.HistoryKind) bool { return kind[0] == key[0] })
			if i < 0 || before != nil && key[0] >= before[0] {
				v.damaged("a job's history is out of order")
			}
			if !yield(historyKinds[i], v.decodeEntry(key[1:], value)) {
				return
			}
			before = key[:1]
		}
	}
}

func (v *View) newestEntries(h historyID, kind proto.HistoryKind) iter.Seq[proto.HistoryEntry] {
	return v.decodeEntries(v.tx.Descend(historyTable, h.kindKey(kind), nil))
}

// entriesUpToNow is newestEntries without those that are filed in the future.
func (v *View) entriesUpToNow(h historyID, kind proto.HistoryKind) iter.Seq[proto.HistoryEntry] {
	bound := timeKey(v.now.Add(maxClockLead + time.Millisecond))
	return v.decodeEntries(v.tx.Descend(historyTable, h.kindKey(kind), bound))
}

func (v *View) entriesAfter(h historyID, kind proto.HistoryKind, after []byte) iter.Seq[proto.HistoryEntry] {
	return v.decodeEntries(v.tx.Ascend(historyTable, h.kindKey(kind), after))
}

func (v *View) lastEntry(h historyID, kind proto.HistoryKind) proto.HistoryEntry {
	entry, _ := first(v.newestEntries(h, kind))
	return entry
}

func (v *View) countFailuresAfter(h historyID, success proto.HistoryEntry) (n int64) {
	for range v.tx.Ascend(historyTable, h.kindKey(proto.HistoryFailed), entryKey(success)) {
		n++
	}
	return n
}

func (t *Tx) addToHistory(item *historyItem) {
	if item == nil {
		return
	}
	t.tx.Put(historyTable, append(item.kindKey(item.kind), entryKey(item.entry)...), entryValue(item.entry))
	row := t.ensureStatusRow(item.historyID)
	switch {
	case item.kind == proto.HistoryRunning:
		t.tx.Put(indexTable, item.runningKey(), nil)
	case item.kind == proto.HistoryFailed && item.entry.After(t.lastEntry(item.historyID, proto.HistorySucceeded)):
		t.setFailures(item.historyID, row.Failures+1)
	case item.kind == proto.HistorySucceeded && row.Failures > 0:
		if last := t.lastEntry(item.historyID, proto.HistorySucceeded); last.UID == item.entry.UID {
			t.setFailures(item.historyID, t.countFailuresAfter(item.historyID, last))
		}
	}
	if proto.IsTriggerKey(item.handledKey) {
		trigger := item.triggerEntry()
		t.tx.Put(historyTable, append(item.kindKey(proto.HistoryTriggered), entryKey(trigger)...), entryValue(trigger))
	}
	t.markHandled(item.project, item.job, item.handledKey, item.entry.UID)
}

// removeFromHistory leaves the status row, for the caller to fill again or to pass to dropEmptyStatusRow.
func (t *Tx) removeFromHistory(item *historyItem) {
	if item == nil {
		return
	}
	t.tx.Delete(historyTable, append(item.kindKey(item.kind), entryKey(item.entry)...))
	if item.kind == proto.HistoryRunning {
		t.tx.Delete(indexTable, item.runningKey())
	}
	if item.kind == proto.HistoryFailed || item.kind == proto.HistorySucceeded {
		success := t.lastEntry(item.historyID, proto.HistorySucceeded)
		switch {
		case !item.entry.After(success):
		case item.kind == proto.HistoryFailed:
			t.setFailures(item.historyID, t.ensureStatusRow(item.historyID).Failures-1)
		default:
			t.setFailures(item.historyID, t.countFailuresAfter(item.historyID, success))
		}
	}
	if item.handledKey != "" {
		t.tx.Delete(historyTable, append(item.kindKey(proto.HistoryTriggered), entryKey(item.triggerEntry())...))
		t.unmarkHandled(item.project, item.job, item.handledKey, item.entry.UID)
	}
}

// replaceInHistory follows a change of a run. Either item may be nil.
func (t *Tx) replaceInHistory(before, after *historyItem) {
	t.removeFromHistory(before)
	t.addToHistory(after)
	if before != nil && (after == nil || after.historyID != before.historyID) {
		t.dropEmptyStatusRow(before.historyID)
	}
}

func (t *Tx) ensureStatusRow(h historyID) statusRow {
	row, ok := t.store.statuses.load(t.View, statusTable, h.key())
	if !ok {
		t.setFailures(h, 0)
	}
	return row
}

func (t *Tx) setFailures(h historyID, failures int64) {
	statusTable.Put(t.tx, h.key(), &statusRow{Machine: h.machine, Failures: failures})
}

func (t *Tx) dropEmptyStatusRow(h historyID) {
	// The search goes from the newest entry back. Pruning deletes the oldest entries, and a search from
	// that end would have to step over those that are deleted but still stored.
	for range t.tx.Descend(historyTable, h.key(), nil) {
		return
	}
	if _, summarized := t.documentRow(h.project, summaryKind, h.emptySummary().Identify()); !summarized {
		statusTable.Delete(t.tx, h.key())
	}
}
