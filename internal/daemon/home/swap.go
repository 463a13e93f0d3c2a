package home

import (
	"errors"
	"io/fs"
	"os"
	"syscall"
	"time"

	"github.com/katacron/katacron/internal/durable"
	"github.com/katacron/katacron/proto"
)

// A home's files are replaced together or not at all. The new ones are made in
// stagingDir, and renaming that to pendingDir commits them. Whoever next locks
// the home throws away the first, and moves what is in the second into place.
const (
	stagingDir = "staging"
	pendingDir = "pending"
)

func (h Dir) errInUse() error {
	return proto.Errorf(proto.CodeConflict, "%s is in use by another process", h).
		WithHint("stop the daemon that runs there, or set KATA_HOME to another directory")
}

// Locked runs fn as the home's only user. The lock is on the directory, since the database may be replaced.
func (h Dir) Locked(fn func() error) error {
	if err := os.MkdirAll(string(h), 0o700); err != nil {
		return err
	}
	dir, err := os.Open(string(h))
	if err != nil {
		return err
	}
	defer dir.Close()
	if err := syscall.Flock(int(dir.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); errors.Is(err, syscall.EWOULDBLOCK) {
		return h.errInUse()
	} else if err != nil {
		return err
	}
	// A child that is being started shares the descriptor for a moment, and would keep the lock.
	defer syscall.Flock(int(dir.Fd()), syscall.LOCK_UN) //nolint:errcheck // closing ends it too
	// Whoever holds the lock knows that a runtime file is a dead daemon's.
	if err := errors.Join(h.Withdraw(), os.RemoveAll(h.Path(stagingDir)), h.finishSwap()); err != nil {
		return err
	}
	return fn()
}

// FinishInterruptedSwap finishes a replacement of the home's files that a crash interrupted.
func (h Dir) FinishInterruptedSwap() error {
	if !h.Has(pendingDir) {
		return nil
	}
	return h.Locked(func() error { return nil })
}

func (h Dir) finishSwap() error {
	pending := Dir(h.Path(pendingDir))
	files, err := os.ReadDir(string(pending))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, file := range files {
		if err == nil {
			err = os.Rename(pending.Path(file.Name()), h.Path(file.Name()))
		}
	}
	if err == nil {
		err = durable.SyncDir(string(h))
	}
	if err != nil {
		return err
	}
	return os.RemoveAll(string(pending))
}

// swap puts the files that stage makes in the place of the home's own. The home must be locked.
func (h Dir) swap(stage func(staging Dir) error) error {
	if _, err := os.Readlink(h.Path(DatabaseFile)); err == nil {
		return proto.Errorf(proto.CodeConflict, "%s is a symbolic link, which replacing it would cut", h.Path(DatabaseFile)).
			WithHint("move the database into the home; to keep it on another disk, link the whole home")
	}
	staging := Dir(h.Path(stagingDir))
	err := os.Mkdir(string(staging), 0o700)
	for _, step := range []func() error{
		func() error { return stage(staging) },
		func() error { return h.handOver(staging) },
		func() error { return durable.SyncDir(string(staging)) },
		func() error { return os.Rename(string(staging), h.Path(pendingDir)) },
		func() error { return durable.SyncDir(string(h)) },
	} {
		if err == nil {
			err = step()
		}
	}
	if err != nil {
		return errors.Join(err, os.RemoveAll(string(staging)))
	}
	return h.finishSwap()
}

// handOver gives what root has staged to the home's owner, whose daemon must open it.
func (h Dir) handOver(staging Dir) error {
	info, err := os.Stat(string(h))
	if err != nil || os.Geteuid() != 0 {
		return err
	}
	owner := info.Sys().(*syscall.Stat_t)
	files, err := os.ReadDir(string(staging))
	for _, file := range files {
		err = errors.Join(err, os.Lchown(staging.Path(file.Name()), int(owner.Uid), int(owner.Gid)))
	}
	return errors.Join(err, os.Lchown(string(staging), int(owner.Uid), int(owner.Gid)))
}

// keep has a swap leave one of the home's present files under another name, and returns its path.
func (h Dir) keep(staging Dir, name string) (string, error) {
	kept := name + ".replaced-" + time.Now().UTC().Format("20060102T150405.000Z")
	return h.Path(kept), os.Link(h.Path(name), staging.Path(kept))
}
