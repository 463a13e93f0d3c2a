package tracker

import (
	"crypto/sha256"
	"fmt"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/proto"
)

// Alert is one issue that is open while something is wrong. Each relapse reopens
// the same issue, which so holds the history.
//
// Its methods let a refusal pass, as of a leased issue or an archived project,
// and report whether the alert now stands as asked.
type Alert struct {
	Tx      *fold.Tx
	Project proto.UID
	Actor   string
	// Kind, Subject and Scope tell it from all others.
	Kind    string
	Subject proto.UID
	Scope   string
}

// find returns the issue if there is one, and else the idempotency key to make it with.
// Of several, which a restore can leave, an open one comes first.
func (a Alert) find() (issue proto.Issue, key string) {
	for generation := 0; ; generation++ {
		key = fmt.Sprintf("%s:%s:%.8x:%d", a.Kind, a.Subject, sha256.Sum256([]byte(a.Scope)), generation)
		made := a.Tx.CreatedWithKey(a.Project, key)
		for _, uid := range made {
			found, present := a.Tx.IssueHead(a.Project, uid)
			if present && !found.Deleted() && (issue.UID.IsZero() || issue.Status != proto.StatusOpen && found.Status == proto.StatusOpen) {
				issue = found
			}
		}
		if len(made) == 0 || !issue.UID.IsZero() {
			return issue, key
		}
	}
}

func (a Alert) emit(issue proto.UID, event proto.EventType, payload proto.Payload) bool {
	return a.Tx.Emit(fold.Draft{Project: a.Project, Issue: issue, Type: event, Actor: a.Actor, Payload: payload}) == nil
}

// Open returns the alert's issue, if that is open.
func (a Alert) Open() (proto.UID, bool) {
	issue, _ := a.find()
	return issue.UID, issue.Status == proto.StatusOpen
}

// Raise opens the alert with a request for the recipient. One that is open is
// left alone, unless the title differs.
func (a Alert) Raise(title, body, recipient string) (proto.UID, bool) {
	issue, key := a.find()
	slot, _ := proto.Encode(proto.Slot{From: a.Actor, Message: title}) // Emit refuses what has no JSON form
	request := proto.Metadata{proto.SlotKey(recipient): slot}
	if issue.UID.IsZero() {
		uid := a.Tx.NewUID()
		return uid, a.emit(uid, proto.IssueCreated, &proto.IssueCreation{Title: title, Body: body, Metadata: request, IdempotencyKey: key})
	}
	closed := issue.Status == proto.StatusClosed
	if closed && !a.emit(issue.UID, proto.IssueReopened, &proto.Transition{Reason: title}) {
		return issue.UID, false
	}
	if closed || title != issue.Title {
		a.emit(issue.UID, proto.IssueUpdated, &proto.IssueEdit{Title: &title, Body: &body})
		a.emit(issue.UID, proto.IssueMetadataUpdated, &proto.MetadataPatch{Patch: request})
	}
	return issue.UID, true
}

// Resolve closes the alert, if it is open.
func (a Alert) Resolve(reason string) bool {
	for uid, open := a.Open(); open; uid, open = a.Open() {
		if !a.emit(uid, proto.IssueClosed, &proto.Transition{Reason: reason}) {
			return false
		}
	}
	return true
}
