package channel

import (
	"fmt"
	"strings"
	"time"
)

// maxStandardAlertText bounds what an alert adds to the text. The data holds all of the alert.
const maxStandardAlertText = 4000

// standardEscaper keeps users' text from becoming a mention or a link in a chat tool.
var standardEscaper = strings.NewReplacer(
	"&", "&amp;", "<", "&lt;", ">", "&gt;", "@", "@"+zeroWidthSpace, "](", "]"+zeroWidthSpace+"(")

type standardBody struct {
	Type      string    `json:"type"`
	Timestamp time.Time `json:"timestamp"`
	Text      string    `json:"text"`
	Data      any       `json:"data"`
}

type standardRequestData struct {
	Request
	Alert *Alert `json:"alert,omitzero"`
}

type standardAlertData struct {
	Project string `json:"project,omitzero"`
	// Ref lacks the project, as a request's does, so that a receiver can match a recovery to its request.
	Ref   string `json:"ref"`
	Title string `json:"title"`
	Alert *Alert `json:"alert"`
}

func standardPost(m *Message) (post, error) {
	body := standardBody{Timestamp: m.Time}
	if r := m.Request; r != nil {
		text := fmt.Sprintf("%s, for %s: %s", r.qualifiedRef(), r.Recipient, r.Message)
		if r.Title != r.Message && r.Title != "" {
			text += " (" + r.Title + ")"
		}
		body.Type, body.Text = "inbox.request", standardEscaper.Replace(text)
		body.Data = standardRequestData{*r, m.Alert}
	} else {
		a := m.Alert
		body.Type, body.Text = "alert.raised", standardEscaper.Replace(alertWording(a).headline())
		if a.Status == Resolved {
			body.Type = "alert.resolved"
		}
		body.Data = standardAlertData{a.Project, strings.TrimPrefix(a.Ref, a.Project+"#"), a.Title, a}
	}
	if m.Alert != nil {
		layout := func(w wording) string { return standardEscaper.Replace(w.body()) }
		body.Text = joinLines(body.Text, alertWording(m.Alert).render(layout, maxStandardAlertText, utf16Units))
	}
	return jsonPost(body)
}
