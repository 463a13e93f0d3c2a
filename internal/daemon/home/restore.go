package home

import (
	"context"
	"errors"
	"io"
	"os"
	"slices"
	"time"

	"github.com/katacron/katacron/backup"
	"github.com/katacron/katacron/backup/place"
	"github.com/katacron/katacron/eventlog"
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/durable"
	"github.com/katacron/katacron/proto"
)

// RestoreOptions says how a backup comes into a home.
type RestoreOptions struct {
	// Force replaces the data that is there, and Merge adds to it.
	Force, Merge bool
	// NewInstance restores only the projects: no identity, token, spoke, key or setting.
	NewInstance bool
	// Until, if set, makes the new instance a copy of the daemon as it was at that instant.
	Until time.Time
	// From is where the backup lies, if anywhere. A list of later revocations may lie beside it.
	From place.Place
	backup.ImportOptions
}

// Restore brings a backup into the home of a stopped daemon, whole or not at all.
func (h Dir) Restore(ctx context.Context, r io.Reader, opts RestoreOptions) (result Restored, err error) {
	if !h.Has(".") {
		defer os.Remove(string(h)) // it is empty only after a failure
	}
	err = h.Locked(func() error {
		occupied, err := h.hasData()
		switch {
		case err != nil:
			return err
		case opts.Merge && !h.Has(DatabaseFile):
			return proto.Errorf(proto.CodeNotFound, "%s holds no database to merge into", h).
				WithHint("import without --merge, or set KATA_HOME to the daemon's home")
		case opts.Merge && h.IsMember():
			return proto.Errorf(proto.CodeConflict, "%s is a member of a cluster, and cannot be changed by itself", h).
				WithHint("remove the other members, start this one once without --cluster-listen, " +
					"merge, and then invite the others again")
		case h.IsMember() && !opts.Force:
			return proto.Errorf(proto.CodeConflict, "%s is a member of a cluster", h).
				WithHint("a member that was lost needs no backup, and joins again from an empty home; " +
					"to restore the whole hub, stop every member and import into one with --force")
		case occupied && !opts.Force && !opts.Merge:
			return proto.Errorf(proto.CodeConflict, "%s already holds data", h).
				WithHint("import with --force to replace it, which keeps the replaced database, " +
					"or with --merge to add the backup's projects")
		}
		return h.swap(func(staging Dir) error {
			job := restore{RestoreOptions: opts, home: h, staging: staging, result: &result}
			if err := job.stage(ctx, r); err != nil || !occupied || opts.Merge {
				return err
			}
			result.Removed = h.projectsNotIn(result.Projects)
			result.Replaced, err = h.keepOld(staging, DatabaseFile)
			return err
		})
	})
	return result, err
}

// hasData reports whether the home's database holds anything. One that cannot be read counts as holding data
// and is not an error, because a restore must be able to replace a damaged database.
func (h Dir) hasData() (occupied bool, err error) {
	if !h.Has(DatabaseFile) {
		return false, nil
	}
	log, err := h.OpenLog(eventlog.Options{ReadOnly: true})
	if _, inUse := errors.AsType[*proto.Error](err); inUse {
		return true, err
	}
	if err == nil {
		err = log.View(func(tx *eventlog.Tx) error {
			occupied = tx.Len() > 0 || tx.Head().Seq > 0
			return nil
		})
		err = errors.Join(err, log.Close())
	}
	return occupied || err != nil, nil
}

// projectsNotIn names the home's projects that are not in kept, as far as the database can be read.
func (h Dir) projectsNotIn(kept []proto.ProjectDigest) (names []string) {
	log, err := h.OpenLog(eventlog.Options{ReadOnly: true})
	if err != nil {
		return nil
	}
	defer log.Close()
	_ = withStore(context.Background(), log, func(store *fold.Store) error {
		return store.View(func(v *fold.View) error {
			for project := range v.Projects() {
				if !slices.ContainsFunc(kept, func(d proto.ProjectDigest) bool { return d.UID == project.UID }) {
					names = append(names, project.Name)
				}
			}
			return nil
		})
	})
	return names
}

type restore struct {
	RestoreOptions
	home, staging Dir
	result        *Restored
	files         backup.Files
}

func (r *restore) stage(ctx context.Context, in io.Reader) error {
	if !r.Merge && !r.NewInstance {
		return r.staging.withNewLog(func(log *eventlog.Log) error {
			return r.read(ctx, in, log, func(store *fold.Store) error { return r.finish(ctx, store) })
		})
	}
	// The backup is checked as a whole first, in a database of its own.
	scratch := Dir(r.staging.Path("aside"))
	err := os.Mkdir(string(scratch), 0o700)
	if err == nil {
		err = scratch.withNewLog(func(log *eventlog.Log) error {
			return r.read(ctx, in, log, func(from *fold.Store) error { return r.copyProjects(ctx, from) })
		})
	}
	return errors.Join(err, os.RemoveAll(string(scratch)))
}

