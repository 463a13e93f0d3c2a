package fold

import (
	"iter"

	"github.com/katacron/katacron/eventlog"
	"github.com/katacron/katacron/proto"
)

// Revocations yields, for each private event after the given ID, that ID and the token or enrollment that the
// event revokes. That is zero for an event that revokes nothing.
func (v *View) Revocations(afterID int64) iter.Seq2[int64, proto.UID] {
	return func(yield func(int64, proto.UID) bool) {
		for r := range v.tx.Stream(proto.UID{}, afterID) {
			if !yield(r.Seq, v.revokedBy(r)) {
				return
			}
		}
	}
}

// Revoked returns every token and enrollment that has been revoked.
func (v *View) Revoked() (revoked []proto.UID) {
	v.collectRevoked(&revoked)
	return revoked
}

// collectRevoked leaves what it has found in revoked, even if damage ends the view.
func (v *View) collectRevoked(revoked *[]proto.UID) {
	for _, uid := range v.Revocations(0) {
		if !uid.IsZero() {
			*revoked = append(*revoked, uid)
		}
	}
}

// revokedBy leaves out the invites that a restore has voided. A later backup may hold the spoke that used one.
func (v *View) revokedBy(r eventlog.Record) proto.UID {
	event := v.Envelope(r)
	if event.Type != proto.TokenRevoked && event.Type != proto.FederationRevoked {
		return proto.UID{}
	}
	e := v.decodeEvent(r)
	if enrollment, ok := e.payload.(*proto.Enrollment); ok && !enrollment.Joined() && e.Actor == proto.SystemActor {
		return proto.UID{}
	}
	return subject(e.Content, e.payload)
}

// RevokedIn returns the tokens and enrollments that a log has revoked, as far as it can be read. It needs no
// projection, so the log may be damaged, or of another version.
func RevokedIn(log *eventlog.Log) (revoked []proto.UID, err error) {
	err = log.View(func(tx *eventlog.Tx) error {
		(&View{tx: tx, store: new(Store)}).collectRevoked(&revoked)
		return nil
	})
	return revoked, err
}
