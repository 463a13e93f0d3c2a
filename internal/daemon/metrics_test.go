package daemon_test

import (
	"net/http"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/katacron/katacron/backup"
	"github.com/katacron/katacron/internal/daemon"
	"github.com/katacron/katacron/internal/daemon/daemontest"
)

func awaitMetrics(t *testing.T, d *daemontest.Daemon, patterns ...string) {
	t.Helper()
	for _, pattern := range patterns {
		line := regexp.MustCompile(`(?m)^` + pattern + `$`)
		daemontest.Eventually(t, "the metrics have "+pattern, func() bool {
			return line.MatchString(d.Get("/metrics").Body)
		})
	}
}

func TestMetrics(t *testing.T) {
	t.Parallel()
	hub := daemontest.New(t, daemon.Config{
		Backups:    backup.Schedule{Dir: t.TempDir(), Cron: "@every 1s", Keep: 1},
		Reloadable: daemontest.WithHooks(daemontest.NewHook(t)).Reloadable,
	})
	spoke := daemontest.New(t, daemon.Config{})
	hub.Do("POST projects", `{"name":"p"}`)
	job := hub.Job("p", daemontest.NativeJob(hub.Issue("p", "Parent")))
	invite := hub.Do("POST projects/p/federation/invites", `{"name":"edge"}`)
	spoke.Do("POST federation/join", `{"code":%q}`, invite.Text("code"))
	awaitMetrics(t, spoke, `kata_hub_reachable{project="p"} 1`)
	awaitMetrics(t, hub,
		`kata_spoke_connected{project="p",spoke="edge"} 1`,
		`kata_spoke_lag_events{project="p",spoke="edge"} 0`,
		`kata_quarantined_events{project="p"} 0`,
		`kata_commit_duration_seconds_count [1-9]\d*`,
		`kata_delivery_lateness_seconds_count 0`,
		`kata_last_backup_timestamp_seconds [1-9][.\d]*e\+09`,
		`kata_backup_failing 0`,
	)

	spoke.Do("POST projects/p/federation/disable", `{}`)
	spoke.Do("PUT projects/p/cron/runs/"+daemontest.UID(), daemontest.Observation(job))
	awaitMetrics(t, spoke, `kata_hub_reachable{project="p"} 0`, `kata_sync_pending_events{project="p"} 1`)
	hub.Issue("p", "Unseen")
	awaitMetrics(t, hub,
		`kata_spoke_connected{project="p",spoke="edge"} 0`,
		`kata_spoke_lag_events{project="p",spoke="edge"} 1`,
	)

	hub.Stop()
	hub.Advance(90 * time.Minute)
	hub.Start()
	awaitMetrics(t, hub, `kata_delivery_lateness_seconds_count 1`, `kata_delivery_lateness_seconds_sum 18\d\d\.\d+`)

	hub.As("").Try("GET /metrics", "").WantStatus(http.StatusUnauthorized)
	hub.As("").Get("/healthz").Want("ok", "true")

	rules, err := os.ReadFile("../../examples/prometheus/alerts.yml")
	if err != nil {
		t.Fatal(err)
	}
	member := daemontest.New(t, daemon.Config{ClusterListen: "127.0.0.1:0"})
	member.Do("POST cluster/invites", "")
	awaitMetrics(t, member, `kata_cluster_member_healthy\{.*\} 1`)
	served := hub.Get("/metrics").Body + spoke.Get("/metrics").Body + member.Get("/metrics").Body
	for _, name := range regexp.MustCompile(`kata_\w+`).FindAllString(string(rules), -1) {
		if !strings.Contains(served, "\n"+name+" ") && !strings.Contains(served, "\n"+name+"{") {
			t.Errorf("the example rules use %s, which no daemon serves", name)
		}
	}
}
