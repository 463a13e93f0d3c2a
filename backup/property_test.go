package backup_test

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/katacron/katacron/internal/daemon/daemontest"
	"github.com/katacron/katacron/proto"
)

// awkward is what could mislead code that splices JSON without parsing it.
var awkward = []string{
	`"`, `\`, `\\`, `\"`, `"}`, `{[`, `]},`, `é日本🙂`, "\u2028", "<&>", `\u0041`,
	`,"project_uid":`, `,"project_uid":"01ARZ3NDEKTSV4RRFFQ69G5FAV"`,
	`","created_at":"`, `"payload":{`, `{"kind":"end","data":{}}`,
}

// history writes at random. Many of its requests are refused, and none may fail.
type history struct {
	*daemontest.Daemon
	t        *testing.T
	random   *rand.Rand
	projects []string
	jobs     map[string][]daemontest.Reply
	runs     map[string][]func(report string)
}

func (h *history) pick(from ...string) string { return from[h.random.IntN(len(from))] }

// text returns a JSON string.
func (h *history) text() string {
	quoted, _ := json.Marshal("x" + h.pick(awkward...) + h.pick(awkward...))
	return string(quoted)
}

func (h *history) object() string {
	return fmt.Sprintf(`{"a":1.10,"project_uid":%s,%s:[{"created_at":{},"payload":%s}]}`, h.text(), h.text(), h.text())
}

func (h *history) try(route, body string, args ...any) daemontest.Reply {
	r := h.Try(route, body, args...)
	if r.Status >= 500 {
		h.t.Fatalf("%s: %s", route, r.Body)
	}
	return r
}

func (h *history) runReport() string {
	status := h.pick("running", "unknown", "succeeded", "failed", "cancelled")
	return fmt.Sprintf(`"status":%q,"summary":{"version":1,"message":%s}%s`, status,
		h.text(), h.pick("", `,"started_at":"2026-01-01T09:00:00.120+05:30"`))
}

func (h *history) newRun(project string) {
	job := h.jobs[project][h.random.IntN(len(h.jobs[project]))]
	path := "projects/" + project + "/cron/runs/" + daemontest.UID()
	identity := fmt.Sprintf(`"actor":%q,"executor_label":%s,"job_uid":%q,"definition_event_uid":%q`,
		h.pick("worker", "analyst"), h.text(), job.Text("job.uid"), job.Text("job.definition_event_uid"))
	revision := "0"
	observe := func(report string) {
		if r := h.try("PUT "+path, `{%s,%s,"expected_revision":%s}`, identity, report, revision); r.Status < 300 {
			revision = r.Text("run.revision")
		}
	}
	observe(h.runReport())
	h.runs[project] = append(h.runs[project], observe)
}

func (h *history) step() {
	project := h.pick(h.projects...)
	p := " projects/" + project
	issues := h.Get(p[1:]+"/issues?status=all&include_deleted=true").Each("issues", "uid")
	switch n := h.random.IntN(20); {
	case n < 1 || len(issues) == 0:
		h.Do("POST"+p+"/issues", `{"title":%s,"metadata":{"project_uid":%s}}`, h.text(), h.object())
	case n < 2 || len(h.jobs[project]) == 0:
		h.jobs[project] = append(h.jobs[project], h.Job(project, daemontest.JobWithOptions(h.object())))
	case n < 6 || len(h.runs[project]) == 0:
		h.newRun(project)
	case n < 11:
		h.runs[project][h.random.IntN(len(h.runs[project]))](h.runReport())
	case n < 13:
		path := p + "/cron/jobs/" + h.pick(h.Get(p[1:]+"/cron/jobs?include_deleted=true").Each("jobs", "uid")...)
		version := h.Get(path[1:]+"/history").Each("versions", "event_uid")
		expected := `"expected_event_uid":"` + h.pick(version[0], version[len(version)-1]) + `"`
		if route := h.pick("PUT"+path, "DELETE"+path, "POST"+path+"/restore"); route[:3] == "PUT" {
			h.try(route, `{"name":%s,%s,"definition":%s}`, h.text(), expected, daemontest.Job)
		} else {
			h.try(route, "{"+expected+"}")
		}
	case n < 14:
		h.try("POST"+p+"/cron/jobs", `{"name":%s,"definition":%s}`, h.text(), daemontest.NativeJob(h.pick(issues...)))
	case n < 15:
		token := h.Do("POST tokens", `{"actor":"analyst","role":"read"%s}`, h.pick("", `,"project":"`+project+`"`))
		if h.random.IntN(2) == 0 {
			h.Do("DELETE tokens/"+token.Text("token.id"), "")
		}
	case n < 16:
		h.try("POST"+p+"/issues/"+h.pick(issues...)+"/actions/move", `{"project":%q}`, h.pick(h.projects...))
	case n < 17:
		h.try("POST"+p+"/issues/"+h.pick(issues...)+"/comments", `{"body":%s}`, h.text())
	case n < 18:
		h.try("POST"+p+"/issues/"+h.pick(issues...)+"/actions/"+h.pick("close", "reopen", "delete", "restore"), "")
	default:
		h.Do("PUT"+p+"/retention", `{"keep_runs_seconds":%s}`, h.pick("0", "1800", "5400"))
	}
}

// age lets an hour pass, and waits for the prunes and deliveries that are then due.
func (h *history) age() {
	restartLater(h.Daemon, time.Hour+time.Minute)
	for _, project := range h.projects {
		p := "projects/" + project
		// Setting the retention again ends the wait that follows so long a gap.
		if retention := h.Get(p + "/retention"); retention.Raw("hold") != "" {
			h.Do("PUT "+p+"/retention", `{"keep_runs_seconds":%s}`, retention.Raw("keep_runs_seconds"))
		}
		daemontest.Eventually(h.t, "the runs are pruned", func() bool {
			return h.Get(p+"/retention").Text("expired_runs") == "0"
		})
		for _, job := range h.Get(p+"/cron/jobs").Each("jobs", "uid") {
			daemontest.Eventually(h.t, "the children are delivered", func() bool {
				status := h.Get(p + "/cron/jobs/" + job + "/status")
				missed := status.Raw("backlog.missed")
				return status.Raw("delivering") != "true" || missed == "0" || missed == ""
			})
		}
	}
}

func canonical(t *testing.T, text string) string {
	t.Helper()
	data, err := proto.Canonical([]byte(text))
	succeed(t, err)
	return string(data)
}

// dataOf returns the data of a backup's lines of one kind, as it is spelled there.
func dataOf(text, kind string) (all []string) {
	for _, line := range lines(text) {
		if data, ok := strings.CutPrefix(line, `{"kind":"`+kind+`","data":`); ok {
			all = append(all, strings.TrimSuffix(data, "}\n"))
		}
	}
	return all
}

// asInBackup returns a run or an event without the fields that the API adds for its readers.
func asInBackup(t *testing.T, record string) string {
	var members map[string]json.RawMessage
	succeed(t, json.Unmarshal([]byte(record), &members))
	for _, added := range []string{"job_name", "workflow_name", "issue_short_id", "event_id", "event_uid"} {
		delete(members, added)
	}
	encoded, err := json.Marshal(members)
	succeed(t, err)
	return canonical(t, string(encoded))
}

// wantLinesAsTheAPIAnswers compares the lines that are spliced together with records that were encoded.
func (h *history) wantLinesAsTheAPIAnswers(project, text string) {
	t, p := h.t, "projects/"+project
	var runs, events, wantRuns, wantEvents []string
	for _, run := range h.Get(p+"/cron/runs?limit=100").Each("runs", "") {
		wantRuns = append(wantRuns, asInBackup(t, run))
	}
	for _, event := range h.Get(p+"/events?limit=1000").Each("events", "") {
		wantEvents = append(wantEvents, asInBackup(t, event))
	}
	slices.Reverse(wantRuns) // a backup has the oldest first
	runs = dataOf(text, "cron_run")
	uid := h.Get(p).Raw("project.uid")
	for _, data := range dataOf(text, "event") {
		var members map[string]json.RawMessage
		succeed(t, json.Unmarshal([]byte(data), &members))
		if data != canonical(t, data) {
			t.Errorf("this line is not canonical: %s", data)
		}
		if string(members["project_uid"]) != uid {
			data = strings.Replace(data, `"merged_into":`+uid+`,`, "", 1)
		}
		if members["project_uid"] != nil {
			events = append(events, data)
		}
	}
	if diff := cmp.Diff(wantRuns, runs) + cmp.Diff(wantEvents, events); diff != "" {
		t.Errorf("project %s (-API +backup):\n%s", project, diff)
	}
}

func TestAnyHistoryRestoresToTheSameBytesWholeAndByProject(t *testing.T) {
	t.Parallel()
	seeds := uint64(8)
	if testing.Short() {
		seeds = 2
	}
	for seed := range seeds {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			h := &history{
				Daemon:   start(t, "a", "b", "c"),
				t:        t,
				random:   rand.New(rand.NewPCG(seed, 1)),
				projects: []string{"a", "b", "c"},
				jobs:     map[string][]daemontest.Reply{},
				runs:     map[string][]func(string){},
			}
			for round := range 4 {
				for range 45 {
					h.step()
				}
				if round == 2 && h.try("POST projects/c/merge", `{"target":"a"}`).Status == 200 {
					h.projects = h.projects[:2]
				}
				if round == 3 {
					h.Do("PUT projects/a/retention", `{"keep_runs_seconds":5400}`)
				}
				h.age()
			}
			verified := h.Do("POST verify", "").Want("ok", "true")
			digests := strings.Join(verified.Each("projects", "digest"), " ")
			for _, project := range h.projects {
				text := h.Get("projects/" + project + "/export").Body
				h.wantLinesAsTheAPIAnswers(project, text)
				second, restored := importAndExport(t, text)
				// The one is of a project and the other of a whole daemon, which only their first and last lines say.
				body := func(text string) []string { all := lines(text); return all[1 : len(all)-1] }
				if diff := cmp.Diff(body(text), body(second)); diff != "" {
					t.Errorf("project %s (-original +restored):\n%s", project, diff)
				}
				if len(restored.Projects) != 1 || !strings.Contains(digests, restored.Projects[0].Digest.String()) {
					t.Errorf("project %s restores to %+v, want one digest of %s", project, restored.Projects, digests)
				}
			}
			text := roundTrip(t, h.Daemon)
			if !strings.Contains(text, `"type":"cron.run.pruned"`) || len(dataOf(text, "cron_run")) == 0 {
				t.Error("the history lacks a prune or a run")
			}
		})
	}
}
