package tracker

import (
	"cmp"
	"maps"

	"github.com/katacron/katacron/proto"
)

// Inbox returns a page of the requests for one exact address. It acknowledges none.
func (r Reader) Inbox(address string, after proto.UID, limit int) (proto.Inbox, error) {
	inbox := proto.Inbox{Recipient: address}
	if err := proto.CheckActor("for", address); err != nil {
		return inbox, err
	}
	sees := r.visibilityFilter()
	for issue := range r.View.IssuesRequesting(r.Project.UID, address, after) {
		if !sees(issue) {
			continue
		}
		if len(inbox.Requests) == limit {
			inbox.NextCursor = inbox.Requests[limit-1].IssueUID
			break
		}
		request, _ := r.View.Request(r.Project.UID, issue, address)
		inbox.Requests = append(inbox.Requests, request)
	}
	return inbox, nil
}

// Notify puts a request in an issue's slot for an address. It is a new request
// even if it repeats the words of the one it replaces.
func (w Writer) Notify(ref string, req proto.NotifyRequest) (proto.IssueResponse, error) {
	return w.change(ref, proto.IssueMetadataUpdated, func(*proto.Issue) (proto.Payload, error) {
		slot := proto.Slot{From: w.Actor, Teammate: req.Teammate, Message: req.Message}
		value, err := proto.Encode(slot)
		return &proto.MetadataPatch{Patch: proto.Metadata{proto.SlotKey(req.To): value}},
			cmp.Or(proto.CheckAddress("to", req.To), slot.Validate(), err)
	})
}

// Clear marks the request in a slot as handled, unless req names another one.
func (w Writer) Clear(ref string, req proto.ClearRequest) (proto.IssueResponse, error) {
	return w.change(ref, proto.IssueMetadataUpdated, func(issue *proto.Issue) (proto.Payload, error) {
		if err := proto.CheckActor("to", req.To); err != nil {
			return nil, err
		}
		current, ok := w.View.Request(w.Project.UID, issue.UID, req.To)
		if !ok || cmp.Or(req.RequestUID, current.RequestUID) != current.RequestUID {
			return nil, nil
		}
		return &proto.MetadataPatch{Cleared: map[string]proto.UID{proto.SlotKey(req.To): current.RequestUID}}, nil
	})
}

// withSender returns the metadata with the caller as the sender of each request in it, if the caller is authenticated.
func (w Writer) withSender(metadata proto.Metadata) (proto.Metadata, error) {
	if !w.Authenticated {
		return metadata, nil
	}
	updated := maps.Clone(metadata)
	for key, value := range metadata {
		var slot proto.Slot
		// What does not decode is left for validation to explain.
		if _, isSlot := proto.SlotAddress(key); isSlot && value.Kind() == '{' && proto.Decode(value, &slot) == nil {
			slot.From = w.Actor
			var err error
			updated[key], err = proto.Encode(slot)
			if err != nil {
				return nil, err
			}
		}
	}
	return updated, nil
}
