package cli

import (
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/katacron/katacron/internal/cli/membertest"
	"github.com/katacron/katacron/internal/daemon"
	"github.com/katacron/katacron/internal/daemon/daemontest"
	"github.com/katacron/katacron/internal/daemon/home"
	"github.com/katacron/katacron/internal/runner/outbox"
)

// testHub is a daemon with the project demo, and two members in front of it. Commands run in another home.
type testHub struct {
	*daemontest.Daemon
	t             *testing.T
	home, list    string
	first, second *membertest.Member
}

func newTestHub(t *testing.T) *testHub {
	h := &testHub{Daemon: daemontest.New(t, daemon.Config{}), t: t, home: t.TempDir()}
	h.Do("POST projects", `{"name":"demo"}`)
	h.first, h.second = membertest.New(t, h.URL), membertest.New(t, h.URL)
	h.list = h.first.URL + ", " + h.second.URL + ","
	t.Setenv("KATA_HOME", h.home)
	t.Setenv("KATA_PROJECT", "demo")
	t.Setenv("KATA_SERVER", h.list)
	t.Setenv("KATA_AUTH_TOKEN", h.Token)
	return h
}

// useOwnHome has commands run in the daemon's home, with no token.
func (h *testHub) useOwnHome(server string) {
	h.t.Setenv("KATA_HOME", string(h.Config.Home))
	h.t.Setenv("KATA_SERVER", server)
	h.t.Setenv("KATA_AUTH_TOKEN", "")
}

// runningCommand collects both of a command's outputs.
type runningCommand struct {
	t         *testing.T
	interrupt func()
	wait      func() int

	mu     sync.Mutex
	output strings.Builder
}

func (c *runningCommand) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.output.Write(p)
}

func (c *runningCommand) text() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.output.String()
}

// kata starts a command, with the owner token on its standard input.
func (h *testHub) kata(args ...string) *runningCommand {
	ctx, cancel := context.WithTimeout(h.t.Context(), daemontest.Patience)
	status, in := make(chan int, 1), strings.NewReader(h.Token)
	c := &runningCommand{t: h.t, interrupt: cancel, wait: sync.OnceValue(func() int { return <-status })}
	go func() { status <- Main(ctx, args, in, c, c) }()
	h.t.Cleanup(func() { cancel(); c.wait() })
	return c
}

func (c *runningCommand) ends(status int, text string) {
	c.t.Helper()
	if got := c.wait(); got != status || !strings.Contains(c.text(), text) {
		c.t.Fatalf("got status %d and %q, want %d and %q", got, c.text(), status, text)
	}
}

func (c *runningCommand) prints(text string) {
	c.t.Helper()
	daemontest.Eventually(c.t, "it prints "+text, func() bool { return strings.Contains(c.text(), text) })
}

func TestCommandsTakeAListWhoseFirstMemberIsFrozen(t *testing.T) {
	h := newTestHub(t)
	h.first.Set(membertest.Frozen)
	h.kata("create", "One").ends(0, "One")
	h.kata("ui").ends(0, h.second.URL+"/")

	t.Setenv("KATA_SERVER", "")
	t.Setenv("KATA_AUTH_TOKEN", "")
	h.kata("login", "prod", "--server", h.list).ends(0, "Saved")
	h.kata("--daemon", "prod", "list").ends(0, "One")
}

func TestTokenGoesOnlyToTheOriginsInItsList(t *testing.T) {
	h := newTestHub(t)
	other := membertest.New(t, h.URL)
	h.kata("list", "--server", h.second.URL).ends(0, "")
	h.kata("list", "--server", h.second.URL+"/,"+h.first.URL).ends(0, "")
	h.kata("list", "--server", other.URL).ends(1, "not sent to the other one")
	h.kata("list", "--server", h.first.URL+","+other.URL).ends(1, "not sent to the other one")
	h.kata("list", "--server", ",").ends(3, "must be a URL")

	h.useOwnHome(other.URL + "," + h.URL)
	h.kata("list").ends(0, "")
	h.kata("list", "--server", other.URL+","+h.first.URL).ends(1, "owner token goes only to")
	if got := other.Count(""); got > 0 {
		t.Errorf("an address that has no token got %d requests", got)
	}

	// With a token, a list that names the home's daemon still reaches the others.
	t.Setenv("KATA_AUTH_TOKEN", h.Token)
	daemontest.Eventually(t, "the other address is used", func() bool {
		h.kata("list").ends(0, "")
		return other.Count("/issues") > 0
	})
}

func (h *testHub) addWrappedJob() {
	h.t.Helper()
	h.Do("POST projects/demo/cron/jobs", `{"name":"nightly","definition":{"version":1,"kind":"job","enabled":true,
		"trigger":{"kind":"manual"},"action":{"kind":"execute","command":"true"},
		"issue":{"kind":"on-failure"},"overlap":"allow","catchup":"skip"}}`)
}

func (h *testHub) wrap(server string) {
	h.t.Helper()
	h.t.Setenv("KATA_SERVER", server)
	h.kata("cron", "wrap", "nightly", "--", "true").ends(0, "")
}

func (h *testHub) runs() int {
	return strings.Count(h.Get("projects/demo/cron/runs").Raw("runs"), `"status":"succeeded"`)
}

