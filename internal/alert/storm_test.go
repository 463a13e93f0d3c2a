package alert_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/katacron/katacron/internal/daemon/daemontest"
)

func (h *hub) jobs(n int, members ...string) (all []daemontest.Reply) {
	for i := range n {
		all = append(all, h.job(fmt.Sprint("job-", i), members...))
	}
	return all
}

func TestABadDeployToManyMachinesIsOneMessageAndAFewUpdates(t *testing.T) {
	const machines = 300
	h := newHub(t)
	job := h.job("deploy", manual, external)
	// It rolls out over a quarter of an hour.
	for i := range machines {
		h.reportOn(fmt.Sprintf("web-%03d", i), job, "failed", "exit status 2")
		if i%30 == 0 {
			h.settle()
			h.pass(90 * time.Second)
		}
	}
	h.pass(30 * time.Minute)
	const title = "deploy is failing on 300 machines"
	h.alerts(title)
	if alert := h.alert(); alert.Job != "deploy" || len(alert.Machines) != machines {
		t.Errorf("the alert is of %q, and lists %d machines", alert.Job, len(alert.Machines))
	}
	h.Stop()
	h.Start()
	h.pass(time.Hour)
	h.alerts(title)
	told := h.told()
	if len(told) > 4 || told[0] != "deploy is failing on web-000" || told[len(told)-1] != update(title) {
		t.Errorf("the webhook got %q, want one alert and up to three updates", told)
	}
	for i := range machines {
		h.reportOn(fmt.Sprintf("web-%03d", i), job, "succeeded", "")
	}
	h.alerts()
	if after := h.told()[len(told):]; len(after) != 1 || !strings.HasPrefix(after[0], over("deploy is failing")) {
		t.Errorf("then it got %q, want one recovery", after)
	}
}

func TestASpokeThatIsAwayIsOneAlertForAllItsJobs(t *testing.T) {
	h := newHub(t)
	jobs := append(h.jobs(10, hourly, external), h.job("placed on one", hourly))
	spoke := h.spoke("edge")
	reportAll := func() {
		for _, job := range jobs {
			spoke.reportOn("edge-runner", job, "succeeded", "")
		}
		spoke.sync()
	}
	reportAll()
	spoke.Do("POST projects/p/federation/disable", `{}`)
	h.awaitOffline(0)
	h.pass(70 * time.Minute)
	h.alerts("edge is offline")
	daemontest.Eventually(t, "it lists the jobs", func() bool { return h.alert().JobCount == len(jobs) })
	h.Get(path(jobs[10])+"/status").Want("health.state", "offline")

	// It comes back without having run them, which is one alert again.
	spoke.Do("POST projects/p/federation/enable", `{}`)
	spoke.sync()
	h.settle()
	h.pass(time.Minute)
	const late = "11 jobs did not run on edge-runner"
	h.alerts(late)
	reportAll()
	h.alerts()
	if told := h.told(); len(told) != 4 || told[2] != late {
		t.Errorf("the webhook got %q, want two alerts and their recoveries", told)
	}
}

func TestARunnerThatIsDownIsOneAlertForAllItsJobs(t *testing.T) {
	h := newHub(t)
	var jobs []daemontest.Reply
	// They fall due one after another.
	for i := range 8 {
		jobs = append(jobs, h.job(fmt.Sprint("job-", i), hourly))
		h.reportOn("web-1", jobs[i], "succeeded", "")
		h.pass(20 * time.Second)
	}
	h.pass(62*time.Minute + 30*time.Second)
	h.alerts("1 job did not run on web-1")
	h.pass(5 * time.Minute)
	const all = "8 jobs did not run on web-1"
	h.alerts(all)
	h.Stop()
	h.Start()
	h.alerts(all)
	h.pass(2 * time.Hour)
	h.alerts(all)
	h.posted("1 job did not run on web-1", update(all))
}

func TestManyJobsThatNoRunnerHasEverTakenShareAnAlert(t *testing.T) {
	h := newHub(t)
	h.jobs(40, hourly)
	h.pass(70 * time.Minute)
	h.alerts("40 jobs did not run")
	h.posted("40 jobs did not run")
}

