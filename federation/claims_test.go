package federation_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/katacron/katacron/internal/daemon/daemontest"
	"github.com/katacron/katacron/proto"
)

// claim asks for a job's manual occurrence, under a new run.
func (n node) claim(job daemontest.Reply, id string) daemontest.Reply {
	n.t.Helper()
	const body = `{"ops":[{"kind":"claim",%s,"run":{%[1]s},"run_uid":%q,` +
		`"due":{"at":%q,"key":"manual:%s"},"lock_seconds":600}]}`
	uid, version := job.Text("job.uid"), job.Text("job.definition_event_uid")
	pair := fmt.Sprintf(`"job_uid":%q,"definition_event_uid":%q`, uid, version)
	return n.Try("POST projects/p/cron/claims", body, pair, daemontest.UID(), job.Text("job.created_at"), id)
}

func TestAPullSpokeCannotClaimAndAnEvidenceSpokeCannotTrigger(t *testing.T) {
	hub := newHub(t)
	job := hub.Job("p", daemontest.Job)
	reader := hub.spoke(`{"name":"reader","grant":"pull"}`)
	worker := hub.spoke(`{"name":"worker"}`)
	writer := hub.spoke(`{"name":"writer","grant":"write"}`)
	hub.converge(reader, worker, writer)
	reader.claim(job, "1").Refused(409, "federated_read_only")
	worker.claim(job, "1").Want("results.0.verdict", "done")
	hub.claim(job, "1").Want("results.0.verdict", "taken")
	writer.claim(job, "2").Want("results.0.verdict", "busy")

	trigger := "POST projects/p/cron/jobs/" + job.Text("job.uid") + "/trigger"
	worker.Try(trigger, `{}`).Refused(409, "federated_read_only")
	// The same value, asked in two places, is one signal.
	writer.Do(trigger, `{"id":"same"}`)
	hub.Do(trigger, `{"id":"same"}`)
	hub.converge(writer, worker)
	if ids := worker.Get("projects/p/cron/roster").Each("signals", "id"); fmt.Sprint(ids) != "[same]" {
		t.Errorf("signals: %v", ids)
	}
}

func TestAPeerWithoutExtendedFieldsIsRefusedOnlyFromProjectsThatUseThem(t *testing.T) {
	hub := newHub(t)
	older := []proto.Feature{proto.FeatureCron, proto.FeatureNotifyChildren}
	hub.Job("p", daemontest.Job)
	spoke := hub.spoke(`{"name":"older"}`, older...)
	for i, change := range [][2]string{
		{`"prompt"`, `"command"`},
		{`"prompt":"Review."`, `"function":{"name":"fn"}`},
		{`"per-run","title":"Review"`, `"on-failure"`},
		{`"timezone"`, `"dst":"literal","timezone"`},
		{`* * 1-5`, `L * *`},
		{`"overlap"`, `"runner":{"reviewed":true},"overlap"`},
	} {
		project := fmt.Sprint("uses-extended-", i)
		hub.Do("POST projects", `{"name":%q}`, project)
		hub.Job(project, strings.Replace(daemontest.Job, change[0], change[1], 1))
		code := hub.Do("POST projects/"+project+"/federation/invites", `{"name":"older"}`).Text("code")
		spoke.join(code).Refused(409, "unsupported_event_features", "cron_extended_v1")
	}
	hub.Issue("p", "still shared")
	hub.converge(spoke)

	job := hub.Job("p", strings.Replace(daemontest.Job, `"prompt"`, `"command"`, 1))
	spoke.sync().Refused(409, "unsupported_event_features", "cron_extended_v1")
	spoke.claim(job, "1").Refused(409, "unsupported_event_features", "cron_extended_v1")
	spoke.restart()
	hub.converge(spoke)
}
