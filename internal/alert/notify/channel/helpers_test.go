package channel_test

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/katacron/katacron/internal/alert/notify/channel"
	"github.com/katacron/katacron/proto"
)

const (
	command = `kata cron run show 01J0000000000000000000RVN0 --project 'a&b' < /dev/null`
	secret  = "whsec_MDEyMzQ1Njc4OWFiY2RlZjAxMjM0NTY3"
	// markup has something for every service to act on. Each piece holds EVIL or names everybody.
	markup = "@channel @everyone <!here> <users/all> <@U1> <https://e.example|EVIL> <a<!x|EVIL> " +
		"[EVIL](https://e.example) `EVIL` ```\n**EVIL** {{DATE(2030-01-07T03:30:00Z)}} ````\r\n" +
		"Bcc: EVIL@example.com\r\n.\r\n\x1b[31m\x00\xff \u202eEVIL =?utf-8?q?=0AEVIL?= \"\\"
)

var noon = time.Date(2030, 1, 7, 12, 0, 0, 0, time.UTC)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func request() *channel.Message {
	return &channel.Message{ID: "msg_request", Time: noon, Request: &channel.Request{
		Project: "fleet", Recipient: "ops",
		InboxRequest: proto.InboxRequest{
			Ref: "k7m2", Title: "Rotate the keys", Slot: proto.Slot{From: "ann", Message: "Please look today"},
		},
	}}
}

func alert(status channel.Status) *channel.Message {
	run, _ := proto.ParseUID("01J0000000000000000000RVN1")
	a := &channel.Alert{Key: "fleet/backup", Status: status, Alert: proto.Alert{
		Ref: "fleet#k7m2", Project: "fleet", Job: "backup", Cause: proto.AlertFailing, Title: "backup is failing",
		Machines: []string{"web-1"}, MachineCount: 1, Since: noon,
		Detail: "The last run exited with status 3.", RunUID: run, Command: command,
	}}
	if status == channel.Resolved {
		a.Resolution = "A run has succeeded."
	}
	return &channel.Message{ID: "msg_" + string(status), Time: noon, Alert: a}
}

// hugeAlert has about 64 KiB of detail, and long names, made of the filler.
func hugeAlert(filler string) *channel.Message {
	m := alert(channel.Raised)
	a := m.Alert
	a.Title += strings.Repeat(filler, 500)
	a.Detail += strings.Repeat(filler, 64<<10/len(filler))
	a.Machines, a.MachineCount, a.JobCount = nil, 300, 40
	for i := range 300 {
		a.Machines = append(a.Machines, fmt.Sprintf("web-%d%s", i, strings.Repeat(filler, 8)))
	}
	a.Jobs = a.Machines[:20]
	return m
}

func markupAlert() *channel.Message {
	m := alert(channel.Resolved)
	a := m.Alert
	a.Job, a.Title, a.Detail, a.Resolution, a.Command = markup, markup, markup, markup, markup
	a.Machines, a.Jobs = []string{markup}, []string{markup}
	return m
}

func markupRequest() *channel.Message {
	m := request()
	r := m.Request
	r.Recipient, r.Title, r.From, r.Message = markup, markup, markup, markup+"!"
	return m
}

func open(t *testing.T, entry any) *channel.Channel {
	t.Helper()
	all, err := channel.New(configOf(entry), t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(all[0].Close)
	return all[0]
}

func configOf(entries ...any) (config channel.Config) {
	for _, entry := range entries {
		switch e := entry.(type) {
		case channel.Webhook:
			config.Webhooks = append(config.Webhooks, e)
		case channel.Mail:
			config.Mail = append(config.Mail, e)
		}
	}
	return config
}

func send(t *testing.T, c *channel.Channel, m *channel.Message) (answer string) {
	t.Helper()
	answer, err := c.Send(t.Context(), m)
	if err != nil {
		t.Fatalf("%s: %v", c.Name, err)
	}
	return answer
}

func sendFails(t *testing.T, c *channel.Channel, m *channel.Message, want channel.ErrorKind) *channel.Error {
	t.Helper()
	answer, err := c.Send(t.Context(), m)
	failure, ok := errors.AsType[*channel.Error](err)
	if !ok || failure.Kind != want {
		t.Fatalf("got %q and %#v, want an error of kind %d", answer, err, want)
	}
	return failure
}

func serve(t *testing.T, handler http.HandlerFunc) (url string) {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.URL
}

type received struct {
	*http.Request
	body string
}

// record starts an endpoint that takes anything.
func record(t *testing.T) (url string, posts <-chan received) {
	all := make(chan received, 16)
	return serve(t, func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		all <- received{r, string(body)}
	}), all
}

func last[T any](all []T) T { return all[len(all)-1] }

func wantAll(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is missing from:\n%.3000s", part, text)
		}
	}
}

func wantNone(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if strings.Contains(text, part) {
			t.Errorf("%q is in:\n%.3000s", part, text)
		}
	}
}
