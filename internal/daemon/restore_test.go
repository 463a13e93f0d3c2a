package daemon_test

import (
	"bytes"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/katacron/katacron/eventlog"
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/daemon"
	"github.com/katacron/katacron/internal/daemon/daemontest"
	"github.com/katacron/katacron/internal/daemon/home"
	"github.com/katacron/katacron/proto"
)

// wantRefusal stops the daemon, and checks that a restore is refused and changes no byte of its home.
func wantRefusal(
	t *testing.T,
	d *daemontest.Daemon,
	text string,
	opts home.RestoreOptions,
	code proto.Code,
	words string,
) (hint string) {
	t.Helper()
	d.Stop()
	before := contents(t, d.Config.Home)
	_, err := d.Config.Home.Restore(t.Context(), strings.NewReader(text), opts)
	if err == nil || proto.AsError(err).Code != code || !strings.Contains(err.Error(), words) {
		t.Fatalf("got %v, want %s with %q", err, code, words)
	}
	if after := contents(t, d.Config.Home); !maps.Equal(before, after) {
		t.Errorf("the refusal changed the home, which now has %v", slices.Sorted(maps.Keys(after)))
	}
	return proto.AsError(err).Hint
}

func TestRefusedRestoreLeavesTheHomeUntouched(t *testing.T) {
	t.Parallel()
	d, text := start(t, "old"), start(t, "new").Get(everything).Body
	_, err := d.Config.Home.Restore(t.Context(), strings.NewReader(text), home.RestoreOptions{Force: true})
	if err == nil || !strings.Contains(err.Error(), "in use") {
		t.Errorf("beside a running daemon: got %v", err)
	}
	d.Get("projects/old")
	wantRefusal(t, d, text, home.RestoreOptions{}, proto.CodeConflict, "already holds data")
	wantRefusal(t, d, text, home.RestoreOptions{NewInstance: true}, proto.CodeConflict, "already holds data")
	for _, opts := range []home.RestoreOptions{{Force: true}, {Merge: true}, {Force: true, NewInstance: true}} {
		wantRefusal(t, d, text[:len(text)-20], opts, proto.CodeValidation, "cut short")
	}
}

func TestMergeRefusesEveryClashOfIdentity(t *testing.T) {
	t.Parallel()
	uid := daemontest.UID()
	emitting := func(draft func(project proto.UID) fold.Draft) func(*daemontest.Daemon, string) {
		return func(d *daemontest.Daemon, name string) {
			d.Stop()
			succeed(t, d.Config.Home.WithStore(t.Context(), func(store *fold.Store) error {
				return store.Update(t.Context(), func(tx *fold.Tx) error {
					return tx.Emit(draft(tx.FindProjects(name)[0].UID))
				})
			}))
			d.Start()
		}
	}
	shared, err := proto.ParseUID(uid)
	succeed(t, err)
	merge := home.RestoreOptions{Merge: true}
	for name, give := range map[string]func(d *daemontest.Daemon, project string){
		"job": func(d *daemontest.Daemon, project string) {
			d.Do("PUT projects/"+project+"/cron/jobs/"+uid, `{"name":"j","definition":%s}`, daemontest.Job)
		},
		"workflow": func(d *daemontest.Daemon, project string) {
			d.Do("PUT projects/"+project+"/cron/workflows/"+uid, `{"name":"w","definition":%s}`, daemontest.Workflow)
		},
		"run": func(d *daemontest.Daemon, project string) {
			d.Do("PUT projects/"+project+"/cron/runs/"+uid, daemontest.Observation(d.Job(project, daemontest.Job)))
		},
		"issue": emitting(func(project proto.UID) fold.Draft {
			return fold.Draft{
				Project: project,
				Issue:   shared,
				Type:    proto.IssueCreated,
				Actor:   "owner",
				Payload: &proto.IssueCreation{Title: "t"},
			}
		}),
	} {
		source, target := start(t, "theirs"), start(t, "ours")
		give(source, "theirs")
		give(target, "ours")
		t.Log(name)
		wantRefusal(t, target, source.Get("export").Body, merge, proto.CodeConflict, "the record "+uid)
	}

	d := start(t, "p", "target")
	text := d.Get("projects/p/export").Body
	d.Do("PATCH projects/p", `{"name":"renamed"}`)
	wantRefusal(t, d, text, merge, proto.CodeConflict, "the project renamed")
	sameName := start(t, "free", "target").Get("export").Body
	wantRefusal(t, d, sameName, merge, proto.CodeConflict, "another project named target")
	d.Start()
	d.Do("POST projects/renamed/merge", `{"target":"target"}`)
	wantRefusal(t, d, text, merge, proto.CodeConflict, "already has the event")
}

