package cluster

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/katacron/katacron/fold"
)

func proposalOf(id uint64, size int) proposed {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(id)}).Read(data)
	return proposed{fold.Commit{Number: 7, Data: data}, id}
}

func assemble(t *testing.T, entries [][]byte) (whole []proposed) {
	t.Helper()
	var a assembler
	for _, entry := range entries {
		if len(entry) > maxEntryBytes {
			t.Errorf("an entry has %d bytes", len(entry))
		}
		p, isWhole, err := a.add(entry)
		if err != nil {
			t.Fatal(err)
		}
		if isWhole {
			whole = append(whole, p)
		}
	}
	return whole
}

func TestCommitAppliesWholeOrNotAtAll(t *testing.T) {
	small, exact, large := proposalOf(1, 1), proposalOf(2, maxPartBytes), proposalOf(3, 2*maxPartBytes+1)
	rival := proposalOf(4, 2*maxPartBytes+1)
	inOrder := slices.Concat(small.entries(), large.entries(), exact.entries())
	for name, c := range map[string]struct {
		entries [][]byte
		want    []proposed
	}{
		"in order":           {inOrder, []proposed{small, large, exact}},
		"cut short":          {slices.Concat(large.entries()[:2], small.entries()), []proposed{small}},
		"without its start":  {slices.Concat(large.entries()[1:], small.entries()), []proposed{small}},
		"without its middle": {slices.Delete(large.entries(), 1, 2), nil},
		"ended by another":   {slices.Concat(large.entries()[:2], rival.entries()[2:]), nil},
	} {
		same := func(a, b proposed) bool { return a.id == b.id && a.Number == b.Number && bytes.Equal(a.Data, b.Data) }
		if got := assemble(t, c.entries); !slices.EqualFunc(got, c.want, same) {
			t.Errorf("%s: got %d commits, or others than the %d that were whole", name, len(got), len(c.want))
		}
	}
}

func TestDamagedEntryIsRefused(t *testing.T) {
	entry := proposalOf(1, 40).entries()[0]
	for i := range entry {
		damaged := bytes.Clone(entry)
		damaged[i] ^= 1
		for _, bad := range [][]byte{damaged, entry[:i]} {
			if _, _, err := new(assembler).add(bad); err == nil {
				t.Fatalf("took an entry that is damaged or cut at byte %d", i)
			}
		}
	}
}
