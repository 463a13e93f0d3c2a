package api_test

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"net/http"
	"net/http/httptrace"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/katacron/katacron/internal/daemon/daemontest"
)

const skippedSpan = `{"job_uid":"$job_uid","definition_event_uid":"$job_event","first":"$now","last":"$now",` +
	`"count":1,"reason":"MissedDeadline","machine":"edge"}`

// rule is what a route asks of a token, and a request that succeeds with a sufficient one.
type rule struct {
	route string
	// role is the least one, and scope the narrowest: daemon, project or subtree.
	role, scope string
	body        string
	status      int
}

// The order lets each request succeed after those before it. P is a project, I
// an issue in it, and a $name is filled in from the fixture.
var rules = []rule{
	{"GET /openapi.json", "read", "subtree", "", 200},
	{"GET /metrics", "read", "daemon", "", 200},
	{"GET /api/v1/status", "read", "subtree", "", 200},
	{"GET /api/v1/whoami", "read", "subtree", "", 200},
	{"POST /api/v1/console/links", "read", "project", "", 200},
	{"GET /api/v1/alerts", "read", "project", "", 200},
	{"POST /api/v1/alerts/silences", "operate", "project", `{"job":"*","for_seconds":60}`, 200},
	{"POST /api/v1/alerts/channels/{name}/test", "admin", "daemon", "", 404},
	{"GET /api/v1/export", "admin", "daemon", "", 200},
	{"POST /api/v1/verify", "admin", "daemon", "", 200},
	{"GET /api/v1/tokens", "admin", "project", "", 200},
	{"POST /api/v1/tokens", "admin", "project", `{"actor":"builder","role":"read","project":"main"}`, 200},
	{"DELETE /api/v1/tokens/{token_id}", "admin", "project", "", 200},
	{"POST /api/v1/federation/join", "admin", "daemon", `{"code":"none"}`, 400},
	{"GET /api/v1/cluster", "read", "daemon", "", 200},
	{"POST /api/v1/cluster/invites", "admin", "daemon", "", 409},
	{"POST /api/v1/cluster/join", "admin", "daemon", `{"code":"none"}`, 409},
	{"DELETE /api/v1/cluster/members/{name}", "admin", "daemon", "", 409},
	{"POST /api/v1/cluster/transfer", "admin", "daemon", `{"to":"edge"}`, 409},
	{"GET /api/v1/projects", "read", "subtree", "", 200},
	{"POST /api/v1/projects", "admin", "daemon", `{"name":"third"}`, 200},
	{"GET P", "read", "subtree", "", 200},
	{"PATCH P", "admin", "project", `{"name":"renamed"}`, 200},
	{"GET P/retention", "read", "project", "", 200},
	{"PUT P/retention", "admin", "project", `{"keep_runs_seconds":86400}`, 200},
	{"GET P/export", "admin", "project", "", 200},
	{"POST P/archive", "admin", "project", "", 200},
	{"POST P/restore", "admin", "project", "", 200},

	{"GET P/cron/capabilities", "read", "project", "", 200},
	{"GET P/cron/jobs", "read", "project", "", 200},
	{"POST P/cron/jobs", "write", "project", `{"name":"j","definition":` + daemontest.Job + `}`, 201},
	{"GET P/cron/jobs/{cron_uid}", "read", "project", "", 200},
	{"GET P/cron/jobs/{cron_uid}/history", "read", "project", "", 200},
	{"GET P/cron/jobs/{cron_uid}/status", "read", "project", "", 200},
	{"PUT P/cron/jobs/{cron_uid}", "write", "project",
		`{"name":"j","expected_event_uid":"$job_event","definition":$native}`, 200},
	{"POST P/cron/jobs/{cron_uid}/pause", "operate", "project", "", 200},
	{"POST P/cron/jobs/{cron_uid}/resume", "operate", "project", "", 200},
	{"POST P/cron/pause", "operate", "project", `{"jobs":["$job_uid"]}`, 200},
	{"POST P/cron/resume", "operate", "project", `{"jobs":["$job_uid"]}`, 200},
	{"POST P/cron/jobs/{cron_uid}/repair", "admin", "project", `{"through":"$now","note":"checked"}`, 200},
	{"DELETE P/cron/jobs/{cron_uid}", "write", "project", `{"expected_event_uid":"$job_event"}`, 200},
	{"POST P/cron/jobs/{cron_uid}/restore", "write", "project", `{"expected_event_uid":"$job_event"}`, 200},
	{"POST P/cron/revert", "write", "project", `{"to":"$workflow_created"}`, 200},
	{"GET P/cron/workflows", "read", "project", "", 200},
	{"POST P/cron/workflows", "write", "project", `{"name":"w","definition":` + daemontest.Workflow + `}`, 201},
	{"GET P/cron/workflows/{cron_uid}", "read", "project", "", 200},
	{"GET P/cron/workflows/{cron_uid}/history", "read", "project", "", 200},
	{"PUT P/cron/workflows/{cron_uid}", "write", "project",
		`{"name":"w","expected_event_uid":"$workflow_event","definition":` + daemontest.Workflow + `}`, 200},
	{"DELETE P/cron/workflows/{cron_uid}", "write", "project", `{"expected_event_uid":"$workflow_event"}`, 200},
	{"POST P/cron/workflows/{cron_uid}/restore", "write", "project", `{"expected_event_uid":"$workflow_event"}`, 200},
	{"PUT P/cron/runs/{run_uid}", "write", "project", "$observation", 200},
	{"GET P/cron/runs/{run_uid}", "read", "project", "", 200},
	{"POST P/cron/runs/{run_uid}/cancel", "operate", "project", "", 200},
	{"POST P/cron/runs/{run_uid}/release", "operate", "project", "", 409},
	{"POST P/cron/jobs/{cron_uid}/trigger", "operate", "project", "", 400},
	{"GET P/cron/jobs/{cron_uid}/trigger?id=none", "read", "project", "", 404},
	{"POST P/cron/jobs/{cron_uid}/backfills", "operate", "project", `{"from":"2020-01-01T00:00:00Z","to":"$now"}`, 400},
	{"GET P/cron/jobs/{cron_uid}/backfills", "read", "project", "", 200},
	{"GET P/cron/jobs/{cron_uid}/backfills/{backfill_uid}", "read", "project", "", 404},
	{"POST P/cron/jobs/{cron_uid}/backfills/cancel", "operate", "project", "", 409},
	{"POST P/cron/jobs/{cron_uid}/ping-url", "write", "project", "", 400},
	{"POST P/cron/jobs/{cron_uid}/ping-url/rotate", "write", "project", "", 400},
	{"POST P/cron/ping-key", "write", "project", "", 200},
	{"POST P/cron/ping-key/rotate", "write", "project", "", 200},
	{"POST P/cron/jobs/{cron_uid}/retire", "write", "project", `{"retiree":"edge"}`, 404},
	{"GET P/cron/jobs/{cron_uid}/skips", "read", "project", "", 200},
	{"GET P/cron/jobs/{cron_uid}/machine-status", "read", "project", "", 200},
	{"GET P/cron/jobs/{cron_uid}/machine-progress", "read", "project", "", 200},
	{"POST P/cron/skips", "write", "project", `{"skips":[` + skippedSpan + `]}`, 200},
	{"GET P/cron/roster", "read", "project", "", 200},
	{"POST P/cron/claims", "write", "project", `{"ops":[{"kind":"peek","job_uid":"01ARZ3NDEKTSV4RRFFQ69G5FAV"}]}`, 200},
	{"GET P/cron/runs", "read", "project", "", 200},
	{"GET P/cron/runs/{run_uid}/output", "operate", "project", "", 404},
	{"GET P/cron/output/requests?machine=edge", "write", "project", "", 200},
	{"POST P/cron/output/answers", "write", "project", `{"executor_label":"edge","id":"$job_uid"}`, 200},
	{"POST P/cron/output/ends", "write", "project", `{"run_uid":"$job_uid","offset":0,"data":""}`, 404},
	{"POST P/cron/check-ins", "write", "project", `{"runner":{"executor_label":"edge",` +
		`"start_uid":"01ARZ3NDEKTSV4RRFFQ69G5FAV","state":"up","os":"linux","arch":"amd64"}}`, 200},
	{"GET P/machines", "read", "project", "", 200},
	{"GET P/machines/{name}", "read", "project", "", 200},
	{"POST P/machines/{name}/tags", "write", "project", `{"set":{"role":"db"}}`, 200},
	{"POST P/machines/{name}/drain", "operate", "project", `{"for_seconds":60}`, 200},
	{"POST P/machines/{name}/resume", "operate", "project", "", 200},
	{"POST P/machines/{name}/remove", "admin", "project", "", 200},

	{"GET P/issues", "read", "subtree", "", 200},
	{"POST P/issues", "write", "subtree", `{"title":"child","parent":"$root"}`, 200},
	{"GET P/ready", "read", "subtree", "", 200},
	{"GET P/inbox?for=worker", "read", "subtree", "", 200},
	{"GET P/events", "read", "subtree", "", 200},
	{"GET P/events/stream", "read", "subtree", "", 200},
	{"GET I", "read", "subtree", "", 200},
	{"GET I/planning-dates", "read", "subtree", "", 200},
	{"PATCH I", "write", "subtree", `{"title":"edited"}`, 200},
	{"POST I/comments", "write", "subtree", `{"body":"noted"}`, 200},
	{"POST I/metadata", "write", "subtree", `{"patch":{"k":1}}`, 200},
	{"POST I/actions/claim", "write", "subtree", "", 200},
	{"POST I/actions/assign", "write", "subtree", `{"owner":"builder"}`, 200},
	{"POST I/actions/unassign", "write", "subtree", "", 200},
	{"POST I/actions/notify", "write", "subtree", `{"to":"worker","message":"look"}`, 200},
	{"POST I/actions/clear", "operate", "subtree", `{"to":"worker"}`, 200},
	{"POST I/actions/close", "write", "subtree", "", 200},
	{"POST I/actions/reopen", "write", "subtree", "", 200},
	{"POST I/actions/delete", "write", "subtree", "", 200},
	{"POST I/actions/restore", "write", "subtree", "", 200},
	{"POST I/lease", "write", "subtree", `{"ttl_seconds":60}`, 200},
	{"POST I/actions/move", "write", "project", `{"project":"other"}`, 200},

	{"GET P/recurrences", "read", "project", "", 200},
	{"POST P/recurrences", "write", "project", daemontest.Recurrence, 201},
	{"GET P/recurrences/{recurrence_uid}", "read", "project", "", 200},
	{"PUT P/recurrences/{recurrence_uid}", "write", "project",
		strings.Replace(daemontest.Recurrence, "WEEKLY", "DAILY", 1), 200},
	{"DELETE P/recurrences/{recurrence_uid}", "write", "project", "", 200},

	{"POST P/merge", "admin", "daemon", `{"target":"other"}`, 200},
	{"GET P/federation", "read", "project", "", 200},
	{"POST P/federation/sync", "write", "project", "", 409},
	{"POST P/federation/invites", "admin", "project", `{"name":"edge"}`, 200},
	{"POST P/federation/spokes/{name}/revoke", "admin", "project", "", 200},
	{"POST P/machine-codes", "admin", "project", `{"uses":1}`, 200},
	{"GET P/machine-codes", "admin", "project", "", 200},
	{"POST P/machine-codes/{code_uid}/revoke", "admin", "project", "", 404},
	{"POST P/federation/disable", "admin", "project", "", 200},
	{"POST P/federation/enable", "admin", "project", "", 200},
	{"POST P/federation/reset", "admin", "project", "", 409},
	{"GET P/federation/quarantine", "read", "project", "", 200},
	{"GET P/federation/quarantine/{event_uid}", "read", "project", "", 404},
	{"POST P/federation/quarantine/{event_uid}/retry", "admin", "project", "", 404},
	{"POST P/federation/quarantine/{event_uid}/discard", "admin", "project", "", 404},
	{"POST P/federation/leave", "admin", "project", "", 200},
	{"GET /api/v1/federation/permissions", "admin", "daemon", "", 200},
}

