package notify

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/katacron/katacron/eventlog"
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/proto"
)

// message is the body of a post.
type message struct {
	Type      string    `json:"type"`
	Timestamp time.Time `json:"timestamp"`
	// Text is what a chat tool shows.
	Text string  `json:"text"`
	Data request `json:"data"`
}

type request struct {
	Project    string    `json:"project"`
	ProjectUID proto.UID `json:"project_uid"`
	Recipient  string    `json:"recipient"`
	proto.InboxRequest
}

// id is the same whenever the same request is sent, also by a hub that was restored and made it again.
func (m *message) id() string {
	return "msg_" + proto.DeriveUID(m.Data.RequestUID, time.Unix(0, 0), m.Data.Recipient).String()
}

// chatEscaper keeps users' text from becoming a mention or a link in a chat tool.
var chatEscaper = strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;", "@", "@\u200b", "](", "]\u200b(")

// requestsOf returns the requests that an event makes, by metadata key, and their UID.
func requestsOf(event *proto.Event) (proto.Metadata, proto.UID) {
	switch payload, _ := event.Decode(); p := payload.(type) {
	case *proto.IssueCreation:
		return p.Metadata, event.IssueUID
	case *proto.MetadataPatch:
		return p.Patch, event.UID
	case *proto.DateReached:
		slot, _ := proto.Encode(proto.Slot{From: proto.SystemActor, Message: p.Message}) // it was read from JSON
		return proto.Metadata{proto.SlotKey(p.Recipient): slot}, p.RequestUID(event.IssueUID)
	default:
		return nil, proto.UID{}
	}
}

// messages returns the messages that an event makes for the endpoint. A spoke sends none, so that a
// request is not posted once by each replica.
func (e *Endpoint) messages(v *fold.View, r eventlog.Record) (all []message) {
	if v.Binding(r.Stream).Role == proto.RoleSpoke || !strings.HasPrefix(string(v.Envelope(r).Type), "issue.") {
		return nil
	}
	event := v.Event(r)
	project, _ := v.Project(r.Stream)
	made, uid := requestsOf(&event)
	for _, key := range slices.Sorted(maps.Keys(made)) {
		var slot proto.Slot
		address, ok := proto.SlotAddress(key)
		if !ok || made[key].Kind() != '{' || proto.Decode(made[key], &slot) != nil || !e.wants(&project, address) {
			continue
		}
		issue, _ := v.Issue(r.Stream, event.IssueUID)
		text := fmt.Sprintf("%s, for %s: %s", cmp.Or(issue.QualifiedID, project.Name), address, slot.Message)
		if issue.Title != slot.Message && issue.Title != "" {
			text += " (" + issue.Title + ")"
		}
		all = append(all, message{
			Type:      "inbox.request",
			Timestamp: event.CreatedAt,
			Text:      chatEscaper.Replace(text),
			Data: request{
				Project:    project.Name,
				ProjectUID: project.UID,
				Recipient:  address,
				InboxRequest: proto.InboxRequest{
					Ref:        issue.ShortID,
					Title:      issue.Title,
					Slot:       slot,
					IssueUID:   event.IssueUID,
					RequestUID: uid,
				},
			},
		})
	}
	return all
}
