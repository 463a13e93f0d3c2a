package backup

import (
	"context"
	"encoding/hex"
	"iter"
	"slices"

	"github.com/katacron/katacron/eventlog"
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/proto"
)

// A backup that holds the daemon's key also holds the side tables that no event can rebuild, such as the cursors
// of functions. Those are as secret as the key.

// progressRow is one row of such a table. Its key is in hexadecimal. Its value is text, so that no tool which
// respells the file's JSON changes a cursor.
type progressRow struct {
	Table string `json:"table"`
	Key   string `json:"key"`
	Value string `json:"value"`
}

const (
	maxProgressKeyBytes = 4 << 10
	progressPerCommit   = 2000
)

var progressTables = fold.SideTablesWithKeys()

// progressRows yields the rows of one project or, if that is zero, of all.
func progressRows(v *fold.View, project proto.UID) iter.Seq[progressRow] {
	return func(yield func(progressRow) bool) {
		owners := [][]byte{nil}
		if !project.IsZero() {
			owners = [][]byte{project[:]}
			for job := range v.JobUIDs(project) {
				owners = append(owners, job[:])
			}
		}
		for _, name := range progressTables {
			for _, owner := range owners {
				for rest, value := range v.Side().Ascend(eventlog.Table{Name: name}, owner, nil) {
					if !yield(progressRow{name, hex.EncodeToString(slices.Concat(owner, rest)), string(value)}) {
						return
					}
				}
			}
		}
	}
}

// progressWriter stores rows many to a commit.
type progressWriter struct {
	store *fold.Store
	rows  []progressRow
	bytes int
}

func (w *progressWriter) addLine(ctx context.Context, l *line) error {
	var row progressRow
	err := proto.Decode(l.data, &row)
	key, keyErr := hex.DecodeString(row.Key)
	validKey := keyErr == nil && len(key) >= len(proto.UID{}) && len(key) <= maxProgressKeyBytes
	if err != nil || !validKey || !slices.Contains(progressTables, row.Table) {
		// The cause is left out, since it could show a cursor.
		return refuseLine(l.number, "this is not a whole %s record; the file was altered", l.kind)
	}
	return w.add(ctx, row)
}

func (w *progressWriter) add(ctx context.Context, row progressRow) error {
	w.rows = append(w.rows, row)
	w.bytes += len(row.Value)
	if len(w.rows) < progressPerCommit && w.bytes < batchBytes {
		return nil
	}
	return w.flush(ctx)
}

func (w *progressWriter) flush(ctx context.Context) error {
	rows := w.rows
	w.rows, w.bytes = nil, 0
	return w.store.Update(ctx, func(tx *fold.Tx) error {
		for _, row := range rows {
			key, _ := hex.DecodeString(row.Key) // it has been checked
			tx.Side().Put(eventlog.Table{Name: row.Table}, key, []byte(row.Value))
		}
		return nil
	})
}

func copyProgress(ctx context.Context, from *fold.View, to *fold.Store) error {
	w := progressWriter{store: to}
	for row := range progressRows(from, proto.UID{}) {
		if err := w.add(ctx, row); err != nil {
			return err
		}
	}
	return w.flush(ctx)
}
