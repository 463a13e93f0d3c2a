package console_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/katacron/katacron/internal/daemon"
	"github.com/katacron/katacron/internal/daemon/daemontest"
)

func TestAttentionFollowsChanges(t *testing.T) {
	s := newSite(t)
	v := s.signIn(s.Token)
	v.get("").says("No jobs yet")
	job := s.define("rotate", definition("0 3 * * *", `"command":"true"`, `"runner":{"placement":"each"}`))
	parent := s.Issue("fleet", "Checks")
	s.define("check", daemontest.NativeJob(parent))
	v.get("").says("Nothing needs attention")
	s.run(job, "edge-1", "failed", "disk full")
	s.run(job, "edge-2", "succeeded", "")
	s.Do("POST projects/fleet/issues/"+parent+"/actions/close", "")
	v.get("").says("The last run failed on edge-1", "disk full", "It cannot deliver")
	s.run(job, "edge-1", "succeeded", "")
	s.Do("POST projects/fleet/issues/"+parent+"/actions/reopen", "")
	v.get("").says("Nothing needs attention")
}

func TestALateJobIsShownAsLate(t *testing.T) {
	s := newSite(t)
	job := s.define("nightly", definition("0 3 * * *", `"command":"true"`, `"monitor":{}`))
	s.job("unwatched")
	s.Advance(25 * time.Hour)
	s.job("recent")
	daemontest.Eventually(t, "the job has an alert", func() bool {
		return s.Get("projects/fleet/cron/jobs/"+job.Text("job.uid")+"/status").Raw("watches.0.cause") != ""
	})
	v := s.signIn(s.Token)
	v.get("").says("nightly", "has no run")
	v.get("jobs?state=late").says("nightly", "unwatched").omits("recent")
	v.get("jobs?state=new").says("recent").omits("nightly")
}

func TestAJobShowsItsTargetAndItsMachines(t *testing.T) {
	s := newSite(t)
	const aimed = `"runner":{"placement":"each","target":"role=db"}`
	job := s.define("backup", definition("0 3 * * *", `"command":"true"`, aimed))
	v := s.signIn(s.Token)
	v.get("jobs/"+job.Text("job.uid")).says("Target role=db", "No machine matches its target role=db").
		omits("Start a runner")
	s.Advance(25 * time.Hour)
	v = s.signIn(s.Token)
	v.get("").says("backup", "No machine matches its target role=db")

	const checkIn = `{"runner":{"executor_label":"db-1","start_uid":%q,"state":%q,"os":"linux","arch":"amd64",` +
		`"tags":{"role":"db"},"jobs":["*"]}}`
	start := daemontest.UID()
	s.Do("POST projects/fleet/cron/check-ins", checkIn, start, "up")
	v.get("").says("Nothing needs attention").omits("start a runner")
	s.Do("POST projects/fleet/cron/check-ins", checkIn, start, "lost")
	v.get("").says("The runner of the machine db-1 has been silent")
	v.get("events?type=cron.machine").says("cron.machine.reported")
}

func TestJobsAreSearchedAndPaged(t *testing.T) {
	s := newSite(t)
	for i := range 21 {
		s.job(fmt.Sprintf("job-%02d", i))
	}
	v := s.signIn(s.Token)
	v.get("timeline?page=2").says("job-20", "21–21 of 21").omits("job-19")
	v.get("jobs?q=JOB-07&page=-1").says("job-07", "1–1 of 1")
	v.get("jobs?state=failing").says("No job matches")
}

func TestAnEditOfAnOldVersionIsKeptButNotSaved(t *testing.T) {
	s := newSite(t)
	uid, v := s.job("backup").Text("job.uid"), s.signIn(s.Token)
	form := v.get("edit?job=" + uid).form()
	form.Set("name", "renamed")
	s.Do("POST projects/fleet/cron/jobs/"+uid+"/pause", "")
	again := v.send("edit", form).is(409).says("changed while you edited", "definition.enabled").form()
	v.send("edit", again).is(200).says("Saved", "renamed")
}

func TestASpokeShowsItsHubAndWhatWasRefused(t *testing.T) {
	hub := newSite(t)
	uid := hub.define("check", daemontest.NativeJob(hub.Issue("fleet", "Checks"))).Text("job.uid")
	issue, spoke := hub.Issue("fleet", "Taken"), site{hub.spoke("edge-1"), t}
	spoke.Do("POST projects/fleet/federation/disable", "")
	hub.Do("POST projects/fleet/issues/"+issue+"/lease", `{"ttl_seconds":600}`)
	spoke.Do("PATCH projects/fleet/issues/"+issue, `{"title":"Edited"}`)
	spoke.Do("POST projects/fleet/federation/enable", "")
	spoke.Try("POST projects/fleet/federation/sync", "")
	onHub, onSpoke := hub.signIn(hub.Token), spoke.signIn(spoke.Token)
	onHub.get("").is(200).says("1 event in quarantine")
	onHub.get("fleet").is(200).says("issue.updated", "Held:")
	onSpoke.get("fleet").is(200).says("Spoke edge-1")
	onSpoke.get("jobs/" + uid).is(200).says("Handled through").omits("cannot deliver")
}

func TestADaemonWithoutProjectsSaysHowToMakeOne(t *testing.T) {
	s := site{daemontest.New(t, daemon.Config{}), t}
	s.signIn(s.Token).get("").is(200).says("kata init")
}
