package fold

import (
	"iter"
	"strings"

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

func isTrigger(s *proto.Signal) bool { return !s.JobUID.IsZero() && s.Retiree == "" }

func signalKeys(project proto.UID, s *proto.Signal) [][]byte {
	switch {
	case isTrigger(s):
		return [][]byte{byTrigger.key(project, s.JobUID[:], s.UID[:])}
	case !s.RunUID.IsZero():
		return [][]byte{byCancellation.key(project, s.UID[:])}
	default:
		return nil
	}
}

func (t *Tx) applySignal(e *decodedEvent, s *proto.Signal) {
	t.applyDocument(e, signalKind, s.UID)
	t.reindex(indexTable, nil, signalKeys(e.project, s))
	if isTrigger(s) {
		t.refreshPendingTrigger(e.project, s.JobUID, proto.ManualKeyPrefix+s.ID)
	}
}

// removeSignalRows removes the index entries of the signal with this UID, if there is one.
func (t *Tx) removeSignalRows(project, uid proto.UID) {
	if s, ok := t.Signal(project, uid); ok {
		t.reindex(indexTable, signalKeys(project, &s), nil)
		t.tx.Delete(indexTable, byPendingTrigger.key(project, s.JobUID[:], uid[:]))
	}
}

func (v *View) signals(project proto.UID, prefix []byte) iter.Seq[proto.Signal] {
	return each(uids(v.tx.Ascend(indexTable, prefix, nil)), func(uid proto.UID) (proto.Signal, bool) {
		return v.Signal(project, uid)
	})
}

// Triggers yields every trigger of a job, in no useful order.
func (v *View) Triggers(project, job proto.UID) iter.Seq[proto.Signal] {
	return v.signals(project, byTrigger.key(project, job[:]))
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
	return v.signals(project, byPendingTrigger.key(project, cursorKey(job)))
}

// Cancellations yields a project's requests to end a run, in no useful order.
func (v *View) Cancellations(project proto.UID) iter.Seq[proto.Signal] {
	return v.signals(project, byCancellation.key(project))
}

// Handled reports whether a run or a skip names the key of a trigger or a one-shot, or once did.
func (v *View) Handled(project, job proto.UID, key string) bool {
	_, handled := first(v.handlersOf(project, job, key))
	return handled
}

// handlersOf yields the UIDs of the runs, skips and summaries that name a key.
func (v *View) handlersOf(project, job proto.UID, key string) iter.Seq[proto.UID] {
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

// refreshPendingTrigger lists the trigger with the given key as pending if it exists and is not handled.
func (t *Tx) refreshPendingTrigger(project, job proto.UID, key string) {
	id, manual := strings.CutPrefix(key, proto.ManualKeyPrefix)
	if !manual {
		return
	}
	uid := (&proto.Signal{JobUID: job, ID: id}).Identify()
	if _, exists := t.documentRow(project, signalKind, uid); exists && !t.Handled(project, job, key) {
		t.tx.Put(indexTable, byPendingTrigger.key(project, job[:], uid[:]), nil)
	} else {
		t.tx.Delete(indexTable, byPendingTrigger.key(project, job[:], uid[:]))
	}
}
