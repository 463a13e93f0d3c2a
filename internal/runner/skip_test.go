package runner_test

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/katacron/katacron/internal/runner"
	"github.com/katacron/katacron/proto"
)

func TestSkipSuspendedCoversAPauseAndIsNotCaughtUp(t *testing.T) {
	s := newSite(t)
	j, w := s.job("j", hourly, all), s.run()
	j.pause()
	w.advance(2 * time.Hour)
	paused := w.skipped(j, proto.Suspended)
	want(t, "skips while paused", spans(j, paused), "[Suspended 1-2]")
	want(t, "suspended, with no next fire", paused.Suspended && paused.NextFireTime.IsZero(), true)
	j.resume()
	w.advance(time.Hour)
	want(t, "skips", spans(j, w.through(j, 3)), "[Suspended 1-2]")
	want(t, "runs", occurrences(s.runs(j)), j.hours(3))
}

func TestSkipSuspendedByDefaultHoldsOnlyWhatNobodyReviewed(t *testing.T) {
	s := newSite(t)
	const reviewed = `"runner":{"reviewed":true}`
	unset := s.job("unset", hourly)
	yes, no := s.job("yes", hourly, reviewed), s.job("no", hourly, reviewed, `"enabled":false`)
	s.Advance(time.Hour)
	w := s.run(func(c *runner.Config) { c.HoldUnreviewed = true })
	want(t, "unset", spans(unset, w.through(unset, 1)), "[SuspendedByDefault 1-1]")
	want(t, "suspended", spans(no, w.skipped(no, proto.Suspended)), "[Suspended 1-1]")
	want(t, "reviewed", w.through(yes, 1).LastOutcome, proto.FireSucceeded)
	want(t, "calls", s.fn.header("X-Kata-Principal"), "[system:schedule:p/yes]")

	// What one runner holds is left to one that does not.
	s.worker("b").start()
	want(t, "its runner", s.ended(unset, 1)[0].ExecutorLabel, "b")
}

func TestSkipMissedDeadlineIsDecidedByGrace(t *testing.T) {
	s := newSite(t)
	plain, lenient := s.job("plain", hourly), s.job("lenient", hourly, `"grace_seconds":900`)
	s.Advance(3*time.Hour + 301*time.Second)
	w := s.run()
	status := w.through(plain, 3)
	want(t, "skips", spans(plain, status), "[MissedDeadline 1-3]")
	want(t, "next", status.NextFireTime.UTC(), plain.hour(4))
	want(t, "runs", len(s.runs(plain)), 0)
	want(t, "lenient skips", spans(lenient, w.through(lenient, 3)), "[MissedDeadline 1-2]")
	want(t, "lenient runs", occurrences(s.runs(lenient)), lenient.hours(3))
}

func TestSkipConcurrencyForbiddenWhileAFireIsInFlight(t *testing.T) {
	eachPlacement(t, func(t *testing.T, s *site, placed string) {
		j, w := s.job("j", hourly, patient, placed), s.run()
		release := s.fn.hold()
		w.advance(time.Hour)
		s.fn.called(1)
		w.advance(time.Hour)
		status := w.skipped(j, proto.ConcurrencyForbidden)
		want(t, "in flight", []string{status.InFlight.InvocationID.String()}, s.fn.header("X-Kata-Run-Uid"))
		release()
		w.idle(j)
		w.advance(time.Hour)
		want(t, "skips", spans(j, w.through(j, 3)), "[ConcurrencyForbidden 2-2]")
		want(t, "calls", s.fn.header("X-Kata-Occurrence"), j.hours(1, 3))
	})
}

func TestSkipDispatchCapReachedNeverQueuesAFunction(t *testing.T) {
	s := newSite(t)
	j, queued, w := s.job("j", hourly), s.job("queued", hourly, command("true")), s.run(oneSlot)
	release := w.occupy()
	w.advance(time.Hour)
	want(t, "skips", spans(j, w.skipped(j, proto.DispatchCapReached)), "[DispatchCapReached 1-1]")
	w.waits(queued, proto.DispatchCapReached)
	release()
	want(t, "skips of other work", spans(queued, w.through(queued, 1)), "[]")
	want(t, "its runs", occurrences(s.runs(queued)), queued.hours(1))
	want(t, "calls", s.fn.inputs(), "[]")
}

