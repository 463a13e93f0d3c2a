package alert_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/katacron/katacron/internal/daemon/daemontest"
)

func TestOneSilentSpokeAmongSeveral(t *testing.T) {
	h := newHub(t)
	job := h.job("backup", hourly, external, watched)
	spokes := []node{h.spoke("edge-1"), h.spoke("edge-2"), h.spoke("edge-3")}
	report := func(reporting ...node) {
		for _, spoke := range reporting {
			spoke.report(job, "succeeded")
			spoke.sync()
		}
	}
	round := func(reporting ...node) {
		h.pass(time.Hour)
		report(reporting...)
	}
	round(spokes...)
	round(spokes[:2]...)
	h.pass(4 * time.Minute)
	h.alerts()
	h.pass(2 * time.Minute)
	h.alerts("backup did not run on edge-3")
	h.says(job, "has synced since, so no run is waiting there")
	h.Get("projects/p/inbox?for=ops").Want("requests.0.message", "backup did not run on edge-3")
	h.pass(54 * time.Minute)
	report(spokes[:2]...)
	h.alerts("backup did not run on edge-3")
	round(spokes...)
	h.alerts()
	h.posted("backup did not run on edge-3", over("backup did not run on edge-3"))
	h.Get("projects/p/inbox?for=ops").Want("requests.0.message", "last")
}

func TestAnOfflineSpokeIsToldFromAJobThatDidNotRun(t *testing.T) {
	h := newHub(t)
	job, spoke := h.job("backup", hourly, external, watched), h.spoke("edge")
	spoke.report(job, "succeeded")
	spoke.sync()
	h.disconnect(0)
	h.pass(time.Hour)
	spoke.report(job, "succeeded")
	h.pass(10 * time.Minute)
	const offline = "edge is offline"
	h.alerts(offline)
	h.says(job, `"cause":"offline"`)
	spoke.Do("POST projects/p/federation/enable", `{}`)
	spoke.sync()
	h.alerts()
	h.posted(offline, over(offline))
}

func TestASpokeThatReturnsWithNothingIsLateAndStaysSo(t *testing.T) {
	h := newHub(t)
	job, spoke := h.job("backup", hourly, external, watched), h.spoke("edge")
	spoke.report(job, "succeeded")
	spoke.sync()
	const offline, late = "edge is offline", "backup did not run on edge"
	away := func(alerts ...string) {
		h.disconnect(0)
		h.pass(70 * time.Minute)
		h.alerts(alerts...)
		spoke.Do("POST projects/p/federation/enable", `{}`)
		spoke.sync()
		h.settle()
		h.pass(time.Minute)
		h.alerts(late)
	}
	away(offline)
	h.posted(offline, over(offline), late)
	// The job's alert turns offline with its spoke, and is not sent again for that.
	away("backup has not reported on edge, and its spoke is offline", offline)
	h.posted(offline, over(offline), late, offline, over(offline))
}

func TestARunThatNeverEndsHidesNoLaterFailure(t *testing.T) {
	h := newHub(t)
	job := h.job("report", manual, watched, `"timeout_seconds":60`)
	h.report(job, "running")
	h.pass(time.Hour)
	h.alerts("report is stuck")
	h.Do("POST projects/p/issues/"+h.Get(path(job)+"/status").Text("watches.0.issue_uid")+"/actions/close", `{}`)
	h.report(job, "failed")
	h.alerts("report is failing")
	h.posted("report is stuck", over("report is stuck"), "report is failing")
}

func TestFailuresInARow(t *testing.T) {
	h := newHub(t)
	job := h.job("sync", manual, `"monitor":{"failures":3,"notify":"ops"}`)
	report := func(statuses ...string) {
		for _, status := range statuses {
			h.pass(time.Minute)
			h.report(job, status)
		}
	}
	report("failed", "failed", "succeeded", "failed", "failed")
	// Evidence that comes late takes its place by its start.
	h.reportAt(job, "failed", h.Now().Add(-time.Hour))
	h.alerts()
	report("failed")
	h.alerts("sync is failing")
	report("failed", "failed")
	h.reportAt(job, "succeeded", h.Now().Add(-time.Hour))
	h.alerts("sync is failing")
	h.says(job, "The last 5 runs failed")
	report("succeeded")
	h.alerts()
	report("failed", "failed", "failed")
	h.alerts("sync is failing")
	if all := slices.DeleteFunc(h.titles("all"), isCanary); len(all) != 1 {
		t.Errorf("a relapse made another issue: %q", all)
	}
	h.posted("sync is failing", over("sync is failing"), "sync is failing")
}

