package runner_test

import (
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/katacron/katacron/internal/daemon/home"
	"github.com/katacron/katacron/internal/runner"
	"github.com/katacron/katacron/proto"
)

func TestOneFiresEachOccurrenceOnceAcrossTheHubAndItsSpokes(t *testing.T) {
	hub := newSite(t)
	j := hub.job("j", hourly, all, allow)
	sites := []*site{hub, hub, hub.spoke("one", proto.GrantEvidence), hub.spoke("two", proto.GrantEvidence)}
	var workers []*worker
	for i, s := range sites {
		w := s.worker(string(rune('a' + i)))
		w.cfg.MaxConcurrent = 100
		workers = append(workers, w.start())
	}
	var hours []int
	for hour := range 30 {
		hours = append(hours, hour+1)
	}
	for _, s := range sites[1:] {
		s.Advance(30 * time.Hour)
	}
	for _, w := range slices.Backward(workers) {
		w.overview()
	}
	for _, w := range workers {
		w.through(j, 30)
		w.stop()
	}
	want(t, "calls", slices.Sorted(slices.Values(hub.fn.header("X-Kata-Occurrence"))), j.hours(hours...))
	want(t, "evidence on the hub", occurrences(hub.ended(j, 30)), j.hours(hours...))
}

func TestEachGoesOnWhileTheHubIsAwayAndOneWaits(t *testing.T) {
	hub := newSite(t)
	own, shared := hub.job("own", hourly, each), hub.job("shared", hourly, newest)
	spoke := hub.spoke("edge", proto.GrantEvidence)
	onSpoke, onHub := spoke.run(), hub.worker("b")
	onHub.cfg.Jobs = []string{"own"}
	onHub.start().stop()
	hub.Stop()
	hub.Advance(time.Hour)
	spoke.Advance(time.Hour)
	given(onSpoke.Check(t.Context(), runner.CheckRequest{})) // reads the clock, and asks no hub
	spoke.ended(own, 1)
	want(t, "calls while it is away", hub.fn.header("X-Kata-Principal"), "[system:schedule:p/own]")
	hub.start()
	onHub.start()
	spoke.sync()
	want(t, "each runner's run", occurrences(hub.ended(own, 2)), own.hours(1, 1))
	want(t, "the run that waited", occurrences(hub.ended(shared, 1)), shared.hours(1))
}

func TestEachGoesOnWhenItsOwnDaemonIsTheHubThatIsAway(t *testing.T) {
	hub := newSite(t)
	hub.Do("POST projects/p/federation/invites", `{"name":"edge"}`)
	j, w := hub.job("j", each), hub.run(oneSlot)
	release := w.occupy()
	j.trigger("1")
	w.waits(j, proto.DispatchCapReached)
	hub.Stop()
	release()
	hub.fn.called(1)
	hub.start()
	want(t, "the run", []string{hub.ended(j, 1)[0].UID.String()}, hub.fn.header("X-Kata-Run-Uid"))
}

func TestEvidenceIsBufferedAndSentLaterUnderTheSameUID(t *testing.T) {
	eachPlacement(t, func(t *testing.T, s *site, placed string) {
		j, w := s.job("j", placed, allow, `"issue":{"kind":"per-run","title":"Run"}`), s.worker("a")
		network := w.network()
		w.start()
		for i, between := range []func(){network.mend, func() { w.stop(); network.mend(); w.start() }} {
			network.drop("/cron/runs/")
			j.trigger(string(rune('1' + i)))
			s.await("the run is buffered", func() bool {
				status := w.overview()
				return status.Buffered == 1 && status.BufferError != ""
			})
			want(t, "runs so far", len(s.runs(j)), i)
			between()
			run := s.ended(j, i+1)[i]
			want(t, "the run", []any{run.UID, run.Status}, []any{s.fn.header("X-Kata-Run-Uid")[i], proto.RunSucceeded})
			w.idle(j)
		}
		want(t, "calls and issues", []int{len(s.fn.inputs()), len(s.issues("all"))}, "[2 2]")
	})
}

