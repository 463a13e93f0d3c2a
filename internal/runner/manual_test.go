package runner_test

import (
	"testing"
	"time"

	"github.com/katacron/katacron/internal/runner"
	"github.com/katacron/katacron/proto"
)

func TestManualFireHappensOncePerValueAcrossRestarts(t *testing.T) {
	eachPlacement(t, func(t *testing.T, s *site, placed string) {
		j, w := s.job("j", placed), s.run()
		w.fire(j, "a")
		j.trigger("a").Want("replayed", "true")
		w.restart()
		w.fire(j, "b")
		want(t, "calls", s.fn.header("X-Kata-Occurrence"), "[manual:a manual:b]")
	})
}

func TestManualFireIsNotRepeatedByAnotherRunnerAndIsNeverTooLate(t *testing.T) {
	s := newSite(t)
	j, w := s.job("j"), s.run()
	w.fire(j, "a")
	w.stop()
	j.trigger("b")
	s.Advance(24 * time.Hour)
	s.worker("b").start().fire(j, "b")
	want(t, "calls", s.fn.header("X-Kata-Occurrence"), "[manual:a manual:b]")
}

func TestATriggerOfAJobOnEachReachesARunnerThatWasDownWhenItLeftTheRoster(t *testing.T) {
	s := newSite(t)
	j := s.job("j", `"runner":{"placement":"each"}`)
	a, b := s.run(), s.worker("b").start()
	b.status(j)
	b.stop()
	a.fire(j, "once")
	s.ended(j, 1)
	s.Get("projects/p/cron/roster").Want("signals", "[]")
	s.Advance(24 * time.Hour)
	b.start()
	runs := s.ended(j, 2)
	want(t, "they ran on two machines", runs[0].ExecutorLabel != runs[1].ExecutorLabel, true)
	want(t, "calls", s.fn.header("X-Kata-Occurrence"), "[manual:once manual:once]")
}

func TestManualFireOfASuspendedJobIsIgnoredAndNotReplayed(t *testing.T) {
	eachPlacement(t, func(t *testing.T, s *site, placed string) {
		j, w := s.job("j", placed, `"enabled":false`), s.run()
		j.trigger("seen")
		want(t, "handled", w.skipped(j, proto.Suspended).LastManualTrigger, "seen")
		w.stop()
		j.trigger("unseen")
		j.resume()
		j.trigger("seen")
		w.start().fire(j, "new")
		want(t, "skips", spans(j, w.status(j)), "[Suspended manual:seen Suspended manual:unseen]")
		want(t, "calls", s.fn.header("X-Kata-Occurrence"), "[manual:new]")
	})
}

func TestManualFireThatIsForbiddenIsConsumed(t *testing.T) {
	eachPlacement(t, func(t *testing.T, s *site, placed string) {
		j, w := s.job("j", placed), s.run()
		release := s.fn.hold()
		j.trigger("a")
		j.trigger("b")
		want(t, "handled", w.skipped(j, proto.ConcurrencyForbidden).LastManualTrigger, "b")
		release()
		w.idle(j)
		w.restart()
		w.fire(j, "c")
		want(t, "calls", s.fn.header("X-Kata-Occurrence"), "[manual:a manual:c]")
	})
}

func TestManualFireThatIsCappedStaysPending(t *testing.T) {
	s := newSite(t)
	j, w := s.job("j"), s.run(oneSlot)
	release := w.occupy()
	j.trigger("a")
	want(t, "handled", w.waits(j, proto.DispatchCapReached).LastManualTrigger, "")
	release()
	want(t, "runs", occurrences(s.ended(j, 1)), "[manual:a]")
}

func TestAChangeOfPlacementRepeatsNothing(t *testing.T) {
	s := newSite(t)
	once := onceAt(s.Now())
	j, w := s.job("j", once, newest), s.run()
	s.ended(j, 1)
	w.idle(j)
	w.fire(j, "a")
	s.Advance(time.Millisecond)
	j.edit(once, newest, allow, each)
	w.restart()
	w.fire(j, "b")
	w.until(j, "nothing is due", func(s runner.JobStatus) bool { return s.NextFireTime.IsZero() })
	want(t, "calls", s.fn.header("X-Kata-Occurrence")[1:], "[manual:a manual:b]")
}
