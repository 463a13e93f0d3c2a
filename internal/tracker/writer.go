package tracker

import (
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/proto"
)

// Writer changes one project's issues on behalf of one caller.
type Writer struct {
	Reader
	Tx    *fold.Tx
	Actor string
	// Authenticated says that a token or an enrollment fixes Actor, so that it
	// also replaces the sender that the caller puts in a request.
	Authenticated bool
	// IfRevision, unless it is zero, is the revision that the issue must have.
	IfRevision int64
}

// change runs decide on the live issue that ref means, and emits the payload
// it returns. A nil payload means that the issue is already as asked.
func (w Writer) change(
	ref string, event proto.EventType, decide func(issue *proto.Issue) (proto.Payload, error),
) (proto.IssueResponse, error) {
	issue, err := w.Find(ref)
	if err != nil {
		return proto.IssueResponse{}, err
	}
	if err := w.checkChangeable(ref, &issue, event); err != nil {
		return proto.IssueResponse{}, err
	}
	payload, err := decide(&issue)
	if err == nil && payload != nil {
		err = w.emit(issue.UID, event, payload)
	}
	if err != nil {
		return proto.IssueResponse{}, err
	}
	return w.respond(issue.UID), nil
}

// checkChangeable refuses an event on an issue that is deleted, or not at the revision that the caller expects.
func (w Writer) checkChangeable(ref string, issue *proto.Issue, event proto.EventType) error {
	if w.IfRevision != 0 && w.IfRevision != issue.Revision {
		return proto.Errorf(proto.CodeRevisionConflict,
			"issue %s is at revision %d, not the %d in If-Match", ref, issue.Revision, w.IfRevision).
			WithHint("read the issue again; each delivery to a parent also changes its revision").
			WithData("revision", issue.Revision)
	}
	if issue.Deleted() && event != proto.IssueDeleted && event != proto.IssueRestored {
		return proto.Errorf(proto.CodeConflict, "issue %s is deleted", ref).
			WithHint("run `kata restore %s` first", issue.UID)
	}
	return nil
}

func (w Writer) emit(issue proto.UID, event proto.EventType, payload proto.Payload) error {
	return w.Tx.Emit(fold.Draft{Project: w.Project.UID, Issue: issue, Type: event, Actor: w.Actor, Payload: payload})
}

func (w Writer) respond(issue proto.UID) proto.IssueResponse {
	response := proto.IssueResponse{Issue: w.Issue(issue)}
	if receipts := w.Tx.Receipts(); len(receipts) > 0 {
		response.Event, response.Changed = &receipts[0], true
	}
	return response
}

func (w Writer) refuseConfined(what string) error {
	if w.Root.IsZero() {
		return nil
	}
	return proto.Errorf(proto.CodeScopedForbidden, "a token for an issue subtree cannot %s", what)
}
