package instant

import "time"

// stepTolerance is more than a clock drifts, or is slewed, between two readings.
const stepTolerance = 2 * time.Second

// StepWatch notices when a wall clock is set. A machine that wakes from sleep looks like a step forward.
// The zero value is ready for its first reading.
type StepWatch struct {
	wall        time.Time
	elapsed     time.Duration
	steadySince time.Time
}

// Observe takes a reading of the wall clock, and one of a clock that is never set. It returns by how much the
// wall clock has been stepped since the last reading, or zero.
func (w *StepWatch) Observe(wall time.Time, elapsed time.Duration) (step time.Duration) {
	wall = wall.Round(0)
	step = wall.Sub(w.wall) - max(elapsed-w.elapsed, 0)
	switch {
	case w.wall.IsZero():
		w.steadySince, step = wall, 0
	case step.Abs() > stepTolerance:
		w.steadySince = wall
	default:
		step = 0
	}
	w.wall, w.elapsed = wall, elapsed
	return step
}

// SteadySince returns the first reading after the last step or, if there was none, the very first.
func (w *StepWatch) SteadySince() time.Time { return w.steadySince.UTC().Truncate(time.Millisecond) }
