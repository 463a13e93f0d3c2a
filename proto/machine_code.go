package proto

import (
	"cmp"
	"time"
)

// MachineCodeTerms makes an Enrollment the hub's record of a machine code. No spoke ever joins that record: each
// machine gets an enrollment of its own.
type MachineCodeTerms struct {
	Tags Tags `json:"tags,omitempty"`
	// Uses is how many machines may join, or zero for any number. Used is how many have.
	Uses int64 `json:"uses,omitzero"`
	Used int64 `json:"used,omitzero"`
	// Voided says that a restore has lost count of the uses.
	Voided bool `json:"voided,omitzero"`
}

// MachineInviteRequest asks for a machine code. With its zero value, the code lets in any number of machines, for ever.
type MachineInviteRequest struct {
	// Actor is who makes the code.
	Actor string `json:"actor,omitzero"`
	// Tags are set by the hub on each machine that joins.
	Tags             Tags  `json:"tags,omitempty"`
	Uses             int64 `json:"uses,omitzero"`
	ExpiresInSeconds int64 `json:"expires_in_seconds,omitzero"`
	// EphemeralSeconds, if set, is how long a machine may stay away before it is removed.
	EphemeralSeconds int64 `json:"ephemeral_seconds,omitzero"`
}

const maxCodeUses = 1_000_000_000

// Validate checks the tags and the limits.
func (r *MachineInviteRequest) Validate() error {
	return cmp.Or(
		r.Tags.Validate("tags"),
		checkRange("uses", r.Uses, 0, maxCodeUses),
		checkRange("expires_in_seconds", r.ExpiresInSeconds, 0, maxSeconds),
		checkRange("ephemeral_seconds", r.EphemeralSeconds, 0, maxSeconds),
	)
}

// MachineCodeState says whether a machine code lets machines in, or why not.
type MachineCodeState string

// The states of a machine code.
const (
	MachineCodeOpen    MachineCodeState = "open"
	MachineCodeSpent   MachineCodeState = "spent"
	MachineCodeExpired MachineCodeState = "expired"
	MachineCodeRevoked MachineCodeState = "revoked"
	MachineCodeVoided  MachineCodeState = "voided" // it had a limit on its uses, and the hub was restored
)

// MachineCode describes a machine code, without its secret.
type MachineCode struct {
	ID    UID              `json:"id"`
	State MachineCodeState `json:"state" enum:"open,spent,expired,revoked,voided"`
	Tags  Tags             `json:"tags"`
	// Uses is how many machines may join, if there is a limit, and Used how many have.
	Uses             int64     `json:"uses,omitzero"`
	Used             int64     `json:"used"`
	CreatedAt        time.Time `json:"created_at"`
	ExpiresAt        time.Time `json:"expires_at,omitzero"`
	EphemeralSeconds int64     `json:"ephemeral_seconds,omitzero"`
	Address          string    `json:"address"`
}

// MachineInvite holds a new machine code, which is a secret for as long as it is open.
type MachineInvite struct {
	Code string `json:"code"`
	MachineCode
	Warning string `json:"warning,omitzero"`
}

// MachineCodeList holds a project's machine codes, oldest first.
type MachineCodeList struct {
	Codes []MachineCode `json:"codes"`
}

// CheckMachineName refuses what cannot be the name of a machine that joins with a code, calling it field.
func CheckMachineName(field, name string) error { return checkASCIIName(field, name) }
