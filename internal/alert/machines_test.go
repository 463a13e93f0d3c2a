package alert_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/katacron/katacron/internal/daemon/daemontest"
	"github.com/katacron/katacron/proto"
)

func placed(placement, target string) string {
	return fmt.Sprintf(`"runner":{"placement":%q,"target":%q}`, placement, target)
}

// runner stands for one, by its check-ins.
type runner struct {
	node
	name, role, jobs, start string
	state                   proto.RunnerState
}

func (h *hub) runnerOn(n node, name, role string) *runner {
	r := &runner{node: n, name: name, role: role, jobs: "*"}
	r.restart()
	h.runners = append(h.runners, r)
	return r
}

func (h *hub) runner(name, role string) *runner { return h.runnerOn(h.node, name, role) }

func (r *runner) checkIn() {
	r.t.Helper()
	const body = `{"runner":{"executor_label":%q,"start_uid":%q,"state":%q,"os":"linux","arch":"amd64",` +
		`"tags":{"role":%q},"jobs":[%q]}}`
	r.Do("POST projects/p/cron/check-ins", body, r.name, r.start, r.state, r.role, r.jobs)
}

func (r *runner) restart() {
	r.start = daemontest.UID()
	r.becomes(proto.RunnerUp)
}

func (r *runner) becomes(state proto.RunnerState) {
	r.state = state
	r.checkIn()
}

func (r *runner) runs(status string, jobs ...daemontest.Reply) {
	for _, job := range jobs {
		r.reportOn(r.name, job, status, "")
	}
}

func (h *hub) change(machine, verb, body string) {
	h.t.Helper()
	h.Do("POST projects/p/machines/"+machine+"/"+verb, "%s", body)
}

// health checks a job's state, and the names and states of its machines.
func (n node) health(job daemontest.Reply, state string, machines ...string) (detail string) {
	n.t.Helper()
	status := n.Get(path(job)+"/status").Want("health.state", state)
	status.Want("health.machine_count", fmt.Sprint(len(machines)))
	var got []string
	for i, name := range status.Each("health.machines", "name") {
		got = append(got, name+" "+status.Text(fmt.Sprintf("health.machines.%d.state", i)))
	}
	if !slices.Equal(got, machines) {
		n.t.Errorf("the job's machines are %q, want %q", got, machines)
	}
	return status.Text("health.detail")
}

// resolutions returns why each alert has ended, as the hook was told.
func (h *hub) resolutions() string {
	h.told()
	var all []string
	_, taken := h.hook.Messages()
	for _, m := range taken {
		all = append(all, m.Raw("data.alert.resolution"))
	}
	return strings.Join(all, " ")
}

func TestARunIsExpectedOfEveryMachineThatMatches(t *testing.T) {
	h := newHub(t)
	job := h.job("backup", hourly, placed("each", "role=db"))
	first, second := h.runner("db-1", "db"), h.runner("db-2", "db")
	h.runner("web-1", "web")
	h.health(job, "new", "db-1 new", "db-2 new")
	h.pass(62 * time.Minute)
	first.runs("succeeded", job)
	second.restart()
	// These are not late for what came before them.
	h.runner("db-3", "db")
	h.change("web-1", "tags", `{"set":{"role":"db"}}`)
	h.pass(5 * time.Minute)
	detail := h.health(job, "late", "db-2 late", "db-1 ok", "db-3 new", "web-1 new")
	contains(t, detail, "has never reported", "on 1 of 4 machines")
	h.mends("backup did not run on db-2", proto.AlertLate, func() {
		h.Do("POST "+path(job)+"/retire", `{"retiree":"db-2"}`)
	})
	contains(t, h.resolutions(), "db-2 is no longer expected")
}

func TestAWiderTargetExcusesOnlyTheMachinesThatItAdds(t *testing.T) {
	h := newHub(t)
	job := h.job("backup", hourly, placed("each", "role=db"))
	h.runner("db-1", "db")
	h.runner("web-1", "web")
	h.pass(70 * time.Minute)
	h.Do("PUT "+path(job), `{"name":"backup","definition":%s,"expected_event_uid":%q}`,
		definition([]string{hourly, placed("each", "role=db|web")}), job.Text("job.definition_event_uid"))
	h.health(job, "late", "db-1 late", "web-1 new")
}

func TestTheFailuresOfAMachineThatHasLeftAJobDoNotCount(t *testing.T) {
	for name, leave := range map[string]func(*hub, *runner){
		"untagged": func(h *hub, _ *runner) { h.change("db-2", "tags", `{"remove":["role"]}`) },
		"removed":  func(h *hub, _ *runner) { h.change("db-2", "remove", `{}`) },
		"narrowed": func(_ *hub, r *runner) { r.jobs = "other"; r.restart() },
	} {
		t.Run(name, func(t *testing.T) {
			h := newHub(t)
			job := h.job("backup", hourly, placed("each", "role=db"))
			h.runner("db-1", "db").runs("succeeded", job)
			leaving := h.runner("db-2", "db")
			leaving.runs("failed", job)
			h.mends("backup is failing on db-2", proto.AlertFailing, func() { leave(h, leaving) })
			h.health(job, "ok", "db-1 ok")
			contains(t, h.resolutions(), "db-2 was removed, or the job is no longer for it")
		})
	}
}

