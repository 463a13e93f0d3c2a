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
	"github.com/katacron/katacron/internal/alert"
	"github.com/katacron/katacron/internal/alert/notify/channel"
	"github.com/katacron/katacron/proto"
)

// This file turns events and alerts into what a channel is to be told.

// notice is one piece of news for one channel.
type notice struct {
	// Topic is shared by the notices of one alert, of which a later one replaces any that still waits.
	Topic string `json:"topic"`
	// Messages has several only where a channel gets one for each inbox that an alert asks.
	Messages []channel.Message `json:"messages"`
	// Project and Issue are set for an alert that is an issue, which a silence may hold back.
	Project proto.UID `json:"project,omitzero"`
	Issue   proto.UID `json:"issue,omitzero"`

	// silenced says that a silence covered the alert when the notice was made.
	silenced bool
}

// status returns "" for an ordinary inbox request.
func (n *notice) status() channel.Status {
	return cmp.Or(n.Messages[0].Alert, &channel.Alert{}).Status
}

func (n *notice) setStatus(status channel.Status) {
	for _, m := range n.Messages {
		m.Alert.Status = status
	}
}

// messageID is the same whenever the same thing is said, also by a hub that was restored and says it again.
func messageID(parts ...any) string {
	return "msg_" + proto.DeriveUID(proto.UID{}, time.Unix(0, 0), fmt.Sprint(parts...)).String()
}

func requestMessageID(request proto.UID, recipient string) string {
	return "msg_" + proto.DeriveUID(request, time.Unix(0, 0), recipient).String()
}

func wantsProject(c *channel.Channel, project *proto.Project) bool {
	listed := slices.Contains(c.Projects, project.Name) || slices.Contains(c.Projects, project.UID.String())
	return len(c.Projects) == 0 || listed
}

func wantsInbox(c *channel.Channel, address string) bool {
	return len(c.For) == 0 || slices.Contains(c.For, address)
}

// wantsAlert is true of every alert that asks no inbox, which would otherwise reach nobody.
func wantsAlert(c *channel.Channel, record *alert.Record) bool {
	wanted := func(address string) bool { return wantsInbox(c, address) }
	return len(record.Recipients) == 0 || slices.ContainsFunc(record.Recipients, wanted)
}

