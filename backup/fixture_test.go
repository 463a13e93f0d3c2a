package backup_test

import (
	"encoding/json"
	"flag"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/katacron/katacron/backup"
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/daemon"
	"github.com/katacron/katacron/internal/daemon/daemontest"
	"github.com/katacron/katacron/internal/daemon/home"
	"github.com/katacron/katacron/proto"
)

// Each directory of testdata holds what one version wrote for a hub and for its spoke. Their keys open nothing.
// Released fixtures are never rewritten: they stand for the files that people have.
// If one no longer opens, mend the code. A new format or event type gets a new directory:
//
//	go test ./backup -run Fixture -write-fixtures v5
var writeFixtures = flag.String("write-fixtures", "",
	"write fixtures to this directory of testdata, which must not exist")

const databaseFixture, backupFixture, expectationFixture = ".db.zst", ".jsonl.zst", ".json"

type expectation struct {
	// At is the time at which nothing is due.
	At      time.Time      `json:"at"`
	Records map[string]int `json:"records"`
	Answers map[string]any `json:"answers"`
}

func decodeExactly(t *testing.T, text string, into any) {
	t.Helper()
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	succeed(t, decoder.Decode(into))
}

func readFixture(t *testing.T, path string) string {
	t.Helper()
	file, err := os.Open(path)
	succeed(t, err)
	defer file.Close()
	var text strings.Builder
	succeed(t, backup.ReadFile(path, file, func(r io.Reader) error { _, err := io.Copy(&text, r); return err }))
	return text.String()
}

var eventType = regexp.MustCompile(`"type":"([a-z_.]+)","uid":"\w+"}$`)

// countRecords counts a backup's lines by kind, and its events by type.
func countRecords(text string) map[string]int {
	counts := map[string]int{}
	for _, line := range lines(text) {
		counts[strings.Split(line, `"`)[3]]++
	}
	for _, event := range dataOf(text, "event") {
		counts[eventType.FindStringSubmatch(event)[1]]++
	}
	// A round trip holds no keys, and so none of the records that come only with them.
	delete(counts, "key")
	delete(counts, "progress")
	delete(counts, "config")
	return counts
}

// within returns got without the members that want lacks, since a later version may add some.
func within(want, got any) any {
	switch got := got.(type) {
	case map[string]any:
		want, _ := want.(map[string]any)
		for name, value := range got {
			got[name] = within(want[name], value)
			if want[name] == nil && value != nil {
				delete(got, name)
			}
		}
	case []any:
		want, _ := want.([]any)
		for i := range min(len(want), len(got)) {
			got[i] = within(want[i], got[i])
		}
	}
	return got
}

// serveAlone serves a home at a fixed time. Its projects leave their federation
// first, so that it neither dials nor listens on the address that it once had.
func serveAlone(t *testing.T, homeDir home.Dir, at time.Time) daemontest.Caller {
	t.Helper()
	succeed(t, homeDir.WithStore(t.Context(), func(store *fold.Store) error {
		return store.Update(t.Context(), func(tx *fold.Tx) error {
			for _, old := range slices.Collect(tx.Bindings()) {
				local := &proto.Binding{ProjectUID: old.ProjectUID, Role: proto.RoleLocal, Disabled: true}
				draft := fold.Draft{Type: proto.FederationBound, Actor: proto.SystemActor, Payload: local}
				if err := tx.Emit(draft); err != nil {
					return err
				}
			}
			return nil
		})
	}))
	c := start(t).Caller
	url, stop, err := daemontest.Launch(daemon.Config{Home: homeDir, Now: func() time.Time { return at }})
	succeed(t, err)
	t.Cleanup(func() { c.HTTP.CloseIdleConnections(); succeed(t, stop()) })
	c.URL = url
	c.Token, err = homeDir.OwnerToken()
	succeed(t, err)
	return c
}

