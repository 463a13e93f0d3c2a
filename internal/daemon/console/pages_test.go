package console_test

import (
	"fmt"
	"strings"
	"sync"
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
	daemontest.Eventually(t, "all is well again", func() bool {
		return strings.Contains(v.get("").text(), "Nothing needs attention")
	})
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
	daemontest.Eventually(t, "all is well", func() bool {
		return strings.Contains(v.get("").omits("start a runner").text(), "Nothing needs attention")
	})
	s.Do("POST projects/fleet/cron/check-ins", checkIn, start, "lost")
	v.get("").says("The runner of the machine db-1 has been silent")
	v.get("events?type=cron.machine").says("runner lost db-1")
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

func TestASpokeShowsItsHub(t *testing.T) {
	hub := newSite(t)
	job := hub.define("check", daemontest.NativeJob(hub.Issue("fleet", "Checks")))
	spoke := site{hub.spokeWith("edge-1", "write"), t}
	v := spoke.signIn(spoke.Token)
	v.get("fleet").is(200).says("Spoke edge-1")
	v.get(pageOf(job)).is(200).says("Handled through").omits("cannot deliver", "Pause", "Edit")
}

// A page checks only so many jobs itself.
func TestNoPageSaysThatAllIsWellBeforeItHasCheckedEveryJob(t *testing.T) {
	s := newSite(t)
	const jobs = 1500
	watched := definition("0 3 * * *", `"command":"true"`)
	unwatched := strings.Replace(watched, `"on-failure"`, `"per-run","title":"t"`, 1)
	var defining sync.WaitGroup
	for worker := range 30 {
		defining.Go(func() {
			for i := worker; i < jobs-1; i += 30 {
				s.define(fmt.Sprintf("job-%04d", i), unwatched)
			}
		})
	}
	defining.Wait()
	last := s.define("last", unwatched)
	s.run(last, "db-1", "failed", "the disk is full")
	v, before := s.signIn(s.Token), s.URL
	s.Stop()
	s.Start()
	v.base = strings.Replace(v.base, before, s.URL, 1)
	v.get("jobs?page=50").says("last", "failing", "1,471–1,500 of 1,500")
	s.Advance(2 * time.Minute)
	s.Do("POST projects/fleet/archive", "")
	s.Do("POST projects/fleet/restore", "")
	s.Advance(2 * time.Minute)
	daemontest.Eventually(t, "every job is checked", func() bool {
		text := v.get("").omits("Nothing needs attention").text()
		return !strings.Contains(text, "Still checking")
	})
	v.get("").says("the disk is full")
	v.get("jobs?state=failing").says("1–1 of 1")
}

func TestADaemonWithoutProjectsSaysHowToMakeOne(t *testing.T) {
	s := site{daemontest.New(t, daemon.Config{}), t}
	s.signIn(s.Token).get("").is(200).says("kata init")
}
