package claims

import (
	"crypto/sha256"
	"fmt"
	"strings"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/proto"
)

// health keeps one issue open while a job is failing, in the whole project or on one runner.
// Each new streak reopens the same issue, which so holds the job's history.
type health struct {
	tx      *fold.Tx
	project proto.UID
	job     *proto.Job
	actor   string
	scope   string
}

// find returns the issue if there is one, and else the idempotency key to make it with.
func (h health) find() (issue proto.Issue, key string) {
	for generation := 0; ; generation++ {
		key = fmt.Sprintf("on-failure:%s:%.8x:%d", h.job.UID, sha256.Sum256([]byte(h.scope)), generation)
		uid, made := h.tx.CreatedWithKey(h.project, key)
		if !made {
			return proto.Issue{}, key
		}
		if issue, present := h.tx.IssueHead(h.project, uid); present && !issue.Deleted() {
			return issue, key
		}
	}
}

// emit lets a refusal pass, as of a leased issue or an archived project: the
// fire has ended all the same, and the next one tries again.
func (h health) emit(issue proto.UID, event proto.EventType, payload proto.Payload) bool {
	return h.tx.Emit(fold.Draft{Project: h.project, Issue: issue, Type: event, Actor: h.actor, Payload: payload}) == nil
}

func (h health) follow(op *proto.ClaimOp) {
	if policy := h.job.Definition.Issue; policy == nil || policy.Kind != proto.IssueOnFailure {
		return
	}
	issue, key := h.find()
	switch status := op.Outcome.Status(); {
	case status == proto.RunSucceeded && issue.Status == proto.StatusOpen:
		h.emit(issue.UID, proto.IssueClosed, &proto.Transition{Reason: "run " + op.RunUID.String() + " succeeded"})
	case status != proto.RunFailed || issue.Status == proto.StatusOpen:
	case issue.UID.IsZero():
		h.emit(h.tx.NewUID(), proto.IssueCreated, &proto.IssueCreation{Title: h.title(op), Body: account(op), Metadata: h.request(op), IdempotencyKey: key})
	case h.emit(issue.UID, proto.IssueReopened, &proto.Transition{Reason: "run " + op.RunUID.String() + " failed"}):
		h.emit(issue.UID, proto.IssueCommented, &proto.CommentText{Body: account(op)})
		h.emit(issue.UID, proto.IssueMetadataUpdated, &proto.MetadataPatch{Patch: h.request(op)})
	}
}

func (h health) title(op *proto.ClaimOp) string {
	if h.scope == "" {
		return h.job.Name + " is failing"
	}
	return h.job.Name + " is failing on " + op.Run.ExecutorLabel
}

func account(op *proto.ClaimOp) string {
	return strings.TrimSpace(fmt.Sprintf("Run %s failed. This issue closes when the job next succeeds.\n\n%s", op.RunUID, op.Message))
}

// request asks for the attention of whoever wrote the job.
func (h health) request(op *proto.ClaimOp) proto.Metadata {
	slot, _ := proto.Encode(proto.Slot{From: h.actor, Message: h.title(op)}) // its text has been validated
	return proto.Metadata{proto.SlotKey(h.job.Author): slot}
}
