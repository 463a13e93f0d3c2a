package federation

import (
	"context"
	"crypto/hmac"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/dispatch"
	"github.com/katacron/katacron/proto"
)

// This file finds what a request tells a hub about the hub itself. That is stored before the request is answered,
// and whether or not it is then refused.

// hubNews is what a request shows.
type hubNews struct {
	project proto.UID
	// higherEpoch says that another copy of the hub has started since this one.
	higherEpoch bool
	// followed says that a spoke has taken up this copy's epoch, and is the first to do so.
	followed bool
	// copied says that the spoke has proof that the hub has lost history in its present epoch. Without the proof,
	// perhapsCopied is set instead, and the spoke's word counts in its own project alone.
	copied, perhapsCopied bool
	// revoked holds the revocations that the hub has lost.
	revoked []proto.UID
}

func (h *hub) newsIn(v *fold.View, spoke proto.PublicKey, req *request) hubNews {
	// The epoch proves itself, so it counts even from a spoke that only the other copy knows.
	found := hubNews{higherEpoch: h.isNews(v, &req.Epoch)}
	e, ok := v.Enrollment(req.Enrollment)
	own := v.Restore(e.ProjectUID)
	if !ok || e.SpokeKey != spoke || e.Revoked() || own.Replaced() {
		return found
	}
	found.project, found.revoked = e.ProjectUID, h.lostRevocations(v, req.Revoked)
	if found.higherEpoch {
		return found
	}
	found.followed = !own.Epoch.IsZero() && !own.Followed && req.Epoch.UID == own.Epoch
	if diverged, unproven := divergence(v, req); !diverged || unproven || isFromOtherEpoch(v, e.ProjectUID, req) {
		return found
	}
	proof := h.keys.positionTag(own.Epoch, req.Seen)
	found.copied = hmac.Equal(proof[:], req.SeenTag[:])
	knowsOfRestore := v.IsRecovering(e.ProjectUID) || !own.RecoveredAt.Before(h.started)
	found.perhapsCopied = !found.copied && !knowsOfRestore
	return found
}

func (h *hub) storeNews(ctx context.Context, spoke proto.PublicKey, req *request) error {
	var found hubNews
	err := h.store.View(func(v *fold.View) error { found = h.newsIn(v, spoke, req); return nil })
	hasNews := found.higherEpoch || found.followed || found.copied || found.perhapsCopied || len(found.revoked) > 0
	if err != nil || !hasNews {
		return err
	}
	return h.store.Update(ctx, func(tx *fold.Tx) error {
		found := h.newsIn(tx.View, spoke, req)
		if err := h.applyHandedBack(tx, found.revoked); err != nil {
			return err
		}
		h.meetEpoch(tx, &req.Epoch)
		if found.followed {
			own := tx.Restore(found.project)
			own.Followed = true
			tx.SetRestore(found.project, own)
		}
		// The restore can only have happened before the hub started.
		if found.perhapsCopied {
			dispatch.Fence(tx, found.project, h.started)
		}
		if found.copied {
			return h.recoverAsCopy(tx)
		}
		return nil
	})
}

func (h *hub) recoverAsCopy(tx *fold.Tx) error {
	h.peers.startWaiting()
	if err := RecoverWholeDaemon(tx, proto.RestoreCopy, h.started); err != nil {
		return err
	}
	takeEpochs(tx)
	tx.OnCommit(func() {
		h.servedFromCopy.Store(true)
		h.logger.Warn("a spoke holds history that this hub lacks, so the database is an old copy; recovering")
	})
	return nil
}

// divergence reports whether the hub's history lacks the place that a spoke relies on, and whether that may be only
// because the event there was pruned.
func divergence(v *fold.View, req *request) (diverged, unproven bool) {
	if v.HasPosition(req.Seen) {
		return false, false
	}
	_, other := v.RecordAt(req.Seen.Seq)
	return true, !other && req.Seen.Seq < v.Head().Seq
}

// isFromOtherEpoch reports whether a spoke's cursors are from before this hub's last restore.
func isFromOtherEpoch(v *fold.View, project proto.UID, req *request) bool {
	return req.FollowsEpochs && req.CursorEpoch != v.Restore(project).Epoch
}
