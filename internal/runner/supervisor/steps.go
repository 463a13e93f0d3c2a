package supervisor

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/katacron/katacron/internal/runner/clock"
	"github.com/katacron/katacron/proto"
)

const (
	maxParallelSteps = 16
	firstStepRetry   = 250 * time.Millisecond
	longestStepRetry = 30 * time.Second
	tailBytes        = 4 << 10
	maxSummaryBytes  = 16 << 10
)

// Plan is one run's processes, with every portable name resolved to what it means on this machine.
type Plan struct {
	Run      proto.UID
	StateDir Dir
	// Steps are a workflow's, or one without a key for a command or a prompt.
	Steps []proto.Step
	Dir   string
	Env   []string
	Agent []string
	// Detach leaves alone what the steps leave in the background, unless the run is cut short.
	Detach bool
	// Secrets are masked in all output, and Paths too in what is shared.
	Secrets, Paths []string
	// ShareTail puts the end of a failure's output in the result.
	ShareTail bool
	LogBytes  int64
	// MaxTokens ends the run once its agents report more. Zero sets no limit.
	MaxTokens int64
	// UsageDir is where agents' reports are while they run, under the agent's name.
	UsageDir, AgentName string
	// Timeout is zero for none.
	Timeout time.Duration
	// LeaseEnd is the Uptime by which every process must have ended, unless the lease is extended. They are told
	// to end LeaseGrace before then. It is zero for a run that goes on without its runner.
	LeaseEnd, LeaseGrace time.Duration
}

type stepResult struct {
	done       chan struct{}
	ok         bool
	summary    string
	outputTail string
}

type execution struct {
	*Plan
	log   *Log
	tree  *tree
	meter meter
	slots chan struct{}
	// readers counts the outputs that some process holds open.
	readers     sync.WaitGroup
	explainWait sync.Once
}

func newExecution(plan *Plan, log *Log, end context.CancelCauseFunc) *execution {
	return &execution{
		Plan:  plan,
		log:   log,
		meter: meter{limit: plan.MaxTokens, stop: end},
		slots: make(chan struct{}, maxParallelSteps),
	}
}

// run returns once the last process has ended. If ctx ends before then, so does every process.
func (e *execution) run(ctx context.Context, lease *lease) Result {
	var err error
	if e.tree, err = newTree(); err != nil {
		return Result{Message: "could not start: the system lets no process supervise others: " + Pathless(err)}
	}
	ended := make(chan struct{})
	keepTree := context.AfterFunc(ctx, func() {
		e.tree.end(lease.limit(TermGrace))
		close(ended)
	})
	result := e.runSteps(ctx)
	if !e.Detach {
		e.awaitBackground(e.tree.isEmpty)
	}
	if !keepTree() {
		<-ended
		result.OK, result.Cause = false, CauseOf(ctx)
	}
	return result
}

// runSteps runs each step once those before it have succeeded, as many at once as can be.
func (e *execution) runSteps(ctx context.Context) Result {
	results := make(map[string]*stepResult, len(e.Steps))
	for _, step := range e.Steps {
		results[step.Key] = &stepResult{done: make(chan struct{})}
	}
	var running sync.WaitGroup
	for _, step := range e.Steps {
		running.Go(func() {
			result := results[step.Key]
			defer close(result.done)
			for _, key := range step.After {
				<-results[key].done
				if !results[key].ok {
					result.summary = "skipped, since " + key + " did not succeed"
					return
				}
			}
			e.runWithRetries(ctx, &step, result)
		})
	}
	running.Wait()
	return e.summarize(results)
}

func (e *execution) runWithRetries(ctx context.Context, step *proto.Step, result *stepResult) {
	result.summary = "not started"
	pauses := clock.DoublingPauses(firstStepRetry, longestStepRetry)
	for attempt := int64(1); ; attempt++ {
		e.slots <- struct{}{}
		if ctx.Err() != nil {
			<-e.slots
			return
		}
		status := e.attempt(step, attempt, result)
		<-e.slots
		// A process that exits cleanly on being told to end has still been cut short.
		result.ok = result.ok && ctx.Err() == nil
		result.summary = status
		if step.Key != "" {
			outcome := "failed"
			if result.ok {
				outcome = "succeeded"
			}
			result.summary = fmt.Sprintf("%s (%s, attempt %d)", outcome, status, attempt)
			e.log.Note("step %s %s", step.Key, result.summary)
		}
		if result.ok || attempt > step.Retries {
			return
		}
		sleep(ctx, pauses.NextBackOff())
	}
}

func (e *execution) attempt(step *proto.Step, attempt int64, result *stepResult) (status string) {
	end := &tail{limit: tailBytes}
	shared := newMasker(io.Discard, nil)
	if e.ShareTail {
		shared = newMasker(end, e.Paths)
	}
	output := newMasker(io.MultiWriter(stepWriter{e.log, step.Key}, shared), e.Secrets)
	p := process{argv: shellArgv(step.Command, e.Detach), env: slices.Clone(e.Env), output: output}
	if step.Key != "" {
		p.env = append(p.env, "KATA_STEP="+step.Key, "KATA_ATTEMPT="+strconv.FormatInt(attempt, 10))
	}
	if len(step.Options) > 0 {
		p.env = append(p.env, "KATA_STEP_OPTIONS="+string(step.Options))
	}
	var exit syscall.WaitStatus
	var err error
	if step.Kind == proto.StepPrompt {
		p.argv = e.Agent
		p.input = step.Prompt
		exit, err = e.runAgent(&p)
	} else {
		exit, err = e.runProcess(&p)
	}
	output.flush()
	shared.flush()
	result.ok = err == nil && exit.ExitStatus() == 0
	result.outputTail = string(end.trim())
	if err != nil {
		e.log.Note("cannot start: %v", err)
		return "could not start: " + Pathless(err)
	}
	return describeExit(exit)
}

func (e *execution) summarize(results map[string]*stepResult) Result {
	var summaries strings.Builder
	var failed, outputTail string
	ok, unlisted := true, 0
	for _, step := range e.Steps {
		result := results[step.Key]
		if !result.ok && ok {
			ok = false
			failed = step.Key
			outputTail = result.outputTail
		}
		switch {
		case step.Key == "":
			summaries.WriteString(result.summary)
		case summaries.Len() < maxSummaryBytes || step.Key == failed:
			fmt.Fprintf(&summaries, "step %s: %s\n", step.Key, result.summary)
		default:
			unlisted++
		}
	}
	if unlisted > 0 {
		fmt.Fprintf(&summaries, "and %d more steps, which the runner's log lists", unlisted)
	}
	message := strings.TrimSpace(summaries.String())
	outputTail = strings.TrimSpace(strings.ToValidUTF8(outputTail, "\uFFFD"))
	if outputTail != "" {
		message += "\n\noutput of " + cmp.Or(failed, "the process") + ":\n" + outputTail
	}
	return Result{OK: ok, Message: message, Usage: e.meter.total()}
}
