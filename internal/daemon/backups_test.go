package daemon_test

import (
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/katacron/katacron/backup"
	"github.com/katacron/katacron/internal/daemon"
	"github.com/katacron/katacron/internal/daemon/daemontest"
	"github.com/katacron/katacron/internal/daemon/home"
)

const year = 366 * 24 * time.Hour

// backingUp starts a daemon whose backups are due once a year, so that only the test's clock brings one about.
func backingUp(t *testing.T, backups backup.Schedule) *daemontest.Daemon {
	t.Helper()
	backups.Cron, backups.Keep = "0 3 1 7 *", 2
	return daemontest.New(t, daemon.Config{
		Backups: backups, Reloadable: daemon.Reloadable{Settings: settings}, SweepInterval: 10 * time.Millisecond,
	})
}

// awaitBackup returns the path of the newest backup, once that is not the given one.
func awaitBackup(t *testing.T, d *daemontest.Daemon, after string) (path string) {
	t.Helper()
	daemontest.Eventually(t, "a backup is made", func() bool {
		if status := d.Get("status"); status.Raw("backup.last_file") != "" {
			path = status.Text("backup.last_file")
		}
		return path != "" && path != after
	})
	return path
}

func rehearse(t *testing.T, path string, identities ...backup.Identity) (imported backup.Imported) {
	t.Helper()
	file, err := os.Open(path)
	succeed(t, err)
	defer file.Close()
	succeed(t, backup.ReadFile(path, file, func(r io.Reader) (err error) {
		imported, err = backup.Rehearse(t.Context(), r, backup.VerifyOptions{})
		return err
	}, identities...))
	return imported
}

func TestRotationKeepsTheNewestAndTouchesNoOtherFile(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	other := backingUp(t, backup.Schedule{Dir: dir})
	foreign := awaitBackup(t, other, "")
	other.Stop()

	d := backingUp(t, backup.Schedule{Dir: dir})
	d.Do("POST projects", `{"name":"own"}`)
	made := []string{awaitBackup(t, d, "")}
	renamed, unfinished := made[0]+".keep", filepath.Join(dir, "."+filepath.Base(made[0])+"123")
	succeed(t, os.WriteFile(renamed, nil, 0o600), os.WriteFile(unfinished, nil, 0o600))
	for i := range 3 {
		d.Advance(year)
		made = append(made, awaitBackup(t, d, made[i]))
	}
	want := []string{foreign, renamed, made[2], made[3]}
	for i, path := range want {
		want[i] = filepath.Base(path)
	}
	slices.Sort(want)
	if got := slices.Sorted(maps.Keys(contents(t, home.Dir(dir)))); !slices.Equal(got, want) {
		t.Errorf("the directory holds %v, want %v", got, want)
	}
}

func TestStartMakesABackupOnlyIfOneWasMissed(t *testing.T) {
	t.Parallel()
	d := backingUp(t, backup.Schedule{Dir: filepath.Join(t.TempDir(), "not", "there")})
	first := awaitBackup(t, d, "")
	next := d.Get("status").Text("backup.next_at")
	d.Do("POST projects", `{"name":"p"}`)
	d.Stop()
	d.Advance(2 * time.Second)
	d.Start()
	d.Get("status").Want("backup.last_file", first).Want("backup.next_at", next)

	d.Stop()
	d.Advance(3 * year)
	d.Config.SweepInterval = time.Hour
	d.Start()
	if got := rehearse(t, awaitBackup(t, d, first)); len(got.Projects) != 1 {
		t.Errorf("the backup holds %+v", got.Verification)
	}
}

func TestFailedBackupShowsInStatusAndIsRetried(t *testing.T) {
	t.Parallel()
	dir := filepath.Join(t.TempDir(), "private-path")
	succeed(t, os.WriteFile(dir, nil, 0o600))
	d := backingUp(t, backup.Schedule{Dir: dir})
	d.Do("POST projects", `{"name":"p"}`)
	daemontest.Eventually(t, "the failure shows", func() bool {
		return strings.Contains(d.Get("status").Raw("backup.last_error"), "private-path")
	})
	wantHidden := func(fields string) {
		for _, role := range []string{`"role":"write"`, `"role":"admin","project":"p"`} {
			token := d.Do("POST tokens", `{"actor":"analyst",%s}`, role).Text("plaintext")
			status := d.As(token).Get("status").WantFields("backup", fields)
			if strings.Contains(status.Body, "private-path") {
				t.Errorf("a token with %s is told %s", role, status.Body)
			}
		}
	}
	wantHidden("schedule keep next_at last_error")

	succeed(t, os.Remove(dir))
	awaitBackup(t, d, "")
	d.Get("status").WantFields("backup", "dir schedule keep next_at last_success_at last_file")
	wantHidden("schedule keep next_at last_success_at")
}

func TestScheduledBackupHoldsKeyAndConfigUnlessToldOtherwise(t *testing.T) {
	t.Parallel()
	for _, backups := range []backup.Schedule{{}, {WithoutKeys: true}, {WithoutConfig: true}} {
		backups.Dir = t.TempDir()
		d := backingUp(t, backups)
		key, err := d.Config.Home.Key()
		succeed(t, err)
		want := backup.Files{Key: key, Config: settings}
		if backups.WithoutKeys {
			want.Key = ""
		}
		if backups.WithoutConfig {
			want.Config = ""
		}
		if got := rehearse(t, awaitBackup(t, d, "")).Files; got != want {
			t.Errorf("%+v: got %+v, want %+v", backups, got, want)
		}
	}
}

func TestANewDaemonsEmptyBackupIsSoonFollowedByAnother(t *testing.T) {
	t.Parallel()
	d := backingUp(t, backup.Schedule{Dir: t.TempDir()})
	empty := awaitBackup(t, d, "")
	d.Do("POST projects", `{"name":"p"}`)
	d.Advance(time.Hour + time.Minute)
	if second := rehearse(t, awaitBackup(t, d, empty)); len(second.Projects) != 1 {
		t.Errorf("the second backup holds %v", second.Projects)
	}
}
