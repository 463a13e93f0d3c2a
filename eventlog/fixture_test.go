package eventlog

import (
	"flag"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"
)

var writeFixture = flag.String("write-fixtures", "", "write a new fixture under this `name`, such as v2")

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
	decoder, err := zstd.NewReader(nil)
	must(t, err)
	defer decoder.Close()
	for _, fixture := range fixtures {
		l := open(t, rewrite(t, fixture, func(packed []byte) []byte {
			file, err := decoder.DecodeAll(packed, nil)
			must(t, err)
			return file
		}))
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
