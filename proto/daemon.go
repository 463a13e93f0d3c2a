package proto

import "time"

// DaemonStatus describes a running daemon.
type DaemonStatus struct {
	Version     string    `json:"version"`
	InstanceUID UID       `json:"instance_uid"`
	Features    Features  `json:"event_features"`
	Timezone    string    `json:"timezone"`
	Now         time.Time `json:"now"`
	StartedAt   time.Time `json:"started_at"`
	// ClockSetBack is the clock's last step back, until the clock has reached the time that it came from.
	ClockSetBack *ClockStep `json:"clock_set_back,omitzero"`
	// Recovering is set while the daemon waits for its peers after a restore.
	Recovering *Recovery `json:"recovering,omitzero"`
	// Replaced lists the projects in which a restored copy of this daemon has taken its place.
	Replaced []Replacement `json:"replaced,omitempty"`
	// Hubs has the hub of each project in which the daemon is a spoke, by the project's name.
	Hubs map[string]JoinedHub `json:"hubs,omitempty"`
	// SyncErrors says, by project, why the daemon's latest sync with its hub failed, if it did.
	SyncErrors map[string]string `json:"sync_errors,omitempty"`
	// JoinError says why the daemon has just failed to join a hub.
	JoinError string `json:"join_error,omitzero"`
	// Backup is set if the daemon makes backups. Only an admin of the whole daemon is told of paths and errors.
	Backup *BackupStatus `json:"backup,omitzero"`
	// Webhooks is for such an admin alone.
	Webhooks []WebhookStatus `json:"webhooks,omitempty"`
}

// JoinedHub says where a spoke finds its hub, and under which name it has joined.
type JoinedHub struct {
	Address  string `json:"address"`
	JoinedAs string `json:"joined_as"`
}

// Verification is the result of checking a log against itself and its projections.
type Verification struct {
	OK       bool            `json:"ok"`
	Events   int64           `json:"events"`
	Projects []ProjectDigest `json:"projects"`
	Problems []string        `json:"problems,omitempty"`
	// Member names the member of a cluster whose database it is.
	Member string `json:"member,omitzero"`
	// Behind says why that could not catch up first. It has then checked only what it holds.
	Behind string `json:"behind,omitzero"`
}

// ProjectDigest sums up a project's folded state. Replicas that hold the same
// events have the same Digest. One that is sent only its own runs has the same
// State, and the same entry in Runs for its actor.
type ProjectDigest struct {
	UID    UID             `json:"uid"`
	Name   string          `json:"name"`
	Digest Hash            `json:"digest"`
	State  Hash            `json:"state_digest"`
	Runs   map[string]Hash `json:"run_digests"`
}

// BackupSummary describes a backup that has been made.
type BackupSummary struct {
	Events int64 `json:"events"`
	// Hub and Spoke say that the daemon is that for a project in the backup.
	Hub    bool `json:"hub"`
	Spoke  bool `json:"spoke"`
	Keys   bool `json:"keys"`
	Config bool `json:"config"`
}

// BackupHeader is the HTTP header that holds an export's BackupSummary, as JSON.
const BackupHeader = "X-Kata-Backup"

// BackupStatus is how a daemon's scheduled backups stand.
type BackupStatus struct {
	Dir           string    `json:"dir,omitzero"`
	Schedule      string    `json:"schedule"`
	Keep          int       `json:"keep"`
	LastSuccessAt time.Time `json:"last_success_at,omitzero"`
	LastFile      string    `json:"last_file,omitzero"`
	NextAt        time.Time `json:"next_at,omitzero"`
	// LastError is why the latest attempt failed, if it did.
	LastError string `json:"last_error,omitzero"`
	// S3Endpoint is the server that has Dir, if that is in object storage.
	S3Endpoint string `json:"s3_endpoint,omitzero"`
}

// WebhookStatus is how one channel, a webhook or mail, has fared since the daemon started.
type WebhookStatus struct {
	Name          string    `json:"name"`
	LastSuccessAt time.Time `json:"last_success_at,omitzero"`
	FailingSince  time.Time `json:"failing_since,omitzero"`
	LastError     string    `json:"last_error,omitzero"`
	// SetAside counts the messages that it has refused, and that are tried again from time to time.
	SetAside int `json:"set_aside,omitzero"`
}
