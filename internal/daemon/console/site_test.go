package console_test

import (
	"context"
	"errors"
	"fmt"
	"html"
	"io"
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/katacron/katacron/internal/daemon"
	"github.com/katacron/katacron/internal/daemon/daemontest"
	"github.com/katacron/katacron/internal/runner"
	"github.com/katacron/katacron/internal/runner/supervisor/supervisortest"
	"github.com/katacron/katacron/proto/client"
)

const markup = `<img src=x onerror=window.pwned=1><script>window.pwned=1</script>`

var sections = []string{"", "jobs", "timeline", "inbox", "machines", "fleet", "events", "daemon", "edit"}

// site is a daemon with the project fleet.
type site struct {
	*daemontest.Daemon
	t *testing.T
}

func newSite(t *testing.T) site {
	s := site{daemontest.New(t, daemon.Config{}), t}
	s.Do("POST projects", `{"name":"fleet"}`)
	return s
}

func definition(expr, action string, members ...string) string {
	const format = `{"version":1,"kind":"job","enabled":true,"trigger":{"kind":"cron","cron":%q},` +
		`"action":{"kind":"execute",%s},"issue":{"kind":"on-failure"},"overlap":"forbid","catchup":"skip"%s}`
	return fmt.Sprintf(format, expr, action, strings.Join(append([]string{""}, members...), ","))
}

func (s site) define(name, definition string) daemontest.Reply {
	return s.Do("POST projects/fleet/cron/jobs", `{"name":%q,"definition":%s}`, name, definition)
}

func (s site) job(name string) daemontest.Reply {
	return s.define(name, definition("0 3 * * *", `"command":"true"`))
}

func report(
	on daemontest.Caller,
	job daemontest.Reply,
	executor, status, message string,
	start time.Time,
	took time.Duration,
) (run string) {
	const observation = `{"job_uid":%q,"definition_event_uid":%q,"executor_label":%q,"status":%q,` +
		`"summary":{"version":1,"message":%q},"started_at":%q,"ended_at":%q}`
	started, ended := start.UTC().Format(time.RFC3339), start.Add(took).UTC().Format(time.RFC3339)
	run = daemontest.UID()
	on.Do("PUT projects/fleet/cron/runs/"+run, observation,
		job.Text("job.uid"), job.Text("job.definition_event_uid"), executor, status, message, started, ended)
	return run
}

func (s site) run(job daemontest.Reply, executor, status, message string) (run string) {
	s.Advance(time.Second)
	return report(s.Caller, job, executor, status, message, s.Now().Add(-time.Minute), time.Second)
}

func (s site) request(title, to, message string) (issue string) {
	issue = s.Issue("fleet", title)
	s.Do("POST projects/fleet/issues/"+issue+"/actions/notify", `{"to":%q,"message":%q}`, to, message)
	return issue
}

func pathOf(job daemontest.Reply) string   { return "projects/fleet/cron/jobs/" + job.Text("job.uid") }
func pageOf(job daemontest.Reply) string   { return "jobs/" + job.Text("job.uid") }
func editorOf(job daemontest.Reply) string { return "edit?job=" + job.Text("job.uid") }

// redefine replaces the present version of a job, in somebody's name.
func (s site) redefine(job daemontest.Reply, actor, definition string) {
	now := s.Get(pathOf(job))
	s.Do("PUT "+pathOf(job), `{"actor":%q,"name":%q,"expected_event_uid":%q,"definition":%s}`,
		actor, now.Text("job.name"), now.Text("job.definition_event_uid"), definition)
}

func (s site) delete(job daemontest.Reply, actor string) {
	version := s.Get(pathOf(job)).Text("job.definition_event_uid")
	s.Do("DELETE "+pathOf(job), `{"actor":%q,"expected_event_uid":%q}`, actor, version)
}

// machine has a runner say that it is there, in a state.
func (s site) machine(name, role, state string) {
	const checkIn = `{"runner":{"executor_label":%q,"start_uid":"01ARZ3NDEKTSV4RRFFQ69G5FAV","state":%q,` +
		`"version":"v1.4.0","os":"linux","arch":"amd64","tags":{"role":%q},"jobs":["*"]}}`
	s.Do("POST projects/fleet/cron/check-ins", checkIn, name, state, role)
}

// startRunner starts a real one, which takes every job and shares its output.
func (s site) startRunner(label string) {
	config := runner.Config{Label: label, StateDir: s.t.TempDir(), Project: "fleet", Jobs: []string{"*"}}
	config.ShareOutput, config.DrainSeconds = new(true), 1
	connect := func() (*client.Client, error) { return client.New(client.Options{URL: s.URL, Token: s.Token}) }
	r, err := runner.Open(runner.Options{Config: config, Connect: connect})
	if err != nil {
		s.t.Fatal(err)
	}
	ctx, stop := context.WithCancel(context.Background())
	ended := make(chan error, 1)
	go func() { ended <- r.Run(ctx) }()
	s.t.Cleanup(func() {
		stop()
		if err := errors.Join(<-ended, r.Close()); err != nil {
			s.t.Error(err)
		}
		supervisortest.EndAll(config.StateDir)
	})
	s.await("the runner has checked in", "projects/fleet/machines", "machines.0.state", "online")
}

// await waits until a field of what the API answers has a value.
func (s site) await(what, path, field, want string) {
	s.t.Helper()
	daemontest.Eventually(s.t, what, func() bool { return s.Get(path).Raw(field) == strconv.Quote(want) })
}

