package backup_test

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/goleak"

	"github.com/katacron/katacron/backup"
	"github.com/katacron/katacron/eventlog"
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/daemon"
	"github.com/katacron/katacron/internal/daemon/daemontest"
	"github.com/katacron/katacron/internal/daemon/home"
	"github.com/katacron/katacron/proto"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const options = `{"big":12345678901234567890123,"price":1.10,"text":"<é\u2028/>"}`

func succeed(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

func start(t *testing.T, projects ...string) *daemontest.Daemon {
	t.Helper()
	d := daemontest.New(t, daemon.Config{})
	for _, name := range projects {
		d.Do("POST projects", `{"name":%q}`, name)
	}
	return d
}

func lines(text string) []string { return slices.Collect(strings.Lines(text)) }

func export(t *testing.T, store *fold.Store, w io.Writer) error {
	_, err := backup.Export(t.Context(), store, w, backup.ExportOptions{})
	return err
}

// importAndExport imports a backup into a new log, verifies that, and exports it.
func importAndExport(t *testing.T, text string) (string, proto.Verification) {
	t.Helper()
	log, err := eventlog.Open(filepath.Join(t.TempDir(), "kata.db"), eventlog.Options{Scratch: true})
	succeed(t, err)
	defer func() { succeed(t, log.Close()) }()
	imported, err := backup.Import(t.Context(), strings.NewReader(text), log, backup.ImportOptions{})
	succeed(t, err)
	store, err := fold.Open(t.Context(), log, fold.Options{Now: time.Now})
	succeed(t, err)
	verified, err := backup.Verify(t.Context(), store, backup.VerifyOptions{ScratchDir: t.TempDir()})
	var out strings.Builder
	_, exportErr := backup.Export(t.Context(), store, &out, backup.ExportOptions{Files: imported.Files})
	succeed(t, err, exportErr)
	if diff := cmp.Diff(imported.Verification, verified); diff != "" {
		t.Errorf("the import's result is not that of a verification (-import +verify):\n%s", diff)
	}
	return out.String(), imported.Verification
}

// roundTrip stops the daemon, checks that its backup restores it exactly, and returns the backup.
func roundTrip(t *testing.T, d *daemontest.Daemon) string {
	t.Helper()
	d.Stop()
	return homeRoundTrip(t, d.Config.Home)
}

func homeRoundTrip(t *testing.T, homeDir home.Dir) string {
	t.Helper()
	var first strings.Builder
	var want proto.Verification
	succeed(t, homeDir.WithStore(t.Context(), func(store *fold.Store) (err error) {
		want, err = backup.Verify(t.Context(), store, backup.VerifyOptions{ScratchDir: t.TempDir()})
		return errors.Join(err, export(t, store, &first))
	}))
	second, got := importAndExport(t, first.String())
	if diff := cmp.Diff(want, got) + cmp.Diff(lines(first.String()), lines(second)); diff != "" {
		t.Errorf("the restored state differs (-original +restored):\n%s", diff)
	}
	return first.String()
}

func restartLater(d *daemontest.Daemon, by time.Duration) {
	d.Stop()
	d.Advance(by)
	d.Start()
}

func awaitRequests(t *testing.T, d *daemontest.Daemon, project, address string, count int) {
	t.Helper()
	daemontest.Eventually(t, "the requests are in the inbox", func() bool {
		return len(d.Get("projects/"+project+"/inbox?for="+address).Each("requests", "ref")) >= count
	})
}

// writeEverything leaves every type of a project's own events in the project.
func writeEverything(t *testing.T, d *daemontest.Daemon, project string) {
	t.Helper()
	p := " projects/" + project
	definitions := map[string]string{"job": daemontest.JobWithOptions(options), "workflow": daemontest.Workflow}
	for noun, definition := range definitions {
		path := p + "/cron/" + noun + "s/" + daemontest.UID()
		r := d.Do("PUT"+path, `{"name":"first","definition":%s}`, definition)
		version := r.Text("events.0.uid")
		r = d.Do("PUT"+path, `{"name":"second","expected_event_uid":%q,"definition":%s}`, version, definition)
		for _, route := range []string{"DELETE" + path, "POST" + path + "/restore", "DELETE" + path} {
			r = d.Do(route, `{"expected_event_uid":%q}`, r.Text("events.0.uid"))
		}
	}
	parent := d.With("Idempotency-Key", project).Do("POST"+p+"/issues", `{"title":"parent"}`).Text("issue.uid")
	job := d.Job(project, daemontest.NativeJob(parent))
	run := p + "/cron/runs/" + daemontest.UID()
	issue := p + "/issues/" + parent
	d.Do("PUT"+run, daemontest.Observation(job))
	const startedAt = `"started_at":"2026-01-01T09:00:00.123456789+05:30"`
	d.Do("PUT"+run, daemontest.Observation(job, `"expected_revision":1`, startedAt))
	d.Do("PATCH"+issue, `{"body":"two\r\nlines"}`)
	d.Do("POST"+issue+"/comments", `{"body":"noted","teammate":"adapter"}`)
	for _, verb := range []string{"claim", "unassign", "close", "reopen", "delete", "restore"} {
		d.Do("POST"+issue+"/actions/"+verb, "")
	}
	d.Do("POST"+issue+"/metadata", `{"patch":{"deadline_on":"2020-01-01","exact":%s}}`, options)
	awaitRequests(t, d, project, "owner", 1)
	restartLater(d, 2*time.Hour)
	awaitRequests(t, d, project, "worker", 2)
	d.Do("POST"+p+"/cron/jobs/"+job.Text("job.uid")+"/repair", `{"through":%q}`, d.Now().Format(time.RFC3339))

	recurrence := p + "/recurrences/" + d.Do("POST"+p+"/recurrences", daemontest.Recurrence).Text("recurrence.uid")
	daily := strings.Replace(daemontest.Recurrence, "WEEKLY", "DAILY", 1)
	current := d.Do("PUT"+recurrence, daily).Text("recurrence.current_issue_uid")
	d.Do("POST"+p+"/issues/"+current+"/actions/close", "")
	d.Do("DELETE"+recurrence, "")
	d.Do("POST"+p+"/archive", "")
	d.Do("POST"+p+"/restore", "")
}

func TestRestoreOfEveryKindOfRecordExportsTheSameBytes(t *testing.T) {
	t.Parallel()
	d := start(t, "older", "target", "newer", "apart")
	for _, project := range []string{"older", "target", "newer"} {
		writeEverything(t, d, project)
	}
	moved := d.Issue("apart", "moved")
	d.Do("POST projects/apart/issues/"+moved+"/comments", `{"body":"travels along"}`)
	d.Do("POST projects/apart/issues/"+moved+"/actions/move", `{"project":"older"}`)
	d.Do("POST projects/older/issues/"+moved+"/actions/move", `{"project":"newer"}`)
	d.Do("POST projects/older/merge", `{"target":"target"}`)
	d.Do("POST projects/newer/merge", `{"target":"target"}`)
	d.Do("PATCH projects/apart", `{"name":"older"}`)
	d.Do("POST projects/older/archive", "")
	token := d.Do("POST tokens", `{"actor":"a","role":"read"}`)
	d.Do("DELETE tokens/"+token.Text("token.id"), "")
	spoke := start(t)
	for range 2 {
		code := d.Do("POST projects/target/federation/invites", `{"name":"edge"}`).Text("code")
		spoke.Do("POST federation/join", `{"code":%q,"replace":true}`, code)
	}

	if !strings.Contains(roundTrip(t, spoke), `"hub_tag"`) {
		t.Error("the spoke's backup lacks the tags with which it could heal its hub")
	}
	text := roundTrip(t, d)
	var kinds []string
	for _, line := range lines(text) {
		kinds = append(kinds, strings.Split(line, `"`)[3])
	}
	const wantKinds = "meta project issue cron_job cron_workflow cron_run issue_comment recurrence " +
		"token enrollment binding event end"
	if got := strings.Join(slices.Compact(kinds), " "); got != wantKinds {
		t.Errorf("the kinds come as %s", got)
	}
	for prefix, verbs := range map[string]string{
		"project":       "created renamed archived restored merged",
		"recurrence":    "created updated deleted",
		"cron.job":      "created updated deleted restored",
		"cron.workflow": "created updated deleted restored",
		"cron.run":      "observed",
		"token":         "created revoked",
		"federation":    "bound invited joined revoked",
		"issue": "created updated assigned unassigned closed reopened deleted restored commented " +
			"metadata_updated date_reached checkpointed checkpoint_repaired departed arrived",
	} {
		for verb := range strings.FieldsSeq(verbs) {
			if !strings.Contains(text, `"type":"`+prefix+"."+verb+`"`) {
				t.Errorf("the history has no %s.%s event", prefix, verb)
			}
		}
	}
	if strings.Contains(text, token.Text("plaintext")) || strings.Contains(text, d.Token) {
		t.Error("the backup holds a token's secret")
	}
}

func TestAnyMixOfMovesAndMergesRestores(t *testing.T) {
	t.Parallel()
	for seed := range uint64(12) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			random := rand.New(rand.NewPCG(seed, 0))
			pick := func(from ...string) string { return from[random.IntN(len(from))] }
			projects := []string{"a", "b", "c", "d"}
			d := start(t, projects...)
			for step := range 120 {
				project, other := pick(projects...), pick(projects...)
				issues := d.Get("projects/"+project+"/issues?status=all&include_deleted=true").Each("issues", "uid")
				if step%40 == 39 && project != other {
					d.Do("POST projects/"+project+"/merge", `{"target":%q}`, other)
					projects = slices.DeleteFunc(projects, func(name string) bool { return name == project })
					continue
				}
				if len(issues) < 2 {
					keyed := d.With("Idempotency-Key", fmt.Sprint(step%7))
					keyed.Try("POST projects/"+project+"/issues", `{"title":"t","metadata":{"k":0}}`)
					continue
				}
				route, body, _ := strings.Cut(pick(
					`POST/actions/move {"project":"`+other+`"}`, `POST/actions/move {"project":"`+other+`"}`,
					`PATCH {"parent":"`+pick(issues...)+`"}`,
					`POST/comments {"body":"b"}`,
					`POST/metadata {"patch":{"k":`+pick("1", "null")+`}}`,
					`POST/actions/notify {"to":"w","message":"m"}`, `POST/actions/clear {"to":"w"}`,
					"POST/actions/"+pick("close", "reopen", "claim", "unassign", "delete", "restore"),
				), " ")
				method := strings.Split(route, "/")[0]
				path := "projects/" + project + "/issues/" + pick(issues...) + route[len(method):]
				if r := d.Try(method+" "+path, body); r.Status >= 500 {
					t.Fatal(r.Body)
				}
			}
			roundTrip(t, d)
		})
	}
}