func TestFixtureOfEveryVersionOpensWhole(t *testing.T) {
	if *writeFixtures != "" {
		makeFixtures(t, filepath.Join("testdata", *writeFixtures))
	}
	t.Parallel()
	all, _ := filepath.Glob("testdata/v*/*" + expectationFixture)
	covered := map[string]bool{}
	for _, path := range all {
		var want expectation
		decodeExactly(t, readFixture(t, path), &want)
		for name := range want.Records {
			covered[name] = true
		}
		base := strings.TrimSuffix(path, expectationFixture)
		for _, suffix := range []string{databaseFixture, backupFixture} {
			t.Run(base+suffix, func(t *testing.T) {
				t.Parallel()
				homeDir, content := home.Dir(t.TempDir()), readFixture(t, base+suffix)
				if suffix == databaseFixture {
					succeed(t, os.WriteFile(homeDir.Path(home.DatabaseFile), []byte(content), 0o600))
				} else {
					restored, err := homeDir.Restore(t.Context(), strings.NewReader(content), home.RestoreOptions{})
					succeed(t, err)
					if !restored.KeyRestored || restored.Config == "" {
						t.Errorf("the key or the config is lost: %+v", restored)
					}
				}
				if diff := cmp.Diff(want.Records, countRecords(homeRoundTrip(t, homeDir))); diff != "" {
					t.Errorf("records (-want +got):\n%s", diff)
				}
				c := serveAlone(t, homeDir, want.At)
				c.Do("POST verify", "").Want("ok", "true")
				for path, answer := range want.Answers {
					var got any
					decodeExactly(t, c.Get(path).Body, &got)
					if diff := cmp.Diff(answer, within(answer, got)); diff != "" {
						t.Errorf("%s (-want +got):\n%s", path, diff)
					}
				}
			})
		}
	}
	types := regexp.MustCompile(`EventType = "(.*)"`).FindAllStringSubmatch(readFixture(t, "../proto/payload.go"), -1)
	if len(types) == 0 {
		t.Error("the event types are no longer where this test looks for them")
	}
	for _, name := range types {
		if !covered[name[1]] {
			t.Errorf("no fixture has a %s event", name[1])
		}
	}
}

// writeTriggersAndPings has a ping start a chain, and gives the other kinds of trigger too.
func writeTriggersAndPings(t *testing.T, hub *daemontest.Daemon) {
	add := func(name, rest string, args ...any) (uid, path string) {
		const common = `"version":1,"kind":"job","enabled":true,"issue":{"kind":"on-failure"},` +
			`"overlap":"forbid","catchup":"skip"`
		uid = hub.Do("POST projects/p/cron/jobs", `{"name":"`+name+`","definition":{`+common+`,`+rest+`}}`, args...).
			Text("job.uid")
		return uid, "projects/p/cron/jobs/" + uid
	}
	const command = `"action":{"kind":"execute","command":"true"}`
	upstream, pinged := add("pinged", `"trigger":{"kind":"manual"},"action":{"kind":"execute"},`+
		`"runner":{"placement":"external"},"monitor":{"period_seconds":86400}`)
	add("downstream", command+`,"trigger":{"kind":"after","after":{"job_uids":[%q]}}`, upstream)
	_, daily := add("daily", command+`,"trigger":{"kind":"cron","cron":"0 3 * * *"},`+
		`"runner":{"env":{"MODE":"quick"},"retries":2,"retry_delay_seconds":60}`)

	hub.Do("POST projects/p/cron/ping-key", "")
	hub.Do("POST "+pinged+"/ping-url", "")
	url := hub.Do("POST "+pinged+"/ping-url/rotate", "").Text("url")
	res, err := hub.HTTP.Get(url + "?rid=123e4567-e89b-12d3-a456-426614174000")
	succeed(t, err)
	succeed(t, res.Body.Close())
	daemontest.Eventually(t, "the chain has fired", func() bool {
		return strings.Contains(hub.Get("export").Body, string(proto.JobTriggeredAfter))
	})
	hub.Do("POST "+daily+"/trigger", `{"id":"full","env":{"MODE":"full"}}`)
	hub.Do("POST "+daily+"/backfills", `{"from":"2020-01-01T00:00:00Z","to":"2020-01-03T00:00:00Z"}`)
	hub.Do("POST "+daily+"/backfills/cancel", "{}")
}

