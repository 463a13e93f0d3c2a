package runner_test

import (
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/katacron/katacron/internal/daemon/daemontest"
	"github.com/katacron/katacron/internal/runner"
	"github.com/katacron/katacron/proto"
)

// eachPlacement runs a test against the hub's ledger, and against the runner's own.
func eachPlacement(t *testing.T, test func(t *testing.T, s *site, placed string)) {
	t.Parallel()
	t.Run("one", func(t *testing.T) { test(t, newSite(t), `"runner":{"placement":"one"}`) })
	t.Run("each", func(t *testing.T) { test(t, newSite(t), each) })
}

func TestCatchupDecidesWhatDowntimeOwes(t *testing.T) {
	eachPlacement(t, func(t *testing.T, s *site, placed string) {
		none, last := s.job("skip", hourly, placed), s.job("latest", hourly, newest, placed)
		every := s.job("all", hourly, all, placed, command(`echo "$KATA_OCCURRENCE" >>order`))
		w := s.run()
		w.stop()
		s.Advance(3*time.Hour + 30*time.Minute)
		w.start()
		want(t, "skip", spans(none, w.through(none, 3)), "[MissedDeadline 1-3]")
		want(t, "latest", spans(last, w.through(last, 3)), "[MissedDeadline 1-2]")
		want(t, "all", spans(every, w.through(every, 3)), "[]")
		want(t, "calls", s.fn.header("X-Kata-Occurrence"), last.hours(3))
		want(t, "the order of a backlog", strings.Fields(w.read("order")), every.hours(1, 2, 3))

		w.restart()
		w.advance(30 * time.Minute)
		w.through(every, 4)
		want(t, "after a restart", strings.Fields(w.read("order")), every.hours(1, 2, 3, 4))
	})
}

func TestAllowLetsFiresOverlap(t *testing.T) {
	s := newSite(t)
	j := s.job("j", hourly, all, allow, command(untilGo))
	s.Advance(3 * time.Hour)
	w := s.run()
	w.started(3)
	want(t, "in flight", w.status(j).InFlightCount, 3)
	w.write("go", "")
	want(t, "runs", occurrences(s.ended(j, 3)), j.hours(1, 2, 3))
}

func TestJobsThatShareOneSlotAllGetTheirTurn(t *testing.T) {
	s := newSite(t)
	var jobs []*job
	for i := range 6 {
		overlap := []string{allow, `"overlap":"forbid"`}[i%2]
		jobs = append(jobs, s.job(fmt.Sprint("j", i), hourly, all, overlap, command("mkdir busy && rmdir busy")))
	}
	s.Advance(3 * time.Hour)
	s.run(oneSlot)
	for _, j := range jobs {
		for _, run := range s.ended(j, 3) {
			want(t, j.Name, run.Status, proto.RunSucceeded)
		}
	}
}

func TestATimerFiresAJobThatNobodyAsksAbout(t *testing.T) {
	s := newSite(t)
	s.run()
	j := s.job("j", `"trigger":{"kind":"interval","interval_seconds":1}`, all)
	s.fn.called(1)
	first := j.hour(0).Add(time.Second).Format(time.RFC3339)
	want(t, "the first occurrence", s.fn.header("X-Kata-Occurrence")[0], first)
}

func TestJitterDelaysAFireWithoutMakingItLate(t *testing.T) {
	s := newSite(t)
	j := s.job("j", `"trigger":{"kind":"interval","interval_seconds":172800}`, `"runner":{"jitter_seconds":86400}`)
	w := s.run()
	next := w.status(j).NextFireTime
	want(t, "within the jitter", !next.Before(j.hour(48)) && !next.After(j.hour(72)), true)
	w.restart()
	want(t, "after a restart", w.status(j).NextFireTime, next)
	w.advance(next.Sub(s.Now()) + time.Minute)
	want(t, "skips", spans(j, w.through(j, 48)), "[]")
	want(t, "runs", occurrences(s.runs(j)), j.hours(48))
}

func TestCronFiresInItsOwnZone(t *testing.T) {
	s := newSite(t)
	s.Advance(s.Now().Truncate(24 * time.Hour).Add(24 * time.Hour).Sub(s.Now()))
	due := s.Now().Truncate(time.Hour).Add(3*time.Hour + 30*time.Minute).UTC()
	j, w := s.job("j", `"trigger":{"kind":"cron","cron":"0 9 * * *","timezone":"Asia/Kolkata"}`), s.run()
	want(t, "next", w.status(j).NextFireTime.UTC(), due)
	w.advance(211 * time.Minute)
	want(t, "occurrence", s.ended(j, 1)[0].OccurrenceKey, due.Format(time.RFC3339))
}

