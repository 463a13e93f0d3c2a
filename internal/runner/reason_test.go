package runner_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/katacron/katacron/internal/runner"
	"github.com/katacron/katacron/proto"
)

// These tests hold the cases in which an occurrence could pass with neither a run nor a reason.

func reminder(issue string) []string {
	return []string{
		fmt.Sprintf(`"trigger":{"kind":"issue-deadline","issue_uid":%q,"lead_seconds":86400}`, issue), newest,
		`"action":{"kind":"notify","recipient":"ops","message":"Soon."}`, existing(issue),
	}
}

func TestADeadlineSetAfterAPauseOrAMoveIsOwedThoughItsLeadLiesBefore(t *testing.T) {
	s := newSite(t)
	issue := s.Issue("p", "Renew")
	paused, moved := s.job("paused", reminder(issue)...), s.job("moved", append(reminder(issue), each)...)
	paused.pause()
	paused.resume()
	moved.edit(reminder(issue)...)
	s.Advance(time.Second)
	s.date(issue, proto.KeyDeadlineOn, s.Now().Add(12*time.Hour))
	s.run()
	want(t, "outcomes", []any{s.ended(paused, 1)[0].Status, s.ended(moved, 1)[0].Status}, "[succeeded succeeded]")
}

func TestANotificationWaitsForAnothersLease(t *testing.T) {
	s := newSite(t)
	issue := s.Issue("p", "Renew")
	s.date(issue, proto.KeyDeadlineOn, s.Now().Add(12*time.Hour))
	s.Do("POST projects/p/issues/"+issue+"/lease", `{"actor":"holder"}`)
	j, w := s.job("j", reminder(issue)...), s.run()
	want(t, "why it waits", w.waits(j, proto.NotReady).Waiting.Detail, "its issue is leased to holder")
	s.Do("POST projects/p/issues/"+issue+"/lease", `{"actor":"holder","release":true}`)
	want(t, "outcome", s.ended(j, 1)[0].Status, proto.RunSucceeded)
}

func TestABacklogThatANewTriggerLeavesIsRecorded(t *testing.T) {
	eachPlacement(t, func(t *testing.T, s *site, placed string) {
		j, w := s.job("j", hourly, all, placed), s.run()
		w.advance(time.Hour)
		w.through(j, 1)
		w.stop()
		s.Advance(3 * time.Hour)
		j.edit(`"trigger":{"kind":"interval","interval_seconds":86400}`, all, placed)
		want(t, "skips", spans(j, w.start().through(j, 4)), "[MissedDeadline 2-4]")
		want(t, "runs", occurrences(s.runs(j)), j.hours(1))
	})
}

func TestWhatFallsWhileAProjectIsArchivedIsRecordedOnEachRunner(t *testing.T) {
	s := newSite(t)
	j, w := s.job("j", hourly, all, each), s.run()
	w.advance(time.Hour)
	w.through(j, 1)
	s.Do("POST projects/p/archive", `{}`)
	w.advance(150 * time.Minute)
	s.Do("POST projects/p/restore", `{}`)
	w.overview()
	want(t, "skips", spans(j, w.through(j, 3)), "[Suspended 2-3]")
}

func TestAnUnmappedOneShotFiresOnceItIsMapped(t *testing.T) {
	s := newSite(t)
	j, w := s.job("j", onceAt(s.Now()), newest, command("true")), s.run(func(c *runner.Config) { c.Checkouts = nil })
	w.waits(j, proto.Unmapped)
	w.cfg.Checkouts = map[string]string{"dir": w.dir}
	w.restart()
	want(t, "outcome", s.ended(j, 1)[0].Status, proto.RunSucceeded)
}

func TestTokensReportedBeforeACrashCount(t *testing.T) {
	s := newSite(t)
	j, w := s.job("j", prompt), s.worker("a")
	const script = `echo '{"input_tokens":500}' >"$KATA_USAGE_FILE"; ` + untilGo
	w.agent("default", runner.Agent{DailyTokenBudget: 100}, script).start()
	j.trigger("1")
	w.started(1)
	// The report is all that a second runner gets of the first.
	after := s.worker("b").agent("default", w.cfg.Agents["default"], "true")
	must(t, os.CopyFS(filepath.Join(after.cfg.StateDir, "usage"), os.DirFS(filepath.Join(w.cfg.StateDir, "usage"))))
	w.write("go", "")
	w.idle(j)
	w.stop()
	j.trigger("2")
	after.start().skipped(j, proto.BudgetExceeded)
}
