package runner_test

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/katacron/katacron/internal/runner"
	"github.com/katacron/katacron/internal/runner/clock"
	"github.com/katacron/katacron/proto"
	"github.com/katacron/katacron/proto/client"
)

func TestPerRunIssueIsDatedFromItsOccurrence(t *testing.T) {
	s := newSite(t)
	j := s.job("j", hourly, all, command(`echo "$KATA_ISSUE_UID" >>issues`),
		`"issue":{"kind":"per-run","title":"Review","body":"Read it.",`+
			`"scheduled_offset_seconds":-3600,"deadline_offset_seconds":28800}`)
	s.Advance(150 * time.Minute)
	w, told := s.run(), ""
	for i, run := range s.ended(j, 2) {
		issue := decode[proto.Issue](s.Get("projects/p/issues/"+run.IssueUID.String()), "issue")
		want(t, "text", issue.Title+" "+issue.Body, "Review Read it.")
		dates := fmt.Sprintf("[%s %s]", issue.Metadata[proto.KeyScheduledOn], issue.Metadata[proto.KeyDeadlineOn])
		want(t, "dates", dates, fmt.Sprintf("%q", j.hours(i, i+9)))
		told += issue.UID.String() + "\n"
	}
	want(t, "issues", len(s.issues("all")), 2)
	want(t, "what the command was told", w.read("issues"), told)
}

// A restored hub lacks the issue of a run in flight, and a spoke holds both that and the run.
func TestARunKeepsItsIssueThroughARestore(t *testing.T) {
	stories := []string{"the runner lives", "the runner crashes", "the spoke is lost", "the hub's clock jumps"}
	for _, story := range stories {
		t.Run(story, func(t *testing.T) {
			hub := newSite(t)
			j := hub.job("j", allow, command(untilGo), `"issue":{"kind":"per-run","title":"Run"}`)
			spoke := hub.spoke("edge", proto.GrantPull)
			backup := hub.Get("export").Body
			w := hub.worker("a")
			network := w.network()
			w.start()
			j.trigger("1")
			w.started(1)
			spoke.await("the spoke has the run", func() bool { return len(spoke.runs(j)) == 1 })
			issue := spoke.runs(j)[0].IssueUID
			spoke.Stop()
			hub.Stop()
			state := filepath.Join(w.cfg.StateDir, runnerDB)
			inFlight := given(os.ReadFile(state))
			w.write("go", "")
			w.stop()
			if story == "the runner crashes" {
				must(t, os.WriteFile(state, inFlight, 0o600))
			}

			hub.restore(backup)
			shared := &hastenedClock{Clock: clock.Real{}}
			hub.Config.Now = func() time.Time { return hub.Now().Add(time.Duration(shared.passed.Load())) }
			w.clock = shared
			hub.start()
			w.start()
			hub.await("the runner has tried", func() bool {
				status := w.overview()
				return status.Buffered == 0 || status.BufferError != ""
			})
			counts := []int{len(hub.runs(j)), len(hub.issues("all"))}
			want(t, "runs and issues before the spoke is back", counts, "[0 0]")
			if story == "the spoke is lost" {
				issue = proto.UID{}
				shared.passed.Add(int64(11 * time.Minute))
			} else {
				if story == "the hub's clock jumps" {
					w.advance(time.Hour)
					var reports atomic.Int64
					network.set(func(request string, forward func()) bool {
						forward()
						if strings.HasPrefix(request, "PUT ") {
							reports.Add(1)
						}
						return true
					})
					hub.await("the runner has tried twice more", func() bool { return reports.Load() >= 2 })
				}
				spoke.start()
				spoke.sync()
			}
			w.idle(j)
			run := hub.runs(j)[0]
			want(t, "the run's issue", run.IssueUID, issue)
			want(t, "the run goes on", run.Status == proto.RunRunning, false)
			want(t, "the quarantine", given(hub.project().Quarantine(t.Context(), client.PageOptions{})).Events, "[]")
		})
	}
}

