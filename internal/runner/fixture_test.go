package runner_test

import (
	"flag"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/katacron/katacron/backup"
	"github.com/katacron/katacron/internal/daemon/home"
	"github.com/katacron/katacron/internal/runner"
	"github.com/katacron/katacron/proto"
)

// Each directory of testdata holds what one version's runner had stored when it stopped, and its daemon's database.
// Released fixtures are never rewritten. A new format gets a new directory:
//
//	go test ./internal/runner -run Fixture -write-fixtures v2
var writeFixtures = flag.String("write-fixtures", "",
	"write fixtures to this directory of testdata, which must not exist")

const runnerDB = "runner.db"

func approving(c *runner.Config) { c.RequireApproval = true }

// copyFile compresses or expands as the names say.
func copyFile(t *testing.T, from, to string) {
	file := given(os.Open(from))
	defer file.Close()
	must(t, backup.ReadFile(from, file, func(r io.Reader) error {
		return backup.WriteFile(to, func(w io.Writer) error { _, err := io.Copy(w, r); return err })
	}))
}

// makeFixture leaves an approved job that has run for its first hour, with a cursor and with that run unsent.
func makeFixture(t *testing.T, dir string) {
	must(t, os.MkdirAll("testdata", 0o755))
	must(t, os.Mkdir(dir, 0o755))
	s := newDaemon(t, newFunction(t))
	s.Do("POST projects", `{"name":"p"}`)
	j, w := s.job("j", hourly, all, each, cursor()), s.worker("a")
	approving(&w.cfg)
	w.network().drop("/cron/runs/")
	w.start().approve(j)
	s.fn.answer(http.StatusOK, `{"next":7}`)
	w.advance(time.Hour)
	w.until(j, "it has succeeded", func(status runner.JobStatus) bool { return !status.LastSuccessTime.IsZero() })
	w.stop()
	s.Stop()
	copyFile(t, filepath.Join(w.cfg.StateDir, runnerDB), filepath.Join(dir, runnerDB+".zst"))
	copyFile(t, s.Config.Home.Path(home.DatabaseFile), filepath.Join(dir, home.DatabaseFile+".zst"))
}

func TestFixtureOfEveryVersionGoesOnWhereItStopped(t *testing.T) {
	if *writeFixtures != "" {
		makeFixture(t, filepath.Join("testdata", *writeFixtures))
	}
	dirs := given(filepath.Glob("testdata/v*"))
	want(t, "there are fixtures", len(dirs) > 0, true)
	for _, dir := range dirs {
		t.Run(dir, func(t *testing.T) {
			s := newSite(t)
			s.Stop()
			copyFile(t, filepath.Join(dir, home.DatabaseFile+".zst"), s.Config.Home.Path(home.DatabaseFile))
			s.start()
			j, w := &job{decode[proto.Job](s.Get("projects/p/cron/jobs"), "jobs.0"), s}, s.worker("a")
			want(t, "the runs before", len(s.runs(j)), 0)
			s.Advance(j.hour(2).Add(time.Minute).Sub(s.Now()))
			approving(&w.cfg)
			copyFile(t, filepath.Join(dir, runnerDB+".zst"), filepath.Join(w.cfg.StateDir, runnerDB))
			w.start().through(j, 2)
			want(t, "the occurrences with evidence", occurrences(s.ended(j, 2)), j.hours(1, 2))
			want(t, "the calls", strings.Join(s.fn.inputs(), " "), `{"from":7}`)
		})
	}
}
