package fold

import (
	"bytes"
	"context"
	"fmt"
	"iter"

	"github.com/katacron/katacron/eventlog"
)

// A transaction's pages are split only when it commits, so that scattered
// inserts cost more the more of them it holds.
const (
	replayEvents = 2000
	replayBytes  = 8 << 20
)

// nextBatch returns the events after a sequence number that one transaction should take.
func nextBatch(tx *eventlog.Tx, after int64) []eventlog.Record {
	var batch []eventlog.Record
	size := 0
	for r := range tx.Records(after) {
		batch = append(batch, r)
		if size += len(r.Data); len(batch) == replayEvents || size >= replayBytes {
			break
		}
	}
	return batch
}

// Rebuild remakes the projections from the log. Nothing else may use the store
// meanwhile. One that is cut short starts again when the store is next opened.
func (s *Store) Rebuild(ctx context.Context) error {
	if err := s.log.Update(ctx, func(tx *eventlog.Tx) error {
		tx.Delete(identityTable, versionKey)
		for _, table := range projections {
			tx.Drop(table)
		}
		return nil
	}); err != nil {
		return err
	}
	for after, done := int64(0), false; !done; {
		start := after
		if err := s.Update(ctx, func(tx *Tx) error {
			batch := nextBatch(tx.tx, start)
			for _, r := range batch {
				tx.apply(tx.unfold(r))
				after = r.Seq
			}
			if done = len(batch) == 0; done {
				tx.tx.Put(identityTable, versionKey, foldVersion)
			}
			return nil
		}); err != nil {
			return err
		}
	}
	return nil
}

// Audit folds the view's log again into scratch, an empty store, and returns
// the ways in which the view's projections differ from the result.
func (v *View) Audit(ctx context.Context, scratch *Store) (problems []string, err error) {
	for batch := nextBatch(v.tx, 0); len(batch) > 0; batch = nextBatch(v.tx, batch[len(batch)-1].Seq) {
		if err := scratch.Update(ctx, func(tx *Tx) error {
			for _, r := range batch {
				if _, err := tx.tx.Append(&r); err != nil {
					return err
				}
				tx.apply(tx.unfold(r))
			}
			return nil
		}); err != nil {
			return nil, err
		}
	}
	err = scratch.View(func(refolded *View) error {
		for _, table := range projections {
			if key, differs := firstDifference(v.tx.Ascend(table, nil, nil), refolded.tx.Ascend(table, nil, nil)); differs {
				problems = append(problems, fmt.Sprintf("%s differs from what the log folds to, first at key %x", table.Name, key))
			}
		}
		return nil
	})
	return problems, err
}

func firstDifference(a, b iter.Seq2[[]byte, []byte]) ([]byte, bool) {
	next, stop := iter.Pull2(b)
	defer stop()
	for key, value := range a {
		otherKey, otherValue, ok := next()
		if !ok || !bytes.Equal(key, otherKey) || !bytes.Equal(value, otherValue) {
			return key, true
		}
	}
	key, _, more := next()
	return key, more
}