func TestAStuckRun(t *testing.T) {
	h := newHub(t)
	job := h.job("report", manual, watched, `"timeout_seconds":600`)
	run := h.report(job, "running")
	evidence := h.Get("projects/p/cron/runs/" + run.uid).Body
	h.pass(9 * time.Minute)
	h.alerts()
	h.pass(2 * time.Minute)
	h.alerts("report is stuck")
	h.says(job, run.uid)
	if now := h.Get("projects/p/cron/runs/" + run.uid).Body; now != evidence {
		t.Errorf("the monitor changed the evidence from %s to %s", evidence, now)
	}
	run.becomes("succeeded")
	h.alerts()
	h.posted("report is stuck", over("report is stuck"))
}

func TestALongRunThatForbidsOverlapIsNotLate(t *testing.T) {
	h := newHub(t)
	job := h.job("slow", hourly, external, watched, `"overlap":"forbid"`, `"timeout_seconds":86400`)
	run := h.report(job, "running")
	h.pass(3*time.Hour + 10*time.Minute)
	h.alerts()
	run.becomes("succeeded")
	h.alerts()
}

func TestTheHubsDowntimeRaisesOneAlertForAll(t *testing.T) {
	h := newHub(t)
	var jobs []daemontest.Reply
	for i := range 60 {
		jobs = append(jobs, h.job(fmt.Sprint("job-", i), hourly, external, watched))
		h.report(jobs[i], "succeeded")
	}
	h.Stop()
	h.pass(5*time.Hour + 10*time.Minute)
	h.Start()
	h.settle()
	h.pass(time.Minute)
	h.alerts()
	for _, job := range jobs[:30] {
		h.report(job, "succeeded")
	}
	h.pass(5 * time.Minute)
	const summary = "30 jobs due before the daemon's start did not run"
	h.alerts(summary)
	// All but one come back, and that one gets its own alert with its next miss.
	h.pass(45 * time.Minute)
	for _, job := range jobs[:59] {
		h.report(job, "succeeded")
	}
	h.pass(5 * time.Minute)
	late := "job-59 did not run on " + h.Get(path(jobs[59])+"/status").Text("watches.0.actor")
	h.alerts(late)
	if told := h.told(); len(told) != 3 || told[0] != summary || told[2] != late && told[1] != late {
		t.Errorf("the webhook got %q, want the summary, its recovery and %q", told, late)
	}
}

func TestARestartRepeatsNoAlert(t *testing.T) {
	h := newHub(t)
	late := h.job("a", hourly, watched)
	failing := h.job("b", manual, watched)
	stuck := h.job("c", manual, watched, `"timeout_seconds":60`)
	h.report(failing, "failed")
	h.alerts("b is failing")
	h.report(stuck, "running")
	h.pass(10 * time.Minute)
	h.alerts("b is failing", "c is stuck")
	h.pass(time.Hour)
	standing := []string{"a did not run", "b is failing", "c is stuck"}
	h.alerts(standing...)
	h.says(late, "No runner claimed it")
	h.Stop()
	h.Start()
	h.alerts(standing...)
	h.pass(10 * time.Minute)
	h.alerts(standing...)
	h.posted("b is failing", "c is stuck", "a did not run")
}

func TestWhatEndsAnAlertWithoutARun(t *testing.T) {
	h := newHub(t)
	paused, deleted, edited := h.job("a", hourly, watched), h.job("b", hourly, watched), h.job("c", hourly, watched)
	h.pass(70 * time.Minute)
	h.alerts("a did not run", "b did not run", "c did not run")
	h.Do("POST "+path(paused)+"/pause", `{}`)
	h.Do("DELETE "+path(deleted), `{"expected_event_uid":%q}`, deleted.Text("job.definition_event_uid"))
	h.Do("PUT "+path(edited), `{"name":"c","definition":%s,"expected_event_uid":%q}`,
		daemontest.Job, edited.Text("job.definition_event_uid"))
	h.alerts()
	// What fell due during a pause is not owed.
	h.pass(5 * time.Hour)
	h.Do("POST "+path(paused)+"/resume", `{}`)
	h.pass(10 * time.Minute)
	h.alerts()
}

func TestAnAlertClosedOrDeletedByHandStaysAwayUntilARelapse(t *testing.T) {
	for _, action := range []string{"close", "delete"} {
		t.Run(action, func(t *testing.T) {
			h := newHub(t)
			job := h.job("sync", manual, watched)
			h.report(job, "failed")
			h.alerts("sync is failing")
			alert := h.Get(path(job) + "/status").Text("watches.0.issue_uid")
			h.Do("POST projects/p/issues/"+alert+"/actions/"+action, `{}`)
			h.report(job, "failed")
			h.alerts()
			h.report(job, "succeeded")
			h.settle()
			h.report(job, "failed")
			h.alerts("sync is failing")
		})
	}
}

