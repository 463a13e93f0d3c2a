package proto

import (
	"cmp"
	"time"
)

// Lease keeps every actor but its holder from editing an issue. Only the
// project's owner grants one. It is also the payload that does so.
type Lease struct {
	Holder    string    `json:"holder"`
	ExpiresAt time.Time `json:"expires_at,omitzero"`
}

func (l *Lease) validate(*Content) error { return CheckCaller("holder", l.Holder) }

// LeaseRequest takes or renews a lease or, with Release, gives it up.
type LeaseRequest struct {
	Actor string `json:"actor,omitzero"`
	// TTLSeconds is how long the lease lasts; 0 is until it is released.
	TTLSeconds int64 `json:"ttl_seconds,omitzero"`
	Release    bool  `json:"release,omitzero"`
	// Force releases another actor's lease. It needs an admin, on the owning daemon.
	Force bool `json:"force,omitzero"`
}

// Validate checks the request.
func (r *LeaseRequest) Validate() error {
	return cmp.Or(
		checkRange("ttl_seconds", r.TTLSeconds, 0, maxLeaseSeconds),
		refused("force", r.Force && !r.Release, "except to release"),
	)
}

// LeaseResponse holds an issue's lease, or null.
type LeaseResponse struct {
	IssueUID UID    `json:"issue_uid"`
	Lease    *Lease `json:"lease"`
}
