package dispatch_test

import (
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/katacron/katacron/eventlog"
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/dispatch"
	"github.com/katacron/katacron/internal/dispatch/ledger"
	"github.com/katacron/katacron/proto"
)

func TestAnAbandonedLockIsNotForgottenByAClockThatHasJustJumped(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	log, err := eventlog.Open(filepath.Join(t.TempDir(), "kata.db"), eventlog.Options{Scratch: true})
	must(err)
	defer func() { must(log.Close()) }()
	now, uptime := time.Date(2026, time.June, 1, 0, 0, 0, 0, time.UTC), time.Duration(0)
	store, err := fold.Open(t.Context(), log, fold.Options{
		Now:    func() time.Time { return now },
		Uptime: func() time.Duration { return uptime },
	})
	must(err)
	must(store.Update(t.Context(), func(tx *fold.Tx) error {
		lock := ledger.Lock{Project: tx.NewUID(), RunUID: tx.NewUID(), Since: now, Until: now}
		lock.Run = proto.RunIdentity{JobUID: tx.NewUID(), DefinitionEventUID: tx.NewUID(), Actor: "edge"}
		ledger.Ledger{Tx: tx.Side()}.Abandon(&lock)
		return nil
	}))
	reapAndCount := func() (left int) {
		_, err := dispatch.Reaper(store).Run(t.Context())
		must(err)
		must(store.View(func(v *fold.View) error {
			left = len(slices.Collect(ledger.Ledger{Tx: v.Side()}.Abandoned()))
			return nil
		}))
		return left
	}
	now = now.AddDate(0, 0, 60)
	if reapAndCount() != 1 {
		t.Error("the jump made the hub forget the lock")
	}
	now, uptime = now.Add(fold.SettlingTime), fold.SettlingTime
	if reapAndCount() != 0 {
		t.Error("the lock is still there after a day of running")
	}
}
