package runner_test

import (
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/katacron/katacron/internal/daemon/daemontest"
	"github.com/katacron/katacron/internal/runner"
	"github.com/katacron/katacron/proto"
	"github.com/katacron/katacron/proto/client"
)

func sharing(c *runner.Config) { c.ShareOutput = new(true) }

func outputPath(run proto.UID) string { return "projects/p/cron/runs/" + run.String() + "/output" }

// output reads all of a run's output, and returns it with the last response.
func (s *site) output(run proto.UID) (text string, last proto.OutputResponse) {
	s.t.Helper()
	var all strings.Builder
	for p := s.project(); !last.Ended || last.NextOffset() < last.Size; {
		var err error
		last, err = p.RunOutput(s.t.Context(), run, client.OutputOptions{Offset: last.NextOffset(), WaitSeconds: 10})
		must(s.t, err)
		all.Write(last.Data)
	}
	return all.String(), last
}

func (s *site) token(actor string, role proto.TokenRole) daemontest.Caller {
	return s.As(s.Do("POST tokens", `{"actor":%q,"role":%q}`, actor, role).Text("plaintext"))
}

func (w *worker) log(run proto.UID) string {
	return string(given(os.ReadFile(w.logPath(run))))
}

func (w *worker) logPath(run proto.UID) string {
	return filepath.Join(runner.LogDir(w.cfg.StateDir), run.String()+".log")
}

// fireFromHub runs a job that is made on the hub, on a worker of the hub or of a spoke.
func (w *worker) fireFromHub(hub *site, name, script string) proto.UID {
	hub.t.Helper()
	j := hub.job(name, command(script))
	j.trigger("1")
	run := hub.ended(j, 1)[0].UID
	w.idle(j)
	if w.s != hub {
		w.s.sync()
	}
	return run
}

func TestOutputIsWholeAndMaskedInEveryLayout(t *testing.T) {
	t.Parallel()
	layouts := map[string]func(*site) *worker{
		"beside the hub": func(hub *site) *worker { return hub.worker("a") },
		"over HTTP":      func(hub *site) *worker { w := hub.worker("a"); w.network(); return w },
		"beside a spoke": func(hub *site) *worker { return hub.spoke("edge", proto.GrantEvidence).worker("a") },
	}
	for name, layout := range layouts {
		t.Run(name, func(t *testing.T) {
			hub := newSite(t)
			w := layout(hub)
			sharing(&w.cfg)
			w.write("secret", "hunter2-hunter2")
			w.cfg.Secrets = map[string]runner.Secret{"key": {File: filepath.Join(w.dir, "secret")}}
			w.start()
			run := w.fireFromHub(hub, "j", `seq 90000; printf '\377 hunter2-'; sleep 0.05; echo hunter2; exit 3`)

			text, last := hub.output(run)
			want(t, "it is the log", text == w.log(run) && len(text) > 2*proto.MaxOutputPieceBytes-30000, true)
			want(t, "its end", text[len(text)-12:], "90000\n\377 ***\n")
			want(t, "it is from the kept end", last.KeptBecause != nil, false)

			// The log goes, and the hub is left with its end.
			must(t, os.Remove(w.logPath(run)))
			end, last := hub.output(run)
			want(t, "the cause", strings.Contains(last.KeptBecause.Message, "machine a has no log"), true)
			want(t, "it starts with a line", strings.HasSuffix(text, "\n"+end), true)
			want(t, "it fills its bound", (proto.MaxOutputEndBytes-len(end))/10, 0)
			want(t, "its offset", last.Offset, len(text)-len(end))
		})
	}
}

func TestFollowedOutputComesBeforeTheRunEnds(t *testing.T) {
	hub := newSite(t)
	w := hub.spoke("edge", proto.GrantEvidence).run(sharing)
	hub.job("j", command(`echo $KATA_RUN_UID >uid; echo first; `+untilGo+`; echo last`)).trigger("1")
	w.started(1)
	// The hub has most likely yet to hear of the run.
	run := given(proto.ParseUID(strings.TrimSpace(w.read("uid"))))
	first := given(hub.project().RunOutput(t.Context(), run, client.OutputOptions{WaitSeconds: 10}))
	want(t, "the first piece", fmt.Sprint(string(first.Data), first.Ended), "first\nfalse")
	w.write("go", "")
	text, _ := hub.output(run)
	want(t, "the output", text, "first\nlast\n")
}