func TestADrainExcusesLatenessUntilItEnds(t *testing.T) {
	h := newHub(t)
	job := h.job("backup", hourly, placed("each", ""))
	working, drained := h.runner("db-1", "db"), h.runner("db-2", "db")
	round := func() {
		h.pass(50 * time.Minute)
		working.runs("succeeded", job) // within its grace, so that it is at no moment late
		h.pass(10 * time.Minute)
	}
	h.pass(10 * time.Minute)
	round()
	h.mends("backup did not run on db-2", proto.AlertLate, func() { h.change("db-2", "drain", `{"for_seconds":5400}`) })
	contains(t, h.resolutions(), "db-2 is draining")
	round()
	h.health(job, "ok", "db-1 ok", "db-2 new")
	h.alerts()
	round()
	h.alerts("backup did not run on db-2")

	// A drain hides no failure.
	drained.runs("failed", job)
	h.change("db-2", "drain", `{}`)
	h.health(job, "failing", "db-2 failing", "db-1 ok")
}

func TestATriggerIsExpectedOfEachMachineThatItIsFor(t *testing.T) {
	h := newHub(t)
	job := h.job("deploy", manual, placed("each", ""))
	first := h.runner("db-1", "db")
	h.runner("db-2", "db")
	h.runner("web-1", "web")
	h.pass(time.Second)
	h.Do("POST "+path(job)+"/trigger", `{"id":"now","target":"role=db"}`)
	h.pass(6 * time.Minute)
	h.health(job, "late", "db-1 late", "db-2 late", "web-1 new")
	const run = `{"job_uid":%q,"definition_event_uid":%q,"status":"succeeded","executor_label":%q,` +
		`"occurrence_key":"%snow","summary":{"version":1}}`
	h.Do("PUT projects/p/cron/runs/"+daemontest.UID(), run,
		job.Text("job.uid"), job.Text("job.definition_event_uid"), first.name, proto.ManualKeyPrefix)
	h.health(job, "late", "db-2 late", "db-1 ok", "web-1 new")
}

func TestARunElsewhereDoesNotMakeUpForATriggerWithATarget(t *testing.T) {
	h := newHub(t)
	job := h.job("deploy", manual, placed("one", ""))
	h.runner("db-1", "db")
	h.runner("db-2", "db")
	h.Do("POST "+path(job)+"/trigger", `{"target":"name=db-2"}`)
	h.pass(time.Minute)
	h.reportOn("db-1", job, "succeeded", "")
	h.pass(6 * time.Minute)
	h.Get(path(job)+"/status").Want("health.state", "late")
}

func TestMachinesWithoutRecordsAndExternalJobsGoByTheirRuns(t *testing.T) {
	h := newHub(t)
	wrapped, everywhere := h.job("wrapped", hourly, external), h.job("everywhere", hourly, placed("each", ""))
	h.runner("db-1", "db")
	h.reportOn("old", wrapped, "succeeded", "")
	h.reportOn("old", everywhere, "succeeded", "")
	h.pass(70 * time.Minute)
	h.health(wrapped, "late", "old late")
	h.health(everywhere, "late", "old late", "db-1 late")
}

func TestASpokeJudgesOnlyItself(t *testing.T) {
	h := newHub(t)
	own, others := h.job("own", hourly, placed("each", "role=db")), h.job("others", hourly, placed("each", "role=web"))
	h.runner("db-1", "db")
	spoke := h.spoke("edge")
	h.runnerOn(spoke, "db-2", "db")
	h.pass(70 * time.Minute)
	spoke.health(own, "late", "db-2 late")
	if detail := spoke.health(others, "new"); strings.Contains(detail, "No machine") {
		t.Errorf("the spoke says: %s", detail)
	}
}

func TestAJobThatNoMachineCanRunSaysSoAndAlerts(t *testing.T) {
	for _, placement := range []string{"one", "each"} {
		for name, c := range map[string]struct{ verb, body, words string }{
			"untagged": {"tags", `{"remove":["role"]}`, "No machine matches its target role=db"},
			"removed":  {"remove", `{}`, "No machine matches its target role=db"},
			"drained":  {"drain", `{}`, "its only machine for the target role=db, db-1, is draining"},
		} {
			t.Run(placement+" "+name, func(t *testing.T) {
				h := newHub(t)
				job := h.job("backup", hourly, placed(placement, "role=db"), `"overlap":"forbid"`)
				h.runner("db-1", "db").runs("succeeded", job)
				h.change("db-1", c.verb, c.body)
				status := h.Get(path(job)+"/status").Want("health.state", "ok").Want("health.no_machine", "true")
				contains(t, status.Text("health.detail"), c.words, "`kata machine list`")
				h.pass(70 * time.Minute)
				title := "backup did not run"
				if placement == "each" && name == "drained" {
					title += " on db-1"
				}
				alert := h.mends(title, proto.AlertLate, func() { h.runner("db-2", "db").runs("succeeded", job) })
				contains(t, alert.Detail, c.words, "`kata machine list`")
			})
		}
	}
}

