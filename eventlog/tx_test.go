package eventlog

import (
	"bytes"
	"fmt"
	"iter"
	"math/rand/v2"
	"slices"
	"testing"
)

func keysOf(prefix []byte, entries iter.Seq2[[]byte, []byte]) (keys [][]byte) {
	for key := range entries {
		keys = append(keys, slices.Concat(prefix, key))
	}
	return keys
}

// The keys are in the file and their deletions in the overlay.
func TestScansSkipRunsOfKeysDeletedInTheSameTransaction(t *testing.T) {
	var all [][]byte
	for _, group := range []byte{0, 1, 0xfe, 0xff} {
		for i := range byte(60) {
			all = append(all, []byte{group, i})
		}
	}
	for seed := range uint64(40) {
		t.Run(fmt.Sprintf("seed=%d", seed), func(t *testing.T) {
			random, l := rand.New(rand.NewPCG(seed, 0)), open(t, tempPath(t))
			must(t, l.Update(t.Context(), func(tx *Tx) error {
				for _, key := range all {
					tx.Put(notes, key, make([]byte, 2000))
				}
				return nil
			}))
			must(t, l.Update(t.Context(), func(tx *Tx) error {
				for left := slices.Clone(all); len(left) > 0; {
					from := max(0, random.IntN(len(left)+20)-20)
					to := min(len(left), from+1+random.IntN(70))
					for _, key := range left[from:to] {
						tx.Delete(notes, key)
					}
					left = slices.Delete(left, from, to)
					for _, prefix := range [][]byte{nil, {0}, {1}, {2}, {0xfe}, {0xff}} {
						bound := all[random.IntN(len(all))][len(prefix):]
						if err := compareScans(tx, left, prefix, nil, bound); err != nil {
							return err
						}
					}
				}
				return nil
			}))
		})
	}
}

func compareScans(tx *Tx, keys [][]byte, prefix []byte, bounds ...[]byte) error {
	for _, bound := range bounds {
		var up, down [][]byte
		for _, key := range keys {
			rest, ok := bytes.CutPrefix(key, prefix)
			if ok && (bound == nil || bytes.Compare(rest, bound) > 0) {
				up = append(up, key)
			}
			if ok && (bound == nil || bytes.Compare(rest, bound) < 0) {
				down = append(down, key)
			}
		}
		slices.Reverse(down)
		if got := keysOf(prefix, tx.Ascend(notes, prefix, bound)); !slices.EqualFunc(got, up, bytes.Equal) {
			return fmt.Errorf("Ascend(%x, %x) = %x, want %x", prefix, bound, got, up)
		}
		if got := keysOf(prefix, tx.Descend(notes, prefix, bound)); !slices.EqualFunc(got, down, bytes.Equal) {
			return fmt.Errorf("Descend(%x, %x) = %x, want %x", prefix, bound, got, down)
		}
	}
	return nil
}