func (r rule) template() string {
	const project = "/api/v1/projects/{project_id}"
	return strings.NewReplacer(" P", " "+project, " I", " "+project+"/issues/{ref}").Replace(r.route)
}

func (r rule) inProject() bool { return strings.Contains(r.template(), "{project_id}") }

// fixture is one record of each kind in the project main.
type fixture struct {
	*daemontest.Daemon
	project, root, issue, job, workflow, run, recurrence, token string
}

func newFixture(t *testing.T) *fixture {
	t.Helper()
	f := &fixture{Daemon: start(t), run: daemontest.UID()}
	f.project, f.root = f.Get("projects/main").Text("project.uid"), f.Issue("main", "root")
	f.issue = f.Do("POST projects/main/issues", `{"title":"leaf","parent":%q}`, f.root).Text("issue.uid")
	f.job = f.Job("main", daemontest.NativeJob(f.root)).Text("job.uid")
	f.workflow = f.Do("POST projects/main/cron/workflows", `{"name":"flow","definition":%s}`, daemontest.Workflow).
		Text("workflow.uid")
	f.recurrence = f.Do("POST projects/main/recurrences", daemontest.Recurrence).Text("recurrence.uid")
	_, f.token = token(f.Caller, `"role":"read","project":"main"`)
	return f
}

