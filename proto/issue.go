package proto

import "time"

// IssueStatus says whether an issue still needs work.
type IssueStatus string

// The statuses of an issue.
const (
	StatusOpen   IssueStatus = "open"
	StatusClosed IssueStatus = "closed"
)

// Issue is a piece of work.
type Issue struct {
	ID            int64       `json:"id"`
	UID           UID         `json:"uid"`
	ProjectID     int64       `json:"project_id"`
	ProjectUID    UID         `json:"project_uid"`
	ShortID       string      `json:"short_id"`
	QualifiedID   string      `json:"qualified_id"`
	Title         string      `json:"title"`
	Body          string      `json:"body"`
	Status        IssueStatus `json:"status" enum:"open,closed"`
	Owner         string      `json:"owner,omitzero"`
	Author        string      `json:"author"`
	ParentUID     UID         `json:"parent_uid,omitzero"`
	RecurrenceUID UID         `json:"recurrence_uid,omitzero"`
	Metadata      Metadata    `json:"metadata"`
	Revision      int64       `json:"revision"`
	CreatedAt     time.Time   `json:"created_at"`
	UpdatedAt     time.Time   `json:"updated_at"`
	ClosedAt      time.Time   `json:"closed_at,omitzero"`
	DeletedAt     time.Time   `json:"deleted_at,omitzero"`
}

// Deleted reports whether the issue is a tombstone.
func (i *Issue) Deleted() bool { return !i.DeletedAt.IsZero() }

// Comment is a remark on an issue.
type Comment struct {
	UID       UID       `json:"uid"`
	Author    string    `json:"author"`
	Teammate  Teammate  `json:"teammate,omitzero"`
	Body      string    `json:"body"`
	CreatedAt time.Time `json:"created_at"`
}

// IssueDetail is an issue with what surrounds it. Children holds the newest
// page; NextChildCursor continues it in the issue list.
type IssueDetail struct {
	Issue           Issue     `json:"issue"`
	Parent          *Issue    `json:"parent,omitzero"`
	Children        []Issue   `json:"children,omitempty"`
	NextChildCursor UID       `json:"next_child_cursor,omitzero"`
	Comments        []Comment `json:"comments"`
	Lease           *Lease    `json:"lease,omitzero"`
}

// IssueList is a page of issues, newest first.
type IssueList struct {
	Issues     []Issue `json:"issues"`
	NextCursor UID     `json:"next_cursor,omitzero"`
}

// IssueResponse answers a write to an issue. Event is null when nothing changed.
type IssueResponse struct {
	Issue   Issue    `json:"issue"`
	Event   *Receipt `json:"event"`
	Changed bool     `json:"changed"`
	// Comment is set in the answer to a comment, also to a repeated one.
	Comment *Comment `json:"comment,omitzero"`
}

// CreateIssueRequest creates an issue. Parent is an issue ref.
type CreateIssueRequest struct {
	Actor    string   `json:"actor,omitzero"`
	Title    string   `json:"title"`
	Body     string   `json:"body,omitzero"`
	Owner    string   `json:"owner,omitzero"`
	Parent   string   `json:"parent,omitzero"`
	Metadata Metadata `json:"metadata,omitempty"`
	// ForceNew has no effect: an issue is never refused for resembling another.
	ForceNew bool `json:"force_new,omitzero"`
}

// EditIssueRequest changes the fields that it holds. An empty Parent removes the link.
type EditIssueRequest struct {
	Actor  string  `json:"actor,omitzero"`
	Title  *string `json:"title,omitzero"`
	Body   *string `json:"body,omitzero"`
	Parent *string `json:"parent,omitzero"`
}

// TransitionRequest closes, reopens, deletes, restores or unassigns an issue.
type TransitionRequest struct {
	Actor  string `json:"actor,omitzero"`
	Reason string `json:"reason,omitzero"`
	// DiscardMissed makes a reopen or a restore that changes the issue also skip the backlogs of the native jobs
	// whose parent it is, except those that are paused or deleted. The other transitions refuse it.
	DiscardMissed bool `json:"discard_missed,omitzero"`
}

// ClaimRequest makes the actor an issue's owner. Force takes it from another.
type ClaimRequest struct {
	Actor string `json:"actor,omitzero"`
	Force bool   `json:"force,omitzero"`
}

// AssignRequest sets an issue's owner.
type AssignRequest struct {
	Actor string `json:"actor,omitzero"`
	Owner string `json:"owner"`
}

// CommentRequest adds a comment.
type CommentRequest struct {
	Actor    string   `json:"actor,omitzero"`
	Teammate Teammate `json:"teammate,omitzero"`
	Body     string   `json:"body"`
}

// MetadataRequest sets metadata keys; a null value deletes its key.
type MetadataRequest struct {
	Actor string   `json:"actor,omitzero"`
	Patch Metadata `json:"patch"`
}

// MoveRequest moves an issue to Project, an ID, ULID or name.
type MoveRequest struct {
	Actor   string `json:"actor,omitzero"`
	Project string `json:"project"`
}
