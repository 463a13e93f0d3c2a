package notify_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/katacron/katacron/internal/daemon/daemontest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func start(t *testing.T, hooks ...*daemontest.Hook) *daemontest.Daemon {
	for i, hook := range hooks {
		hook.Config.Name = fmt.Sprint("hook-", i)
	}
	return daemontest.New(t, daemontest.WithHooks(hooks...))
}

func setUp(t *testing.T) (*daemontest.Daemon, *daemontest.Hook) {
	t.Parallel()
	hook := daemontest.NewHook(t)
	d := start(t, hook)
	d.Do("POST projects", `{"name":"p"}`)
	return d, hook
}

func ask(d *daemontest.Daemon, project, to, message string) {
	issue := d.Issue(project, "Disk")
	d.Do("POST projects/"+project+"/issues/"+issue+"/actions/notify", `{"to":%q,"message":%q}`, to, message)
}

func want(t *testing.T, got []string, expected ...string) {
	t.Helper()
	if !slices.Equal(got, expected) {
		t.Errorf("the webhook got %q, want %q", got, expected)
	}
}

func TestAMessageNamesItsRequest(t *testing.T) {
	d, hook := setUp(t)
	ask(d, "p", "ops", "<!channel> @here [look](http://example.com) & see")
	hook.Await(t, 1, "type")
	_, taken := hook.Messages()
	request := d.Get("projects/p/inbox?for=ops")
	const escaped = "&lt;!channel&gt; @\u200bhere [look]\u200b(http://example.com) &amp; see"
	taken[0].WantFields("", "type timestamp text data").
		Want("type", "inbox.request").
		Want("data.project", "p").
		Want("data.recipient", "ops").
		Want("data.message", request.Text("requests.0.message")).
		Want("data.request_uid", request.Text("requests.0.request_uid")).
		Want("text", "p#"+request.Text("requests.0.ref")+", for ops: "+escaped+" (Disk)")
}

func TestRequestsThatTheDaemonMakesArePosted(t *testing.T) {
	d, hook := setUp(t)
	d.Job("p", daemontest.NativeJob(d.Issue("p", "Parent")))
	deadline := d.Now().Add(90 * time.Minute).UTC().Format(time.RFC3339)
	d.Do("POST projects/p/issues", `{"title":"Due","owner":"ann","metadata":{"deadline_on":%q}}`, deadline)
	d.Stop()
	d.Advance(100 * time.Minute)
	d.Start()
	posted := hook.Await(t, 2, "data.request_uid")
	slices.Sort(posted)
	inboxes := slices.Concat(
		d.Get("projects/p/inbox?for=worker").Each("requests", "request_uid"),
		d.Get("projects/p/inbox?for=ann").Each("requests", "request_uid"),
	)
	want(t, posted, slices.Sorted(slices.Values(inboxes))...)
}

func TestMessagesWaitInOrderThroughFailuresAndARestart(t *testing.T) {
	d, hook := setUp(t)
	ask(d, "p", "ops", "0")
	daemontest.Eventually(t, "the first is delivered", func() bool {
		return d.Get("status").Raw("webhooks.0.last_success_at") != ""
	})
	hook.Answer(http.StatusTemporaryRedirect)
	for i := 1; i <= 3; i++ {
		ask(d, "p", "ops", fmt.Sprint(i))
	}
	daemontest.Eventually(t, "the message is tried again", func() bool {
		tried, _ := hook.Messages()
		return len(tried) >= 3
	})
	d.Get("status").Want("webhooks.0.last_error", "the endpoint answered HTTP 307")
	if metrics := d.Get("/metrics").Body; !strings.Contains(metrics, `kata_webhook_failing{webhook="hook-0"} 1`) {
		t.Errorf("the metrics do not show the failure:\n%s", metrics)
	}
	d.Stop()
	hook.Answer(http.StatusOK)
	d.Start()
	want(t, hook.Await(t, 4, "data.message"), "0", "1", "2", "3")
	tried, taken := hook.Messages()
	id := func(r daemontest.Reply) string { return r.Header.Get("Webhook-Id") }
	attempt, repeat, next := id(tried[1]), id(taken[1]), id(taken[2])
	if attempt != repeat || repeat == next {
		t.Errorf("the ids of an attempt, its repeat and the next message are %s, %s and %s", attempt, repeat, next)
	}
}

func TestAnEndpointThatIsAwayHoldsUpNoOtherAndIsNotNamed(t *testing.T) {
	t.Parallel()
	away, hook := daemontest.NewHook(t), daemontest.NewHook(t)
	away.Config.URL = strings.Replace(away.Config.URL, "http:", "https:", 1)
	hook.Config.Projects, hook.Config.For = []string{"p"}, []string{"ops"}
	d := start(t, away, hook)
	d.Do("POST projects", `{"name":"p"}`)
	d.Do("POST projects", `{"name":"q"}`)
	ask(d, "q", "ops", "another project's")
	ask(d, "p", "dev", "another inbox's")
	ask(d, "p", "ops", "wanted")
	want(t, hook.Await(t, 1, "data.message"), "wanted")
	daemontest.Eventually(t, "the failure shows", func() bool {
		return d.Get("status").Raw("webhooks.0.last_error") != ""
	})
	if status := d.Get("status").Body; strings.Contains(status, "a-secret-path") {
		t.Errorf("the status shows the URL: %s", status)
	}
}

func TestANewEndpointStartsFromThePresentAndOnlyTheOwnerPosts(t *testing.T) {
	hub, first := setUp(t)
	ask(hub, "p", "ops", "before")
	first.Await(t, 1, "type")
	hub.Stop()
	second, onSpoke := daemontest.NewHook(t), daemontest.NewHook(t)
	hub.Config.Channels.Webhooks = append(hub.Config.Channels.Webhooks, second.Config)
	hub.Start()
	spoke := start(t, onSpoke)
	code := hub.Do("POST projects/p/federation/invites", `{"name":"edge","grant":"write"}`).Text("code")
	spoke.Do("POST federation/join", `{"code":%q}`, code)
	daemontest.Eventually(t, "the spoke has synced", func() bool {
		return spoke.Try("POST projects/p/federation/sync", "").Status == http.StatusOK
	})
	ask(spoke, "p", "ops", "from the spoke")
	want(t, second.Await(t, 1, "data.message"), "from the spoke")
	spoke.Do("POST projects", `{"name":"own"}`)
	ask(spoke, "own", "ops", "its own")
	want(t, onSpoke.Await(t, 1, "data.message"), "its own")
}
