package alert_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/katacron/katacron/internal/daemon/daemontest"
	"github.com/katacron/katacron/proto"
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
	h.settle()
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
	if after := h.told()[len(told):]; len(after) != 1 || after[0] != over(title) {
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
	h.disconnect(0)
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
	h.alerts("job-0 did not run on web-1")
	h.pass(5 * time.Minute)
	const all = "8 jobs did not run on web-1"
	h.alerts(all)
	h.Stop()
	h.Start()
	h.alerts(all)
	h.pass(2 * time.Hour)
	h.alerts(all)
	h.posted("job-0 did not run on web-1", update(all))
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

	for i := range h.spokes {
		h.disconnect(i)
	}
	h.pass(2 * time.Hour)
	h.alerts("7 machines are offline")
	h.posted("7 machines are offline")
}

func TestRunsThatDieWithOneRunnerAreOneAlert(t *testing.T) {
	for reason, status := range map[string]string{
		proto.RunnerLostLine: "unknown", proto.RunnerStoppedLine: "cancelled", proto.LockLostLine: "failed",
	} {
		t.Run(status, func(t *testing.T) {
			h := newHub(t)
			jobs := h.jobs(4, manual)
			var runs []*run
			for _, job := range jobs {
				runs = append(runs, h.reportOn("web-1", job, "running", ""))
			}
			// The hub hears of them one by one.
			for _, run := range runs {
				h.alerts()
				run.message = reason
				run.becomes(status)
			}
			alert := h.mends("4 jobs died on web-1", proto.AlertFailing, func() {
				for _, job := range jobs {
					h.reportOn("web-1", job, "succeeded", "")
				}
			})
			contains(t, alert.Detail, runs[0].uid, strings.TrimPrefix(reason, "reason: "))
		})
	}
}

func TestARunThatDiesBesideAHealthyOneHasItsOwnAlert(t *testing.T) {
	h := newHub(t)
	h.reportOn("web-1", h.job("long", manual), "running", "")
	h.reportOn("web-1", h.job("backup", manual), "unknown", proto.RunnerLostLine)
	h.settle()
	h.pass(16 * time.Second)
	h.alerts("backup is failing")
}

func TestARunnerThatDiesWithItsRunsAndStaysDownIsOneAlert(t *testing.T) {
	h := newHub(t)
	jobs := h.jobs(3, hourly)
	h.reportOn("web-1", jobs[0], "succeeded", "")
	runs := []*run{h.reportOn("web-1", jobs[1], "running", ""), h.reportOn("web-1", jobs[2], "running", "")}
	for _, run := range runs {
		run.message = proto.RunnerLostLine
		run.becomes("unknown")
	}
	const died, down = "2 jobs died on web-1", "3 jobs died or did not run on web-1"
	h.alerts(died)
	h.pass(70 * time.Minute)
	h.alerts(down)
	contains(t, h.alert().Detail, "Check that the runner there is up")
	h.posted(died, update(down))
}

func TestRunsThatLoseTheirLocksOnManyMachinesAreOneAlert(t *testing.T) {
	h := newHub(t)
	var runs []*run
	for i, job := range h.jobs(8, manual) {
		runs = append(runs, h.reportOn(fmt.Sprint("web-", i), job, "running", ""))
	}
	h.Stop()
	h.pass(time.Minute)
	h.Start()
	for _, run := range runs {
		run.message = proto.LockLostLine
		run.becomes("failed")
	}
	h.alerts("8 jobs died on 8 machines")
	h.posted("8 jobs died on 8 machines")
}
