package alert

import (
	"cmp"
	"slices"
	"time"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/instant"
	"github.com/katacron/katacron/proto"
)

// An alert is one issue, open while something is wrong. If the job fails again the same issue
// reopens, so its history stays in one place.

// DuplicateReason closes the second issue of an alert, which a restore or an upgrade can leave.
// The alert stays open, so no recovery is sent.
const DuplicateReason = "Another issue holds this alert."

// alertIssue is an alert's issue. Its record is nil if an earlier version raised it, or if there is no issue.
type alertIssue struct {
	proto.Issue
	record *Record
	// key is the idempotency key with which to make an issue. It is set if this one cannot be used.
	key string
}

func (i *alertIssue) isOpen() bool { return i != nil && i.key == "" && i.Status == proto.StatusOpen }

// hasToldOf reports whether a job's own alert, which may be nil, is open for this problem.
func (i *alertIssue) hasToldOf(job *jobReport, p *problem) bool {
	if i == nil || i.record == nil {
		return i != nil
	}
	r := i.record
	here := job.takesTurns || r.MachineCount == 0 || r.listsMachine(p.machineName)
	return here && (!p.IsLate() || slices.Contains(r.ToldCauses, proto.AlertLate))
}

func readIssue(v *fold.View, project, uid proto.UID) *alertIssue {
	issue, present := v.Issue(project, uid)
	if !present {
		return nil
	}
	return &alertIssue{Issue: issue, record: RecordIn(issue.Metadata)}
}

// findIssue returns the issue of an alert that is not open. If there is none that can be reopened, it has the key
// for a new one, and is otherwise the last one that was deleted or leased.
func findIssue(v *fold.View, project proto.UID, id fold.AlertID) *alertIssue {
	last := new(alertIssue)
	made, nextKey := v.IssuesOfAlert(project, id)
	for _, uid := range made {
		found := readIssue(v, project, uid)
		if found == nil {
			continue
		}
		if !found.Deleted() && v.Lease(project, uid) == nil {
			return found
		}
		last = found
	}
	last.key = nextKey
	return last
}

// issues is what a project's issues say of its alerts.
type issues struct {
	open       map[fold.AlertID]*alertIssue
	duplicates []*alertIssue
	// restore is the issue of the alert about restores, whether that is open or not.
	restore *alertIssue
}

func readIssues(v *fold.View, project proto.UID) *issues {
	all := &issues{open: map[fold.AlertID]*alertIssue{}}
	for uid, id := range v.OpenAlerts(project, proto.UID{}) {
		if issue := readIssue(v, project, uid); all.open[id] == nil {
			all.open[id] = issue
		} else {
			all.duplicates = append(all.duplicates, issue)
		}
	}
	id := sharedAlertID(project, familyRestore, "")
	if all.restore = all.open[id]; all.restore == nil {
		all.restore = findIssue(v, project, id)
	}
	all.restore.record = cmp.Or(all.restore.record, new(Record))
	return all
}

// restoreToldThrough returns the time up to which the gaps that were recorded belong to an alert that has ended.
func (i *issues) restoreToldThrough() time.Time {
	if i.restore.isOpen() {
		return i.restore.record.Since.Add(-time.Millisecond)
	}
	return instant.Earliest(i.restore.ClosedAt, i.restore.DeletedAt)
}

// edit is one change of an alert's issue. Without a record it closes the issue.
type edit struct {
	project      proto.UID
	issue        *alertIssue
	record       *Record
	body, reason string
}

func (e edit) apply(tx *fold.Tx) error {
	// The edit was decided on a snapshot. If that is outdated, the next pass decides again.
	present, _ := tx.IssueHead(e.project, e.issue.UID)
	outdated := present.Revision != e.issue.Revision || len(tx.CreatedWithKey(e.project, e.issue.key)) > 0
	if outdated || !tx.IsActiveOwner(e.project) {
		return nil
	}
	emit := func(issue proto.UID, event proto.EventType, payload proto.Payload) error {
		return tx.Emit(fold.Draft{
			Project: e.project, Issue: issue, Type: event, Actor: proto.SystemActor, Payload: payload,
		})
	}
	if e.record == nil {
		return emit(e.issue.UID, proto.IssueClosed, &proto.Transition{Reason: e.reason})
	}
	metadata, title := e.metadata(), e.record.Title
	if e.issue.key != "" {
		creation := &proto.IssueCreation{Title: title, Body: e.body, Metadata: metadata, IdempotencyKey: e.issue.key}
		return emit(tx.NewUID(), proto.IssueCreated, creation)
	}
	if !e.issue.isOpen() {
		if err := emit(e.issue.UID, proto.IssueReopened, &proto.Transition{Reason: title}); err != nil {
			return err
		}
	}
	if err := emit(e.issue.UID, proto.IssueUpdated, &proto.IssueEdit{Title: &title, Body: &e.body}); err != nil {
		return err
	}
	return emit(e.issue.UID, proto.IssueMetadataUpdated, &proto.MetadataPatch{Patch: metadata})
}

// metadata returns the record and, if it is news, an inbox request for each recipient.
func (e edit) metadata() proto.Metadata {
	// Emit refuses what has no JSON form.
	record, _ := proto.Encode(e.record)
	slot, _ := proto.Encode(proto.Slot{From: proto.SystemActor, Message: e.record.Title})
	metadata := proto.Metadata{RecordKey: record}
	if e.record.News == "" {
		return metadata
	}
	if old := e.issue.record; old != nil && e.issue.key == "" {
		for _, recipient := range old.Recipients {
			metadata[proto.SlotKey(recipient)] = []byte("null")
		}
	}
	for _, recipient := range e.record.Recipients {
		metadata[proto.SlotKey(recipient)] = slot
	}
	return metadata
}
