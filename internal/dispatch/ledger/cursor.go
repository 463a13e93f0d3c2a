package ledger

import (
	"bytes"
	"cmp"
	"slices"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/katacron/katacron/proto"
)

type cursor struct {
	Value     jsontext.Value `json:"value"`
	Ticket    int64          `json:"ticket"`
	UpdatedAt time.Time      `json:"updated_at"`
	// Owner is the job that stored it without naming a store. A later job of the same name does not inherit it.
	Owner proto.UID `json:"owner,omitzero"`
}

func storeOf(job *proto.Job) (proto.CursorStore, bool) {
	if f := job.Definition.Action.Function; f != nil && f.State != nil {
		return proto.CursorStore{Name: f.State.Store.Name, Key: cmp.Or(f.State.Store.Key, "cursor")}, true
	}
	return proto.CursorStore{}, false
}

// A key is the job and "/key" for a job's own store, and the project and "name/key" for a named one.
// A deleted job keeps its store, as it keeps its definition, so that it goes on where it was if it is brought back.
func cursorKey(project proto.UID, job *proto.Job) []byte {
	store, ok := storeOf(job)
	if !ok {
		return nil
	}
	if store.Name == "" {
		project = job.UID
	}
	return append(project[:], store.Name+"/"+store.Key...)
}

func defaultStoreName(job *proto.Job) string { return job.Name + "-state" }

// keysOfStore returns all the keys of the cursor that has this one. A job's own store is also the project's store
// of its default name, so that cursor is kept under both. The first release kept it under one or the other.
func (j jobLedger) keysOfStore(key []byte) [][]byte {
	own := slices.Concat(j.job.UID[:], []byte("/"))
	named := slices.Concat(j.project[:], []byte(defaultStoreName(j.job)+"/"))
	for _, prefix := range [][]byte{own, named} {
		if rest, ok := bytes.CutPrefix(key, prefix); ok {
			return [][]byte{slices.Concat(own, rest), slices.Concat(named, rest)}
		}
	}
	return [][]byte{key}
}

func (j jobLedger) isOwnStore(key []byte) bool { return bytes.HasPrefix(key, j.job.UID[:]) }

// loadCursor returns the cursor that the latest run stored.
func (j jobLedger) loadCursor(key []byte) (latest cursor) {
	for _, each := range j.keysOfStore(key) {
		stored, found := cursorsTable.Get(j.Tx, each)
		anothers := j.isOwnStore(key) && !stored.Owner.IsZero() && stored.Owner != j.job.UID
		if found && !anothers && stored.Ticket >= latest.Ticket {
			latest = stored
		}
	}
	return latest
}

func (l Ledger) cursorPlace(project proto.UID, job *proto.Job) *proto.CursorPlace {
	store, ok := storeOf(job)
	if !ok {
		return nil
	}
	stored := jobLedger{l, project, job}.loadCursor(cursorKey(project, job))
	place := &proto.CursorPlace{
		Provider:  "hub",
		Ref:       cmp.Or(store.Name, defaultStoreName(job)) + "/" + store.Key,
		UpdatedAt: stored.UpdatedAt,
	}
	if job.Definition.Placement() == proto.PlaceEach {
		place.Provider = "runner"
	}
	return place
}

// storeCursor stores a run's cursor, unless a later run has stored its own.
func (j jobLedger) storeCursor(lock *Lock, op *proto.ClaimOp) proto.Verdict {
	if lock.Cursor == nil {
		return proto.VerdictLost
	}
	stored := j.loadCursor(lock.Cursor)
	row, _ := claimedTable.Get(j.Tx, j.job.UID[:])
	// A ticket from the future was issued under a clock that has since been set right.
	fromTheFuture := stored.Ticket > max(row.LastTicket, j.Now.UnixMicro())
	if lock.Ticket < stored.Ticket && !fromTheFuture {
		return proto.VerdictDone
	}
	next := cursor{Value: op.Cursor, Ticket: lock.Ticket, UpdatedAt: j.Now}
	if j.isOwnStore(lock.Cursor) {
		next.Owner = j.job.UID
	}
	for _, key := range j.keysOfStore(lock.Cursor) {
		cursorsTable.Put(j.Tx, key, &next)
	}
	return proto.VerdictDone
}

// MoveCursors moves the cursors of one job or project to another. Where both have a cursor of one name,
// the target's stays.
func (l Ledger) MoveCursors(from, to proto.UID) {
	moved := map[string][]byte{}
	for name, value := range l.Tx.Ascend(cursorsTable.Table, from[:], nil) {
		moved[string(name)] = value
	}
	for name, value := range moved {
		l.Tx.Delete(cursorsTable.Table, slices.Concat(from[:], []byte(name)))
		if key := slices.Concat(to[:], []byte(name)); l.Tx.Get(cursorsTable.Table, key) == nil {
			l.Tx.Put(cursorsTable.Table, key, value)
		}
	}
}
