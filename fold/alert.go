package fold

import (
	"crypto/sha256"
	"fmt"
	"iter"
	"strings"

	"github.com/katacron/katacron/proto"
)

// An alert is an ordinary issue, which is known by the idempotency key that it was created with.

// AlertKind says what raised an alert.
type AlertKind string

// The kinds of alert.
const (
	MonitorAlert   AlertKind = "monitor"
	OnFailureAlert AlertKind = "on-failure"
	DowntimeAlert  AlertKind = "downtime"
)

// AlertID identifies an alert.
type AlertID struct {
	Kind AlertKind
	// Subject is the job, or the project, that the alert is about.
	Subject proto.UID
	scope   string // hashed
}

// NewAlertID returns the ID of an alert. scope tells apart the alerts of one subject.
func NewAlertID(kind AlertKind, subject proto.UID, scope string) AlertID {
	return AlertID{kind, subject, fmt.Sprintf("%.8x", sha256.Sum256([]byte(scope)))}
}

// Key returns the idempotency key of the alert's issue. If that issue is deleted, the next one
// needs a higher generation.
func (id AlertID) Key(generation int) string {
	return fmt.Sprintf("%s:%s:%s:%d", id.Kind, id.Subject, id.scope, generation)
}

func parseAlertKey(key string) (AlertID, bool) {
	kind, rest, _ := strings.Cut(key, ":")
	id := AlertID{Kind: AlertKind(kind)}
	if id.Kind != MonitorAlert && id.Kind != OnFailureAlert && id.Kind != DowntimeAlert {
		return id, false
	}
	subject, rest, _ := strings.Cut(rest, ":")
	id.scope, _, _ = strings.Cut(rest, ":")
	return id, id.Subject.UnmarshalText([]byte(subject)) == nil
}

// OpenAlerts yields the issue and the ID of each open alert about a subject or, if that is zero, in the project.
func (v *View) OpenAlerts(project, subject proto.UID) iter.Seq2[proto.UID, AlertID] {
	return func(yield func(proto.UID, AlertID) bool) {
		for issue := range uids(v.tx.Ascend(indexTable, byOpenAlert.key(project, cursorKey(subject)), nil)) {
			id, _ := parseAlertKey(v.CreatedAs(project, issue).IdempotencyKey)
			if !yield(issue, id) {
				return
			}
		}
	}
}

// ClosedBy returns the actor that closed an issue, or "" if that cannot be told.
func (v *View) ClosedBy(project, issue proto.UID) string {
	r, ok := v.tx.Lookup(v.issueState(project, issue).ClosedAt.Stamp.event())
	if !ok {
		return ""
	}
	return v.Envelope(r).Actor
}