// fill returns the rule's route and body as they must be now.
func (f *fixture) fill(r rule) (route, body string) {
	job := f.Get("projects/" + f.project + "/cron/jobs/" + f.job)
	workflow := f.Get("projects/" + f.project + "/cron/workflows/" + f.workflow)
	filler := strings.NewReplacer(
		"{project_id}", f.project,
		"{ref}", f.issue,
		"jobs/{cron_uid}", "jobs/"+f.job,
		"{cron_uid}", f.workflow,
		"{run_uid}", f.run,
		"{recurrence_uid}", f.recurrence,
		"{token_id}", f.token,
		"{name}", "edge",
		"{event_uid}", f.run,
		"{code_uid}", f.run,
		"{backfill_uid}", f.run,
		"$root", f.root,
		"$native", daemontest.NativeJob(f.root),
		"$observation", daemontest.Observation(job),
		"$job_event", job.Text("job.definition_event_uid"),
		"$workflow_event", workflow.Text("workflow.definition_event_uid"),
		"$workflow_created", workflow.Text("workflow.created_at"),
		"$job_uid", f.job,
		"$now", f.Now().UTC().Format(time.RFC3339),
	)
	return filler.Replace(r.template()), filler.Replace(r.body)
}

func (f *fixture) holder(role, scope string) daemontest.Caller {
	c, _ := token(f.Caller, fmt.Sprintf(`"role":%q`, role)+map[string]string{
		"elsewhere": `,"project":"other"`,
		"project":   fmt.Sprintf(`,"project":%q`, f.project),
		"subtree":   fmt.Sprintf(`,"project":%q,"issue":%q,"expires_in_seconds":86400`, f.project, f.root),
	}[scope])
	return c
}