func TestEmptyAndLongHistoriesRestore(t *testing.T) {
	t.Parallel()
	roundTrip(t, start(t))

	d := start(t, "p")
	job := d.Job("p", daemontest.NativeJob(d.Issue("p", "parent"))).Text("job.uid")
	d.Do("POST projects/p/issues", `{"title":"a long line","body":%q}`, strings.Repeat("x", 200<<10))
	restartLater(d, 2100*time.Hour)
	daemontest.Eventually(t, "all is delivered", func() bool {
		return d.Get("projects/p/cron/jobs/"+job+"/status").Text("backlog.missed") == "0"
	})
	if events := strings.Count(roundTrip(t, d), `{"kind":"event"`); events < 2100 {
		t.Errorf("%d events do not fill more than one batch", events)
	}
}

func TestRestoredDaemonCarriesOnWhereItWas(t *testing.T) {
	t.Parallel()
	d := start(t, "p")
	parent := d.With("Idempotency-Key", "k").Do("POST projects/p/issues", `{"title":"parent"}`).Text("issue.uid")
	d.Job("p", daemontest.NativeJob(parent))
	restartLater(d, 2*time.Hour)
	awaitRequests(t, d, "p", "worker", 2)
	token := d.Do("POST tokens", `{"actor":"a","role":"read"}`).Text("plaintext")
	instance := d.Get("status").Text("instance_uid")

	homeDir := home.Dir(t.TempDir())
	_, err := homeDir.Restore(t.Context(), strings.NewReader(d.Get("export").Body), home.RestoreOptions{})
	succeed(t, err)
	restored := daemontest.New(t, daemon.Config{Home: homeDir})
	restartLater(restored, 3*time.Hour)
	awaitRequests(t, restored, "p", "worker", 3)
	if children := restored.Get("projects/p/issues?parent="+parent).Each("issues", "title"); len(children) != 3 {
		t.Errorf("the children are %v, want one more than the two", children)
	}
	restored.As(token).Get("status").Want("instance_uid", instance)
	restored.With("Idempotency-Key", "k").Do("POST projects/p/issues", `{"title":"parent"}`).Want("issue.uid", parent)
}
