package daemon

import (
	"context"
	"fmt"
	"time"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/agenda"
	"github.com/katacron/katacron/internal/alert"
	"github.com/katacron/katacron/internal/alert/health"
	"github.com/katacron/katacron/proto"
)

// The jobs go on by themselves after a step of the clock, so its alert is news rather than a lasting trouble.
const clockAlertLasts = 15 * time.Minute

// saveClock returns the chore that stores a reading of the clock at the start, after each step, when the clock
// has made up for a step back, and every few minutes. By it, the next start can tell of a step or a gap even if no
// event was written, and knows how long the daemon has run.
func saveClock(store *fold.Store) agenda.Chore {
	type state struct {
		steadySince time.Time
		isBehind    bool
		period      int64
	}
	var saved state
	return agenda.Chore{Name: "clock", Run: func(ctx context.Context) (time.Duration, error) {
		var present state
		err := store.View(func(v *fold.View) error {
			present.steadySince = v.SteadySince()
			present.period = int64(v.RunningTime() / fold.SaveClockEvery)
			_, present.isBehind = v.ClockSetBack()
			return nil
		})
		if err == nil && present != saved {
			err = store.Update(ctx, func(tx *fold.Tx) error { tx.SaveClock(tx.Now()); return nil })
		}
		if err == nil {
			saved = present
		}
		return time.Second, err
	}}
}

// saveClockAtStop keeps the running time since the last save. If it fails, a wait for running time is a little longer.
func saveClockAtStop(ctx context.Context, store *fold.Store) {
	_ = store.Update(ctx, func(tx *fold.Tx) error { tx.SaveClock(tx.Now()); return nil })
}

func checkClock(store *fold.Store) check {
	return func() []alert.OwnTrouble {
		var step proto.ClockStep
		var setBack bool
		// If the store is damaged, every request says so.
		_ = store.View(func(v *fold.View) error { step, setBack = v.ClockSetBack(); return nil })
		if !setBack || step.From.Sub(step.To) <= health.HarmlessSkew || store.Now().Sub(step.To) > clockAlertLasts {
			return nil
		}
		return []alert.OwnTrouble{{Alert: proto.Alert{
			Ref:   "daemon/clock",
			Cause: proto.AlertClock,
			Title: fmt.Sprint("The daemon's clock was set back by ", step.From.Sub(step.To).Round(time.Second)),
			Detail: fmt.Sprintf("It showed %s, and then %s. Jobs go on by the present time. If the earlier time was "+
				"wrong, what was due by then has run early or was recorded as skipped, and a one-shot among that "+
				"needs a trigger. A native job that has delivered ahead is held until `kata cron job repair`.",
				step.From.Format(time.RFC3339), step.To.Format(time.RFC3339)),
			Command: "kata cron job list",
		}}}
	}
}