// metadataOf returns the metadata that an event sets, and the UID of the requests among it.
func metadataOf(event *proto.Event) (proto.Metadata, proto.UID) {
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

func makesNotices(t proto.EventType) bool {
	return slices.Contains([]proto.EventType{
		proto.IssueCreated, proto.IssueMetadataUpdated, proto.IssueDateReached, proto.IssueClosed, proto.IssueDeleted,
		proto.ProjectArchived, proto.ProjectRestored,
	}, t)
}

// noticesOf returns the notices that an event makes for a channel. A spoke makes none, so that nothing is
// sent once by each replica.
func noticesOf(v *fold.View, c *channel.Channel, r eventlog.Record) []notice {
	if r.Stream.IsZero() || v.Binding(r.Stream).Role == proto.RoleSpoke || !makesNotices(v.Envelope(r).Type) {
		return nil
	}
	project, _ := v.Project(r.Stream)
	if !wantsProject(c, &project) {
		return nil
	}
	event := v.Event(r)
	if event.IssueUID.IsZero() {
		return archiveNotices(v, c, &project, &event)
	}
	metadata, request := metadataOf(&event)
	record := alert.RecordIn(metadata)
	var n *notice
	switch ends := event.Type == proto.IssueClosed || event.Type == proto.IssueDeleted; {
	case !ends && (record == nil || event.Actor != proto.SystemActor):
		return requestNotices(v, c, &project, &event, metadata, request)
	case event.Origin == v.Instance() && r.ReceivedMS != event.CreatedAt.UnixMilli():
		// A spoke has handed this back after a restore. It was told when it happened.
	case ends:
		n = recoveryNotice(v, c, &project, &event)
	case record.News == alert.NewsRaised:
		n = alertNotice(v, c, &project, event.IssueUID, record, request, channel.Raised)
	case record.News == alert.NewsUpdated:
		n = alertNotice(v, c, &project, event.IssueUID, record, request, channel.Updated)
	}
	if n == nil {
		return nil
	}
	return []notice{*n}
}

func requestOf(project *proto.Project, issue *proto.Issue, to string, slot proto.Slot, uid proto.UID) *channel.Request {
	return &channel.Request{
		Project:    project.Name,
		ProjectUID: project.UID,
		Recipient:  to,
		InboxRequest: proto.InboxRequest{
			Ref: issue.ShortID, Title: issue.Title, Slot: slot, IssueUID: issue.UID, RequestUID: uid,
		},
	}
}

func requestNotices(
	v *fold.View, c *channel.Channel, project *proto.Project, event *proto.Event, made proto.Metadata, uid proto.UID,
) (all []notice) {
	if c.AlertsOnly {
		return nil
	}
	for _, key := range slices.Sorted(maps.Keys(made)) {
		var slot proto.Slot
		address, ok := proto.SlotAddress(key)
		if !ok || made[key].Kind() != '{' || proto.Decode(made[key], &slot) != nil || !wantsInbox(c, address) {
			continue
		}
		issue, _ := v.Issue(project.UID, event.IssueUID)
		issue.UID = event.IssueUID // it may have moved away
		m := channel.Message{
			ID:      requestMessageID(uid, address),
			Time:    event.CreatedAt,
			Request: requestOf(project, &issue, address, slot, uid),
		}
		all = append(all, notice{Topic: m.ID, Messages: []channel.Message{m}})
	}
	return all
}

// alertNotice returns nil if the channel does not want the alert. news is the UID of the event that tells of it.
func alertNotice(
	v *fold.View, c *channel.Channel, project *proto.Project, uid proto.UID,
	record *alert.Record, news proto.UID, status channel.Status,
) *notice {
	id, isAlert := v.AlertOf(project.UID, uid)
	issue, present := v.Issue(project.UID, uid)
	if !isAlert || !present || !wantsAlert(c, record) {
		return nil
	}
	n := &notice{Topic: id.String(), Project: project.UID, Issue: uid}
	n.silenced = !record.HeldUntil(v.Silences(), project.UID, id).IsZero()
	shown := channel.Alert{Alert: record.Shown(&issue, project.Name), Key: n.Topic, Status: status}
	issue.Title = record.Title
	for _, recipient := range record.Recipients {
		if status == channel.Resolved || !wantsInbox(c, recipient) || len(n.Messages) > 0 && !c.PerRecipient {
			continue
		}
		slot := proto.Slot{From: proto.SystemActor, Message: record.Title}
		n.Messages = append(n.Messages, channel.Message{
			ID:      requestMessageID(news, recipient),
			Time:    record.ToldAt,
			Request: requestOf(project, &issue, recipient, slot, news),
			Alert:   new(shown),
		})
	}
	if len(n.Messages) == 0 {
		n.Messages = []channel.Message{{ID: requestMessageID(news, ""), Time: record.ToldAt, Alert: &shown}}
	}
	return n
}

// recoveryNotice returns the notice of an event that closes or deletes an issue, if that ends an alert.
func recoveryNotice(v *fold.View, c *channel.Channel, project *proto.Project, event *proto.Event) *notice {
	if _, isAlert := v.AlertOf(project.UID, event.IssueUID); !isAlert {
		return nil
	}
	issue, _ := v.Issue(project.UID, event.IssueUID)
	record := alert.RecordIn(issue.Metadata)
	var transition proto.Transition
	_ = proto.Decode(event.Payload, &transition) // the fold has read it
	endedBefore := event.Type == proto.IssueDeleted && issue.Status == proto.StatusClosed
	if record == nil || endedBefore || transition.Reason == alert.DuplicateReason {
		return nil
	}
	// An alert shrinks quietly as its machines recover. People know it by the title that they were sent.
	record.Title = cmp.Or(record.ToldTitle, record.Title)
	n := alertNotice(v, c, project, event.IssueUID, record, event.UID, channel.Resolved)
	if n == nil {
		return nil
	}
	m := &n.Messages[0]
	m.Time, m.Alert.Resolution = event.CreatedAt, transition.Reason
	if event.Actor != proto.SystemActor {
		by := fmt.Sprintf("It was %s by %s, and may not be mended.",
			strings.TrimPrefix(string(event.Type), "issue."), event.Actor)
		m.Alert.Resolution = strings.TrimSpace(by + " " + transition.Reason)
	}
	return n
}

// archiveNotices ends a project's open alerts for a channel when it is archived, and raises them again when it
// is restored. Their issues stay open, since an archived project takes no writes.
func archiveNotices(v *fold.View, c *channel.Channel, project *proto.Project, event *proto.Event) (all []notice) {
	status := channel.Raised
	if event.Type == proto.ProjectArchived {
		status = channel.Resolved
	}
	for issue := range v.OpenAlerts(project.UID, proto.UID{}) {
		n := presentNotice(v, c, project.UID, issue, status)
		if n == nil {
			continue
		}
		for i := range n.Messages {
			m := &n.Messages[i]
			m.ID, m.Time = messageID(m.ID, event.UID), event.CreatedAt
			if status == channel.Resolved {
				m.Alert.Resolution = "The project was archived."
			}
		}
		all = append(all, *n)
	}
	return all
}

// presentNotice returns a notice of an alert as it is now, or nil if that is not open or not wanted.
func presentNotice(v *fold.View, c *channel.Channel, project, uid proto.UID, status channel.Status) *notice {
	p, _ := v.Project(project)
	issue, present := v.Issue(project, uid)
	record := alert.RecordIn(issue.Metadata)
	if !present || record == nil || issue.Status != proto.StatusOpen || issue.Deleted() || !wantsProject(c, &p) {
		return nil
	}
	// A request keeps its UID until the next is made, so a message that was held back has the one in the inbox.
	news := proto.DeriveUID(uid, record.ToldAt)
	if len(record.Recipients) > 0 {
		request, _ := v.Request(project, uid, record.Recipients[0])
		news = cmp.Or(request.RequestUID, news)
	}
	return alertNotice(v, c, &p, uid, record, news, status)
}

// openNotices returns a notice of each open alert that this daemon is to tell a channel of.
func openNotices(v *fold.View, c *channel.Channel) (all []*notice) {
	for project := range v.Projects() {
		// A channel is set up as a restored daemon starts, while that is still recovering.
		if !v.Binding(project.UID).Owns() || v.Restore(project.UID).Replaced() || !project.ArchivedAt.IsZero() {
			continue
		}
		for issue := range v.OpenAlerts(project.UID, proto.UID{}) {
			if n := presentNotice(v, c, project.UID, issue, channel.Raised); n != nil {
				all = append(all, n)
			}
		}
	}
	return all
}

// ownNotice returns the notice of an alert about the daemon itself.
func ownNotice(instance proto.UID, shown proto.Alert, status channel.Status, now time.Time) notice {
	a := &channel.Alert{Alert: shown, Key: ownKey(instance, shown.Ref), Status: status}
	if status == channel.Resolved {
		a.Resolution = "The trouble is over."
	}
	id := messageID(a.Key, shown.Since.UnixMilli(), shown.Cause, status)
	return notice{Topic: a.Key, Messages: []channel.Message{{ID: id, Time: now, Alert: a}}}
}

func ownKey(instance proto.UID, ref string) string {
	return "daemon:" + proto.DeriveUID(instance, time.Unix(0, 0), ref).String()
}
