package client

import (
	"context"
	"net/http"
	"net/url"

	"github.com/katacron/katacron/proto"
)

func issuePath(ref string) string { return "/issues/" + segment(ref) }

// IssuesOptions selects a page of issues.
type IssuesOptions struct {
	// Status is open (the default), closed or all.
	Status string
	// Parent is an issue ref.
	Parent, Owner  string
	IncludeDeleted bool
	Cursor         proto.UID
	Limit          int
}

func (o IssuesOptions) query() url.Values {
	return values("status", o.Status, "parent", o.Parent, "owner", o.Owner, "include_deleted", o.IncludeDeleted, "cursor", o.Cursor, "limit", o.Limit)
}

// CreateIssue creates an issue. A repeat with the same non-empty key gets the same issue.
func (p Project) CreateIssue(ctx context.Context, req proto.CreateIssueRequest, idempotencyKey string) (proto.IssueResponse, error) {
	r := request{method: http.MethodPost, path: "/issues", body: req}
	if idempotencyKey != "" {
		r.header = http.Header{"Idempotency-Key": {idempotencyKey}}
	}
	return in[proto.IssueResponse](ctx, p, r)
}

// Issues lists issues, newest first.
func (p Project) Issues(ctx context.Context, opts IssuesOptions) (proto.IssueList, error) {
	return in[proto.IssueList](ctx, p, request{method: http.MethodGet, path: "/issues", query: opts.query()})
}

// Ready lists the open issues that no date or someday defers.
func (p Project) Ready(ctx context.Context, opts IssuesOptions) (proto.IssueList, error) {
	return in[proto.IssueList](ctx, p, request{method: http.MethodGet, path: "/ready", query: opts.query()})
}

// Issue reads an issue by its short ID, qualified ID or ULID.
func (p Project) Issue(ctx context.Context, ref string) (proto.IssueDetail, error) {
	return in[proto.IssueDetail](ctx, p, request{method: http.MethodGet, path: issuePath(ref)})
}

// PlanningDates resolves an issue's dates to instants.
func (p Project) PlanningDates(ctx context.Context, ref string) (proto.PlanningDates, error) {
	return in[proto.PlanningDates](ctx, p, request{method: http.MethodGet, path: issuePath(ref) + "/planning-dates"})
}

// EditIssue changes an issue's title, body or parent.
func (p Project) EditIssue(ctx context.Context, ref string, req proto.EditIssueRequest) (proto.IssueResponse, error) {
	return in[proto.IssueResponse](ctx, p, request{method: http.MethodPatch, path: issuePath(ref), body: req})
}

// Comment adds a comment.
func (p Project) Comment(ctx context.Context, ref string, req proto.CommentRequest) (proto.IssueResponse, error) {
	return in[proto.IssueResponse](ctx, p, request{method: http.MethodPost, path: issuePath(ref) + "/comments", body: req})
}

// PatchMetadata sets and deletes metadata keys.
func (p Project) PatchMetadata(ctx context.Context, ref string, req proto.MetadataRequest) (proto.IssueResponse, error) {
	return in[proto.IssueResponse](ctx, p, request{method: http.MethodPost, path: issuePath(ref) + "/metadata", body: req})
}

// CloseIssue closes an issue.
func (p Project) CloseIssue(ctx context.Context, ref string, req proto.TransitionRequest) (proto.IssueResponse, error) {
	return in[proto.IssueResponse](ctx, p, request{method: http.MethodPost, path: issuePath(ref) + "/actions/close", body: req})
}

// ReopenIssue reopens an issue.
func (p Project) ReopenIssue(ctx context.Context, ref string, req proto.TransitionRequest) (proto.IssueResponse, error) {
	return in[proto.IssueResponse](ctx, p, request{method: http.MethodPost, path: issuePath(ref) + "/actions/reopen", body: req})
}

// DeleteIssue turns an issue into a tombstone.
func (p Project) DeleteIssue(ctx context.Context, ref string, req proto.TransitionRequest) (proto.IssueResponse, error) {
	return in[proto.IssueResponse](ctx, p, request{method: http.MethodPost, path: issuePath(ref) + "/actions/delete", body: req})
}

