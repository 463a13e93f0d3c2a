package daemon_test

import (
	"strings"
	"testing"
	"time"

	"github.com/katacron/katacron/internal/daemon/daemontest"
)

func TestADaemonThatRestartsTwiceADayPrunesADayAfterAGap(t *testing.T) {
	d := start(t, "p")
	finished := strings.Replace(daemontest.Observation(d.Job("p", daemontest.Job)), "running", "succeeded", 1)
	d.Do("PUT projects/p/cron/runs/"+daemontest.UID(), finished)
	d.Do("PUT projects/p/retention", `{"keep_runs_seconds":86400}`)
	d.Stop()
	d.Advance(60 * 24 * time.Hour)
	for range 2 {
		d.Start()
		d.Advance(11 * time.Hour)
		d.Get("projects/p/retention").Want("hold.reason", "clock_jump").Want("expired_runs", "1")
		d.Stop()
	}
	d.Start()
	d.Advance(2 * time.Hour)
	daemontest.Eventually(t, "the run is pruned", func() bool {
		return d.Get("projects/p/retention").Text("expired_runs") == "0"
	})
}