func TestEveryServedRouteHasAnAccessRule(t *testing.T) {
	var served, listed []string
	for route := range operations(t, start(t)) {
		served = append(served, route)
	}
	for _, r := range rules {
		route, _, _ := strings.Cut(r.template(), "?")
		listed = append(listed, route)
		if !slices.Contains(served, route) {
			t.Errorf("%s has a rule and is not served", route)
		}
	}
	for _, route := range served {
		if !slices.Contains(listed, route) {
			t.Errorf("%s is served and has no rule", route)
		}
	}
}

func TestEveryRouteRefusesATokenThatIsNotLive(t *testing.T) {
	f := newFixture(t)
	expired, _ := token(f.Caller, `"role":"admin","expires_in_seconds":60`)
	revoked, id := token(f.Caller, `"role":"admin"`)
	f.Do("DELETE tokens/"+id, "")
	f.Advance(time.Minute)
	wrongSecret := f.As(f.holder("admin", "daemon").Token + "A")
	unchanged(t, f.Daemon, func() {
		for _, r := range rules {
			route, body := f.fill(r)
			anonymous := f.As("").Try(route, body).Refused(401, "auth_required")
			if got := anonymous.Header.Get("WWW-Authenticate"); got != "Bearer" {
				t.Errorf("%s: WWW-Authenticate is %q", route, got)
			}
			f.As("").With("Authorization", "Basic "+f.Token).Try(route, body).Refused(401, "auth_required")
			f.As("junk").Try(route, body).Refused(403, "token_invalid")
			wrongSecret.Try(route, body).Refused(403, "token_invalid")
			expired.Try(route, body).Refused(403, "token_invalid", "expired")
			revoked.Try(route, body).Refused(403, "token_invalid", "revoked")
		}
	})
	f.As("").Get("/healthz")
}