func (r *restore) read(ctx context.Context, in io.Reader, log *eventlog.Log, then func(*fold.Store) error) error {
	imported, err := backup.Import(ctx, in, log, r.ImportOptions)
	if err != nil {
		return err
	}
	r.result.Imported, r.files = imported, imported.Files
	return withStore(ctx, log, then)
}

// copyProjects stages a database with the projects of from: an empty one or, for a merge, a copy of the home's.
func (r *restore) copyProjects(ctx context.Context, from *fold.Store) error {
	r.files = backup.Files{}
	if r.Merge {
		log, err := r.home.OpenLog(eventlog.Options{ReadOnly: true})
		if err != nil {
			return err
		}
		if err := errors.Join(log.CopyTo(ctx, r.staging.Path(DatabaseFile)), log.Close()); err != nil {
			return err
		}
	} else if r.home.Has(KeyFile) {
		r.files.Key = newKey() // the home's current key may be that of the daemon that was backed up
	}
	return r.staging.withNewLog(func(log *eventlog.Log) error {
		return withStore(ctx, log, func(to *fold.Store) error {
			r.result.Foreign = r.NewInstance || from.Instance() != to.Instance()
			err := backup.Transplant(ctx, from, to, backup.TransplantOptions{Foreign: r.NewInstance, Until: r.Until})
			if err == nil && !r.Until.IsZero() {
				err = to.View(r.result.describeCopy)
			}
			if err != nil {
				return err
			}
			return r.finish(ctx, to)
		})
	})
}

func (r *restore) finish(ctx context.Context, store *fold.Store) error {
	key, err := r.stageKey()
	if err == nil {
		err = r.stageConfig()
	}
	if err == nil && !r.Merge {
		r.result.LeftCluster = r.home.IsMember()
		// The old mark is that of another database.
		err = errors.Join(durable.WriteFile(r.staging.Path(markFile), nil), r.home.stageNoMember(r.staging))
	}
	if err != nil {
		return err
	}
	revoked := r.laterRevocations(ctx)
	return store.Update(ctx, func(tx *fold.Tx) error { return r.result.finish(tx, key, r.Merge, revoked) })
}

// laterRevocations returns all that the home's database, and the lists in the home and beside the backup, know to be
// revoked. What cannot be read does not stop the restore, which may be needed because of just that damage.
func (r *restore) laterRevocations(ctx context.Context) (revoked []proto.UID) {
	if r.result.Foreign {
		return nil
	}
	for _, list := range []place.Place{r.home.Place(), r.From} {
		if list == nil {
			continue
		}
		listed, err := backup.ReadRevocations(ctx, list, r.result.SourceUID)
		revoked = append(revoked, listed...)
		if err != nil {
			r.result.RevocationsUnread = err.Error()
		}
	}
	if !r.home.Has(DatabaseFile) {
		return revoked
	}
	if log, err := r.home.OpenLog(eventlog.Options{ReadOnly: true}); err == nil {
		defer log.Close()
		inDatabase, _ := fold.RevokedIn(log)
		revoked = append(revoked, inDatabase...)
	} else if proto.AsError(err).Code == proto.CodeStorageFull {
		r.result.RevocationsUnread = err.Error() // the file is sound, but no address space is left for it
	}
	return revoked
}

// stageKey returns the key that the home will have, or "".
func (r *restore) stageKey() (string, error) {
	old, err := r.home.Key()
	if err != nil || r.files.Key == "" {
		return old, err
	}
	if _, ok := parseKey(r.files.Key); !ok {
		return "", proto.Errorf(proto.CodeValidation, "line 2: the key record does not hold 64 hexadecimal digits")
	}
	r.result.KeyRestored = !r.NewInstance
	if old != "" && old != r.files.Key {
		if r.result.ReplacedKey, err = r.home.keepOld(r.staging, KeyFile); err != nil {
			return "", err
		}
	}
	return r.files.Key, durable.WriteFile(r.staging.Path(KeyFile), []byte(r.files.Key+"\n"))
}

// stageConfig stages the backup's settings. If the home has a different config, that was written for this machine,
// so it stays and the backup's goes beside it.
func (r *restore) stageConfig() error {
	if r.files.Config == "" {
		return nil
	}
	name := ConfigFile
	old, _ := os.ReadFile(r.home.Path(name))
	if r.home.Has(name) && string(old) != r.files.Config {
		name += ".from-backup"
	}
	r.result.Config = r.home.Path(name)
	return durable.WriteFile(r.staging.Path(name), []byte(r.files.Config))
}