func TestSpooledRunsOutlastAChangeOfTheList(t *testing.T) {
	h := newTestHub(t)
	h.addWrappedJob()
	elsewhere := membertest.New(t, h.URL)
	elsewhere.Set(membertest.Leaderless)
	h.first.Kill()
	h.second.Set(membertest.Leaderless)
	h.wrap(h.first.URL)
	h.wrap(h.first.URL + "," + elsewhere.URL)
	h.wrap(elsewhere.URL)

	h.second.Set(membertest.Live)
	h.wrap(h.list)
	daemontest.Eventually(t, "the runs for these addresses have arrived", func() bool {
		h.wrap(h.list)
		waiting, _ := outbox.In(h.home).Waiting()
		return len(waiting) <= 1
	})
	if waiting, _ := outbox.In(h.home).Waiting(); len(waiting) != 1 || h.runs() < 4 {
		t.Errorf("the hub has %d runs, and %v wait; want only the one for another server to wait", h.runs(), waiting)
	}
}

func TestDaemonDrainsARunWhoseListNamesIt(t *testing.T) {
	h := newTestHub(t)
	h.addWrappedJob()
	h.first.Kill()
	h.useOwnHome("")
	t.Setenv("KATA_AUTH_TOKEN", "junk")
	h.wrap(h.first.URL + "," + h.URL)
	daemontest.Eventually(t, "the run has arrived", func() bool { return h.runs() == 1 })
}

// wantEachEventOnce ends a tail that has JSON output, and compares that with the project's events.
func (h *testHub) wantEachEventOnce(tail *runningCommand) {
	h.t.Helper()
	h.Issue("demo", "the last")
	tail.prints("the last")
	tail.interrupt()
	tail.ends(0, "")
	type event struct {
		ID int64 `json:"id"`
	}
	var got, want []event
	for line := range strings.Lines(tail.text()) {
		// A long outage adds a note, which is no JSON.
		if e := (event{}); json.Unmarshal([]byte(line), &e) == nil {
			got = append(got, e)
		}
	}
	err := json.Unmarshal([]byte(h.Get("projects/demo/events").Raw("events")), &want)
	if err != nil || !slices.Equal(got, want) {
		h.t.Errorf("got the events %v, want %v: %v", got, want, err)
	}
}

// holdElection leaves a member without a leader until it has refused a request, and calls during meanwhile.
func (h *testHub) holdElection(m *membertest.Member, during func()) {
	m.Set(membertest.Leaderless)
	before := m.Count("/api/")
	m.Disconnect()
	during()
	daemontest.Eventually(h.t, "it has refused a request", func() bool { return m.Count("/api/") > before })
	m.Set(membertest.Live)
}

func TestTailCarriesOn(t *testing.T) {
	t.Run("at another member", func(t *testing.T) {
		h := newTestHub(t)
		h.second.Set(membertest.Leaderless)
		tail := h.kata("events", "--tail", "--json")
		tail.prints("project.created")
		h.second.Set(membertest.Live)
		h.first.Set(membertest.Frozen)
		h.Issue("demo", "during the outage")
		h.wantEachEventOnce(tail)
	})
	t.Run("at its one address", func(t *testing.T) {
		h := newTestHub(t)
		tail := h.kata("events", "--tail", "--json", "--server", h.first.URL)
		tail.prints("project.created")
		h.holdElection(h.first, func() { h.Issue("demo", "during the outage") })
		h.wantEachEventOnce(tail)
	})
	t.Run("when the home's daemon comes back at another address", func(t *testing.T) {
		h := newTestHub(t)
		h.useOwnHome("")
		tail := h.kata("events", "--tail", "--json")
		tail.prints("project.created")
		h.Stop()
		h.Start()
		h.wantEachEventOnce(tail)
	})
}

func TestTailEndsIfTheDaemonComesBackWithOtherEvents(t *testing.T) {
	h := newTestHub(t)
	h.useOwnHome("")
	h.Stop()
	database := h.Config.Home.Path(home.DatabaseFile)
	earlier, err := os.ReadFile(database)
	if err != nil {
		t.Fatal(err)
	}
	h.Start()
	h.Issue("demo", "to be lost")
	tail := h.kata("events", "--tail", "--json")
	tail.prints("to be lost")
	h.Stop()
	if err := os.WriteFile(database, earlier, 0o600); err != nil {
		t.Fatal(err)
	}
	h.Start()
	tail.ends(5, "come back without event")
}

// A hub's spokes can hand back what it has lost in another order, and leave the last event at its old ID.
func TestTailEndsAfterARestoreThatKeepsItsLastEvent(t *testing.T) {
	h := newTestHub(t)
	h.useOwnHome("")
	h.Issue("demo", "the last")
	tail := h.kata("events", "--tail", "--json")
	tail.prints("the last")
	h.Stop()
	file := filepath.Join(t.TempDir(), "backup.jsonl")
	h.kata("export", "--output", file).ends(0, "")
	h.kata("import", "--input", file, "--force").ends(0, "")
	h.Start()
	tail.ends(5, "has been restored")
}

func TestTailNamesADaemonThatIsAwayFromTheStart(t *testing.T) {
	h := newTestHub(t)
	h.first.Kill()
	h.second.Kill()
	h.kata("events", "--tail").ends(7, h.second.URL)
}

func TestInboxWaitCarriesOnThroughAnElection(t *testing.T) {
	h := newTestHub(t)
	ref := h.Issue("demo", "t")
	inbox := h.kata("inbox", "--for", "bot", "--wait", "1h", "--server", h.first.URL)
	daemontest.Eventually(t, "it waits", func() bool { return h.first.Count("wait_seconds") > 0 })
	h.holdElection(h.first, func() {
		h.kata("notify", ref, "--to", "bot", "--message", "Wake", "--server", h.second.URL).ends(0, "")
	})
	inbox.ends(0, "Wake")
}
