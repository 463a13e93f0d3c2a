package supervisor

import (
	"bufio"
	"context"
	"errors"
	"io"
	"io/fs"
	"strings"
	"testing"
	"time"

	"github.com/katacron/katacron/proto"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func runAt(second int64) proto.UID { return proto.NewUID(time.Unix(second, 0)) }

func createLog(dir string, run proto.UID, maxBytes int64) *Log {
	return newLog(must(must(OpenLogs(dir, 1<<20, nil)).Create(run)), maxBytes)
}

func logged(t *testing.T, dir string, run proto.UID) string {
	t.Helper()
	var out strings.Builder
	if err := ReadLog(t.Context(), dir, run, false, &out); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

func TestLogPastItsBoundKeepsItsStartAndEnd(t *testing.T) {
	t.Parallel()
	for text, want := range map[string]string{
		"0123456789abcdef":           "0123456789abcdef",
		"0123456789abcdefg":          "0123456789ab\n[kata] 1 bytes of output are left out here\ndefg",
		"0123456789abcdefghijklmnop": "0123456789ab\n[kata] 10 bytes of output are left out here\nmnop",
	} {
		dir, run := t.TempDir(), runAt(1)
		log := createLog(dir, run, 16)
		for i := range text {
			log.write("", []byte{text[i]})
		}
		log.Close()
		if logged(t, dir, run) != want {
			t.Errorf("got %q, want %q", logged(t, dir, run), want)
		}
	}
}

func TestLogKeepsTheLinesOfStepsApart(t *testing.T) {
	t.Parallel()
	dir, run := t.TempDir(), runAt(1)
	log := createLog(dir, run, 1<<10)
	for _, w := range [][2]string{{"a", "one "}, {"a", "line\nhalf"}, {"b", "other\n"}, {"a", "rest\n"}} {
		log.write(w[0], []byte(w[1]))
	}
	log.Close()
	if got, want := logged(t, dir, run), "[a] one line\n[a] half\n[b] other\n[a] rest\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestOldestEndedLogsMakeRoom(t *testing.T) {
	t.Parallel()
	dir, runs := t.TempDir(), []proto.UID{runAt(1), runAt(2), runAt(3), runAt(4)}
	wantKept := func(want ...bool) {
		t.Helper()
		for i, run := range runs {
			if err := ReadLog(t.Context(), dir, run, false, io.Discard); errors.Is(err, fs.ErrNotExist) == want[i] {
				t.Errorf("log %d: kept should be %v, and reading gives %v", i, want[i], err)
			}
		}
	}
	logs := must(OpenLogs(dir, 2*blockBytes, nil))
	for _, run := range runs {
		must(logs.Create(run)).Close()
	}
	for _, run := range runs[1:] {
		logs.Ended(run)
	}
	wantKept(true, false, true, true)
	// A restart counts what has ended, and keeps the newest even if that alone is too much.
	must(OpenLogs(dir, 1, map[proto.UID]bool{runs[0]: true}))
	wantKept(true, false, false, true)
	must(OpenLogs(dir, 1, nil))
	wantKept(false, false, false, true)
}

func TestFollowingALogEndsWithItsRun(t *testing.T) {
	t.Parallel()
	dir, run := t.TempDir(), runAt(1)
	log := createLog(dir, run, 1<<10)
	log.Note("first")
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	r, w := io.Pipe()
	go func() { w.CloseWithError(ReadLog(ctx, dir, run, true, w)) }()
	lines := bufio.NewReader(r)
	for _, next := range []string{"second", "third"} {
		if _, err := lines.ReadString('\n'); err != nil {
			t.Fatal(err)
		}
		log.Note("%s", next)
	}
	log.Close()
	if rest, err := io.ReadAll(lines); err != nil || string(rest) != "[kata] third\n" {
		t.Errorf("got %q, %v", rest, err)
	}
}
