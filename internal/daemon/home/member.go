package home

import (
	"context"
	"encoding/hex"
	"errors"
	"os"
	"sync/atomic"

	"github.com/katacron/katacron/eventlog"
	"github.com/katacron/katacron/federation"
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/durable"
	"github.com/katacron/katacron/proto"
)

// This file holds what a home does for a member of a cluster.

const (
	// MemberFile makes a home a member's, unless it is missing or empty.
	MemberFile = "cluster.json"
	// RaftDir holds a member's log and votes. It counts for nothing without MemberFile.
	RaftDir = "raft"
)

// IsMember reports whether the home is that of a member of a cluster.
func (h Dir) IsMember() bool {
	info, err := os.Stat(h.Path(MemberFile))
	return err == nil && info.Size() > 0
}

// stageNoMember has a swap end the home's membership. A swap can replace a file, but not remove one.
func (h Dir) stageNoMember(staging Dir) error {
	if !h.IsMember() {
		return nil
	}
	return durable.WriteFile(staging.Path(MemberFile), nil)
}

// ErrUnfitMember refuses a home whose files cannot be trusted to be those that its cluster knows.
func (h Dir) ErrUnfitMember(why string) error {
	return proto.Errorf(proto.CodeConflict, "%s can no longer be a member of its cluster: %s", h, why).
		WithHint("if the other members are at work, start this daemon with an empty home and join them again; " +
			"if they are lost for good, run `kata cluster recover` here")
}

// AdoptKey gives a home that joins a cluster the federation key of that hub.
func (h Dir) AdoptKey(secret federation.Secret) error {
	return durable.WriteFile(h.Path(KeyFile), []byte(hex.EncodeToString(secret[:])+"\n"))
}

// ForgetMark has the next start take the database as it finds it.
func (h Dir) ForgetMark() error { return durable.WriteFile(h.Path(markFile), nil) }

// Database is the open database of a locked home. A member's can be replaced with a copy of its leader's.
type Database struct {
	Home Dir
	// Mark is nil until the daemon has compared it with the database.
	Mark *Mark

	logOptions  eventlog.Options
	foldOptions fold.Options
	open        atomic.Pointer[openFile]
}

type openFile struct {
	log   *eventlog.Log
	store *fold.Store
}

// OpenDatabase opens the database of a home that is locked, and upgrades it if it is an earlier version's.
func (h Dir) OpenDatabase(ctx context.Context, logOpts eventlog.Options, foldOpts fold.Options) (*Database, error) {
	d := &Database{Home: h, logOptions: logOpts, foldOptions: foldOpts}
	return d, d.reopen(ctx)
}

func (d *Database) reopen(ctx context.Context) error {
	log, err := d.Home.OpenLog(d.logOptions)
	if err != nil {
		return err
	}
	store, err := OpenStore(ctx, log, d.foldOptions)
	if err != nil {
		return errors.Join(err, log.Close())
	}
	d.open.Store(&openFile{log, store})
	return nil
}

// Log returns the present log.
func (d *Database) Log() *eventlog.Log { return d.open.Load().log }

// Store returns the present store. Once the log has a Writer, its own commands are refused.
func (d *Database) Store() *fold.Store { return d.open.Load().store }

// StoreFor returns another store on the present log. To that one, the daemon has only just started.
func (d *Database) StoreFor(ctx context.Context, w *eventlog.Writer, features proto.Features) (*fold.Store, error) {
	opts := d.foldOptions
	opts.Writer, opts.Features = w, features
	return fold.Open(ctx, d.Log(), opts)
}

// Install moves a copy of another member's database into the place of this one. It first checks the copy, and folds
// it again if it is another version's.
func (d *Database) Install(ctx context.Context, path string) error {
	log, err := eventlog.Open(path, eventlog.Options{Scratch: true, Logger: d.logOptions.Logger})
	if err != nil {
		return err
	}
	store, err := OpenStore(ctx, log, d.foldOptions)
	if err == nil {
		err = storeStarts(ctx, store, d.Mark.mark.Starts) // or the next start would take it for an old copy
	}
	if err := errors.Join(err, log.Close()); err != nil {
		return err
	}
	if err := os.Rename(path, d.Home.Path(DatabaseFile)); err != nil {
		return err
	}
	old := d.Log()
	if err := d.reopen(ctx); err != nil {
		return errors.Join(err, old.Close()) // nothing more may be written to a file that has lost its name
	}
	return errors.Join(durable.SyncDir(string(d.Home)), old.Close())
}

// Close closes the database and the mark.
func (d *Database) Close() error {
	if d.Mark != nil {
		d.Mark.Close()
	}
	return d.Log().Close()
}
