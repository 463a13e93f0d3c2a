package alert_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/katacron/katacron/internal/alert/notify"
	"github.com/katacron/katacron/internal/daemon"
	"github.com/katacron/katacron/internal/daemon/daemontest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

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

// hub owns p, and posts the requests for ops to its hook.
type hub struct {
	node
	hook   *daemontest.Hook
	canary daemontest.Reply
	spokes []node
}

func newHub(t *testing.T) *hub {
	t.Parallel()
	h := &hub{hook: daemontest.NewHook(t)}
	h.hook.Config.For = []string{"ops"}
	h.node = node{daemontest.New(t, daemon.Config{Webhooks: []notify.Config{h.hook.Config}}), t}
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

func (h *hub) spoke(name string) node {
	spoke := node{daemontest.New(h.t, daemon.Config{}), h.t}
	code := h.Do("POST projects/p/federation/invites", `{"name":%q}`, name).Text("code")
	spoke.Do("POST federation/join", `{"code":%q}`, code)
	spoke.sync()
	h.spokes = append(h.spokes, spoke)
	return spoke
}

// pass moves every clock ahead.
func (h *hub) pass(d time.Duration) {
	for _, n := range append(h.spokes, h.node) {
		n.Advance(d)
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
	revision     int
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

func (r *run) becomes(status string) {
	r.t.Helper()
	const body = `{"job_uid":%q,"definition_event_uid":%q,"status":%q,"summary":{"version":1},` +
		`"started_at":%q,"expected_revision":%d}`
	r.Do("PUT projects/p/cron/runs/"+r.uid, body,
		r.job.Text("job.uid"), r.job.Text("job.definition_event_uid"), status, r.started, r.revision)
	r.revision++
}

func (h *hub) titles(status string) (titles []string) {
	titles = h.Get("projects/p/issues?status="+status).Each("issues", "title")
	slices.Sort(titles)
	return titles
}

// settle returns once the monitors have looked at all that has happened: they
// have by the time that a job which failed afterwards has had its alert.
func (h *hub) settle() {
	h.t.Helper()
	for _, status := range []string{"failed", "succeeded"} {
		h.report(h.canary, status)
		daemontest.Eventually(h.t, "the canary has been seen to have "+status, func() bool {
			return slices.ContainsFunc(h.titles("open"), isCanary) == (status == "failed")
		})
	}
}

func isCanary(title string) bool { return strings.HasPrefix(title, "canary") }

// alerts checks the titles of the open issues, once the monitors have settled.
func (h *hub) alerts(want ...string) {
	h.t.Helper()
	h.settle()
	if got := h.titles("open"); !slices.Equal(got, want) {
		h.t.Fatalf("the open alerts are %q, want %q", got, want)
	}
}

// posted checks all that the hook has been told, once a request made now has reached it.
func (h *hub) posted(want ...string) {
	h.t.Helper()
	last := h.Do("POST projects/p/issues", `{"title":"last"}`).Text("issue.uid")
	h.Do("POST projects/p/issues/"+last+"/actions/notify", `{"to":"ops","message":"last"}`)
	var got []string
	daemontest.Eventually(h.t, "the last message is posted", func() bool {
		got = h.hook.Await(h.t, 1, "data.message")
		return slices.Contains(got, "last")
	})
	got = got[:len(got)-1]
	if !slices.Equal(got, want) {
		h.t.Errorf("the webhook got %q, want %q", got, want)
	}
}

func (h *hub) says(job daemontest.Reply, words ...string) {
	h.t.Helper()
	status := h.Get(path(job) + "/status").Raw("watches")
	for _, word := range words {
		if !strings.Contains(status, word) {
			h.t.Errorf("the monitor does not say %q: %s", word, status)
		}
	}
}

func (h *hub) awaitOffline(spoke int) {
	daemontest.Eventually(h.t, "the hub misses its spoke", func() bool {
		return h.Get("projects/p/federation").Raw(fmt.Sprintf("spokes.%d.connected", spoke)) != "true"
	})
}
