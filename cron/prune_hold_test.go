package cron_test

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/katacron/katacron/cron"
	"github.com/katacron/katacron/cron/schedule"
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/agenda"
	"github.com/katacron/katacron/internal/table"
	"github.com/katacron/katacron/proto"
)

// twoClocks is a world whose wall clock can move without its running time. It keeps runs for 30 days, and has one.
type twoClocks struct {
	*world
	up       atomic.Int64
	job, run proto.UID
}

func withTwoClocks(t *testing.T, test func(*twoClocks)) {
	t.Helper()
	inWorld(t, epoch, func(plain *world) {
		w := &twoClocks{world: plain}
		w.uptime = func() time.Duration { return time.Duration(w.up.Load()) }
		w.job = w.newJob(w.hourly(schedule.CatchupAll))
		w.run = w.newRun(w.job, proto.RunSucceeded)
		w.keepRuns(30 * day)
		w.restartAfter(0)
		test(w)
	})
}

func (w *twoClocks) restartAfter(gap time.Duration) {
	w.close()
	w.jump(gap)
	w.up.Store(0)
	w.open()
}

// runFor lets time really pass, and then saves the clock and prunes, as a daemon does.
func (w *twoClocks) runFor(d time.Duration) {
	w.Helper()
	w.read(func(*fold.View) {})
	w.up.Add(int64(d))
	w.jump(d)
	w.write(func(tx *fold.Tx) error { tx.SaveClock(tx.Now()); return nil })
	w.prune()
}

func (w *twoClocks) wantHold(reason proto.PruneHoldReason, remaining time.Duration) {
	w.Helper()
	w.read(func(v *fold.View) {
		var got proto.PruneHold
		if hold := cron.PruneHold(v, w.project); hold != nil {
			got = *hold
		}
		if got.Reason != reason || got.Remaining() != remaining {
			w.Errorf("the hold is %+v, want %q for %s", got, reason, remaining)
		}
	})
}

func TestPruningWaitsForADayOfRunningTime(t *testing.T) {
	for name, c := range map[string]struct {
		reason proto.PruneHoldReason
		happen func(*twoClocks)
	}{
		"a gap":  {proto.PruneHeldByClockJump, func(w *twoClocks) { w.restartAfter(60 * day) }},
		"a jump": {proto.PruneHeldByClockJump, func(w *twoClocks) { w.jump(60 * day) }},
		"a gap, and a crash before the clock is saved": {proto.PruneHeldByClockJump, func(w *twoClocks) {
			w.runFor(0)
			w.restartAfter(60 * day)
			w.newIssue()
			w.restartAfter(0)
		}},
		"a restore": {proto.PruneHeldByRestore, func(w *twoClocks) {
			w.write(func(tx *fold.Tx) error { tx.HoldPruning(w.project); return nil })
			w.jump(60 * day)
		}},
		"a restore by format version 1": {proto.PruneHeldByRestore, func(w *twoClocks) {
			w.write(func(tx *fold.Tx) error {
				table.Named[time.Time]("retention.holds").Put(tx.Side(), w.project[:], new(tx.Now().Add(time.Hour)))
				return nil
			})
			w.restartAfter(60 * day)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			withTwoClocks(t, func(w *twoClocks) {
				c.happen(w)
				w.wantHold(c.reason, day)
				for range 3 {
					w.runFor(7 * time.Hour)
					w.restartAfter(time.Minute)
				}
				w.wantHold(c.reason, 3*time.Hour)
				w.runFor(3*time.Hour - time.Second)
				w.wantRuns(w.run)
				w.runFor(time.Second)
				w.wantRuns()
				w.wantHold("", 0)
			})
		})
	}
}

func TestNoFurtherJumpShortensTheWait(t *testing.T) {
	withTwoClocks(t, func(w *twoClocks) {
		w.restartAfter(60 * day)
		for _, step := range []time.Duration{2 * day, -day, 400 * day} {
			w.runFor(5 * time.Hour)
			w.jump(step)
			w.runFor(0)
			w.restartAfter(step)
		}
		w.runFor(8 * time.Hour)
		w.wantRuns(w.run)
	})
}

func TestAnIdleDaemonThatRestartsOrIsBrieflyAwayHasNoHold(t *testing.T) {
	withTwoClocks(t, func(w *twoClocks) {
		w.runFor(29 * day)
		w.restartAfter(50 * time.Minute)
		w.wantHold("", 0)
		w.runFor(day - 50*time.Minute)
		w.wantRuns()

		// Under a short retention, the same gap is a long one.
		w.keepRuns(time.Hour)
		w.restartAfter(50 * time.Minute)
		w.wantHold(proto.PruneHeldByClockJump, day)
	})
}

func TestADaemonThatIsOffEveryNightPrunesInTheEnd(t *testing.T) {
	withTwoClocks(t, func(w *twoClocks) {
		for days := 1; days <= 34; days++ {
			w.runFor(8 * time.Hour)
			w.restartAfter(16 * time.Hour)
			w.wantHold(proto.PruneHeldByClockJump, day)
			if days == 30 {
				w.wantRuns(w.run)
			}
		}
		w.wantRuns()
	})
}

func TestSettingTheRetentionAcceptsOnlyTheJumpsSoFar(t *testing.T) {
	withTwoClocks(t, func(w *twoClocks) {
		w.restartAfter(60 * day)
		w.keepRuns(30 * day)
		w.restartAfter(time.Second)
		w.prune()
		w.wantRuns()
		next := w.newRun(w.job, proto.RunSucceeded)
		w.jump(60 * day)
		w.prune()
		w.wantRuns(next)
	})
}

func TestPruningGoesOnAfterAClockThatWasAheadIsPutRight(t *testing.T) {
	withTwoClocks(t, func(w *twoClocks) {
		ctx, cancel := context.WithCancel(w.Context())
		go agenda.Run(ctx, agenda.Options{Store: w.store, Kinds: []agenda.Kind{{Work: cron.Pruning{}}}})
		w.stop = func() { cancel(); synctest.Wait() }
		w.pass(400 * day)
		w.pass(-400 * day)
		w.wantRuns(w.run)
		w.up.Add(int64(31 * day))
		w.pass(31 * day)
		w.wantRuns()
	})
}