// RestoreIssue brings back a deleted issue.
func (p Project) RestoreIssue(ctx context.Context, ref string, req proto.TransitionRequest) (proto.IssueResponse, error) {
	return in[proto.IssueResponse](ctx, p, request{method: http.MethodPost, path: issuePath(ref) + "/actions/restore", body: req})
}

// MoveIssue takes an issue to another project.
func (p Project) MoveIssue(ctx context.Context, ref string, req proto.MoveRequest) (proto.IssueResponse, error) {
	return in[proto.IssueResponse](ctx, p, request{method: http.MethodPost, path: issuePath(ref) + "/actions/move", body: req})
}

// Claim makes the actor an issue's owner.
func (p Project) Claim(ctx context.Context, ref string, req proto.ClaimRequest) (proto.IssueResponse, error) {
	return in[proto.IssueResponse](ctx, p, request{method: http.MethodPost, path: issuePath(ref) + "/actions/claim", body: req})
}

// Assign sets an issue's owner.
func (p Project) Assign(ctx context.Context, ref string, req proto.AssignRequest) (proto.IssueResponse, error) {
	return in[proto.IssueResponse](ctx, p, request{method: http.MethodPost, path: issuePath(ref) + "/actions/assign", body: req})
}

// Unassign leaves an issue without an owner.
func (p Project) Unassign(ctx context.Context, ref string, req proto.TransitionRequest) (proto.IssueResponse, error) {
	return in[proto.IssueResponse](ctx, p, request{method: http.MethodPost, path: issuePath(ref) + "/actions/unassign", body: req})
}

// Notify puts a request in an inbox.
func (p Project) Notify(ctx context.Context, ref string, req proto.NotifyRequest) (proto.IssueResponse, error) {
	return in[proto.IssueResponse](ctx, p, request{method: http.MethodPost, path: issuePath(ref) + "/actions/notify", body: req})
}

// Clear marks an inbox request as handled.
func (p Project) Clear(ctx context.Context, ref string, req proto.ClearRequest) (proto.IssueResponse, error) {
	return in[proto.IssueResponse](ctx, p, request{method: http.MethodPost, path: issuePath(ref) + "/actions/clear", body: req})
}

// InboxOptions selects a page of an inbox.
type InboxOptions struct {
	// WaitSeconds, at most 300, is how long to wait for a request if there is none.
	WaitSeconds int
	Cursor      proto.UID
	Limit       int
}

// Inbox reads the requests for one exact address, and acknowledges none.
func (p Project) Inbox(ctx context.Context, address string, opts InboxOptions) (proto.Inbox, error) {
	return in[proto.Inbox](ctx, p, request{method: http.MethodGet, path: "/inbox", query: values("for", address, "wait_seconds", opts.WaitSeconds, "cursor", opts.Cursor, "limit", opts.Limit)})
}

// Recurrences lists recurrences.
func (p Project) Recurrences(ctx context.Context, opts ListOptions) (proto.RecurrenceList, error) {
	return in[proto.RecurrenceList](ctx, p, request{method: http.MethodGet, path: "/recurrences", query: opts.query()})
}

// Recurrence reads a recurrence.
func (p Project) Recurrence(ctx context.Context, uid proto.UID) (proto.RecurrenceResponse, error) {
	return in[proto.RecurrenceResponse](ctx, p, request{method: http.MethodGet, path: "/recurrences/" + uid.String()})
}

// CreateRecurrence creates a recurrence and its first issue.
func (p Project) CreateRecurrence(ctx context.Context, req proto.RecurrenceRequest) (proto.RecurrenceResponse, error) {
	return in[proto.RecurrenceResponse](ctx, p, request{method: http.MethodPost, path: "/recurrences", body: req})
}

// UpdateRecurrence replaces a recurrence's rule and template.
func (p Project) UpdateRecurrence(ctx context.Context, uid proto.UID, req proto.RecurrenceRequest) (proto.RecurrenceResponse, error) {
	return in[proto.RecurrenceResponse](ctx, p, request{method: http.MethodPut, path: "/recurrences/" + uid.String(), body: req})
}

// DeleteRecurrence ends a recurrence.
func (p Project) DeleteRecurrence(ctx context.Context, uid proto.UID, req proto.ActorRequest) (proto.RecurrenceResponse, error) {
	return in[proto.RecurrenceResponse](ctx, p, request{method: http.MethodDelete, path: "/recurrences/" + uid.String(), body: req})
}
