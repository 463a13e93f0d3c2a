package proto

import (
	"time"

	"github.com/go-json-experiment/json"
)

// RestoreCause says why a daemon doubts that its database is up to date.
type RestoreCause string

// The causes of a recovery.
const (
	RestoreImport   RestoreCause = "import"   // a backup was imported
	RestoreCopy     RestoreCause = "copy"     // the database, or the whole home, is a copy
	RestoreDamage   RestoreCause = "damage"   // a rebuild could not read the record of claims
	RestoreOverrule RestoreCause = "overrule" // an operator has made a replaced hub the hub again
	RestoreCluster  RestoreCause = "cluster"  // a member has gone on alone, since the majority was lost
)

// Recovery describes a daemon that was restored, and waits for its peers before it acts on what it holds.
type Recovery struct {
	Cause    RestoreCause `json:"cause" enum:"import,copy,damage,overrule,cluster"`
	Projects []string     `json:"projects"`
	// WaitingFor names the spokes that have yet to hand back what they hold.
	WaitingFor []string `json:"waiting_for"`
	// Until is when the daemon stops waiting for a peer that it has not heard from.
	Until time.Time `json:"until"`
}

// Replacement tells of a project that this daemon no longer acts for, since a restored copy has taken its place.
type Replacement struct {
	ProjectUID UID    `json:"project_uid"`
	Project    string `json:"project"`
	// At is when this daemon learned of it, and StartedAt when the other hub started, by that hub's clock.
	At        time.Time `json:"at"`
	StartedAt time.Time `json:"other_started_at"`
}

// EnableRequest switches a project's federation on.
type EnableRequest struct {
	Actor string `json:"actor,omitzero"`
	// Force makes a hub that was replaced the project's hub again. The one that replaced it stops once it is told.
	Force bool `json:"force,omitzero"`
	// DiscardMissed also skips the backlogs of the native jobs that this lets the daemon deliver again.
	DiscardMissed bool `json:"discard_missed,omitzero"`
}

// HoldingState returns StateRecovering, StateReplaced, StateCloned or StateRemoved if err is a daemon's refusal for
// that reason, and otherwise "".
func HoldingState(err error) SyncState {
	if err == nil {
		return ""
	}
	var data struct {
		State SyncState `json:"state"`
	}
	_ = json.Unmarshal(AsError(err).Data, &data) // most errors have no data
	return data.State
}
