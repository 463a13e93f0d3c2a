package eventlog

import (
	"errors"
	"fmt"

	bolterrors "go.etcd.io/bbolt/errors"

	"github.com/katacron/katacron/internal/durable"
	"github.com/katacron/katacron/proto"
)

var (
	// ErrLocked means that another process has the file open.
	ErrLocked = errors.New("the database is in use by another process")
	// ErrDamaged means that the file does not hold what was written to it.
	ErrDamaged error = damaged{}
	// errClosed means that the log was closed before a write was taken.
	errClosed = errors.New("the log is closed")
)

type damaged struct{}

func (damaged) Error() string { return "the database is damaged" }

// Hint is the way forward that proto.AsError passes on.
func (damaged) Hint() string {
	return "stop the daemon and run `kata rebuild`, which mends all but the events themselves; " +
		"if it cannot, restore a backup with `kata import --force`; both keep the damaged file"
}

// writeError tells a full disk and a full map from other failures.
func (l *Log) writeError(err error) error {
	if errors.Is(err, bolterrors.ErrMaxSizeReached) {
		return l.fileMap.errOutgrown()
	}
	if full := durable.NoRoom(err); full != nil {
		return proto.Errorf(proto.CodeStorageFull, "the disk is full, so the write was not taken: %v", full).
			WithHint("free some space; reads go on meanwhile, and writes resume by themselves")
	}
	return fmt.Errorf("write to the database: %w", err)
}

// bug is the error for a panic that the file did not cause.
type bug struct{}

func (bug) Error() string {
	return "this is a bug in kata; nothing was written, and the log has the details"
}

// Hint is the way forward that proto.AsError passes on.
func (bug) Hint() string {
	return "report it with the stack that was logged; `kata verify` shows whether the database is sound"
}
