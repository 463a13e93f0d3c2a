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
	Parent, Owner string
	// Metadata holds conditions of the form KEY or KEY=VALUE, which must all be met.
	Metadata       []string
	IncludeDeleted bool
	Cursor         proto.UID
	Limit          int
}

func (o IssuesOptions) query() url.Values {
	query := values(
		"status", o.Status, "parent", o.Parent, "owner", o.Owner, "include_deleted", o.IncludeDeleted,
		"cursor", o.Cursor, "limit", o.Limit,
	)
	query["meta"] = o.Metadata
	return query
}

func idempotencyHeader(key string) http.Header {
	if key == "" {
		return nil
	}
	return http.Header{"Idempotency-Key": {key}}
}

// CreateIssue creates an issue. A repeat with the same non-empty key gets the same issue.
func (p Project) CreateIssue(
	ctx context.Context, req proto.CreateIssueRequest, idempotencyKey string,
) (proto.IssueResponse, error) {
	r := request{method: http.MethodPost, path: "/issues", header: idempotencyHeader(idempotencyKey), body: req}
	return sendInProject[proto.IssueResponse](ctx, p, r)
}

// Issues lists issues, newest first.
func (p Project) Issues(ctx context.Context, opts IssuesOptions) (proto.IssueList, error) {
	return sendInProject[proto.IssueList](ctx, p, request{method: http.MethodGet, path: "/issues", query: opts.query()})
}

// Ready lists the open issues that no date or someday defers.
func (p Project) Ready(ctx context.Context, opts IssuesOptions) (proto.IssueList, error) {
	return sendInProject[proto.IssueList](ctx, p, request{method: http.MethodGet, path: "/ready", query: opts.query()})
}

// Issue reads an issue by its short ID, qualified ID or ULID.
func (p Project) Issue(ctx context.Context, ref string) (proto.IssueDetail, error) {
	return sendInProject[proto.IssueDetail](ctx, p, request{method: http.MethodGet, path: issuePath(ref)})
}

// PlanningDates resolves an issue's dates to instants.
func (p Project) PlanningDates(ctx context.Context, ref string) (proto.PlanningDates, error) {
	r := request{method: http.MethodGet, path: issuePath(ref) + "/planning-dates"}
	return sendInProject[proto.PlanningDates](ctx, p, r)
}

// EditIssue changes an issue's title, body or parent.
func (p Project) EditIssue(ctx context.Context, ref string, req proto.EditIssueRequest) (proto.IssueResponse, error) {
	r := request{method: http.MethodPatch, path: issuePath(ref), body: req}
	return sendInProject[proto.IssueResponse](ctx, p, r)
}

// Comment adds a comment.
func (p Project) Comment(ctx context.Context, ref string, req proto.CommentRequest) (proto.IssueResponse, error) {
	return p.CommentWithKey(ctx, ref, req, "")
}

// CommentWithKey is Comment for a request that may be sent again. A repeat with the same non-empty key gets the
// same comment.
func (p Project) CommentWithKey(
	ctx context.Context, ref string, req proto.CommentRequest, idempotencyKey string,
) (proto.IssueResponse, error) {
	r := request{method: http.MethodPost, path: issuePath(ref) + "/comments", body: req}
	r.header = idempotencyHeader(idempotencyKey)
	return sendInProject[proto.IssueResponse](ctx, p, r)
}

// PatchMetadata sets and deletes metadata keys.
func (p Project) PatchMetadata(
	ctx context.Context, ref string, req proto.MetadataRequest,
) (proto.IssueResponse, error) {
	r := request{method: http.MethodPost, path: issuePath(ref) + "/metadata", body: req}
	return sendInProject[proto.IssueResponse](ctx, p, r)
}

// CloseIssue closes an issue.
func (p Project) CloseIssue(ctx context.Context, ref string, req proto.TransitionRequest) (proto.IssueResponse, error) {
	r := request{method: http.MethodPost, path: issuePath(ref) + "/actions/close", body: req}
	return sendInProject[proto.IssueResponse](ctx, p, r)
}

// ReopenIssue reopens an issue.
func (p Project) ReopenIssue(
	ctx context.Context, ref string, req proto.TransitionRequest,
) (proto.IssueResponse, error) {
	r := request{method: http.MethodPost, path: issuePath(ref) + "/actions/reopen", body: req}
	return sendInProject[proto.IssueResponse](ctx, p, r)
}

// DeleteIssue turns an issue into a tombstone.
func (p Project) DeleteIssue(
	ctx context.Context, ref string, req proto.TransitionRequest,
) (proto.IssueResponse, error) {
	r := request{method: http.MethodPost, path: issuePath(ref) + "/actions/delete", body: req}
	return sendInProject[proto.IssueResponse](ctx, p, r)
}

