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

	"github.com/katacron/katacron/internal/instant"
	"github.com/katacron/katacron/proto"
)

const (
	maxParallelSteps = 16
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

	// Continuable says that the runner may go on with the run under another supervisor, and needs its Progress.
	// This one then ends as soon as all that is left is to wait out delays that steps have asked for.
	Continuable bool
	// WillRetry says that the job has another attempt if this one fails.
	WillRetry bool
	// These are what the run's earlier supervisors have done.
	EarlierAttempts, TokensUsed int64
	Progress                    Progress
}

// StepSucceeded begins the summary of a step that did.
const StepSucceeded = "succeeded"

// stepEnd is how one attempt of a step went.
type stepEnd struct {
	step       *proto.Step
	ok         bool
	status     string
	outputTail string
}

type execution struct {
	*Plan
	log      *Log
	tree     *tree
	meter    meter
	progress Progress
	// readers counts the outputs that some process holds open.
	readers     sync.WaitGroup
	explainWait sync.Once
}

func newExecution(plan *Plan, log *Log, end context.CancelCauseFunc) *execution {
	return &execution{
		Plan:     plan,
		log:      log,
		meter:    meter{limit: plan.MaxTokens, usedBefore: plan.TokensUsed, stop: end},
		progress: plan.Progress.notAfter(time.Now()),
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
	resumeAt := e.runSteps(ctx)
	result := e.summarize()
	if !e.Detach {
		e.awaitBackground(e.tree.isEmpty)
	} else if !result.OK && e.WillRetry {
		e.tree.end(lease.limit(TermGrace)) // the next attempt must not meet what this one has left
	}
	if !keepTree() {
		<-ended
		result.OK, result.Cause = false, CauseOf(ctx)
	}
	if result.Cause == "" {
		result.ResumeAt = resumeAt
	}
	if e.Continuable && !result.OK {
		result.Progress = e.progress
	}
	return result
}

// runSteps runs each step once those before it have succeeded, as many at once as can be. It returns when the next
// step is due if it leaves that to another supervisor, and zero otherwise.
func (e *execution) runSteps(ctx context.Context) (resumeAt time.Time) {
	running, ends := map[string]bool{}, make(chan stepEnd)
	for {
		var next nextSteps
		cutShort := ctx.Done()
		if ctx.Err() == nil {
			next = e.findNext(running)
		} else {
			cutShort = nil
		}
		e.startSteps(next.due, running, ends)
		if len(running) == 0 && (next.at.IsZero() || e.Continuable && !next.isBrief && e.tree.isEmpty()) {
			return next.at
		}
		var due <-chan time.Time
		if !next.at.IsZero() {
			due = time.After(time.Until(next.at))
		}
		select {
		case end := <-ends:
			delete(running, end.step.Key)
			// A process that exits cleanly on being told to end has still been cut short.
			end.ok = end.ok && ctx.Err() == nil
			e.recordEnd(&end, ctx.Err() != nil)
		case <-due:
		case <-cutShort:
		}
	}
}

// nextSteps is what is left to start.
type nextSteps struct {
	due []*proto.Step
	// at is when the first of the steps that wait for a retry is due, and isBrief says that some named no delay.
	at      time.Time
	isBrief bool
}

func (e *execution) findNext(running map[string]bool) (next nextSteps) {
	now := time.Now()
	for i := range e.Steps {
		step := &e.Steps[i]
		switch at, owed := e.progress.dueAt(step); {
		case !owed || running[step.Key]:
		case at.After(now):
			next.at = instant.Earliest(next.at, at)
			next.isBrief = next.isBrief || step.RetryDelaySeconds == 0
		case len(running)+len(next.due) < maxParallelSteps:
			next.due = append(next.due, step)
		}
	}
	return next
}

func (e *execution) startSteps(steps []*proto.Step, running map[string]bool, ends chan<- stepEnd) {
	for _, step := range steps {
		own := e.progress[step.Key]
		own.Attempts++
		if step.Key == "" {
			own.Attempts = e.EarlierAttempts + 1
		}
		e.progress[step.Key], running[step.Key] = own, true
	}
	// If the machine loses power, the job's next attempt must still know which steps have succeeded.
	if e.WillRetry && len(e.Steps) > 1 {
		if err := e.StateDir.storeProgress(e.Run, e.progress); err != nil {
			e.log.Note("cannot store which steps have succeeded: %s", Pathless(err))
		}
	}
	for _, step := range steps {
		attempt := e.progress[step.Key].Attempts
		go func() { ends <- e.attempt(step, attempt) }()
	}
}

func (e *execution) recordEnd(end *stepEnd, cutShort bool) {
	step, own := end.step, e.progress[end.step.Key]
	own.OK, own.Summary, own.OutputTail = end.ok, end.status, ""
	outcome := StepSucceeded
	if !own.OK {
		outcome = "failed"
		own.Failures, own.FailedAt, own.OutputTail = own.Failures+1, time.Now(), end.outputTail
	}
	if step.Key != "" {
		own.Summary = fmt.Sprintf("%s (%s, attempt %d)", outcome, end.status, own.Attempts)
		e.log.Note("step %s %s", step.Key, own.Summary)
	}
	e.progress[step.Key] = own
	if _, owed := e.progress.dueAt(step); owed && !cutShort {
		e.log.Note("step %s is tried again in %v", step.Key, step.RetryPolicy().DelayAfter(own.Failures))
	}
}

func (e *execution) attempt(step *proto.Step, attempt int64) stepEnd {
	end := &tail{limit: tailBytes}
	shared := newMasker(io.Discard, nil)
	if e.ShareTail {
		shared = newMasker(end, e.Paths)
	}
	output := newMasker(io.MultiWriter(stepWriter{e.log, step.Key}, shared), e.Secrets)
	p := process{argv: shellArgv(step.Command, e.Detach), env: slices.Clone(e.Env), output: output}
	p.env = append(p.env, "KATA_ATTEMPT="+strconv.FormatInt(attempt, 10))
	if step.Key != "" {
		p.env = append(p.env, "KATA_STEP="+step.Key)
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
	result := stepEnd{step: step, ok: err == nil && exit.ExitStatus() == 0, status: describeExit(exit)}
	result.outputTail = strings.TrimSpace(strings.ToValidUTF8(string(end.trim()), "\uFFFD"))
	if err != nil {
		e.log.Note("cannot start: %v", err)
		result.status = "could not start: " + Pathless(err)
	}
	return result
}

func (e *execution) summarize() Result {
	var summaries strings.Builder
	var failed, outputTail string
	ok, unlisted := true, 0
	for _, step := range e.Steps {
		result := e.progress[step.Key]
		if !result.OK && ok {
			ok = false
			failed = step.Key
			outputTail = result.OutputTail
		}
		summary := cmp.Or(result.Summary, "not started")
		if unmet := e.progress.firstUnmet(&step); unmet != "" {
			summary = "skipped, since " + unmet + " did not succeed"
		}
		switch {
		case step.Key == "":
			summaries.WriteString(summary)
		case summaries.Len() < maxSummaryBytes || step.Key == failed:
			fmt.Fprintln(&summaries, proto.StepLine(step.Key, summary))
		default:
			unlisted++
		}
	}
	if unlisted > 0 {
		fmt.Fprintf(&summaries, "and %d more steps, which the runner's log lists", unlisted)
	}
	message := strings.TrimSpace(summaries.String())
	if outputTail != "" {
		message += "\n\noutput of " + cmp.Or(failed, "the process") + ":\n" + outputTail
	}
	return Result{OK: ok, Message: message, Usage: e.meter.total()}
}
