package ledger

import (
	"bytes"
	"cmp"
	"iter"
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

func (b Ledger) cursorPlace(project proto.UID, job *proto.Job) *proto.CursorPlace {
	store, ok := storeOf(job)
	if !ok {
		return nil
	}
	stored, _ := cursorsTable.Get(b.Tx, cursorKey(project, job))
	place := &proto.CursorPlace{Provider: "hub", Ref: cmp.Or(store.Name, job.Name+"-state") + "/" + store.Key, UpdatedAt: stored.UpdatedAt}
	if job.Definition.Placement() == proto.PlaceEach {
		place.Provider = "runner"
	}
	return place
}

// advance stores a fire's cursor, unless a later fire has stored its own.
func (e *entry) advance(fire *Fire, op *proto.ClaimOp) proto.Verdict {
	if fire.Cursor == nil {
		return proto.VerdictLost
	}
	gone := e.job.Deleted() && bytes.HasPrefix(fire.Cursor, e.job.UID[:])
	// A ticket from the future was issued under a clock that has since been set right.
	stored, _ := cursorsTable.Get(e.Tx, fire.Cursor)
	if !gone && (fire.Ticket >= stored.Ticket || stored.Ticket > max(e.Issued, e.Now.UnixMicro())) {
		cursorsTable.Put(e.Tx, fire.Cursor, &cursor{Value: op.Cursor, Ticket: fire.Ticket, UpdatedAt: e.Now})
	}
	return proto.VerdictDone
}

// CursorOwners yields, for each cursor, the job or the project that it belongs to.
func (b Ledger) CursorOwners() iter.Seq[proto.UID] {
	return func(yield func(proto.UID) bool) {
		for key := range b.Tx.Ascend(cursorsTable.Table, nil, nil) {
			if !yield(proto.UID(key)) {
				return
			}
		}
	}
}

// DropCursors empties a job's own store.
func (b Ledger) DropCursors(job proto.UID) { b.moveCursors(job, proto.UID{}) }

// moveCursors gives an owner's cursors to another, which keeps those it has, or to none.
func (b Ledger) moveCursors(from, to proto.UID) {
	moved := map[string][]byte{}
	for name, value := range b.Tx.Ascend(cursorsTable.Table, from[:], nil) {
		moved[string(name)] = value
	}
	for name, value := range moved {
		b.Tx.Delete(cursorsTable.Table, slices.Concat(from[:], []byte(name)))
		if key := slices.Concat(to[:], []byte(name)); !to.IsZero() && b.Tx.Get(cursorsTable.Table, key) == nil {
			b.Tx.Put(cursorsTable.Table, key, value)
		}
	}
}
