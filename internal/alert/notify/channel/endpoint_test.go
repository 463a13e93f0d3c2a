package channel_test

import (
	"context"
	"encoding/json"
	"fmt"
	"html"
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/katacron/katacron/internal/alert/notify/channel"
	"github.com/katacron/katacron/internal/alert/notify/channel/channeltest"
)

func TestTheStatusDecidesTheKindOfError(t *testing.T) {
	service := channeltest.NewService(t, "slack")
	c := open(t, service.Webhook)
	elsewhere, redirected := record(t)
	for kind, statuses := range map[channel.ErrorKind][]int{
		channel.Transient: {301, 307, 408, 429, 500, 503},
		channel.Refused:   {400, 401, 403, 404, 413},
		channel.Gone:      {410},
	} {
		for _, status := range statuses {
			service.Fail(status, http.Header{"Location": {elsewhere}})
			said := sendFails(t, c, request(), kind).Error()
			wantAll(t, said, fmt.Sprintf("HTTP %d: %s", status, http.StatusText(status)))
		}
	}
	if len(redirected) > 0 {
		t.Error("a redirect was followed")
	}
}

func TestRetryAfter(t *testing.T) {
	service := channeltest.NewService(t, "slack")
	c := open(t, service.Webhook)
	const year = 365 * 24 * time.Hour
	for value, want := range map[string]time.Duration{
		"120":                           2 * time.Minute,
		"Sat, 01 Jan 2000 00:10:00 GMT": 10 * time.Minute,
		"Sat Jan  1 00:10:00 2000":      10 * time.Minute,
		"Fri, 31 Dec 1999 00:00:00 GMT": 0,
		"Fri, 31 Dec 9999 00:00:00 GMT": year,
		"99999999999999999999999":       year,
		"-5":                            0,
		"soon":                          0,
	} {
		service.Fail(429, http.Header{"Retry-After": {value}, "Date": {"Sat, 01 Jan 2000 00:00:00 GMT"}})
		if got := sendFails(t, c, request(), channel.Transient).RetryAfter; got != want {
			t.Errorf("%q is %s, want %s", value, got, want)
		}
	}
	tomorrow := time.Now().Add(24 * time.Hour).UTC().Format(http.TimeFormat)
	service.Fail(503, http.Header{"Retry-After": {tomorrow}, "Date": nil})
	if got := sendFails(t, c, request(), channel.Transient).RetryAfter; got.Round(time.Hour) != 24*time.Hour {
		t.Errorf("without a Date, tomorrow is in %s", got)
	}
}

func TestAnEchoedSecretIsBlanked(t *testing.T) {
	for name, echo := range map[string]func(r *http.Request, body string) string{
		"URI":          func(r *http.Request, _ string) string { return r.RequestURI },
		"escaped URI":  func(r *http.Request, _ string) string { return url.QueryEscape(r.RequestURI) },
		"path in JSON": func(r *http.Request, _ string) string { return strings.ReplaceAll(r.URL.Path, "/", `\/`) },
		"segment":      func(r *http.Request, _ string) string { return strings.ToUpper(r.URL.Path[3:]) },
		"parameter":    func(r *http.Request, _ string) string { return html.EscapeString(r.FormValue("sig")) },
		"user":         func(r *http.Request, _ string) string { return fmt.Sprint(r.BasicAuth()) },
		"basic":        func(r *http.Request, _ string) string { return r.Header.Get("Authorization") },
		"token":        func(r *http.Request, _ string) string { return r.Header.Get("X-Token")[7:] },
		"routing key":  func(_ *http.Request, body string) string { return last(strings.Split(body, "routing_key")) },
		"at the cut":   func(r *http.Request, _ string) string { return strings.Repeat(".", 185) + r.URL.Path[3:] },
		"parameter in JSON": func(r *http.Request, _ string) string {
			encoded, _ := json.Marshal(r.FormValue("sig"))
			return string(encoded)
		},
	} {
		t.Run(name, func(t *testing.T) {
			address := serve(t, func(w http.ResponseWriter, r *http.Request) {
				body, _ := io.ReadAll(r.Body)
				if strings.Contains(string(body), "resolve") {
					w.WriteHeader(http.StatusBadRequest)
				}
				fmt.Fprint(w, "\x1b\r\n40015 ", echo(r, string(body)))
			})
			c := open(t, channel.Webhook{
				Format: "pagerduty", RoutingKey: "hush-key",
				URL:     strings.Replace(address, "//", "//hushed:hush-word@", 1) + "/a/hush-path?sig=hush%26%3Csig",
				Headers: map[string]string{"X-Token": "Bearer hush-token", "Priority": "5"},
			})
			answer := send(t, c, alert(channel.Raised))
			failure := sendFails(t, c, alert(channel.Resolved), channel.Refused)
			for _, said := range []string{answer, failure.Error()} {
				wantAll(t, said, "40015", "***")
				wantNone(t, strings.ToLower(said), "hush", "ahvzad", "\x1b", "\n") // the second is hush in base64
			}
		})
	}
}

func TestAnEndlessReplyIsNotReadToItsEnd(t *testing.T) {
	address := serve(t, func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, strings.Repeat("語", 1<<16))
		<-r.Context().Done()
	})
	answer := send(t, open(t, channel.Webhook{Format: "slack", URL: address}), request())
	if want := "HTTP 200: " + strings.Repeat("語", 199) + "…"; answer != want {
		t.Errorf("the answer is %q", answer)
	}
}

func TestNoAnswerIsTransientAndShowsNoURL(t *testing.T) {
	address := serve(t, func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })
	for _, address := range []string{address, strings.Replace(address, "http", "https", 1)} {
		c := open(t, channel.Webhook{Format: "slack", URL: address + "/hush"})
		wantNone(t, sendFails(t, c, request(), channel.Transient).Error(), "hush", "://")
	}

	ctx, cancel := context.WithCancel(t.Context())
	address = serve(t, func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		cancel()
		<-r.Context().Done()
	})
	_, err := open(t, channel.Webhook{Format: "slack", URL: address}).Send(ctx, request())
	wantAll(t, fmt.Sprintf("%T %v", err, err), "*channel.Error", "cancelled")
}

func TestHeadersAndSignaturesWorkWithEveryFormat(t *testing.T) {
	address, posts := record(t)
	headers := map[string]string{"x-team": " ops ", "host": "hooks.example", "content-type": "application/x+json"}
	for _, config := range []channel.Webhook{
		{Format: "slack"}, {Format: "ntfy"}, {Format: "alertmanager"}, {Format: "pagerduty", RoutingKey: "k"},
		{Template: "{}"},
	} {
		for _, config.Secret = range []string{"", secret} {
			config.URL, config.Headers = address+"/topic", headers
			send(t, open(t, config), alert(channel.Raised))
			got := <-posts
			signed := got.Header.Get("Webhook-Signature") != ""
			sent := []string{got.Header.Get("X-Team"), got.Host, got.Header.Get("Content-Type")}
			if strings.Join(sent, " ") != "ops hooks.example application/x+json" || signed != (config.Secret != "") {
				t.Errorf("%+v sent %v to %s", config, got.Header, got.Host)
			}
		}
	}
}
