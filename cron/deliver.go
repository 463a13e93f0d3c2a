package cron

import (
	"cmp"
	"iter"
	"slices"
	"strings"
	"time"

	"github.com/katacron/katacron/cron/schedule"
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/proto"
)

// One pass of one job makes at most this many children, and this many bytes of their bodies.
const (
	passChildren  = 1000
	passBodyBytes = 4 << 20
)

// Deliver makes one pass over a native job: it creates the children that are
// due, each with its inbox request, and advances the checkpoint on the parent.
// It returns the occurrences that it delivered, and does nothing for a job that
// is held.
func Deliver(tx *fold.Tx, project, uid proto.UID) ([]time.Time, error) {
	job, ok := fold.Definition[proto.JobDefinition](tx.View, project, uid)
	if !ok {
		return nil, nil
	}
	s := StateOf(tx.View, project, job)
	if ready, err := s.ready(); !ready {
		return nil, err
	}
	limit := min(passChildren, passBodyBytes/max(len(job.Definition.Issue.Body), 1))
	due, through := s.Schedule.Due(job.Definition.CatchupWindow(s.Through(), tx.Now(), limit))
	if !through.After(s.checkpoint.Progress.Through) {
		return nil, nil
	}
	for _, at := range due {
		if err := s.deliver(tx, project, at); err != nil {
			return nil, err
		}
	}
	reason, skippedUntil := proto.SkipTooLate, through
	if job.Definition.Catchup == schedule.CatchupLatest {
		reason = proto.SkipSuperseded
	}
	if len(due) > 0 {
		skippedUntil = due[0].Add(-time.Second)
	}
	return due, s.advance(tx, project, proto.SystemActor, through, s.skipped(skippedUntil, reason))
}

// deliver creates one child. Its UID is derived from the job and the occurrence, so a hub that
// has lost its checkpoint arrives at the same child again and never makes a duplicate.
func (s *JobState) deliver(tx *fold.Tx, project proto.UID, at time.Time) error {
	child := proto.DeriveUID(s.job.UID, at)
	if tx.EverHadIssue(project, child) {
		return nil
	}
	d, when := s.job.Definition, at.Format(time.RFC3339)
	recipient := d.Action.Recipient
	if recipient == proto.OwnerOrAuthor {
		recipient = cmp.Or(s.parent.Owner, s.parent.Author)
	}
	message := d.Action.Message
	if strings.TrimSpace(message) == "" {
		message = "Recurring work due: " + when
	}
	occurrence, err1 := proto.Encode(proto.Occurrence{
		Version:            1,
		JobUID:             s.job.UID,
		DefinitionEventUID: s.job.DefinitionEventUID,
		ScheduledAt:        at,
	})
	request, err2 := proto.Encode(proto.Slot{From: proto.SystemActor, Message: message})
	if err := cmp.Or(err1, err2); err != nil {
		return err
	}
	creation := &proto.IssueCreation{
		Title:     d.Issue.Title + " — " + when,
		Body:      d.Issue.Body,
		Owner:     s.parent.Owner,
		ParentUID: s.parent.UID,
		Metadata:  proto.Metadata{proto.OccurrenceKey: occurrence, proto.SlotKey(recipient): request},
	}
	return tx.Emit(fold.Draft{
		Project: project, Issue: child, Type: proto.IssueCreated, Actor: proto.SystemActor, Payload: creation,
	})
}

// Delivery is the agenda work that delivers native jobs, each at its due instant.
type Delivery struct {
	// Delivered, if set, is told of each child's occurrence once the child is on disk. It must not block.
	Delivered func(occurrence time.Time)
}

// All implements agenda.Work.
func (Delivery) All(v *fold.View, project proto.UID) iter.Seq[proto.UID] {
	return v.NativeJobs(project, proto.UID{})
}

// MayAdvanceDue implements agenda.Work.
func (Delivery) MayAdvanceDue(change fold.Change) bool {
	switch change.Type {
	case proto.JobCreated, proto.JobUpdated, proto.JobRestored:
		return change.Native
	case proto.IssueReopened, proto.IssueRestored, proto.IssueCheckpointRepaired:
		return true
	default:
		return false
	}
}

// Affected implements agenda.Work. The subject is either a job or the parent issue of native jobs.
func (Delivery) Affected(v *fold.View, project, subject proto.UID) iter.Seq[proto.UID] {
	return slices.Values(slices.AppendSeq([]proto.UID{subject}, v.NativeJobs(project, subject)))
}

// Due implements agenda.Work.
func (Delivery) Due(v *fold.View, project, uid proto.UID) (time.Time, error) {
	job, ok := fold.Definition[proto.JobDefinition](v, project, uid)
	if !ok || !job.Definition.Native() {
		return time.Time{}, nil
	}
	s := StateOf(v, project, job)
	if ready, err := s.ready(); !ready && !s.WaitsForClock() {
		return time.Time{}, err
	}
	next, _ := s.Schedule.Next(s.checkpoint.Progress.Through)
	return next, nil
}

// Do implements agenda.Work.
func (d Delivery) Do(tx *fold.Tx, project, job proto.UID) (int, error) {
	due, err := Deliver(tx, project, job)
	if d.Delivered != nil {
		tx.OnCommit(func() {
			for _, at := range due {
				d.Delivered(at)
			}
		})
	}
	return len(due), err
}
