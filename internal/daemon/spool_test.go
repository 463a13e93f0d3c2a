package daemon_test

import (
	"strings"
	"testing"
	"time"

	"github.com/katacron/katacron/internal/daemon"
	"github.com/katacron/katacron/internal/daemon/daemontest"
	"github.com/katacron/katacron/internal/runner/outbox"
	"github.com/katacron/katacron/proto"
)

func newSpoolHub(t *testing.T) *daemontest.Daemon {
	const job = `{"version":1,"kind":"job","enabled":true,"trigger":{"kind":"manual"},"overlap":"allow",` +
		`"catchup":"skip","action":{"kind":"execute","command":"true"},"issue":{"kind":"on-failure"}}`
	hub := daemontest.New(t, daemon.Config{})
	hub.Do("POST projects", `{"name":"p"}`)
	hub.Do("POST projects/p/cron/jobs", `{"name":"j","definition":%s}`, job)
	return hub
}

// spoolRun leaves a run of job j in a daemon's spool, waits until it is drained, and returns its path in the API.
func spoolRun(t *testing.T, d *daemontest.Daemon, change func(*outbox.Record)) string {
	t.Helper()
	record := outbox.Record{UID: proto.NewUID(time.Now()), Job: "j", Executor: "web-1"}
	record.Evidence = proto.Evidence{Status: proto.RunSucceeded, Summary: proto.Summary{Version: 1}}
	change(&record)
	dir := outbox.In(string(d.Config.Home))
	d.Stop()
	if err := dir.Add(&record); err != nil {
		t.Fatal(err)
	}
	d.Start()
	daemontest.Eventually(t, "the spool is drained", func() bool {
		waiting, err := dir.Waiting()
		return err == nil && len(waiting) == 0
	})
	return "projects/p/cron/runs/" + record.UID.String()
}

func TestASpooledRunGetsTheActorThatTheAPIWouldGiveIt(t *testing.T) {
	t.Parallel()
	hub := newSpoolHub(t)
	asAda := func(r *outbox.Record) { r.Actor = "ada" }
	hub.Get(spoolRun(t, hub, func(*outbox.Record) {})).Want("run.actor", "owner")
	hub.Get(spoolRun(t, hub, asAda)).Want("run.actor", "ada")

	invite := hub.Do("POST projects/p/federation/invites", `{"name":"edge","grant":%q}`, proto.GrantEvidence)
	spoke := daemontest.New(t, daemon.Config{})
	spoke.Do("POST federation/join", `{"code":%q}`, invite.Text("code"))
	daemontest.Eventually(t, "the spoke has synced", func() bool {
		return spoke.Try("POST projects/p/federation/sync", "").Status == 200
	})
	spoke.Get(spoolRun(t, spoke, asAda)).Want("run.actor", "edge")
}

func TestASpooledRunThatTheAPIWouldRefuseIsSetAside(t *testing.T) {
	t.Parallel()
	hub := newSpoolHub(t)
	for wantReason, change := range map[string]func(*outbox.Record){
		"status":       func(r *outbox.Record) { r.Evidence.Status = "done" },
		"larger than":  func(r *outbox.Record) { r.Executor = strings.Repeat("x", proto.MaxObservationBytes) },
		"no job named": func(r *outbox.Record) { r.Job = "other" },
		"elsewhere":    func(r *outbox.Record) { r.Project = "elsewhere" },
	} {
		hub.Try("GET "+spoolRun(t, hub, change), "").Refused(404, "not_found", "no run")
		refused, err := outbox.In(string(hub.Config.Home)).Refused().Waiting()
		if err != nil || len(refused) == 0 {
			t.Fatalf("%s: nothing was set aside: %v", wantReason, err)
		}
		if reason := outbox.Reason(refused[len(refused)-1]); !strings.Contains(reason, wantReason) {
			t.Errorf("the reason is %q, and should hold %q", reason, wantReason)
		}
	}
}
