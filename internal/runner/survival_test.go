package runner_test

import (
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/katacron/katacron/internal/runner"
	"github.com/katacron/katacron/proto"
)

func longDrain(c *runner.Config) { c.DrainSeconds = 86400 }

// startDraining returns once the runner starts nothing more.
func (w *worker) startDraining() {
	w.interrupt()
	w.s.await("the runner drains", func() bool { return w.overview().Draining })
}

// replace starts a new runner on the state of one that is draining, as `kata runner` does.
func (w *worker) replace() (next *worker) {
	given(w.Replace(w.s.t.Context(), struct{}{}))
	w.s.await("the state is free", func() bool { _, err := runner.LastConfig(w.cfg.StateDir); return err == nil })
	next = w.s.worker(w.cfg.Label)
	next.cfg, next.dir = w.cfg, w.dir
	return next.start()
}

func TestACallInFlightIsFinishedForTheRunnerThatTakesOver(t *testing.T) {
	eachPlacement(t, func(t *testing.T, s *site, placed string) {
		j, other, old := s.job("j", placed, cursor()), s.job("other", placed, command("true")), s.run(longDrain)
		s.fn.answer(http.StatusOK, `{"next":7}`)
		release := s.fn.hold()
		j.trigger("1")
		s.fn.called(1)
		old.startDraining()
		w := old.replace()
		w.fire(other, "1")
		want(t, "calls in flight", w.status(j).InFlightCount, 1)

		release()
		want(t, "the call", s.ended(j, 1)[0].Status, proto.RunSucceeded)
		old.stop()
		w.idle(j)
		w.fire(j, "2")
		want(t, "the cursor that it returned", s.fn.inputs()[1], `{"from":7}`)
	})
}

func TestACallThatWasPassedOnCanBeCancelled(t *testing.T) {
	s := newSite(t)
	j, old := s.job("j", patient), s.run(longDrain)
	s.fn.hold()
	j.trigger("1")
	s.await("the call is reported", func() bool { return len(s.runs(j)) == 1 })
	old.startDraining()
	old.replace()
	s.Do("POST projects/p/cron/runs/"+s.runs(j)[0].UID.String()+"/cancel", `{}`)
	want(t, "the call", s.ended(j, 1)[0].Status, proto.RunCancelled)
}

func TestAnAdoptedRunHoldsItsSlot(t *testing.T) {
	s := newSite(t)
	j, old := s.job("j"), s.run(oneSlot, longDrain)
	release := old.occupy()
	old.startDraining()
	w := old.replace()
	j.trigger("1")
	w.waits(j, proto.DispatchCapReached)
	release()
	s.ended(j, 1)
}

func TestTimeSpentDrainingDoesNotCountAgainstAGrace(t *testing.T) {
	eachPlacement(t, func(t *testing.T, s *site, placed string) {
		j := s.job("j", hourly, placed)
		once := s.job("once", onceAt(j.hour(1)), placed)
		w := s.run(longDrain)
		release := w.occupy()
		w.startDraining()
		w.advance(80 * time.Minute)
		release()
		w.stop()
		w.start()
		want(t, "what fell due in the drain", occurrences(s.ended(j, 1)), j.hours(1))
		s.ended(once, 1)

		// The time in which no runner is up still counts.
		w.stop()
		s.Advance(time.Hour)
		want(t, "skips", spans(j, w.start().through(j, 2)), "[MissedDeadline 2-2]")
	})
}

func TestARunGoesOnWhenItsLockCannotBeRenewed(t *testing.T) {
	s := newSite(t)
	j := s.job("j", allow, command(untilGo))
	w, network := s.runBehindNetwork(func(c *runner.Config) { c.LockSeconds = 2 })
	j.trigger("1")
	w.started(1)
	network.drop(`"kind":"renew"`)
	s.awaitUnknown(j)
	network.mend()
	s.await("the hub takes its guess back", func() bool { return s.runs(j)[0].Status == proto.RunRunning })
	w.write("go", "")
	want(t, "the run", s.ended(j, 1)[0].Status, proto.RunSucceeded)
}

func TestAKeptLockIsFreedOnceTheTimeoutHasPassed(t *testing.T) {
	s := newSite(t)
	j := s.job("j", command(untilGo), `"timeout_seconds":3600`)
	w := s.run(func(c *runner.Config) { c.LockSeconds = 30 })
	j.trigger("1")
	w.started(1)
	w.stop()
	s.Advance(59 * time.Minute)
	s.Get(j.path()+"/status").Want("health.state", "stuck").Want("fires.in_flight_count", "1")
	s.Advance(2 * time.Minute)
	s.awaitUnknown(j)
}

