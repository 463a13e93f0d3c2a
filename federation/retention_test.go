package federation_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/katacron/katacron/eventlog"
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/daemon/daemontest"
	"github.com/katacron/katacron/proto"
)

const runsPath = "projects/p/cron/runs/"

// retaining returns a hub that keeps runs for an hour, and a job of it.
func retaining(t *testing.T) (node, daemontest.Reply) {
	t.Helper()
	hub := newHub(t)
	hub.Do("PUT projects/p/retention", `{"keep_runs_seconds":3600}`)
	return hub, hub.Job("p", daemontest.Job)
}

func outcome(job daemontest.Reply, status string, members ...string) string {
	return strings.Replace(daemontest.Observation(job, members...), "running", status, 1)
}

func (n node) finishRun(job daemontest.Reply) string {
	n.t.Helper()
	return n.Do("PUT "+runsPath+daemontest.UID(), outcome(job, "succeeded")).Text("run.uid")
}

// age restarts the daemon two hours later, lets it run for the day that such a gap asks for, and waits
// until it has pruned what it will.
func (n node) age() {
	n.t.Helper()
	n.Stop()
	n.Advance(2 * time.Hour)
	n.Start()
	n.Advance(fold.SettlingTime)
	daemontest.Eventually(n.t, "the runs are pruned", func() bool {
		return n.Get("projects/p/retention").Text("expired_runs") == "0"
	})
}

func (n node) wantRuns(want ...string) {
	n.t.Helper()
	got := n.Get("projects/p/cron/runs").Each("runs", "uid")
	if !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want))) {
		n.t.Errorf("the runs are %v, want %v", got, want)
	}
}

func TestOnlyTheHubPrunesAndEachSpokeHearsOfTheRunsThatItHolds(t *testing.T) {
	hub, job := retaining(t)
	all, own := hub.spoke(`{"name":"all"}`), hub.spoke(`{"name":"own","runs":"own"}`)
	hubs := hub.finishRun(job)
	owns := own.finishRun(job)
	running := own.Do("PUT "+runsPath+daemontest.UID(), daemontest.Observation(job)).Text("run.uid")
	own.sync()
	hub.converge(all)
	all.age()
	all.Get("projects/p/retention").Want("pruning", "false").Want("keep_runs_seconds", "3600")
	all.wantRuns(hubs, owns, running)

	hub.age()
	hub.converge(all)
	own.sync()
	for _, n := range []node{hub, all, own, hub.spoke(`{"name":"late"}`)} {
		n.wantRuns(running)
		n.verify().Want("projects.0.run_digests.own", hub.verify().Text("projects.0.run_digests.own"))
	}
	if sent := strings.Join(own.events("payload"), ""); strings.Contains(sent, hubs) || !strings.Contains(sent, owns) {
		t.Errorf("a spoke that takes only its own runs holds %s", sent)
	}
}

func TestRestoredSpokeCannotBringBackAPrunedRun(t *testing.T) {
	eachWayToRestore(t, func(t *testing.T, save func(node) func()) {
		hub, job := retaining(t)
		spoke := hub.spoke(`{"name":"edge"}`)
		hub.Stop()
		spoke.finishRun(job)
		putBack := save(spoke)
		hub.Start()
		hub.converge(spoke)
		hub.age()
		hub.converge(spoke)

		putBack()
		spoke.Start()
		hub.converge(spoke)
		hub.wantRuns()
		spoke.status().Want("quarantined", "0")
	})
}

