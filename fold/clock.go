package fold

import (
	"cmp"
	"sync"
	"time"

	"github.com/katacron/katacron/eventlog"
	"github.com/katacron/katacron/internal/instant"
	"github.com/katacron/katacron/internal/table"
	"github.com/katacron/katacron/proto"
)

// This file notices that the daemon's clock was set back. Events keep the times that they were given,
// and the fold never asks what is noticed here. Only queries do, so a step that is itself a mistake leaves
// no trace in the projections.

var (
	clockTable = table.Named[clockRow]("clock.readings")
	clockKey   = []byte("clock")
)

type clockRow struct {
	// Seen is a reading of the clock, for the next start to compare its own with.
	Seen    time.Time `json:"seen"`
	SetBack setBack   `json:"set_back,omitzero"`
	// SavedAt is the clock when the row was written, and RanMS the running time by then.
	SavedAt time.Time   `json:"saved_at,omitzero"`
	RanMS   int64       `json:"ran_ms,omitzero"`
	Jumps   []clockJump `json:"jumps,omitempty"`
}

// setBack is the last step back of the clock. Events up to Seq arrived before it.
type setBack struct {
	proto.ClockStep
	Seq int64 `json:"seq"`
	// Confirmed says that the clock has since run all the way back to From, so that the step was no mistake.
	Confirmed bool `json:"confirmed,omitzero"`
}

// clockState is what a view knows of the clock's past.
type clockState struct {
	steadySince time.Time
	setBack     setBack
	// ran is the running time, over all the daemon's starts.
	ran   time.Duration
	jumps []clockJump
}

// wasSetBack reports whether the step still stands. If the clock has since jumped to where it came from,
// the step was the mistake.
func (c *clockState) wasSetBack() bool {
	return c.setBack.Confirmed || c.steadySince.Before(c.setBack.From)
}

// mayBeMisdated reports whether a time is one that the clock showed before it was set back.
func (c *clockState) mayBeMisdated(at time.Time) bool {
	return c.wasSetBack() && at.After(c.setBack.To) && !isDatedAhead(at, c.setBack.From)
}

type clockWatch struct {
	mu sync.Mutex
	// opened keeps its monotonic reading.
	opened time.Time
	// uptime, if set, is read in place of that.
	uptime func() time.Duration
	// ranBefore is the running time of the daemon's earlier lives.
	ranBefore time.Duration
	steps     instant.StepWatch
	state     clockState
}

// start compares the first reading with the last one of the daemon's earlier life.
func (w *clockWatch) start(tx *eventlog.Tx, reading time.Time) {
	w.opened = reading
	w.steps.Observe(reading, 0)
	row, _ := clockTable.GetIfReadable(tx, clockKey)
	w.ranBefore = time.Duration(row.RanMS) * time.Millisecond
	w.state = clockState{setBack: row.SetBack, ran: w.ranBefore, jumps: row.Jumps}
	if last, ok := tx.At(tx.Head().Seq); ok && last.Seq > row.SetBack.Seq {
		row.Seen = instant.Latest(row.Seen, receivedAt(&last))
	}
	w.noteStep(tx, row.Seen)
	// A later event does not shorten the gap, since a start that died before it saved its jump may have written it.
	w.state.noteJump(cmp.Or(row.SavedAt, row.Seen), reading)
}

func (w *clockWatch) noteStep(tx *eventlog.Tx, from time.Time) {
	if to := w.steps.SteadySince(); isDatedAhead(from, to) {
		step := proto.ClockStep{From: toMillisecond(from), To: to}
		w.state.setBack = setBack{ClockStep: step, Seq: tx.Head().Seq}
	}
}

// read holds the lock while it reads the clock, so that readings are observed in order.
func (w *clockWatch) read(tx *eventlog.Tx, now func() time.Time) (time.Time, clockState) {
	w.mu.Lock()
	defer w.mu.Unlock()
	reading := now()
	elapsed := reading.Sub(w.opened)
	if w.uptime != nil {
		elapsed = w.uptime()
	}
	w.state.ran = max(w.state.ran, w.ranBefore+elapsed)
	switch step := w.steps.Observe(reading, elapsed); {
	case step < 0:
		w.noteStep(tx, reading.Add(-step))
	case step > 0:
		w.state.noteJump(reading.Add(-step), reading)
	}
	w.state.steadySince = w.steps.SteadySince()
	return toMillisecond(reading), w.state
}

// SteadySince returns when the store was opened or, if that is later, when its clock was last stepped.
// How much time passed just before then is not known.
func (v *View) SteadySince() time.Time { return v.clock.steadySince }

// ClockSetBack returns the clock's last step back, if that was a minute or more and the clock has yet to reach
// the time that it came from.
func (v *View) ClockSetBack() (proto.ClockStep, bool) {
	return v.clock.setBack.ClockStep, v.clock.wasSetBack() && v.now.Before(v.clock.setBack.From)
}

// SaveClock stores a reading of the clock, with its steps and the running time, for the next start.
func (t *Tx) SaveClock(seen time.Time) {
	row := clockRow{
		Seen:    seen,
		SetBack: t.clock.setBack,
		SavedAt: t.now,
		RanMS:   t.clock.ran.Milliseconds(),
		Jumps:   t.clock.unsettledJumps(),
	}
	row.SetBack.Confirmed = t.clock.wasSetBack() && !t.now.Before(row.SetBack.From)
	clockTable.Put(t.Side(), clockKey, &row)
}

// Trusting returns the same snapshot as another clock would read it, which knows of no step.
func (v *View) Trusting(now time.Time) *View {
	other := *v
	other.now, other.clock = now, clockState{steadySince: v.clock.steadySince.Add(now.Sub(v.now))}
	return &other
}

// IsAhead reports whether a time lies so far in the future that it must come from a wrong clock.
func (v *View) IsAhead(at time.Time) bool { return isDatedAhead(at, v.now) }

// NotAhead returns a time as it is or, if it is ahead, the time since which the clock has been steady.
func (v *View) NotAhead(at time.Time) time.Time {
	if v.IsAhead(at) {
		return v.SteadySince()
	}
	return at
}

// latestPossible returns the time by which something that is dated at must have happened, if it is misdated.
// seq is asked for the number of its event only if that matters, and returns zero if the event is gone.
func (v *View) latestPossible(at time.Time, seq func() int64) (by time.Time, misdated bool) {
	if step := v.clock.setBack; v.clock.mayBeMisdated(at) {
		if n := seq(); n != 0 && n <= step.Seq {
			return step.To, true
		}
	}
	return v.clock.steadySince, v.IsAhead(at)
}

// WrittenAt returns when the event with the given UID, which is dated at, was written. That is earlier than
// its date if this daemon's clock or its author's ran ahead.
func (v *View) WrittenAt(event proto.UID, at time.Time) time.Time {
	if !v.clock.mayBeMisdated(at) && !v.IsAhead(at) {
		return at
	}
	r, known := v.tx.Lookup(event)
	if known && v.IsAhead(at) {
		at = instant.Earliest(at, receivedAt(&r))
	}
	if by, misdated := v.latestPossible(at, func() int64 { return r.Seq }); misdated {
		return by
	}
	return at
}
