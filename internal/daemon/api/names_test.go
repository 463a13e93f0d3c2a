package api_test

import (
	"testing"

	"github.com/katacron/katacron/internal/daemon/daemontest"
)

func TestAWriteThatAsksForAUniqueNameGetsNoOther(t *testing.T) {
	d := start(t)
	const (
		jobs      = "projects/main/cron/jobs"
		create    = `{"name":%q,"unique_name":%t,"definition":` + daemontest.Job + `}`
		replace   = `{"name":%q,"unique_name":true,"expected_event_uid":%q,"definition":` + daemontest.Job + `}`
		lifecycle = `{"unique_name":%t,"expected_event_uid":%q}`
	)
	pathOf := func(job daemontest.Reply) string { return jobs + "/" + job.Text("job.uid") }
	versionOf := func(job daemontest.Reply) string { return job.Text("job.definition_event_uid") }
	d.Do("POST "+jobs, create, "backup", true)
	other := d.Do("POST "+jobs, create, "report", true)
	unchanged(t, d, func() {
		d.Try("POST "+jobs, create, "backup", true).Refused(409, "cron_conflict", "backup")
		d.Try("PUT "+pathOf(other), replace, "backup", versionOf(other)).Refused(409, "cron_conflict", "backup")
	})

	twin := d.Do("POST "+jobs, create, "backup", false)
	twin = d.Do("PUT "+pathOf(twin), replace, "backup", versionOf(twin))
	twin = d.Do("DELETE "+pathOf(twin), lifecycle, true, versionOf(twin))
	unchanged(t, d, func() {
		d.Try("POST "+pathOf(twin)+"/restore", lifecycle, true, versionOf(twin)).Refused(409, "cron_conflict", "backup")
	})
	d.Do("POST "+pathOf(twin)+"/restore", lifecycle, false, versionOf(twin))
}
