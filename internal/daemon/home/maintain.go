package home

import (
	"context"
	"errors"
	"os"
	"slices"

	"github.com/katacron/katacron/eventlog"
	"github.com/katacron/katacron/federation"
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/proto"
)

// withNewLog runs fn on the database in a staging directory, which a crash may safely lose.
func (h Dir) withNewLog(fn func(*eventlog.Log) error) error {
	log, err := eventlog.Open(h.Path(DatabaseFile), eventlog.Options{Scratch: true})
	if err != nil {
		return err
	}
	return errors.Join(fn(log), log.Close())
}

// Rebuilt is the outcome of a rebuild.
type Rebuilt struct {
	Events int64 `json:"events"`
	// Replaced is where the database that was there before is kept.
	Replaced string `json:"replaced"`
	// Lost names the bookkeeping tables that could not be read.
	Lost []string `json:"lost_tables,omitempty"`
}

func (r *Rebuilt) finish(tx *fold.Tx) error {
	r.Events = tx.EventCount()
	if slices.ContainsFunc(r.Lost, fold.NeedsFence) {
		return federation.RecoverWholeDaemon(tx, proto.RestoreDamage, tx.Now())
	}
	return nil
}

// Rebuild recreates a stopped daemon's database from its events.
func (h Dir) Rebuild(ctx context.Context) (result Rebuilt, err error) {
	// In read-only mode bbolt does not load its list of free pages, which may be the damaged part.
	err = h.withLog(eventlog.Options{ReadOnly: true}, func(old *eventlog.Log) error {
		return h.swap(func(staging Dir) error {
			if err := staging.withNewLog(func(log *eventlog.Log) (err error) {
				if result.Lost, err = fold.Refold(ctx, old, log); err != nil {
					return err
				}
				if len(result.Lost) > 0 && h.IsMember() {
					return h.ErrUnfitMember("its table " + result.Lost[0] + " cannot be read")
				}
				return withStore(ctx, log, func(store *fold.Store) error { return store.Update(ctx, result.finish) })
			}); err != nil {
				return err
			}
			result.Replaced, err = h.keepOld(staging, DatabaseFile)
			return err
		})
	})
	if errors.Is(err, eventlog.ErrDamaged) {
		err = proto.Errorf(proto.CodeInternal, "%v", err).
			WithHint("the events themselves cannot all be read, so nothing was changed; " +
				"restore a backup with `kata import --force`, and a hub's spokes hand back what came after it")
	}
	return result, err
}

// Compacted is the outcome of a compaction.
type Compacted struct {
	BytesBefore int64 `json:"bytes_before"`
	BytesAfter  int64 `json:"bytes_after"`
}

// Compact copies a stopped daemon's database without its free pages.
func (h Dir) Compact(ctx context.Context) (result Compacted, err error) {
	err = h.withLog(eventlog.Options{ReadOnly: true}, func(old *eventlog.Log) error {
		return h.swap(func(staging Dir) error {
			if err := old.CopyTo(ctx, staging.Path(DatabaseFile)); err != nil {
				return err
			}
			before, err := os.Stat(h.Path(DatabaseFile))
			after, afterErr := os.Stat(staging.Path(DatabaseFile))
			if err != nil || afterErr != nil {
				return errors.Join(err, afterErr)
			}
			result = Compacted{BytesBefore: before.Size(), BytesAfter: after.Size()}
			return nil
		})
	})
	return result, err
}
