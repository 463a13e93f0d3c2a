package daemon

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"time"

	"github.com/katacron/katacron/backup"
	"github.com/katacron/katacron/eventlog"
	"github.com/katacron/katacron/proto"
)

// Restored is the outcome of a restore.
type Restored struct {
	proto.Verification
	// Replaced is where the database that was there before is kept.
	Replaced string `json:"replaced,omitzero"`
}

// Restore makes a backup the home's database. It builds the new file aside and
// renames it into place, so the home holds the old state or the new.
func (h Home) Restore(ctx context.Context, r io.Reader, force bool) (result Restored, err error) {
	occupied := true
	old, err := h.openLog()
	if err == nil {
		defer func() { err = errors.Join(err, old.Close()) }()
		err = old.View(func(tx *eventlog.Tx) error { occupied = tx.Head().Seq > 0; return nil })
	}
	// A damaged database is what a restore is for.
	if err != nil && !errors.Is(err, eventlog.ErrDamaged) {
		return result, err
	}
	if occupied && !force {
		return result, proto.Errorf(proto.CodeConflict, "%s already holds data", h).
			WithHint("import with --force to replace it; the replaced database is kept beside the new one")
	}

	staging := h.Path(DatabaseFile + ".importing")
	if err := os.Remove(staging); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return result, err
	}
	log, err := eventlog.Open(staging, eventlog.Options{Scratch: true})
	if err != nil {
		return result, err
	}
	result.Verification, err = backup.Import(ctx, r, log)
	if err = errors.Join(err, log.Close()); err == nil && occupied {
		result.Replaced = h.Path(DatabaseFile + ".replaced-" + time.Now().UTC().Format("20060102T150405.000Z"))
		err = os.Link(h.Path(DatabaseFile), result.Replaced)
	}
	if err == nil {
		err = os.Rename(staging, h.Path(DatabaseFile))
	}
	if err != nil {
		return result, errors.Join(err, os.Remove(staging))
	}
	return result, h.sync()
}
