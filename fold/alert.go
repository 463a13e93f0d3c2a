package fold

import (
	"crypto/sha256"
	"fmt"
	"iter"
	"strings"

	"github.com/katacron/katacron/proto"
)

// An alert is an ordinary issue, which is known by the idempotency key that it was created with.

// AlertKind says what an alert is about. It is stored in the keys of alerts' issues.
type AlertKind string

// The kinds of alert.
const (
	// JobAlert is a job's own.
	JobAlert AlertKind = "monitor"
	// ProjectAlert is about machines, or about several of a project's jobs at once.
	ProjectAlert AlertKind = "downtime"
	// onFailureAlert is a job's own too, in a log of format version 1.
	onFailureAlert AlertKind = "on-failure"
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

func (id AlertID) String() string { return fmt.Sprintf("%s:%s:%s", id.Kind, id.Subject, id.scope) }

// Key returns the idempotency key of the alert's issue. If that issue is deleted, the next one
// needs a higher generation.
func (id AlertID) Key(generation int) string {
	return fmt.Sprintf("%s:%d", id, generation)
}

func parseAlertKey(key string) (AlertID, bool) {
	kind, rest, _ := strings.Cut(key, ":")
	id := AlertID{Kind: AlertKind(kind)}
	if id.Kind != JobAlert && id.Kind != ProjectAlert && id.Kind != onFailureAlert {
		return id, false
	}
	subject, rest, _ := strings.Cut(rest, ":")
	id.scope, _, _ = strings.Cut(rest, ":")
	err := id.Subject.UnmarshalText([]byte(subject))
	if id.Kind != ProjectAlert {
		// Format version 1 had an alert for each of a job's actors. They all count as the job's one alert.
		id = NewAlertID(JobAlert, id.Subject, "")
	}
	return id, err == nil
}

// AlertOf returns the ID of the alert that an issue is, if it is one.
func (v *View) AlertOf(project, issue proto.UID) (AlertID, bool) {
	return parseAlertKey(v.CreatedAs(project, issue).IdempotencyKey)
}

// IssuesOfAlert returns the issues that have been made for an alert, whether they are open or not, and the key for
// the next one.
func (v *View) IssuesOfAlert(project proto.UID, id AlertID) (issues []proto.UID, nextKey string) {
	for generation := 0; ; generation++ {
		key := id.Key(generation)
		made := v.CreatedWithKey(project, key)
		if len(made) == 0 {
			return issues, key
		}
		issues = append(issues, made...)
	}
}

// OpenAlerts yields the issue and the ID of each open alert about a subject or, if that is zero, in the project.
func (v *View) OpenAlerts(project, subject proto.UID) iter.Seq2[proto.UID, AlertID] {
	return func(yield func(proto.UID, AlertID) bool) {
		for issue := range uids(v.tx.Ascend(indexTable, byOpenAlert.key(project, cursorKey(subject)), nil)) {
			id, _ := v.AlertOf(project, issue)
			if !yield(issue, id) {
				return
			}
		}
	}
}

// OpenAlertSubjects yields the issue of each open alert, and the job or project that it is about. It reads no issue.
func (v *View) OpenAlertSubjects(project proto.UID) iter.Seq2[proto.UID, proto.UID] {
	return func(yield func(issue, subject proto.UID) bool) {
		for key := range v.tx.Ascend(indexTable, byOpenAlert.key(project), nil) {
			if !yield(lastUID(key), proto.UID(key)) {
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

func (t *Tx) applySilence(s *proto.Silence) {
	silencesTable.Put(t.tx, append(s.ProjectUID[:], textKey(s.Job+"\x00"+s.Machine)...), s)
}

// Silences returns the silences that have not ended, in every project.
func (v *View) Silences() (all []proto.Silence) {
	for s := range silencesTable.Rows(v.tx, nil, nil) {
		if s.Until.After(v.now) {
			all = append(all, s)
		}
	}
	return all
}