func TestALockWhoseRunnerIsSilentAlertsEvenIfItsJobIsNotWatched(t *testing.T) {
	s := newSite(t)
	j := s.job("j", command(untilGo), `"issue":{"kind":"per-run","title":"A run"}`)
	w := s.run(func(c *runner.Config) { c.LockSeconds = 30 })
	j.trigger("1")
	w.started(1)
	w.stop()
	s.Advance(time.Minute)
	commands := func() string { return fmt.Sprint(s.Get("alerts").Each("alerts", "command")) }
	s.await("the alert opens", func() bool {
		return strings.Contains(commands(), "release "+s.runs(j)[0].UID.String())
	})
	w.write("go", "")
	w.start()
	s.await("the alert closes", func() bool { return commands() == "[]" })
}

func TestARunThatEndedUnseenCostsNoOccurrence(t *testing.T) {
	eachPlacement(t, func(t *testing.T, s *site, placed string) {
		var jobs []*job
		for i := range 5 {
			jobs = append(jobs, s.job(fmt.Sprint("j", i), hourly, placed, command(untilGo)))
		}
		w := s.run()
		w.advance(time.Hour + 5*time.Second)
		w.started(len(jobs))
		w.stop()
		w.write("go", "")
		s.await("the runs have ended", func() bool {
			return len(given(filepath.Glob(filepath.Join(w.cfg.StateDir, "runs", "*.result")))) == len(jobs)
		})
		s.Advance(time.Hour)
		w.start()
		for _, j := range jobs {
			want(t, "skips", spans(j, w.through(j, 2)), "[]")
		}
	})
}

func TestARunThatEndedInAnOutageCostsNoOccurrence(t *testing.T) {
	s := newSite(t)
	j := s.job("j", hourly, command(untilGo))
	w, network := s.runBehindNetwork()
	w.advance(time.Hour)
	w.started(1)
	network.drop(`"kind":"settle"`)
	w.write("go", "")
	s.await("the run is buffered", func() bool { return w.overview().BufferError != "" })
	w.advance(time.Hour)
	w.waits(j, proto.HubUnreachable)
	network.mend()
	want(t, "skips", spans(j, w.through(j, 2)), "[]")
}

func TestAnotherMachineWaitsWhileTheHolderIsSilent(t *testing.T) {
	s := newSite(t)
	j := s.job("j", hourly, command(untilGo))
	holder := s.run(func(c *runner.Config) { c.LockSeconds = 30 })
	holder.advance(time.Hour)
	holder.started(1)
	holder.stop()
	holder.write("go", "")
	s.Advance(time.Hour)
	other := s.worker("b").start()
	other.write("go", "")
	other.waits(j, proto.ConcurrencyForbidden)
	s.await("the run has ended", func() bool {
		return len(given(filepath.Glob(filepath.Join(holder.cfg.StateDir, "runs", "*.result")))) == 1
	})
	holder.start()
	want(t, "runs", occurrences(s.ended(j, 2)), j.hours(1, 2))
}

func TestALockOfARunThatWasNeverReportedAlerts(t *testing.T) {
	s := newSite(t)
	j := s.job("j", command("true"), `"issue":{"kind":"per-run","title":"A run"}`)
	s.job("noticed", onceAt(s.Now().Add(-time.Hour)))
	s.Advance(10 * time.Minute)
	causes := func() string { return fmt.Sprint(s.Get("alerts").Each("alerts", "cause")) }
	s.await("the watcher has read both jobs", func() bool { return causes() == "[late]" })
	claim := proto.ClaimOp{
		Kind: proto.OpClaim, JobUID: j.UID, DefinitionEventUID: j.DefinitionEventUID, RunUID: proto.NewUID(s.Now()),
		Due: proto.Due{At: s.Now(), Key: "manual:1"}, LockSeconds: 30, GoesOn: true,
		Run: proto.RunIdentity{JobUID: j.UID, DefinitionEventUID: j.DefinitionEventUID, ExecutorLabel: "gone"},
	}
	given(s.project().Claims(t.Context(), proto.ClaimsRequest{Ops: []proto.ClaimOp{claim}}))
	s.Advance(time.Minute)
	s.await("the lock's alert opens", func() bool { return causes() == "[late stuck]" })
}

func TestACursorWaitsForAHubThatIsAway(t *testing.T) {
	for _, restored := range []bool{false, true} {
		t.Run(fmt.Sprint("restored ", restored), func(t *testing.T) {
			s := newSite(t)
			j, w := s.job("j", cursor(`"initial":0`)), s.run()
			backup := s.Get("export").Body
			s.fn.answer(http.StatusOK, `{"next":7}`)
			release := s.fn.hold()
			j.trigger("1")
			s.fn.called(1)
			s.Stop()
			release()
			s.await("the run is buffered", func() bool { return w.overview().Buffered == 1 })
			w.stop()
			expected := `[succeeded HTTP 200 {"from":7}]`
			if restored {
				s.restore(backup)
				expected = `[failed reason: cursor_write_failed {"from":0}]`
			}
			s.start()
			w.start().fire(j, "2")
			first := s.ended(j, 2)[0]
			want(t, "the run and the next input", []any{first.Status, reason(first), s.fn.inputs()[1]}, expected)
		})
	}
}

