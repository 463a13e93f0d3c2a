package backup

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/hashicorp/go-hclog"

	"github.com/katacron/katacron/cron/schedule"
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/agenda"
	"github.com/katacron/katacron/proto"
)

// Schedule says when and where a daemon backs itself up. Without Dir it does not.
type Schedule struct {
	Dir, Cron                  string
	Keep                       int
	WithoutKeys, WithoutConfig bool
}

func (b Schedule) parse(timezone string) (*schedule.Schedule, error) {
	return schedule.Parse(b.Cron, schedule.Options{Timezone: timezone})
}

// Validate checks the schedule, which is read in the given zone.
func (b Schedule) Validate(timezone string) error {
	if b.Dir == "" {
		return nil
	}
	if _, err := b.parse(timezone); err != nil {
		return proto.Errorf(proto.CodeValidation, "--backup-schedule: %v", err)
	}
	if b.Keep < 1 {
		return proto.Errorf(proto.CodeValidation, "--backup-keep: must be 1 or more, not %d", b.Keep)
	}
	return nil
}

const (
	backupTime   = "20060102T150405Z"
	backupSuffix = ".jsonl.zst"
	// The pause after a failure doubles up to this.
	maxBackupRetry = time.Hour
)

// Scheduler makes the scheduled backups. The directory is their only record, so
// one that was missed while the daemon was down is made when it starts.
type Scheduler struct {
	Schedule
	store  *fold.Store
	files  func() Files
	when   *schedule.Schedule
	retry  *backoff.ExponentialBackOff
	logger hclog.Logger
	// prefix has the instance in it, so that a daemon on an empty disk does not
	// rotate away the backups that it should have been restored from.
	prefix string

	mu     sync.Mutex
	status proto.BackupStatus
}

// SchedulerOptions is what a Scheduler backs up, and how.
type SchedulerOptions struct {
	Schedule Schedule
	Timezone string
	// Files is called for each backup, since the settings can be reloaded.
	Files func() Files
	// FirstRetry is the pause after a first failure.
	FirstRetry time.Duration
	Logger     hclog.Logger
}

// NewScheduler returns a scheduler for a schedule that has been validated.
func NewScheduler(store *fold.Store, opts SchedulerOptions) *Scheduler {
	b := &Scheduler{Schedule: opts.Schedule, store: store, files: opts.Files, logger: opts.Logger}
	b.retry = &backoff.ExponentialBackOff{InitialInterval: opts.FirstRetry, MaxInterval: maxBackupRetry, Multiplier: 2}
	b.when, _ = b.parse(opts.Timezone)
	b.prefix = "kata-" + store.Instance().String() + "-"
	b.status = proto.BackupStatus{Dir: b.Dir, Schedule: b.Cron, Keep: b.Keep, NextAt: store.Now()}
	// A directory that cannot be read fails the first backup, which says so.
	if made, _ := b.list(); len(made) > 0 {
		b.succeeded(made[len(made)-1])
	}
	return b
}

// Status says how the backups stand.
func (b *Scheduler) Status() proto.BackupStatus {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.status
}

func (b *Scheduler) path(at time.Time) string {
	return filepath.Join(b.Dir, b.prefix+at.Format(backupTime)+backupSuffix)
}

// list returns the times of this daemon's backups, oldest first. It leaves out
// any from a clock that was ahead, which would pass for the newest for good.
func (b *Scheduler) list() (made []time.Time, err error) {
	files, err := os.ReadDir(b.Dir)
	for _, file := range files {
		stamp, ours := strings.CutPrefix(file.Name(), b.prefix)
		if at, err := time.Parse(backupTime+backupSuffix, stamp); ours && err == nil && !at.After(b.store.Now()) {
			made = append(made, at)
		}
	}
	return made, err
}

func (b *Scheduler) succeeded(at time.Time) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.status.LastSuccessAt, b.status.LastFile, b.status.LastError = at, b.path(at), ""
	b.status.NextAt, _ = b.when.Next(at)
}

func (b *Scheduler) postpone(until time.Time, failure string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.status.LastError, b.status.NextAt = failure, until
}

// awaitsRestore reports whether the daemon is empty and the directory has another's
// backups, as after a start on a new disk. Its own would then pass for the newest.
func (b *Scheduler) awaitsRestore() (empty bool) {
	// Damage is for the backup to report.
	_ = b.store.View(func(v *fold.View) error { empty = v.EventCount() == 0; return nil })
	names, _ := fs.Glob(os.DirFS(b.Dir), "kata-*"+backupSuffix)
	return empty && slices.ContainsFunc(names, func(name string) bool { return !strings.HasPrefix(name, b.prefix) })
}

// Chore returns the agenda's chore that makes each backup when it is due.
func (b *Scheduler) Chore() agenda.Chore {
	return agenda.Chore{Name: "backup", Run: func(ctx context.Context) (time.Duration, error) {
		var err error
		if next := b.Status().NextAt; !next.IsZero() && !b.store.Now().Before(next) {
			err = b.backUp(ctx)
		}
		next := b.Status().NextAt
		if next.IsZero() {
			return agenda.Never, err // the schedule has run out
		}
		return next.Sub(b.store.Now()), err
	}}
}

func (b *Scheduler) backUp(ctx context.Context) error {
	if b.awaitsRestore() {
		b.postpone(b.store.Now().Add(min(b.retry.InitialInterval, time.Second)), "")
		return nil
	}
	at := b.store.Now().Truncate(time.Second)
	if err := b.write(ctx, at); err != nil {
		b.postpone(b.store.Now().Add(b.retry.NextBackOff()), err.Error())
		return err
	}
	b.retry.Reset()
	// Old backups go only now that a newer one is on disk.
	if err := b.rotate(); err != nil {
		b.logger.Warn("cannot remove old backups", "error", err)
	}
	b.succeeded(at)
	b.logger.Info("made a backup", "file", b.path(at))
	return nil
}

func (b *Scheduler) write(ctx context.Context, at time.Time) error {
	if err := os.MkdirAll(b.Dir, 0o700); err != nil {
		return err
	}
	// What a crash left half written may be what fills the disk.
	unfinished, err := fs.Glob(os.DirFS(b.Dir), "."+b.prefix+"*")
	for _, name := range unfinished {
		err = errors.Join(err, os.Remove(filepath.Join(b.Dir, name)))
	}
	if err != nil {
		return err
	}
	files := b.files()
	if b.WithoutKeys {
		files.Key = ""
	}
	if b.WithoutConfig {
		files.Config = ""
	}
	return WriteFile(b.path(at), func(w io.Writer) error {
		_, err := Export(ctx, b.store, w, ExportOptions{Files: files})
		return err
	})
}

func (b *Scheduler) rotate() error {
	made, err := b.list()
	for _, at := range made[:max(len(made)-b.Keep, 0)] {
		err = errors.Join(err, os.Remove(b.path(at)))
	}
	return err
}