func TestALostRunnerIsOneAlertWithItsLateJobs(t *testing.T) {
	h := newHub(t)
	jobs := []daemontest.Reply{h.job("each", hourly, placed("each", "")), h.job("one", hourly)}
	r := h.runner("db-1", "db")
	r.becomes(proto.RunnerLost)
	h.pass(20 * time.Second)
	h.alerts()
	h.pass(45 * time.Second)
	const title = "db-1 has no runner"
	h.alerts(title)
	h.pass(70 * time.Minute)
	daemontest.Eventually(t, "it lists the jobs", func() bool { return h.alert().JobCount == len(jobs) })
	alert := h.alert()
	contains(t, alert.Command+alert.Detail, "kata machine show db-1", "kata machine remove db-1")
	for _, job := range jobs {
		contains(t, h.Get(path(job)+"/status").Text("health.detail"), "its only machine, db-1, has no runner")
	}
	h.Do("POST alerts/silences", `{"job":"*","for_seconds":60}`)
	if alert = h.alert(); alert.Cause != proto.AlertNoRunner || !alert.SilencedUntil.IsZero() {
		t.Errorf("the alert is %+v, and a silence of its jobs must not cover it", alert)
	}

	// The runner has a moment to run them, which then need no alert of their own.
	r.restart()
	h.alerts()
	r.runs("succeeded", jobs...)
	h.pass(2 * time.Minute)
	h.alerts()
	h.posted(title, update(title), over(title))
}

func TestManyLostRunnersShareAnAlert(t *testing.T) {
	h := newHub(t)
	for i := range 8 {
		h.runner(fmt.Sprint("db-", i), "db").becomes(proto.RunnerLost)
	}
	h.change("db-0", "drain", `{}`)
	h.change("db-1", "remove", `{}`)
	h.pass(2 * time.Minute)
	alert := h.mends("6 machines have no runner", proto.AlertNoRunner, func() {
		for _, r := range h.runners {
			r.restart()
		}
	})
	contains(t, alert.Command, "kata machine list")
}

func TestTheAlertOfAMachinesJobsBecomesThatOfItsRunner(t *testing.T) {
	h := newHub(t)
	r := h.runner("db-1", "db")
	var runs []*run
	for _, job := range h.jobs(2, manual) {
		runs = append(runs, h.reportOn("db-1", job, "running", ""))
	}
	for _, run := range runs {
		run.message = proto.RunnerLostLine
		run.becomes("unknown")
	}
	h.alerts("2 jobs died on db-1")
	r.becomes(proto.RunnerLost)
	h.pass(2 * time.Minute)
	h.alerts("db-1 has no runner")
	h.posted("2 jobs died on db-1", update("db-1 has no runner"))
}

func TestAStoppedRunnerIsNoAlertUntilAJobIsLate(t *testing.T) {
	h := newHub(t)
	job := h.job("backup", hourly)
	h.runner("laptop", "dev").becomes(proto.RunnerStopped)
	h.Do("POST alerts/silences", `{"machine":"laptop","for_seconds":0}`).Want("known", "true")
	h.pass(30 * time.Minute)
	h.alerts()
	h.pass(40 * time.Minute)
	alert := h.mends("laptop has no runner", proto.AlertNoRunner, func() { h.Do("POST "+path(job)+"/pause", `{}`) })
	contains(t, fmt.Sprint(alert.Detail, alert.Jobs), "was stopped", "backup")
}

func TestADrainedMachineMayBeOffline(t *testing.T) {
	h := newHub(t)
	spoke := h.spoke("edge")
	h.runnerOn(spoke, "db-1", "db")
	spoke.sync()
	h.change("db-1", "drain", `{"for_seconds":3600}`)
	h.disconnect(0)
	h.pass(59 * time.Minute)
	h.alerts()
	h.pass(3 * time.Minute)
	h.mends("edge is offline", proto.AlertOffline, func() { h.change("db-1", "drain", `{}`) })
}

func TestNoOutputGetsIntoAnAlert(t *testing.T) {
	h := newHub(t)
	h.reportOn("db-1", h.job("backup", manual), "failed", proto.TimedOutLine+"\n\noutput of the process:\nhunter2")
	h.alerts("backup is failing")
	if detail := h.alert().Detail; strings.Contains(detail, "output") || strings.Contains(detail, "hunter2") {
		t.Errorf("the alert says: %s", detail)
	}
}
