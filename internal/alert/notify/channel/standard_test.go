package channel_test

import (
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/katacron/katacron/internal/alert/notify/channel"
	"github.com/katacron/katacron/internal/alert/notify/channel/channeltest"
	"github.com/katacron/katacron/proto"
)

func TestTheStandardBodyOfARequestNeverChanges(t *testing.T) {
	service := channeltest.NewService(t, "standard")
	m := request()
	m.Request.Message = "<@ann> & [a](b)"
	if answer := send(t, open(t, service.Webhook), m); answer != "HTTP 200: ok" {
		t.Errorf("the answer is %q", answer)
	}
	const zero = `"00000000000000000000000000"`
	const want = `{"type":"inbox.request","timestamp":"2030-01-07T12:00:00Z",` +
		"\"text\":\"fleet#k7m2, for ops: &lt;@\u200bann&gt; &amp; [a]\u200b(b) (Rotate the keys)\"," +
		`"data":{"project":"fleet","project_uid":` + zero + `,"recipient":"ops","ref":"k7m2",` +
		`"title":"Rotate the keys","from":"ann","message":"<@ann> & [a](b)",` +
		`"issue_uid":` + zero + `,"request_uid":` + zero + `}}`
	post := last(service.Accepted())
	if diff := cmp.Diff(want, string(post.Body)); diff != "" {
		t.Error(diff)
	}
	if id := post.Header.Get("Webhook-Id"); id != m.ID {
		t.Errorf("the ID is %q", id)
	}
}

func TestTheStandardBodyOfAnAlert(t *testing.T) {
	service := channeltest.NewService(t, "standard")
	c := open(t, service.Webhook)
	both := alert(channel.Raised)
	both.Request = request().Request
	send(t, c, both)
	post := last(service.Accepted())
	wantAll(t, string(post.Body), `"type":"inbox.request"`, `"recipient":"ops"`, `"alert":{"ref":"fleet#k7m2"`)
	wantAll(t, post.Text, "fleet#k7m2, for ops: Please look today (Rotate the keys)\n")
	wantAll(t, post.Text, "status 3", "web-1", "kata cron")

	for _, step := range []struct {
		message    *channel.Message
		kind, text string
	}{
		{alert(channel.Raised), "alert.raised", "ALERT fleet#k7m2: backup is failing\nThe last run"},
		{alert(channel.Updated), "alert.raised", "UPDATE fleet#k7m2"},
		{alert(channel.Resolved), "alert.resolved", "RESOLVED fleet#k7m2: backup is failing\nA run has succeeded."},
		{hugeAlert("𝄞"), "alert.raised", "and 295 more"},
	} {
		send(t, c, step.message)
		var body struct {
			Type      string `json:"type"`
			Timestamp string `json:"timestamp"`
			Text      string `json:"text"`
			Data      struct {
				Project string         `json:"project"`
				Ref     string         `json:"ref"`
				Title   string         `json:"title"`
				Alert   *channel.Alert `json:"alert"`
			} `json:"data"`
		}
		if err := proto.Decode(last(service.Accepted()).Body, &body); err != nil {
			t.Fatal(err)
		}
		wantAll(t, body.Text, step.text, "kata cron run show")
		if data := body.Data; body.Type != step.kind || data.Project != "fleet" || data.Ref != "k7m2" {
			t.Errorf("got the type %s for %s and %s, want %s", body.Type, data.Project, data.Ref, step.kind)
		}
		if diff := cmp.Diff(step.message.Alert, body.Data.Alert); diff != "" {
			t.Error(diff)
		}
	}

	send(t, c, markupAlert())
	wantNone(t, last(service.Accepted()).Text, "<", "@channel", "](")
}