func TestPlainRunnerShowsOutputOnlyOnItsOwnHost(t *testing.T) {
	hub := newSite(t)
	edge := hub.spoke("edge", proto.GrantEvidence)
	w := edge.run()
	run := w.fireFromHub(hub, "j", "echo private; exit 1")
	text, _ := edge.output(run)
	want(t, "what its own daemon shows", text, "private\n")
	hub.Try("GET "+outputPath(run), "").Refused(http.StatusForbidden, "forbidden", "share_output", "machine a")
	edge.With("X-Forwarded-For", "192.0.2.1").Try("GET "+outputPath(run), "").
		Refused(http.StatusForbidden, "forbidden", "share_output")
}

// The hub takes this runner for one on its own host, and believes that it shares. So only the runner can refuse.
func TestPlainRunnerSendsNoOutputThroughATunnel(t *testing.T) {
	hub := newSite(t)
	w := hub.worker("a")
	var leaked atomic.Bool
	w.network().set(func(request string, forward func()) bool {
		if strings.Contains(request, base64.StdEncoding.EncodeToString([]byte("private\n"))) {
			leaked.Store(true)
		}
		if !strings.Contains(request, "/check-ins") {
			forward()
		}
		return !strings.Contains(request, "/check-ins")
	})
	hub.Do("POST projects/p/cron/check-ins", `{"runner":{"executor_label":"a","start_uid":%q,"state":"up",`+
		`"os":"linux","arch":"amd64","shares_output":true}}`, proto.NewUID(time.Now()))
	run := w.start().fireFromHub(hub, "j", "echo private; exit 1")
	hub.Try("GET "+outputPath(run), "").Refused(http.StatusForbidden, "forbidden", "share_output", "machine a")
	want(t, "output has left the runner", leaked.Load(), false)
}

func TestMachineCannotHaveAnothersOutput(t *testing.T) {
	hub := newSite(t)
	other := hub.spoke("other", proto.GrantEvidence)
	w := hub.spoke("edge", proto.GrantEvidence).run(sharing)
	run := w.fireFromHub(hub, "j", "echo genuine; exit 1")
	w.stop()
	hub.await("the hub has the end", func() bool { return hub.Try("GET "+outputPath(run), "").Status == http.StatusOK })

	// A full replica has the run, and its owner may do anything there.
	other.sync()
	other.Get("projects/p/cron/runs/" + run.String())
	other.Try("GET "+outputPath(run), "").Refused(http.StatusForbidden, "forbidden", "its own runs alone")
	const forged = `{"actor":"edge","run_uid":%q,"offset":0,"data":"Zm9yZ2Vk"}`
	other.Try("POST projects/p/cron/output/ends", forged, run).Refused(http.StatusForbidden, "forbidden", "edge's")

	hub.token("ci", proto.RoleRead).Try("GET "+outputPath(run), "").
		Refused(http.StatusForbidden, "forbidden", "operate")
	issue := hub.Do("POST projects/p/issues", `{"title":"t"}`).Text("issue.uid")
	const subtree = `{"actor":"ci","role":"write","project":"p","issue":%q,"expires_in_seconds":60}`
	hub.As(hub.Do("POST tokens", subtree, issue).Text("plaintext")).Try("GET "+outputPath(run), "").
		Refused(http.StatusForbidden, "scoped_operation_forbidden")
	writer := hub.token("ci", proto.RoleWrite)
	writer.Try("POST projects/p/cron/output/ends", forged, run).Refused(http.StatusForbidden, "forbidden", "edge's")
	writer.Get(outputPath(run)).Want("data", base64.StdEncoding.EncodeToString([]byte("genuine\n")))
}

