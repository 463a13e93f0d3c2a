package cron

import (
	"cmp"
	"context"
	"iter"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/katacron/katacron/cron/schedule"
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/agenda"
	"github.com/katacron/katacron/proto"
)

// One pass of one job makes at most this many children, and this many bytes of their bodies.
const (
	passChildren  = 1000
	passBodyBytes = 4 << 20
)

// Deliver makes one pass over a native job: it creates the children that are
// due, each with its inbox request, and advances the checkpoint on the parent.
// It returns how many occurrences it delivered, and does nothing for a job that
// is held.
func Deliver(tx *fold.Tx, project, uid proto.UID) (int, error) {
	due, err := deliverDue(tx, project, uid)
	return len(due), err
}

func deliverDue(tx *fold.Tx, project, uid proto.UID) ([]time.Time, error) {
	job, ok := fold.Definition[proto.JobDefinition](tx.View, project, uid)
	if !ok {
		return nil, nil
	}
	s := standingOf(tx.View, project, job)
	if ready, err := s.ready(); !ready {
		return nil, err
	}
	limit := min(passChildren, passBodyBytes/max(len(job.Definition.Issue.Body), 1))
	due, through := s.schedule.Due(s.window(tx.Now(), limit))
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

// deliver creates one child. Its UID follows from the job and the occurrence,
// so a hub that lost its checkpoint makes the same child again, never a second.
func (s *standing) deliver(tx *fold.Tx, project proto.UID, at time.Time) error {
	child := proto.DeriveUID(s.job.UID, at)
	if tx.EverHeld(project, child) {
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
	occurrence, err1 := proto.Encode(proto.Occurrence{Version: 1, JobUID: s.job.UID, DefinitionEventUID: s.job.DefinitionEventUID, ScheduledAt: at})
	request, err2 := proto.Encode(proto.Slot{From: proto.SystemActor, Message: message})
	if err := cmp.Or(err1, err2); err != nil {
		return err
	}
	return tx.Emit(fold.Draft{Project: project, Issue: child, Type: proto.IssueCreated, Actor: proto.SystemActor, Payload: &proto.IssueCreation{
		Title: d.Issue.Title + " — " + when, Body: d.Issue.Body, Owner: s.parent.Owner, ParentUID: s.parent.UID,
		Metadata: proto.Metadata{proto.OccurrenceKey: occurrence, proto.SlotKey(recipient): request},
	}})
}

// Options says how a daemon's background work runs.
type Options struct {
	Logger hclog.Logger
	// SweepInterval is the longest sleep between looks at the clock; the default is 30 seconds.
	SweepInterval time.Duration
	// Delivered, if set, is told how late each child was on disk. It must not block.
	Delivered func(lateness time.Duration)
}

func (o Options) agenda(store *fold.Store) agenda.Options {
	return agenda.Options{Store: store, Logger: cmp.Or(o.Logger, hclog.NewNullLogger()), Sweep: cmp.Or(o.SweepInterval, 30*time.Second)}
}

// RunDelivery delivers the native jobs of every project that the store owns,
// each at its due instant, until ctx ends.
func RunDelivery(ctx context.Context, store *fold.Store, opts Options) {
	agenda.Run(ctx, delivery{store: store, delivered: opts.Delivered}, opts.agenda(store))
}

type delivery struct {
	store     *fold.Store
	delivered func(time.Duration)
}

func (delivery) All(v *fold.View, project proto.UID) iter.Seq[proto.UID] {
	return v.NativeJobs(project, proto.UID{})
}

func (delivery) Hastens(change fold.Change) bool {
	switch change.Type {
	case proto.JobCreated, proto.JobUpdated, proto.JobRestored:
		return change.Native
	case proto.IssueReopened, proto.IssueRestored, proto.IssueCheckpointRepaired:
		return true
	default:
		return false
	}
}

// The subject is a job, or the parent of some.
func (delivery) Affected(v *fold.View, project, subject proto.UID) iter.Seq[proto.UID] {
	return slices.Values(slices.AppendSeq([]proto.UID{subject}, v.NativeJobs(project, subject)))
}

func (delivery) Due(v *fold.View, project, uid proto.UID) (time.Time, error) {
	job, ok := fold.Definition[proto.JobDefinition](v, project, uid)
	if !ok || !job.Definition.Native() {
		return time.Time{}, nil
	}
	s := standingOf(v, project, job)
	if ready, err := s.ready(); !ready {
		return time.Time{}, err
	}
	next, _ := s.schedule.Next(s.checkpoint.Progress.Through)
	return next, nil
}

func (d delivery) Do(tx *fold.Tx, project, job proto.UID) (int, error) {
	due, err := deliverDue(tx, project, job)
	if d.delivered != nil {
		tx.OnCommit(func() {
			for _, at := range due {
				d.delivered(d.store.Now().Sub(at))
			}
		})
	}
	return len(due), err
}
