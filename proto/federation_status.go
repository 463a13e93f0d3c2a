package proto

import "time"

// SyncState is how a project's federation stands.
type SyncState string

// The states of a project's federation.
const (
	StateLocal    SyncState = "local"    // not federated
	StateServing  SyncState = "serving"  // a hub that answers its spokes
	StateBaseline SyncState = "baseline" // a spoke that is still taking the history it joined with
	StateSyncing  SyncState = "syncing"  // a spoke with events left to push or pull
	StateSynced   SyncState = "synced"   // a spoke with nothing left
	StateOffline  SyncState = "offline"  // the other side cannot be reached, or a disk is full
	StateRefused  SyncState = "refused"  // one side refuses the other; LastError says why
	StateDisabled SyncState = "disabled" // an operator has switched federation off

	StateRecovering SyncState = "recovering" // one side was restored, and waits for what its peers hand back
	StateReplaced   SyncState = "replaced"   // a hub that has stopped, since a restored copy of it took over
	StateCloned     SyncState = "cloned"     // a spoke whose hub serves another running copy of its home instead

	// StateRemoved is only in the data of a refusal. The spoke of a machine that was removed shows as refused.
	StateRemoved SyncState = "removed"
)

// AlertCloned is the cause of an alert about a spoke whose home runs more than once.
const AlertCloned AlertCause = "cloned"

// FederationStatus is a daemon's view of one project's federation.
type FederationStatus struct {
	ProjectUID  UID       `json:"project_uid"`
	ProjectName string    `json:"project_name,omitzero"`
	Role        Role      `json:"role" enum:"local,hub,spoke"`
	State       SyncState `json:"state"`
	// Pending counts a spoke's events that the hub has not acknowledged.
	Pending int64 `json:"pending"`
	// PushCursor is an event ID of the spoke, PullCursor one of the hub.
	PushCursor  int64  `json:"push_cursor"`
	PullCursor  int64  `json:"pull_cursor"`
	Quarantined int64  `json:"quarantined"`
	LastError   string `json:"last_error,omitzero"`
	// NotEnrolled says that a spoke is refused because its hub has no live enrollment for it.
	NotEnrolled bool `json:"not_enrolled,omitzero"`
	// AlreadyJoined is set in the answer to a join that changed nothing, since the daemon was a spoke before.
	AlreadyJoined bool `json:"already_joined,omitzero"`
	// Negotiation is how the spoke's latest exchange began.
	Negotiation Negotiation `json:"negotiation,omitzero"`
	// BaselineThrough is the PullCursor at which the baseline is whole.
	BaselineThrough int64 `json:"baseline_through,omitzero"`
	// HubRestoredAt is when a spoke last found that its hub had lost history.
	HubRestoredAt time.Time     `json:"hub_restored_at,omitzero"`
	Address       string        `json:"address,omitzero"`
	Enrollment    Terms         `json:"enrollment,omitzero"`
	Spokes        []SpokeStatus `json:"spokes,omitempty"`
}

// SpokeState is how one enrollment stands at its hub.
type SpokeState string

// The states of an enrollment.
const (
	SpokeInvited  SpokeState = "invited"
	SpokeExpired  SpokeState = "expired"
	SpokeAdopting SpokeState = "adopting"
	SpokeJoined   SpokeState = "joined"
	SpokeRevoked  SpokeState = "revoked"
)

// SpokeStatus is a hub's view of one spoke.
type SpokeStatus struct {
	Terms
	State     SpokeState `json:"state"`
	Instance  UID        `json:"instance_uid,omitzero"`
	Connected bool       `json:"connected"`
	Contact
	// Lag counts the events that the spoke has not acknowledged, up to 20,000.
	Lag         int64 `json:"lag"`
	Quarantined int64 `json:"quarantined"`
}

// Contact is what a hub learned from a spoke's latest request.
type Contact struct {
	LastSeen time.Time `json:"last_seen,omitzero"`
	Version  string    `json:"version,omitzero"`
	Features Features  `json:"features,omitempty"`
	// ClockSkewMS is how far the spoke's clock was ahead, less the request's time in transit.
	ClockSkewMS int64 `json:"clock_skew_ms"`
	// PullCursor is how far the spoke was sent events, and Acknowledged how far it said it had them.
	PullCursor   int64       `json:"pull_cursor"`
	Acknowledged int64       `json:"acknowledged_cursor"`
	Negotiation  Negotiation `json:"negotiation,omitzero"`
	// RestoredAt is when the spoke last asked for events that it once had.
	RestoredAt time.Time `json:"restored_at,omitzero"`
	// LastError is why the request failed, if it did.
	LastError string `json:"last_error,omitzero"`
	// Troubles holds the causes of the spoke's alerts about its own disk and backups.
	Troubles []AlertCause `json:"troubles,omitempty"`
}

// Outcome is how a comparison of features ended.
type Outcome string

// The outcomes of a negotiation.
const (
	OutcomeAgreed      Outcome = "agreed"
	OutcomeUnsupported Outcome = "unsupported" // one side lacks a feature that this version knows
	OutcomeUnknown     Outcome = "unknown"     // a feature or protocol that this version does not know
	OutcomeMissing     Outcome = "missing"     // the peer advertised nothing
	OutcomeFailed      Outcome = "failed"      // no answer, which says nothing of the peer's features
)

// Negotiation is the outcome of comparing features, and what would mend it.
type Negotiation struct {
	Outcome Outcome  `json:"outcome"`
	Missing Features `json:"missing,omitempty"`
	Upgrade Role     `json:"upgrade,omitzero"`
}
