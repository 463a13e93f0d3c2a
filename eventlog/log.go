// Package eventlog is a daemon's one file: an append-only log of opaque events,
// keyed by ULID and numbered as they arrive, and tables that commit with it.
//
// It owns durability and ordering. It knows no event type and reads no clock.
package eventlog

import (
	"context"
	"errors"
	"fmt"
	"math/bits"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"time"

	bolt "go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
)

const (
	formatVersion = 1
	formatKey     = "format"
	// Address space, not memory: 32 GiB, or 256 MiB where addresses have 32 bits.
	// A file that outgrows its map must wait for every reader to remap it.
	mapSize = 1 << (28 + 7*(bits.UintSize/64))
	// bbolt's default would make the file of an empty log 16 MiB.
	growthStep  = 4 << 20
	lockTimeout = 500 * time.Millisecond
)

var (
	// ErrLocked means that another process has the file open.
	ErrLocked = errors.New("the database is in use by another process")
	// ErrDamaged means that the file does not hold what was written to it.
	ErrDamaged = errors.New("the database is damaged")
	// ErrClosed means that the log was closed before a write was taken.
	ErrClosed = errors.New("the log is closed")
)

// Options says how to open a log.
type Options struct {
	// ReadOnly opens an existing file without changing it.
	ReadOnly bool
	// Scratch leaves out fsync until Close, for a file that nobody relies on before then.
	Scratch bool
}

// Log is an open file. It is safe for concurrent use.
type Log struct {
	db *bolt.DB

	mu      sync.Mutex
	waiting []*write
	closed  bool
	wake    chan struct{} // holds a token while waiting or closed needs a look
	stopped chan struct{}
}

// Open opens the log at path, creating it unless opts says ReadOnly.
func Open(path string, opts Options) (*Log, error) {
	var db *bolt.DB
	err := guard(func() (err error) {
		db, err = bolt.Open(path, 0o600, &bolt.Options{
			Timeout:         lockTimeout,
			ReadOnly:        opts.ReadOnly,
			NoSync:          opts.Scratch,
			NoGrowSync:      opts.Scratch,
			InitialMmapSize: mapSize,
			FreelistType:    bolt.FreelistMapType,
			NoStatistics:    true,
		})
		return err
	})
	switch {
	case errors.Is(err, bolterrors.ErrTimeout):
		return nil, fmt.Errorf("%s: %w", path, ErrLocked)
	case errors.Is(err, bolterrors.ErrInvalid), errors.Is(err, bolterrors.ErrChecksum), errors.Is(err, bolterrors.ErrVersionMismatch):
		return nil, fmt.Errorf("%s: %w: %w", path, ErrDamaged, err)
	case err != nil:
		return nil, fmt.Errorf("open %s: %w", path, err)
	}
	db.AllocSize = growthStep
	l := &Log{db: db, wake: make(chan struct{}, 1), stopped: make(chan struct{})}
	go l.writeAll()
	if err := l.checkFormat(opts); err != nil {
		return nil, errors.Join(fmt.Errorf("%s: %w", path, err), l.Close())
	}
	return l, nil
}

func (l *Log) checkFormat(opts Options) error {
	var format string
	var foreign bool
	if err := l.View(func(tx *Tx) error {
		format = string(tx.Get(metaTable, []byte(formatKey)))
		first, _ := tx.tx.Cursor().First()
		foreign = first != nil
		return nil
	}); err != nil {
		return err
	}
	switch {
	case format == strconv.Itoa(formatVersion):
		return nil
	case format != "":
		return fmt.Errorf("the database has format version %s and this kata reads version %d; upgrade kata", format, formatVersion)
	case foreign || opts.ReadOnly:
		return errors.New("the file is not a katacron database")
	}
	if err := l.Update(context.Background(), func(tx *Tx) error {
		tx.Put(metaTable, []byte(formatKey), []byte(strconv.Itoa(formatVersion)))
		return nil
	}); err != nil || opts.Scratch {
		return err
	}
	// A new file is durable only once its directory entry is.
	dir, err := os.Open(filepath.Dir(l.db.Path()))
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

// View runs fn on a consistent snapshot. While it runs the file cannot reuse
// freed pages, so fn must not wait for a client.
func (l *Log) View(fn func(*Tx) error) error {
	return guard(func() error {
		return l.db.View(func(tx *bolt.Tx) error { return fn(&Tx{tx: tx}) })
	})
}

// Close finishes the writes that were taken and releases the file.
func (l *Log) Close() error {
	l.mu.Lock()
	again := l.closed
	l.closed = true
	l.mu.Unlock()
	l.signal()
	<-l.stopped
	if again {
		return nil
	}
	var err error
	if l.db.NoSync {
		err = l.db.Sync()
	}
	return errors.Join(err, l.db.Close())
}