func TestEveryRouteRefusesTooLowARoleOrTooNarrowAScope(t *testing.T) {
	f := newFixture(t)
	reader, writer := f.holder("read", "daemon"), f.holder("write", "daemon")
	operator := f.holder("operate", "daemon")
	subtreeReader, subtreeWriter := f.holder("read", "subtree"), f.holder("write", "subtree")
	projectAdmin, stranger := f.holder("admin", "project"), f.holder("admin", "elsewhere")
	unchanged(t, f.Daemon, func() {
		for _, r := range rules {
			route, body := f.fill(r)
			if r.role != "read" {
				reader.Try(route, body).Refused(403, "forbidden", r.role)
			}
			if r.role != "read" && r.role != "operate" {
				operator.Try(route, body).Refused(403, "forbidden", r.role)
			}
			if r.role == "admin" {
				writer.Try(route, body).Refused(403, "forbidden", r.role)
			}
			if r.scope != "subtree" {
				subtreeWriter.Try(route, body).Refused(403, "scoped_operation_forbidden")
			} else if r.role != "read" {
				subtreeReader.Try(route, body).Refused(403, "forbidden")
			}
			if r.scope == "daemon" {
				projectAdmin.Try(route, body).Refused(403, "forbidden")
			}
			if r.inProject() {
				stranger.Try(route, body).Refused(404, "not_found")
			}
		}
	})
}

func TestEveryRouteServesTheLeastSufficientTokenInItsOwnName(t *testing.T) {
	f := newFixture(t)
	for _, r := range rules {
		scope := r.scope
		if strings.HasSuffix(r.route, "/move") {
			scope = "daemon" // the token must see both projects
		}
		if r.role == "operate" && scope == "subtree" {
			scope = "project" // a token for a subtree cannot have that role
		}
		caller := f.holder(r.role, scope)
		route, body := f.fill(r)
		if strings.HasPrefix(r.route, "P") || strings.HasPrefix(r.route, "DELETE P") {
			takesNoActor := func(part string) bool { return strings.Contains(route, part) }
			if !slices.ContainsFunc([]string{"/tokens", "/federation", "/cluster"}, takesNoActor) {
				body = strings.Replace(`{"actor":"mimic",`+cmp.Or(body, "{}")[1:], ",}", "}", 1)
			}
		}
		before := f.Get("export").Body
		caller.Try(route, body).WantStatus(r.status)
		after := f.Get("export").Body
		if strings.Contains(after, "mimic") {
			t.Fatalf("%s believed the request's actor", r.route)
		}
		const byActor = `{"kind":"event","data":{"actor":"analyst"`
		leavesNoEvent := strings.HasSuffix(route, "/verify") ||
			strings.HasSuffix(route, "/claims") ||
			strings.HasSuffix(route, "/output/answers") ||
			strings.HasSuffix(route, "/console/links")
		writes := !strings.HasPrefix(route, "GET") && r.status < 300 && !leavesNoEvent
		if wrote := strings.Count(after, byActor) > strings.Count(before, byActor); wrote != writes {
			t.Errorf("%s left an event by the token's actor: %t, want %t", r.route, wrote, writes)
		}
		if strings.HasSuffix(r.route, "/merge") {
			f.project = f.Get("projects/other").Text("project.uid")
		}
	}
	f.Do("POST verify", "").Want("ok", "true")
}

