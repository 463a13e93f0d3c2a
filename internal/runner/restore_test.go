package runner_test

import (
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
