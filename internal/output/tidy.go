package output

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/agenda"
	"github.com/katacron/katacron/proto"
)

const (
	// Every end is looked at this often, for the rarer ways in which a run leaves a project, such as a merge.
	// No read shows an end meanwhile, since each starts from the run.
	tidyAllEvery = time.Hour
	tidyRetry    = time.Minute
	// One command removes at most this many ends.
	tidyBatch = 256
)

// isObsolete reports whether an end's run is gone, or its machine has stopped sharing output.
func (e *keptEnd) isObsolete(v *fold.View) bool {
	if e.Held {
		job, exists := fold.Definition[proto.JobDefinition](v, e.Project, e.PingedJob)
		return !exists || job.Deleted()
	}
	_, exists := v.Run(e.Project, e.Run)
	m, _ := v.Machine(e.Project, e.Machine)
	return !exists || keepsOutputToItself(m)
}

// Tidy returns the chore that removes obsolete ends. After an event it looks at one actor's alone.
func (r *Relay) Tidy() agenda.Chore {
	var mu sync.Mutex
	changed := map[group]bool{}
	var tidiedAll time.Time
	return agenda.Chore{
		Name: "output",
		WakeOn: func(change fold.Change) bool {
			if change.Type != proto.RunsPruned && change.Type != proto.MachineReported {
				return false
			}
			mu.Lock()
			defer mu.Unlock()
			changed[endsOfActor(change.Project, change.Recipient)] = true
			if change.Recipient == proto.PingActor {
				changed[pingedIn(change.Project)] = true
			}
			return true
		},
		Run: func(ctx context.Context) (time.Duration, error) {
			mu.Lock()
			groups := changed
			changed = map[group]bool{}
			mu.Unlock()
			if time.Since(tidiedAll) >= tidyAllEvery {
				groups, tidiedAll = map[group]bool{everyEnd: true, everyPinged: true}, time.Now()
			}
			if err := r.removeObsolete(ctx, groups); err != nil {
				tidiedAll = time.Time{}
				return tidyRetry, err
			}
			return tidyAllEvery - time.Since(tidiedAll), nil
		},
	}
}

func (r *Relay) removeObsolete(ctx context.Context, groups map[group]bool) error {
	var keys [][]byte
	err := r.store.View(func(v *fold.View) error {
		for g := range groups {
			for end := range endsIn(v.Side(), g) {
				if end.isObsolete(v) {
					keys = append(keys, endKey(end.Project, end.Run))
				}
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	for batch := range slices.Chunk(keys, tidyBatch) {
		if err := r.store.Update(ctx, func(tx *fold.Tx) error {
			for _, key := range batch {
				if end, ok := endsTable.Get(tx.Side(), key); ok && end.isObsolete(tx.View) {
					end.remove(tx.Side())
				}
			}
			return nil
		}); err != nil {
			return err
		}
	}
	return nil
}