func TestManySpokesThatAreAwayShareAnAlertAndAHubsRestartRaisesNone(t *testing.T) {
	h := newHub(t)
	job := h.job("backup", hourly, external)
	for i := range 7 {
		spoke := h.spoke(fmt.Sprint("edge-", i))
		spoke.report(job, "succeeded")
		spoke.sync()
	}
	// The spokes run the job while the hub is down, and take their time to come back.
	h.Stop()
	for _, spoke := range h.spokes {
		spoke.Do("POST projects/p/federation/disable", `{}`)
	}
	h.pass(70 * time.Minute)
	h.Start()
	h.pass(time.Minute)
	h.alerts()
	for _, spoke := range h.spokes {
		spoke.report(job, "succeeded")
		spoke.Do("POST projects/p/federation/enable", `{}`)
		spoke.sync()
	}
	h.pass(10 * time.Minute)
	h.alerts()

	for i, spoke := range h.spokes {
		spoke.Do("POST projects/p/federation/disable", `{}`)
		h.awaitOffline(i)
	}
	h.pass(2 * time.Hour)
	h.alerts("7 machines are offline")
	h.posted("7 machines are offline")
}

func (h *hub) silence(selector string, length time.Duration) {
	h.t.Helper()
	h.Do("POST alerts/silences", `{%s,"for_seconds":%d}`, selector, int(length.Seconds()))
}

func TestASilenceHoldsMessagesBackAndSendsWhatIsStillWrong(t *testing.T) {
	h := newHub(t)
	lasting, passing, other := h.job("db-a", manual), h.job("db-b", manual), h.job("web", manual)
	h.silence(`"job":"db-*"`, 2*time.Hour)
	for _, job := range []daemontest.Reply{lasting, passing, other} {
		h.report(job, "failed")
	}
	h.alerts("db-a is failing", "db-b is failing", "web is failing")
	if held := strings.Count(h.Get("alerts").Body, "silenced_until"); held != 2 {
		t.Errorf("%d alerts are listed as silenced, want 2", held)
	}
	h.report(passing, "succeeded")
	h.alerts("db-a is failing", "web is failing")
	h.posted("web is failing")
	h.Stop()
	h.Start()
	h.pass(time.Hour)
	h.posted("web is failing")
	h.pass(time.Hour)
	h.awaitPosted("web is failing", "db-a is failing")

	// The recovery of what people were told is not held back, or its incident would stay open.
	h.silence(`"job":"*"`, time.Hour)
	h.report(lasting, "succeeded")
	h.alerts("web is failing")
	h.posted("web is failing", "db-a is failing", over("db-a is failing"))
}

func TestAMachinesSilenceEndsWhereAnotherMachineFails(t *testing.T) {
	h := newHub(t)
	job, spoke := h.job("deploy", manual, external), h.spoke("edge")
	spoke.Try("POST alerts/silences", `{"job":"*","for_seconds":60}`).Refused(409, "federated_read_only")
	h.silence(`"machine":"edge"`, time.Hour)
	spoke.reportOn("edge-runner", job, "failed", "")
	h.alerts("deploy is failing on edge-runner")
	spoke.Do("POST projects/p/federation/disable", `{}`)
	h.awaitOffline(0)
	h.pass(2 * time.Minute)
	h.alerts("deploy is failing on edge-runner", "edge is offline")
	h.posted()
	h.reportOn("web-1", job, "failed", "")
	h.awaitPosted("deploy is failing on 2 machines")
	h.silence(`"machine":"edge"`, 0)
	h.awaitPosted("deploy is failing on 2 machines", "edge is offline")
}

func TestATokenSeesAndSilencesOnlyItsOwnProject(t *testing.T) {
	h := newHub(t)
	h.Do("POST projects", `{"name":"q"}`)
	confined := h.As(h.Do("POST tokens", `{"actor":"analyst","role":"write","project":"q"}`).Text("plaintext"))
	confined.Do("POST alerts/silences", `{"job":"*","for_seconds":3600}`)
	confined.Try("POST alerts/silences", `{"project":"p","job":"*","for_seconds":3600}`).WantStatus(404)
	h.report(h.job("backup", manual), "failed")
	h.alerts("backup is failing")
	h.posted("backup is failing")
	if titles := confined.Get("alerts").Each("alerts", "title"); slices.Contains(titles, "backup is failing") {
		t.Errorf("a token for another project sees %q", titles)
	}
}
