package daemon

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

	"github.com/hashicorp/go-hclog"

	"github.com/katacron/katacron/backup"
	"github.com/katacron/katacron/cron/schedule"
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/proto"
)

// Backups says when and where a daemon backs itself up. Without Dir it does not.
type Backups struct {
	Dir, Schedule              string
	Keep                       int
	WithoutKeys, WithoutConfig bool
}

func (b Backups) schedule(timezone string) (*schedule.Schedule, error) {
	return schedule.Parse(b.Schedule, schedule.Options{Timezone: timezone})
}

func (b Backups) validate(timezone string) error {
	if b.Dir == "" {
		return nil
	}
	if _, err := b.schedule(timezone); err != nil {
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
	// The pause after a failure doubles from the sweep interval up to this.
	maxBackupRetry = time.Hour
)

// backups makes the scheduled backups. The directory is their only record, so
// one that was missed while the daemon was down is made when it starts.
type backups struct {
	Backups
	store  *fold.Store
	files  backup.Files
	when   *schedule.Schedule
	sweep  time.Duration
	logger hclog.Logger
	// prefix has the instance in it, so that a daemon on an empty disk does not
	// rotate away the backups that it should have been restored from.
	prefix string

	mu     sync.Mutex
	status proto.BackupStatus
}

func newBackups(cfg *Config, store *fold.Store, files backup.Files) *backups {
	b := &backups{Backups: cfg.Backups, store: store, files: files, sweep: cfg.SweepInterval, logger: cfg.Logger.Named("backup")}
	b.when, _ = b.schedule(cfg.Timezone) // checked at the start
	b.prefix = "kata-" + store.Instance().String() + "-"
	if b.WithoutKeys {
		b.files.Key = ""
	}
	if b.WithoutConfig {
		b.files.Config = ""
	}
	b.status = proto.BackupStatus{Dir: b.Dir, Schedule: b.Schedule, Keep: b.Keep, NextAt: store.Now()}
	// A directory that cannot be read fails the first backup, which says so.
	if made, _ := b.list(); len(made) > 0 {
		b.succeeded(made[len(made)-1])
	}
	return b
}

func (b *backups) describe() proto.BackupStatus {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.status
}

func (b *backups) path(at time.Time) string {
	return filepath.Join(b.Dir, b.prefix+at.Format(backupTime)+backupSuffix)
}

// list returns the times of this daemon's backups, oldest first. It leaves out
// any from a clock that was ahead, which would pass for the newest for good.
func (b *backups) list() (made []time.Time, err error) {
	files, err := os.ReadDir(b.Dir)
	for _, file := range files {
		stamp, ours := strings.CutPrefix(file.Name(), b.prefix)
		if at, err := time.Parse(backupTime+backupSuffix, stamp); ours && err == nil && !at.After(b.store.Now()) {
			made = append(made, at)
		}
	}
	return made, err
}

func (b *backups) succeeded(at time.Time) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.status.LastSuccessAt, b.status.LastFile, b.status.LastError = at, b.path(at), ""
	b.status.NextAt, _ = b.when.Next(at)
}

func (b *backups) postpone(until time.Time, failure string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.status.LastError, b.status.NextAt = failure, until
}

// awaitsRestore reports whether the daemon is empty and the directory has another's
// backups, as after a start on a new disk. Its own would then pass for the newest.
func (b *backups) awaitsRestore() (empty bool) {
	// Damage is for the backup to report.
	_ = b.store.View(func(v *fold.View) error { empty = v.EventCount() == 0; return nil })
	names, _ := fs.Glob(os.DirFS(b.Dir), "kata-*"+backupSuffix)
	return empty && slices.ContainsFunc(names, func(name string) bool { return !strings.HasPrefix(name, b.prefix) })
}

func (b *backups) run(ctx context.Context) {
	for retry := b.sweep; ; {
		next := b.describe().NextAt
		if next.IsZero() {
			return // the schedule has run out
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(min(next.Sub(b.store.Now()), b.sweep)):
		}
		now := b.store.Now()
		if now.Before(next) {
			continue
		}
		if b.awaitsRestore() {
			b.postpone(now.Add(min(b.sweep, time.Second)), "")
			continue
		}
		at := now.Truncate(time.Second)
		switch err := b.write(ctx, at); {
		case ctx.Err() != nil:
			return
		case err != nil:
			b.logger.Error("the scheduled backup failed", "error", err)
			b.postpone(b.store.Now().Add(retry), err.Error())
			retry = min(2*retry, maxBackupRetry)
		default:
			retry = b.sweep
			// Only now that a newer one is on disk.
			if err := b.rotate(); err != nil {
				b.logger.Warn("cannot remove old backups", "error", err)
			}
			b.succeeded(at)
			b.logger.Info("made a backup", "file", b.path(at))
		}
	}
}

func (b *backups) write(ctx context.Context, at time.Time) error {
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
	return backup.WriteFile(b.path(at), func(w io.Writer) error {
		_, err := backup.Export(ctx, b.store, w, backup.ExportOptions{Files: b.files})
		return err
	})
}

func (b *backups) rotate() error {
	made, err := b.list()
	for _, at := range made[:max(len(made)-b.Keep, 0)] {
		err = errors.Join(err, os.Remove(b.path(at)))
	}
	return err
}
