package eventlog

import (
	"bytes"
	"flag"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/klauspost/compress/zstd"
	bolt "go.etcd.io/bbolt"
)

var writeFixture = flag.String("write-fixtures", "", "write a new fixture under this `name`, such as v2")

// unpack returns the path of a database that holds what the fixture does.
func unpack(t *testing.T, fixture string) string {
	t.Helper()
	decoder, err := zstd.NewReader(nil)
	must(t, err)
	defer decoder.Close()
	return rewrite(t, fixture, func(packed []byte) []byte {
		file, err := decoder.DecodeAll(packed, nil)
		must(t, err)
		return file
	})
}

// wantFormat looks where a kata of any version does: in the table itself, and not in the journal.
func wantFormat(t *testing.T, l *Log, want string) {
	t.Helper()
	must(t, l.View(func(tx *Tx) error {
		if got := string(tx.stored(metaTable, []byte(formatKey))); got != want {
			t.Errorf("the file has format version %s, want %s", got, want)
		}
		return nil
	}))
}

func TestANewFileHasVersion2(t *testing.T) {
	wantFormat(t, open(t, tempPath(t)), "2")
}

func TestAFileOfVersion1IsReadWithoutChange(t *testing.T) {
	path := unpack(t, "testdata/v1.db.zst")
	before, err := os.ReadFile(path)
	must(t, err)
	l, err := Open(path, Options{ReadOnly: true})
	must(t, err)
	wantFormat(t, l, "1")
	wantStream(t, l, stream, "settled", "short", strings.Repeat("long", nestedAbove))
	must(t, l.Close())
	if after, err := os.ReadFile(path); err != nil || !bytes.Equal(before, after) {
		t.Errorf("the file has changed (%v)", err)
	}
}

func TestAFileOfVersion1IsMarked2ByTheFirstCommitThatSucceeds(t *testing.T) {
	l := open(t, unpack(t, "testdata/v1.db.zst"))
	l.update = func(func(*bolt.Tx) error) error { return syscall.ENOSPC }
	if l.Update(t.Context(), appending("refused")) == nil {
		t.Error("a write to a full disk was taken")
	}
	commits := 0
	l.update = func(fn func(*bolt.Tx) error) error {
		commits++
		return l.db.Update(fn)
	}
	must(t, l.Update(t.Context(), check))
	wantFormat(t, l, "1")

	add(t, l, "new")
	if commits != 1 {
		t.Errorf("got %d commits, want one for the event and the mark", commits)
	}
	restarted := open(t, crashed(t, l))
	wantFormat(t, restarted, "2")
	wantStream(t, restarted, stream, "settled", "short", strings.Repeat("long", nestedAbove), "new")

	add(t, l, "later")
	if entries := l.overlay.Load().entries; entries != 1 {
		t.Errorf("the journal has %d entries, want the later write to go there as usual", entries)
	}
}

// A daemon may be killed under one version and started under the next.
func TestTheJournalFixtureOfEveryVersionOpensWhole(t *testing.T) {
	long := strings.Repeat("long", nestedAbove)
	if *writeFixture != "" {
		l := open(t, tempPath(t))
		add(t, l, "settled", "removed", strings.Repeat("x", fullBytes))
		add(t, l, "short")
		add(t, l, long)
		must(t, l.Update(t.Context(), func(tx *Tx) error {
			for _, seq := range []int64{2, 3} {
				r, _ := tx.At(seq)
				tx.Remove(r)
			}
			tx.Put(notes, []byte("empty"), nil)
			return nil
		}))
		file, err := os.ReadFile(crashed(t, l))
		must(t, err)
		encoder, err := zstd.NewWriter(nil)
		must(t, err)
		must(t, os.WriteFile(filepath.Join("testdata", *writeFixture+".db.zst"), encoder.EncodeAll(file, nil), 0o600))
	}
	fixtures, _ := filepath.Glob("testdata/*.db.zst")
	if len(fixtures) == 0 {
		t.Fatal("there is no fixture")
	}
	for _, fixture := range fixtures {
		l := open(t, unpack(t, fixture))
		if entries := l.overlay.Load().entries; entries != 3 {
			t.Errorf("%s has %d entries in its journal, want 3", fixture, entries)
		}
		wantStream(t, l, stream, "settled", "short", long)
		must(t, l.View(func(tx *Tx) error {
			if tx.Get(notes, []byte("empty")) == nil {
				t.Errorf("%s has lost its note", fixture)
			}
			return check(tx)
		}))
	}
}
