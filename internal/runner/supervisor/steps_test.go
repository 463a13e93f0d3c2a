package supervisor

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/katacron/katacron/internal/runner/clock"
	"github.com/katacron/katacron/proto"
)

// patience ends a test that would otherwise hang.
const patience = 30 * time.Second

func command(key, text string, after ...string) proto.Step {
	return proto.Step{Key: key, Kind: proto.StepCommand, Command: text, After: after}
}

func newPlan(t *testing.T, steps ...proto.Step) *Plan {
	t.Helper()
	log := must(must(OpenLogs(t.TempDir(), 1<<20, 1<<20)).Create(runAt(1)))
	t.Cleanup(log.Close)
	return &Plan{
		Steps:    steps,
		Dir:      t.TempDir(),
		UsageDir: t.TempDir(),
		Env:      []string{"PATH=" + os.Getenv("PATH")},
		Log:      log,
		Clock:    clock.Real{},
	}
}

func execute(t *testing.T, p *Plan) Result {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	return p.Run(ctx)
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
	if result := execute(t, p); result.OK || result.Cause != nil || result.Message != want || traced(p) != "1 2 3" {
		t.Errorf("got %+v after %q", result, traced(p))
	}
}

func TestStepThatIsCutShortNeitherSucceedsNorIsRetried(t *testing.T) {
	t.Parallel()
	step := command("a", `trap 'exit 0' TERM; echo a >>trace; while :; do sleep 0.01; done`)
	step.Retries = 3
	p, cause := newPlan(t, step, command("b", "echo b >>trace", "a")), errors.New("enough")
	ctx, cancel := context.WithCancelCause(t.Context())
	go func() {
		for deadline := time.Now().Add(patience); traced(p) == "" && time.Now().Before(deadline); {
			time.Sleep(5 * time.Millisecond)
		}
		cancel(cause)
	}()
	if result := p.Run(ctx); result.OK || !errors.Is(result.Cause, cause) || traced(p) != "a" {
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
	if !errors.Is(result.Cause, ErrOverBudget) || result.Usage != (Usage{8, 4}) || traced(p) != "10 4" {
		t.Errorf("got %+v after %q", result, traced(p))
	}
}

func TestProcessesEndWithTheirLeaseUnaided(t *testing.T) {
	t.Parallel()
	p := newPlan(t, command("", "trap '' TERM; sleep 600"))
	p.Lease = NewLease(clock.Real{})
	p.Lease.Extend(time.Now().Add(200 * time.Millisecond))
	if result := execute(t, p); result.OK || !errors.Is(result.Cause, ErrLockLost) {
		t.Errorf("got %+v", result)
	}
}
