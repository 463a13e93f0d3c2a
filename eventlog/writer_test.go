package eventlog

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
)

// together keeps the writer busy until all the calls are waiting, in order, and
// returns their errors.
func together(t *testing.T, l *Log, calls ...func() error) []error {
	t.Helper()
	gate := make(chan struct{})
	calls = slices.Insert(calls, 0, writing(t.Context(), l, func(*Tx) error { <-gate; return nil }))
	errs := make([]error, len(calls))
	var callers sync.WaitGroup
	for i, call := range calls {
		callers.Go(func() { errs[i] = call() })
		synctest.Wait()
	}
	close(gate)
	callers.Wait()
	return errs[1:]
}

func writing(ctx context.Context, l *Log, fn func(*Tx) error) func() error {
	return func() error { return l.Update(ctx, fn) }
}

func TestWaitingWritesShareACommitInOrderUpToTheBound(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := open(t, tempPath(t))
		var calls []func() error
		var texts []string
		sizes := map[int]int{}
		for i := range maxGroup + 3 {
			texts = append(texts, strconv.Itoa(i))
			calls = append(calls, writing(t.Context(), l, func(tx *Tx) error {
				sizes[tx.tx.ID()]++
				return appending(strconv.Itoa(i))(tx)
			}))
		}
		must(t, errors.Join(together(t, l, calls...)...))
		if len(sizes) != 2 {
			t.Errorf("writes in each transaction: %v, want %d and 3", sizes, maxGroup)
		}
		wantStream(t, l, stream, texts...)
	})
}

func TestAFailedWriteKeepsNothingAndHarmsNoNeighbour(t *testing.T) {
	refusal := errors.New("refused")
	spoil := func(tx *Tx) error {
		tx.Put(notes, []byte("key"), []byte("value"))
		return appending("spoiled")(tx)
	}
	for name, c := range map[string]struct {
		fn   func(*Tx) error
		want error
	}{
		"a refusal":            {func(*Tx) error { return refusal }, refusal},
		"an error after a put": {func(tx *Tx) error { return errors.Join(spoil(tx), refusal) }, refusal},
		"Fail after a put":     {func(tx *Tx) error { tx.Fail(errors.Join(spoil(tx), refusal)); return nil }, refusal},
		"a panic after a put":  {func(tx *Tx) error { panic(errors.Join(spoil(tx), refusal)) }, ErrDamaged},
		"an error after a drop": {func(tx *Tx) error {
			tx.Drop(recordsTable)
			return refusal
		}, refusal},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				l := open(t, tempPath(t))
				var announced []string
				runs := map[string]int{}
				named := func(name string, fn func(*Tx) error) func() error {
					return writing(t.Context(), l, func(tx *Tx) error {
						runs[name]++
						tx.OnCommit(func() { announced = append(announced, name) })
						return fn(tx)
					})
				}
				errs := together(t, l, named("before", appending("before")), named("failing", c.fn), named("after", appending("after")))
				if errs[0] != nil || !errors.Is(errs[1], c.want) || errs[2] != nil {
					t.Errorf("got errors %v, want %v for the middle write alone", errs, c.want)
				}
				if !slices.Equal(announced, []string{"before", "after"}) || runs["before"] != 1 || runs["failing"] != 1 {
					t.Errorf("announced %q after the runs %v", announced, runs)
				}
				wantStream(t, l, stream, "before", "after")
				must(t, l.View(func(tx *Tx) error {
					if value := tx.Get(notes, []byte("key")); value != nil {
						t.Errorf("the failed write left %q", value)
					}
					return nil
				}))
			})
		})
	}
}

func TestAWriteCancelledWhileWaitingNeverRuns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := open(t, tempPath(t))
		ctx, cancel := context.WithCancel(t.Context())
		errs := together(t, l, writing(ctx, l, appending("cancelled")), writing(t.Context(), l, appending("kept")), func() error { cancel(); return nil })
		if !errors.Is(errs[0], context.Canceled) {
			t.Errorf("got error %v, want it cancelled", errs[0])
		}
		wantStream(t, l, stream, "kept")
	})
}

func TestCloseFinishesTheWritesTakenAndRefusesLaterOnes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := tempPath(t)
		l := open(t, path)
		errs := together(t, l, writing(t.Context(), l, appending("taken")), l.Close, writing(t.Context(), l, appending("late")))
		if errs[0] != nil || errs[1] != nil || !errors.Is(errs[2], ErrClosed) {
			t.Errorf("got errors %v, want ErrClosed for the last alone", errs)
		}
		wantStream(t, open(t, path), stream, "taken")
	})
}
