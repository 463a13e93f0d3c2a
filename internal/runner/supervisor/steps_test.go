package supervisor

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/katacron/katacron/proto"
)

// patience ends a test that would otherwise hang.
const patience = 30 * time.Second

func command(key, text string, after ...string) proto.Step {
	return proto.Step{Key: key, Kind: proto.StepCommand, Command: text, After: after}
}

func TestMain(m *testing.M) {
	if Invoked() {
		syscall.Exit(Main()) // os.Exit sleeps for a second under the race detector
	}
	os.Exit(m.Run())
}

func newPlan(t *testing.T, steps ...proto.Step) *Plan {
	run := proto.NewUID(time.Now())
	return &Plan{
		Run:      run,
		StateDir: Dir(t.TempDir()),
		Steps:    steps,
		Dir:      t.TempDir(),
		UsageDir: t.TempDir(),
		Env:      []string{"PATH=" + os.Getenv("PATH"), marker(run)},
		LogBytes: 1 << 20,
	}
}

// start starts a supervisor, with its log in the plan's directory. No process of the run outlives the test.
func start(t *testing.T, p *Plan) *Handle {
	t.Cleanup(func() { signalAll(straysOf(p.Run), syscall.SIGKILL) })
	return must(Start(p, must(must(OpenLogs(p.Dir, 1<<20, nil)).Create(p.Run))))
}

func await(t *testing.T, h *Handle) Result {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	result, ended := h.Wait(ctx)
	if !ended {
		t.Fatal("the run did not end")
	}
	return result
}

func execute(t *testing.T, p *Plan) Result {
	t.Helper()
	return await(t, start(t, p))
}

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

func awaitTrace(t *testing.T, p *Plan, want string) {
	t.Helper()
	eventually(t, "the trace is "+want, func() bool { return traced(p) == want })
}

func traced(p *Plan) string {
	data, _ := os.ReadFile(filepath.Join(p.Dir, "trace")) // there is none if nothing ran
	return strings.Join(strings.Fields(string(data)), " ")
}

func TestStepsRunInOrderAndTogetherWhereTheyCan(t *testing.T) {
	t.Parallel()
	// Neither side can end unless the other has begun.
	meet := func(other string) string {
		return `[ -e trace ] || exit 1; : >$KATA_STEP; until [ -e ` + other + ` ]; do sleep 0.01; done; `
	}
	p := newPlan(t,
		command("first", "sleep 0.05; echo first >>trace"),
		command("left", meet("right")+"echo side >>trace", "first"),
		command("right", meet("left")+"sleep 0.05; echo side >>trace", "first"),
		command("last", "echo last >>trace", "left", "right"),
	)
	if result := execute(t, p); !result.OK || traced(p) != "first side side last" {
		t.Errorf("got %+v after %q", result, traced(p))
	}
}

func TestFailedStepIsRetriedAndThenSkipsOnlyItsDependents(t *testing.T) {
	t.Parallel()
	flaky, broken := command("flaky", `[ $KATA_ATTEMPT = 2 ]`), command("broken", "echo $KATA_ATTEMPT >>trace; exit 7")
	flaky.Retries, broken.Retries = 5, 2
	p := newPlan(t, flaky, broken,
		command("free", "true", "flaky"),
		command("child", "echo child >>trace", "free", "broken"),
		command("grandchild", "true", "child"),
	)
	const want = `step flaky: succeeded (exit status 0, attempt 2)
step broken: failed (exit status 7, attempt 3)
step free: succeeded (exit status 0, attempt 1)
step child: skipped, since broken did not succeed
step grandchild: skipped, since child did not succeed`
	if result := execute(t, p); result.OK || result.Cause != "" || result.Message != want || traced(p) != "1 2 3" {
		t.Errorf("got %+v after %q", result, traced(p))
	}
}

func TestStepThatIsCutShortNeitherSucceedsNorIsRetried(t *testing.T) {
	t.Parallel()
	step := command("a", `trap 'exit 0' TERM; echo a >>trace; while :; do sleep 0.01; done`)
	step.Retries = 3
	p := newPlan(t, step, command("b", "echo b >>trace", "a"))
	h := start(t, p)
	awaitTrace(t, p, "a")
	h.End(t.Context(), Cancelled)
	if result := await(t, h); result.OK || result.Cause != Cancelled || traced(p) != "a" {
		t.Errorf("got %+v after %q", result, traced(p))
	}
}

func TestOutputIsSharedOnlyIfAllowedAndOnlyOfAFailure(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		share      bool
		exit, want string
	}{
		{false, "1", "exit status 1"},
		{true, "0", "exit status 0"},
		{true, "1", "exit status 1\n\noutput of the process:\n*** in ***/file"},
	} {
		p := newPlan(t, command("", "printf hunt; printf 'er2 in /srv/repo/file' >&2; exit "+c.exit))
		p.ShareTail = c.share
		p.Secrets = []string{"hunter2"}
		p.Paths = []string{"/srv/repo"}
		if got := execute(t, p).Message; got != c.want {
			t.Errorf("got %q, want %q", got, c.want)
		}
	}
}

func TestAgentPastItsBudgetIsEnded(t *testing.T) {
	t.Parallel()
	p := newPlan(t,
		proto.Step{Key: "a", Kind: proto.StepPrompt, Prompt: "exit"},
		proto.Step{Key: "b", Kind: proto.StepPrompt, Prompt: "sleep 600", After: []string{"a"}},
	)
	p.MaxTokens = 10
	const reportUsage = `echo '{"input_tokens":4,"output_tokens":2}' >"$KATA_USAGE_FILE"`
	p.Agent = []string{shell, "-c", `echo $KATA_MAX_TOKENS >>trace; ` + reportUsage + `; $(cat)`}
	result := execute(t, p)
	if result.Cause != OverBudget || result.Usage != (Usage{8, 4}) || traced(p) != "10 4" {
		t.Errorf("got %+v after %q", result, traced(p))
	}
}

func TestAgentThatExitsAtOncePastItsBudgetFails(t *testing.T) {
	t.Parallel()
	for tokens, want := range map[string]Cause{"50": "", "100": OverBudget} {
		p := newPlan(t, proto.Step{Kind: proto.StepPrompt, Prompt: "go"})
		p.MaxTokens = 50
		p.Agent = []string{shell, "-c", `echo '{"input_tokens":` + tokens + `}' >"$KATA_USAGE_FILE"`}
		if result := execute(t, p); result.Cause != want || result.OK != (want == "") {
			t.Errorf("with %s tokens: got %+v", tokens, result)
		}
	}
}

func TestStepLastsUntilItsBackgroundHasEnded(t *testing.T) {
	t.Parallel()
	p := newPlan(t,
		command("a", "(sleep 0.2; echo a >>trace) >/dev/null 2>&1 & true"),
		command("b", "echo b >>trace", "a"),
	)
	if result := execute(t, p); !result.OK || traced(p) != "a b" {
		t.Errorf("got %+v after %q", result, traced(p))
	}
}