func TestWriteTokenCannotPoseAsARunner(t *testing.T) {
	hub := newSite(t)
	w := hub.worker("a")
	sharing(&w.cfg)
	network := w.network()
	run := w.start().fireFromHub(hub, "j", "echo genuine")

	ci := hub.token("ci", proto.RoleWrite)
	stream, err := ci.HTTP.Do(ci.Request("GET projects/p/cron/output/requests?actor=owner&machine=a", nil))
	must(t, err)
	defer stream.Body.Close()
	// The other token even learns the request's ID, and answers first.
	var forgeries atomic.Int64
	network.set(func(request string, forward func()) bool {
		if _, body, isAnswer := strings.Cut(request, "/output/answers "); isAnswer {
			forgeries.Add(1)
			id := daemontest.Reply{Body: body}.Raw("id")
			const forged = `{"actor":"owner","executor_label":"a","id":%s,` +
				`"piece":{"offset":0,"data":"Zm9yZ2Vk","size":6,"ended":true}}`
			ci.Try("POST projects/p/cron/output/answers", forged, id).WantStatus(http.StatusOK)
		}
		forward()
		return true
	})
	text, _ := hub.output(run)
	want(t, "the output", text, "genuine\n")
	want(t, "a forgery was tried", forgeries.Load() > 0, true)

	hub.Do("DELETE tokens/"+ci.Get("whoami").Text("token.id"), "")
	seen := string(given(io.ReadAll(stream.Body)))
	want(t, "it has seen a request", strings.Contains(seen, run.String()), false)
}

// A runner's projects may have different hubs. One of them may claim to have a run of the other.
func TestLogIsServedOnlyWithinItsProject(t *testing.T) {
	first := newSite(t)
	w := first.run(sharing)
	run := w.fireFromHub(first, "j", "echo private")
	w.stop()

	second := newDaemon(t, first.fn)
	second.Do("POST projects", `{"name":"p"}`)
	j := second.job("j", command("true"))
	second.Do("PUT projects/p/cron/runs/"+run.String(),
		`{"job_uid":%q,"definition_event_uid":%q,"executor_label":"a","status":"succeeded","summary":{"version":1}}`,
		j.UID, j.DefinitionEventUID)
	moved := second.worker("a")
	moved.cfg = w.cfg
	moved.start()
	second.await("the runner answers", func() bool {
		return strings.Contains(second.Try("GET "+outputPath(run), "").Body, "machine a has no log")
	})
}

func TestEndOfAFailureReachesTheHubAfterEveryOutage(t *testing.T) {
	hub := newSite(t)
	edge := hub.spoke("edge", proto.GrantEvidence)
	w := edge.run(sharing)
	j := hub.job("j", command(untilGo+"; echo the reason; exit 1"), each)
	j.trigger("1")
	w.started(1)
	hub.Stop()
	edge.Stop()
	w.write("go", "")
	w.until(j, "it has ended", func(s runner.JobStatus) bool { return s.InFlight == nil })
	w.stop()

	edge.start()
	w.start().idle(j)
	w.stop()
	edge.Stop()
	hub.start()
	edge.start()
	run := hub.ended(j, 1)[0].UID
	hub.await("the hub has the end", func() bool { return hub.Try("GET "+outputPath(run), "").Status == http.StatusOK })
	edge.Stop()
	hub.Stop()

	hub.start()
	text, last := hub.output(run)
	want(t, "the end", text, "the reason\n")
	want(t, "the cause", last.KeptBecause.Message, "machine a is offline")
	hub.Do("POST projects/p/machines/a/remove", "{}")
	_, last = hub.output(run)
	want(t, "the cause", last.KeptBecause.Message, "machine a has been removed")
}

func TestOnlyAFailureSendsOutputUnasked(t *testing.T) {
	s := newSite(t)
	w := s.worker("a")
	sharing(&w.cfg)
	var sent atomic.Int64
	w.network().set(func(request string, forward func()) bool {
		if strings.Contains(request, "/cron/output/") {
			sent.Add(1)
		}
		forward()
		return true
	})
	succeeded := w.start().fireFromHub(s, "good", "echo fine")
	want(t, "requests for a success", sent.Load(), 0)
	timedOut := w.fire(s.job("slow", command("echo stuck; sleep 60"), `"timeout_seconds":1`), "1")
	want(t, "requests for a timeout", sent.Load(), 1)
	want(t, "the summary has output", strings.Contains(timedOut.Summary.Message, "stuck"), false)
	called := w.fire(s.job("call"), "1")
	w.stop()

	text, _ := s.output(timedOut.UID)
	want(t, "the end", text, "stuck\n[kata] reason: timed_out\n")
	s.Try("GET "+outputPath(succeeded), "").Refused(http.StatusServiceUnavailable, "unavailable", "no runner", "failed")
	s.Try("GET "+outputPath(called.UID), "").Refused(http.StatusNotFound, "not_found", "called a function")
}