func makeFixtures(t *testing.T, dir string) {
	succeed(t, os.MkdirAll("testdata", 0o755), os.Mkdir(dir, 0o755))
	hub, spoke := start(t, "p", "merged"), start(t)
	writeEverything(t, hub, "p")
	hub.Do("POST projects/merged/issues/"+hub.Issue("merged", "moved")+"/actions/move", `{"project":"p"}`)
	hub.Do("PATCH projects/merged", `{"name":"renamed"}`)
	hub.Do("POST projects/renamed/merge", `{"target":"p"}`)
	hub.Do("POST alerts/silences", `{"project":"p","job":"backup-*","for_seconds":3600}`)
	hub.Do("POST tokens", `{"actor":"analyst","role":"write","project":"p"}`)
	hub.Do("DELETE tokens/"+hub.Do("POST tokens", `{"actor":"auditor","role":"read"}`).Text("token.id"), "")
	job := hub.Do("POST projects/p/cron/jobs", `{"name":"review","definition":%s}`, daemontest.Job)
	finished := strings.Replace(daemontest.Observation(job), "running", "succeeded", 1)
	hub.Do("PUT projects/p/cron/runs/"+daemontest.UID(), finished)
	restartLater(hub, 40*time.Minute)
	hub.Do("PUT projects/p/retention", `{"keep_runs_seconds":1800}`)
	daemontest.Eventually(t, "the run is pruned", func() bool {
		return hub.Get("projects/p/retention").Text("expired_runs") == "0"
	})
	hub.Do("POST projects/p/cron/jobs/"+job.Text("job.uid")+"/trigger", `{"id":"by-hand"}`)
	hub.Do("POST projects/p/cron/skips", `{"skips":[{"job_uid":%q,"definition_event_uid":%q,`+
		`"first":%[3]q,"last":%[3]q,"count":1,"reason":"NotApproved","machine":"edge","left_to_others":true}]}`,
		job.Text("job.uid"), job.Text("job.definition_event_uid"), hub.Now().UTC().Format(time.RFC3339))
	running := hub.Do("PUT projects/p/cron/runs/"+daemontest.UID(), daemontest.Observation(job))
	hub.Do("POST projects/p/cron/runs/"+running.Text("run.uid")+"/cancel", "{}")
	watched := hub.Do("POST projects/p/cron/jobs",
		`{"name":"watched","definition":{"monitor":{},"runner":{"placement":"external"},%s}`, daemontest.Job[1:])
	failed := strings.Replace(daemontest.Observation(watched), "running", "failed", 1)
	hub.Do("PUT projects/p/cron/runs/"+daemontest.UID(), failed)
	daemontest.Eventually(t, "the job has an alert", func() bool {
		return hub.Get("projects/p/cron/jobs/"+watched.Text("job.uid")+"/status").Raw("watches.0.cause") != ""
	})
	hub.Do("POST projects/p/cron/jobs/"+watched.Text("job.uid")+"/retire", `{"retiree":"owner"}`)
	daemontest.Eventually(t, "the alert has ended", func() bool {
		return hub.Get("projects/p/cron/jobs/"+watched.Text("job.uid")+"/status").Raw("watches.0.cause") == ""
	})
	leased := "POST projects/p/issues/" + hub.Issue("p", "leased") + "/lease"
	hub.Do(leased, "{}")
	hub.Do(leased, `{"release":true}`)

	spoke.Advance(hub.Now().Sub(spoke.Now()))
	join := func(grant string) {
		code := hub.Do("POST projects/p/federation/invites", `{"name":"edge","grant":%q}`, grant).Text("code")
		spoke.Do("POST federation/join", `{"code":%q,"replace":true,"force":true}`, code)
	}
	// What the spoke wrote under one grant is refused under a narrower one.
	join("write")
	spoke.Do("POST projects/p/federation/disable", "")
	spoke.Job("p", daemontest.Job)
	spoke.Do("POST projects/p/cron/workflows", `{"name":"refused","definition":%s}`, daemontest.Workflow)
	join("evidence")
	spoke.Try("POST projects/p/federation/enable", "")
	spoke.Do("PUT projects/p/cron/runs/"+daemontest.UID(), finished)
	spoke.Do("POST projects/p/federation/sync", "").Want("quarantined", "2")
	quarantined := spoke.Get("projects/p/federation/quarantine").Text("events.0.uid")
	spoke.Do("POST projects/p/federation/quarantine/"+quarantined+"/discard", "")

	const runner = `{"executor_label":"edge","start_uid":%q,"state":"stopped","os":"linux","arch":"amd64"}`
	spoke.Do("POST projects/p/cron/check-ins", `{"runner":`+runner+`}`, daemontest.UID())
	spoke.Do("POST projects/p/federation/sync", "")
	takingAll := strings.Replace(runner, `"edge"`, `"own","jobs":["*"]`, 1)
	hub.Do("POST projects/p/cron/check-ins", `{"runner":`+takingAll+`}`, daemontest.UID())
	hub.Do("POST projects/p/machines/own/tags", `{"set":{"role":"db"}}`)
	hub.Do("POST projects/p/cron/jobs/"+job.Text("job.uid")+"/trigger", `{"id":"aimed","target":"role=db"}`)
	writeTriggersAndPings(t, hub)
	code := hub.Do("POST projects/p/machine-codes", `{"tags":{"role":"db"},"ephemeral_seconds":1}`).Text("code")
	ephemeral := start(t)
	ephemeral.Advance(hub.Now().Sub(ephemeral.Now()))
	ephemeral.Do("POST federation/join", `{"code":%q,"name":"ephemeral"}`, code)
	ephemeral.Stop()
	daemontest.Eventually(t, "the ephemeral machine is removed", func() bool {
		return hub.Try("GET projects/p/machines/ephemeral", "").Status == 404
	})

	daemons := map[string]*daemontest.Daemon{"hub": hub, "spoke": spoke}
	for _, name := range []string{"spoke", "hub"} {
		d := daemons[name]
		base := filepath.Join(dir, name)
		d.Config.Settings = "timezone = 'UTC'\n"
		restartLater(d, 0)
		text := d.Get("export?with_keys=true&with_config=true").Body
		want := expectation{At: d.Now().UTC(), Records: countRecords(text), Answers: map[string]any{}}
		for _, path := range []string{
			"tokens",
			"projects/p",
			"projects/p/issues?status=all&include_deleted=true",
			"projects/p/inbox?for=worker",
			"projects/p/cron/runs",
			"projects/p/cron/jobs/" + job.Text("job.uid") + "/skips",
			"projects/p/cron/jobs?include_deleted=true",
			"projects/p/cron/workflows?include_deleted=true",
			"projects/p/recurrences?include_deleted=true",
		} {
			var answer any
			decodeExactly(t, d.Get(path).Body, &answer)
			want.Answers[path] = answer
		}
		d.Stop()
		encoded, err := json.MarshalIndent(want, "", "\t")
		database := readFixture(t, d.Config.Home.Path(home.DatabaseFile))
		succeed(t, err,
			os.WriteFile(base+expectationFixture, append(encoded, '\n'), 0o644),
			backup.WriteFile(base+backupFixture, writing(text)),
			backup.WriteFile(base+databaseFixture, writing(database)),
		)
	}
}
