package console_test

import (
	"fmt"
	"html"
	"io"
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/katacron/katacron/internal/daemon"
	"github.com/katacron/katacron/internal/daemon/daemontest"
)

const markup = `<img src=x onerror=window.pwned=1><script>window.pwned=1</script>`

var sections = []string{"", "jobs", "timeline", "inbox", "fleet", "events", "edit"}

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
) {
	const observation = `{"job_uid":%q,"definition_event_uid":%q,"executor_label":%q,"status":%q,` +
		`"summary":{"version":1,"message":%q},"started_at":%q,"ended_at":%q}`
	started, ended := start.UTC().Format(time.RFC3339), start.Add(took).UTC().Format(time.RFC3339)
	on.Do("PUT projects/fleet/cron/runs/"+daemontest.UID(), observation,
		job.Text("job.uid"), job.Text("job.definition_event_uid"), executor, status, message, started, ended)
}

func (s site) run(job daemontest.Reply, executor, status, message string) {
	s.Advance(time.Second)
	report(s.Caller, job, executor, status, message, s.Now().Add(-time.Minute), time.Second)
}

func (s site) request(title, to, message string) (issue string) {
	issue = s.Issue("fleet", title)
	s.Do("POST projects/fleet/issues/"+issue+"/actions/notify", `{"to":%q,"message":%q}`, to, message)
	return issue
}

func (s site) spoke(name string) *daemontest.Daemon {
	spoke := daemontest.New(s.t, daemon.Config{})
	invite := s.Do("POST projects/fleet/federation/invites", `{"name":%q}`, name)
	spoke.Do("POST federation/join", `{"code":%q}`, invite.Text("code"))
	spoke.Do("POST projects/fleet/federation/sync", "")
	return spoke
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
	req, err := http.NewRequestWithContext(v.t.Context(), method, v.base+path, strings.NewReader(form.Encode()))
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

// form returns the page's named inputs and text areas, as they are filled in.
func (p page) form() url.Values {
	form := url.Values{}
	field := regexp.MustCompile(`name="(\w+)"(?: value="([^"]*)"| rows[^>]*>([^<]*))`)
	for _, m := range field.FindAllStringSubmatch(p.body, -1) {
		form.Set(m[1], html.UnescapeString(m[2]+m[3]))
	}
	return form
}
