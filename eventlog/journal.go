package eventlog

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"slices"

	bolt "go.etcd.io/bbolt"
)

// A change to a table rewrites every page on the way to its key, and one event
// changes half a dozen tables. So a commit only adds its changes to the journal,
// as one value, and reads find them in the overlay. Once the journal is full, a
// checkpoint follows: one more commit writes the overlay to the tables, and empties the journal.
//
// An entry's key is the journal's name, which is drawn anew after each emptying, and the entry's
// number. Its checksum covers that number, and the bucket's sequence counts the entries, so none
// can go missing unnoticed.
var journalTable = Table{Name: "log.journal"}

const (
	// A journal is full at either of these. More entries would add a level of pages to each commit.
	fullBytes, fullEntries = 2 << 20, 256
	// A commit that would take the journal past maxBytes is a checkpoint instead. That
	// bounds the overlay's memory, and start-up after a crash.
	maxBytes = 6 << 20
	// bbolt rewrites up to four neighbours of a new value. So an entry above
	// nestedAbove is the one value of a bucket of its own, under the same key.
	nestedAbove = 2 << 10
)

// readJournal builds the overlay from the file's journal. It leaves out and names the tables
// that have a damaged change there, so that damage to one leaves the others readable.
func (t *Tx) readJournal() (o *overlay, damagedTables []string) {
	o = new(overlay).fork()
	c := t.cursor(journalTable)
	if c == nil {
		t.Fail(fmt.Errorf("%w: its journal cannot be found", ErrDamaged))
	}
	key, value := c.First()
	for n := uint64(1); n <= c.Bucket().Sequence() || key != nil; n++ {
		if nested := c.Bucket().Bucket(key); nested != nil {
			value = nested.Get(key)
		}
		changes, ok := decodeEntry(n, bytes.Clone(value))
		if !ok || n > c.Bucket().Sequence() {
			t.Fail(fmt.Errorf("%w: entry %d of its journal cannot be read", ErrDamaged, n))
		}
		if n == 1 {
			o.journal = uint64(seqOf(key))
		}
		if !bytes.Equal(key, o.entryKey(n)) {
			t.Fail(fmt.Errorf("%w: entry %d of its journal is out of its place", ErrDamaged, n))
		}
		for _, change := range changes {
			if change.entry != nil {
				o.apply(change)
			} else if !slices.Contains(damagedTables, change.table.Name) {
				damagedTables = append(damagedTables, change.table.Name)
			}
		}
		o.entries = n
		o.size += len(value)
		key, value = c.Next()
	}
	for _, name := range damagedTables {
		delete(o.tables, name)
	}
	return o, damagedTables
}

func errDamagedInJournal(tables []string) error {
	if len(tables) == 0 {
		return nil
	}
	return fmt.Errorf("%w: a change to %s in its journal does not match its checksum", ErrDamaged, tables[0])
}

// overlaid returns a transaction that sees o, which was published before tx began. If
// a checkpoint has written o to the tables since, they hold a whole and later state, and o is left out.
func (l *Log) overlaid(tx *bolt.Tx, o *overlay) *Tx {
	t := &Tx{log: l, tx: tx, overlay: o}
	if o.journal != 0 {
		if key, _ := t.cursor(journalTable).First(); !bytes.Equal(key, o.entryKey(1)) {
			t.overlay = new(overlay)
		}
	}
	return t
}

// account counts a commit's changes against the journal's room, and
// reports whether that commit must be a checkpoint instead of adding an entry.
func (o *overlay) account(changes []change) (isCheckpoint bool) {
	if len(changes) == 0 {
		return false
	}
	o.size += sizeOf(changes)
	o.entries++
	if o.journal == 0 {
		o.journal = rand.Uint64() | 1 //nolint:gosec // not a secret
	}
	// The journal cannot express a Drop. Nor can it hold the format version, which Open reads before the journal.
	return o.size > maxBytes || slices.ContainsFunc(changes, func(c change) bool {
		return c.key == nil || c.table == metaTable && string(c.key) == formatKey
	})
}

func (o *overlay) full() bool { return o.size >= fullBytes || o.entries >= fullEntries }

// record adds the changes that were last accounted for to the journal.
func (o *overlay) record(tx *bolt.Tx, changes []change) error {
	b := tx.Bucket([]byte(journalTable.Name))
	b.FillPercent = 1
	key, value := o.entryKey(o.entries), encodeEntry(o.entries, changes)
	err := b.SetSequence(o.entries)
	if err == nil && len(value) > nestedAbove {
		b, err = b.CreateBucket(key)
	}
	if err != nil {
		return err
	}
	return b.Put(key, value)
}

func (o *overlay) entryKey(n uint64) []byte {
	return binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(make([]byte, 0, 16), o.journal), n)
}

// checkpoint writes the overlay to the tables, and empties the journal.
func (o *overlay) checkpoint(tx *bolt.Tx) error {
	name := []byte(journalTable.Name)
	err := o.writeTo(tx)
	if err == nil && tx.Bucket(name) != nil {
		err = tx.DeleteBucket(name)
	}
	if err == nil {
		_, err = tx.CreateBucketIfNotExists(name)
	}
	return err
}
