package federation_test

import (
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/katacron/katacron/internal/daemon"
	"github.com/katacron/katacron/internal/daemon/daemontest"
	"github.com/katacron/katacron/internal/daemon/home"
)

// image returns a function that starts a daemon on a copy of this one's home, as that is now.
func (n node) image() (boot func() node) {
	copyOf := func(dir home.Dir) home.Dir {
		copied := n.t.TempDir()
		if err := os.CopyFS(copied, os.DirFS(string(dir))); err != nil {
			n.t.Fatal(err)
		}
		return home.Dir(copied)
	}
	n.Stop()
	image := copyOf(n.Config.Home)
	n.Start()
	n.sync().WantStatus(200)
	return func() node { return node{daemontest.New(n.t, daemon.Config{Home: copyOf(image)}), n.t} }
}

func (n node) awaitCloned() {
	n.t.Helper()
	daemontest.Eventually(n.t, "the copy is refused", func() bool { return n.status().Text("state") == "cloned" })
}

func (n node) cloneAlerts() []string {
	n.t.Helper()
	isOther := func(alert string) bool { return !strings.Contains(alert, `"cause":"cloned"`) }
	return slices.DeleteFunc(n.Get("alerts").Each("alerts", ""), isOther)
}

func TestOfSixCopiesTheFirstGoesOnAndTheHubRaisesAnAlert(t *testing.T) {
	onEachBroker(t, func(t *testing.T, hub node) {
		job, issue := hub.Job("p", daemontest.Job), hub.Issue("p", "to lease")
		original := hub.spoke(`{"name":"edge"}`)
		boot := original.image()
		var copies []node
		for range 5 {
			copies = append(copies, boot())
		}
		onlyTheOriginalIsServed := func(id string) {
			for _, c := range copies {
				c.awaitCloned()
				daemontest.Eventually(t, "the hub answers the copy", func() bool {
					return c.Try("POST projects/p/federation/sync", "").Raw("error.data.state") == `"cloned"`
				})
				c.claim(job, id).Refused(503, "unavailable", "is a copy of spoke edge")
				c.Try("POST projects/p/issues/"+issue+"/lease", "{}").Refused(503, "unavailable", "is a copy")
			}
			original.sync().WantStatus(200)
		}
		onlyTheOriginalIsServed("1")
		original.claim(job, "1").Want("results.0.verdict", "done")
		daemontest.Eventually(t, "the alert names the spoke and the way out", func() bool {
			alert := strings.Join(hub.cloneAlerts(), "")
			return strings.Contains(alert, `["edge"]`) && strings.Contains(alert, "6 daemons") &&
				strings.Contains(alert, "kata up --join")
		})

		hub.restart()
		onlyTheOriginalIsServed("2")
		daemontest.Eventually(t, "the alert is raised again", func() bool {
			copies[0].Try("POST projects/p/federation/sync", "")
			return len(hub.cloneAlerts()) == 1
		})
		for _, c := range copies {
			c.Stop()
		}
		hub.Advance(time.Minute)
		daemontest.Eventually(t, "the alert ends", func() bool { return len(hub.cloneAlerts()) == 0 })
	})
}

func TestACopyTakesOverFromASpokeThatIsGone(t *testing.T) {
	onEachBroker(t, func(t *testing.T, hub node) {
		original := hub.spoke(`{"name":"edge"}`)
		copied := original.image()()
		copied.awaitCloned()
		copied.Do("POST projects/p/issues", `{"title":"written on the copy"}`)
		original.Stop()
		daemontest.Eventually(t, "the copy is served", func() bool {
			hub.Advance(10 * time.Second)
			return copied.Try("POST projects/p/federation/sync", "").Status == 200
		})
		hub.converge(copied)
	})
}

func TestACopyThatStartsAfreshJoinsAsANewMachine(t *testing.T) {
	hub := newHub(t)
	code, _ := hub.machineCode(`{}`)
	original := hub.machine(code, "web")
	copied := original.image()()
	copied.awaitCloned()
	dir := copied.Config.Home
	if err := dir.StartAfresh(); err == nil {
		t.Error("a home started afresh under its running daemon")
	}
	copied.Stop()
	if err := dir.StartAfresh(); err != nil {
		t.Fatal(err)
	}
	copied.Start()
	copied.joinAs(code, "web", `,"any_name":true`).WantStatus(200).Want("enrollment.name", "web-2")
	original.sync().WantStatus(200)
	if copied.Token == original.Token {
		t.Error("the owner token is still shared")
	}
	isCurrent := func(file os.DirEntry) bool { return !strings.Contains(file.Name(), ".replaced-") }
	if kept := slices.DeleteFunc(given(os.ReadDir(string(dir))), isCurrent); len(kept) != 3 {
		t.Errorf("these files were set aside: %v", kept)
	}

	hub.Stop()
	if err := hub.Config.Home.StartAfresh(); err == nil || !strings.Contains(err.Error(), "owns the project p") {
		t.Errorf("the hub's home gives %v", err)
	}
}

func TestARestartOrARestoreOfASpokeIsNoClone(t *testing.T) {
	onEachBroker(t, func(t *testing.T, hub node) {
		spoke := hub.spoke(`{"name":"edge"}`)
		putBack := spoke.export()
		spoke.restart()
		spoke.Do("POST projects/p/federation/sync", "")
		putBack()
		spoke.Start()
		spoke.Do("POST projects/p/federation/sync", "")
		if alerts := append(hub.cloneAlerts(), spoke.cloneAlerts()...); len(alerts) > 0 {
			t.Errorf("there are alerts: %v", alerts)
		}
	})
}
