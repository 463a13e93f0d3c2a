package proto

import (
	"cmp"
	"time"
)

// IssueCreation is the payload that creates an issue. Its values lose to every edit.
type IssueCreation struct {
	Title          string   `json:"title"`
	Body           string   `json:"body,omitzero"`
	Owner          string   `json:"owner,omitzero"`
	ParentUID      UID      `json:"parent_uid,omitzero"`
	Metadata       Metadata `json:"metadata,omitempty"`
	IdempotencyKey string   `json:"idempotency_key,omitzero"`
	// RecurrenceUID and Occurrence are set on an issue that a recurrence made.
	RecurrenceUID UID       `json:"recurrence_uid,omitzero"`
	Occurrence    time.Time `json:"occurrence,omitzero"`
}

// Scheduled reports whether a job or a recurrence made the issue, which only
// the project's owner may do.
func (c *IssueCreation) Scheduled() bool {
	return !c.RecurrenceUID.IsZero() || c.Metadata[OccurrenceKey] != nil
}

func (c *IssueCreation) validate(event *Content) error {
	unpaired := c.RecurrenceUID.IsZero() != c.Occurrence.IsZero()
	return cmp.Or(
		checkTitle("title", c.Title, maxTitleChars),
		checkBytes("body", c.Body, maxBodyBytes),
		checkOptionalActor("owner", c.Owner),
		CheckIdempotencyKey(c.IdempotencyKey),
		refused("parent_uid", c.ParentUID == event.IssueUID, "to be the issue itself"),
		refused("occurrence", unpaired, "without recurrence_uid, nor that without it"),
		c.Metadata.validate("metadata", metadataOfCreation),
	)
}

// CheckIdempotencyKey refuses what cannot be the key of a request. The empty key means none.
func CheckIdempotencyKey(key string) error { return checkBytes("idempotency_key", key, maxNameBytes) }

// IssueEdit is the payload that changes an issue's text or parent link.
type IssueEdit struct {
	Title     *string `json:"title,omitzero"`
	Body      *string `json:"body,omitzero"`
	ParentUID UID     `json:"parent_uid,omitzero"`
	Unlink    bool    `json:"unlink,omitzero"`
}

func (e *IssueEdit) validate(event *Content) error {
	var title, body error
	if e.Title != nil {
		title = checkTitle("title", *e.Title, maxTitleChars)
	}
	if e.Body != nil {
		body = checkBytes("body", *e.Body, maxBodyBytes)
	}
	return cmp.Or(title, body,
		refused("parent_uid", e.ParentUID == event.IssueUID, "to be the issue itself"),
		refused("unlink", e.Unlink && !e.ParentUID.IsZero(), "beside parent_uid"),
	)
}

// Assignment is the payload that sets an issue's owner.
type Assignment struct {
	Owner string `json:"owner"`
}

func (a *Assignment) validate(*Content) error { return CheckActor("owner", a.Owner) }

// CommentText is the payload of a comment, which takes its UID, author and time
// from its event unless it came along with a moved issue.
type CommentText struct {
	Body     string      `json:"body"`
	Teammate Teammate    `json:"teammate,omitzero"`
	Original *Authorship `json:"original,omitzero"`
}

// Authorship says who first wrote something that was later moved, and when.
type Authorship struct {
	UID       UID       `json:"uid"`
	Author    string    `json:"author"`
	CreatedAt time.Time `json:"created_at"`
}

func (a *Authorship) check() error {
	if a == nil {
		return nil
	}
	return cmp.Or(required("original.uid", !a.UID.IsZero()), CheckActor("original.author", a.Author))
}

func (c *CommentText) validate(*Content) error {
	return cmp.Or(checkText("body", c.Body, maxBodyBytes), c.Teammate.Validate(), c.Original.check())
}

// MetadataPatch is the payload that changes metadata, key by key.
type MetadataPatch struct {
	// Patch sets keys; null deletes.
	Patch Metadata `json:"patch,omitempty"`
	// Cleared names, for an inbox slot, the one request that is now handled.
	Cleared map[string]UID `json:"cleared,omitempty"`
}

func (p *MetadataPatch) validate(*Content) error {
	for key, request := range p.Cleared {
		if _, ok := SlotAddress(key); !ok || request.IsZero() {
			return invalid("cleared", "%s must be an inbox slot, with the UID of a request", quote(key))
		}
	}
	return p.Patch.validate("patch", metadataOfPatch)
}

// Departure is the payload that takes an issue out of its project.
type Departure struct {
	ToProjectUID UID `json:"to_project_uid"`
}

func (d *Departure) validate(*Content) error {
	return required("to_project_uid", !d.ToProjectUID.IsZero())
}

// Arrival is the payload that brings a moved issue into a project. It holds the
// whole issue, so the project's history needs nothing from the one it left.
type Arrival struct {
	IssueCreation
	FromProjectUID UID        `json:"from_project_uid"`
	Original       Authorship `json:"original"`
	ClosedAt       time.Time  `json:"closed_at,omitzero"`
	Revision       int64      `json:"revision"`
	// Asked holds the date requests already made, so that none is made again.
	Asked []UID `json:"asked,omitempty"`
}

func (a *Arrival) validate(event *Content) error {
	return cmp.Or(
		required("from_project_uid", !a.FromProjectUID.IsZero()),
		a.Original.check(),
		a.IssueCreation.validate(event),
	)
}
