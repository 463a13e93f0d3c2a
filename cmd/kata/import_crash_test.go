package main

import (
	"io"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/katacron/katacron/backup"
	"github.com/katacron/katacron/internal/daemon"
	"github.com/katacron/katacron/internal/daemon/daemontest"
	"github.com/katacron/katacron/internal/daemon/home"
)

func TestKill9OfAnImportLeavesTheOldStateOrTheNew(t *testing.T) {
	// Not parallel: it needs a core with which to watch the import.
	// whole returns a home's database, key and config, as the next command finds them.
	whole := func(homeDir home.Dir) string {
		if err := homeDir.FinishInterruptedSwap(); err != nil {
			t.Fatal(err)
		}
		config, _ := os.ReadFile(homeDir.Path(home.ConfigFile))
		return exportOf(t, homeDir, backup.Files{Key: must(homeDir.Key()), Config: string(config)})
	}
	stopped := func(project string) home.Dir {
		d := daemontest.New(t, daemon.Config{})
		d.Do("POST projects", `{"name":%q}`, project)
		d.Issue(project, "issue")
		d.Stop()
		return d.Config.Home
	}
	target, source := stopped("old"), stopped("new")
	before := whole(target)
	after := exportOf(t, source, backup.Files{Key: must(source.Key()), Config: "timezone = 'UTC'\n"})
	files := map[string][]byte{}
	for _, name := range []string{home.DatabaseFile, home.KeyFile} {
		files[name] = must(os.ReadFile(target.Path(name)))
	}

	// Each moment is a file that the import makes on its way. It is killed as that appears, or a little later.
	moments := []string{
		"staging", "staging/kata.db", "staging/federation.key", "staging/config.toml", "staging/kata.db.replaced-*",
		"pending", "config.toml", "federation.key.replaced-*",
	}
	delays := []time.Duration{0, 100 * time.Microsecond, time.Millisecond}
	if testing.Short() {
		delays = delays[:1]
	}
	seen := map[string]bool{}
	for i, moment := range moments {
		for _, delay := range delays {
			homeDir := homeWith(t, files)
			cmd := kataIn(t, homeDir, "import", "--force", "--input", "-")
			input := must(cmd.StdinPipe())
			if err := cmd.Start(); err != nil {
				t.Fatal(err)
			}
			exited := make(chan error, 1)
			go func() { exited <- cmd.Wait() }()
			// At the first moment it is still waiting for the end of its input.
			must(io.WriteString(input, after))
			if i > 0 {
				input.Close()
			}
			for len(exited) == 0 && len(must(filepath.Glob(homeDir.Path(moment)))) == 0 {
				runtime.Gosched() // the shortest sleep can outlast all the steps
			}
			for since := time.Now(); time.Since(since) < delay; {
				runtime.Gosched()
			}
			_ = cmd.Process.Kill() // it may have ended already
			err := <-exited

			state := whole(homeDir)
			seen[state] = true
			if state != after && (state != before || err == nil) {
				t.Fatalf("killed %s after %s (%v), it left:\n%s", delay, moment, err, state)
			}
			_, err = homeDir.Restore(t.Context(), strings.NewReader(after), home.RestoreOptions{Force: true})
			if err != nil || whole(homeDir) != after {
				t.Fatalf("killed %s after %s, the next import failed: %v", delay, moment, err)
			}
		}
	}
	if len(seen) != 2 {
		t.Error("the kills all fell on one side of the commit")
	}
}
