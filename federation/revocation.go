package federation

import (
	"cmp"
	"crypto/hmac"
	"encoding/hex"
	"fmt"
	"slices"
	"time"

	"github.com/katacron/katacron/eventlog"
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/proto"
)

// A revocation is a private event, which a restore takes back. So every spoke holds the IDs of all that its hub has
// revoked, in any project, and hands them back. The hub's tag keeps a spoke from revoking anything itself.

var revokedTable = eventlog.Table{Name: "federation.revoked"} // project, token or enrollment -> tag

const (
	maxBatchRevocations = 1000
	revocationBytes     = 96
)

// revocationsFor returns how many revocations a message of room bytes may hold. Most of it is left for events.
func revocationsFor(room int) int {
	return min(max(roomOrMost(room)/4/revocationBytes, 1), maxBatchRevocations)
}

type revocation struct {
	UID proto.UID    `json:"uid"`
	Tag eventlog.Tag `json:"tag"`
}

func (k keys) revocationOf(uid proto.UID) revocation {
	return revocation{uid, eventlog.Tag(mac(k.tagging, slices.Concat([]byte("revoked "), uid[:])))}
}

// addRevocations adds to a reply the revocations that the spoke has not been sent.
func (h *hub) addRevocations(v *fold.View, req *request, out *reply) {
	out.RevokedThrough = req.RevokedAfter
	for id, uid := range v.Revocations(req.RevokedAfter) {
		if len(out.Revoked) == revocationsFor(req.replyRoom) {
			out.More = true
			break
		}
		out.RevokedThrough = id
		out.Revoked = append(out.Revoked, h.keys.revocationOf(uid))
	}
}

// lostRevocations returns those of the revocations handed back that this hub made, and has lost.
func (h *hub) lostRevocations(v *fold.View, handedBack []revocation) (lost []proto.UID) {
	for _, r := range handedBack {
		if genuine := h.keys.revocationOf(r.UID); hmac.Equal(genuine.Tag[:], r.Tag[:]) && hasAccess(v, r.UID) {
			lost = append(lost, r.UID)
		}
	}
	return lost
}

// LateRevocations names the tokens and spokes whose revocations came back only after the hub had let them in again.
type LateRevocations struct {
	Names []string
	// At is when the last came.
	At time.Time
}

// LateRevocations returns those that spokes have handed back since the daemon's start.
func (n *Node) LateRevocations() LateRevocations {
	return *cmp.Or(n.hub.late.Load(), new(LateRevocations))
}

func (h *hub) applyHandedBack(tx *fold.Tx, lost []proto.UID) error {
	var names, late []string
	for _, uid := range lost {
		token, isToken := tx.Token(uid)
		e, _ := tx.Enrollment(uid)
		name, wasKeptOut := "spoke "+e.Name, h.mayBeRevoked(tx.View, &e)
		if isToken {
			name, wasKeptOut = fmt.Sprintf("token %s of %s", uid, token.Actor), tx.IsRecoveringHub()
		}
		if secret, ok := tx.PingSecret(uid); ok {
			name, wasKeptOut = "the "+tx.DescribePingSecret(&secret), tx.IsRecoveringHub()
		}
		names = append(names, name)
		if !wasKeptOut || h.servedFromCopy.Load() {
			late = append(late, name)
		}
	}
	now := tx.Now()
	tx.OnCommit(func() {
		if len(names) > 0 {
			h.logger.Warn("a spoke has handed back revocations that a restore had lost", "of", names)
		}
		if len(late) > 0 {
			earlier := cmp.Or(h.late.Load(), new(LateRevocations))
			h.late.Store(&LateRevocations{Names: slices.Concat(earlier.Names, late), At: now})
		}
	})
	_, err := RevokeAgain(tx, lost)
	return err
}

func holdRevocations(tx *fold.Tx, project proto.UID, revoked []revocation) {
	for _, r := range revoked {
		tx.Side().Put(revokedTable, slices.Concat(project[:], r.UID[:]), hex.AppendEncode(nil, r.Tag[:]))
	}
}

// heldRevocations returns the next batch of the revocations that a spoke holds.
func heldRevocations(v *fold.View, project, after proto.UID, room int) (held []revocation, more bool) {
	for uid, tag := range v.Side().Ascend(revokedTable, project[:], after[:]) {
		if len(held) == revocationsFor(room) {
			return held, true
		}
		var r revocation
		copy(r.UID[:], uid)
		decoded, _ := hex.AppendDecode(nil, tag) // the hub ignores a tag that is damaged
		copy(r.Tag[:], decoded)
		held = append(held, r)
	}
	return held, false
}
