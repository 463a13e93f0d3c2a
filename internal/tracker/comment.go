package tracker

import (
	"cmp"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/proto"
)

// Comment adds a comment to an issue. If the actor has used the idempotency key on this issue, it answers with that
// comment instead, whatever has become of the issue since.
func (w Writer) Comment(ref string, req proto.CommentRequest, idempotencyKey string) (proto.IssueResponse, error) {
	issue, err := w.Find(ref)
	if err := cmp.Or(err, proto.CheckIdempotencyKey(idempotencyKey)); err != nil {
		return proto.IssueResponse{}, err
	}
	draft := fold.Draft{
		Project: w.Project.UID,
		Issue:   issue.UID,
		Type:    proto.IssueCommented,
		Actor:   w.Actor,
		Payload: &proto.CommentText{Body: req.Body, Teammate: req.Teammate},
		UID:     w.Tx.NewUID(),
	}
	if idempotencyKey != "" {
		draft.UID = fold.KeyedCommentUID(draft.UID, issue.UID, w.Actor, idempotencyKey)
		if made, ok := w.View.CommentWithSameKey(w.Project.UID, issue.UID, draft.UID); ok {
			return w.replayComment(issue.UID, made, req, idempotencyKey)
		}
	}
	if err := w.checkChangeable(ref, &issue, draft.Type); err != nil {
		return proto.IssueResponse{}, err
	}
	if err := w.Tx.Emit(draft); err != nil {
		return proto.IssueResponse{}, err
	}
	response := w.respond(issue.UID)
	response.Comment = &proto.Comment{
		UID: draft.UID, Author: w.Actor, Teammate: req.Teammate, Body: req.Body, CreatedAt: w.Tx.Now(),
	}
	return response, nil
}

func (w Writer) replayComment(
	issue proto.UID, made proto.Comment, req proto.CommentRequest, key string,
) (proto.IssueResponse, error) {
	if made.Body != req.Body || made.Teammate != req.Teammate {
		return proto.IssueResponse{}, proto.Errorf(proto.CodeIdempotencyMismatch,
			"Idempotency-Key: %q was used for a comment with another body or teammate", key).
			WithHint("use a new key for a new comment")
	}
	response := w.respond(issue)
	response.Comment = &made
	return response, nil
}
