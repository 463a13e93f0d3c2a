package runner_test

import (
	"os"
	"testing"
	"time"

	"github.com/katacron/katacron/proto"
)

func TestARunnerThatLostItsStateGoesOnWhereItsMachineHadGot(t *testing.T) {
	s := newSite(t)
	j := s.job("j", hourly, `"grace_seconds":86400`, allow, all, each)
	once := s.job("once", onceAt(s.Now()), newest, each)
	w := s.run()
	s.ended(once, 1)
	w.advance(time.Hour)
	w.through(j, 1)
	w.fire(j, "old")
	s.ended(j, 2)
	w.stop()

	j.trigger("new")
	s.Advance(time.Hour)
	rebuilt := s.run()
	s.ended(j, 4)
	want(t, "skips", spans(j, rebuilt.through(j, 2)), "[]")
	rebuilt.fire(j, "last")
	want(t, "runs", len(s.ended(j, 5)), 5)
	want(t, "runs of the one-shot", len(s.runs(once)), 1)

	// What one machine has done does not count for another.
	s.worker("b").start()
	s.ended(once, 2)
	s.ended(j, 10)
}

func TestARunnerThatGetsAJobBackRepeatsNothingThatItsCopyRan(t *testing.T) {
	s := newSite(t)
	j := s.job("j", hourly, `"grace_seconds":86400`, allow, all, each)
	w := s.run()
	for hour := range 2 {
		w.advance(time.Hour)
		s.ended(j, hour+1)
	}
	take := func(pattern string, jobs int) {
		w.cfg.Jobs = []string{pattern}
		w.reloads <- os.Interrupt
		s.await("the runner has reloaded", func() bool { return len(w.taken()) == jobs })
	}
	take("other", 0)

	copied := s.run()
	copied.advance(time.Hour)
	s.ended(j, 3)
	copied.stop()
	take("*", 1)
	w.advance(time.Hour)
	w.through(j, 4)
	w.stop()
	want(t, "runs", occurrences(s.runs(j)), j.hours(1, 2, 3, 4))
}

func TestARunThatDiedWithItsRunnersStateBecomesUnknown(t *testing.T) {
	s := newSite(t)
	j := s.job("j", each)
	reportRunning := func(label string) proto.UID {
		uid := proto.DeriveUID(j.UID, s.Now(), label)
		var run proto.Observation
		run.JobUID, run.DefinitionEventUID, run.ExecutorLabel = j.UID, j.DefinitionEventUID, label
		run.Evidence = proto.Evidence{Status: proto.RunRunning, StartedAt: s.Now(), Summary: proto.Summary{Version: 1}}
		given(s.project().Observe(t.Context(), uid, run))
		return uid
	}
	lost, elsewhere := reportRunning("a"), reportRunning("b")
	status := func(uid proto.UID) proto.RunStatus { return given(s.project().Run(t.Context(), uid)).Run.Status }

	// The new runner has a run of its own in flight by the time that it looks.
	j.edit(each, command(untilGo))
	j.trigger("1")
	w := s.run()
	w.started(1)
	s.await("the lost run is unknown", func() bool { return status(lost) == proto.RunUnknown })
	s.await("the new run is reported", func() bool { return len(s.runs(j)) == 3 })
	want(t, "the other machine's run", status(elsewhere), proto.RunRunning)
	want(t, "the new run", s.runs(j)[2].Status, proto.RunRunning)
	w.write("go", "")
}

func TestWhatFellDueWhileARunnerHadNoStateIsSkipped(t *testing.T) {
	s := newSite(t)
	j, w := s.job("j", hourly, each), s.run()
	w.advance(time.Hour)
	w.through(j, 1)
	s.ended(j, 1)
	w.stop()
	s.Advance(3 * time.Hour)
	want(t, "skips", spans(j, s.run().through(j, 4)), "[Suspended 2-3]")
	want(t, "runs", occurrences(s.ended(j, 2)), j.hours(1, 4))
}

func TestAPauseOfAJobOnEachIsRecordedHoweverItEnds(t *testing.T) {
	const paused = `"enabled":false`
	wantOnlyThePause := func(t *testing.T, j *job) {
		skips := j.awaitSkips(1)
		want(t, "spans", len(skips), 1)
		want(t, "the span", []any{skips[0].Reason, skips[0].Count, skips[0].Machine}, "[Suspended 2 a]")
	}
	for name, end := range map[string]func(*job){
		"another placement": func(j *job) { j.edit(hourly, paused) },
		"another trigger":   func(j *job) { j.edit(each, paused) },
		"deletion":          (*job).delete,
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t)
			j, w := s.job("j", hourly, each, paused), s.run()
			w.advance(2 * time.Hour)
			end(j)
			wantOnlyThePause(t, j)
		})
		t.Run(name+", with the runner down throughout", func(t *testing.T) {
			s := newSite(t)
			j, w := s.job("j", hourly, each), s.run()
			w.idle(j)
			w.stop()
			j.pause()
			s.Advance(2 * time.Hour)
			end(j)
			w.start()
			wantOnlyThePause(t, j)
		})
	}
}

func TestAPausedOneShotIsSkippedWhenItFallsDue(t *testing.T) {
	eachPlacement(t, func(t *testing.T, s *site, placed string) {
		j, w := s.job("j", onceAt(s.Now().Add(time.Hour)), placed, `"enabled":false`), s.run()
		w.advance(time.Hour)
		w.skipped(j, proto.Suspended)
		j.resume()
		s.await("its status says so", func() bool {
			detail := s.Get(j.path() + "/status").Text("health.detail")
			return detail == "It has not run, and was skipped: Suspended, the job was paused."
		})
		want(t, "runs", len(s.runs(j)), 0)
	})
}