func TestEveryRouteForReadersServesAnOperator(t *testing.T) {
	f := newFixture(t)
	reader, operator := f.holder("read", "daemon"), f.holder("operate", "daemon")
	for _, r := range rules {
		if r.role == "read" {
			route, body := f.fill(r)
			operator.Try(route, body).WantStatus(reader.Try(route, body).Status)
		}
	}
}

// The fixture's job is not external, so even the routes that are open to a reporter must refuse it.
func TestEveryRouteButTwoRefusesAReporter(t *testing.T) {
	f := newFixture(t)
	f.Do(f.fill(rule{route: "PUT P/cron/runs/{run_uid}", body: "$observation"}))
	reporter := f.holder("report", "daemon")
	unchanged(t, f.Daemon, func() {
		for _, r := range rules {
			switch reply := reporter.Try(f.fill(r)); r.route {
			case "GET /api/v1/whoami", "GET /api/v1/projects":
				reply.WantStatus(200)
			case "GET P/cron/jobs/{cron_uid}", "GET P/cron/runs/{run_uid}", "PUT P/cron/runs/{run_uid}":
				reply.Refused(403, "forbidden", "the report role covers")
			default:
				reply.Refused(403, "forbidden", "needs the "+r.role+" role")
			}
		}
	})
}

func TestOwnerTokenTakesTheActorOnTrust(t *testing.T) {
	start(t).Do("POST projects/main/issues", `{"actor":"builder","title":"t"}`).
		Want("issue.author", "builder").Want("event.actor", "builder")
}

func TestProjectTokenCannotLearnOfOrReachAnotherProject(t *testing.T) {
	f := newFixture(t)
	stranger := f.holder("admin", "elsewhere")
	own := stranger.Issue("other", "own")
	unchanged(t, f.Daemon, func() {
		hidden, absent := stranger.Try("GET projects/main", ""), stranger.Try("GET projects/none", "")
		if strings.ReplaceAll(absent.Body, "none", "main") != hidden.Body {
			t.Errorf("a hidden project answers %s and an absent one %s", hidden.Body, absent.Body)
		}
		if names := stranger.Get("projects").Each("projects", "name"); !slices.Equal(names, []string{"other"}) {
			t.Errorf("it lists %v", names)
		}
		if ids := stranger.Get("tokens").Each("tokens", "id"); slices.Contains(ids, f.token) {
			t.Error("it lists another project's token")
		}
		stranger.Try("DELETE tokens/"+f.token, "").Refused(404, "not_found")
		stranger.Try("POST tokens", `{"actor":"a","role":"read"}`).Refused(403, "forbidden")
		stranger.Try("POST tokens", `{"actor":"a","role":"read","project":"main"}`).
			Refused(400, "validation", "project")
		stranger.Try("POST projects/other/issues/"+own+"/actions/move", `{"project":"main"}`).Refused(404, "not_found")
		stranger.Try("GET projects/other/issues/"+f.issue, "").Refused(404, "issue_not_found")
		stranger.Try("GET projects/other/cron/jobs/"+f.job, "").Refused(404, "not_found")
	})
}

func TestSubtreeTokenSeesNothingOutsideItsSubtree(t *testing.T) {
	f := newFixture(t)
	scoped := f.holder("write", "subtree")
	f.issue = f.Issue("main", "confidential")
	f.Do("POST projects/main/issues/"+f.issue+"/actions/notify", `{"to":"worker","message":"confidential"}`)
	unchanged(t, f.Daemon, func() {
		for _, r := range rules {
			if r.scope == "subtree" && strings.Contains(r.route, " I") {
				route, body := f.fill(r)
				scoped.Try(route, body).Refused(404, "issue_not_found")
			}
		}
		scoped.Try("POST projects/main/issues", `{"title":"no parent"}`).Refused(403, "scoped_operation_forbidden")
	})
	for _, path := range []string{"issues?status=all", "ready", "inbox?for=worker", "events"} {
		body := scoped.Get("projects/main/" + path).Body
		shows := func(text string) bool { return strings.Contains(body, text) }
		if shows("confidential") || shows(f.issue) || shows("cron.workflow") {
			t.Errorf("%s shows what lies outside: %s", path, body)
		}
	}
}

