package fold

import (
	"iter"

	"github.com/katacron/katacron/eventlog"
	"github.com/katacron/katacron/proto"
)

var revocationList = revocations.of(proto.UID{}, "")

func (t *Tx) listRevocation(e *decodedEvent) {
	if revoked := revokedBy(e); !revoked.IsZero() {
		t.tx.Put(audiencesTable, revocationList.key(e.seq), revoked[:])
	}
}

// Revocations yields, for each event after the given ID that revokes a token, an enrollment or a ping secret, its ID
// and what it revokes. It reads no event.
func (v *View) Revocations(afterID int64) iter.Seq2[int64, proto.UID] {
	return func(yield func(int64, proto.UID) bool) {
		for key, revoked := range v.tx.Ascend(audiencesTable, revocationList[:], idKey(afterID)) {
			if len(revoked) != len(proto.UID{}) {
				v.damaged("the revocation in event %d is listed without its subject", keyID(key))
			}
			if !yield(keyID(key), proto.UID(revoked)) {
				return
			}
		}
	}
}

// Revoked returns every token, enrollment and ping secret that has been revoked.
func (v *View) Revoked() (revoked []proto.UID) {
	for _, uid := range v.Revocations(0) {
		revoked = append(revoked, uid)
	}
	return revoked
}

// revokedBy leaves out the invites that a restore has voided. A later backup may hold the spoke that used one.
func revokedBy(e *decodedEvent) proto.UID {
	enrollment, ok := e.payload.(*proto.Enrollment)
	if !e.Type.Revokes() || ok && !enrollment.Joined() && e.Actor == proto.SystemActor {
		return proto.UID{}
	}
	return subject(e.Content, e.payload)
}

// RevokedIn returns all that a log has revoked, as far as it can be read. It needs no
// projection, so the log may be damaged, or of another version.
func RevokedIn(log *eventlog.Log) (revoked []proto.UID, err error) {
	err = log.View(func(tx *eventlog.Tx) error {
		v := &View{tx: tx, store: new(Store)}
		for r := range tx.Stream(proto.UID{}, 0) {
			if !v.Envelope(r).Type.Revokes() {
				continue
			}
			if uid := revokedBy(v.decodeEvent(r)); !uid.IsZero() {
				revoked = append(revoked, uid)
			}
		}
		return nil
	})
	return revoked, err
}