func TestAChangeOfPlacementOverlapsNoRun(t *testing.T) {
	for _, placements := range [][2]string{{`"runner":{}`, each}, {each, `"runner":{}`}} {
		t.Run(placements[0], func(t *testing.T) {
			s := newSite(t)
			j, w := s.job("j", command(untilGo), placements[0]), s.run()
			j.trigger("1")
			w.started(1)
			j.edit(command(untilGo), placements[1])
			w.overview()
			j.trigger("2")
			w.waits(j, proto.ConcurrencyForbidden)
			want(t, "starts", w.read("started"), "manual:1\n")
			w.write("go", "")
			s.ended(j, 2)
		})
	}
}

func TestARunThatOutlivesItsRunnersStateIsNotOverlapped(t *testing.T) {
	s := newSite(t)
	j, old := s.job("j", command(untilGo), each), s.run()
	j.trigger("1")
	s.await("the run is reported", func() bool { return len(s.runs(j)) == 1 })
	old.stop()
	w := s.run()
	w.write("go", "")
	j.trigger("2")
	w.waits(j, proto.ConcurrencyForbidden)
	want(t, "starts", w.read("started"), "")
	old.write("go", "")
	w.started(1)
}

func TestARestoredHubLearnsOfARunInFlightBeforeItGrantsAnother(t *testing.T) {
	s := newSite(t)
	j, w := s.job("j", command(untilGo)), s.run()
	backup := s.Get("export").Body
	j.trigger("1")
	w.started(1)
	s.Stop()
	s.restore(backup)
	s.start()
	j.trigger("2")
	w.waits(j, proto.ConcurrencyForbidden)
	want(t, "starts", w.read("started"), "manual:1\n")
	w.write("go", "")
	s.ended(j, 2)
}

func TestARestoredHubWaitsForAnotherMachinesRunInFlight(t *testing.T) {
	s := newSite(t)
	j := s.job("j", command(untilGo))
	holder, network := s.runBehindNetwork(func(c *runner.Config) { c.LockSeconds = 6 })
	j.trigger("1")
	s.await("the run is reported", func() bool { return len(s.runs(j)) == 1 })
	network.drop(" ")
	backup := s.Get("export").Body
	s.Stop()
	s.restore(backup)
	s.start()
	j.trigger("2")
	other := s.worker("b").start()
	other.waits(j, proto.HubUnreachable)
	network.mend()
	other.until(j, "the lock is back", func(status runner.JobStatus) bool { return status.InFlight != nil })
	want(t, "the other machine's starts", other.read("started"), "")
	holder.write("go", "")
	other.write("go", "")
	s.ended(j, 2)
}

func TestAFunctionResumesWithTheNewestOccurrenceAlone(t *testing.T) {
	eachPlacement(t, func(t *testing.T, s *site, placed string) {
		j, w := s.job("j", hourly, allow, placed, cursor(), `"grace_seconds":86400`), s.run()
		w.stop()
		s.Advance(5 * time.Hour)
		want(t, "skips", spans(j, w.start().through(j, 5)), "[MissedDeadline 1-4]")
		want(t, "calls", s.fn.header("X-Kata-Occurrence"), j.hours(5))
	})
}

func TestAOneShotWaitsForActiveHours(t *testing.T) {
	s := newSite(t)
	hours := hoursAround(s.Now(), "UTC", 3, 23)
	active := fmt.Sprintf(`"runner":{"active_hours":%s}`, given(proto.Encode(hours)))
	ofJob := s.job("job", onceAt(s.Now()), active)
	ofAgent := s.job("agent", onceAt(s.Now()), newest, prompt)
	w := s.worker("a").agent("default", runner.Agent{ActiveHours: hours}, "true").start()
	w.waits(ofJob, proto.OutsideActiveHours)
	w.waits(ofAgent, proto.OutsideActiveHours)
	w.advance(time.Hour)
	s.Get(ofJob.path()+"/status").Want("health.state", "new")
	w.advance(3 * time.Hour)
	s.ended(ofJob, 1)
	s.ended(ofAgent, 1)
}

func TestAOneShotWaitsForTheNextDaysBudget(t *testing.T) {
	s := newSite(t)
	s.Advance(s.Now().Truncate(24 * time.Hour).Add(25 * time.Hour).Sub(s.Now()))
	w := s.worker("a")
	w.agent("default", runner.Agent{DailyTokenBudget: 10}, `echo '{"input_tokens":10}' >"$KATA_USAGE_FILE"`).start()
	w.fire(s.job("spender", prompt), "1")
	j := s.job("j", onceAt(s.Now()), prompt)
	w.waits(j, proto.BudgetExceeded)
	w.restart()
	w.waits(j, proto.BudgetExceeded)
	want(t, "the hint's count", given(w.Hints(t.Context(), struct{}{})).Hints[0].Count, 1)
	w.advance(24 * time.Hour)
	want(t, "the run", s.ended(j, 1)[0].Status, proto.RunSucceeded)
}
