package console

import (
	"cmp"
	"html/template"
	"slices"
	"time"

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
	To   string
	At   time.Time
	Text template.HTML
}

func newRequestRow(l *linker, request proto.InboxRequest, to string) requestRow {
	return requestRow{request, to, request.RequestUID.Time(), l.typed(request.Message)}
}

type requestList struct {
	Rows     []requestRow
	CanClear bool
	// Back is the page to return to after a clear.
	Back string
	// OnIssue says that the list is on its issue's own page.
	OnIssue bool
}

func (v *pageRequest) inbox() error {
	after, err := optionalUID(v.query("after"))
	if err != nil {
		return err
	}
	p := struct {
		For, Next, First string
		Recipients, More []string
		Requests         requestList
	}{For: v.query("for"), Requests: requestList{CanClear: v.can.Clear, Back: v.here()}}
	if err := v.Store.View(func(view *fold.View) error {
		p.Recipients = slices.Sorted(atMost(maxRecipients, view.Recipients(v.Project.UID)))
		shown, l := p.Recipients, v.linker(view, v.Project)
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
				p.Requests.Rows = append(p.Requests.Rows, newRequestRow(l, request, to))
			}
		}
		return nil
	}); err != nil {
		return err
	}
	if rows := p.Requests.Rows; p.For != "" && p.More != nil {
		p.More, p.Next = nil, v.link("after", rows[len(rows)-1].IssueUID.String())
	}
	if !after.IsZero() {
		p.First = v.link("after", "")
	}
	return v.show("inbox", "Inbox", &p)
}

// clear clears an inbox request. It names the request that was shown, so that a newer one is not cleared unseen.
func (v *pageRequest) clear() error {
	issue, err := v.uid()
	shown, badRequest := parseUID(v.field("request"))
	if err = cmp.Or(err, badRequest); err != nil {
		return err
	}
	request := proto.ClearRequest{Actor: v.Actor, To: v.r.PostFormValue("to"), RequestUID: shown}
	var out proto.IssueResponse
	if err := v.post(issuePath(issue)+"/actions/clear", request, &out); err != nil {
		return err
	}
	project, back := v.Project.UID, cmp.Or(v.field("back"), "inbox")
	isEmpty := func(view *fold.View) bool {
		_, isOpen := view.Request(project, issue, request.To)
		return !isOpen
	}
	switch _, hasNewer := out.Issue.Metadata[proto.SlotKey(request.To)]; {
	case out.Changed:
		return v.done(back, "Request cleared.", isEmpty)
	case hasNewer:
		const text = "Nothing was cleared: a newer request has replaced the one that you saw."
		return v.done(back, text, func(view *fold.View) bool { return !isEmpty(view) })
	default:
		return v.done(back, "That request was cleared already.", isEmpty)
	}
}
