package fold

import (
	"iter"
	"slices"
	"time"

	"github.com/katacron/katacron/proto"
)

// Signal returns a trigger, a cancellation or a retirement.
func (v *View) Signal(project, uid proto.UID) (proto.Signal, bool) {
	row, ok := v.documentRow(project, signalKind, uid)
	if !ok {
		return proto.Signal{}, false
	}
	return eventAt[proto.Signal](v, row.Seq).Payload, true
}

// SignalActor returns who gave a signal, or "" if there is none.
func (v *View) SignalActor(project, uid proto.UID) string {
	row, ok := v.documentRow(project, signalKind, uid)
	if !ok {
		return ""
	}
	return v.Envelope(v.record(row.Seq)).Actor
}

func (v *View) signalKeys(project proto.UID, s *proto.Signal) (keys [][]byte) {
	job, created := s.JobUID[:], timeKey(s.CreatedAt)
	if s.IsTrigger() {
		keys = append(keys, byTrigger.key(project, job, created, []byte{linkMark(s.After != nil)}, s.UID[:]))
	}
	switch {
	case s.After != nil:
		return append(keys, v.chainKeys(project, s)...)
	case s.Backfill != nil:
		step := s.Backfill
		return append(keys, byBackfillStep.key(project, job, step.UID[:], timeKey(step.Occurrence), s.UID[:]))
	case !s.CancelledBackfill.IsZero():
		return append(keys, byCancelledBackfill.key(project, job, s.CancelledBackfill[:]))
	case !s.RunUID.IsZero():
		return append(keys, byCancellation.key(project, s.UID[:]))
	default:
		return keys
	}
}

// linkMark is the byte by which the index of triggers tells those of a chain from the others.
func linkMark(isLink bool) byte {
	if isLink {
		return 1
	}
	return 0
}

func (t *Tx) applySignal(e *decodedEvent, s *proto.Signal) {
	won, displaced := t.applyDocument(e, signalKind, s.UID)
	if !won {
		return
	}
	var before [][]byte
	if displaced != 0 {
		before = t.signalKeys(e.project, &eventAt[proto.Signal](t.View, displaced).Payload)
	}
	t.reindex(indexTable, before, t.signalKeys(e.project, s))
	t.refreshPendingTriggersOf(e.project, s)
	if s.After != nil {
		t.applyChainLink(e.project, s)
	}
}

// refreshPendingTriggersOf follows the coming or going of a signal.
func (t *Tx) refreshPendingTriggersOf(project proto.UID, s *proto.Signal) {
	if s.IsTrigger() {
		t.refreshPendingTrigger(project, s.JobUID, s.Due().Key)
	}
	if !s.CancelledBackfill.IsZero() {
		for _, step := range slices.Collect(t.BackfillSteps(project, s.JobUID, s.CancelledBackfill)) {
			t.refreshPendingTrigger(project, s.JobUID, step.Key())
		}
	}
}

// removeSignalRows removes the index entries of the signal with this UID, if there is one.
func (t *Tx) removeSignalRows(project, uid proto.UID) {
	if s, ok := t.Signal(project, uid); ok {
		t.reindex(indexTable, t.signalKeys(project, &s), nil)
		t.refreshPendingTriggersOf(project, &s)
		t.tx.Delete(indexTable, byPendingTrigger.key(project, s.JobUID[:], uid[:]))
	}
}

func (v *View) signals(project proto.UID, entries iter.Seq2[[]byte, []byte]) iter.Seq[proto.Signal] {
	return each(uids(entries), func(uid proto.UID) (proto.Signal, bool) { return v.Signal(project, uid) })
}

// Triggers yields every trigger of a job, newest first.
func (v *View) Triggers(project, job proto.UID) iter.Seq[proto.Signal] {
	return v.signals(project, v.tx.Descend(indexTable, byTrigger.key(project, job[:]), nil))
}

