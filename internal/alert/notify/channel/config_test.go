package channel_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/katacron/katacron/internal/alert/notify/channel"
	"github.com/katacron/katacron/internal/alert/notify/channel/channeltest"
	"github.com/katacron/katacron/proto"
)

// New connects to nothing, so nothing is sent to this.
const someURL = "http://127.0.0.1:1/hush"

func someMail(change func(*channel.Mail)) channel.Mail {
	m := channel.Mail{Host: "mail.invalid", From: "a@example.com", To: []string{"b@example.com"}}
	change(&m)
	return m
}

func writeFiles(t *testing.T, files map[string]string) (dir string) {
	dir = t.TempDir()
	for name, text := range files {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

func TestWhatEachChannelAsksOfItsCaller(t *testing.T) {
	all, err := channel.New(configOf(
		channel.Webhook{URL: someURL, Secret: secret, Projects: []string{"fleet"}, For: []string{"ops"}},
		channel.Webhook{Name: "Default", URL: someURL, Format: " Google Chat "},
		channel.Webhook{Name: "own", URL: someURL, Format: "standard", Template: "{}"},
		channel.Webhook{Name: "pager", Format: "PagerDuty", RoutingKey: "hush"},
		channel.Webhook{Name: "am", URL: someURL, Format: "alertmanager"},
		someMail(func(m *channel.Mail) { m.For = []string{"dba"} }),
	), "")
	if err != nil {
		t.Fatal(err)
	}
	for i, want := range []string{
		"default [fleet] [ops] false true 0s", "Default [] [] false false 0s", "own [] [] false false 0s",
		"pager [] [] true false 0s", "am [] [] true false 1m0s", "mail [] [dba] false false 0s",
	} {
		c := all[i]
		got := fmt.Sprintln(c.Name, c.Projects, c.For, c.AlertsOnly, c.PerRecipient, c.RepeatEvery)
		if got != want+"\n" {
			t.Errorf("got %s, want %s", got, want)
		}
	}
	if err := all[0].Repeat(t.Context(), []channel.Alert{*alert(channel.Raised).Alert}); err != nil {
		t.Errorf("a channel that needs no repeats failed at one: %v", err)
	}
}

func TestSecretFilesAreReadAsPeopleSaveThem(t *testing.T) {
	hook, pager := channeltest.NewService(t, "standard"), channeltest.NewService(t, "pagerduty")
	server := channeltest.NewMailServer(t, "none")
	dir := writeFiles(t, map[string]string{
		"secret":   "\ufeff" + hook.Webhook.Secret + "\r\n",
		"key":      "\xff\xfe" + strings.Join(strings.Split(pager.Webhook.RoutingKey+" \n", ""), "\x00") + "\x00",
		"password": server.Mail.Password + "\n",
	})
	hook.Webhook.Secret, hook.Webhook.SecretFile = "", "secret"
	pager.Webhook.RoutingKey, pager.Webhook.RoutingKeyFile = "", filepath.Join(dir, "key")
	server.Mail.Password, server.Mail.PasswordFile = "", "password"
	all, err := channel.New(configOf(hook.Webhook, pager.Webhook, server.Mail), dir)
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range all {
		send(t, c, alert(channel.Raised))
		c.Close()
	}
	if got := len(hook.Accepted()) + len(pager.Accepted()) + len(server.Accepted()); got != 3 {
		t.Errorf("%d of 3 messages arrived", got)
	}
}

func TestABadEntryIsNamedAndShowsNoSecret(t *testing.T) {
	dir := writeFiles(t, map[string]string{"empty": "\n", "text": "hush", "large": strings.Repeat("hush", 2000)})
	type hook = channel.Webhook
	headers := func(h map[string]string) hook { return hook{URL: someURL, Format: "slack", Headers: h} }
	for _, c := range []struct {
		entry any
		want  string
	}{
		{hook{URL: someURL}, "webhooks[1]: needs either secret or secret_file"},
		{hook{URL: someURL, Secret: secret, SecretFile: "text"}, "not both"},
		{hook{URL: someURL, Format: "slack", Secret: "whsec_hush"}, "24 to 64 bytes"},
		{hook{URL: someURL, SecretFile: "whsec_hush"}, "secret_file: no such file"},
		{hook{URL: someURL, SecretFile: "large"}, "larger than the limit"},
		{hook{URL: someURL, Format: "slack", SecretFile: "empty"}, "secret_file is empty"},
		{hook{URL: "example.com/hush", Secret: secret}, "url must start with"},
		{hook{URL: "http://example.com/hush%zz", Secret: secret}, "url must start with"},
		{hook{Format: "slack"}, "url must start with"},
		{hook{URL: someURL, Format: "irc"}, "format must be"},
		{hook{Name: "first", URL: someURL, Format: "slack"}, "webhooks[1]: each needs a name of its own"},
		{hook{Name: "a\nb", URL: someURL, Format: "slack"}, "control characters"},
		{hook{URL: "http://127.0.0.1:1/", Format: "ntfy"}, "topic"},
		{hook{URL: someURL, Format: "pagerduty"}, "needs either routing_key"},
		{hook{URL: someURL, Format: "pagerduty", RoutingKey: "key: hush"}, "nothing else"},
		{hook{URL: someURL, Format: "slack", RoutingKey: "hush"}, "only for"},
		{headers(map[string]string{"Authorization: hush": ""}), "a name may hold only"},
		{headers(map[string]string{"A": "hush\r\nB: c"}), "one line"},
		{headers(map[string]string{"a": "hush", "A": "hush"}), "twice"},
		{headers(map[string]string{"content-length": "1"}), "cannot be set"},
		{hook{URL: someURL, Format: "slack", Template: "{}"}, "either format or template"},
		{hook{URL: someURL, Template: "{{.Title"}, "unclosed action"},
		{hook{URL: someURL, Template: `"{{.Tilte}}"`}, "Tilte"},
		{hook{URL: someURL, Template: `{"a": {{.Title}}}`}, "not valid JSON"},
		{hook{URL: someURL, Template: `"{{index .Machines 0}}"`}, "an alert without a job or machine"},
		{hook{URL: someURL, Template: `{{if .Key}}{}{{end}}`}, "an inbox request"},
		{hook{URL: someURL, Template: "a", Headers: map[string]string{"Content-Type": "a b"}}, "media type"},
		{someMail(func(m *channel.Mail) { m.Name = "first" }), "mail[0]: each needs a name of its own"},
		{someMail(func(m *channel.Mail) { m.Host = "smtp://a:hush@mail.invalid" }), "mail[0]: host must be"},
		{someMail(func(m *channel.Mail) { m.Host = "mail.invalid:587" }), "without a scheme or port"},
		{someMail(func(m *channel.Mail) { m.Port = 70000 }), "port must be"},
		{someMail(func(m *channel.Mail) { m.TLS = "maybe" }), "tls must be"},
		{someMail(func(m *channel.Mail) { m.CAFile = "text" }), "no certificate"},
		{someMail(func(m *channel.Mail) { m.CAFile, m.TLS = "text", "none" }), "no use"},
		{someMail(func(m *channel.Mail) { m.From = "" }), "from must be"},
		{someMail(func(m *channel.Mail) { m.To = nil }), "at least one"},
		{someMail(func(m *channel.Mail) { m.To = []string{"a@example.com, b@example.com"} }), "to[0] must be"},
		{someMail(func(m *channel.Mail) { m.Password = "hush" }), "needs both username"},
		{someMail(func(m *channel.Mail) { m.Username, m.Password, m.TLS = "a", "hush", "none" }), "only to localhost"},
	} {
		_, err := channel.New(configOf(hook{Name: "first", URL: someURL, Format: "slack"}, c.entry), dir)
		if err == nil || proto.AsError(err).Code != proto.CodeValidation {
			t.Errorf("got %v, want %q", err, c.want)
			continue
		}
		wantAll(t, err.Error(), c.want)
		wantNone(t, err.Error()+proto.AsError(err).Hint, "hush")
	}
}
