package runner_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/katacron/katacron/internal/runner"
	"github.com/katacron/katacron/proto"
)

// startOfDay moves the clock to just after the next midnight, and returns that midnight.
func (s *site) startOfDay() time.Time {
	midnight := s.Now().Truncate(24 * time.Hour).Add(24 * time.Hour).UTC()
	s.Advance(midnight.Add(time.Minute).Sub(s.Now()))
	return midnight
}

func cronAt(expression string) string {
	return fmt.Sprintf(`"trigger":{"kind":"cron","cron":%q}`, expression)
}

// setClock steps the clock to a second after an instant, and waits until the jobs have nothing left to do there.
func (w *worker) setClock(to time.Time, jobs ...*job) {
	w.advance(to.Add(time.Second).Sub(w.s.Now()))
	for _, j := range jobs {
		w.until(j, "it is up to date", func(s runner.JobStatus) bool { return s.NextFireTime.After(to) })
		w.idle(j)
	}
}

func (w *worker) awaitNext(j *job, at time.Time) {
	w.s.t.Helper()
	w.until(j, "it is next due at "+at.String(), func(s runner.JobStatus) bool { return s.NextFireTime.Equal(at) })
}

func TestASmallStepBackRepeatsOnlyWhatHasNoFixedTime(t *testing.T) {
	eachPlacement(t, func(t *testing.T, s *site, placed string) {
		day := s.startOfDay()
		fixed, frequent := s.job("fixed", cronAt("0 2 * * *"), placed), s.job("frequent", cronAt("0 * * * *"), placed)
		skipped := s.job("skipped", cronAt("0 1 * * *"), placed)
		w := s.run()
		w.setClock(day.Add(2*time.Hour), fixed, frequent, skipped)
		s.ended(fixed, 1)
		s.ended(frequent, 1)

		w.advance(-110 * time.Minute)
		w.awaitNext(frequent, day.Add(time.Hour))
		w.awaitNext(skipped, day.Add(time.Hour))
		w.setClock(day.Add(time.Hour), frequent, skipped)
		s.ended(frequent, 2)
		s.ended(skipped, 1)
		w.setClock(day.Add(2*time.Hour+10*time.Minute), fixed)
		want(t, "runs at the fixed time", len(s.runs(fixed)), 1)
		s.Get(fixed.path()+"/status").Want("health.state", "ok")
	})
}

func TestAfterALargeStepBackTheNewTimeIsRight(t *testing.T) {
	eachPlacement(t, func(_ *testing.T, s *site, placed string) {
		day := s.startOfDay()
		j := s.job("j", cronAt("0 1 * * *"), newest, placed)
		w := s.run()
		// What runs early is only an hour ahead, but the step is a whole day.
		w.setClock(day.Add(24*time.Hour), j)
		s.ended(j, 1)
		w.advance(-23*time.Hour - 50*time.Minute)
		w.awaitNext(j, day.Add(time.Hour))

		// The early success hides no failure, also once the clock has passed its date.
		s.fn.answer(500, "")
		w.setClock(day.Add(time.Hour), j)
		s.ended(j, 2)
		s.Get(j.path()+"/status").Want("health.state", "failing").Want("health.consecutive_failures", "1")
		s.Advance(23*time.Hour + 30*time.Minute)
		s.Get(j.path()+"/status").Want("health.state", "failing")
	})
}

func TestAClockThatWasBehindForAMomentRepeatsNothing(t *testing.T) {
	eachPlacement(t, func(t *testing.T, s *site, placed string) {
		j, w := s.job("j", hourly, all, placed), s.run()
		w.advance(3 * time.Hour)
		w.through(j, 3)
		w.advance(-240*time.Hour + time.Minute)
		w.awaitNext(j, j.hour(-236))

		w.stop()
		s.Stop()
		s.Advance(241 * time.Hour)
		s.start()
		w.start().through(j, 4)
		want(t, "calls", s.fn.header("X-Kata-Occurrence"), j.hours(1, 2, 3, 4))
		s.Get(j.path()+"/status").Want("health.state", "ok")
		s.Get("alerts").Want("alerts", "[]")
	})
}

func TestRunsDatedAheadHideNoLateness(t *testing.T) {
	s := newSite(t)
	j, w := s.job("j", hourly), s.run()
	w.advance(24 * time.Hour)
	w.through(j, 24)
	w.stop()
	s.Advance(-24 * time.Hour)
	s.Get(j.path()+"/status").Want("health.state", "ok")
	s.Advance(70 * time.Minute)
	s.Get(j.path()+"/status").Want("health.state", string(proto.HealthLate))
}

func TestAPauseUnderAClockThatWasAheadStopsNothing(t *testing.T) {
	eachPlacement(t, func(t *testing.T, s *site, placed string) {
		j, w := s.job("j", hourly, placed), s.run()
		w.advance(24 * time.Hour)
		w.through(j, 24)
		j.pause()
		j.resume()
		w.overview()
		w.advance(-24*time.Hour + time.Minute)
		w.awaitNext(j, j.hour(1))
		w.advance(time.Hour - time.Minute)
		want(t, "runs", occurrences(s.ended(j, 2)), j.hours(1, 24))
	})
}

func TestASpokeWhoseClockIsAheadTakesNoOccurrenceAwayAndAlerts(t *testing.T) {
	hub := newSite(t)
	j := hub.job("j", hourly)
	spoke := hub.spoke("edge", proto.GrantEvidence)
	w := spoke.run()
	hub.Advance(time.Hour - time.Minute)
	spoke.Advance(time.Hour - time.Minute)
	spoke.sync()
	w.advance(10 * time.Minute)
	hub.Advance(time.Minute)
	spoke.sync()
	w.overview()
	want(t, "runs", occurrences(hub.ended(j, 1)), j.hours(1))

	hub.await("the hub tells of the spoke's clock", func() bool {
		hub.Advance(time.Second)
		spoke.Advance(time.Second)
		spoke.sync()
		return fmt.Sprint(hub.Get("alerts").Each("alerts", "cause")) == "[clock]"
	})
}

func TestAStepAheadMakesNoRunStuck(t *testing.T) {
	s := newSite(t)
	j := s.job("j", command(untilGo), `"timeout_seconds":3600`)
	s.run()
	j.trigger("1")
	s.await("the run is reported", func() bool { return len(s.runs(j)) == 1 })
	s.Stop()
	s.Advance(24 * time.Hour)
	s.start()
	s.Get(j.path()+"/status").Want("health.state", "new")
}
