package supervisor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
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
	// Steps are a workflow's, or one without a key for a command or a prompt.
	Steps []proto.Step
	Dir   string
	Env   []string
	Agent []string
	// Secrets are masked in all output, and Paths too in what is shared.
	Secrets, Paths []string
	// ShareTail puts the end of a failure's output in the result.
	ShareTail bool
	// MaxTokens ends the run once its agents report more. Zero sets no limit.
	MaxTokens int64
	// UsageDir is where agents' reports are while they run, under the agent's name.
	UsageDir, AgentName string
	Lease               *Lease
	Log                 *Log
	// Clock times the pauses between a step's attempts.
	Clock clock.Clock
}

// Result is how a run went, in words that may be shared.
type Result struct {
	// OK says that the run succeeded. A run that its context cut short never has.
	OK      bool
	Message string
	Usage   Usage
	// Cause is why it was cut short, if it was.
	Cause error
}

type stepResult struct {
	done       chan struct{}
	ok         bool
	summary    string
	outputTail string
}

type execution struct {
	*Plan
	meter meter
	slots chan struct{}
}

// Run runs each step once those before it have succeeded, as many at once as can be.
func (p *Plan) Run(ctx context.Context) Result {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	e := &execution{Plan: p, meter: meter{limit: p.MaxTokens, stop: stop}, slots: make(chan struct{}, maxParallelSteps)}
	results := make(map[string]*stepResult, len(p.Steps))
	for _, step := range p.Steps {
		results[step.Key] = &stepResult{done: make(chan struct{})}
	}
	var running sync.WaitGroup
	for _, step := range p.Steps {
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
	result := e.summarize(results)
	if !result.OK {
		result.Cause = context.Cause(ctx)
		if p.Lease.Expired() {
			result.Cause = cmp.Or(result.Cause, ErrLockLost)
		}
	}
	return result
}

func (e *execution) runWithRetries(ctx context.Context, step *proto.Step, result *stepResult) {
	result.summary = "not started"
	pauses := clock.DoublingPauses(firstStepRetry, longestStepRetry)
	for attempt := int64(1); ; attempt++ {
		e.slots <- struct{}{}
		if ctx.Err() != nil || e.Lease.Expired() {
			<-e.slots
			return
		}
		status := e.attempt(ctx, step, attempt, result)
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
			e.Log.Note("step %s %s", step.Key, result.summary)
		}
		if result.ok || attempt > step.Retries {
			return
		}
		clock.Sleep(ctx, e.Clock, pauses.NextBackOff())
	}
}

func (e *execution) attempt(ctx context.Context, step *proto.Step, attempt int64, result *stepResult) (status string) {
	end := &tail{limit: tailBytes}
	shared := newMasker(end, e.Paths)
	output := newMasker(io.MultiWriter(stepWriter{e.Log, step.Key}, shared), e.Secrets)
	p := process{
		argv:   []string{shell, "-c", step.Command},
		env:    slices.Clone(e.Env),
		dir:    e.Dir,
		output: output,
		lease:  e.Lease,
	}
	if step.Key != "" {
		p.env = append(p.env, "KATA_STEP="+step.Key, "KATA_ATTEMPT="+strconv.FormatInt(attempt, 10))
	}
	if len(step.Options) > 0 {
		p.env = append(p.env, "KATA_STEP_OPTIONS="+string(step.Options))
	}
	var state *os.ProcessState
	var err error
	if step.Kind == proto.StepPrompt {
		p.argv = e.Agent
		p.input = step.Prompt
		state, err = e.meter.run(ctx, &p, e.UsageDir, e.AgentName, e.Log)
	} else {
		state, err = p.run(ctx)
	}
	output.flush()
	shared.flush()
	result.ok = err == nil && state.Success()
	result.outputTail = string(end.trim())
	if err != nil {
		e.Log.Note("cannot start: %v", err)
		return "could not start: " + Pathless(err)
	}
	return state.String()
}

// Pathless returns the root cause of an error from the system, without the path that it concerns.
func Pathless(err error) string {
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	return err.Error()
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
	if e.ShareTail && outputTail != "" {
		message += "\n\noutput of " + cmp.Or(failed, "the process") + ":\n" + outputTail
	}
	return Result{OK: ok, Message: message, Usage: e.meter.total()}
}
