package daemon_test

import (
	"errors"
	"io/fs"
	"os"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/katacron/katacron/backup"
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/daemon"
	"github.com/katacron/katacron/internal/daemon/daemontest"
	"github.com/katacron/katacron/internal/daemon/home"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const settings = "timezone = 'UTC'\n"

func succeed(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

func start(t *testing.T, projects ...string) *daemontest.Daemon {
	t.Helper()
	d := daemontest.New(t, daemon.Config{Reloadable: daemon.Reloadable{Settings: settings}})
	for _, name := range projects {
		d.Do("POST projects", `{"name":%q}`, name)
	}
	return d
}

const everything = "export?with_keys=true&with_config=true"

func exported(t *testing.T, homeDir home.Dir) string {
	t.Helper()
	var text strings.Builder
	succeed(t, homeDir.WithStore(t.Context(), func(store *fold.Store) error {
		_, err := backup.Export(t.Context(), store, &text, backup.ExportOptions{})
		return err
	}))
	return text.String()
}

// contents returns all that is in a directory, with "" for each directory within it.
func contents(t *testing.T, homeDir home.Dir) map[string]string {
	t.Helper()
	all := map[string]string{}
	succeed(t, fs.WalkDir(os.DirFS(string(homeDir)), ".", func(name string, entry fs.DirEntry, err error) error {
		var data []byte
		if err == nil && !entry.IsDir() {
			data, err = os.ReadFile(homeDir.Path(name))
		}
		all[name] = string(data)
		return err
	}))
	delete(all, ".")
	return all
}

// restore stops the daemon, restores a backup into its home and starts it again.
func restore(t *testing.T, d *daemontest.Daemon, text string, opts home.RestoreOptions) home.Restored {
	t.Helper()
	d.Stop()
	result, err := d.Config.Home.Restore(t.Context(), strings.NewReader(text), opts)
	succeed(t, err)
	d.Start()
	d.Do("POST verify", "").Want("ok", "true")
	return result
}
