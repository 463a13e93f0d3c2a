package fold

import (
	"bytes"
	"cmp"
	"fmt"
	"iter"
	"slices"

	"github.com/katacron/katacron/eventlog"
	"github.com/katacron/katacron/proto"
)

// skipMachine returns the machine that a skip by the given actor is about. It is empty for the job as a whole.
func skipMachine(actor string, span *proto.SkippedSpan) proto.Machine {
	if span.Machine == "" {
		return proto.Machine{}
	}
	return proto.Machine{Actor: actor, Label: span.Machine}
}

func skipKind(reason proto.FireSkipReason) proto.HistoryKind {
	switch {
	case reason.AskedFor():
		return proto.HistoryExcused
	case reason.Blocks():
		return proto.HistoryBlocked
	default:
		return proto.HistoryMissed
	}
}

func skipItem(e *decodedEvent, span *proto.SkippedSpan) *historyItem {
	at := clampToArrival(span.Last, e.received)
	item := &historyItem{
		historyID: historyID{e.project, span.JobUID, skipMachine(e.Actor, span)},
		kind:      skipKind(span.Reason),
		entry: proto.HistoryEntry{
			UID:       e.UID,
			At:        at,
			StartedAt: at,
			EndedAt:   clampToArrival(cmp.Or(span.SkippedAt, e.CreatedAt), e.received),
			Scheduled: span.Key == "" && !span.LeftToOthers && at.Equal(span.Last),
			Result:    string(span.Reason),
		},
	}
	if proto.HandledOnce(span.Key) && !span.LeftToOthers {
		item.handledKey = span.Key
	}
	return item
}

// allMachines takes the place of a machine's key in the list of all of a job's skips.
var allMachines = make([]byte, 8)

// spanKey is shared by the events that continue one another, and by no others.
func spanKey(actor string, span *proto.SkippedSpan) []byte {
	alike := fmt.Sprintf("%q %q %q", skipMachine(actor, span), span.Reason, span.Key)
	return append(timeKey(span.Whole().First), textKey(alike)[:8]...)
}

const spanKeySize = 8 + 8

func skipListKeys(e *decodedEvent, span *proto.SkippedSpan) [][]byte {
	place := slices.Concat(spanKey(e.Actor, span), timeKey(span.Last), e.UID[:])
	keys := [][]byte{pair(e.project, span.JobUID, slices.Concat(allMachines, place)...)}
	if span.Machine != "" {
		own := machineKey(skipMachine(e.Actor, span))
		keys = append(keys, pair(e.project, span.JobUID, slices.Concat(own, place)...))
	}
	if isDatedAhead(span.Last, e.received) {
		keys = append(keys, append(datedAheadPrefix(e.project, e.Actor, span), e.UID[:]...))
	}
	return keys
}

// A skip that is dated ahead is filed in its history at its arrival. So that a repeat of it can
// still be found by its end, it is also listed under this, in the place of a machine's key.
var datedAhead = bytes.Repeat([]byte{0xff}, 8)

func datedAheadPrefix(project proto.UID, actor string, span *proto.SkippedSpan) []byte {
	machine := machineKey(skipMachine(actor, span))
	return pair(project, span.JobUID, slices.Concat(datedAhead, machine, timeKey(span.Last))...)
}

func (t *Tx) applySkip(e *decodedEvent, span *proto.SkippedSpan) {
	t.reindex(skipListsTable, nil, skipListKeys(e, span))
	t.addToHistory(skipItem(e, span))
}

// removeSkip takes a skip out of the log and out of the projections.
func (t *Tx) removeSkip(r eventlog.Record, e *decodedEvent, span *proto.SkippedSpan) {
	t.reindex(skipListsTable, skipListKeys(e, span), nil)
	t.replaceInHistory(skipItem(e, span), nil)
	t.removeEvent(r, e)
}

// Skip returns the skip that an event recorded, together with the earlier ones that it continues.
func (v *View) Skip(project, uid proto.UID) (proto.ListedSkip, bool) {
	r, ok := v.tx.Lookup(uid)
	if !ok || r.Stream != project {
		return proto.ListedSkip{}, false
	}
	e := v.decodeEvent(r)
	span, ok := e.payload.(*proto.SkippedSpan)
	if !ok {
		return proto.ListedSkip{}, false
	}
	span.SkippedAt = cmp.Or(span.SkippedAt, e.CreatedAt)
	return proto.ListedSkip{UID: uid, SkippedSpan: span.Whole(), Actor: e.Actor}, true
}

// SkipQuery selects skips of one job.
type SkipQuery struct {
	Job proto.UID
	// Machine, if it is not empty, selects the skips that are about it.
	Machine proto.Machine
	// Before, if it is set, continues after that span.
	Before *proto.ListedSkip
}

// Skips yields a job's spans, starting with the one that began last. Each costs one read, however
// many events it joins.
func (v *View) Skips(project proto.UID, q SkipQuery) iter.Seq[proto.ListedSkip] {
	prefix := pair(project, q.Job, allMachines...)
	if q.Machine != (proto.Machine{}) {
		prefix = pair(project, q.Job, machineKey(q.Machine)...)
	}
	return func(yield func(proto.ListedSkip) bool) {
		var before []byte
		if q.Before != nil {
			before = spanKey(q.Before.Actor, &q.Before.SkippedSpan)
		}
		for {
			var key []byte
			for key = range v.tx.Descend(skipListsTable, prefix, before) {
				break
			}
			if key == nil {
				return
			}
			skip, ok := v.Skip(project, lastUID(key))
			if !ok {
				v.damaged("skip %s is listed but missing", lastUID(key))
			}
			if !yield(skip) {
				return
			}
			before = key[:spanKeySize]
		}
	}
}

// SkipsEndingWith yields the skips that could repeat a span: those of its job, machine and kind of
// reason that end where it does.
func (v *View) SkipsEndingWith(project proto.UID, actor string, span *proto.SkippedSpan) iter.Seq[proto.ListedSkip] {
	h := historyID{project, span.JobUID, skipMachine(actor, span)}
	prefix := append(h.kindKey(skipKind(span.Reason)), timeKey(span.Last)...)
	found := slices.Collect(uids(v.tx.Ascend(historyTable, prefix, nil)))
	found = slices.AppendSeq(found, uids(v.tx.Ascend(skipListsTable, datedAheadPrefix(project, actor, span), nil)))
	return each(slices.Values(found), func(uid proto.UID) (proto.ListedSkip, bool) { return v.Skip(project, uid) })
}

// LastSkipLike returns the latest skip that a span could continue: one of its job, machine and kind of reason.
func (v *View) LastSkipLike(project proto.UID, actor string, span *proto.SkippedSpan) (proto.ListedSkip, bool) {
	h := historyID{project, span.JobUID, skipMachine(actor, span)}
	kind := skipKind(span.Reason)
	return v.Skip(project, v.latestEntry(h, kind, v.lastEntry(h, kind)).UID)
}