// RestoreIssue brings back a deleted issue.
func (p Project) RestoreIssue(
	ctx context.Context, ref string, req proto.TransitionRequest,
) (proto.IssueResponse, error) {
	r := request{method: http.MethodPost, path: issuePath(ref) + "/actions/restore", body: req}
	return sendInProject[proto.IssueResponse](ctx, p, r)
}

// MoveIssue takes an issue to another project.
func (p Project) MoveIssue(ctx context.Context, ref string, req proto.MoveRequest) (proto.IssueResponse, error) {
	r := request{method: http.MethodPost, path: issuePath(ref) + "/actions/move", body: req}
	return sendInProject[proto.IssueResponse](ctx, p, r)
}

// Claim makes the actor an issue's owner.
func (p Project) Claim(ctx context.Context, ref string, req proto.ClaimRequest) (proto.IssueResponse, error) {
	r := request{method: http.MethodPost, path: issuePath(ref) + "/actions/claim", body: req}
	return sendInProject[proto.IssueResponse](ctx, p, r)
}

// Assign sets an issue's owner.
func (p Project) Assign(ctx context.Context, ref string, req proto.AssignRequest) (proto.IssueResponse, error) {
	r := request{method: http.MethodPost, path: issuePath(ref) + "/actions/assign", body: req}
	return sendInProject[proto.IssueResponse](ctx, p, r)
}

// Unassign leaves an issue without an owner.
func (p Project) Unassign(ctx context.Context, ref string, req proto.TransitionRequest) (proto.IssueResponse, error) {
	r := request{method: http.MethodPost, path: issuePath(ref) + "/actions/unassign", body: req}
	return sendInProject[proto.IssueResponse](ctx, p, r)
}

// Notify puts a request in an inbox.
func (p Project) Notify(ctx context.Context, ref string, req proto.NotifyRequest) (proto.IssueResponse, error) {
	r := request{method: http.MethodPost, path: issuePath(ref) + "/actions/notify", body: req}
	return sendInProject[proto.IssueResponse](ctx, p, r)
}

// Clear marks an inbox request as handled.
func (p Project) Clear(ctx context.Context, ref string, req proto.ClearRequest) (proto.IssueResponse, error) {
	r := request{method: http.MethodPost, path: issuePath(ref) + "/actions/clear", body: req}
	return sendInProject[proto.IssueResponse](ctx, p, r)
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
	query := values("for", address, "wait_seconds", opts.WaitSeconds, "cursor", opts.Cursor, "limit", opts.Limit)
	r := request{method: http.MethodGet, path: "/inbox", query: query}
	return sendInProject[proto.Inbox](ctx, p, r)
}

// Recurrences lists recurrences.
func (p Project) Recurrences(ctx context.Context, opts ListOptions) (proto.RecurrenceList, error) {
	r := request{method: http.MethodGet, path: "/recurrences", query: opts.query()}
	return sendInProject[proto.RecurrenceList](ctx, p, r)
}

// Recurrence reads a recurrence.
func (p Project) Recurrence(ctx context.Context, uid proto.UID) (proto.RecurrenceResponse, error) {
	r := request{method: http.MethodGet, path: "/recurrences/" + uid.String()}
	return sendInProject[proto.RecurrenceResponse](ctx, p, r)
}

// CreateRecurrence creates a recurrence and its first issue.
func (p Project) CreateRecurrence(ctx context.Context, req proto.RecurrenceRequest) (proto.RecurrenceResponse, error) {
	r := request{method: http.MethodPost, path: "/recurrences", body: req}
	return sendInProject[proto.RecurrenceResponse](ctx, p, r)
}

// UpdateRecurrence replaces a recurrence's rule and template.
func (p Project) UpdateRecurrence(
	ctx context.Context, uid proto.UID, req proto.RecurrenceRequest,
) (proto.RecurrenceResponse, error) {
	r := request{method: http.MethodPut, path: "/recurrences/" + uid.String(), body: req}
	return sendInProject[proto.RecurrenceResponse](ctx, p, r)
}

// DeleteRecurrence ends a recurrence.
func (p Project) DeleteRecurrence(
	ctx context.Context, uid proto.UID, req proto.ActorRequest,
) (proto.RecurrenceResponse, error) {
	r := request{method: http.MethodDelete, path: "/recurrences/" + uid.String(), body: req}
	return sendInProject[proto.RecurrenceResponse](ctx, p, r)
}
