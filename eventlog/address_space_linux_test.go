//go:build !race

// The race detector takes more address space than any limit that these tests could set.

package eventlog

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/katacron/katacron/proto"
)

// withSpare runs fn under a limit that leaves this much address space beyond the heap's reserve.
func withSpare(t *testing.T, spare int64, fn func()) {
	t.Helper()
	var old syscall.Rlimit
	must(t, syscall.Getrlimit(syscall.RLIMIT_AS, &old))
	limit := syscall.Rlimit{Cur: uint64(addressSpaceInUse() + heapReserve + spare), Max: old.Max}
	must(t, syscall.Setrlimit(syscall.RLIMIT_AS, &limit))
	defer func() { must(t, syscall.Setrlimit(syscall.RLIMIT_AS, &old)) }()
	fn()
}

func wantLimitNamed(t *testing.T, err error) {
	t.Helper()
	if err == nil || proto.AsError(err).Code != proto.CodeStorageFull || !strings.Contains(err.Error(), "ulimit -v") {
		t.Fatalf("got %v", err)
	}
}

func TestLogThatOutgrowsAnAddressLimitSaysSoAndLosesNothing(t *testing.T) {
	path := tempPath(t)
	var l *Log
	withSpare(t, 40<<20, func() { l = open(t, path) })
	var kept []string
	var err error
	for i := 0; err == nil && i < 200; i++ {
		text := fmt.Sprint(i, strings.Repeat("x", 256<<10))
		if err = l.Update(t.Context(), appending(text)); err == nil {
			kept = append(kept, text)
		}
	}
	wantLimitNamed(t, err)
	if len(kept) < 20 {
		t.Fatalf("a map of 16 MiB took only %d events of 256 KiB", len(kept))
	}
	wantStream(t, l, stream, kept...)
	withSpare(t, 9<<20, func() { wantLimitNamed(t, l.CopyTo(t.Context(), tempPath(t))) })
	must(t, l.Close())

	withSpare(t, 4<<20, func() {
		_, err := Open(path, Options{ReadOnly: true})
		wantLimitNamed(t, err)
	})
	withSpare(t, 200<<20, func() { l = open(t, path) })
	add(t, l, "more")
	wantStream(t, l, stream, append(kept, "more")...)
	must(t, l.View(check))
}

func TestWriterDoesNotWaitForAReaderWithOrWithoutAnAddressLimit(t *testing.T) {
	logs := []*Log{open(t, tempPath(t))}
	withSpare(t, 200<<20, func() { logs = append(logs, open(t, tempPath(t))) })
	for _, l := range logs {
		must(t, l.View(func(*Tx) error {
			for i := range 12 {
				must(t, l.Update(t.Context(), appending(fmt.Sprint(i, strings.Repeat("x", 1<<20)))))
			}
			return nil
		}))
	}
}
