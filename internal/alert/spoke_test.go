package alert_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/katacron/katacron/internal/daemon/daemontest"
	"github.com/katacron/katacron/proto"
)

func TestWhatIsLeftOfACrowdTakesInNoNewOutage(t *testing.T) {
	h := newHub(t)
	for i := range 6 {
		h.spoke(fmt.Sprint("edge-", i))
	}
	comeBack := func(i int) {
		h.spokes[i].Do("POST projects/p/federation/enable", `{}`)
		h.spokes[i].sync()
	}
	for i := range h.spokes {
		h.disconnect(i)
	}
	h.pass(2 * time.Minute)
	const crowd = "6 machines are offline"
	h.alerts(crowd)
	for i := 1; i < len(h.spokes); i++ {
		comeBack(i)
	}
	h.pass(time.Hour)
	h.alerts("edge-0 is offline")
	// A restart is no news.
	h.disconnect(1)
	comeBack(1)
	h.disconnect(2)
	h.pass(2 * time.Minute)
	h.alerts("edge-0 is offline", "edge-2 is offline")
	comeBack(0)
	h.alerts("edge-2 is offline")
	h.posted(crowd, "edge-2 is offline", over(crowd))
}

func TestARestartOfOneSpokeIsNoNewsWhileACrowdIsAway(t *testing.T) {
	h := newHub(t)
	for i := range 7 {
		h.spoke(fmt.Sprint("edge-", i))
	}
	for i := range h.spokes {
		if i == 6 {
			h.pass(time.Hour)
			h.alerts("6 machines are offline")
			h.pass(time.Hour)
		}
		h.disconnect(i)
	}
	h.pass(10 * time.Second)
	h.alerts("6 machines are offline")
	h.posted("6 machines are offline")
}

func TestASpokeThatReturnsWithSkipsHasTimeToRunThoseJobs(t *testing.T) {
	h := newHub(t)
	job := h.job("poll", `"trigger":{"kind":"interval","interval_seconds":60}`, external)
	spoke := h.spoke("edge")
	spoke.reportOn("web-1", job, "succeeded", "")
	spoke.sync()
	h.disconnect(0)
	h.pass(10*time.Minute + time.Second)
	h.mends("edge is offline", proto.AlertOffline, func() {
		spoke.skip(job, "HubUnreachable")
		spoke.Do("POST projects/p/federation/enable", `{}`)
		spoke.sync()
		h.settle()
		h.pass(time.Minute)
		h.alerts()
		spoke.reportOn("web-1", job, "succeeded", "")
		spoke.sync()
	})
}

func TestASpokeThatKeepsRestartingPutsNoAlertOffForEver(t *testing.T) {
	h := newHub(t)
	job, spoke := h.job("backup", hourly, external), h.spoke("edge")
	spoke.reportOn("web-1", job, "succeeded", "")
	spoke.sync()
	h.pass(64*time.Minute + 50*time.Second)
	for i := 0; len(h.open()) == 0; i++ {
		if i == 20 {
			t.Fatal("no alert has opened")
		}
		h.disconnect(0)
		spoke.Do("POST projects/p/federation/enable", `{}`)
		spoke.sync()
		h.pass(25 * time.Second)
	}
	h.alerts("backup did not run on web-1")
}

func TestAHubThatIsSwitchedOnAgainBlamesNoSpoke(t *testing.T) {
	h := newHub(t)
	spoke := h.spoke("edge")
	h.Do("POST projects/p/federation/disable", `{}`)
	h.pass(0)
	// An alert in another project shows that the watcher has looked meanwhile.
	h.Do("POST projects", `{"name":"q"}`)
	other := h.Job("q", definition([]string{manual}))
	failed := strings.Replace(daemontest.Observation(other), "running", "failed", 1)
	h.Do("PUT projects/q/cron/runs/"+daemontest.UID(), "%s", failed)
	daemontest.Eventually(t, "it is raised", func() bool { return len(h.open()) > 0 })
	h.pass(10 * time.Minute)
	spoke.Do("POST projects/p/federation/disable", `{}`) // it has not tried again yet
	h.Do("POST projects/p/federation/enable", `{}`)
	h.alerts("job is failing")
	h.posted("job is failing")
}
