package eventlog

import (
	"context"
	"io"

	bolt "go.etcd.io/bbolt"

	"github.com/katacron/katacron/proto"
)

// Replicated commits are numbered from one, and each is stored with its number. A commit is only ever made on top of
// the one before it, so the number says both what a log has applied and what a new commit was computed after.
var (
	commitTable = Table{Name: "cluster.commit"}
	commitKey   = []byte("number")
)

// Replicator takes a log's commits to other logs. It is called for one commit at a time.
type Replicator interface {
	// Replicate makes data the commit with the given number, and calls store once a majority has it on disk.
	// It calls store at most once, and not after it has returned.
	Replicate(number int64, data []byte, store func() error) error
	// Confirm returns nil if no commit that this log lacks had been answered when it was called.
	Confirm() error
}

// Writer writes to a log, until the log gets another.
type Writer struct {
	log        *Log
	replicator Replicator
}

// NewWriter returns the log's only writer from now on, once the writes that were taken have ended. Earlier writers
// and Log.Update are refused. With a nil Replicator, the commits stay in this log.
func (l *Log) NewWriter(r Replicator) *Writer {
	w := &Writer{log: l, replicator: r}
	l.writeLock.lock()
	last := l.lastDone
	l.writer = w
	l.writeLock.unlock()
	if last != nil {
		<-last
	}
	return w
}

// Update is Log.Update for this writer.
func (w *Writer) Update(ctx context.Context, fn func(*Tx) error) error {
	return w.log.write(ctx, w, fn)
}

func errSuperseded() error {
	return proto.Errorf(proto.CodeUnavailable, "this daemon has just stopped leading, so the write was not taken").
		WithHint("try again").NotTaken()
}

// IsReplicated reports whether the transaction's commit goes to other logs.
func (t *Tx) IsReplicated() bool { return t.replicator != nil }

// Send adds bytes to the data that the commit takes to the other logs. They get nothing else of it.
func (t *Tx) Send(data []byte) { t.outgoing = append(t.outgoing, data...) }

// CommitNumber returns the number of the last replicated commit that the log holds, or zero.
func (t *Tx) CommitNumber() int64 {
	if n := t.Get(commitTable, commitKey); n != nil {
		return seqOf(n)
	}
	return 0
}

// SetCommitNumber is for a transaction that applies another log's commit.
func (t *Tx) SetCommitNumber(n int64) { t.Put(commitTable, commitKey, seqKey(n)) }

// replicate commits a group here once it is committed everywhere. A group that sends nothing may still have given
// answers, and they hold only if the state that it read is the latest.
func (g *group) replicate(store func() error) error {
	switch {
	case g.replicator == nil:
		return store()
	case len(g.outgoing) > 0:
		return g.replicator.Replicate(g.number, g.outgoing, store)
	}
	if err := g.replicator.Confirm(); err != nil {
		return err
	}
	return store()
}

// Image is a log's file as it was at one commit. Writes go on while it is open, but the file reuses no freed page.
type Image struct{ tx *bolt.Tx }

// Image returns the file as it is now. The log cannot be closed before the image is.
func (l *Log) Image() (*Image, error) {
	tx, err := l.db.Begin(false)
	return &Image{tx}, err
}

// Size returns how many bytes WriteTo writes.
func (i *Image) Size() int64 { return i.tx.Size() }

// WriteTo writes a file that Open takes. It reads the log's file piece by piece, and not through its map.
func (i *Image) WriteTo(w io.Writer) (int64, error) { return i.tx.WriteTo(w) }

// Close releases the image.
func (i *Image) Close() error { return i.tx.Rollback() }