func TestRetiredAndRevokedActorsAreNotExpected(t *testing.T) {
	h := newHub(t)
	job := h.job("backup", hourly, external, watched)
	old, _ := h.spoke("old"), h.spoke("stolen")
	for _, spoke := range h.spokes {
		spoke.report(job, "succeeded")
		spoke.sync()
	}
	h.pass(70 * time.Minute)
	h.alerts("backup did not run on 2 machines")
	h.Try("POST "+path(job)+"/retire", `{"retiree":"unheard-of"}`).Refused(404, "not_found", "unheard-of")
	old.Try("POST "+path(job)+"/retire", `{"retiree":"old"}`).WantStatus(409)
	h.Do("POST "+path(job)+"/retire", `{"retiree":"old"}`)
	h.Do("POST projects/p/federation/spokes/stolen/revoke", `{}`)
	h.pass(time.Minute)
	h.alerts()
	old.report(job, "succeeded")
	old.sync()
	h.pass(time.Hour)
	h.alerts("backup did not run on old")
}

func TestAClockAheadDoesNotSilenceAMonitor(t *testing.T) {
	h := newHub(t)
	job := h.job("backup", hourly, watched)
	h.reportAt(job, "succeeded", h.Now().AddDate(1, 0, 0))
	h.pass(70 * time.Minute)
	h.alerts("backup did not run")
}

func TestOccurrencesOutsideActiveHoursAreNotExpected(t *testing.T) {
	h := newHub(t)
	from := h.Now().UTC().Add(3*time.Hour + 30*time.Minute)
	start, end := from.Format("15:04"), from.Add(time.Hour).Format("15:04")
	activeHours := fmt.Sprintf(`"runner":{"active_hours":{"start":%q,"end":%q,"timezone":"UTC"}}`, start, end)
	h.job("night", hourly, watched, activeHours)
	h.pass(3*time.Hour + 10*time.Minute)
	h.alerts()
	h.pass(time.Hour)
	h.alerts("night did not run")
}

func TestASkipThatWasAskedForExcusesNoEarlierMiss(t *testing.T) {
	h := newHub(t)
	missed, excused := h.job("missed", hourly, watched), h.job("excused", hourly, watched)
	h.Advance(time.Hour + time.Second)
	h.skip(missed, "MissedDeadline")
	h.skip(excused, "OutsideActiveHours")
	h.pass(10 * time.Minute)
	h.alerts("missed did not run")
	h.Advance(time.Hour)
	h.skip(missed, "OutsideActiveHours")
	h.skip(excused, "OutsideActiveHours")
	h.pass(10 * time.Minute)
	h.alerts("missed did not run")
}

func TestALaterMissHidesNoEarlierOne(t *testing.T) {
	h := newHub(t)
	missed, excused := h.job("missed", hourly, watched), h.job("excused", hourly, watched)
	h.Advance(time.Hour + time.Second)
	h.skip(missed, "MissedDeadline")
	h.skip(excused, "OutsideActiveHours")
	for _, reason := range []string{"OutsideActiveHours", "MissedDeadline"} {
		h.Advance(time.Hour)
		h.skip(missed, reason)
		h.skip(excused, reason)
	}
	h.Get(path(missed)+"/status").Want("health.state", "late")
	h.Get(path(excused)+"/status").Want("health.state", "new") // its only miss is not overdue yet
}

func TestASkipForAnotherReasonEndsNoBlock(t *testing.T) {
	h := newHub(t)
	job := h.job("j", hourly, `"monitor":{"late_after_seconds":86400}`)
	h.Advance(time.Hour + time.Second)
	h.skip(job, "Unmapped")
	h.Advance(time.Hour)
	h.skip(job, "MissedDeadline")
	h.Get(path(job)+"/status").Want("health.state", "blocked")
	h.Advance(time.Second)
	h.report(job, "succeeded")
	h.Get(path(job)+"/status").Want("health.state", "ok")
}

func TestAMachineThatStandsBackDuringAnothersRunIsNoTrouble(t *testing.T) {
	h := newHub(t)
	job := h.job("long", hourly, watched, `"overlap":"forbid"`)
	h.report(job, "running")
	h.Advance(time.Hour + time.Second)
	h.skip(job, "Unmapped")
	h.Advance(time.Hour)
	h.skip(job, "ConcurrencyForbidden")
	h.pass(10 * time.Minute)
	h.alerts()
	h.Get(path(job)+"/status").Want("health.state", "new")
}
