package backup

import (
	"context"
	"errors"
	"io/fs"
	"slices"
	"sync"
	"time"

	"filippo.io/age"
	"github.com/cenkalti/backoff/v5"
	"github.com/hashicorp/go-hclog"

	"github.com/katacron/katacron/backup/place"
	"github.com/katacron/katacron/cron/schedule"
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/agenda"
	"github.com/katacron/katacron/proto"
)

const (
	// The pause after a failure doubles up to this.
	maxBackupRetry = time.Hour
	// Between backups the place is listed this often, so that one which has stopped working shows before it is needed.
	visitInterval  = time.Hour
	outdatedPoll   = time.Second
	removalTimeout = 10 * time.Second
)

// Scheduler makes the scheduled backups. Their place is their only record, so
// one that was missed while the daemon was down is made when it starts.
type Scheduler struct {
	Schedule
	store        *fold.Store
	files        func() Files
	place        place.Place
	recipients   []age.Recipient
	scratchDir   string
	when         *schedule.Schedule
	retry        *backoff.ExponentialBackOff
	logger       hclog.Logger
	beforeBackup func(context.Context)

	// The fields from here to mu belong to the chore.
	lastVisit time.Time
	// writable says that the place has taken a file since the start and since the last failure.
	writable bool
	// awaitsRestore says that the daemon is empty and the place has another's backups,
	// as after a start on a new disk. Its own would then pass for the newest.
	awaitsRestore bool
	// lastWasEmpty says that the last backup holds no event, as a new daemon's first does.
	lastWasEmpty bool
	// rejected names the backups that were not found sound, and are not yet known to be gone.
	rejected []string

	mu     sync.Mutex
	status proto.BackupStatus
}

// SchedulerOptions is what a Scheduler backs up, and how.
type SchedulerOptions struct {
	Schedule Schedule
	Timezone string
	// Files is called for each backup, since the settings can be reloaded.
	Files func() Files
	// ScratchDir holds a backup while it is uploaded to object storage.
	ScratchDir string
	// BeforeBackup, if set, gives the daemon a last chance to find that it has been replaced.
	BeforeBackup func(context.Context)
	// FirstRetry is the pause after a first failure.
	FirstRetry time.Duration
	Logger     hclog.Logger
}

// NewScheduler returns a scheduler for a schedule that has been validated.
func NewScheduler(ctx context.Context, store *fold.Store, opts SchedulerOptions) (*Scheduler, error) {
	b := &Scheduler{
		Schedule: opts.Schedule, store: store, files: opts.Files, scratchDir: opts.ScratchDir, logger: opts.Logger,
		beforeBackup: opts.BeforeBackup,
	}
	b.retry = &backoff.ExponentialBackOff{InitialInterval: opts.FirstRetry, MaxInterval: maxBackupRetry, Multiplier: 2}
	var scheduleErr, placeErr, recipientsErr error
	b.when, scheduleErr = b.parse(opts.Timezone)
	b.place, placeErr = b.Place()
	b.recipients, recipientsErr = ParseRecipients(b.Recipients)
	if err := errors.Join(scheduleErr, placeErr, recipientsErr); err != nil {
		return nil, err
	}
	b.status = proto.BackupStatus{
		Dir: b.Dir, S3Endpoint: b.place.Endpoint(), Schedule: b.Cron, Keep: b.Keep, NextAt: store.Now(),
	}
	// The start does not wait for a server. A directory that cannot be read fails the first visit, which says so.
	if !place.IsS3(b.Dir) {
		own, _, _ := b.list(ctx)
		b.noteNewest(own)
		b.resumeSchedule()
	}
	return b, nil
}

// Status says how the backups stand.
func (b *Scheduler) Status() proto.BackupStatus {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.status
}

func (b *Scheduler) updateStatus(update func(*proto.BackupStatus)) {
	b.mu.Lock()
	defer b.mu.Unlock()
	update(&b.status)
}

// Chore returns the agenda's chore that makes each backup when it is due.
func (b *Scheduler) Chore() agenda.Chore {
	return agenda.Chore{Name: "backup", Run: func(ctx context.Context) (time.Duration, error) {
		if b.isOutdated() {
			return outdatedPoll, nil
		}
		var err error
		if b.untilVisit() <= 0 {
			err = b.visit(ctx)
		}
		// A backup that was cut short by a stop, or by the end of a member's lead, is no failure to raise an alert for.
		if err != nil && ctx.Err() == nil {
			b.writable = false
			b.postpone(b.retry.NextBackOff(), err.Error())
		}
		return b.untilVisit(), err
	}}
}

// isOutdated reports whether the daemon is recovering, or has been replaced in all that it owned. Its backups would
// then pass for the newest, and rotate away better ones.
func (b *Scheduler) isOutdated() (outdated bool) {
	// Damage is for the backup to report.
	_ = b.store.View(func(v *fold.View) error {
		actsFor := func(project proto.Project) bool { return v.ActsFor(project.UID) }
		replaced := len(v.Replacements()) > 0 && !slices.ContainsFunc(slices.Collect(v.Projects()), actsFor)
		outdated = replaced || len(v.Recovery().Projects) > 0
		return nil
	})
	return outdated
}

