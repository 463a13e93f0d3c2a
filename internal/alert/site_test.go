package alert_test

import (
	"encoding/json"
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/katacron/katacron/internal/daemon"
	"github.com/katacron/katacron/internal/daemon/daemontest"
	"github.com/katacron/katacron/proto"
)

func TestMain(m *testing.M) {
	// These tests mostly wait for the watcher's next pass, so more can run at once than there are cores.
	if err := flag.Set("test.parallel", "8"); err != nil {
		panic(err)
	}
	goleak.VerifyTestMain(m)
}

const (
	hourly = `"trigger":{"kind":"interval","interval_seconds":3600}`
	manual = `"trigger":{"kind":"manual"}`
	// Whoever runs an external job, only its evidence is seen.
	external = `"runner":{"placement":"external"}`
	watched  = `"monitor":{"notify":"ops"}`
)

// node is a daemon that holds the project p.
type node struct {
	*daemontest.Daemon
	t *testing.T
}

// hub owns p, and posts all but its canary's messages to its hook.
type hub struct {
	node
	hook   *daemontest.Hook
	canary daemontest.Reply
	spokes []node
	// runners go on checking in.
	runners []*runner
}

func newHub(t *testing.T, changes ...func(*daemon.Config)) *hub {
	t.Parallel()
	h := &hub{hook: daemontest.NewHook(t)}
	h.hook.Config.For = []string{"ops", "owner"}
	cfg := daemontest.WithHooks(h.hook)
	for _, change := range changes {
		change(&cfg)
	}
	h.node = node{daemontest.New(t, cfg), t}
	h.Do("POST projects", `{"name":"p"}`)
	h.canary = h.job("canary", manual, external, `"monitor":{"notify":"nobody"}`)
	return h
}

func (h *hub) job(name string, members ...string) daemontest.Reply {
	h.t.Helper()
	return h.Do("POST projects/p/cron/jobs", `{"name":%q,"definition":%s}`, name, definition(members))
}

func definition(members []string) string {
	if !strings.Contains(strings.Join(members, ""), `"overlap"`) {
		members = append(members, `"overlap":"allow"`)
	}
	const common = `"version":1,"kind":"job","enabled":true,"action":{"kind":"execute","command":"true"},` +
		`"issue":{"kind":"on-failure"},"catchup":"skip"`
	return "{" + common + "," + strings.Join(members, ",") + "}"
}

func path(job daemontest.Reply) string { return "projects/p/cron/jobs/" + job.Text("job.uid") }

func (h *hub) spoke(name string, changes ...func(*daemon.Config)) node {
	var cfg daemon.Config
	for _, change := range changes {
		change(&cfg)
	}
	spoke := node{daemontest.New(h.t, cfg), h.t}
	code := h.Do("POST projects/p/federation/invites", `{"name":%q}`, name).Text("code")
	spoke.Do("POST federation/join", `{"code":%q}`, code)
	spoke.sync()
	h.spokes = append(h.spokes, spoke)
	return spoke
}

// pass moves every clock ahead. The spokes that can then sync, as they would have meanwhile.
func (h *hub) pass(d time.Duration) {
	for _, n := range append(h.spokes, h.node) {
		n.Advance(d)
	}
	for _, spoke := range h.spokes {
		spoke.Try("POST projects/p/federation/sync", "")
	}
}

func (n node) sync() {
	n.t.Helper()
	daemontest.Eventually(n.t, "the spoke has synced", func() bool {
		return n.Try("POST projects/p/federation/sync", "").Status == 200
	})
}

// run is evidence of a run that started at one time, whatever is said of it later.
type run struct {
	node
	job          daemontest.Reply
	uid, started string
	// label is its machine's, and message its summary's.
	label, message string
	revision       int
}

func (n node) report(job daemontest.Reply, status string) *run {
	n.t.Helper()
	return n.reportAt(job, status, n.Now())
}

func (n node) reportAt(job daemontest.Reply, status string, started time.Time) *run {
	n.t.Helper()
	r := &run{node: n, job: job, uid: daemontest.UID(), started: started.UTC().Format(time.RFC3339Nano)}
	r.becomes(status)
	return r
}

func (n node) reportOn(machine string, job daemontest.Reply, status, message string) *run {
	n.t.Helper()
	r := &run{node: n, job: job, uid: daemontest.UID(), label: machine, message: message}
	r.started = n.Now().UTC().Format(time.RFC3339Nano)
	r.becomes(status)
	return r
}

func (r *run) becomes(status string) {
	r.t.Helper()
	const body = `{"job_uid":%q,"definition_event_uid":%q,"status":%q,"executor_label":%q,` +
		`"summary":{"version":1,"message":%q},"started_at":%q,"expected_revision":%d}`
	r.Do("PUT projects/p/cron/runs/"+r.uid, body,
		r.job.Text("job.uid"), r.job.Text("job.definition_event_uid"),
		status, r.label, r.message, r.started, r.revision)
	r.revision++
}

