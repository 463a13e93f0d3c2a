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
}

// Verification is the result of checking a log against itself and its projections.
type Verification struct {
	OK       bool            `json:"ok"`
	Events   int64           `json:"events"`
	Projects []ProjectDigest `json:"projects"`
	Problems []string        `json:"problems,omitempty"`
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
