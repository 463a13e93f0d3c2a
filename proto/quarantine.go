package proto

import (
	"cmp"
	"time"
)

// Quarantined is an event that a hub did not take, kept outside the fold with
// the reason. It is also the payload of the private event that puts it there.
type Quarantined struct {
	ProjectUID UID `json:"project_uid"`
	// UID is the event's or, if it has none that can be read, one derived from its text.
	UID  UID       `json:"uid"`
	Type EventType `json:"type,omitzero"`
	// Event is the JSON that was pushed, with the hash that came with it.
	Event string `json:"event"`
	Hash  Hash   `json:"hash"`
	// Tag is the proof, if one came with it, that the hub once held the event.
	Tag    [16]byte `json:"tag,omitzero"`
	Spoke  string   `json:"spoke"`
	Reason *Error   `json:"reason"`
	// Held says that the event was refused only because it cites something that the hub lacks, or
	// edits a leased issue. The hub accepts it automatically once that is no longer so.
	Held bool      `json:"held"`
	At   time.Time `json:"at"`
}

func (q *Quarantined) validate(*Content) error {
	return cmp.Or(
		required("project_uid", !q.ProjectUID.IsZero()),
		required("uid", !q.UID.IsZero()),
		required("reason", q.Reason != nil),
	)
}

// QuarantineList holds quarantined events, without their text, in UID order.
type QuarantineList struct {
	Events     []Quarantined `json:"events"`
	NextCursor UID           `json:"next_cursor,omitzero"`
}

// Release is the payload that ends an event's quarantine.
type Release struct {
	ProjectUID UID  `json:"project_uid"`
	UID        UID  `json:"uid"`
	Discarded  bool `json:"discarded,omitzero"`
}

func (r *Release) validate(*Content) error {
	return cmp.Or(required("project_uid", !r.ProjectUID.IsZero()), required("uid", !r.UID.IsZero()))
}

// Drop is the payload that records that a spoke took events out of its log. It keeps the required
// features and the revisions that those events had raised, since neither may ever go down.
type Drop struct {
	ProjectUID UID      `json:"project_uid"`
	Requires   Features `json:"requires,omitempty"`
	// Revisions is the least revision of each record that was folded again.
	Revisions map[UID]int64 `json:"revisions,omitempty"`
}

func (d *Drop) validate(*Content) error { return required("project_uid", !d.ProjectUID.IsZero()) }
