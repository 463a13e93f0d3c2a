package client_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/katacron/katacron/internal/daemon"
	"github.com/katacron/katacron/internal/daemon/daemontest"
	"github.com/katacron/katacron/proto"
	"github.com/katacron/katacron/proto/client"
)

func start(t *testing.T) *daemontest.Daemon {
	t.Helper()
	t.Parallel()
	d := daemontest.New(t, daemon.Config{})
	d.Do("POST projects", `{"name":"demo"}`)
	return d
}

func connect(t *testing.T, url, token string) *client.Client {
	t.Helper()
	c := must(client.New(client.Options{URL: url, Token: token}))
	t.Cleanup(c.Close)
	return c
}

type alteration func(*http.Response)

// proxied returns a client whose answers from the daemon pass through alter.
func proxied(t *testing.T, d *daemontest.Daemon, alter alteration) *client.Client {
	t.Helper()
	proxy := httputil.NewSingleHostReverseProxy(must(url.Parse(d.URL)))
	proxy.Transport = d.HTTP.Transport
	proxy.ModifyResponse = func(res *http.Response) error { alter(res); return nil }
	server := httptest.NewServer(proxy)
	t.Cleanup(server.Close)
	return connect(t, server.URL, d.Token)
}

func editBody(edit func(string) string) alteration {
	return func(res *http.Response) {
		body := edit(string(must(io.ReadAll(res.Body))))
		res.Header.Del("Content-Length")
		res.Body = io.NopCloser(strings.NewReader(body))
		res.ContentLength = -1
	}
}

func codeOf(err error) proto.Code {
	if err == nil {
		return ""
	}
	return proto.AsError(err).Code
}

func TestCapabilitiesTellsTheFourOutcomesApart(t *testing.T) {
	d := start(t)
	advertise := func(values ...string) alteration {
		return func(res *http.Response) { res.Header[proto.FeaturesHeader] = values }
	}
	for name, c := range map[string]struct {
		alter             alteration
		want              client.Advertisement
		features, unknown string
	}{
		"unaltered":   {func(*http.Response) {}, client.AdvertisementKnown, proto.SupportedFeatures().String(), ""},
		"older":       {advertise("cron_v1"), client.AdvertisementKnown, "cron_v1", ""},
		"empty":       {advertise(""), client.AdvertisementKnown, "", ""},
		"newer":       {advertise("cron_v1, cron_v9"), client.AdvertisementUnknown, "cron_v1,cron_v9", "cron_v9"},
		"two headers": {advertise("cron_v1", "cron_v9"), client.AdvertisementUnknown, "cron_v1,cron_v9", "cron_v9"},
		"no header":   {advertise(), client.AdvertisementMissing, "", ""},
		"gateway error": {
			func(res *http.Response) { res.StatusCode = http.StatusBadGateway }, client.AdvertisementFailed, "", "",
		},
		"login page": {editBody(func(string) string { return "<html>" }), client.AdvertisementFailed, "", ""},
		"cut short": {
			editBody(func(body string) string { return body[:len(body)-2] }), client.AdvertisementFailed, "", "",
		},
	} {
		got, err := proxied(t, d, c.alter).Project("demo").Capabilities(t.Context())
		failed := c.want == client.AdvertisementFailed
		sameFeatures := got.EventFeatures.String() == c.features && got.Unknown.String() == c.unknown
		if got.Advertisement != c.want || !sameFeatures || (err != nil) != failed {
			t.Errorf("%s: got %+v, %v; want %s with %q", name, got, err, c.want, c.features)
		}
	}
	got, err := connect(t, d.URL, "junk").Project("demo").Capabilities(t.Context())
	if got.Advertisement != client.AdvertisementFailed || codeOf(err) != proto.CodeTokenInvalid {
		t.Errorf("with a bad token: got %+v, %v", got, err)
	}
}

func TestTokenNeverFollowsARedirect(t *testing.T) {
	t.Parallel()
	for _, status := range []int{301, 302, 303, 307, 308} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/elsewhere" {
				t.Errorf("a %d was followed", status)
				return
			}
			http.Redirect(w, r, "/elsewhere", status)
		}))
		c := connect(t, server.URL, "secret")
		_, readErr := c.Status(t.Context())
		_, writeErr := c.CreateProject(t.Context(), proto.ProjectRequest{Name: "p"})
		_, exportErr := c.Export(t.Context(), client.ExportOptions{})
		for _, err := range []error{readErr, writeErr, exportErr} {
			if codeOf(err) != proto.CodeForbidden || !strings.Contains(err.Error(), "redirect") {
				t.Errorf("%d: got %v", status, err)
			}
		}
		server.Close()
	}
}

// No client of this test makes a request.
func TestNewRefusesPlainHTTPBeyondLoopback(t *testing.T) {
	t.Parallel()
	for address, want := range map[string]proto.Code{
		"http://127.0.0.1:7477":          "",
		"http://[::1]:7477/":             "",
		"http://LOCALHOST:7477":          "",
		"https://hub.invalid":            "",
		"http://hub.invalid":             proto.CodeForbidden,
		"HTTP://hub.invalid":             proto.CodeForbidden,
		"http://192.0.2.1:7477":          proto.CodeForbidden,
		"http://127.0.0.1.hub.invalid":   proto.CodeForbidden,
		"http://localhost.hub.invalid":   proto.CodeForbidden,
		"http://127.0.0.1@hub.invalid":   proto.CodeValidation,
		"https://me:hunter2@hub.invalid": proto.CodeValidation,
		"https://hub.invalid?a=b":        proto.CodeValidation,
		"https://hub.invalid?":           proto.CodeValidation,
		"https://hub.invalid#top":        proto.CodeValidation,
		"hub.invalid:7477":               proto.CodeValidation,
		"":                               proto.CodeValidation,
	} {
		_, err := client.New(client.Options{URL: address})
		if codeOf(err) != want || err != nil && strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q: got %v, want the code %q", address, err, want)
		}
		_, err = client.New(client.Options{URL: address, AllowInsecure: true})
		if (err != nil) != (want == proto.CodeValidation) {
			t.Errorf("%q, with AllowInsecure: got %v", address, err)
		}
	}
}

