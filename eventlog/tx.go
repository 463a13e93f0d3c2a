package eventlog

import (
	"bytes"
	"fmt"
	"iter"
	"os"
	"sync"

	bolt "go.etcd.io/bbolt"
)

// Tx is one transaction. Slices that it returns are valid only while it lasts
// and must not be changed; slices given to it must stay unchanged that long.
//
// Its methods return no storage errors: nothing sensible can follow one, so it
// ends the whole View or Update with that error, as Fail does.
type Tx struct {
	log       *Log
	tx        *bolt.Tx
	buckets   map[string]*bolt.Bucket
	changes   int
	appended  Position // the head, if this transaction made it
	committed []func()
}

// Table is a sorted map of bytes beside the log. It exists once it is written
// to. Names that start with "log." are this package's.
type Table struct {
	Name string
	// Ascending says that new keys mostly follow their neighbours, so that pages
	// can be filled instead of leaving room.
	Ascending bool
}

var metaTable = Table{Name: "log.meta"}

// Fail ends the View or Update at once with err.
func (t *Tx) Fail(err error) { panic(failure{err}) }

// OnCommit runs fn on the writer, once the transaction is on disk and before
// its writes are answered. fn must not block or write.
func (t *Tx) OnCommit(fn func()) { t.committed = append(t.committed, fn) }

func (t *Tx) check(table Table, err error) {
	if err != nil {
		t.Fail(fmt.Errorf("table %s: %w", table.Name, err))
	}
}

func (t *Tx) bucket(table Table) *bolt.Bucket {
	b := t.buckets[table.Name]
	if b != nil {
		return b
	}
	t.checkForReading(table.Name)
	if b = t.tx.Bucket([]byte(table.Name)); b == nil {
		return nil
	}
	if table.Ascending {
		b.FillPercent = 0.95
	}
	if t.buckets == nil {
		t.buckets = map[string]*bolt.Bucket{}
	}
	t.buckets[table.Name] = b
	return b
}

// Tables returns every table but the log's own.
func (t *Tx) Tables() (tables []Table) {
	c := t.tx.Cursor()
	for name, _ := c.First(); name != nil; name, _ = c.Next() {
		if !bytes.HasPrefix(name, []byte("log.")) {
			tables = append(tables, Table{Name: string(name)})
		}
	}
	return tables
}

// ReadAhead draws the file into the page cache, in order, until stop is called.
// bbolt tells the kernel to expect random reads, which makes a walk over a cold log slow.
func (t *Tx) ReadAhead() (stop func()) {
	file, err := os.Open(t.tx.DB().Path())
	if err != nil {
		return func() {} // a scratch file has no name, and is warm
	}
	var reading sync.WaitGroup
	reading.Go(func() {
		for buffer := make([]byte, 256<<10); err == nil; {
			_, err = file.Read(buffer)
		}
	})
	return func() { _ = file.Close(); reading.Wait() }
}

// Get returns the value at key, or nil.
func (t *Tx) Get(table Table, key []byte) []byte {
	if b := t.bucket(table); b != nil {
		return b.Get(key)
	}
	return nil
}

// Put sets the value at key. A nil value is stored as an empty one.
func (t *Tx) Put(table Table, key, value []byte) {
	t.changes++
	if t.bucket(table) == nil {
		_, err := t.tx.CreateBucket([]byte(table.Name))
		t.check(table, err)
	}
	if value == nil {
		value = []byte{}
	}
	t.check(table, t.bucket(table).Put(key, value))
}

// Delete removes key, if it is there.
func (t *Tx) Delete(table Table, key []byte) {
	if b := t.bucket(table); b != nil {
		t.changes++
		t.check(table, b.Delete(key))
	}
}

// Drop removes every key.
func (t *Tx) Drop(table Table) {
	if t.bucket(table) != nil {
		t.changes++
		delete(t.buckets, table.Name)
		t.check(table, t.tx.DeleteBucket([]byte(table.Name)))
	}
}

// Ascend yields, in order, the entries whose keys start with prefix, with the
// prefix cut off. A non-nil after leaves out that key and all before it. The
// table must not be written during the loop.
func (t *Tx) Ascend(table Table, prefix, after []byte) iter.Seq2[[]byte, []byte] {
	return func(yield func(key, value []byte) bool) {
		b := t.bucket(table)
		if b == nil {
			return
		}
		start := append(bytes.Clone(prefix), after...)
		c := b.Cursor()
		k, v := c.Seek(start)
		if after != nil && bytes.Equal(k, start) {
			k, v = c.Next()
		}
		for k != nil && bytes.HasPrefix(k, prefix) && yield(k[len(prefix):], v) {
			k, v = c.Next()
		}
	}
}

// Descend is Ascend in reverse. A non-nil before leaves out that key and all after it.
func (t *Tx) Descend(table Table, prefix, before []byte) iter.Seq2[[]byte, []byte] {
	return func(yield func(key, value []byte) bool) {
		b := t.bucket(table)
		if b == nil {
			return
		}
		end := successor(prefix)
		if before != nil {
			end = append(bytes.Clone(prefix), before...)
		}
		// Where this transaction has emptied a page, bbolt's Prev returns nil as it
		// does at the start, and Last never returns if all are empty. Knowing the
		// first key tells the cases apart.
		c := b.Cursor()
		first, _ := c.First()
		if first == nil || end != nil && bytes.Compare(first, end) >= 0 {
			return
		}
		var k, v []byte
		if end != nil {
			k, _ = c.Seek(end)
		}
		if k == nil {
			k, v = c.Last()
		} else {
			k, v = c.Prev()
		}
		for k == nil || bytes.HasPrefix(k, prefix) && yield(k[len(prefix):], v) && !bytes.Equal(k, first) {
			k, v = c.Prev()
		}
	}
}

// successor returns the first key past all that start with prefix, or nil if there is none.
func successor(prefix []byte) []byte {
	for i := len(prefix) - 1; i >= 0; i-- {
		if prefix[i] != 0xff {
			return append(bytes.Clone(prefix[:i]), prefix[i]+1)
		}
	}
	return nil
}
