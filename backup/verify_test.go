package backup_test

import (
	"bytes"
	"errors"
	"io"
	"os"
	"strings"
	"testing"

	"github.com/katacron/katacron/backup"
	"github.com/katacron/katacron/eventlog"
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/daemon/daemontest"
	"github.com/katacron/katacron/internal/daemon/home"
)

// stopped returns the home of a stopped daemon whose second event makes an issue.
func stopped(t *testing.T) home.Dir {
	t.Helper()
	t.Parallel()
	d := start(t, "p")
	d.Do("POST projects/p/issues/"+d.Issue("p", "conspicuous")+"/metadata", `{"patch":{"k":1}}`)
	d.Stop()
	return d.Config.Home
}

func wantProblem(t *testing.T, store *fold.Store, problem string) {
	t.Helper()
	result, err := backup.Verify(t.Context(), store, backup.VerifyOptions{ScratchDir: t.TempDir()})
	if err != nil || result.OK || !strings.Contains(strings.Join(result.Problems, "\n"), problem) {
		t.Errorf("got %+v, %v; want a problem with %q", result, err, problem)
	}
}

func TestVerifyFindsADamagedProjectionAndARebuildMendsIt(t *testing.T) {
	for _, name := range []string{"fold.projects", "fold.issues", "fold.metadata", "fold.index"} {
		for damage, inflict := range map[string]func(tx *eventlog.Tx, table eventlog.Table, key []byte){
			"lost row":    (*eventlog.Tx).Delete,
			"altered row": func(tx *eventlog.Tx, table eventlog.Table, key []byte) { tx.Put(table, key, []byte("?")) },
			"extra row": func(tx *eventlog.Tx, table eventlog.Table, key []byte) {
				tx.Put(table, append(key, 0xff), nil)
			},
		} {
			t.Run(name+" "+damage, func(t *testing.T) {
				dir := stopped(t)
				daemontest.Tamper(t, dir, func(tx *eventlog.Tx) {
					table := eventlog.Table{Name: name}
					var last []byte
					for key := range tx.Ascend(table, nil, nil) {
						last = bytes.Clone(key)
					}
					inflict(tx, table, last)
				})
				succeed(t, dir.WithStore(t.Context(), func(store *fold.Store) error {
					wantProblem(t, store, name)

					succeed(t, store.Rebuild(t.Context()))
					result, err := backup.Verify(t.Context(), store, backup.VerifyOptions{ScratchDir: t.TempDir()})
					if !result.OK {
						t.Errorf("after a rebuild: %+v", result)
					}
					return err
				}))
			})
		}
	}
}

func TestFlippedBitIsFoundAndNeverExported(t *testing.T) {
	homeDir := stopped(t)
	path := homeDir.Path(home.DatabaseFile)
	data, err := os.ReadFile(path)
	succeed(t, err)
	succeed(t, os.WriteFile(path, bytes.ReplaceAll(data, []byte("conspicuous"), []byte("bonspicuous")), 0o600))
	succeed(t, homeDir.WithStore(t.Context(), func(store *fold.Store) error {
		wantProblem(t, store, "event 2 does not match its hash")
		if err := export(t, store, io.Discard); !errors.Is(err, eventlog.ErrDamaged) {
			t.Errorf("export: got %v", err)
		}
		return nil
	}))
}

func TestExportReportsAWriteThatFailed(t *testing.T) {
	r, w := io.Pipe()
	succeed(t, r.Close(), stopped(t).WithStore(t.Context(), func(store *fold.Store) error {
		if err := export(t, store, w); !errors.Is(err, io.ErrClosedPipe) {
			t.Errorf("got %v", err)
		}
		return nil
	}))
}