// alert waits for the first alert of a project, and returns its ref.
func (s site) alert(project string) (ref string) {
	daemontest.Eventually(s.t, "there is an alert in "+project, func() bool {
		ref = strings.Trim(s.Get("alerts?project="+project).Raw("alerts.0.ref"), `"`)
		return ref != ""
	})
	return ref
}

// wantNo requires that what the API answers lacks a field.
func (s site) wantNo(path, field string) {
	s.t.Helper()
	if value := s.Get(path).Raw(field); value != "" {
		s.t.Errorf("%s has %s: %s", path, field, value)
	}
}

func (s site) token(actor, role string) string {
	return s.Do("POST tokens", `{"actor":%q,"role":%q}`, actor, role).Text("plaintext")
}

func (s site) spoke(name string) *daemontest.Daemon { return s.spokeWith(name, "evidence") }

func (s site) spokeWith(name, grant string) *daemontest.Daemon {
	spoke := daemontest.New(s.t, daemon.Config{})
	invite := s.Do("POST projects/fleet/federation/invites", `{"name":%q,"grant":%q}`, name, grant)
	spoke.Do("POST federation/join", `{"code":%q}`, invite.Text("code"))
	spoke.Do("POST projects/fleet/federation/sync", "")
	return spoke
}

// quarantine has a spoke edit an issue that is leased on the hub, and returns the issue.
func (s site) quarantine(spoke *daemontest.Daemon, title string) (issue string) {
	issue = s.Issue("fleet", "Taken")
	spoke.Do("POST projects/fleet/federation/sync", "")
	spoke.Do("POST projects/fleet/federation/disable", "")
	s.Do("POST projects/fleet/issues/"+issue+"/lease", `{"ttl_seconds":600}`)
	spoke.Do("PATCH projects/fleet/issues/"+issue, `{"title":%q}`, title)
	spoke.Do("POST projects/fleet/federation/enable", "")
	spoke.Try("POST projects/fleet/federation/sync", "")
	return issue
}

func (s site) link(token string) string {
	return s.URL + s.As(token).Do("POST console/links", `{"actor":"operator"}`).Text("path")
}

// visitor is a browser that runs no script.
type visitor struct {
	t      *testing.T
	client *http.Client
	// base is the address of the page that signing in led to.
	base string
}

type page struct {
	t      *testing.T
	status int
	header http.Header
	url    string
	body   string
}

func (s site) stranger() visitor {
	jar, _ := cookiejar.New(nil)
	client := &http.Client{Jar: jar, Transport: s.HTTP.Transport, Timeout: daemontest.Patience}
	return visitor{s.t, client, s.URL + "/ui/"}
}

func (v visitor) redeem(link string, headers ...string) page {
	_, code, _ := strings.Cut(link, "#")
	return v.send("", url.Values{"code": {code}}, headers...)
}

func (s site) signIn(token string) visitor {
	v := s.stranger()
	v.base = v.redeem(s.link(token)).is(200).url
	return v
}

func (v visitor) get(path string, headers ...string) page { return v.send(path, nil, headers...) }

// send posts the form, if there is one. Headers are names and values in turn.
func (v visitor) send(path string, form url.Values, headers ...string) page {
	v.t.Helper()
	method := http.MethodGet
	if form != nil {
		method = http.MethodPost
	}
	posted := strings.NewReader(form.Encode())
	req, err := http.NewRequestWithContext(v.t.Context(), method, resolve(v.base, path), posted)
	if err != nil {
		v.t.Fatal(err)
	}
	req.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	for i := 0; i < len(headers); i += 2 {
		req.Header.Set(headers[i], headers[i+1])
	}
	req.Host = req.Header.Get("Host")
	res, err := v.client.Do(req)
	if err != nil {
		v.t.Fatal(err)
	}
	defer res.Body.Close()
	body, err := io.ReadAll(res.Body)
	if err != nil {
		v.t.Fatal(err)
	}
	return page{v.t, res.StatusCode, res.Header, res.Request.URL.String(), string(body)}
}

func resolve(base, path string) string {
	from, _ := url.Parse(base)
	to, _ := from.Parse(path)
	return to.String()
}

func (p page) is(status int) page {
	p.t.Helper()
	if p.status != status {
		p.t.Fatalf("%s: status %d, want %d: %s", p.url, p.status, status, p.text())
	}
	return p
}

var tags = regexp.MustCompile(`<[^>]*>`)

func (p page) text() string {
	return strings.Join(strings.Fields(html.UnescapeString(tags.ReplaceAllString(p.body, " "))), " ")
}

func (p page) says(phrases ...string) page {
	p.t.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(p.text(), phrase) {
			p.t.Errorf("%s does not say %q: %s", p.url, phrase, p.text())
		}
	}
	return p
}

func (p page) omits(phrases ...string) page {
	p.t.Helper()
	for _, phrase := range phrases {
		if strings.Contains(p.text(), phrase) {
			p.t.Errorf("%s says %q: %s", p.url, phrase, p.text())
		}
	}
	return p
}

func (v visitor) newJobForm() url.Values {
	form := v.get("edit").form()
	form.Set("name", "new-job")
	form.Set("command", "true")
	return form
}

// form returns the page's named inputs and text areas, as they are filled in.
func (p page) form() url.Values {
	form := url.Values{}
	field := regexp.MustCompile(`name="(\w+)"(?: value="([^"]*)"| rows[^>]*>\n?([^<]*))`)
	for _, m := range field.FindAllStringSubmatch(p.body, -1) {
		form.Set(m[1], html.UnescapeString(m[2]+m[3]))
	}
	return form
}