func TestOnceFiresOnceAcrossRestarts(t *testing.T) {
	eachPlacement(t, func(t *testing.T, s *site, placed string) {
		at := s.Now().Add(time.Hour).Truncate(time.Second).UTC()
		j, late, w := s.job("j", onceAt(at), newest, placed), s.job("late", onceAt(at), placed), s.run()
		want(t, "next", w.status(j).NextFireTime, at)
		w.stop()
		s.Advance(2 * time.Hour)
		w.start()
		s.ended(j, 1)
		w.skipped(late, proto.MissedDeadline)
		w.restart()
		w.fire(j, "after")
		want(t, "calls", s.fn.header("X-Kata-Occurrence"), []string{"once:" + at.Format(time.RFC3339), "manual:after"})
		want(t, "next, when it is done", w.status(j).NextFireTime.IsZero(), true)
	})
}

func onDate(kind, issue string, lead int) string {
	return fmt.Sprintf(`"trigger":{"kind":"issue-%s","issue_uid":%q,"lead_seconds":%d}`, kind, issue, lead)
}

func TestIssueScheduledFollowsADateThatMoves(t *testing.T) {
	s := newSite(t)
	issue := s.Issue("p", "planned")
	j, w := s.job("j", onDate("scheduled", issue, 0), existing(issue), newest), s.run()
	want(t, "next, without a date", w.status(j).NextFireTime.IsZero(), true)
	s.date(issue, proto.KeyScheduledOn, j.hour(1))
	s.date(issue, proto.KeyScheduledOn, j.hour(3))
	w.advance(2 * time.Hour)
	want(t, "next", w.status(j).NextFireTime, j.hour(3))
	w.advance(2 * time.Hour)
	s.ended(j, 1)
	w.idle(j)
	// Only the event tells the runner of this one.
	s.date(issue, proto.KeyScheduledOn, j.hour(4))
	keys := []string{"issue-scheduled:" + j.hours(3)[0], "issue-scheduled:" + j.hours(4)[0]}
	want(t, "runs", occurrences(s.ended(j, 2)), keys)
}

func TestADatedJobWaitsForItsIssueToBeReady(t *testing.T) {
	s := newSite(t)
	issue := s.Issue("p", "put off")
	s.patch(issue, proto.KeySomeday, "true")
	j, w := s.job("j", onceAt(s.Now()), existing(issue), newest), s.run()
	w.waits(j, proto.NotReady)
	s.patch(issue, proto.KeySomeday, "null")
	s.ended(j, 1)
}

func notify(recipient string) string {
	return fmt.Sprintf(`"action":{"kind":"notify","recipient":%q,"message":"Look."}`, recipient)
}

func TestIssueDeadlineNotifiesAheadByItsLead(t *testing.T) {
	s := newSite(t)
	issue, at := s.Issue("p", "due"), s.Now().Add(3*time.Hour).Truncate(time.Second).UTC()
	given(s.project().Assign(t.Context(), issue, proto.AssignRequest{Owner: "worker"}))
	s.date(issue, proto.KeyDeadlineOn, at)
	s.patch(issue, proto.KeySomeday, "true")
	j, w := s.job("j", onDate("deadline", issue, 7200), existing(issue), notify(proto.OwnerOrAuthor)), s.run()
	want(t, "next", w.status(j).NextFireTime, at.Add(-2*time.Hour))
	w.advance(time.Hour)
	want(t, "summary", s.ended(j, 1)[0].Summary.Message, "notified worker")
}

func TestANotifyJobFillsItsRecipientsSlotAndNeedsNoSlot(t *testing.T) {
	s := newSite(t)
	issue := s.Issue("p", "watched")
	j, w := s.job("j", hourly, existing(issue), notify("worker/adapter")), s.run(oneSlot)
	defer w.occupy()()
	w.advance(time.Hour)
	s.ended(j, 1)
	slot := s.Get("projects/p/issues/" + issue)
	metadata := decode[proto.Metadata](slot, "issue.metadata")
	want(t, "the slot", strings.Contains(string(metadata[proto.SlotKey("worker/adapter")]), "Look."), true)
}

