package alert

import (
	"cmp"
	"slices"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/proto"
)

// RecordKey is the metadata key under which an alert's issue holds its Record.
const RecordKey = "alert"

// News says why people are told of an alert.
type News string

// The kinds of news.
const (
	NewsRaised  News = "raised"
	NewsUpdated News = "updated"
)

// Record is an alert as its issue stores it. Spokes have it too, as they have any metadata.
type Record struct {
	// Alert has no Ref and no Project, which are the issue's.
	proto.Alert
	Recipients []string `json:"recipients,omitempty"`
	// Aliases holds the other names by which a silence may know a machine.
	Aliases map[string][]string `json:"aliases,omitempty"`

	// News is set in the versions of the record that channels are to be sent.
	News News `json:"news,omitzero"`
	// The rest says what has been told since the alert opened. Untold is set while news waits for its turn.
	ToldAt     time.Time          `json:"told_at"`
	ToldTitle  string             `json:"told_title,omitzero"`
	ToldCauses []proto.AlertCause `json:"told_causes,omitempty"`
	Updates    int                `json:"updates,omitzero"`
	Untold     bool               `json:"untold,omitzero"`
}

// RecordIn returns the record among an issue's metadata, or nil if it has none.
func RecordIn(metadata proto.Metadata) *Record {
	record := new(Record)
	// Unknown fields are ignored, since a hub of a later version may have written it.
	if metadata[RecordKey].Kind() != '{' || json.Unmarshal(metadata[RecordKey], record) != nil {
		return nil
	}
	return record
}

// listsMachine and listsJob are true of any name once their list has been shortened.
func (r *Record) listsMachine(name string) bool {
	return len(r.Machines) < r.MachineCount || isAmong(r.Machines, name)
}

func (r *Record) listsJob(name string) bool {
	return len(r.Jobs) < r.JobCount || isAmong(r.Jobs, name)
}

// Shown returns the alert as the API and the channels show it.
func (r *Record) Shown(issue *proto.Issue, project string) proto.Alert {
	shown := r.Alert
	shown.Ref, shown.Project = issue.QualifiedID, project
	return shown
}

// Open returns a project's open alerts, as the issues that this daemon holds have them.
func Open(v *fold.View, project proto.Project) (all []proto.Alert) {
	silences := v.Silences()
	for uid, id := range v.OpenAlerts(project.UID, proto.UID{}) {
		all = append(all, Show(v, project, uid, id, silences))
	}
	return all
}

// Show returns the alert that an issue holds.
func Show(v *fold.View, project proto.Project, uid proto.UID, id fold.AlertID, silences []proto.Silence) proto.Alert {
	issue, _ := v.Issue(project.UID, uid)
	record := RecordIn(issue.Metadata)
	if record == nil {
		record = &Record{Alert: proto.Alert{Cause: proto.AlertUnknown, Title: issue.Title, Since: issue.UpdatedAt}}
		record.Job = fold.DefinitionName[proto.JobDefinition](v, project.UID, id.Subject)
	}
	shown := record.Shown(&issue, project.Name)
	shown.SilencedUntil = record.HeldUntil(silences, project.UID, id)
	return shown
}

// OldestFirst sorts alerts as a list shows them.
func OldestFirst(alerts []proto.Alert) {
	slices.SortFunc(alerts, func(a, b proto.Alert) int {
		return cmp.Or(a.Since.Compare(b.Since), cmp.Compare(a.Ref, b.Ref))
	})
}
