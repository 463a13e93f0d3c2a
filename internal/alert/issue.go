package alert

import (
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/proto"
)

// An alert is one issue, open while something is wrong. If the job fails again the same issue
// reopens, so its history stays in one place.

// findIssue returns an alert's issue. Of several, which a restore can leave, an open one comes first.
// If there is none, or people have deleted it, the idempotency key to make a new one with is returned
// too, beside the issue that was deleted last.
func findIssue(v *fold.View, project proto.UID, id fold.AlertID) (issue, deleted proto.Issue, key string) {
	for generation := 0; ; generation++ {
		key = id.Key(generation)
		made := v.CreatedWithKey(project, key)
		for _, uid := range made {
			found, present := v.IssueHead(project, uid)
			switch {
			case !present:
			case found.Deleted():
				deleted = found
			case issue.UID.IsZero(), issue.Status != proto.StatusOpen && found.Status == proto.StatusOpen:
				issue = found
			}
		}
		if len(made) == 0 || !issue.UID.IsZero() {
			return issue, deleted, key
		}
	}
}

// message is what an alert says, and whom it asks.
type message struct{ title, body, recipient string }

func emit(tx *fold.Tx, project, issue proto.UID, event proto.EventType, payload proto.Payload) error {
	return tx.Emit(fold.Draft{Project: project, Issue: issue, Type: event, Actor: proto.SystemActor, Payload: payload})
}

// raise opens an alert with a request for the recipient. One that is open is left alone, unless its title differs.
func raise(tx *fold.Tx, project proto.UID, id fold.AlertID, m message) error {
	issue, _, key := findIssue(tx.View, project, id)
	slot, _ := proto.Encode(proto.Slot{From: proto.SystemActor, Message: m.title}) // Emit refuses what has no JSON form
	request := proto.Metadata{proto.SlotKey(m.recipient): slot}
	// An author's name need not be an inbox address. The issue must open even so.
	if proto.CheckAddress("recipient", m.recipient) != nil {
		request = nil
	}
	switch {
	case issue.UID.IsZero():
		creation := &proto.IssueCreation{Title: m.title, Body: m.body, Metadata: request, IdempotencyKey: key}
		return emit(tx, project, tx.NewUID(), proto.IssueCreated, creation)
	case issue.Status == proto.StatusClosed:
		if err := emit(tx, project, issue.UID, proto.IssueReopened, &proto.Transition{Reason: m.title}); err != nil {
			return err
		}
	case issue.Title == m.title:
		return nil
	}
	err := emit(tx, project, issue.UID, proto.IssueUpdated, &proto.IssueEdit{Title: &m.title, Body: &m.body})
	if err != nil || request == nil {
		return err
	}
	return emit(tx, project, issue.UID, proto.IssueMetadataUpdated, &proto.MetadataPatch{Patch: request})
}

func resolve(tx *fold.Tx, project, issue proto.UID, reason string) error {
	return emit(tx, project, issue, proto.IssueClosed, &proto.Transition{Reason: reason})
}
