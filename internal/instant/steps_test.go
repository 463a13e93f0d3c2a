package instant

import (
	"testing"
	"time"
)

func TestStepWatchTellsStepsFromPassingTime(t *testing.T) {
	var w StepWatch
	start := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	for _, c := range []struct{ wall, elapsed, step, steadySince time.Duration }{
		{0, 0, 0, 0},
		{time.Hour + time.Second, time.Hour, 0, 0},
		{26*time.Hour + time.Second, 2 * time.Hour, 24 * time.Hour, 26*time.Hour + time.Second},
		{27*time.Hour + time.Second, 3 * time.Hour, 0, 26*time.Hour + time.Second},
		{3*time.Hour + time.Second, 3 * time.Hour, -24 * time.Hour, 3*time.Hour + time.Second},
	} {
		step := w.Observe(start.Add(c.wall), c.elapsed)
		if since := w.SteadySince().Sub(start); step != c.step || since != c.steadySince {
			t.Errorf("%+v: got a step of %s, and steady since %s", c, step, since)
		}
	}
}
