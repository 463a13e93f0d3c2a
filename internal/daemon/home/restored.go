package home

import (
	"slices"

	"github.com/katacron/katacron/backup"
	"github.com/katacron/katacron/federation"
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/dispatch"
	"github.com/katacron/katacron/proto"
)

// Restored is the outcome of a restore, with all that an administrator must know before starting the daemon.
type Restored struct {
	backup.Imported
	// InstanceUID is the home's identity.
	InstanceUID proto.UID `json:"instance_uid"`
	// Foreign says that the projects came without their daemon's identity, tokens and spokes.
	Foreign bool `json:"foreign,omitzero"`

	// LeftCluster says that the home was a member of a cluster, and is now a lone daemon's.
	LeftCluster bool `json:"left_cluster,omitzero"`

	// Replaced and ReplacedKey are where the database and the key that were there are kept.
	Replaced    string `json:"replaced,omitzero"`
	ReplacedKey string `json:"replaced_key,omitzero"`
	KeyRestored bool   `json:"key_restored"`
	// Config is where the backup's settings were written.
	Config string `json:"config,omitzero"`

	// RevokedAgain holds the tokens, ping secrets and enrollments that were revoked after the backup, and still are.
	RevokedAgain []proto.UID `json:"revoked_again,omitempty"`
	// RevocationsUnread says why a list of revocations could not be read, if one could not.
	RevocationsUnread string `json:"revocations_unread,omitzero"`
	// Tokens and Spokes have access again, unless a spoke hands back their revocation.
	Tokens        []proto.Token `json:"tokens"`
	Spokes        []Member      `json:"spokes"`
	VoidedInvites []Member      `json:"voided_invites"`
	// PingSecrets names the ping URLs and keys that work again, in the same way.
	PingSecrets []string `json:"ping_secrets,omitempty"`
	// Disabled names the projects that deliver nothing until they are enabled.
	Disabled []string `json:"disabled_projects,omitempty"`
	// Retaining names the projects whose pruning is held for now, and Removed those that the home no longer has.
	Retaining []string `json:"pruning_held,omitempty"`
	Removed   []string `json:"removed_projects,omitempty"`
	// KeyMissing is set if the daemon lacks its old key. It is the role in which peers will not recognize it.
	KeyMissing proto.Role `json:"key_missing,omitzero"`
}

// Member is a spoke or an invite of a project.
type Member struct {
	Project string `json:"project"`
	proto.Terms
	// Address is where it looks for its hub.
	Address string `json:"address"`
}

// describeCopy makes r tell of a copy that holds only the backup's earlier events.
func (r *Restored) describeCopy(v *fold.View) error {
	r.Projects, r.Events = backup.Digests(v), 0
	for _, project := range r.Projects {
		for range v.ProjectRecords(project.UID, 0) {
			r.Events++
		}
	}
	return nil
}

// finish makes the restored projects recover at the next start, and applies the revocations that are known.
// It records in r what it did, and who has access to the projects again.
func (r *Restored) finish(tx *fold.Tx, key string, merged bool, revoked []proto.UID) error {
	r.InstanceUID = tx.Instance()
	// The first start can then tell whether the backup was made under a clock that ran ahead.
	tx.SaveClock(r.LastEventAt)
	names := map[proto.UID]string{}
	var projects []proto.UID
	for _, project := range r.Projects {
		names[project.UID] = project.Name
		projects = append(projects, project.UID)
		// The clock of the daemon that made the backup may have been ahead of this machine's.
		dispatch.Fence(tx, project.UID, r.LastEventAt)
		binding := tx.Binding(project.UID)
		if federation.HoldsPruning(tx.View, project.UID) {
			r.Retaining = append(r.Retaining, project.Name)
		}
		if binding.Disabled {
			r.Disabled = append(r.Disabled, project.Name)
		}
		if binding.Role == proto.RoleSpoke && !r.KeyRestored && !merged {
			r.KeyMissing = proto.RoleSpoke // the home may have the old key, but only the hub can tell
		}
	}
	member := func(e *proto.Enrollment) Member {
		return Member{Project: names[e.ProjectUID], Terms: e.Terms, Address: e.Hub.URL}
	}
	voided, err := federation.BeginRecovery(tx, federation.Restoration{
		Cause:       proto.RestoreImport,
		Projects:    projects,
		WholeDaemon: !merged && !r.Partial,
		At:          tx.Now(),
	})
	if err == nil {
		r.RevokedAgain, err = federation.RevokeAgain(tx, revoked)
	}
	for _, e := range voided {
		r.VoidedInvites = append(r.VoidedInvites, member(&e))
	}
	secret, _ := parseKey(key)
	for e := range tx.Enrollments() {
		if slices.Contains(projects, e.ProjectUID) && e.Joined() && !e.Revoked() {
			r.Spokes = append(r.Spokes, member(&e))
			if e.Hub.Key != secret.PublicKey() {
				r.KeyMissing = proto.RoleHub
			}
		}
	}
	for t := range tx.Tokens() {
		live := t.RevokedAt.IsZero() && (t.ExpiresAt.IsZero() || t.ExpiresAt.After(tx.Now()))
		if live && (!merged || slices.Contains(projects, t.ProjectUID)) {
			r.Tokens = append(r.Tokens, t.Token)
		}
	}
	for secret := range tx.PingSecrets() {
		if !secret.Revoked() && slices.Contains(projects, secret.ProjectUID) {
			r.PingSecrets = append(r.PingSecrets, tx.DescribePingSecret(&secret))
		}
	}
	return err
}