// The hub gives up a run that it has never seen, and so knows no issue of it.
func TestARestoredHubTakesBackItsUnknownAfterTheRunHasComeWithItsIssue(t *testing.T) {
	hub := newSite(t)
	j, spoke := hub.job("j", allow, `"issue":{"kind":"per-run","title":"Run"}`), hub.spoke("edge", proto.GrantPull)
	backup := hub.Get("export").Body
	w, network := hub.runBehindNetwork(func(c *runner.Config) { c.LockSeconds = 3600 })
	network.drop("/issues")
	j.trigger("1")
	hub.await("the run is buffered", func() bool { return w.overview().BufferError != "" })
	w.stop()
	hub.Advance(2 * time.Hour)
	spoke.await("the spoke has the unknown run", func() bool { return len(spoke.runs(j)) == 1 })
	spoke.Stop()
	hub.Stop()
	hub.restore(backup)
	hub.Config.RecoveryWait = time.Millisecond
	hub.start()
	network.mend()
	w.start()
	issue := hub.ended(j, 1)[0].IssueUID
	spoke.start()
	spoke.sync()
	for _, s := range []*site{hub, spoke} {
		run := s.runs(j)[0]
		want(t, "the run", []any{run.Status, run.IssueUID, issue.IsZero()}, []any{proto.RunSucceeded, issue, false})
		want(t, "in quarantine", len(given(s.project().Quarantine(t.Context(), client.PageOptions{})).Events), 0)
	}
}

// awaitOpenIssues waits for the hub's alerts, which follow a run's report.
func (s *site) awaitOpenIssues(count int) {
	s.t.Helper()
	s.await(fmt.Sprint(count, " issues are open"), func() bool { return len(s.issues("open")) == count })
}

func TestOnFailureIssueIsOpenedOnceClosedAndReopened(t *testing.T) {
	eachPlacement(t, func(t *testing.T, s *site, placed string) {
		j, w := s.job("j", placed), s.run()
		for i, step := range []struct{ status, open, all int }{
			{200, 0, 0}, {500, 1, 1}, {500, 1, 1}, {200, 0, 1}, {500, 1, 1}, {200, 0, 1},
		} {
			s.fn.answer(step.status, `{}`)
			w.fire(j, fmt.Sprint(i))
			s.awaitOpenIssues(step.open)
			want(t, fmt.Sprint("all issues after run ", i), len(s.issues("all")), step.all)
		}
	})
}

func TestOnFailureIssuesFromBeforeAndAfterARestoreBothClose(t *testing.T) {
	hub := newSite(t)
	j, spoke := hub.job("j"), hub.spoke("edge", proto.GrantPull)
	backup, w := hub.Get("export").Body, hub.run()
	hub.fn.answer(http.StatusInternalServerError, `{}`)
	w.fire(j, "1")
	hub.awaitOpenIssues(1)
	spoke.sync()
	spoke.Stop()
	w.stop()
	hub.Stop()
	hub.restore(backup)
	hub.Advance(time.Minute) // past the restore's fence
	hub.Config.RecoveryWait = time.Millisecond
	hub.start()
	w.start().fire(j, "2")
	hub.awaitOpenIssues(1)
	spoke.start()
	spoke.sync()
	// The spoke hands the first issue back, and one of the two is closed.
	hub.await("both issues are there", func() bool { return len(hub.issues("all")) == 2 })
	hub.awaitOpenIssues(1)
	hub.fn.answer(http.StatusOK, `{}`)
	w.fire(j, "3")
	hub.awaitOpenIssues(0)
}

func TestOnFailureIssueListsTheRunnersOfEach(t *testing.T) {
	s := newSite(t)
	j, a, b := s.job("j", each, command("test -e well")), s.run(), s.worker("b").start()
	leavesOpen := func(id, title string) {
		a.fire(j, id)
		b.fire(j, id)
		s.await("the one open issue is "+title, func() bool {
			open := s.issues("open")
			return len(open) == 1 && open[0].Title == title
		})
	}
	leavesOpen("1", "j is failing on 2 machines")
	a.write("well", "")
	leavesOpen("2", "j is failing on b")
}

func TestOnFailureIssueThatWasDeletedIsMadeAnew(t *testing.T) {
	s := newSite(t)
	j, w := s.job("j"), s.run()
	s.fn.answer(http.StatusInternalServerError, "")
	w.fire(j, "1")
	s.awaitOpenIssues(1)
	given(s.project().DeleteIssue(t.Context(), s.issues("open")[0].UID.String(), proto.TransitionRequest{}))
	s.Advance(time.Second)
	w.advance(time.Second)
	w.fire(j, "2")
	s.awaitOpenIssues(1)
}
