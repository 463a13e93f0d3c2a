package channel_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/katacron/katacron/internal/alert/notify/channel"
	"github.com/katacron/katacron/internal/alert/notify/channel/channeltest"
	"github.com/katacron/katacron/proto"
)

// fillers are costly in some unit: bytes, UTF-16, an escape, or a block for each line.
var fillers = []string{"x", "𝄞", "語", "&", "`", "\"", "y\n"}

// forEachReader runs a test for every channel that people read. Its show sends a message and returns the result.
func forEachReader(t *testing.T, test func(t *testing.T, show func(*channel.Message) channeltest.Post)) {
	for _, format := range []string{"slack", "discord", "teams", "googlechat", "mattermost", "ntfy"} {
		t.Run(format, func(t *testing.T) {
			service := channeltest.NewService(t, format)
			c := open(t, service.Webhook)
			test(t, func(m *channel.Message) channeltest.Post {
				send(t, c, m)
				return last(service.Accepted())
			})
		})
	}
	t.Run("mail", func(t *testing.T) {
		server := channeltest.NewMailServer(t, "none")
		c := open(t, server.Mail)
		test(t, func(m *channel.Message) channeltest.Post {
			send(t, c, m)
			return channeltest.Post{Text: last(server.Accepted()).Text}
		})
	})
}

func TestEveryKindOfMessageSaysItsPart(t *testing.T) {
	forEachReader(t, func(t *testing.T, show func(*channel.Message) channeltest.Post) {
		wantAll(t, show(request()).Text, "REQUEST", "fleet#k7m2, for ops: Rotate the keys", "Please look today", "ann")
		raised := show(alert(channel.Raised)).Text
		wantAll(t, raised, "ALERT", "fleet#k7m2: backup is failing", "exited with status 3", "Machine: web-1",
			"Run: 01J0000000000000000000RVN1", "\n"+command)
		wantNone(t, raised, "RESOLVED", "…")
		wantAll(t, show(alert(channel.Updated)).Text, "UPDATE")

		resolved := show(alert(channel.Resolved)).Text
		headline, _, _ := strings.Cut(resolved, "\n")
		wantAll(t, headline, "RESOLVED", "fleet#k7m2")
		wantAll(t, resolved, "A run has succeeded.")
		wantNone(t, resolved, "ALERT")

		bare := alert(channel.Raised)
		bare.Alert.Alert = proto.Alert{Ref: "daemon/disk", Title: "full"}
		text := show(bare).Text
		wantAll(t, text, "daemon/disk: full")
		wantNone(t, text, "Machine", "Run", "triggered", "```")
	})
}

func TestAHugeAlertIsCutAndKeepsItsCommand(t *testing.T) {
	forEachReader(t, func(t *testing.T, show func(*channel.Message) channeltest.Post) {
		for _, filler := range fillers {
			text := show(hugeAlert(filler)).Text
			wantAll(t, text, "backup is failing", "exited with status 3", "…", "web-4", "and 295 more", "and 35 more",
				"Run: 01J0000000000000000000RVN1", "\n"+command)
			wantNone(t, text, "\ufffd", "web-5", "&a…", "&am…", "&amp…")
		}
	})
}

func TestAMessageFitsWhenEveryPartIsTooLong(t *testing.T) {
	forEachReader(t, func(t *testing.T, show func(*channel.Message) channeltest.Post) {
		for _, filler := range []string{"𝄞", "&", "`"} {
			long := strings.Repeat(filler, 20_000)
			m := hugeAlert(filler)
			m.Alert.Command += long
			m.Alert.Machines, m.Alert.Jobs = slices.Repeat([]string{long}, 5), slices.Repeat([]string{long}, 5)
			wantAll(t, show(m).Text, "ALERT", "fleet#k7m2", command)

			m = request()
			m.Request.Title, m.Request.Message, m.Request.From = long, "Please "+long, long
			wantAll(t, show(m).Text, "fleet#k7m2", "Please")
		}
	})
}

func TestUsersTextStaysText(t *testing.T) {
	forEachReader(t, func(t *testing.T, show func(*channel.Message) channeltest.Post) {
		for _, m := range []*channel.Message{markupAlert(), markupRequest()} {
			post := show(m)
			wantAll(t, post.Text, "@channel", "**EVIL**")
			wantNone(t, post.Text, "\x1b", "\x00", "\r", "\u202e")
			wantNone(t, post.Markup, "EVIL", "@", "<", "{{", "`")
		}
	})
}

func TestDiscordIsAskedToWaitAndKeepsTheQuery(t *testing.T) {
	service := channeltest.NewService(t, "discord")
	service.Webhook.URL += "?thread_id=77"
	send(t, open(t, service.Webhook), request())
	if query := last(service.Accepted()).Query.Encode(); query != "thread_id=77&wait=true" {
		t.Errorf("the query is %s", query)
	}
}

func TestNtfyTakesATopicAsItIsPasted(t *testing.T) {
	service := channeltest.NewService(t, "ntfy")
	service.Webhook.URL = " " + service.Webhook.URL + "/?auth=abc\n"
	m := alert(channel.Raised)
	m.Alert.Title = "Größe 語 𝄞; a&b"
	send(t, open(t, service.Webhook), m)
	post := last(service.Accepted())
	wantAll(t, post.Text, "ALERT fleet#k7m2: Größe 語 𝄞; a&b\n")
	wantAll(t, post.Query.Encode(), "auth=abc", "p=high", "ta=red_circle")

	service.Webhook.Headers = map[string]string{"Title": "mine"}
	send(t, open(t, service.Webhook), m)
	wantAll(t, last(service.Accepted()).Text, "mine\n")
}

func TestARecoveryResolvesThePagersIncident(t *testing.T) {
	service := channeltest.NewService(t, "pagerduty")
	c := open(t, service.Webhook)
	send(t, c, alert(channel.Raised))
	post := last(service.Accepted())
	wantAll(t, post.Text, "fleet#k7m2: backup is failing", "status 3", "01J0000000000000000000RVN1", command)
	wantAll(t, string(post.Body), `"source":"web-1"`, `"component":"backup"`, `"group":"fleet"`, `"class":"failing"`)

	for _, filler := range fillers {
		send(t, c, hugeAlert(filler))
		wantAll(t, last(service.Accepted()).Text, "and 295 more", command)
	}
	update := markupAlert()
	update.Alert.Status, update.Alert.Project, update.Alert.Machines = channel.Updated, "", nil
	send(t, c, update)
	if incidents := service.OpenIncidents(); !slices.Equal(incidents, []string{"fleet/backup"}) {
		t.Errorf("the open incidents are %q", incidents)
	}
	send(t, c, alert(channel.Resolved))
	if incidents := service.OpenIncidents(); len(incidents) != 0 {
		t.Errorf("%q is still open", incidents)
	}
	wantAll(t, sendFails(t, c, request(), channel.Refused).Error(), "nothing that this channel takes")
}