func TestWorkThatWaitsPastItsGraceIsSkippedForWhatHeldIt(t *testing.T) {
	s := newSite(t)
	j, w := s.job("j", hourly, command("true")), s.run(oneSlot)
	defer w.occupy()()
	w.advance(time.Hour)
	w.waits(j, proto.DispatchCapReached)
	w.advance(10 * time.Minute)
	want(t, "skips", spans(j, w.through(j, 1)), "[DispatchCapReached 1-1]")
}

func TestSkipDispatchStartFailedNamesNoPath(t *testing.T) {
	s := newSite(t)
	j, w := s.job("j", hourly, command("true")), s.run()
	for hour := 1; hour <= 3; hour++ {
		if hour == 2 {
			must(t, os.Mkdir(w.dir, 0o700))
		} else {
			must(t, os.Remove(w.dir))
		}
		w.advance(time.Hour)
		w.through(j, hour)
	}
	status := w.status(j)
	want(t, "skips on either side of a fire", spans(j, status), "[DispatchStartFailed 1-1 DispatchStartFailed 3-3]")
	const invalidSpec = "{SpecValid False DispatchStartFailed checkout dir is not a directory on this runner}"
	want(t, "spec", status.Conditions[0], invalidSpec)
	want(t, "the path is shown", strings.Contains(fmt.Sprint(status)+s.Get(j.path()+"/status").Body, w.dir), false)
}

// hoursAround returns active hours, in a zone, from and to so many hours after an instant.
func hoursAround(at time.Time, zone string, from, to time.Duration) *proto.ActiveHours {
	at = at.In(given(time.LoadLocation(zone)))
	return &proto.ActiveHours{
		Start:    at.Add(from * time.Hour).Format("15:04"),
		End:      at.Add(to * time.Hour).Format("15:04"),
		Timezone: zone,
	}
}

func TestSkipOutsideActiveHoursSparesAManualFire(t *testing.T) {
	s := newSite(t)
	active := func(from, to time.Duration) string {
		hours := hoursAround(s.Now(), "Asia/Kolkata", from, to)
		return fmt.Sprintf(`"runner":{"active_hours":%s}`, given(proto.Encode(hours)))
	}
	asleep, awake := s.job("asleep", hourly, active(3, 23)), s.job("awake", hourly, active(-18, 3))
	s.Advance(time.Hour)
	w := s.run()
	want(t, "skips", spans(asleep, w.through(asleep, 1)), "[OutsideActiveHours 1-1]")
	want(t, "within hours", w.through(awake, 1).LastOutcome, proto.FireSucceeded)
	want(t, "manual", w.fire(asleep, "1").Status, proto.RunSucceeded)
}

func TestSkipBudgetExceededLeavesAHintUntilTheNextDay(t *testing.T) {
	s := newSite(t)
	// Early in the day, so that the next hours are all in it.
	s.Advance(s.Now().Truncate(24 * time.Hour).Add(25 * time.Hour).Sub(s.Now()))
	j, w := s.job("j", hourly, prompt), s.worker("a")
	const script = `echo '{"input_tokens":70,"output_tokens":30}' >"$KATA_USAGE_FILE"`
	w.agent("default", runner.Agent{DailyTokenBudget: 100}, script).start()
	summary := w.fire(j, "1").Summary
	want(t, "tokens", []int64{summary.InputTokens, summary.OutputTokens}, "[70 30]")
	w.restart()
	for hour := 1; hour <= 2; hour++ {
		w.advance(time.Hour)
		w.through(j, hour)
	}
	want(t, "skips", spans(j, w.status(j)), "[BudgetExceeded 1-2]")
	want(t, "hints", given(w.Hints(t.Context(), struct{}{})).Hints, []runner.Hint{{
		Project: "p", Job: "j", JobUID: j.UID, Agent: "default", Prompt: "Look around.",
		First: j.hour(1), Last: j.hour(2), Count: 2,
	}})
	w.advance(24 * time.Hour)
	w.through(j, 26)
	want(t, "runs", occurrences(s.runs(j)), append(j.hours(26), "manual:1"))
	want(t, "hints after a fire", given(w.Hints(t.Context(), struct{}{})).Hints, "[]")
}

func TestSkipHubUnreachableIsShownAtOnceAndRecordedLater(t *testing.T) {
	hub := newSite(t)
	j, w := hub.job("j", hourly), hub.worker("a")
	network := w.network()
	w.start()
	network.drop("/claims")
	w.advance(time.Hour)
	w.waits(j, proto.HubUnreachable)
	w.advance(90 * time.Minute)
	status := w.skipped(j, proto.HubUnreachable)
	want(t, "skips while it is away", spans(j, status), "[HubUnreachable 1-2]")
	want(t, "partial", status.Partial, true)
	network.mend()
	want(t, "skips", spans(j, w.through(j, 2)), "[HubUnreachable 1-2]")
	hub.Get(j.path()+"/status").Want("fires.last_skip_reason", "HubUnreachable")
	want(t, "calls", hub.fn.inputs(), "[]")
}

