package eventlog

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"time"

	bolt "go.etcd.io/bbolt"
)

// Writes run one at a time against the overlay, each on its caller's goroutine. Those that run
// while one group is on its way to the disk form the next, which its first member commits.

// token is a lock that serves its waiters in order.
type token chan struct{}

func (t token) take() { t <- struct{}{} }
func (t token) give() { <-t }

// group is the writes that share a commit.
type group struct {
	Tx
	// base is the state that its first write saw. That was after's, if it was not yet on disk.
	base  *overlay
	after *group

	err  error
	done chan struct{}
}

// Update runs fn after every earlier write and apart from all others, and returns once
// all that fn saw and did is on disk. Concurrent writes share a commit.
//
// If fn returns an error or panics, nothing it did is kept. The commit can still fail
// after fn has returned, so fn should have no effect outside tx but to assign its results.
func (l *Log) Update(ctx context.Context, fn func(*Tx) error) (err error) {
	l.turn.take()
	if l.unwritable != nil {
		defer l.turn.give()
		return l.unwritable
	}
	g, leads := l.forming, l.forming == nil
	if leads {
		g = l.newGroup()
	}
	// Deferred, since fn may end its goroutine, as a failing test does.
	defer func() {
		if leads {
			l.lead(g)
		} else {
			l.turn.give()
			<-g.done
		}
		err = cmp.Or(g.err, err) // refusals fail too: they may rest on changes that were not kept
	}()
	if err := ctx.Err(); err != nil {
		return err
	}
	return g.run(fn)
}

func (l *Log) newGroup() *group {
	g := &group{after: l.committing.Load(), done: make(chan struct{})}
	if g.base = l.overlay.Load(); g.after != nil {
		g.base = g.after.overlay
	}
	g.Tx = Tx{log: l, overlay: g.base.fork(), writable: true}
	l.forming, l.lastDone = g, g.done
	return g
}

// run reads the file under the group's overlay. That holds whether or not the
// group before it has settled meanwhile, since the overlay has those changes too.
func (g *group) run(fn func(*Tx) error) error {
	changes, hooks, kept := len(g.changes), len(g.committed), false
	defer func() {
		// A commit that outgrows the map waits for every reader, and this group waits for that commit.
		if g.tx != nil && g.tx.Size() > mapSize-1<<30 {
			g.stopReading()
		}
		if kept {
			return
		}
		if g.committed = g.committed[:hooks]; len(g.changes) > changes {
			g.changes, g.appended = g.changes[:changes], Position{}
			g.replayOn(g.base)
		}
	}()
	return guard(g.log.logger, func() (err error) {
		if g.tx == nil {
			if g.tx, err = g.log.db.Begin(false); err != nil {
				return err
			}
		}
		err = fn(&g.Tx)
		kept = err == nil
		return err
	})
}

func (g *group) stopReading() {
	if g.tx != nil {
		_ = g.tx.Rollback() // it only reads
	}
	g.tx, g.cursors = nil, nil
}

func (g *group) replayOn(base *overlay) {
	g.overlay = base.fork()
	for _, c := range g.changes {
		g.overlay.apply(c)
	}
}

// lead commits g, which takes more writes until the disk is free. It gives up the caller's turn.
func (l *Log) lead(g *group) {
	select {
	case l.disk <- struct{}{}:
	default:
		l.turn.give()
		l.disk.take()
		// Under load, requests that are ready to run get to share this commit.
		runtime.Gosched()
		l.turn.take()
	}
	defer close(g.done)
	defer func() {
		if g.err == nil && len(g.changes) > 0 && l.overlay.Load().full() {
			go l.settle()
		} else {
			l.disk.give()
		}
	}()
	g.stopReading()
	after := g.after
	l.forming, g.after = nil, nil
	if l.inDoubt {
		g.err = l.unwritable
	} else if after != nil {
		g.err = after.err
	}
	if g.err != nil {
		l.turn.give()
		return
	}
	if stored := l.overlay.Load(); stored != g.base {
		g.replayOn(stored) // the overlay has settled, and must not be carried on
	}
	// The mark shares a commit with the first change, so a file that is only read stays as it is.
	if l.oldFormat && len(g.changes) > 0 {
		g.markFormat()
	}
	// While it cannot settle, writes are refused for that cause. And even a
	// retry that changes nothing is not answered from what may not be on disk.
	settles := g.overlay.account(g.changes) || l.stuck && len(g.changes) > 0 || l.unsynced
	l.committing.Store(g)
	l.turn.give()

	defer l.committing.Store(nil)
	g.err = guard(l.logger, func() error { return l.commit(g, settles) })
	if g.err == nil && len(g.changes) > 0 {
		l.oldFormat = false
	}
}

func (l *Log) commit(g *group, settles bool) error {
	start, visible := time.Now(), true
	var err error
	switch {
	case settles:
		visible, err = l.store(g.overlay.settle, new(overlay))
		l.stuck = l.stuck && err != nil
	case len(g.changes) > 0:
		visible, err = l.store(func(tx *bolt.Tx) error { return g.overlay.record(tx, g.changes) }, g.overlay)
	default:
		l.overlay.Store(g.overlay)
	}
	if err == nil && len(g.changes) > 0 && l.committed != nil {
		l.afterCommit(func() { l.committed(time.Since(start)) })
	}
	for i := 0; visible && i < len(g.committed); i++ {
		l.afterCommit(g.committed[i])
	}
	return err
}

// afterCommit runs a caller's function once its write is in the file. Nothing that goes wrong in
// it can take that write back, so it is logged, and the group's writes are answered as usual.
func (l *Log) afterCommit(fn func()) {
	err := guard(l.logger, func() error {
		fn()
		return nil
	})
	if err != nil && !errors.Is(err, bug{}) { // guard has logged a bug
		l.logger.Error("a step that follows a commit failed", "error", err)
	}
}

// settle empties the journal while the next writes run, and gives up the disk.
func (l *Log) settle() {
	defer l.disk.give()
	_, err := l.store(l.overlay.Load().settle, new(overlay))
	l.stuck = err != nil
}

// store commits one transaction, after which reads see next. If only the last sync
// fails, the commit is visible nonetheless; so the overlay is then taken from the file.
func (l *Log) store(write func(*bolt.Tx) error, next *overlay) (visible bool, err error) {
	var id int
	if err = guard(l.logger, func() error {
		return l.update(func(tx *bolt.Tx) error { id = tx.ID(); return write(tx) })
	}); err == nil {
		l.overlay.Store(next)
		l.wrote, l.unsynced = true, false
		return true, nil
	}
	l.turn.take()
	defer l.turn.give()
	if unread := l.View(func(tx *Tx) error {
		o, spoiled := tx.readJournal()
		if visible = tx.tx.ID() == id; spoiled == nil {
			l.overlay.Store(o)
		}
		return errSpoiled(spoiled)
	}); unread != nil {
		l.unwritable, l.inDoubt = unread, true
	}
	if l.unsynced = l.unsynced || visible; visible {
		return true, fmt.Errorf("the write may or may not be on disk: %w", err)
	}
	return false, writeError(err)
}
