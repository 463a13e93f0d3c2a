package console_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/katacron/katacron/internal/daemon/daemontest"
)

func TestAHungRunIsWatchedCancelledAndRunAgain(t *testing.T) {
	s, b := start(t)
	gate := filepath.Join(t.TempDir(), "gate")
	command := `printf '\033[31mcopying\033[0m ` + markup + `\n'; until [ -e ` + gate + ` ]; do sleep 0.05; done; ` +
		`printf '10%%\rstuck\n'; sleep 600`
	job := s.define("export", definition("0 3 1 1 *", fmt.Sprintf(`"command":%q`, command)))
	s.startRunner("db-1")
	b.open(pageOf(job))
	b.follow("#trigger button")
	b.follow("#runs th a")
	b.sees("#output pre", "copying "+markup)
	b.sees("#facts", "db-1", "Elapsed", "A trigger from operator")
	b.lacks("main img, #again")
	if err := os.WriteFile(gate, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	b.sees("#output pre", "\nstuck")

	run := b.eval(`location.pathname.split("/").pop()`)
	s.signIn(s.Token).get("runs/"+run+"/output.txt").is(200).says("copying", "stuck")
	reader := s.as("auditor", "read")
	reader.open("runs/" + run)
	reader.sees("#nooutput", "operate role")
	reader.lacks("main form")
	s.signIn(s.token("auditor", "read")).get("runs/" + run + "/output.txt").is(403).omits("copying")

	b.confirm("#cancel button", "Cancel this run?")
	b.sees("#heading", "cancelled")
	b.lacks("#notice, #cancel, #release")
	reader.sees("#heading", "cancelled")
	b.reload()
	b.sees("#output pre", "stuck")
	b.follow("#again button")
	b.until(`document.querySelectorAll("#runs tbody tr").length === 2`)
	b.lacks("#notice")
	b.back()
	b.sees("#facts", run)
}

func TestAFailedWorkflowShowsEachStepAndItsAttempts(t *testing.T) {
	s, b := start(t)
	gate := filepath.Join(t.TempDir(), "gate")
	workflow := s.Do("POST projects/fleet/cron/workflows", `{"name":"release","definition":{"version":1,"steps":[
		{"key":"fetch","kind":"command","command":"true"},
		{"key":"test","kind":"command","after":["fetch"],
			"command":"until [ -e %s ]; do sleep 0.05; done; echo 3 tests failed; exit 2"},
		{"key":"publish","kind":"command","command":"true","after":["test"]}
	]}}`, gate).Text("workflow.uid")
	job := s.define("nightly", definition("0 3 1 1 *", `"workflow_uid":"`+workflow+`"`, `"runner":{"retries":1}`))
	s.startRunner("build-1")
	s.Do("POST "+pathOf(job)+"/trigger", "")
	b.open(pageOf(job))
	b.follow("#runs th a")
	b.sees("[data-step=fetch].succeeded")
	b.sees("#attempts", "attempt 1 of 2")
	if err := os.WriteFile(gate, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	b.sees("#headline", "Step test: failed (exit status 2")
	b.sees("[data-step=test].failed")
	b.sees("[data-step=publish].skipped")
	b.sees("#attempts", "2 of 2")
	b.sees("#output pre", "3 tests failed")
	b.follow("h1 a")
	b.sees("#runs", "step test: failed")
	b.omits("step fetch: succeeded")

	b.follow("#facts a[href^=issues]")
	b.sees("#output pre", "3 tests failed")
}

func TestTheLockOfASilentRunIsReleased(t *testing.T) {
	s, b := start(t)
	job, run := s.define("backup", definition("* * * * *", `"command":"true"`)), daemontest.UID()
	s.Advance(time.Minute)
	due := s.Now().UTC().Truncate(time.Minute).Format(time.RFC3339)
	version := fmt.Sprintf(`"job_uid":%q,"definition_event_uid":%q`,
		job.Text("job.uid"), job.Text("job.definition_event_uid"))
	identity := version + `,"executor_label":"db-1","occurrence_key":"` + due + `"`
	const claim = `{"ops":[{"kind":"claim",%s,"run_uid":%q,"due":{"at":%q},"run":{%s},"lock_seconds":60}]}`
	s.Do("POST projects/fleet/cron/claims", claim, version, run, due, identity).Want("results.0.verdict", "done")
	s.Do("PUT projects/fleet/cron/runs/"+run, `{%s,"status":"running","summary":{"version":1}}`, identity)
	b.open("runs/" + run)
	b.confirm("#release button", "the two can overlap")
	b.sees("#notice", "The lock is released")
	b.sees("#headline", "Released")
	b.lacks("#release")
}