func existing(issue string) string { return fmt.Sprintf(`"issue":{"kind":"existing","uid":%q}`, issue) }

func TestSkipNotReadyFollowsTheIssueButNotItsDeadline(t *testing.T) {
	s := newSite(t)
	closed, someday := s.Issue("p", "closed"), s.Issue("p", "someday")
	later, due := s.Issue("p", "later"), s.Issue("p", "due")
	s.Do("POST projects/p/issues/"+closed+"/actions/close", "")
	s.patch(someday, proto.KeySomeday, "true")
	s.date(later, proto.KeyScheduledOn, s.Now().Add(90*time.Minute))
	s.date(due, proto.KeyDeadlineOn, s.Now().Add(48*time.Hour))
	held := []*job{
		s.job("closed", hourly, existing(closed)),
		s.job("someday", hourly, existing(someday)),
		s.job("later", hourly, existing(later)),
	}
	ready := s.job("due", hourly, existing(due))
	s.Advance(time.Hour)
	w := s.run()
	for _, j := range held {
		want(t, j.Name, spans(j, w.through(j, 1)), "[NotReady 1-1]")
	}
	w.through(ready, 1)
	want(t, "the run's issue", s.ended(ready, 1)[0].IssueUID, due)

	s.Do("POST projects/p/issues/"+closed+"/actions/reopen", "")
	s.patch(someday, proto.KeySomeday, "null")
	w.advance(time.Hour)
	for _, j := range held {
		w.through(j, 2)
		want(t, j.Name, occurrences(s.runs(j)), j.hours(2))
	}
}

func TestSkipNotApprovedUntilThatVersionIsApproved(t *testing.T) {
	s := newSite(t)
	j, w := s.job("j", hourly), s.run(requireApproval)
	w.advance(time.Hour)
	want(t, "skips", spans(j, w.through(j, 1)), "[NotApproved 1-1]")
	w.approve(j)
	w.advance(time.Hour)
	w.through(j, 2)
	want(t, "runs", occurrences(s.runs(j)), j.hours(2))
}

func TestSkipUnmappedNamesWhatTheConfigLacks(t *testing.T) {
	s := newSite(t)
	jobs := map[string]*job{
		"function other": s.job("f", hourly, `"action":{"kind":"execute","function":{"name":"other"}}`),
		"checkout other": s.job("c", hourly, command("true"), `"checkout_key":"other"`),
		"secret other":   s.job("s", hourly, command("true"), `"secret_refs":{"X":"other"}`),
		"agent default":  s.job("a", hourly, prompt),
	}
	s.Advance(time.Hour)
	w := s.run()
	for lacks, j := range jobs {
		status := w.through(j, 1)
		want(t, lacks, spans(j, status), "[Unmapped 1-1]")
		want(t, lacks+" is named", strings.Contains(status.Skips[0].Detail, lacks), true)
		want(t, "spec", status.Conditions[0], runner.Condition{
			Type: "SpecValid", Status: "False", Reason: "Unmapped", Message: status.Skips[0].Detail,
		})
		s.Get(j.path()+"/status").Want("fires.skips.0.runner", "a")
	}
}

func TestFunctionsThatAreShortOfSlotsTakeTurns(t *testing.T) {
	s := newSite(t)
	jobs := []*job{s.job("a", hourly), s.job("b", hourly), s.job("c", hourly)}
	w := s.run(oneSlot)
	for hour := 1; hour <= 2*len(jobs); hour++ {
		release := s.fn.hold()
		w.advance(time.Hour)
		s.fn.called(hour)
		s.await("the other two are skipped", func() bool {
			skipped := 0
			for _, j := range jobs {
				for _, skip := range decode[[]proto.ListedSkip](s.Get(j.path()+"/skips"), "skips") {
					skipped += int(skip.Count)
				}
			}
			return skipped == 2*hour
		})
		release()
		for _, j := range jobs {
			w.idle(j)
		}
	}
	for _, j := range jobs {
		want(t, "the runs of "+j.Name, len(s.runs(j)), 2)
	}
}
