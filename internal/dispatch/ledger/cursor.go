package ledger

import (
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

func (l Ledger) cursorPlace(project proto.UID, job *proto.Job) *proto.CursorPlace {
	store, ok := storeOf(job)
	if !ok {
		return nil
	}
	stored, _ := cursorsTable.Get(l.Tx, cursorKey(project, job))
	place := &proto.CursorPlace{
		Provider:  "hub",
		Ref:       cmp.Or(store.Name, job.Name+"-state") + "/" + store.Key,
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
	stored, _ := cursorsTable.Get(j.Tx, lock.Cursor)
	row, _ := claimedTable.Get(j.Tx, j.job.UID[:])
	// A ticket from the future was issued under a clock that has since been set right.
	fromTheFuture := stored.Ticket > max(row.LastTicket, j.Now.UnixMicro())
	if lock.Ticket >= stored.Ticket || fromTheFuture {
		cursorsTable.Put(j.Tx, lock.Cursor, &cursor{Value: op.Cursor, Ticket: lock.Ticket, UpdatedAt: j.Now})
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
