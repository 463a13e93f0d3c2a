package cli

import (
	"context"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/katacron/katacron/backup"
	"github.com/katacron/katacron/backup/place"
	"github.com/katacron/katacron/proto"
)

const staleBackup = 7 * 24 * time.Hour

func (d *doctor) checkBackup(status *proto.DaemonStatus) {
	b := status.Backup
	switch {
	case b == nil:
		d.add("backup", verdictWarn, "start it with --backup-dir, unless you run `kata export` yourself",
			"the daemon makes no backups")
	case b.LastError != "":
		d.add("backup", verdictFail, backupPlaceFix(b), "the latest backup failed: %s", b.LastError)
	case b.LastSuccessAt.IsZero():
		d.add("backup", verdictWarn, "`kata export` makes one now",
			"there is no backup yet; the schedule is %s", b.Schedule)
	default:
		if d.canReach(b) {
			d.checkBackupPlace(status)
		}
		if status.Now.Sub(b.LastSuccessAt) > staleBackup {
			d.add("backup", verdictWarn, "`kata export` makes one now",
				"the last backup is over a week old, from %s", text(b.LastSuccessAt))
		}
		d.addIfAbsent("backup", verdictOK, "the last backup is from %s", text(b.LastSuccessAt))
	}
}

func backupPlaceFix(b *proto.BackupStatus) string {
	if place.IsS3(b.Dir) {
		return "check the bucket, --s3-endpoint, and the AWS variables or profile that the daemon has"
	}
	return "check the room and the permissions in the backup directory"
}

// checkBackupPlace records what is wrong with the place now, which the daemon may not have met yet.
func (d *doctor) checkBackupPlace(status *proto.DaemonStatus) {
	b := status.Backup
	listed, err := d.listBackupPlace(b)
	if err == nil {
		// Another may have taken the last one's place in the moments since the daemon answered.
		isLast := func(stored backup.Stored) bool {
			return !stored.MadeAt.Before(b.LastSuccessAt) && stored.MadeAt.Before(status.Now.Add(time.Minute))
		}
		if !slices.ContainsFunc(backup.OfInstance(listed, status.InstanceUID), isLast) {
			d.add("backup", verdictWarn, "unless you moved it yourself, restart the daemon, which then makes another",
				"the last backup, %s, is no longer there", b.LastFile)
		}
		return
	}
	// The credentials here need not be the daemon's.
	switch proto.AsError(err).Code {
	case proto.CodeAuthRequired:
		d.add("backup", verdictSkipped, "", "the daemon's last backup is from %s, but looking at %s needs credentials",
			text(b.LastSuccessAt), b.Dir)
	case proto.CodeForbidden:
		d.add("backup", verdictWarn, "if the daemon has the same credentials, its next backup will fail", "%v", err)
	default:
		d.add("backup", verdictFail, backupPlaceFix(b), "the place for backups does not work: %v", err)
	}
}

func (d *doctor) listBackupPlace(b *proto.BackupStatus) ([]backup.Stored, error) {
	where, err := place.New(b.Dir, place.Options{Endpoint: b.S3Endpoint})
	if err != nil {
		return nil, err
	}
	if !place.IsS3(b.Dir) {
		if err := unix.Access(b.Dir, unix.W_OK); err != nil {
			return nil, fmt.Errorf("cannot write in %s: %w", b.Dir, err)
		}
	}
	ctx, cancel := context.WithTimeout(d.ctx, doctorTimeout)
	defer cancel()
	listed, err := backup.List(ctx, where)
	if ctx.Err() != nil {
		return nil, fmt.Errorf("%s did not answer within %s", where, doctorTimeout)
	}
	return listed, err
}
