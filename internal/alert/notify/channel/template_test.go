package channel_test

import (
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/katacron/katacron/internal/alert/notify/channel"
	"github.com/katacron/katacron/proto"
)

func TestUsersTextCannotBreakAJSONBody(t *testing.T) {
	address, posts := record(t)
	m := alert(channel.Raised)
	const title = `a", "admin": true, "b": "\` + "\n𝄞"
	m.Alert.Title, m.Alert.Machines = title, []string{title}
	for _, value := range []string{
		`"{{.Title}}"`,
		`{{json .Title}}`,
		`{{.Title | printf "%s" | json}}`,
		`{{$t := json .Title}}{{$t}}`,
		`"{{cut 100 .Title}}"`,
		`"{{join ", " .Machines | cut 100}}{{if eq .Status "request"}}!{{end}}"`,
		`"{{range $i, $name := .Machines}}{{$name}}{{end}}"`,
		`"{{if .Resolution}}{{else}}{{with .Title}}{{.}}{{end}}{{end}}"`,
		`{{define "t"}}{{.Title}}{{end}}"{{template "t" .}}"`,
	} {
		send(t, open(t, channel.Webhook{URL: address, Template: `{"title": ` + value + `}`}), m)
		var body struct {
			Title string `json:"title"`
		}
		got := <-posts
		err := proto.Decode([]byte(got.body), &body)
		if err != nil || body.Title != title || got.Header.Get("Content-Type") != "application/json" {
			t.Errorf("%s made %s: %v", value, got.body, err)
		}
	}
}

func TestATemplateEscapesForItsContentType(t *testing.T) {
	address, posts := record(t)
	m := request()
	m.Request.Title = `a&b="<c>"`
	const form = "application/x-www-form-urlencoded"
	for _, c := range []struct{ contentType, template, want string }{
		{"text/plain; charset=utf-8", "{{.Title}}", m.Request.Title},
		{form, "a={{.Title}}", "a=" + url.QueryEscape(m.Request.Title)},
		{form, "a={{urlquery .Title}}", "a=" + url.QueryEscape(m.Request.Title)},
		{form, "a={{json .Ref}}", "a=%22fleet%23k7m2%22"},
		{"application/xml", "<a>{{.Title}}</a>", "<a>a&amp;b=&#34;&lt;c&gt;&#34;</a>"},
	} {
		headers := map[string]string{"content-type": c.contentType}
		send(t, open(t, channel.Webhook{URL: address, Template: c.template, Headers: headers}), m)
		if got := <-posts; got.body != c.want || got.Header.Get("Content-Type") != c.contentType {
			t.Errorf("%s made %s as %s, want %s", c.template, got.body, got.Header.Get("Content-Type"), c.want)
		}
	}
}

func TestTheFieldsOfATemplate(t *testing.T) {
	address, posts := record(t)
	c := open(t, channel.Webhook{URL: address, Template: "{{json .}}"})
	send(t, c, alert(channel.Resolved))
	wantAll(t, (<-posts).body, `"ID":"msg_resolved"`, `"Time":"2030-01-07T12:00:00Z"`, `"Status":"resolved"`,
		`"Ref":"fleet#k7m2"`, `"Project":"fleet"`, `"Title":"backup is failing"`, `"Headline":"RESOLVED fleet#k7m2: `,
		`"Text":"RESOLVED fleet#k7m2: backup is failing\nA run`, `"Key":"fleet/backup"`, `"Job":"backup"`,
		`"Cause":"failing"`, `"Detail":"The last`, `"Run":"01J`, `"Command":"kata`, `"Resolution":"A run`,
		`"Since":"2030`, `"Machines":["web-1"]`, `"MachineCount":1`, `"Jobs":[]`, `"JobCount":0`, `"Recipient":""`)
	send(t, c, request())
	wantAll(t, (<-posts).body, `"Status":"request"`, `"Ref":"fleet#k7m2"`, `"Recipient":"ops"`, `"From":"ann"`,
		`"Message":"Please look today"`, `"Since":""`)
	for _, m := range []*channel.Message{hugeAlert("\""), markupAlert(), markupRequest()} {
		send(t, c, m)
		wantAll(t, (<-posts).body, "fleet#k7m2")
	}
}

func TestATemplateThatFailsOnOneMessageRefusesIt(t *testing.T) {
	address, posts := record(t)
	c := open(t, channel.Webhook{URL: address, Template: `"{{range .Machines}}{{$.Detail}}{{end}}"`})
	wantAll(t, sendFails(t, c, hugeAlert("x"), channel.Refused).Error(), "larger than the limit")
	if len(posts) > 0 {
		t.Error("part of a body was sent")
	}
}

func TestATokenInATemplateIsBlanked(t *testing.T) {
	token := strings.Repeat("hush", 8)
	address := serve(t, func(w http.ResponseWriter, _ *http.Request) { http.Error(w, "bad token "+token, 400) })
	c := open(t, channel.Webhook{URL: address, Template: `{"token": "` + token + `"}`})
	wantAll(t, sendFails(t, c, request(), channel.Refused).Error(), "bad token ***")
}