// TriggersFor yields a job's triggers from a time on, newest first, for a machine to pick out those that it has yet to
// handle. A chain has triggers without end, which a machine takes in order. So those from before one that it has
// handled are left out.
func (v *View) TriggersFor(project, job proto.UID, machine proto.Machine, since time.Time) iter.Seq[proto.Signal] {
	return func(yield func(proto.Signal) bool) {
		var linksSince time.Time
		for key := range v.tx.Descend(indexTable, byTrigger.key(project, job[:]), nil) {
			created, isLink := keyTime(key), key[len(key)-len(proto.UID{})-1] == linkMark(true)
			if created.Before(since) {
				return
			}
			if isLink && created.Before(linksSince) {
				continue
			}
			trigger, _ := v.Signal(project, lastUID(key))
			if isLink && !v.IsAhead(created) && v.handledOn(historyID{project, job, machine}, trigger.ID) {
				linksSince = created
			}
			if !yield(trigger) {
				return
			}
		}
	}
}

// JobsWithPendingTriggers yields each job that PendingTriggers has something for.
func (v *View) JobsWithPendingTriggers(project proto.UID) iter.Seq[proto.UID] {
	return func(yield func(proto.UID) bool) {
		var last proto.UID
		for key := range v.tx.Ascend(indexTable, byPendingTrigger.key(project), nil) {
			job := proto.UID(key[:len(last)])
			if job != last && !yield(job) {
				return
			}
			last = job
		}
	}
}

// CountTriggers returns how many triggers a job has had, without reading them.
func (v *View) CountTriggers(project, job proto.UID) (n int) {
	for range v.tx.Ascend(indexTable, byTrigger.key(project, job[:]), nil) {
		n++
	}
	return n
}

// PendingTriggers yields the triggers that have not been handled, in no useful order. They are those
// of one job or, if that is zero, of the project.
func (v *View) PendingTriggers(project, job proto.UID) iter.Seq[proto.Signal] {
	return v.signals(project, v.tx.Ascend(indexTable, byPendingTrigger.key(project, cursorKey(job)), nil))
}

// Cancellations yields a project's requests to end a run, in no useful order.
func (v *View) Cancellations(project proto.UID) iter.Seq[proto.Signal] {
	return v.signals(project, v.tx.Ascend(indexTable, byCancellation.key(project), nil))
}

// Handled reports whether a run or a skip names the key of a trigger or a one-shot, or once did.
func (v *View) Handled(project, job proto.UID, key string) bool {
	_, handled := first(v.HandlersOf(project, job, key))
	return handled
}

// HandlersOf yields the UIDs of the runs, skips and summaries that name a key.
func (v *View) HandlersOf(project, job proto.UID, key string) iter.Seq[proto.UID] {
	return uids(v.tx.Ascend(indexTable, byHandledKey.key(project, job[:], textKey(key)), nil))
}

// markHandled notes that a run, a skip or a summary names a key. It does nothing for the empty key.
func (t *Tx) markHandled(project, job proto.UID, key string, by proto.UID) {
	if key != "" {
		t.tx.Put(indexTable, byHandledKey.key(project, job[:], textKey(key), by[:]), nil)
		t.refreshPendingTrigger(project, job, key)
	}
}

func (t *Tx) unmarkHandled(project, job proto.UID, key string, by proto.UID) {
	t.tx.Delete(indexTable, byHandledKey.key(project, job[:], textKey(key), by[:]))
	t.refreshPendingTrigger(project, job, key)
}

// refreshPendingTrigger lists the trigger with the given key as pending if it exists, is not known to be handled,
// and belongs to no backfill that was cancelled.
func (t *Tx) refreshPendingTrigger(project, job proto.UID, key string) {
	if !proto.IsTriggerKey(key) {
		return
	}
	uid := proto.TriggerUID(job, key)
	_, exists := t.documentRow(project, signalKind, uid)
	isOpen := exists && !t.Handled(project, job, key)
	if isOpen && !t.isSettledLink(project, job, key) && !t.IsOfCancelledBackfill(project, job, key) {
		t.tx.Put(indexTable, byPendingTrigger.key(project, job[:], uid[:]), nil)
	} else {
		t.tx.Delete(indexTable, byPendingTrigger.key(project, job[:], uid[:]))
	}
}
