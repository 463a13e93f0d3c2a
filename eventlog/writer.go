package eventlog

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"runtime/debug"
	"slices"
	"time"

	"github.com/katacron/katacron/internal/durable"
	"github.com/katacron/katacron/proto"
)

// maxGroup bounds how long the first write of a group waits for the last.
const maxGroup = 512

type write struct {
	ctx  context.Context
	fn   func(*Tx) error
	err  error
	done chan struct{}
}

// Update runs fn in the one writer's next transaction, together with every
// other write that is waiting, and returns once that is on disk.
//
// If fn returns an error, nothing it did is kept. The commit can still fail
// after fn has returned, so fn should have no effect outside tx but to assign its results.
func (l *Log) Update(ctx context.Context, fn func(*Tx) error) error {
	w := &write{ctx: ctx, fn: fn, done: make(chan struct{})}
	l.mu.Lock()
	if l.closed {
		l.mu.Unlock()
		return ErrClosed
	}
	l.waiting = append(l.waiting, w)
	l.mu.Unlock()
	l.signal()
	<-w.done
	return w.err
}

func (l *Log) signal() {
	select {
	case l.wake <- struct{}{}:
	default:
	}
}

func (l *Log) writeAll() {
	defer close(l.stopped)
	for range l.wake {
		// Requests that are ready to run get to join this commit. With none, it costs nothing.
		runtime.Gosched()
		l.mu.Lock()
		waiting, closed := l.waiting, l.closed
		l.waiting = nil
		l.mu.Unlock()
		for group := range slices.Chunk(waiting, maxGroup) {
			l.writeGroup(group)
		}
		if closed {
			return
		}
	}
}

func (l *Log) writeGroup(group []*write) {
	err := guard(func() error { return l.commit(group) })
	// A commit that failed may yet have reached the file.
	l.inDoubt = err != nil
	for _, w := range group {
		if err != nil {
			// Refusals fail too: they may rest on changes that were not kept.
			w.err = writeError(err)
		}
		close(w.done)
	}
}

// writeError tells a full disk from other failures.
func writeError(err error) error {
	if full := durable.NoRoom(err); full != nil {
		return proto.Errorf(proto.CodeStorageFull, "the disk is full, so the write was not taken: %v", full).
			WithHint("free some space; reads go on meanwhile, and writes resume by themselves")
	}
	return fmt.Errorf("write to the database: %w", err)
}

// commit runs the group in one transaction.
func (l *Log) commit(group []*write) error {
	start := time.Now()
	btx, err := l.db.Begin(true)
	if err != nil {
		return err
	}
	defer btx.Rollback() //nolint:errcheck // after Commit it reports only that the transaction is over
	tx := &Tx{log: l, tx: btx}
	if l.inDoubt {
		l.overlay.Store(tx.readJournal())
	}
	tx.overlay = l.overlay.Load().fork()
	for _, w := range group {
		changes, hooks := len(tx.changes), len(tx.committed)
		if w.err = w.ctx.Err(); w.err == nil {
			w.err = guard(func() error { return w.fn(tx) })
		}
		if w.err != nil {
			tx.keep(changes, hooks)
		}
	}
	if len(tx.changes) > 0 {
		next, err := tx.save()
		if err == nil {
			err = btx.Commit()
		}
		if err != nil {
			return err
		}
		l.overlay.Store(next)
		if l.wrote = true; l.committed != nil {
			l.committed(time.Since(start))
		}
	}
	for _, hook := range tx.committed {
		hook()
	}
	return nil
}

// keep undoes all but the transaction's first changes and hooks.
func (t *Tx) keep(changes, hooks int) {
	if t.committed = t.committed[:hooks]; len(t.changes) == changes {
		return
	}
	t.changes, t.overlay, t.appended = t.changes[:changes], t.log.overlay.Load().fork(), Position{}
	for _, c := range t.changes {
		t.overlay.apply(c)
	}
}

// failure is the panic with which Tx.Fail unwinds to guard.
type failure struct{ err error }

// guard turns a panic into an error. bbolt panics on a page that makes no
// sense, and a file cut short faults in its memory map.
func guard(fn func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		switch cause := recover().(type) {
		case nil:
		case failure:
			err = cause.err
		default:
			err = errors.Join(fmt.Errorf("%w, or this is a bug in kata: %v", ErrDamaged, cause), err)
		}
	}()
	return fn()
}