// hub returns a daemon whose project p has a run, a token, a stopped spoke and an unused invite.
func hub(t *testing.T) (d *daemontest.Daemon, token string) {
	t.Helper()
	d = start(t, "p")
	d.Do("PUT projects/p/cron/runs/"+daemontest.UID(), daemontest.Observation(d.Job("p", daemontest.Job)))
	spoke := start(t)
	invite := d.Do("POST projects/p/federation/invites", `{"name":"edge"}`)
	spoke.Do("POST federation/join", `{"code":%q}`, invite.Text("code"))
	spoke.Stop()
	d.Do("POST projects/p/federation/invites", `{"name":"unused"}`)
	return d, d.Do("POST tokens", `{"actor":"analyst","role":"read","project":"p"}`).Text("plaintext")
}

func TestCopyOrMergeFromAnotherDaemonCannotPassForIt(t *testing.T) {
	t.Parallel()
	source, token := hub(t)
	text, digest := source.Get(everything).Body, source.Do("POST verify", "").Text("projects.0.digest")
	key, err := source.Config.Home.Key()
	succeed(t, err)
	merged := start(t, "own")
	for d, opts := range map[*daemontest.Daemon]home.RestoreOptions{
		merged: {Merge: true}, start(t): {NewInstance: true}, source: {NewInstance: true, Force: true},
	} {
		instance := d.Get("status").Text("instance_uid")
		result := restore(t, d, text, opts)
		hasAccess := len(result.Tokens)+len(result.Spokes) > 0
		hasFiles := result.KeyRestored || result.Config != ""
		if !result.Foreign || hasFiles || hasAccess || !slices.Equal(result.Disabled, []string{"p"}) {
			t.Errorf("%+v: got %+v", opts, result)
		}
		if kept := d.Get("status").Text("instance_uid") == instance; kept != opts.Merge {
			t.Errorf("%+v: the daemon kept its identity: %t", opts, kept)
		}
		if own, _ := d.Config.Home.Key(); own == key {
			t.Errorf("%+v: the daemon has the original's key", opts)
		}
		d.As(token).Try("GET projects/p", "").Refused(403, "token_invalid")
		d.Get("projects/p/federation").Want("role", "local").Want("state", "disabled")
		if !slices.Contains(d.Do("POST verify", "").Each("projects", "digest"), digest) {
			t.Errorf("%+v: the project is not as it was", opts)
		}
	}
	merged.Get("projects/own")
}

func TestMergeIntoTheSameDaemonBringsTheProjectsOwnAccessAlone(t *testing.T) {
	t.Parallel()
	d, token := hub(t)
	d.Do("POST projects", `{"name":"other"}`)
	wide := d.Do("POST tokens", `{"actor":"auditor","role":"read"}`).Text("plaintext")
	other, p := d.Get("projects/other/export").Body, d.Get("projects/p/export").Body
	restore(t, d, other, home.RestoreOptions{Force: true})
	d.As(token).Try("GET projects", "").Refused(403, "token_invalid")

	d.Config.RecoveryWait = time.Nanosecond // its spoke is not running
	result := restore(t, d, p, home.RestoreOptions{Merge: true})
	oneOfEach := len(result.Tokens) == 1 && len(result.Spokes) == 1 && len(result.VoidedInvites) == 1
	if result.Foreign || !oneOfEach || result.KeyMissing != "" {
		t.Errorf("got %+v", result)
	}
	d.Get("projects/other")
	d.As(token).Get("projects/p/federation").Want("role", "hub")
	d.As(wide).Try("GET projects", "").Refused(403, "token_invalid")
}

func TestOnlyTrustInTheEventsRestoresABackupOfDamagedProjections(t *testing.T) {
	t.Parallel()
	d := start(t, "p")
	d.Issue("p", "conspicuous")
	d.Stop()
	sound := exported(t, d.Config.Home)
	daemontest.Tamper(t, d.Config.Home, func(tx *eventlog.Tx) { tx.Drop(eventlog.Table{Name: "fold.index"}) })
	text, opts := exported(t, d.Config.Home), home.RestoreOptions{Force: true}
	hint := wantRefusal(t, d, text, opts, proto.CodeValidation, "was damaged")
	if !strings.Contains(hint, "--trust-events") {
		t.Errorf("the hint is %q", hint)
	}
	opts.TrustEvents = true
	wantRefusal(t, d, strings.Replace(sound, "conspicuous", "altered", 1), opts, proto.CodeValidation, "line 3: ")
	restore(t, d, text, opts)
	if d.Get("export").Body != sound {
		t.Error("the events did not restore the state from before the damage")
	}
}

