package runner_test

import (
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/katacron/katacron/internal/runner"
	"github.com/katacron/katacron/proto"
)

func requireApproval(c *runner.Config) { c.RequireApproval = true }

func (w *worker) show(j *job) runner.Approval {
	return given(w.Approve(w.s.t.Context(), runner.ApproveRequest{Job: j.Name}))
}

func (w *worker) approve(j *job) {
	given(w.Approve(w.s.t.Context(), runner.ApproveRequest{Job: j.Name, Fingerprint: w.show(j).Fingerprint}))
}

func TestApprovalIsOfTheVersionThatWasShown(t *testing.T) {
	s := newSite(t)
	j, w := s.job("j", command("echo 1")), s.run(requireApproval)
	w.approve(j)
	j.pause()
	j.resume()
	w.restart()
	w.fire(j, "1")

	j.edit(command("echo 2"))
	j.trigger("2")
	w.waits(j, proto.NotApproved)
	shown := w.show(j)
	want(t, "the diff", shown.Changes, `[{definition.action.command "echo 1" "echo 2"}]`)
	j.edit(command("echo 3"))
	_, err := w.Approve(t.Context(), runner.ApproveRequest{Job: "j", Fingerprint: shown.Fingerprint})
	want(t, "it is refused", err != nil && proto.AsError(err).Code == proto.CodeConflict, true)
	want(t, "runs", len(s.runs(j)), 1)
	w.approve(j)
	want(t, "the version that ran", s.ended(j, 2)[1].DefinitionEventUID, j.DefinitionEventUID)
}

func TestApproveAndRunningAgreeOnVersionsWhoseLeavesLookAlike(t *testing.T) {
	s := newSite(t)
	j, w := s.job("j", `"options":{"a":{"b":1}}`), s.run(requireApproval)
	w.approve(j)
	want(t, "the first version is approved", w.show(j).Approved, true)
	j.edit(`"options":{"a.b":1}`)
	j.trigger("1")
	w.waits(j, proto.NotApproved)
	want(t, "the second version is approved", w.show(j).Approved, false)
}

func TestCheckSaysWhatWouldHappenAndDoesNothing(t *testing.T) {
	s := newSite(t)
	at := s.Now().Add(48 * time.Hour).Truncate(24 * time.Hour).Add(9 * time.Hour).UTC()
	const nine = `"trigger":{"kind":"cron","cron":"0 9 * * *"}`
	fires := s.job("a", nine)
	s.job("b", nine, `"enabled":false`)
	s.job("c", nine, `"runner":{"active_hours":{"start":"22:00","end":"06:00"}}`)
	s.job("d", nine, prompt)
	s.job("e", `"trigger":{"kind":"cron","cron":"1 9 * * *"}`)
	s.job("f", onceAt(at.Add(59*time.Second)))
	s.job("g")
	w := s.run()
	var got []string
	for _, d := range given(w.Check(t.Context(), runner.CheckRequest{At: at.Add(30 * time.Second)})).Jobs {
		got = append(got, d.Name+"="+d.Decision+string(d.Reason))
	}
	want(t, "decisions", got,
		"[a=fire b=skipSuspended c=skipOutsideActiveHours d=skipUnmapped e=not_due f=fire g=not_due]")
	want(t, "it has used up the occurrence", w.status(fires).LastScheduleTime.Before(at), true)
}

func TestStatusFollowsOutcomes(t *testing.T) {
	eachPlacement(t, func(t *testing.T, s *site, placed string) {
		j, w := s.job("j", hourly, placed), s.run()
		status := w.status(j)
		want(t, "conditions", status.Conditions, "[{SpecValid True  } {Ready Unknown NeverFired }]")
		columns := []any{status.Action, status.Schedule, status.VirtualUserID, status.ObservedGeneration}
		want(t, "columns", columns, "[fn every 1h0m0s system:schedule:p/j 1]")
		want(t, "next", status.NextFireTime.UTC(), j.hour(1))

		s.fn.answer(http.StatusInternalServerError, "")
		w.fire(j, "1")
		run := w.fire(j, "2")
		status = w.status(j)
		want(t, "failing", []any{status.LastOutcome, status.ConsecutiveFailures}, "[Failed 2]")
		want(t, "the last run", []any{status.LastInvocationID, status.LastManualTrigger}, []any{run.UID, "2"})
		unset := []bool{status.LastFireTime.IsZero(), status.LastSuccessTime.IsZero(), status.LastScheduleTime.IsZero()}
		want(t, "times", unset, "[false true true]")
		want(t, "ready", status.Conditions[1], "{Ready False Failed }")

		s.fn.answer(http.StatusOK, "{}")
		j.edit(hourly, placed, patient)
		w.fire(j, "3")
		status = w.status(j)
		want(t, "recovered", []any{status.LastOutcome, status.ConsecutiveFailures}, "[Succeeded 0]")
		want(t, "no success is known", status.LastSuccessTime.IsZero(), false)
		want(t, "generation", status.ObservedGeneration, 2)
		want(t, "ready", status.Conditions[1], "{Ready True  }")
		want(t, "principals", s.fn.header("X-Kata-Principal"), slices.Repeat([]string{"system:schedule:p/j"}, 3))
	})
}

func withMetrics(c *runner.Config) { c.MetricsListen = "127.0.0.1:0" }

// metrics returns the samples of a job by their names, with any outcome after a slash.
func (w *worker) metrics(j *job) map[string]string {
	remote, _ := runner.Running(w.cfg.StateDir)
	scraper := w.s.As("")
	scraper.URL = strings.TrimSuffix(remote.MetricsURL, "/metrics")
	samples := map[string]string{}
	tidy := strings.NewReplacer("kata_runner_", "", `{namespace="p",`, "", `outcome="`, "/", `",`, "")
	for line := range strings.Lines(scraper.Get("/metrics").Body) {
		if name, value, ok := strings.Cut(line, `schedule="`+j.Name+`"} `); ok {
			samples[tidy.Replace(name)] = strings.TrimSpace(value)
		}
	}
	return samples
}

func TestMetricsCountOutcomesAndAgeFromTheLastSuccess(t *testing.T) {
	s := newSite(t)
	j, w := s.job("j", `"timeout_seconds":1`), s.run(withMetrics)
	s.fn.hold()
	run := w.fire(j, "1")
	want(t, "a timeout", []any{run.Status, reason(run), w.status(j).LastOutcome}, "[failed reason: timed_out TimedOut]")
	want(t, "age before a success", w.metrics(j)["seconds_since_last_success"], "")
	j.edit()
	w.fire(j, "2")
	s.fn.answer(http.StatusBadGateway, "")
	w.fire(j, "3")
	w.advance(time.Hour)
	m := w.metrics(j)
	counts := []string{m["fires_total/TimedOut"], m["fires_total/Succeeded"], m["fires_total/Failed"]}
	want(t, "counts", counts, "[1 1 1]")
	want(t, "durations", m["fire_duration_seconds_count"], "3")
	want(t, "age", given(time.ParseDuration(m["seconds_since_last_success"]+"s")).Round(time.Hour), time.Hour)
}
