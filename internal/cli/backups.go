package cli

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/katacron/katacron/backup"
	"github.com/katacron/katacron/backup/place"
	"github.com/katacron/katacron/proto"
)

// checkOutcome is what --check found of one backup.
type checkOutcome string

const (
	checkOK      checkOutcome = "ok"
	checkDamaged checkOutcome = "damaged"
	// checkUnread says nothing against the file, for which the key or the network may have been lacking.
	checkUnread checkOutcome = "unread"
)

type listedBackup struct {
	backup.Stored
	Path    string       `json:"path"`
	Future  bool         `json:"dated_in_future,omitzero"`
	Check   checkOutcome `json:"check,omitzero"`
	Events  *int64       `json:"events,omitzero"`
	Problem string       `json:"problem,omitzero"`
}

func (a *app) backupsCommand() *cobra.Command {
	var in backupInput
	var check bool
	run := func(args []string) error {
		if len(args) > 0 && args[0] == "" {
			return usage("the argument is empty; leave it out to list the daemon's own backups")
		} else if len(args) > 0 {
			in.location = args[0]
		}
		return a.listBackups(in, check || len(in.identityFiles) > 0)
	}
	cmd := a.command("backups [DIRECTORY | s3://BUCKET/PREFIX]", "List the scheduled backups", 0, 1, run)
	cmd.Long = "List the scheduled backups in a directory or under a prefix, newest first. " +
		"The default is the --backup-dir\nof the running daemon, or else of the home's config.toml."
	in.addAccessFlags(cmd.Flags())
	cmd.Flags().BoolVar(&check, "check", false,
		"read each one to its end, and exit 1 unless all are sound; --identity implies it")
	return cmd
}

func (a *app) listBackups(in backupInput, check bool) error {
	identities, err := a.identities(in)
	if err != nil {
		return err
	}
	instance, err := optionalUID("--instance", in.instance)
	if err != nil {
		return err
	}
	where, err := a.placeToList(in)
	if err != nil {
		return err
	}
	all, err := backup.List(a.ctx, where)
	if errors.Is(err, fs.ErrNotExist) {
		return proto.Errorf(proto.CodeNotFound, "there is no directory %s", where)
	} else if err != nil {
		return err
	}
	if !instance.IsZero() {
		all = backup.OfInstance(all, instance)
	}
	listed := make([]listedBackup, len(all))
	for i, stored := range all {
		listed[i] = listedBackup{Stored: stored, Path: where.Path(stored.Name), Future: stored.MadeAt.After(time.Now())}
	}
	if check {
		if err := a.checkBackups(where, listed, identities); err != nil {
			return err
		}
	}
	err = a.show(struct {
		Dir     string         `json:"dir"`
		Backups []listedBackup `json:"backups"`
	}{where.String(), listed}, func(p page) { drawBackupList(p, where, listed) })
	if err == nil && slices.ContainsFunc(listed, func(b listedBackup) bool { return b.Problem != "" }) {
		return quietExit(1)
	}
	return err
}

func (a *app) placeToList(in backupInput) (place.Place, error) {
	if info, err := os.Stat(in.location); err == nil && !info.IsDir() {
		return nil, invalid("%s is a file, and not a directory of backups; `kata verify --input` checks one",
			in.location)
	}
	if in.location != "" {
		opts, err := a.placeOptions(in.location, in.endpoint)
		if err != nil {
			return nil, err
		}
		return place.New(in.location, opts)
	}
	schedule, err := a.ownBackupSchedule()
	if err != nil {
		return nil, err
	}
	if schedule.Dir == "" {
		return nil, proto.Errorf(proto.CodeNotFound, "no --backup-dir is set here").
			WithHint("name a directory or a prefix, as in `kata backups s3://bucket/prefix`")
	}
	schedule.S3Endpoint = cmp.Or(in.endpoint, schedule.S3Endpoint)
	where, err := schedule.Place()
	if err != nil {
		return nil, backup.AboutFlag("--backup-dir", err)
	}
	return where, nil
}

// ownBackupSchedule asks the running daemon where its backups go, or else reads that in the home's config.
func (a *app) ownBackupSchedule() (schedule backup.Schedule, err error) {
	h, err := homeDir()
	if err != nil {
		return schedule, err
	}
	if _, running := h.Running(); !running && a.remote() == "" {
		if schedule.Dir, err = a.homeSetting("backup-dir"); err == nil {
			schedule.S3Endpoint, err = a.homeSetting("s3-endpoint")
		}
		return schedule, err
	}
	c, err := a.connect()
	if err != nil {
		return schedule, err
	}
	status, err := c.Status(a.ctx)
	switch {
	case err != nil || status.Backup == nil:
		return schedule, err
	case status.Backup.Dir == "":
		return schedule, proto.Errorf(proto.CodeForbidden, "only an admin of the daemon is told where its backups are")
	case !a.canReach(status.Backup):
		return schedule, invalid("the backups are in %s on the daemon's machine", status.Backup.Dir).
			WithHint("run `kata backups` there, or name the directory as this machine sees it")
	default:
		return backup.Schedule{Dir: status.Backup.Dir, S3Endpoint: status.Backup.S3Endpoint}, nil
	}
}

// canReach reports whether the place of a daemon's backups has the same meaning on this machine.
func (a *app) canReach(status *proto.BackupStatus) bool {
	return place.IsS3(status.Dir) || status.Dir != "" && a.remote() == ""
}

func (a *app) checkBackups(where place.Place, listed []listedBackup, identities []backup.Identity) error {
	defer clearBar(a.bar("Checking", -1))
	for i := range listed {
		b := &listed[i]
		switch checked, err := backup.Check(a.ctx, where, b.Name, identities); {
		case a.ctx.Err() != nil:
			return a.ctx.Err()
		case err != nil:
			b.Check, b.Problem = checkUnread, err.Error()
			if hint := proto.AsError(err).Hint; hint != "" {
				b.Problem += "; " + hint
			}
		case checked.Damage != "":
			b.Check, b.Problem = checkDamaged, checked.Damage
		default:
			b.Check, b.Events = checkOK, &checked.Events
		}
	}
	return nil
}

func drawBackupList(p page, where place.Place, listed []listedBackup) {
	if len(listed) > 0 {
		p.line("In %s:", where)
	}
	table(p, listed, "There is no scheduled backup in "+where.String()+".", "MADE SIZE CHECK NAME",
		func(b listedBackup) []any { return []any{b.MadeAt, fileSize(b.Bytes), b.Check, b.Name} })
	if slices.ContainsFunc(listed, func(b listedBackup) bool { return b.Future }) {
		p.line("Some are dated in the future, so this machine's clock is wrong or their daemon's was.")
	}
	for _, b := range listed {
		if b.Problem != "" {
			p.line("%s: %s.", b.Name, b.Problem)
		}
	}
}