// untilVisit returns how long the place can be left alone.
func (b *Scheduler) untilVisit() time.Duration {
	now, next := b.store.Now(), b.Status().NextAt
	// After the clock was set back, what was planned by it is void.
	if b.lastVisit.IsZero() || now.Before(b.lastVisit) {
		return 0
	}
	until := b.lastVisit.Add(visitInterval)
	if !next.IsZero() && next.Before(until) {
		until = next
	}
	return until.Sub(now)
}

// visit looks at the place, and makes a backup if one is due.
func (b *Scheduler) visit(ctx context.Context) error {
	restorePoll := min(b.retry.InitialInterval, time.Second)
	sinceVisit := b.store.Now().Sub(b.lastVisit)
	if b.awaitsRestore && sinceVisit >= 0 && sinceVisit < visitInterval && b.storeIsEmpty() {
		b.postpone(restorePoll, "")
		return nil
	}
	b.lastVisit, b.awaitsRestore = b.store.Now(), false
	own, hasOthers, err := b.list(ctx)
	if err != nil {
		return err
	}
	b.removeRejected(ctx)
	b.noteNewest(own)
	_, due := b.nextBackup()
	switch {
	case due && hasOthers && b.storeIsEmpty():
		b.awaitsRestore = true
		b.postpone(restorePoll, "")
		return nil
	case due:
		if b.beforeBackup != nil {
			b.beforeBackup(ctx)
		}
		if b.isOutdated() {
			return nil
		}
		err = b.backUp(ctx, own)
	case !b.writable:
		err = b.probe(ctx)
	}
	if err != nil {
		return err
	}
	b.writable = true
	b.retry.Reset()
	b.resumeSchedule()
	return nil
}

// list returns this daemon's backups, newest first, and whether the place has another's. It leaves out
// any from a clock that was ahead, which would pass for the newest for good.
func (b *Scheduler) list(ctx context.Context) (own []Stored, hasOthers bool, err error) {
	all, err := List(ctx, b.place)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, false, err
	}
	own = OfInstance(all, b.store.Instance())
	hasOthers = len(own) < len(all)
	return slices.DeleteFunc(own, func(stored Stored) bool {
		return stored.MadeAt.After(b.store.Now()) || slices.Contains(b.rejected, stored.Name)
	}), hasOthers, nil
}

// noteNewest takes the newest listed backup for the last success. A later one that this process made still
// counts, so that moving backups out of the place brings no extra ones about.
func (b *Scheduler) noteNewest(own []Stored) {
	b.updateStatus(func(s *proto.BackupStatus) {
		if s.LastSuccessAt.After(b.store.Now()) {
			s.LastSuccessAt, s.LastFile = time.Time{}, ""
		}
		if len(own) > 0 && own[0].MadeAt.After(s.LastSuccessAt) {
			s.LastSuccessAt, s.LastFile = own[0].MadeAt, b.place.Path(own[0].Name)
		}
	})
}

// nextBackup returns the zero time if the schedule has run out.
func (b *Scheduler) nextBackup() (at time.Time, due bool) {
	last, now := b.Status().LastSuccessAt, b.store.Now()
	if last.IsZero() || b.lastWasEmpty && now.Sub(last) >= visitInterval && !b.storeIsEmpty() {
		return now, true
	}
	at, _ = b.when.Next(last)
	return at, !at.IsZero() && !now.Before(at)
}

func (b *Scheduler) resumeSchedule() {
	next, _ := b.nextBackup()
	b.updateStatus(func(s *proto.BackupStatus) { s.LastError, s.NextAt = "", next })
}

func (b *Scheduler) postpone(pause time.Duration, failure string) {
	b.updateStatus(func(s *proto.BackupStatus) { s.LastError, s.NextAt = failure, b.store.Now().Add(pause) })
}

func (b *Scheduler) storeIsEmpty() (empty bool) {
	// Damage is for the backup to report.
	_ = b.store.View(func(v *fold.View) error { empty = v.EventCount() == 0; return nil })
	return empty
}

func (b *Scheduler) backUp(ctx context.Context, older []Stored) error {
	b.removeUnfinished(ctx)
	at, empty := b.store.Now().Truncate(time.Second), b.storeIsEmpty()
	name := storedName(b.store.Instance(), at, len(b.recipients) > 0)
	if err := b.writeChecked(ctx, name); err != nil {
		// Even an upload that failed may have arrived, if only its answer was lost.
		b.rejected = append(b.rejected, name)
		b.removeRejected(ctx)
		return err
	}
	b.lastWasEmpty = empty
	// An attempt that failed within the same second had the same name.
	b.rejected = slices.DeleteFunc(b.rejected, func(rejected string) bool { return rejected == name })
	// Old backups go only now that a newer one has been read back.
	for _, stored := range older[min(b.Keep-1, len(older)):] {
		if err := b.place.Remove(ctx, stored.Name); err != nil {
			b.logger.Warn("cannot remove an old backup", "error", err)
		}
	}
	next, _ := b.when.Next(at)
	b.updateStatus(func(s *proto.BackupStatus) {
		s.LastSuccessAt, s.LastFile, s.LastError, s.NextAt = at, b.place.Path(name), "", next
	})
	b.logger.Info("made a backup", "file", b.place.Path(name))
	return nil
}

// removeRejected goes on for a while after ctx has ended, since the next start would take such a file for sound.
func (b *Scheduler) removeRejected(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), removalTimeout)
	defer cancel()
	b.rejected = slices.DeleteFunc(b.rejected, func(name string) bool { return b.place.Remove(ctx, name) == nil })
}
