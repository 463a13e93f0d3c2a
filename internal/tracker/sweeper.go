package tracker

import (
	"cmp"
	"iter"
	"slices"
	"time"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/proto"
)

// DateSweeper is the agenda work that asks an issue's owner, or its author, for
// attention when a date is reached: once per field, value and recipient.
type DateSweeper struct {
	// Timezone is the daemon's default.
	Timezone string
}

// All implements agenda.Work.
func (DateSweeper) All(v *fold.View, project proto.UID) iter.Seq[proto.UID] {
	return v.DatedIssues(project)
}

// MayAdvanceDue implements agenda.Work. A native child has no dates when it is made.
func (DateSweeper) MayAdvanceDue(change fold.Change) bool {
	switch change.Type {
	case proto.IssueCreated:
		return change.Actor != proto.SystemActor || !change.Subject.Derived()
	case proto.IssueMetadataUpdated, proto.IssueAssigned, proto.IssueUnassigned,
		proto.IssueReopened, proto.IssueRestored, proto.IssueArrived:
		return true
	default:
		return false
	}
}

// Affected implements agenda.Work.
func (DateSweeper) Affected(_ *fold.View, _, issue proto.UID) iter.Seq[proto.UID] {
	return slices.Values([]proto.UID{issue})
}

// Due implements agenda.Work.
func (s DateSweeper) Due(v *fold.View, project, issue proto.UID) (time.Time, error) {
	_, at, err := s.next(v, project, issue)
	return at, err
}

// Do implements agenda.Work.
func (s DateSweeper) Do(tx *fold.Tx, project, issue proto.UID) (int, error) {
	request, at, err := s.next(tx.View, project, issue)
	if request == nil || at.After(tx.Now()) {
		return 0, err
	}
	return 1, tx.Emit(fold.Draft{
		Project: project,
		Issue:   issue,
		Type:    proto.IssueDateReached,
		Actor:   proto.SystemActor,
		Payload: request,
	})
}

// next returns the earliest request not yet made. It returns none while the recipient's slot is occupied,
// and the event that clears the slot makes the agenda look at the issue again.
func (s DateSweeper) next(v *fold.View, projectUID, uid proto.UID) (next *proto.DateReached, at time.Time, err error) {
	project, _ := v.Project(projectUID)
	issue, ok := v.Issue(projectUID, uid)
	if !ok || issue.Deleted() || issue.Status != proto.StatusOpen || !v.IsActiveOwner(project.UID) {
		return nil, at, nil
	}
	recipient := cmp.Or(issue.Owner, issue.Author)
	if issue.Metadata[proto.SlotKey(recipient)] != nil {
		return nil, at, nil
	}
	reader := Reader{View: v, Project: project, Timezone: s.Timezone}
	asked := v.Asked(projectUID, uid)
	for _, field := range []struct{ key, words string }{
		{proto.KeyDeadlineOn, "Deadline reached: "},
		{proto.KeyScheduledOn, "Scheduled date reached: "},
	} {
		date, err := reader.date(&issue, field.key)
		if err != nil {
			return nil, time.Time{}, err
		}
		if date == nil {
			continue
		}
		request := &proto.DateReached{
			Field:     field.key,
			Value:     date.Value,
			Recipient: recipient,
			Message:   field.words + date.Value,
		}
		if !slices.Contains(asked, request.RequestUID(uid)) && (next == nil || date.Instant.Before(at)) {
			// The zero time would read as "never".
			next, at = request, date.Instant
			if at.IsZero() {
				at = time.Unix(0, 0)
			}
		}
	}
	return next, at, nil
}
