package runner_test

import (
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/katacron/katacron/internal/runner"
	"github.com/katacron/katacron/proto"
)

const prompt = `"checkout_key":"dir","action":{"kind":"execute","prompt":"Look around."}`

func (w *worker) agent(name string, agent runner.Agent, script string) *worker {
	agent.Command = []string{"sh", "-c", script}
	w.cfg.Agents = map[string]runner.Agent{name: agent}
	return w
}

func TestAHeartbeatReadsItsFileAfreshAndAPlainPromptDoesNot(t *testing.T) {
	s := newSite(t)
	beat := s.job("beat", hourly, prompt, `"runner":{"heartbeat":true}`)
	plain, w := s.job("plain", prompt), s.worker("a")
	w.agent("default", runner.Agent{HeartbeatFile: filepath.Join(w.dir, "HEARTBEAT.md")}, "cat >stdin").start()
	for i, text := range []string{"", "Check the queue.", "Check the disk."} {
		if text != "" {
			w.write("HEARTBEAT.md", text)
		}
		w.advance(time.Hour)
		w.through(beat, i+1)
		want(t, "the heartbeat", strings.TrimSpace(w.read("stdin")), strings.TrimSpace("Look around.\n\n"+text))
	}
	w.fire(plain, "1")
	want(t, "the prompt", strings.TrimSpace(w.read("stdin")), "Look around.")
}

func TestAnAgentsActiveHoursHoldItsPromptsAlone(t *testing.T) {
	s := newSite(t)
	j, other, w := s.job("j", hourly, prompt), s.job("other", hourly), s.worker("a")
	hours := hoursAround(s.Now(), "Asia/Tokyo", 3, 23)
	w.agent("default", runner.Agent{ActiveHours: hours}, "true").start().advance(time.Hour)
	want(t, "skips", spans(j, w.through(j, 1)), "[OutsideActiveHours 1-1]")
	want(t, "a function", w.through(other, 1).LastOutcome, proto.FireSucceeded)
	w.advance(3 * time.Hour)
	want(t, "within its hours", w.through(j, 4).LastOutcome, proto.FireSucceeded)
}

func TestAnAgentFilterTakesOnlyThatAgentsJobs(t *testing.T) {
	s := newSite(t)
	mine := s.job("mine", prompt, `"runner":{"agent":"scout"}`)
	s.job("default", prompt)
	s.job("function")
	w := s.worker("a").agent("scout", runner.Agent{}, "true")
	w.cfg.Jobs, w.cfg.OnlyAgents = nil, []string{"scout"}
	want(t, "jobs", w.start().taken(), "[mine]")
	want(t, "run", w.fire(mine, "1").Status, proto.RunSucceeded)
}

func TestAJobsTokenBudgetEndsAnAgentThatGoesPastIt(t *testing.T) {
	s := newSite(t)
	j := s.job("j", prompt, `"runner":{"max_token_budget":50}`)
	const script = `echo "$KATA_MAX_TOKENS" >most; echo '{"output_tokens":51}' >"$KATA_USAGE_FILE"; ` + untilGo
	w := s.worker("a").agent("default", runner.Agent{}, script).start()
	run := w.fire(j, "1")
	want(t, "run", []any{run.Status, reason(run), run.Summary.OutputTokens}, "[failed reason: budget_exceeded 51]")
	want(t, "the budget that it was told", w.read("most"), "50\n")
}

func TestASlowHeartbeatIsNotStartedAgain(t *testing.T) {
	s := newSite(t)
	j := s.job("j", hourly, prompt, `"runner":{"heartbeat":true}`)
	w := s.worker("a").agent("default", runner.Agent{}, untilGo)
	w.cfg.MaxConcurrent = 1 // the overlap is the reason, though the cap is reached too
	w.start().advance(time.Hour)
	w.started(1)
	w.advance(time.Hour)
	w.skipped(j, proto.ConcurrencyForbidden)
	w.write("go", "")
	w.idle(j)
	want(t, "starts", strings.Fields(w.read("started")), j.hours(1))
}

func reason(run proto.Run) string {
	line, _, _ := strings.Cut(run.Summary.Message, "\n")
	return line
}

func TestAStopDrainsWhatIsInFlightAndTakesNothingNew(t *testing.T) {
	s := newSite(t)
	j, w := s.job("j", allow, command(untilGo)), s.run(func(c *runner.Config) { c.DrainSeconds = 60 })
	j.trigger("1")
	w.started(1)
	w.interrupt()
	j.trigger("2")
	w.overview()
	w.write("go", "")
	w.stop()
	runs := s.runs(j)
	want(t, "runs", occurrences(runs), "[manual:1]")
	want(t, "outcome", runs[0].Status, proto.RunSucceeded)
	w.start()
	s.ended(j, 2)
}

func TestTheEndOfADrainCutsOnlyCallsShort(t *testing.T) {
	eachPlacement(t, func(t *testing.T, s *site, placed string) {
		process, call, w := s.job("process", placed, command(untilGo)), s.job("call", placed, patient), s.run()
		s.fn.hold()
		process.trigger("1")
		call.trigger("1")
		w.started(1)
		s.fn.called(1)
		w.stop()
		want(t, "a process", s.runs(process)[0].Status, proto.RunRunning)
		want(t, "a function", s.runs(call)[0].Status, proto.RunUnknown)

		// The function may go on, so nothing overlaps it.
		call.trigger("2")
		w.start().skipped(call, proto.ConcurrencyForbidden)
		w.write("go", "")
		want(t, "the process, once it is adopted", s.ended(process, 1)[0].Status, proto.RunSucceeded)
	})
}
