package proto

import (
	"cmp"
	"crypto/ed25519"
	"encoding/base64"
	"time"
)

// Role is what a daemon is to one project.
type Role string

// The roles of a daemon.
const (
	RoleLocal Role = "local"
	RoleHub   Role = "hub"
	RoleSpoke Role = "spoke"
)

// Grant is what a spoke may do. Each grant includes the ones before it.
type Grant string

// The grants of an enrollment.
const (
	GrantPull     Grant = "pull"     // reads
	GrantEvidence Grant = "evidence" // pushes runs, issues and inbox changes
	GrantWrite    Grant = "write"    // pushes definitions that are not native
)

// RunScope is whose runs a spoke is sent.
type RunScope string

// The scopes of an enrollment.
const (
	RunsAll RunScope = "all"
	RunsOwn RunScope = "own"
)

// PublicKey is an Ed25519 public key, written in unpadded base64url.
type PublicKey [ed25519.PublicKeySize]byte

// MarshalText implements encoding.TextMarshaler.
func (k PublicKey) MarshalText() ([]byte, error) {
	return base64.RawURLEncoding.AppendEncode(nil, k[:]), nil
}

// UnmarshalText implements encoding.TextUnmarshaler.
func (k *PublicKey) UnmarshalText(text []byte) error {
	key, err := base64.RawURLEncoding.AppendDecode(nil, text)
	if err != nil || len(key) != len(k) {
		return Errorf(CodeValidation, "must be an Ed25519 public key in unpadded base64url")
	}
	*k = PublicKey(key)
	return nil
}

// Includes reports whether a spoke with this grant may do what needs another.
func (g Grant) Includes(needs Grant) bool { return g == GrantWrite || g == needs || needs == GrantPull }

// Terms are what an enrollment allows, as both sides know them.
type Terms struct {
	Name  string   `json:"name"`
	Actor string   `json:"actor"`
	Grant Grant    `json:"grant" enum:"pull,evidence,write"`
	Runs  RunScope `json:"runs" enum:"all,own"`
}

func (t Terms) check() error {
	return cmp.Or(
		checkASCIIName("name", t.Name),
		CheckCaller("actor", t.Actor),
		oneOf("grant", t.Grant, GrantPull, GrantEvidence, GrantWrite),
		oneOf("runs", t.Runs, RunsAll, RunsOwn),
	)
}

// Enrollment is a hub's record of one spoke in one project, and the payload of
// its private events. It starts as an invite, which has no spoke yet.
type Enrollment struct {
	UID        UID `json:"uid"`
	ProjectUID UID `json:"project_uid"`
	Terms
	// Hub is what the join code said of this daemon, and so what the spoke expects of it.
	Hub HubAddress `json:"hub"`
	// InviteKey is the public half of the join code's secret.
	InviteKey PublicKey `json:"invite_key"`
	ExpiresAt time.Time `json:"expires_at"`
	// Adopt lets the spoke bring a local project's history along. The hub takes
	// that history, in its authors' names, until it has the event AdoptThrough.
	Adopt        bool `json:"adopt,omitzero"`
	AdoptThrough UID  `json:"adopt_through,omitzero"`

	// Code is set if this is the record of a machine code, whose ExpiresAt may be zero. CodeUID is set on the
	// enrollment of a machine that joined with one.
	Code    *MachineCodeTerms `json:"machine_code,omitzero"`
	CodeUID UID               `json:"machine_code_uid,omitzero"`
	// EphemeralSeconds, if set, is how long a machine may stay away before it is removed.
	EphemeralSeconds int64 `json:"ephemeral_seconds,omitzero"`

	SpokeInstance UID       `json:"spoke_instance_uid,omitzero"`
	SpokeKey      PublicKey `json:"spoke_key,omitzero"`
	JoinedAt      time.Time `json:"joined_at,omitzero"`
	RevokedAt     time.Time `json:"revoked_at,omitzero"`
	// Lapsed says that it ended because its ephemeral machine stayed away.
	Lapsed bool `json:"lapsed,omitzero"`
}

// IsMachineCode reports whether this is the record of a machine code, and so neither a spoke nor one's invite.
func (e *Enrollment) IsMachineCode() bool { return e.Code != nil }

// Joined reports whether a spoke has used the invite.
func (e *Enrollment) Joined() bool { return !e.JoinedAt.IsZero() }

// Revoked reports whether the enrollment has been ended.
func (e *Enrollment) Revoked() bool { return !e.RevokedAt.IsZero() }

func (e *Enrollment) validate(*Content) error {
	err := cmp.Or(required("uid", !e.UID.IsZero()), required("project_uid", !e.ProjectUID.IsZero()), e.check())
	if err != nil || !e.IsMachineCode() {
		return err
	}
	return cmp.Or(e.Code.Tags.Validate("machine_code.tags"), refused("joined_at", e.Joined(), "in a machine code"))
}

