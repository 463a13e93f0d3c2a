package daemon_test

import (
	"bytes"
	"encoding/base64"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/katacron/katacron/eventlog"
	"github.com/katacron/katacron/internal/daemon/daemontest"
	"github.com/katacron/katacron/proto"
)

const (
	commandJob = `{"version":1,"kind":"job","enabled":true,"trigger":{"kind":"manual"},"overlap":"allow",` +
		`"action":{"kind":"execute","command":"false"},"issue":{"kind":"on-failure"},"catchup":"skip","runner":{}}`
	outputEnds = "POST projects/p/cron/output/ends"
	outputEnd  = `{"run_uid":%q,"offset":0,"data":%q}`
)

func observeCommand(d *daemontest.Daemon, status string) (run string) {
	run = daemontest.UID()
	job := d.Do("POST projects/p/cron/jobs", `{"name":%q,"definition":%s}`, run, commandJob)
	const body = `{"job_uid":%q,"definition_event_uid":%q,"status":%q,"summary":{"version":1}}`
	d.Do("PUT projects/p/cron/runs/"+run, body, job.Text("job.uid"), job.Text("job.definition_event_uid"), status)
	return run
}

func encoded(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }

func TestDaemonKeepsOneBoundedEndOfAFailureAlone(t *testing.T) {
	d := start(t, "p")
	failed, succeeded := observeCommand(d, "failed"), observeCommand(d, "succeeded")
	d.Try(outputEnds, outputEnd, succeeded, encoded("x")).Refused(http.StatusConflict, "conflict", "has not failed")
	d.Try(outputEnds, outputEnd, failed, encoded(strings.Repeat("x", proto.MaxOutputEndBytes+1))).
		Refused(http.StatusBadRequest, "validation", "data", "32768")
	d.Do(outputEnds, outputEnd, failed, encoded("first"))
	d.Do(outputEnds, outputEnd, failed, encoded("second"))
	path := "projects/p/cron/runs/" + failed + "/output"
	d.Get(path).Want("data", encoded("first"))
	d.Get(path+"?offset=3").Want("data", encoded("st")).Want("size", "5")
	d.Get(path+"?offset=9").Want("data", "").Want("ended", "true")
	d.Try("GET "+path+"?offset=-1", "").Refused(http.StatusBadRequest, "validation", "offset")
}

func TestEndOfOutputGoesWhenItsRunIsPruned(t *testing.T) {
	d := start(t, "p")
	old := observeCommand(d, "failed")
	d.Do(outputEnds, outputEnd, old, encoded("of the old run"))
	d.Advance(48 * time.Hour)
	recent := observeCommand(d, "failed")
	d.Do(outputEnds, outputEnd, recent, encoded("of the recent run"))
	d.Do("PUT projects/p/retention", `{"keep_runs_seconds":86400}`)
	daemontest.Eventually(t, "the run is pruned", func() bool {
		return strings.Contains(d.Try("GET projects/p/cron/runs/"+old+"/output", "").Body, "has been pruned")
	})

	holds := func(text string) (found bool) {
		daemontest.Tamper(t, d.Config.Home, func(tx *eventlog.Tx) {
			for _, value := range tx.Ascend(eventlog.Table{Name: "output.ends"}, nil, nil) {
				found = found || bytes.Equal(value, []byte(text))
			}
		})
		return found
	}
	daemontest.Eventually(t, "its end is gone", func() bool {
		d.Stop()
		defer d.Start()
		if !holds("of the recent run") {
			t.Fatal("the end of a run that stays has gone")
		}
		return !holds("of the old run")
	})
}
