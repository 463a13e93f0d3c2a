package federation_test

import (
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/katacron/katacron/eventlog"
	"github.com/katacron/katacron/internal/daemon/daemontest"
	"github.com/katacron/katacron/internal/daemon/home"
	"github.com/katacron/katacron/proto"
)

// export is copyFile by way of a backup, which keeps no cursors.
func (n node) export() (putBack func()) {
	backup := n.Get("export").Body
	return func() {
		n.Stop()
		force := home.RestoreOptions{Force: true}
		if _, err := n.Config.Home.Restore(n.t.Context(), strings.NewReader(backup), force); err != nil {
			n.t.Fatal(err)
		}
	}
}

func eachWayToRestore(t *testing.T, test func(t *testing.T, save func(node) (putBack func()))) {
	t.Parallel()
	t.Run("copied file", func(t *testing.T) { test(t, node.copyFile) })
	t.Run("import", func(t *testing.T) { test(t, node.export) })
}

func TestRestoredHubIsHealedByItsSpokesAndDeliversNoChildTwice(t *testing.T) {
	eachWayToRestore(t, func(t *testing.T, save func(node) func()) {
		hub := newHub(t)
		parent := hub.Issue("p", "parent")
		hub.Job("p", daemontest.NativeJob(parent))
		worker, reader := hub.spoke(`{"name":"worker"}`), hub.spoke(`{"name":"reader","grant":"pull"}`)
		putBack := save(hub)

		hub.Advance(3 * time.Hour)
		hub.restart()
		hub.awaitChildren(parent, 3)
		children, lost := hub.children(parent), hub.Issue("p", "written after the copy")
		worker.sync()
		worker.Do("POST projects/p/issues/"+children[0]+"/actions/close", "")
		worker.Do("POST projects/p/issues/"+children[1]+"/actions/clear", `{"to":"worker"}`)
		hub.converge(worker, reader)
		worker.Stop()
		reader.Stop()

		// The hub stops waiting, delivers again, and grows past the spokes' cursors, before it hears from any.
		putBack()
		hub.Config.RecoveryWait = time.Millisecond
		hub.Start()
		hub.awaitChildren(parent, 3)
		for range 10 {
			hub.Issue("p", "written after the restore")
		}
		// A spoke that may write nothing brings back the hub's events, and the other spoke's.
		reader.Start()
		hub.converge(reader)
		hub.Get("projects/p/issues/" + lost)
		hub.Get("projects/p/issues/"+children[0]).Want("issue.status", "closed")
		if got := hub.children(parent); !slices.Equal(got, children) {
			t.Errorf("the children are %v, want %v", got, children)
		}
		inbox := hub.Get("projects/p/inbox?for=worker")
		if got := inbox.Each("requests", "issue_uid"); !slices.Equal(got, children[2:]) {
			t.Errorf("the inbox holds %v, want only the unhandled %v", got, children[2:])
		}
		worker.Start()
		hub.converge(worker, reader)
	})
}

func TestRestoredHubGetsAgainWhatItHadAcknowledged(t *testing.T) {
	hub := newHub(t)
	spoke := hub.spoke(`{"name":"edge"}`)
	putBack := hub.copyFile()
	acknowledged := spoke.Issue("p", "acknowledged")
	hub.converge(spoke)
	putBack()
	hub.Start()
	daemontest.Eventually(t, "the spoke has pushed again by itself", func() bool {
		return hub.Try("GET projects/p/issues/"+acknowledged, "").Status == 200
	})
	hub.converge(spoke)
}

func TestRestoredSpokeGetsBackItsOwnWork(t *testing.T) {
	eachWayToRestore(t, func(t *testing.T, save func(node) func()) {
		hub := newHub(t)
		job, run := hub.Job("p", daemontest.Job), "PUT projects/p/cron/runs/"+daemontest.UID()
		spoke := hub.spoke(`{"name":"edge"}`)
		putBack := save(spoke)
		forgotten := spoke.Issue("p", "written after the copy")
		createdAt := spoke.Do(run, daemontest.Observation(job)).Text("run.created_at")
		hub.converge(spoke)

		hub.Stop()
		putBack()
		spoke.Advance(time.Minute)
		spoke.Start()
		spoke.Do(run, daemontest.Observation(job)).Want("replayed", "false")
		fresh := spoke.Issue("p", "written after the restore")
		hub.Start()
		hub.converge(spoke)
		spoke.Get("projects/p/issues/" + forgotten)
		hub.Get("projects/p/issues/" + fresh)
		hub.Get(strings.TrimPrefix(run, "PUT ")).Want("run.created_at", createdAt)
	})
}

func TestRestoredSpokesLostRunKeepsTheOutcomeThatItHad(t *testing.T) {
	eachWayToRestore(t, func(t *testing.T, save func(node) func()) {
		hub := newHub(t)
		job, spoke := hub.Job("p", daemontest.Job), hub.spoke(`{"name":"edge"}`)
		ended, lost := "projects/p/cron/runs/"+daemontest.UID(), "projects/p/cron/runs/"+daemontest.UID()
		report := func(run, status string) {
			revision := `"expected_revision":` + spoke.Get(run).Raw("run.revision")
			spoke.Do("PUT "+run, strings.Replace(daemontest.Observation(job, revision), "running", status, 1))
		}
		spoke.Do("PUT "+ended, daemontest.Observation(job))
		spoke.Do("PUT "+lost, daemontest.Observation(job))
		putBack := save(spoke)
		spoke.Advance(time.Second)
		report(ended, "succeeded")
		hub.converge(spoke)

		hub.Stop()
		putBack()
		spoke.Advance(time.Minute)
		spoke.Start()
		report(ended, "unknown")
		report(lost, "unknown")
		hub.Start()
		hub.converge(spoke)
		hub.Get(ended).Want("run.status", "succeeded")
		hub.Get(lost).Want("run.status", "unknown")
	})
}

func TestSpokeCannotInventARestoredHubsPast(t *testing.T) {
	hub := newHub(t)
	spoke := hub.spoke(`{"name":"edge","grant":"write"}`)
	putBack := hub.copyFile()
	hub.Issue("p", "real")
	hub.converge(spoke)
	origin := parseUID(t, hub.Get("status").Text("instance_uid"))
	putBack()
	event := proto.Content{Type: proto.IssueCreated, IssueUID: proto.NewUID(time.Now()), Actor: "owner", Origin: origin}
	spoke.plant(event, `{"title":"invented"}`, eventlog.Tag{1})
	hub.Start()
	spoke.sync()
	if titles := hub.Get("projects/p/issues").Each("issues", "title"); !slices.Equal(titles, []string{"real"}) {
		t.Errorf("the hub holds %v", titles)
	}
}

func TestHubWithANewKeyIsTrustedOnlyAfterJoinReplace(t *testing.T) {
	hub := newHub(t)
	spoke := hub.spoke(`{"name":"edge"}`)
	hub.Stop()
	unpushed := spoke.Issue("p", "unpushed")
	if err := os.Remove(hub.Config.Home.Path(home.KeyFile)); err != nil {
		t.Fatal(err)
	}
	hub.Start()
	spoke.sync().Refused(403, "forbidden", "pinned")

	code := hub.invite(`{"name":"edge"}`)
	spoke.join(code).Refused(409, "conflict", "already a spoke")
	spoke.Do("POST federation/join", `{"code":%q,"replace":true}`, code)
	hub.Get("projects/p/issues/" + unpushed)
	hub.converge(spoke)
}
