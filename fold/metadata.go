package fold

import (
	"cmp"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/katacron/katacron/proto"
)

// entry is the highest edit of one metadata key. A deletion has no Value.
type entry struct {
	Value jsontext.Value `json:"v,omitzero"`
	Stamp stamp          `json:"s"`
	// Request is the UID of an inbox request. If it is zero, the request has the UID of the edit's event.
	Request proto.UID `json:"r,omitzero"`
	// Generation and Skipped belong to a checkpoint.
	Generation int64       `json:"g,omitzero"`
	Skipped    *proto.Skip `json:"k,omitzero"`
}

// mark names one of an issue's grow-only sets, which converge by union.
type mark byte

const (
	markCleared mark = 'x' // request, slot key: that request is handled for good
	markAsked   mark = 'a' // request: the date sweeper has made it
	markComment mark = 'c' // comment -> register of its event's sequence
)

func (s *issueState) markKey(m mark, uid proto.UID, rest ...byte) []byte {
	return slices.Concat(pair(s.project, s.uid, byte(m)), uid[:], rest)
}

func (s *issueState) entryKey(key string) []byte { return pair(s.project, s.uid, []byte(key)...) }

func (t *Tx) setEntry(s *issueState, key string, e entry) {
	old, _ := metadataTable.Get(t.tx, s.entryKey(key))
	if e.Stamp.after(old.Stamp) {
		metadataTable.Put(t.tx, s.entryKey(key), &e)
	}
}

func (t *Tx) applyPatch(s *issueState, p *proto.MetadataPatch, at stamp) {
	for key, value := range p.Patch {
		if value.Kind() == 'n' {
			value = nil
		}
		t.setEntry(s, key, entry{Value: value, Stamp: at})
	}
	for key, request := range p.Cleared {
		t.tx.Put(marksTable.Table, s.markKey(markCleared, request, []byte(key)...), nil)
	}
}

func (t *Tx) applyDateReached(s *issueState, e *decodedEvent, p *proto.DateReached) {
	request := p.RequestUID(s.uid)
	slot := t.encode(proto.Slot{From: proto.SystemActor, Message: p.Message})
	t.setEntry(s, proto.SlotKey(p.Recipient), entry{Value: slot, Stamp: stampOf(e.Content), Request: request})
	t.tx.Put(marksTable.Table, s.markKey(markAsked, request), nil)
}

// applyCheckpoint keeps the highest checkpoint, so that a redelivery never moves progress back.
func (t *Tx) applyCheckpoint(s *issueState, p *proto.Checkpoint, at stamp) {
	key := s.entryKey(proto.ProgressKey(p.JobUID))
	// An entry that cannot be read is treated as absent, so that a repair can replace it.
	var old entry
	var progress proto.Progress
	if proto.Decode(t.tx.Get(metadataTable.Table, key), &old) != nil || proto.Decode(old.Value, &progress) != nil {
		old, progress = entry{}, proto.Progress{}
	}
	next := old
	order := cmp.Or(cmp.Compare(p.Generation, old.Generation), p.Progress.Through.Compare(progress.Through))
	if order > 0 || order == 0 && at.after(old.Stamp) {
		value, err := proto.Canonical(t.encode(p.Progress))
		if err != nil {
			t.tx.Fail(err)
		}
		next.Value, next.Stamp, next.Generation = value, at, p.Generation
	}
	if skip := p.Skipped; skip != nil && (old.Skipped == nil || compareSkips(skip, old.Skipped) > 0) {
		next.Skipped = skip
	}
	metadataTable.Put(t.tx, key, &next)
}

func compareSkips(a, b *proto.Skip) int {
	return cmp.Or(a.Last.Compare(b.Last), a.First.Compare(b.First), cmp.Compare(a.Reason, b.Reason))
}

// overlay returns what a key holds now, given its highest edit.
func (v *View) overlay(s *issueState, key string, edit entry) entry {
	switch {
	case edit.Stamp.after(s.floor()):
		edit.Request = cmp.Or(edit.Request, edit.Stamp.event())
	case s.Arrived:
		edit = entry{Value: s.base.Metadata[key], Request: s.Base.Stamp.event()}
	default:
		// The request has the issue's UID, so that a child that is delivered twice makes only one request.
		edit = entry{Value: s.base.Metadata[key], Request: s.uid}
	}
	if edit.Value != nil && strings.HasPrefix(key, proto.SlotKey("")) &&
		v.tx.Get(marksTable.Table, s.markKey(markCleared, edit.Request, []byte(key)...)) != nil {
		return entry{}
	}
	return edit
}

func (v *View) value(s *issueState, key string) entry {
	edit, _ := metadataTable.Get(v.tx, s.entryKey(key))
	return v.overlay(s, key, edit)
}

// metadata returns the keys that start with prefix and hold a value.
func (v *View) metadata(s *issueState, prefix string) proto.Metadata {
	edits := map[string]entry{}
	for key := range s.base.Metadata {
		if strings.HasPrefix(key, prefix) {
			edits[key] = entry{}
		}
	}
	for rest, data := range v.tx.Ascend(metadataTable.Table, s.entryKey(prefix), nil) {
		edits[prefix+string(rest)] = metadataTable.Decode(v.tx, data)
	}
	metadata := make(proto.Metadata, len(edits))
	for key, edit := range edits {
		if value := v.overlay(s, key, edit).Value; value != nil {
			metadata[key] = value
		}
	}
	return metadata
}

// Checkpoint returns a native job's progress on its parent, with the latest
// span it skipped. The error says why delivery must not go on from it.
func (v *View) Checkpoint(project, parent, job proto.UID) (proto.Checkpoint, error) {
	key := proto.ProgressKey(job)
	checkpoint := proto.Checkpoint{JobUID: job}
	data := v.tx.Get(metadataTable.Table, pair(project, parent, []byte(key)...))
	if data == nil {
		return checkpoint, proto.Errorf(proto.CodeCronConflict, "the parent has no %s", key)
	}
	var e entry
	err := cmp.Or(proto.Decode(data, &e), proto.Decode(e.Value, &checkpoint.Progress), checkpoint.Progress.Validate())
	checkpoint.Generation, checkpoint.Skipped = e.Generation, e.Skipped
	if err != nil {
		return checkpoint, proto.Errorf(proto.CodeCronConflict, "the parent's %s is malformed: %v", key, err)
	}
	return checkpoint, nil
}

// Asked returns the date requests that have been made on an issue.
func (v *View) Asked(project, issue proto.UID) []proto.UID {
	return slices.Collect(uids(v.tx.Ascend(marksTable.Table, pair(project, issue, byte(markAsked)), nil)))
}
