package eventlog

import (
	"bytes"
	"maps"
	"slices"

	"github.com/google/btree"
	bolt "go.etcd.io/bbolt"
)

// Each commit copies the nodes on the way to what it changes, so they are small, and hold pointers.
const treeDegree = 16

// entry is a key's new value, which is nil if the key was deleted.
type entry struct{ key, value []byte }

// change is one Put or Delete or, with a nil key, one Drop.
type change struct {
	table Table
	*entry
}

// overlay is the changes that have yet to reach their tables in the file. Once
// published it never changes, so it is a snapshot: writes work on a fork.
type overlay struct {
	tables     map[string]*changedTable
	generation int
	// journal is the random name of the journal that holds these changes, entries is how many
	// entries it has, and size is their bytes. All are zero while the journal is empty.
	journal, entries uint64
	size             int
}

type changedTable struct {
	Table
	// generation is that of the one overlay that may change it.
	generation int
	// dropped hides what the file holds.
	dropped bool
	entries *btree.BTreeG[*entry]
}

func (o *overlay) fork() *overlay {
	fork := *o
	fork.generation++
	fork.tables = make(map[string]*changedTable, len(o.tables))
	maps.Copy(fork.tables, o.tables)
	return &fork
}

// apply keeps the change's slices without copying them.
func (o *overlay) apply(c change) {
	table := o.tables[c.table.Name]
	switch {
	case table == nil || c.key == nil:
		inOrder := func(a, b *entry) bool { return bytes.Compare(a.key, b.key) < 0 }
		table = &changedTable{
			Table:      c.table,
			generation: o.generation,
			dropped:    c.key == nil,
			entries:    btree.NewG(treeDegree, inOrder),
		}
		o.tables[c.table.Name] = table
	case table.generation != o.generation:
		table = &changedTable{
			Table:      table.Table,
			generation: o.generation,
			dropped:    table.dropped,
			entries:    table.entries.Clone(),
		}
		o.tables[c.table.Name] = table
	}
	if c.key != nil {
		table.entries.ReplaceOrInsert(c.entry)
	}
}

// writeTo brings the file's tables up to date, each in the order of its keys.
func (o *overlay) writeTo(tx *bolt.Tx) error {
	for _, name := range slices.Sorted(maps.Keys(o.tables)) {
		if err := o.tables[name].writeTo(tx); err != nil {
			return err
		}
	}
	return nil
}

func (t *changedTable) writeTo(tx *bolt.Tx) (err error) {
	name := []byte(t.Name)
	if t.dropped && tx.Bucket(name) != nil {
		err = tx.DeleteBucket(name)
	}
	if err != nil || t.entries.Len() == 0 {
		return err
	}
	b, err := tx.CreateBucketIfNotExists(name)
	if err != nil {
		return err
	}
	if t.Ascending {
		b.FillPercent = 0.95
	}
	t.entries.Ascend(func(e *entry) bool {
		if e.value == nil {
			err = b.Delete(e.key)
		} else {
			err = b.Put(e.key, e.value)
		}
		return err == nil
	})
	return err
}
