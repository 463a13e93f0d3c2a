package home

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/katacron/katacron/federation"
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/durable"
	"github.com/katacron/katacron/internal/table"
	"github.com/katacron/katacron/proto"
)

// A database that was put back from a copy looks sound from within. So the home keeps a mark of how far its database
// had got, in a file of its own. The mark is written after the database, so it is never ahead of the true one.

const (
	markFile = "kata.mark"
	// The mark has a fixed size and is written in place, so that it needs no room on a full disk.
	markBytes = 128
	markEvery = 50 * time.Millisecond
)

var (
	startsTable = table.Named[int64]("home.starts")
	startsKey   = []byte("starts")
)

type mark struct {
	// Starts counts the daemon's starts, as the database does too.
	Starts int64 `json:"starts"`
	// LastEvent is the ID of an event that the database has held.
	LastEvent int64 `json:"last_event"`
	// Born is when this file was created, in nanoseconds, which differs in a copy of the whole home.
	// It is zero where the file system does not say.
	Born int64 `json:"born"`
}

// showsCopy reports whether the mark that was stored belongs to another database or home than the present ones.
func (stored mark) showsCopy(present mark) bool {
	// A crash can come between the count in the database and that in the mark.
	otherStarts := present.Starts != stored.Starts && present.Starts != stored.Starts+1
	otherFile := stored.Born != 0 && present.Born != 0 && stored.Born != present.Born
	return otherStarts || present.LastEvent < stored.LastEvent || otherFile
}

// Mark is a running daemon's hold on its home's mark.
type Mark struct {
	file *os.File
	mark mark
}

// NoticeCopy has a database that is not the one which this home last used recover as after a restore, and reports
// whether it did. A member of a cluster is refused instead, since it may have forgotten what it told the others.
// The daemon must close the result.
func (h Dir) NoticeCopy(ctx context.Context, store *fold.Store) (m *Mark, copied bool, err error) {
	m = new(Mark)
	if err := store.View(func(v *fold.View) error {
		m.mark.Starts, _ = startsTable.GetIfReadable(v.Side(), startsKey)
		m.mark.LastEvent, m.mark.Born = v.Head().Seq, birthOf(h.Path(markFile))
		return nil
	}); err != nil {
		return nil, false, err
	}
	// A mark that cannot be read says nothing. An import leaves an empty one.
	var stored mark
	data, err := os.ReadFile(h.Path(markFile))
	if errors.Is(err, fs.ErrNotExist) {
		copied = m.mark.Starts > 0
	} else if json.Unmarshal(data, &stored) == nil {
		copied = stored.showsCopy(m.mark)
	}
	if copied && h.IsMember() {
		return nil, false, h.ErrUnfitMember("it was copied, or its database was put back from a copy")
	}
	if copied {
		err := store.Update(ctx, func(tx *fold.Tx) error {
			return federation.RecoverWholeDaemon(tx, proto.RestoreCopy, tx.Now())
		})
		if err != nil {
			return nil, false, err
		}
	}
	// A daemon must start on a full disk too. It then does not count this start.
	if h.openMark(m) == nil && m.write() == nil && m.file.Sync() == nil {
		m.countStart(ctx, store)
	}
	return m, copied, nil
}

func (h Dir) openMark(m *Mark) (err error) {
	m.file, err = os.OpenFile(h.Path(markFile), os.O_WRONLY|os.O_CREATE|syscall.O_NOFOLLOW, 0o600)
	if errors.Is(err, fs.ErrPermission) && os.Remove(h.Path(markFile)) == nil {
		return h.openMark(m) // it was left by a daemon that root started
	}
	m.mark.Born = birthOf(h.Path(markFile))
	return errors.Join(err, durable.SyncDir(string(h)))
}

func (m *Mark) countStart(ctx context.Context, store *fold.Store) {
	if starts := m.mark.Starts + 1; storeStarts(ctx, store, starts) == nil {
		m.mark.Starts = starts
		_ = m.write() // a mark that is one start behind is still right
	}
}

func storeStarts(ctx context.Context, store *fold.Store, starts int64) error {
	return store.Update(ctx, func(tx *fold.Tx) error { startsTable.Put(tx.Side(), startsKey, &starts); return nil })
}

// Close releases the mark.
func (m *Mark) Close() {
	if m.file != nil {
		_ = m.file.Close() // a mark that falls behind only notices less
	}
}

func (m *Mark) write() error {
	data, err := json.Marshal(m.mark)
	if err == nil {
		_, err = m.file.WriteAt(fmt.Appendf(nil, "%-*s\n", markBytes-1, data), 0)
	}
	return err
}

// Keep moves the mark on as events are committed, until stop is called. A mark that falls behind only notices less.
func (m *Mark) Keep(store *fold.Store) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var keeping sync.WaitGroup
	if m.file != nil {
		keeping.Go(func() { m.keep(ctx, store) })
	}
	return func() {
		cancel()
		keeping.Wait()
	}
}

func (m *Mark) keep(ctx context.Context, store *fold.Store) {
	changed := make(chan struct{}, 1)
	defer store.Watch(func(fold.Change) {
		select {
		case changed <- struct{}{}:
		default:
		}
	})()
	for isLast := false; !isLast; {
		select {
		case <-ctx.Done():
			isLast = true
		case <-changed:
		}
		_ = store.View(func(v *fold.View) error { m.mark.LastEvent = v.Head().Seq; return nil })
		_ = m.write()
		select {
		case <-ctx.Done():
		case <-time.After(markEvery):
		}
	}
}
