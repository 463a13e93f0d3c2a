package fold

import (
	"slices"
	"time"

	"github.com/katacron/katacron/internal/table"
	"github.com/katacron/katacron/proto"
)

// This file holds what a daemon knows of restores: its own, and that of another copy which has taken its place.
// Either keeps it from acting for a project that it owns.

var (
	restoresTable = table.Named[Restore]("restore.projects") // by project
	recoveryTable = table.Named[Recovery]("restore.recovery")
	recoveryKey   = []byte("recovery")
)

// Restore is what a daemon knows of one project's restores. It is zero if there has been none.
type Restore struct {
	// RestoredAt is when the project was last put back here, and RecoveredAt when the recovery after that ended.
	RestoredAt  time.Time `json:"restored_at,omitzero"`
	RecoveredAt time.Time `json:"recovered_at,omitzero"`
	// Epoch tells this copy of the hub from the others. Of two copies, the one with the higher epoch is the hub.
	Epoch proto.UID `json:"epoch,omitzero"`
	// WholeDaemon says that the restore was of the whole daemon, and not of this project alone.
	WholeDaemon bool `json:"whole_daemon,omitzero"`
	// Followed says that a spoke has taken up Epoch.
	Followed bool `json:"followed,omitzero"`
	// ReplacedBy is the higher epoch that this daemon has learned of, at ReplacedAt.
	ReplacedBy proto.UID `json:"replaced_by,omitzero"`
	ReplacedAt time.Time `json:"replaced_at,omitzero"`
}

// Replaced reports whether another copy of the hub has taken the project over.
func (r Restore) Replaced() bool { return !r.ReplacedBy.IsZero() }

// HighestEpoch returns the highest epoch that is known, of this copy or another.
func (r Restore) HighestEpoch() proto.UID {
	return slices.MaxFunc([]proto.UID{r.Epoch, r.ReplacedBy}, proto.UID.Compare)
}

// Recovery lists the projects that were restored, and wait for what their peers hand back.
type Recovery struct {
	Cause    proto.RestoreCause `json:"cause"`
	Projects []proto.UID        `json:"projects"`
	// NeedEpoch lists those of them that get a new epoch when the daemon starts.
	NeedEpoch []proto.UID `json:"need_epoch,omitempty"`
}

// Restore returns what this daemon knows of a project's restores.
func (v *View) Restore(project proto.UID) Restore {
	row, _ := v.store.restores.load(v, restoresTable, project[:])
	return row
}

// SetRestore stores what Restore returns.
func (t *Tx) SetRestore(project proto.UID, row Restore) {
	if old := t.Restore(project); row.Replaced() != old.Replaced() || row.Followed != old.Followed {
		t.announceRole(project)
	}
	restoresTable.Put(t.Side(), project[:], &row)
}

// Recovery returns the recovery that is under way. It has no projects if there is none.
func (v *View) Recovery() Recovery {
	row, _ := v.store.recoveries.load(v, recoveryTable, recoveryKey)
	row.Projects, row.NeedEpoch = slices.Clone(row.Projects), slices.Clone(row.NeedEpoch)
	return row
}

// SetRecovery stores what Recovery returns.
func (t *Tx) SetRecovery(row Recovery) {
	before := t.Recovery().Projects
	for _, project := range slices.Concat(before, row.Projects) {
		if slices.Contains(before, project) != slices.Contains(row.Projects, project) {
			t.announceRole(project)
		}
	}
	if len(row.Projects) == 0 {
		recoveryTable.Delete(t.Side(), recoveryKey)
		return
	}
	recoveryTable.Put(t.Side(), recoveryKey, &row)
}

// announceRole tells watchers that a restore has changed the daemon's part in a project. No event records that,
// and to a watcher it is the same as a new binding.
func (t *Tx) announceRole(project proto.UID) {
	t.changes = append(t.changes, Change{Project: project, Type: proto.FederationBound, Actor: proto.SystemActor})
}

// IsRecovering reports whether a project waits for what its peers hand back.
func (v *View) IsRecovering(project proto.UID) bool {
	row, _ := v.store.recoveries.load(v, recoveryTable, recoveryKey)
	return slices.Contains(row.Projects, project)
}

// IsRecoveringHub reports whether the daemon waits for spokes in any project. It may then lack a revocation.
func (v *View) IsRecoveringHub() bool {
	isHub := func(project proto.UID) bool { return v.Binding(project).Role == proto.RoleHub }
	return slices.ContainsFunc(v.Recovery().Projects, isHub)
}

// ErrRecovering returns the refusal of a daemon that is recovering.
func ErrRecovering(role proto.Role) error {
	message, hint := "the hub is recovering from a restore", "`kata status` on the hub says which spokes it waits for"
	if role == proto.RoleSpoke {
		message, hint = "this spoke is recovering from a restore", "it waits for its first sync with its hub"
	}
	return proto.Errorf(proto.CodeUnavailable, "%s", message).
		WithHint("%s; this ends by itself", hint).WithData("state", proto.StateRecovering)
}

// CheckNotReplaced refuses a project that another copy of this hub has taken over.
func (v *View) CheckNotReplaced(project proto.UID) error {
	row := v.Restore(project)
	if !row.Replaced() {
		return nil
	}
	const message = "this daemon has stopped acting for project %s, since a restored copy of it took over at %s"
	const hint = "use that hub, and shut this one down; or shut that one down, run " +
		"`kata federation enable --force --project %s` here, and bring the spokes back"
	name := v.projectRow(project).Name.Value
	return proto.Errorf(proto.CodeUnavailable, message, name, row.ReplacedBy.Time().Format(time.RFC3339)).
		WithHint(hint, name).WithData("state", proto.StateReplaced)
}

// Replacements returns the projects that another copy of this hub has taken over.
func (v *View) Replacements() (all []proto.Replacement) {
	for project := range v.Projects() {
		if row := v.Restore(project.UID); row.Replaced() {
			all = append(all, proto.Replacement{
				ProjectUID: project.UID, Project: project.Name, At: row.ReplacedAt, StartedAt: row.ReplacedBy.Time(),
			})
		}
	}
	return all
}

// CheckUpToDate refuses a project whose state here must not be acted on, because of a restore.
func (v *View) CheckUpToDate(project proto.UID) error {
	if v.IsRecovering(project) {
		return ErrRecovering(v.Binding(project).Role)
	}
	return v.CheckNotReplaced(project)
}

// ActsFor reports whether the daemon owns a project, and is neither recovering nor replaced there.
func (v *View) ActsFor(project proto.UID) bool {
	return v.Binding(project).Owns() && !v.IsRecovering(project) && !v.Restore(project).Replaced()
}