func TestEveryMethodReachesARouteThatTakesItsRequest(t *testing.T) {
	d := start(t)
	c := connect(t, d.URL, d.Token)
	for _, receiver := range []reflect.Value{reflect.ValueOf(c), reflect.ValueOf(c.Project("demo"))} {
		for method, fn := range receiver.Methods() {
			if fn.Type().NumOut() != 2 {
				continue
			}
			var args []reflect.Value
			for in := range fn.Type().Ins() {
				arg := reflect.New(in).Elem()
				for _, sample := range []any{t.Context(), "abcd", proto.NewUID(time.Now())} {
					if reflect.TypeOf(sample).AssignableTo(in) {
						arg.Set(reflect.ValueOf(sample))
					}
				}
				args = append(args, arg)
			}
			err, _ := fn.Call(args)[1].Interface().(error)
			if err == nil {
				continue
			}
			badCodes := []proto.Code{proto.CodeMethodNotAllowed, proto.CodeUnavailable, proto.CodeInternal}
			badTexts := []string{"no route", "unknown field", "not a ULID"}
			says := func(text string) bool { return strings.Contains(err.Error(), text) }
			if slices.Contains(badCodes, codeOf(err)) || slices.ContainsFunc(badTexts, says) {
				t.Errorf("%s: %v", method.Name, err)
			}
		}
	}
}

func TestRefNeverMeansAnotherRoute(t *testing.T) {
	d := start(t)
	project := connect(t, d.URL, d.Token).Project("demo")
	issue := must(project.CreateIssue(t.Context(), proto.CreateIssueRequest{Title: "t"}, "")).Issue
	if got, err := project.Issue(t.Context(), issue.QualifiedID); err != nil || got.Issue.UID != issue.UID {
		t.Errorf("%s: got %v, %v", issue.QualifiedID, got.Issue.UID, err)
	}
	for _, ref := range []string{issue.ShortID + "/planning-dates", issue.ShortID + "?a=b", "../ready", "..", "."} {
		if _, err := project.Issue(t.Context(), ref); codeOf(err) != proto.CodeIssueNotFound {
			t.Errorf("%q: got %s: %v", ref, codeOf(err), err)
		}
	}
}

func TestIfRevisionMakesAWriteConditional(t *testing.T) {
	d := start(t)
	project, ref := connect(t, d.URL, d.Token).Project("demo"), d.Issue("demo", "t")
	for _, want := range []proto.Code{"", proto.CodeRevisionConflict} {
		_, err := project.IfRevision(1).Comment(t.Context(), ref, proto.CommentRequest{Body: "b"})
		if codeOf(err) != want {
			t.Errorf("got %v, want the code %q", err, want)
		}
	}
}

func TestFieldsOfALaterDaemonAreIgnored(t *testing.T) {
	addField := func(body string) string { return strings.ReplaceAll(body, `{"`, `{"later":1,"`) }
	c := proxied(t, start(t), editBody(addField))
	if res, err := c.Project("demo").Get(t.Context()); err != nil || res.Project.Name != "demo" {
		t.Errorf("got %+v, %v", res, err)
	}
}

func TestStreamEndsWithOneErrorThatSaysWhy(t *testing.T) {
	for _, cause := range []string{"revoked", "stopped", "cancelled"} {
		t.Run(cause, func(t *testing.T) {
			d := start(t)
			token := d.Do("POST tokens", `{"actor":"a","role":"read"}`)
			ctx, cancel := context.WithTimeout(t.Context(), daemontest.Patience)
			defer cancel()
			var errs []error
			for _, err := range connect(t, d.URL, token.Text("plaintext")).Project("demo").Stream(ctx, 0) {
				switch {
				case err != nil:
					errs = append(errs, err)
				case cause == "revoked":
					d.Do("DELETE tokens/"+token.Text("token.id"), "")
				case cause == "stopped":
					d.Stop()
				default:
					cancel()
				}
			}
			if len(errs) != 1 || !map[string]bool{
				"revoked":   codeOf(errs[0]) == proto.CodeTokenInvalid,
				"stopped":   codeOf(errs[0]) == proto.CodeUnavailable,
				"cancelled": errors.Is(errs[0], context.Canceled),
			}[cause] {
				t.Errorf("the stream ended with %v", errs)
			}
		})
	}
}

func TestWaitingInboxAnswersWhenARequestArrives(t *testing.T) {
	d := start(t)
	project, ref := connect(t, d.URL, d.Token).Project("demo"), d.Issue("demo", "t")
	ctx, cancel := context.WithTimeout(t.Context(), daemontest.Patience)
	defer cancel()
	got := make(chan proto.Inbox)
	go func() {
		inbox, _ := project.Inbox(ctx, "worker", client.InboxOptions{WaitSeconds: 300})
		got <- inbox
	}()
	for _, to := range []string{"another", "worker/teammate", "worker"} {
		must(project.Notify(ctx, ref, proto.NotifyRequest{To: to, Message: "for " + to}))
	}
	if inbox := <-got; len(inbox.Requests) != 1 || inbox.Requests[0].Message != "for worker" {
		t.Errorf("got %+v", inbox)
	}
}
