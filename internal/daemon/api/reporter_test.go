package api_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/katacron/katacron/internal/daemon"
	"github.com/katacron/katacron/internal/daemon/daemontest"
)

const externalJob = `{"version":1,"kind":"job","enabled":true,"trigger":{"kind":"cron","cron":"0 3 * * *"},` +
	`"action":{"kind":"execute","command":"dump --password confidential"},"issue":{"kind":"on-failure"},` +
	`"overlap":"forbid","catchup":"skip","runner":{"placement":"external","env":{"KEY":"confidential"}}}`

func (f *fixture) addExternalJob() daemontest.Reply {
	return f.Do("POST projects/main/cron/jobs", `{"name":"dump","definition":%s}`, externalJob)
}

func TestReporterFindsAnExternalJobAndSeesOnlyItsOutline(t *testing.T) {
	f := newFixture(t)
	job, reporter := f.addExternalJob(), f.holder("report", "project")
	const jobs = "projects/main/cron/jobs"
	for _, reply := range []daemontest.Reply{
		reporter.Get(jobs+"?name=dump").Want("jobs.0.definition_event_uid", job.Text("job.definition_event_uid")),
		reporter.Get(jobs+"/"+job.Text("job.uid")).Want("job.name", "dump"),
	} {
		if strings.Contains(reply.Body, "confidential") {
			t.Errorf("it is shown %s", reply.Body)
		}
	}
	reporter.Try("GET "+jobs+"?name=dump&include_health=true", "").Refused(403, "forbidden", "read role")
	f.Do("POST "+jobs, `{"name":"review","definition":%s}`, daemontest.Job)
	reporter.Try("GET "+jobs+"?name=review", "").Refused(403, "forbidden", "external jobs only")
}

func TestReporterRecordsOnlyItsOwnRunsOfExternalJobs(t *testing.T) {
	f := newFixture(t)
	job, reporter := f.addExternalJob(), f.holder("report", "project")
	newRun := func() string { return "projects/main/cron/runs/" + daemontest.UID() }
	own, anothers, runners := newRun(), newRun(), newRun()
	reporter.Do("PUT "+own, daemontest.Observation(job, `"actor":"mimic"`)).Want("run.actor", "analyst")
	reporter.Get(own).Want("run.status", "running")
	f.Do("PUT "+anothers, daemontest.Observation(job, `"actor":"other"`, `"executor_label":"confidential"`))
	// A runner may have the same actor as the reporter.
	f.Do("PUT "+runners, daemontest.Observation(f.Job("main", daemontest.Job), `"actor":"analyst"`))
	workflow := fmt.Sprintf(`"workflow_uid":%q,"workflow_definition_event_uid":%[1]q`, f.workflow)

	unchanged(t, f.Daemon, func() {
		for _, run := range []string{anothers, runners} {
			reporter.Try("GET "+run, "").Refused(403, "forbidden")
			refusal := reporter.Try("PUT "+run, daemontest.Observation(job, `"expected_revision":1`))
			if refusal.Refused(403, "forbidden"); strings.Contains(refusal.Body, "confidential") {
				t.Errorf("the refusal shows the run: %s", refusal.Body)
			}
		}
		for field, body := range map[string]string{
			"issue_uid":     daemontest.Observation(job, fmt.Sprintf(`"issue_uid":%q`, f.issue)),
			"workflow_uid":  daemontest.Observation(job, workflow),
			"without a job": `{"status":"failed","summary":{"version":1},` + workflow + `}`,
		} {
			reporter.Try("PUT "+newRun(), body).Refused(403, "forbidden", field)
		}
	})
}

func TestReportersOfOneSpokeAreToldApartByTheirLabels(t *testing.T) {
	f, spoke := newFixture(t), daemontest.New(t, daemon.Config{})
	job := f.addExternalJob()
	invite := f.Do("POST projects/main/federation/invites", `{"name":"edge"}`)
	spoke.Do("POST federation/join", `{"code":%q}`, invite.Text("code"))
	daemontest.Eventually(t, "the spoke has the job", func() bool {
		return spoke.Try("GET projects/main/cron/jobs/"+job.Text("job.uid"), "").Status == 200
	})
	reporterNamed := func(name string) daemontest.Caller {
		return spoke.As(spoke.Do("POST tokens", `{"actor":%q,"role":"report"}`, name).Text("plaintext"))
	}
	run, asOther := "projects/main/cron/runs/"+daemontest.UID(), daemontest.Observation(job, `"executor_label":"two"`)
	reporterNamed("one").Do("PUT "+run, asOther).Want("run.actor", "edge").Want("run.executor_label", "one")
	reporterNamed("two").Try("PUT "+run, asOther).Refused(403, "forbidden", "another's")
}
