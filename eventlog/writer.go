package eventlog

import (
	"context"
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
// If fn returns an error, nothing it did is kept. The commit can still fail
// after fn has returned, so fn should have no effect outside tx but to assign its results.
func (l *Log) Update(ctx context.Context, fn func(*Tx) error) error {
	l.turn.take()
	if l.unwritable != nil {
		defer l.turn.give()
		return l.unwritable
	}
	g, leads := l.forming, l.forming == nil
	if leads {
		g = l.newGroup()
	}
	err := ctx.Err()
	if err == nil {
		err = g.run(fn)
	}
	if leads {
		l.lead(g)
	} else {
		l.turn.give()
		<-g.done
	}
	if g.err != nil {
		return g.err // refusals fail too: they may rest on changes that were not kept
	}
	return err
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
	changes, hooks := len(g.changes), len(g.committed)
	err := guard(func() (err error) {
		if g.tx == nil {
			if g.tx, err = g.log.db.Begin(false); err != nil {
				return err
			}
		}
		return fn(&g.Tx)
	})
	// A commit that outgrows the map waits for every reader, and this group waits for that commit.
	if g.tx != nil && g.tx.Size() > mapSize-1<<30 {
		g.stopReading()
	}
	if err == nil {
		return nil
	}
	if g.committed = g.committed[:hooks]; len(g.changes) > changes {
		g.changes, g.appended = g.changes[:changes], Position{}
		g.replayOn(g.base)
	}
	return err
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
	if after != nil && after.err != nil {
		g.err = after.err
		l.turn.give()
		return
	}
	if stored := l.overlay.Load(); stored != g.base {
		g.replayOn(stored) // the overlay has settled, and must not be carried on
	}
	settles := g.overlay.account(g.changes)
	l.committing.Store(g)
	l.turn.give()

	defer l.committing.Store(nil)
	if err := guard(func() error { return l.commit(g, settles) }); err != nil {
		g.err = writeError(err)
		l.reload()
	}
}

func (l *Log) commit(g *group, settles bool) error {
	start, next := time.Now(), g.overlay
	var err error
	switch {
	case settles:
		next, err = new(overlay), l.db.Update(g.overlay.settle)
	case len(g.changes) > 0:
		err = l.db.Update(func(tx *bolt.Tx) error { return g.overlay.record(tx, g.changes) })
	}
	if err != nil {
		return err
	}
	l.overlay.Store(next)
	if len(g.changes) > 0 {
		if l.wrote = true; l.committed != nil {
			l.committed(time.Since(start))
		}
	}
	for _, hook := range g.committed {
		hook()
	}
	return nil
}

// settle empties the journal while the next writes run, and gives up the disk. If
// it fails, the next commit tries again, and the one that finds no room says why.
func (l *Log) settle() {
	defer l.disk.give()
	if guard(func() error { return l.db.Update(l.overlay.Load().settle) }) == nil {
		l.overlay.Store(new(overlay))
	} else {
		l.reload()
	}
}

// reload takes the overlay from the file, which a commit that failed may yet have reached.
func (l *Log) reload() {
	l.turn.take()
	defer l.turn.give()
	if err := l.View(func(tx *Tx) error { l.overlay.Store(tx.readJournal()); return nil }); err != nil {
		l.unwritable, l.inDoubt = err, true
	}
}
