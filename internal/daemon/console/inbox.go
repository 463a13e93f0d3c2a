package console

import (
	"slices"
	"time"

	"github.com/oklog/ulid/v2"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/proto"
)

const (
	requestsPerPage = 50
	maxRecipients   = 200
	// When several inboxes share a page, each shows only its oldest requests, so that a full one hides no other.
	// Each may show at least minPerInbox.
	minPerInbox = 3
)

type requestRow struct {
	proto.InboxRequest
	To string
	At time.Time
}

func (v *pageRequest) inbox() error {
	after, err := optionalUID(v.query("after"))
	if err != nil {
		return err
	}
	p := struct {
		For, Next        string
		Recipients, More []string
		Requests         []requestRow
		CanOperate       bool
	}{For: v.query("for"), CanOperate: v.CanOperate}
	if err := v.Store.View(func(view *fold.View) error {
		p.Recipients = slices.Sorted(atMost(maxRecipients, view.Recipients(v.Project.UID)))
		shown := p.Recipients
		if p.For != "" {
			shown = []string{p.For}
		}
		for _, to := range shown {
			room := max(minPerInbox, requestsPerPage/len(shown))
			for request := range view.Inbox(v.Project.UID, to, after) {
				room--
				if room < 0 {
					p.More = append(p.More, to)
					break
				}
				p.Requests = append(p.Requests, requestRow{request, to, ulid.ULID(request.RequestUID).Timestamp()})
			}
		}
		return nil
	}); err != nil {
		return err
	}
	if p.For != "" && p.More != nil {
		p.More, p.Next = nil, v.link("after", p.Requests[len(p.Requests)-1].IssueUID.String())
	}
	return v.show("inbox", "Inbox", &p)
}
