// Package table reads and writes typed rows in the tables of an event log. A row is stored as JSON.
package table

import (
	"fmt"
	"iter"

	"github.com/katacron/katacron/eventlog"
	"github.com/katacron/katacron/proto"
)

// Tx is the part of a transaction that reads and writes tables. An *eventlog.Tx is one.
type Tx interface {
	Get(table eventlog.Table, key []byte) []byte
	Put(table eventlog.Table, key, value []byte)
	Delete(table eventlog.Table, key []byte)
	Drop(table eventlog.Table)
	Ascend(table eventlog.Table, prefix, after []byte) iter.Seq2[[]byte, []byte]
	Fail(err error)
}

// Of is a table whose rows have the type T. A row that cannot be read ends the transaction as damage.
type Of[T any] struct{ eventlog.Table }

// Named returns the table with the given name.
func Named[T any](name string) Of[T] { return Of[T]{eventlog.Table{Name: name}} }

// Get returns the row at key, if there is one.
func (t Of[T]) Get(tx Tx, key []byte) (row T, ok bool) {
	data := tx.Get(t.Table, key)
	if data == nil {
		return row, false
	}
	return t.Decode(tx, data), true
}

// GetIfReadable is Get for a row that its owner can do without: one that cannot be read counts as missing.
func (t Of[T]) GetIfReadable(tx Tx, key []byte) (row T, ok bool) {
	if proto.Decode(tx.Get(t.Table, key), &row) != nil {
		var none T
		return none, false
	}
	return row, true
}

// Put sets the row at key.
func (t Of[T]) Put(tx Tx, key []byte, row *T) {
	data, err := proto.Encode(row)
	if err != nil {
		tx.Fail(err)
	}
	tx.Put(t.Table, key, data)
}

// Delete removes the row at key, if there is one.
func (t Of[T]) Delete(tx Tx, key []byte) { tx.Delete(t.Table, key) }

// Entries yields the rows whose keys start with prefix, in order, each with the rest of its key.
// A non-nil after leaves out that key and all before it. The table must not be written during the loop.
func (t Of[T]) Entries(tx Tx, prefix, after []byte) iter.Seq2[[]byte, T] {
	return func(yield func([]byte, T) bool) {
		for key, data := range tx.Ascend(t.Table, prefix, after) {
			if !yield(key, t.Decode(tx, data)) {
				return
			}
		}
	}
}

// Rows is Entries without the keys.
func (t Of[T]) Rows(tx Tx, prefix, after []byte) iter.Seq[T] {
	return func(yield func(T) bool) {
		for _, row := range t.Entries(tx, prefix, after) {
			if !yield(row) {
				return
			}
		}
	}
}

// Decode returns the row that was stored as data.
func (t Of[T]) Decode(tx Tx, data []byte) (row T) {
	if proto.Decode(data, &row) != nil {
		// The cause is left out, since it may quote a private value such as a function's cursor.
		tx.Fail(fmt.Errorf("%w: a row of %s cannot be read", eventlog.ErrDamaged, t.Name))
	}
	return row
}