func TestAFireStaysInTheHubsCareWhileAFullDiskHoldsUpItsEvidence(t *testing.T) {
	s := newSite(t)
	j := s.job("j")
	w, network := s.runBehindNetwork()
	network.full.Store(true)
	j.trigger("1")
	s.await("the run is buffered", func() bool {
		return strings.Contains(w.overview().BufferError, "the disk is full")
	})
	s.Get(j.path()+"/status").Want("fires.in_flight_count", "1")
	network.full.Store(false)
	want(t, "the run", s.ended(j, 1)[0].Status, proto.RunSucceeded)
	want(t, "the fire", w.idle(j).LastOutcome, proto.FireSucceeded)
}

func TestTheHubsUnknownLosesToTheOutcomeFromASpoke(t *testing.T) {
	hub := newSite(t)
	j := hub.job("j", allow, command(untilGo))
	spoke := hub.spoke("edge", proto.GrantEvidence)
	w := spoke.run(func(c *runner.Config) { c.LockSeconds = 3600 })
	j.trigger("1")
	w.started(1)
	hub.Stop()
	w.write("go", "")
	spoke.ended(j, 1)
	spoke.Stop()

	// By its clock, the hub's word is the later one.
	hub.start()
	hub.Advance(2 * time.Hour)
	hub.awaitUnknown(j)
	hub.Get(j.path()+"/status").Want("fires.last_outcome", "Unknown")
	spoke.Advance(2 * time.Hour)
	spoke.start()
	spoke.sync()
	want(t, "on the hub", hub.ended(j, 1)[0].Status, proto.RunSucceeded)
	spoke.sync()
	want(t, "on the spoke", spoke.runs(j)[0].Status, proto.RunSucceeded)
	w.until(j, "the ledger has the outcome", func(s runner.JobStatus) bool {
		return s.LastOutcome == proto.FireSucceeded
	})
}

func TestARestoredHubGrantsNothingThatWasDueBefore(t *testing.T) {
	t.Parallel()
	for name, save := range map[string]func(*site) (putBack func()){
		"import": func(hub *site) func() {
			backup := hub.Get("export").Body
			return func() {
				force := home.RestoreOptions{Force: true}
				given(hub.Config.Home.Restore(hub.t.Context(), strings.NewReader(backup), force))
			}
		},
		"copied file": func(hub *site) func() {
			hub.Stop()
			defer hub.start()
			path := hub.Config.Home.Path(home.DatabaseFile)
			data := given(os.ReadFile(path))
			return func() { must(hub.t, os.WriteFile(path, data, 0o600)) }
		},
	} {
		t.Run(name, func(t *testing.T) {
			hub := newSite(t)
			// An import reads this machine's clock, so the story begins before now.
			hub.Advance(-150 * time.Minute)
			j := hub.job("j", hourly, all)
			j.trigger("early")
			spoke := hub.spoke("edge", proto.GrantEvidence)
			spoke.Advance(-150 * time.Minute)
			putBack := save(hub)
			w := spoke.run()
			hub.ended(j, 1)
			w.idle(j)
			hub.Advance(150 * time.Minute)
			w.advance(150 * time.Minute)
			hub.ended(j, 3)
			w.through(j, 2)
			w.stop()
			spoke.sync()
			hub.Stop()
			putBack()
			hub.start()
			spoke.sync()

			fresh := spoke.worker("b").start()
			status := fresh.until(j, "the schedule has been caught up with", func(s runner.JobStatus) bool {
				return s.LastScheduleTime.Equal(j.hour(2))
			})
			// There is no gap, since the spoke has handed back the run of the trigger and of each occurrence.
			want(t, "skips", spans(j, status), "[]")
			hub.Advance(time.Hour)
			fresh.advance(time.Hour)
			fresh.through(j, 3)
			want(t, "calls", hub.fn.header("X-Kata-Occurrence"), append([]string{"manual:early"}, j.hours(1, 2, 3)...))
		})
	}
}
