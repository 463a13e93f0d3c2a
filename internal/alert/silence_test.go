package alert_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/katacron/katacron/internal/daemon/daemontest"
)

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
	h.disconnect(0)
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

func TestAnAlertThatSpreadsDuringASilenceIsSentOnce(t *testing.T) {
	h := newHub(t)
	job := h.job("deploy", manual, external)
	h.silence(`"job":"deploy"`, time.Hour)
	h.reportOn("web-1", job, "failed", "")
	h.alerts("deploy is failing on web-1")
	h.reportOn("web-2", job, "failed", "")
	const title = "deploy is failing on 2 machines"
	h.alerts(title)
	h.silence(`"job":"deploy"`, 0)
	h.awaitPosted(title)
	h.pass(time.Hour)
	h.alerts(title)
	h.posted(title)
}
