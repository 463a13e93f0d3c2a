package boltcheck

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	bolt "go.etcd.io/bbolt"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// database is a bbolt file with one table, named notes.
type database struct {
	t     *testing.T
	db    *bolt.DB
	file  *os.File
	reads atomic.Int64
}

func newDatabase(t *testing.T) *database {
	path := filepath.Join(t.TempDir(), "db")
	db, err := bolt.Open(path, 0o600, &bolt.Options{NoSync: true, NoGrowSync: true})
	must(t, err)
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	must(t, err)
	t.Cleanup(func() { must(t, errors.Join(file.Close(), db.Close())) })
	return &database{t: t, db: db, file: file}
}

func (d *database) ReadAt(p []byte, offset int64) (int, error) {
	d.reads.Add(1)
	return d.file.ReadAt(p, offset)
}

func (d *database) update(fn func(notes *bolt.Bucket)) {
	must(d.t, d.db.Update(func(tx *bolt.Tx) error {
		notes, err := tx.CreateBucketIfNotExists([]byte("notes"))
		if err == nil {
			fn(notes)
		}
		return err
	}))
}

func (d *database) check(fn func(Snapshot) error) error {
	return d.db.View(func(tx *bolt.Tx) error {
		return fn(Snapshot{Tx: tx, File: d, PageSize: d.db.Info().PageSize})
	})
}

func TestNoFileThatBoltWroteIsTakenForDamaged(t *testing.T) {
	d := newDatabase(t)
	random := rand.New(rand.NewPCG(1, 1))
	for round := range 40 {
		d.update(func(notes *bolt.Bucket) {
			for range 600 {
				key := fmt.Appendf(nil, "%0*d", 1+random.IntN(2)*200, random.IntN(1500))
				if round%10 < 4 {
					must(t, notes.Put(key, make([]byte, []int{0, 10, 500, 9000}[random.IntN(4)])))
				} else {
					must(t, notes.Delete(key))
				}
			}
			for i := range 1500 {
				if round%10 == 9 || round%10 == 8 && i < 1400 {
					must(t, notes.Delete(fmt.Append(nil, i)))
					must(t, notes.Delete(fmt.Appendf(nil, "%0201d", i)))
				}
			}
		})
		must(t, d.check(Snapshot.CheckAll))
		must(t, d.check(Snapshot.CheckForWriting))
	}
}

func TestALargeFileHasOnlyItsBranchesReadAndALoopIsStillFound(t *testing.T) {
	d := newDatabase(t)
	pageSize := int64(d.db.Info().PageSize)
	d.update(func(notes *bolt.Bucket) {
		for i := range uint64(2 * quickCheckPages) {
			must(t, notes.Put(binary.BigEndian.AppendUint64(nil, i), make([]byte, pageSize/3)))
		}
	})
	var root, pages int64
	must(t, d.check(func(s Snapshot) error {
		root = int64(s.Tx.Bucket([]byte("notes")).Root())
		pages = s.Tx.Size() / pageSize
		return s.CheckForWriting()
	}))
	if pages <= quickCheckPages || d.reads.Load() > quickCheckPages/20 {
		t.Errorf("%d of %d pages were read", d.reads.Load(), pages)
	}

	secondChildAt := root*pageSize + pageHeaderSize + elementSize + 8
	_, err := d.file.WriteAt(native.AppendUint64(nil, uint64(root)), secondChildAt)
	must(t, err)
	for name, check := range map[string]func(Snapshot) error{
		"CheckForWriting": Snapshot.CheckForWriting,
		"CheckAll":        Snapshot.CheckAll,
		"CheckTable": func(s Snapshot) error {
			tables, err := s.Tables()
			must(t, err)
			return s.CheckTable("notes", tables["notes"])
		},
	} {
		if err := d.check(check); err == nil || !strings.Contains(err.Error(), "is used twice") {
			t.Errorf("%s: got error %v, want the loop found", name, err)
		}
	}
}

func TestOnlyTheNestingTableMayHoldTables(t *testing.T) {
	d := newDatabase(t)
	d.update(func(notes *bolt.Bucket) {
		_, err := notes.CreateBucket([]byte("inner"))
		must(t, err)
	})
	if d.check(Snapshot.CheckAll) == nil {
		t.Error("a table within an ordinary table passed")
	}
	must(t, d.check(func(s Snapshot) error {
		s.NestingTable = "notes"
		return s.CheckAll()
	}))
}