// HubAddress is how a spoke reaches and recognizes its hub.
type HubAddress struct {
	Instance UID       `json:"instance_uid"`
	Key      PublicKey `json:"key"`
	URL      string    `json:"url"`
	// Pin is the key in the certificate of the hub's embedded broker. A hub on
	// an existing NATS deployment has none.
	Pin PublicKey `json:"pin,omitzero"`
}

// Binding is a daemon's role in one project, and the payload of the private
// event that changes it. The fields from Hub on are a spoke's; one that
// has left keeps them, and is local and disabled.
type Binding struct {
	ProjectUID UID  `json:"project_uid"`
	Role       Role `json:"role"`
	Disabled   bool `json:"disabled,omitzero"`

	Hub           HubAddress `json:"hub,omitzero"`
	EnrollmentUID UID        `json:"enrollment_uid,omitzero"`
	Terms         Terms      `json:"terms,omitzero"`
	// AdoptThrough is the last event of the local project that the spoke brought along.
	AdoptThrough UID `json:"adopt_through,omitzero"`
}

// Owns reports whether the daemon is the one that acts for the project: it
// delivers, sweeps dates and continues recurrences.
func (b Binding) Owns() bool { return b.Role != RoleSpoke && !b.Disabled }

func (b *Binding) validate(*Content) error {
	var spoke error
	if b.Role == RoleSpoke {
		spoke = cmp.Or(
			required("hub.url", b.Hub.URL != ""),
			required("enrollment_uid", !b.EnrollmentUID.IsZero()),
			b.Terms.check(),
		)
	}
	return cmp.Or(
		required("project_uid", !b.ProjectUID.IsZero()),
		oneOf("role", b.Role, RoleLocal, RoleHub, RoleSpoke),
		spoke,
	)
}

// InviteRequest invites a spoke. Actor is the spoke's, and defaults to Name.
type InviteRequest struct {
	Name             string   `json:"name"`
	Actor            string   `json:"actor,omitzero"`
	Grant            Grant    `json:"grant,omitzero" enum:"pull,evidence,write"`
	Runs             RunScope `json:"runs,omitzero" enum:"all,own"`
	ExpiresInSeconds int64    `json:"expires_in_seconds,omitzero"`
	// Adopt takes in the spoke's local project of the same name.
	Adopt bool `json:"adopt,omitzero"`
}

// Validate checks the expiry. The other fields are checked when the Enrollment is made from them.
func (r *InviteRequest) Validate() error {
	return checkRange("expires_in_seconds", r.ExpiresInSeconds, 0, maxSeconds)
}

// Invite holds a join code, which is a secret until it is used.
type Invite struct {
	Code string `json:"code"`
	Terms
	Address   string    `json:"address"`
	ExpiresAt time.Time `json:"expires_at"`
	Warning   string    `json:"warning,omitzero"`
}

// JoinRequest makes a daemon a spoke. Replace points an existing spoke at the
// code's address and keys, keeping its unpushed work.
type JoinRequest struct {
	Code    string `json:"code"`
	Replace bool   `json:"replace,omitzero"`
	// IfMoved leaves a spoke as it is, unless the code is later than the one that it last joined with, and gives
	// another address or key of the hub.
	IfMoved bool `json:"if_moved,omitzero"`
	// Force joins although the hub will refuse some of what the spoke holds.
	Force bool `json:"force,omitzero"`
	// NoWait answers once the spoke is enrolled, without waiting for its baseline.
	NoWait bool `json:"no_wait,omitzero"`
	// Name is the one to join under, with a machine code. AnyName says that it is only a default: the machine keeps
	// the name that it had, if it can, and the hub changes the name until it is valid and free. Without a Name,
	// the default is that of the daemon's host.
	Name    string `json:"name,omitzero"`
	AnyName bool   `json:"any_name,omitzero"`
	// DryRun only asks the hub whether a machine code would let a new machine in.
	DryRun bool `json:"dry_run,omitzero"`
}

// ResetRequest resets a spoke. Force drops the events that its hub has not acknowledged.
type ResetRequest struct {
	Actor string `json:"actor,omitzero"`
	Force bool   `json:"force,omitzero"`
}

// Subjects is what a NATS user must be allowed.
type Subjects struct {
	Publish   []string `json:"publish"`
	Subscribe []string `json:"subscribe"`
}

// Permissions is what a daemon needs on an existing NATS deployment, in each role.
type Permissions struct {
	Hub   Subjects `json:"hub"`
	Spoke Subjects `json:"spoke"`
}
