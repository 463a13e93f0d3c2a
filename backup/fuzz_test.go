package backup

import (
	"bytes"
	"io"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/katacron/katacron/eventlog"
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/testkit"
	"github.com/katacron/katacron/proto"
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func sampleBackup(f *testing.F) (text []byte) {
	const path = "testdata/v1/hub.jsonl.zst"
	file, err := os.ReadFile(path)
	check(f, err)
	check(f, ReadFile(path, bytes.NewReader(file), func(r io.Reader) (err error) {
		text, err = io.ReadAll(r)
		return err
	}))
	return text
}

// restore imports a backup and, if that is not refused, verifies the result and exports it.
func restore(t *testing.T, text []byte, opts ImportOptions) ([]byte, error) {
	t.Helper()
	log, err := eventlog.Open(filepath.Join(t.TempDir(), "kata.db"), eventlog.Options{Scratch: true})
	check(t, err)
	defer func() { check(t, log.Close()) }()
	imported, err := Import(t.Context(), bytes.NewReader(text), log, opts)
	testkit.Refusal(t, err)
	if err != nil {
		return nil, err
	}
	store, err := fold.Open(t.Context(), log, fold.Options{Now: time.Now})
	check(t, err)
	if result, err := Verify(t.Context(), store, VerifyOptions{}); err != nil || !result.OK {
		t.Fatalf("what was imported does not verify: %v, %v", result.Problems, err)
	}
	var out bytes.Buffer
	_, err = Export(t.Context(), store, &out, ExportOptions{Files: imported.Files})
	check(t, err)
	return out.Bytes(), nil
}

// Lines are read by shortcuts, which must agree with a plain decoding.
func FuzzLine(f *testing.F) {
	for _, seed := range []string{
		`{"kind":"issue","data":{"a":[1,"]\\"],"b":{"c":{"d":{"e":{"g":1,"f":2}}}}}}`,
		`{ "data": {"é":[{"b":1,"a":2}],"\u0061":"\/"}, "kind": "\u0065nd" }`,
		`{"kind":"key","data":{"":1,"a":1,"a":2}}`, `{"kind":"a","data":{},"kind":"b"}`, `[]`,
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		l := line{number: 1, data: bytes.Clone(text)}
		l.parse()
		testkit.Refusal(t, l.err)
		var plain struct {
			Kind *kind          `json:"kind"`
			Data jsontext.Value `json:"data"`
		}
		valid := proto.Decode(text, &plain) == nil && plain.Kind != nil && plain.Data.Kind() == '{'
		if l.err != nil {
			if valid && *plain.Kind != kindEvent && depthOf(plain.Data) <= maxDepth {
				t.Fatalf("a record is refused: %v", l.err)
			}
			return
		}
		want, _ := jsontext.AppendFormat(nil, plain.Data, jsontext.ReorderRawObjects(true))
		if !valid || !bytes.Equal(l.data, want) {
			t.Fatalf("got %s, want %s; valid: %t", l.data, want, valid)
		}
	})
}

func FuzzAlteredBackupIsRefusedOrRestoresTheSame(f *testing.F) {
	sample := sampleBackup(f)
	f.Add(uint32(0), uint16(0), "\ufeff\r\n")
	f.Add(uint32(len(sample)/2), uint16(1), "0")
	f.Add(uint32(100), uint16(500), "\n{}\n")
	f.Fuzz(func(t *testing.T, at uint32, cut uint16, text string) {
		start := int(at) % len(sample)
		altered := bytes.Join([][]byte{sample[:start], sample[min(start+int(cut), len(sample)):]}, []byte(text))
		got, err := restore(t, altered, ImportOptions{})
		if err != nil && !bytes.HasPrefix([]byte(err.Error()), []byte("line ")) {
			t.Fatalf("the refusal names no line: %v", err)
		}
		if err == nil && !bytes.Equal(got, sample) {
			t.Fatalf("it restores to\n%s", got)
		}
	})
}

// The hashes and the digest are made to fit, so that the altered history reaches the fold.
func FuzzAnyHistoryThatImportsRestoresAgain(f *testing.F) {
	var history []byte
	for text := range bytes.Lines(sampleBackup(f)) {
		if bytes.HasPrefix(text, []byte(lineStart+kindMeta)) || bytes.HasPrefix(text, []byte(lineStart+kindEvent)) {
			history = append(history, text...)
		}
	}
	testkit.Seed(f)
	f.Fuzz(func(t *testing.T, at, from uint16, text string) {
		var forged bytes.Buffer
		out := newSink(&forged)
		for text := range bytes.Lines(testkit.Graft(history, at, from, text)) {
			var record struct {
				Kind kind           `json:"kind"`
				Data jsontext.Value `json:"data"`
			}
			var e event
			_ = json.Unmarshal(text, &record) // what is wrong with it is for the import to find
			if proto.Decode(record.Data, &e) == nil {
				_, e.ContentHash, _ = e.Seal()
				record.Data, _ = canonical(e)
			}
			data, _ := proto.Canonical(record.Data)
			check(t, out.put(record.Kind, data))
		}
		check(t, out.close(nil))
		first, err := restore(t, forged.Bytes(), ImportOptions{TrustEvents: true})
		if err != nil {
			if at == 0 && from == 0 && text == "" {
				t.Fatalf("the unaltered history is refused: %v", err)
			}
			return
		}
		if second, err := restore(t, first, ImportOptions{}); err != nil || !bytes.Equal(first, second) {
			t.Fatalf("its own backup does not restore it: %v", err)
		}
	})
}