func (h *hub) titles(status string) (titles []string) {
	titles = h.Get("projects/p/issues?status="+status).Each("issues", "title")
	slices.Sort(titles)
	return titles
}

// settle returns once the watcher has looked at all that has happened. It has by the time that a job
// which failed afterwards has had its alert.
func (h *hub) settle() {
	h.t.Helper()
	for _, r := range h.runners {
		r.checkIn()
	}
	for _, status := range []string{"failed", "succeeded"} {
		h.report(h.canary, status)
		daemontest.Eventually(h.t, "the canary has been seen to have "+status, func() bool {
			return slices.ContainsFunc(h.open(), isCanary) == (status == "failed")
		})
	}
}

func isCanary(title string) bool { return strings.HasPrefix(title, "canary") }

func (n node) open() []string {
	return slices.Sorted(slices.Values(n.Get("alerts").Each("alerts", "title")))
}

// alerts waits until these are the titles of the open alerts, and checks that they stay so.
func (h *hub) alerts(want ...string) {
	h.t.Helper()
	deadline := time.Now().Add(daemontest.Patience)
	for !slices.Equal(h.open(), want) && time.Now().Before(deadline) {
		time.Sleep(10 * time.Millisecond)
	}
	h.settle()
	if got := h.open(); !slices.Equal(got, want) {
		h.t.Fatalf("the open alerts are %q, want %q", got, want)
	}
}

// alert returns the only open alert.
func (n node) alert() (alert proto.Alert) {
	n.t.Helper()
	list := n.Get("alerts")
	if err := json.Unmarshal([]byte(list.Raw("alerts.0")), &alert); err != nil || list.Raw("alerts.1") != "" {
		n.t.Fatalf("want one alert, got %s (%v)", list.Body, err)
	}
	return alert
}

// over and update give the forms in which posted shows a recovery and an update.
func over(title string) string   { return "resolved: " + title }
func update(title string) string { return "updated: " + title }

// told returns all that the hook has been told of alerts, once a request made now has reached it.
func (h *hub) told() (all []string) {
	h.t.Helper()
	last := h.Issue("p", "last")
	h.Do("POST projects/p/issues/"+last+"/actions/notify", `{"to":"ops","message":"last"}`)
	var taken []daemontest.Reply
	daemontest.Eventually(h.t, "the last message is posted", func() bool {
		_, taken = h.hook.Messages()
		return slices.ContainsFunc(taken, func(m daemontest.Reply) bool { return strings.Contains(m.Body, last) })
	})
	for _, m := range taken {
		if m.Raw("data.alert") != "" {
			news := m.Text("data.alert.status") + ": " + m.Text("data.alert.title")
			all = append(all, strings.TrimPrefix(news, "raised: "))
		}
	}
	return all
}

func (h *hub) posted(want ...string) {
	h.t.Helper()
	if got := h.told(); !slices.Equal(got, want) {
		h.t.Errorf("the webhook got %q, want %q", got, want)
	}
}

// awaitPosted is posted for the messages that no event brings about, which may come after a later request.
func (h *hub) awaitPosted(want ...string) {
	h.t.Helper()
	daemontest.Eventually(h.t, "the webhook has its messages", func() bool { return len(h.told()) >= len(want) })
	h.posted(want...)
}

func contains(t *testing.T, text string, words ...string) {
	t.Helper()
	for _, word := range words {
		if !strings.Contains(text, word) {
			t.Errorf("%q is missing from: %s", word, text)
		}
	}
}

func (h *hub) says(job daemontest.Reply, words ...string) {
	h.t.Helper()
	contains(h.t, h.Get(path(job)+"/status").Raw("watches"), words...)
}

// disconnect switches a spoke's federation off, and waits until the hub has noticed.
func (h *hub) disconnect(spoke int) {
	h.spokes[spoke].Do("POST projects/p/federation/disable", `{}`)
	daemontest.Eventually(h.t, "the hub misses its spoke", func() bool {
		return h.Get("projects/p/federation").Raw(fmt.Sprintf("spokes.%d.connected", spoke)) != "true"
	})
	h.settle() // its last request may still be on its way, and must arrive before the clock is moved
}

// skip reports that a machine skipped the present occurrence of a job.
func (n node) skip(job daemontest.Reply, reason string) {
	const body = `{"skips":[{"job_uid":%q,"definition_event_uid":%q,"first":%[3]q,"last":%[3]q,"count":1,` +
		`"reason":%q,"machine":"web-1"}]}`
	now := n.Now().UTC().Format(time.RFC3339)
	n.Do("POST projects/p/cron/skips", body, job.Text("job.uid"), job.Text("job.definition_event_uid"), now, reason)
}
