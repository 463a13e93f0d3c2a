package runner_test

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/katacron/katacron/internal/daemon/home"
	"github.com/katacron/katacron/proto"
)

// restore replaces the database of a stopped daemon with a backup.
func (s *site) restore(backup string) {
	given(s.Config.Home.Restore(s.t.Context(), strings.NewReader(backup), home.RestoreOptions{Force: true}))
}

// awaitSkips returns the job's spans on the hub, newest first, once there are at least n.
func (j *job) awaitSkips(n int) (skips []proto.ListedSkip) {
	j.s.await("the skips are recorded", func() bool {
		skips = decode[[]proto.ListedSkip](j.s.Get(j.path()+"/skips"), "skips")
		return len(skips) >= n
	})
	return skips
}

func TestABlockedJobIsStillBlockedAfterARestore(t *testing.T) {
	s := newSite(t)
	j, w := s.job("j", hourly, `"checkout_key":"missing"`, `"action":{"kind":"execute","command":"true"}`), s.run()
	w.advance(time.Hour)
	j.awaitSkips(1)
	s.Get(j.path()+"/status").Want("health.state", "blocked")
	w.stop()

	backup := s.Get("export").Body
	s.Stop()
	s.restore(backup)
	s.start()
	skips := j.awaitSkips(2)
	want(t, "one of the spans is a gap", skips[0].MayHaveRun != skips[1].MayHaveRun, true)
	s.Get(j.path()+"/status").Want("health.state", "blocked")
}

func TestARestoreStatesNoGapOverTheRunsOfAFormerPlacement(t *testing.T) {
	s := newSite(t)
	j, w := s.job("j", hourly), s.run()
	w.advance(time.Hour)
	s.ended(j, 1)
	w.stop()
	s.Advance(time.Hour)
	j.edit(hourly, each)
	j.awaitSkips(1)

	backup := s.Get("export").Body
	s.Stop()
	s.restore(backup)
	s.start()
	// A return to one makes the hub go over the job's versions before it grants the next occurrence.
	j.edit(hourly)
	w.start()
	w.advance(time.Hour)
	s.ended(j, 2)
	skips := j.awaitSkips(1)
	want(t, "spans", len(skips), 1)
	want(t, "the span", []any{skips[0].First, skips[0].Count, skips[0].MayHaveRun}, []any{j.hour(2), 1, false})
}

func TestAGapLeavesOutTheRunsThatSpokesHandBack(t *testing.T) {
	hub := newSite(t)
	// An import reads this machine's clock, so the story begins before now.
	hub.Advance(-270 * time.Minute)
	j, reader := hub.job("j", hourly), hub.spoke("reader", proto.GrantPull)
	backup, w := hub.Get("export?with_keys=true").Body, hub.run()
	w.stop()
	hub.Advance(time.Hour + 10*time.Minute)
	w.start()
	w.through(j, 1) // too late, and spokes hold no skip of another machine
	w.advance(50 * time.Minute)
	hub.ended(j, 1)
	reader.sync()
	reader.Stop()
	w.advance(time.Hour)
	hub.ended(j, 2)
	w.stop()
	hub.Advance(90 * time.Minute)
	hub.Stop()
	hub.restore(backup)
	hub.start()
	reader.start()
	var got []any
	for _, skip := range j.awaitSkips(2) {
		got = append(got, skip.First, skip.Count, skip.MayHaveRun)
	}
	want(t, "the gaps", got, []any{j.hour(3), 2, true, j.hour(1), 1, true})
}

func TestARestoredHubKeepsTheLockOfARunWhoseRunnerIsSilent(t *testing.T) {
	for _, c := range []struct{ keys, spokeIsAway bool }{{true, true}, {true, false}, {false, true}, {false, false}} {
		t.Run(fmt.Sprintf("%+v", c), func(t *testing.T) {
			hub := newSite(t)
			j, spoke := hub.job("j", command(untilGo)), hub.spoke("edge", proto.GrantEvidence)
			far := spoke.run()
			j.trigger("1")
			far.started(1)
			hub.await("the hub has the run", func() bool { return len(hub.runs(j)) == 1 })
			backup := hub.Get(fmt.Sprint("export?with_keys=", c.keys)).Body
			far.stop()
			spoke.Stop()
			hub.Stop()
			hub.restore(backup)
			if c.spokeIsAway {
				hub.Config.RecoveryWait = time.Millisecond
			}
			hub.start()
			if !c.spokeIsAway {
				spoke.start()
			}
			hub.await("it has recovered", func() bool { return hub.Get("status").Raw("recovering") == "" })
			hub.Advance(time.Hour)
			hub.Get(j.path()+"/status").Want("fires.in_flight_count", "1")

			far.write("go", "")
			if c.spokeIsAway {
				spoke.start()
			}
			far.start()
			hub.await("the lock is free", func() bool {
				spoke.sync()
				return hub.Get(j.path()+"/status").Raw("fires.in_flight") == "" &&
					hub.runs(j)[0].Status == proto.RunSucceeded
			})
		})
	}
}

func TestTheLockOfTheHubsOwnRunnerOutlastsACopyButNotAnImport(t *testing.T) {
	s := newSite(t)
	j, w := s.job("j", command(untilGo)), s.run()
	j.trigger("1")
	w.started(1)
	s.await("the hub has the run", func() bool { return len(s.runs(j)) == 1 })
	w.stop()
	backup := s.Get("export?with_keys=true").Body
	s.Stop()
	must(t, os.Remove(s.Config.Home.Path("kata.mark")))
	s.start()
	s.Get(j.path()+"/status").Want("fires.in_flight_count", "1")
	s.Stop()
	s.restore(backup)
	s.start()
	s.awaitUnknown(j)
	w.write("go", "")
}
