// Package backup writes a daemon's state as JSON Lines, restores it, and
// verifies a log against its projections.
//
// The events in a backup are the truth. Its other records are there to be read,
// and a restore checks them against what the events fold to.
package backup

import (
	"crypto/sha256"
	"hash"
	"iter"

	"github.com/katacron/katacron/eventlog"
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/proto"
)

const (
	formatName    = "katacron-backup"
	formatVersion = 1
)

type kind string

const (
	kindMeta       kind = "meta"
	kindProject    kind = "project"
	kindIssue      kind = "issue"
	kindJob        kind = "cron_job"
	kindWorkflow   kind = "cron_workflow"
	kindRun        kind = "cron_run"
	kindComment    kind = "issue_comment"
	kindRecurrence kind = "recurrence"
	kindToken      kind = "token"
	kindEnrollment kind = "enrollment"
	kindBinding    kind = "binding"
	kindEvent      kind = "event"
	kindEnd        kind = "end"
)

type meta struct {
	Format   string    `json:"format"`
	Version  int       `json:"format_version"`
	Instance proto.UID `json:"instance_uid"`
	// Features is what the events require, not all that the daemon supported.
	Features proto.Features `json:"features"`
}

type event struct {
	proto.Event
	// MergedInto is the project that holds the event now, if that is not its own.
	MergedInto proto.UID    `json:"merged_into,omitzero"`
	HubTag     eventlog.Tag `json:"hub_tag,omitzero"`
}

type comment struct {
	ProjectID int64     `json:"project_id"`
	IssueUID  proto.UID `json:"issue_uid"`
	proto.Comment
}

type end struct {
	Counts map[kind]int64 `json:"counts"`
	Digest proto.Hash     `json:"digest"`
}

// tally sums up lines by their canonical data, so that a tool which respells
// the JSON changes nothing, and one which changes a value does.
type tally struct {
	counts map[kind]int64
	digest hash.Hash
}

func newTally() *tally { return &tally{counts: map[kind]int64{}, digest: sha256.New()} }

func (t *tally) add(k kind, canonical []byte) {
	t.counts[k]++
	t.digest.Write([]byte(k + " "))
	t.digest.Write(canonical)
	t.digest.Write([]byte{'\n'})
}

func (t *tally) end() end { return end{Counts: t.counts, Digest: proto.Hash(t.digest.Sum(nil))} }

func canonical(record any) ([]byte, error) {
	data, err := proto.Encode(record)
	if err != nil {
		return nil, err
	}
	return proto.Canonical(data)
}

// eachRecord gives put every folded record, kind by kind. An error from put
// ends the view with it.
func eachRecord(v *fold.View, put func(kind, any) error) {
	emit := func(k kind, record any) {
		if err := put(k, record); err != nil {
			v.Log().Fail(err)
		}
	}
	everyIssue := fold.IssueQuery{Open: true, Closed: true, Deleted: true}
	for _, ofProject := range []func(proto.Project){
		func(p proto.Project) { emit(kindProject, p) },
		func(p proto.Project) {
			for uid := range v.Issues(p.UID, everyIssue) {
				issue, _ := v.Issue(p.UID, uid)
				emit(kindIssue, issue)
			}
		},
		func(p proto.Project) { emitAll(emit, kindJob, fold.Definitions[proto.JobDefinition](v, p.UID)) },
		func(p proto.Project) {
			emitAll(emit, kindWorkflow, fold.Definitions[proto.WorkflowDefinition](v, p.UID))
		},
		func(p proto.Project) { emitAll(emit, kindRun, v.Runs(p.UID, fold.RunQuery{})) },
		func(p proto.Project) {
			for uid := range v.Issues(p.UID, everyIssue) {
				for _, c := range v.Comments(p.UID, uid) {
					emit(kindComment, comment{ProjectID: p.ID, IssueUID: uid, Comment: c})
				}
			}
		},
		func(p proto.Project) { emitAll(emit, kindRecurrence, v.Recurrences(p.UID)) },
	} {
		for project := range v.Projects() {
			ofProject(project)
		}
	}
	emitAll(emit, kindToken, v.Tokens())
	emitAll(emit, kindEnrollment, v.Enrollments())
	emitAll(emit, kindBinding, v.Bindings())
}

func emitAll[T any](emit func(kind, any), k kind, records iter.Seq[T]) {
	for record := range records {
		emit(k, &record)
	}
}
