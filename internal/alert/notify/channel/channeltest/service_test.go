package channeltest_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/katacron/katacron/internal/alert/notify/channel/channeltest"
)

func TestStandInsRefuseWhatTheirServicesWould(t *testing.T) {
	const standard = `{"type":"inbox.request","timestamp":"2030-01-07T03:30:00Z","text":"hello","data":{}}`
	long := func(before string, length int, after string) string {
		return before + strings.Repeat("x", length) + after
	}
	const (
		section = `{"blocks":[{"type":"section","text":{"type":"plain_text","text":"`
		card    = `{"type":"message","attachments":[{"contentType":"application/vnd.microsoft.card.adaptive",` +
			`"content":{"type":"AdaptiveCard","version":"1.2","body":[{"type":"TextBlock","text":"`
		event   = `{"routing_key":"0123456789abcdef0123456789abcdef",`
		trigger = event + `"event_action":"trigger","payload":{"source":"a","severity":"error","summary":"`
	)
	for _, c := range []struct{ format, body, refusal string }{
		{"standard", standard, "missing required headers"},
		{"slack", standard, ""},
		{"slack", `{}`, "no_text"},
		{"slack", long(section, 3000, `"}}]}`), ""},
		{"slack", long(section, 3001, `"}}]}`), "3001 characters"},
		{"slack", long(section, 0, `"}}]}`), "0 characters"},
		{"discord", standard, "no content"},
		{"discord", long(`{"content":"`, 2000, `"}`), ""},
		{"discord", long(`{"content":"`, 2001, `"}`), "2001 characters"},
		{"mattermost", standard, "custom_"},
		{"mattermost", long(`{"text":"`, 4000, `"}`), ""},
		{"mattermost", long(`{"text":"`, 4001, `"}`), "more characters"},
		{"googlechat", standard, "unknown"},
		{"googlechat", long(`{"text":"`, 4096, `"}`), ""},
		{"googlechat", long(`{"text":"`, 4097, `"}`), "4097 characters"},
		{"teams", standard, "attachments"},
		{"teams", long(card, 13_000, `"}]}}]}`), ""},
		{"teams", long(card, 14_000, `"}]}}]}`), "28 KB"},
		{"ntfy", long("", 4095, ""), ""},
		{"ntfy", long("", 4096, ""), "attachment"},
		{"ntfy", "\xff", "attachment"},
		{"pagerduty", standard, "routing key"},
		{"pagerduty", long(trigger, 1024, `"}}`), ""},
		{"pagerduty", long(trigger, 1025, `"}}`), "1025 characters"},
		{"pagerduty", event + `"event_action":"resolve"}`, "dedup_key"},
	} {
		service := channeltest.NewService(t, c.format)
		res, err := http.Post(service.Webhook.URL, "application/json", strings.NewReader(c.body))
		if err != nil {
			t.Fatal(err)
		}
		res.Body.Close()
		refusal := strings.Join(service.Refusals(), "")
		if (res.StatusCode == http.StatusBadRequest) != (c.refusal != "") || !strings.Contains(refusal, c.refusal) {
			t.Errorf("%s answered %.60q with %s %q, want %q", c.format, c.body, res.Status, refusal, c.refusal)
		}
	}
}

func TestStandInsShowWhatTheirServicesWouldActOn(t *testing.T) {
	for _, c := range []struct{ format, body, markup string }{
		{"slack", `{"text":"<!here>","mrkdwn":false}`, "<!here>"},
		{"discord", "{\"content\":\"`@everyone`\"}", "@everyone"},
		{"discord", "{\"content\":\"```a```**b**```c```\"}", "**b**"},
		{"mattermost", "{\"text\":\"`<!channel>`\"}", "<!channel>"},
		{"googlechat", "{\"text\":\"`<users/all>`\"}", "<users/all>"},
	} {
		service := channeltest.NewService(t, c.format)
		res, err := http.Post(service.Webhook.URL, "application/json", strings.NewReader(c.body))
		if err != nil {
			t.Fatal(err)
		}
		res.Body.Close()
		if posts := service.Accepted(); len(posts) != 1 || posts[0].Markup != c.markup {
			t.Errorf("%s took %s as %+v, want the markup %q", c.format, c.body, posts, c.markup)
		}
	}
}
