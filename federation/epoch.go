package federation

import (
	"crypto/ed25519"
	"slices"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/instant"
	"github.com/katacron/katacron/proto"
)

// Every copy of a hub has the same identity and key, and epochs tell them apart. A restored hub takes a new epoch
// as it starts, which is a ULID of that moment. A hub that was never restored has the zero epoch. The copy with
// the highest epoch is the hub, so a spoke need remember only that one.

// epoch is a hub's statement of its epoch in a project. It is signed, so that anyone can pass it on and nobody
// can stop a hub by making one up.
type epoch struct {
	Project     proto.UID                   `json:"project_uid"`
	UID         proto.UID                   `json:"uid"`
	WholeDaemon bool                        `json:"whole_daemon,omitzero"`
	Signature   [ed25519.SignatureSize]byte `json:"signature"`
}

func (e *epoch) signedParts() [][]byte {
	scope := "project"
	if e.WholeDaemon {
		scope = "daemon"
	}
	return [][]byte{e.Project[:], e.UID[:], []byte(scope)}
}

func (e *epoch) isSignedBy(hub proto.PublicKey) bool {
	return forEpoch.verify(hub, e.Signature[:], e.signedParts()...)
}

func (e *epoch) isAfter(other proto.UID) bool { return e.UID.Compare(other) > 0 }

// epochOf returns this hub's epoch in a project.
func (h *hub) epochOf(v *fold.View, project proto.UID) epoch {
	own := v.Restore(project)
	if own.Epoch.IsZero() {
		return epoch{}
	}
	e := epoch{Project: project, UID: own.Epoch, WholeDaemon: own.WholeDaemon}
	e.Signature = [ed25519.SignatureSize]byte(forEpoch.sign(h.keys.signing, e.signedParts()...))
	return e
}

// takeEpoch gives a project an epoch that is higher than its last, and than the given one.
func takeEpoch(tx *fold.Tx, project, above proto.UID) {
	own := tx.Restore(project)
	after := instant.Latest(own.Epoch.Time(), above.Time()).Add(time.Millisecond)
	own.Epoch, own.Followed = tx.NewUIDAt(instant.Latest(tx.Now(), after)), false
	tx.SetRestore(project, own)
}

// takeEpochs gives the projects that were restored while the daemon was stopped their new epochs.
func takeEpochs(tx *fold.Tx) {
	recovery := tx.Recovery()
	for _, project := range recovery.NeedEpoch {
		takeEpoch(tx, project, proto.UID{})
	}
	recovery.NeedEpoch = nil
	tx.SetRecovery(recovery)
}

// isNews reports whether an epoch is that of another copy of this hub, and higher than any that is known here.
func (h *hub) isNews(v *fold.View, other *epoch) bool {
	return other.isAfter(v.Restore(other.Project).HighestEpoch()) &&
		v.Binding(other.Project).Role == proto.RoleHub && other.isSignedBy(public(h.keys.signing))
}

// An epoch that is dated more than this far in the future was taken under a clock that disagrees with this one.
const maxEpochLead = 5 * time.Second

// meetEpoch stops this hub if another copy has a higher epoch.
//
// The exception is for wrong clocks, which must not make a later restore lose to an earlier one. If this copy has
// only just been restored, it takes an epoch that is higher still when the other's lies in the future, or when its
// own was taken before its clock was stepped.
func (h *hub) meetEpoch(tx *fold.Tx, other *epoch) {
	if !h.isNews(tx.View, other) {
		return
	}
	own := tx.Restore(other.Project)
	justRestored := !own.Epoch.IsZero() && !own.Replaced() && (!own.Followed || tx.IsRecovering(other.Project))
	wasStepped := tx.IsRecovering(other.Project) && tx.SteadySince().After(h.started)
	if justRestored && (other.UID.Time().After(tx.Now().Add(maxEpochLead)) || wasStepped) {
		takeEpoch(tx, other.Project, other.UID)
		return
	}
	for _, project := range slices.Collect(tx.Projects()) {
		isOwned := tx.Binding(project.UID).Hub.URL == ""
		if project.UID == other.Project || other.WholeDaemon && isOwned {
			stopActing(tx, project.UID, other, h.logger)
		}
	}
}

func stopActing(tx *fold.Tx, project proto.UID, other *epoch, logger hclog.Logger) {
	own := tx.Restore(project)
	if !other.isAfter(own.HighestEpoch()) {
		return
	}
	own.ReplacedBy, own.ReplacedAt = other.UID, tx.Now()
	tx.SetRestore(project, own)
	leaveRecovery(tx, project)
	why := proto.AsError(tx.CheckNotReplaced(project))
	tx.OnCommit(func() { logger.Error(why.Message, "hint", why.Hint) })
}

// overrule makes a hub that was replaced the project's hub again. The other copy may have done anything meanwhile,
// so this one recovers as after a restore.
func (h *hub) overrule(tx *fold.Tx, project proto.UID) error {
	h.peers.startWaiting()
	restore := Restoration{Cause: proto.RestoreOverrule, Projects: []proto.UID{project}, At: tx.Now()}
	if _, err := BeginRecovery(tx, restore); err != nil {
		return err
	}
	takeEpochs(tx)
	return nil
}