func TestNoRunnerTakesANativeAnExternalOrASweptJob(t *testing.T) {
	s := newSite(t)
	issue := s.Issue("p", "parent")
	s.job("taken", onDate("deadline", issue, 0), existing(issue), notify("worker"))
	for _, j := range []*job{
		{decode[proto.Job](s.Job("p", daemontest.NativeJob(issue)), "job"), s},
		s.job("external", hourly, `"runner":{"placement":"external"}`),
		s.job("swept", onDate("deadline", issue, 0), existing(issue), notify(proto.OwnerOrAuthor)),
	} {
		s.Try("POST "+j.path()+"/trigger", `{}`).Refused(400, "validation", "no runner takes")
	}
	want(t, "jobs", s.run().taken(), "[taken]")
}

func TestARunnerTakesOnlyTheJobsThatItsConfigNames(t *testing.T) {
	s := newSite(t)
	s.job("nightly/db")
	s.job("other")
	gone := s.job("nightly/old")
	w := s.run(func(c *runner.Config) { c.Jobs = []string{"nightly*"} })
	gone.delete()
	want(t, "jobs", w.taken(), "[nightly/db]")
}

func TestAnEditedScheduleOwesNothingEarlier(t *testing.T) {
	s := newSite(t)
	j, reworded := s.job("j", all), s.job("reworded", hourly, all)
	s.Advance(150 * time.Minute)
	j.edit(hourly, all)
	reworded.edit(hourly, all, patient)
	s.Advance(time.Hour)
	w := s.run()
	want(t, "skips", spans(j, w.through(j, 3)), "[]")
	want(t, "runs", occurrences(s.runs(j)), j.hours(3))
	want(t, "runs after another edit", occurrences(s.ended(reworded, 3)), reworded.hours(1, 2, 3))
}

func TestADefinitionIsRefreshedBeforeNewWork(t *testing.T) {
	eachPlacement(t, func(t *testing.T, s *site, placed string) {
		j, w := s.job("j", placed, newest, onceAt(s.Now().Add(time.Hour)), command("echo old >>ran")), s.worker("a")
		network := w.network()
		w.start().fire(s.job("other"), "1") // so the runner follows the events by now
		// The runner learns the time from an answer that was made before the edit, and then nothing.
		s.Advance(time.Hour)
		var edited atomic.Bool
		network.set(func(request string, forward func()) bool {
			roster := strings.Contains(request, "/roster")
			if roster && edited.Swap(true) {
				return false
			}
			forward()
			if roster {
				j.edit(placed, newest, onceAt(j.Definition.Trigger.At), command("echo new >>ran"))
			}
			return true
		})
		w.s.await("the runner cannot refresh", func() bool {
			waiting := w.overview().Jobs[0].Waiting
			return waiting != nil && waiting.Reason == proto.HubUnreachable
		})
		network.mend()
		w.s.await("it has run", func() bool { return w.read("ran") != "" })
		want(t, "what ran", w.read("ran"), "new\n")
	})
}

func TestASlowRosterDoesNotUndoANewerOne(t *testing.T) {
	s := newSite(t)
	w := s.worker("a")
	network := w.network()
	w.start()
	first := s.job("first")
	first.trigger("1")
	s.fn.called(1) // so the runner follows the events by now

	read, proceed := make(chan struct{}), make(chan struct{})
	network.set(func(request string, forward func()) bool {
		forward()
		if strings.Contains(request, "/roster") && !strings.Contains(request, "job_uid") {
			network.mend()
			close(read)
			<-proceed
		}
		return true
	})
	taken := make(chan []string)
	go func() { taken <- w.taken() }()
	<-read
	s.job("second").trigger("1")
	s.fn.called(2)
	close(proceed)
	want(t, "jobs", <-taken, "[first second]")
}

func TestATriggerDoesNotWaitForOneReadingOfEachEarlierEdit(t *testing.T) {
	s := newSite(t)
	edited, other, w := s.job("edited"), s.job("other"), s.worker("a")
	network := w.network()
	w.start().fire(other, "1") // so the runner follows the events by now

	var readings atomic.Int64
	uid, allEdited := edited.UID.String(), make(chan struct{})
	network.set(func(request string, forward func()) bool {
		if strings.Contains(request, "/roster") && strings.Contains(request, uid) {
			readings.Add(1)
			<-allEdited
		}
		forward()
		return true
	})
	for i := range 20 {
		edited.edit(command(fmt.Sprintf("echo %d >>ran", i)))
	}
	close(allEdited)
	w.fire(other, "2")
	want(t, "readings of the edited job", readings.Load(), 1)

	edited.edit(command("echo last >>ran"))
	w.fire(other, "3")
	want(t, "readings after one more edit", readings.Load(), 2)
	w.fire(edited, "1")
	want(t, "what ran", w.read("ran"), "last\n")
}