func TestEveryCrashPointOfASwapLeavesTheOldFilesOrTheNew(t *testing.T) {
	t.Parallel()
	stopped := func(project string) map[string]string {
		d := start(t, project)
		d.Stop()
		files := contents(t, d.Config.Home)
		return map[string]string{
			home.DatabaseFile: files[home.DatabaseFile],
			home.KeyFile:      files[home.KeyFile],
			home.ConfigFile:   "# " + project,
		}
	}
	old, fresh := stopped("old"), stopped("new")
	names := slices.Sorted(maps.Keys(old))
	for by, next := range map[string]func(home.Dir){
		"export": func(homeDir home.Dir) { exported(t, homeDir) },
		"serve":  func(homeDir home.Dir) { daemontest.New(t, daemon.Config{Home: homeDir}).Stop() },
	} {
		for _, dir := range []string{"staging", "pending"} {
			// Each bit of subset stands for a file that is in the directory.
			for subset := range 1 << len(names) {
				homeDir := home.Dir(t.TempDir())
				succeed(t, os.Mkdir(homeDir.Path(dir), 0o700))
				want, project := old, "old"
				if dir == "pending" {
					want, project = fresh, "new"
				}
				for i, name := range names {
					inPlace := want[name]
					if subset>>i&1 == 1 {
						inPlace = old[name]
						staged := filepath.Join(homeDir.Path(dir), name)
						succeed(t, os.WriteFile(staged, []byte(fresh[name]), 0o600))
					}
					succeed(t, os.WriteFile(homeDir.Path(name), []byte(inPlace), 0o600))
				}
				next(homeDir)
				got := contents(t, homeDir)
				_, left := got[dir]
				rightFiles := got[home.KeyFile] == want[home.KeyFile] && got[home.ConfigFile] == want[home.ConfigFile]
				if left || !rightFiles || !strings.Contains(exported(t, homeDir), fmt.Sprintf(`"name":%q`, project)) {
					t.Errorf("%s after a crash with files %03b in %s: the home is not wholly the %s one",
						by, subset, dir, project)
				}
			}
		}
	}

	homeDir := home.Dir(t.TempDir())
	succeed(t, os.Mkdir(homeDir.Path("pending"), 0o700))
	succeed(t, os.WriteFile(homeDir.Path("pending/"+home.DatabaseFile), []byte(fresh[home.DatabaseFile]), 0o600))
	if !strings.Contains(exported(t, homeDir), `"name":"new"`) {
		t.Error("a committed import into an empty home is lost")
	}
}

func TestRebuildAndCompactKeepTheBookkeeping(t *testing.T) {
	t.Parallel()
	d := start(t, "p")
	d.Stop()
	homeDir, table, key := d.Config.Home, eventlog.Table{Name: "federation.cursors"}, []byte("project")
	sound := exported(t, homeDir)
	daemontest.Tamper(t, homeDir, func(tx *eventlog.Tx) {
		tx.Put(table, key, []byte("cursor"))
		tx.Drop(eventlog.Table{Name: "log.streams"})
		tx.Drop(eventlog.Table{Name: "fold.projects"})
	})
	damaged := contents(t, homeDir)[home.DatabaseFile]
	rebuilt, err := homeDir.Rebuild(t.Context())
	succeed(t, err)
	kept, _ := os.ReadFile(rebuilt.Replaced)
	if string(kept) != damaged || len(rebuilt.Lost) > 0 || rebuilt.Events != 1 {
		t.Errorf("got %+v, with %d bytes kept", rebuilt, len(kept))
	}
	_, err = homeDir.Compact(t.Context())
	succeed(t, err, homeDir.WithStore(t.Context(), func(store *fold.Store) error {
		return store.View(func(v *fold.View) error {
			if got := v.Side().Get(table, key); !bytes.Equal(got, []byte("cursor")) {
				t.Errorf("the cursor is %q", got)
			}
			return nil
		})
	}))
	if exported(t, homeDir) != sound {
		t.Error("the state is not that from before the damage")
	}
}

func TestRebuildNamesTheBookkeepingThatItCannotRead(t *testing.T) {
	t.Parallel()
	d := start(t, "p")
	d.Stop()
	homeDir, size := d.Config.Home, os.Getpagesize()
	sound, value := exported(t, homeDir), bytes.Repeat([]byte("cursor"), size/8)
	daemontest.Tamper(t, homeDir, func(tx *eventlog.Tx) {
		tx.Put(eventlog.Table{Name: "federation.cursors"}, []byte("project"), value)
	})
	file := []byte(contents(t, homeDir)[home.DatabaseFile])
	clear(file[bytes.Index(file, value)/size*size:][:size])
	succeed(t, os.WriteFile(homeDir.Path(home.DatabaseFile), file, 0o600))
	rebuilt, err := homeDir.Rebuild(t.Context())
	succeed(t, err)
	if !slices.Equal(rebuilt.Lost, []string{"federation.cursors"}) || exported(t, homeDir) != sound {
		t.Errorf("got %+v", rebuilt)
	}
}