func TestLongAbsentSpokesEvidenceCountsFromItsArrival(t *testing.T) {
	hub, job := retaining(t)
	spoke := hub.spoke(`{"name":"edge"}`)
	revived := spoke.finishRun(job)
	spoke.finishRun(job)
	hub.converge(spoke)
	hub.Stop()
	unpushed := spoke.finishRun(job)
	revision := spoke.Do("PUT "+runsPath+revived, outcome(job, "failed", `"expected_revision":1`)).Text("run.revision")
	spoke.Stop()

	hub.age()
	hub.wantRuns()
	spoke.Start()
	hub.converge(spoke)
	hub.Get("projects/p/retention").Want("expired_runs", "0")
	for _, n := range []node{hub, spoke} {
		n.wantRuns(revived, unpushed)
		now := n.Get(runsPath+revived).Want("run.status", "failed").Text("run.revision")
		if len(now) == len(revision) && now < revision {
			t.Errorf("the revision fell from %s to %s", revision, now)
		}
	}
	if at := spoke.status().Want("quarantined", "0").Raw("hub_restored_at"); at != "" {
		t.Errorf("the spoke took the prune for a restore of its hub, at %s", at)
	}
	hub.age()
	hub.converge(spoke)
	spoke.wantRuns()
}

func TestSpokeCanNeitherPruneNorSetRetention(t *testing.T) {
	hub, job := retaining(t)
	run := hub.finishRun(job)
	for event, payload := range map[proto.EventType]string{
		proto.RunsPruned:   `{"actor":"owner","runs":{"` + run + `":[4000000000000,0]}}`,
		proto.RetentionSet: `{"keep_runs_seconds":1}`,
	} {
		spoke := hub.spoke(`{"name":"edge","grant":"write"}`)
		if r := spoke.Try("PUT projects/p/retention", `{"keep_runs_seconds":1}`); r.Status/100 != 4 {
			t.Errorf("the spoke answered %d %s", r.Status, r.Body)
		}
		spoke.plant(proto.Content{Type: event}, payload, eventlog.Tag{})
		spoke.sync().Want("quarantined", "1")
		spoke.Stop()
	}
	hub.wantRuns(run)
	hub.Get("projects/p/retention").Want("keep_runs_seconds", "3600")
}

func TestAdoptionStaysOverWhenItsRunsExpire(t *testing.T) {
	hub, _ := retaining(t)
	spoke := newNode(t)
	spoke.Do("POST projects", `{"name":"p"}`)
	job := spoke.Do("POST projects/p/cron/jobs", `{"name":"own","definition":%s}`, daemontest.Job)
	spoke.finishRun(job)
	spoke.finishRun(job)
	spoke.Do("POST federation/join", `{"code":%q}`, hub.invite(`{"name":"edge","adopt":true,"grant":"write"}`))
	hub.converge(spoke)
	hub.age()
	hub.converge(spoke)
	hub.wantRuns()
	hub.status().Want("spokes.0.state", "joined")
}

func TestRestoredHubDoesNotPruneByARetentionThatWasSinceLifted(t *testing.T) {
	hub, job := retaining(t)
	spoke := hub.spoke(`{"name":"edge"}`)
	run := hub.finishRun(job)
	putBack := hub.export()
	hub.Do("PUT projects/p/retention", `{"keep_runs_seconds":0}`)
	hub.converge(spoke)
	spoke.Stop()
	putBack()
	hub.Advance(72 * time.Hour)
	hub.Config.RecoveryWait = time.Millisecond
	hub.Start()
	daemontest.Eventually(t, "pruning is held", func() bool {
		return hub.Get("projects/p/retention").Raw("held_until") != ""
	})
	spoke.Start()
	hub.converge(spoke)
	hub.wantRuns(run)

	hub.Do("PUT projects/p/retention", `{"keep_runs_seconds":3600}`)
	hub.age()
	hub.wantRuns()
}

func TestMergeThatWouldShortenARetentionIsRefused(t *testing.T) {
	d := newNode(t)
	d.Do("POST projects", `{"name":"p"}`)
	d.Do("POST projects", `{"name":"noisy"}`)
	d.finishRun(d.Job("p", daemontest.Job))
	d.Do("PUT projects/noisy/retention", `{"keep_runs_seconds":3600}`)
	d.Try("POST projects/p/merge", `{"target":"noisy"}`).Refused(409, "conflict", "would prune")
	d.Do("PUT projects/p/retention", `{"keep_runs_seconds":3600}`)
	d.Do("POST projects/p/merge", `{"target":"noisy"}`)
}