func TestTokenCannotCreateOneThatOutlivesIt(t *testing.T) {
	admin, _ := token(start(t).Caller, `"role":"admin","expires_in_seconds":3600`)
	admin.Try("POST tokens", `{"actor":"a","role":"read"}`).Refused(403, "forbidden", "expires_in_seconds")
	admin.Try("POST tokens", `{"actor":"a","role":"read","expires_in_seconds":7200}`).Refused(403, "forbidden")
	admin.Do("POST tokens", `{"actor":"a","role":"read","expires_in_seconds":60}`)
}

// heldBody gives its text once released.
type heldBody struct {
	io.Reader
	release func()
}

func (b heldBody) Read(p []byte) (int, error) { b.release(); return b.Reader.Read(p) }

// The daemon asks for a body with 100 Continue only after its first check of the token.
func TestTokenRevokedWhileTheBodyIsSentWritesNothing(t *testing.T) {
	f := newFixture(t)
	f.HTTP.Transport.(*http.Transport).ExpectContinueTimeout = daemontest.Patience
	for _, r := range rules {
		if strings.HasPrefix(r.route, "GET") || r.body == "" {
			continue
		}
		caller, id := token(f.Caller, `"role":"admin"`)
		route, body := f.fill(r)
		var admitted bool
		var before string
		revoke := sync.OnceFunc(func() {
			f.Do("DELETE tokens/"+id, "")
			before = f.Get("export").Body
		})
		req := caller.With("Expect", "100-continue").Request(route, heldBody{strings.NewReader(body), revoke})
		req.ContentLength = int64(len(body))
		trace := &httptrace.ClientTrace{Got100Continue: func() { admitted = true }}
		req = req.WithContext(httptrace.WithClientTrace(t.Context(), trace))
		caller.Send(req).Refused(403, "token_invalid", "revoked")
		if !admitted || f.Get("export").Body != before {
			t.Errorf("%s: passed the first check: %t; it must, and then write nothing", r.route, admitted)
		}
	}
}

// follow opens an event stream, and returns a function that reads up to the next line with a prefix.
func follow(t *testing.T, c daemontest.Caller, path string) func(prefix string) (rest string, ok bool) {
	t.Helper()
	res, err := c.HTTP.Do(c.Request("GET "+path, nil))
	if err != nil || res.StatusCode != http.StatusOK {
		t.Fatalf("%s: %v, %v", path, res, err)
	}
	t.Cleanup(func() { _ = res.Body.Close() })
	lines := bufio.NewScanner(res.Body)
	return func(prefix string) (string, bool) {
		for lines.Scan() {
			if rest, ok := strings.CutPrefix(lines.Text(), prefix); ok {
				return rest, true
			}
		}
		if lines.Err() != nil {
			t.Fatalf("waiting for %q: %v", prefix, lines.Err())
		}
		return "", false
	}
}

func TestStreamEndsWithItsToken(t *testing.T) {
	for _, cause := range []string{"revoked", "expired"} {
		t.Run(cause, func(t *testing.T) {
			d := start(t)
			reader, id := token(d.Caller, `"role":"read","project":"main","expires_in_seconds":3600`)
			if cause == "expired" {
				d.Advance(time.Hour - 2*time.Second)
			}
			next := follow(t, reader, "projects/main/events/stream")
			if cause == "revoked" {
				next(": alive")
				d.Do("DELETE tokens/"+id, "")
			}
			next("event: error")
			if data, _ := next("data: "); !strings.Contains(data, "token_invalid") || !strings.Contains(data, cause) {
				t.Errorf("the stream ended with %q", data)
			}
			d.Issue("main", "later")
			if data, more := next("data: "); more {
				t.Errorf("the stream went on with %s", data)
			}
		})
	}
}
