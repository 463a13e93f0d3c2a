package runner

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/katacron/katacron/internal/runner/function"
	"github.com/katacron/katacron/internal/runner/supervisor"
	"github.com/katacron/katacron/proto"
)

// This file resolves a job's portable names. Its errors may be shared, and so hold no path and no secret.

func (r *Runner) newClaim(d *assignedJob, due proto.Due) *proto.ClaimOp {
	op := &proto.ClaimOp{
		Kind:        proto.OpClaim,
		Due:         due,
		RunUID:      proto.NewUID(r.now()),
		Run:         r.identity(d, due),
		LockSeconds: cmp.Or(d.Job.Definition.Runner.TakeoverSeconds, r.config().LockSeconds),
		GoesOn:      d.usesSharedLedger() && new(termsOf(d, due)).goesOn(),
	}
	switch whole := d.longestRun() + functionLockMargin; {
	case !d.usesSharedLedger():
		op.LockSeconds = 100 * 365 * 24 * 3600 // the runner's own lock ends with the run
	case d.function() != nil && (d.forbidsOverlap() || whole < r.config().lock()):
		// A function goes on when its runner dies, so its lock must last for as long as it may.
		op.LockSeconds = min(int64(whole/time.Second), proto.MaxLockSeconds)
	}
	return op
}

// longestRun is as in proto.JobDefinition, but knows the timeout that a function has by default.
func (d *assignedJob) longestRun() time.Duration {
	return d.Job.Definition.Runner.RetryPolicy().Longest(d.timeout())
}

func (r *Runner) newCall(cfg *settings, d *assignedJob, op *proto.ClaimOp) (*function.Call, error) {
	f := d.function()
	call := &function.Call{Endpoint: cfg.endpoints[f.Name], Function: f, Client: r.functions, Header: http.Header{
		"Content-Type":      {"application/json"},
		"X-Kata-Principal":  {headerText(proto.FunctionPrincipal(d.ProjectName, d.Job.Name))},
		"X-Kata-Run-Uid":    {op.RunUID.String()},
		"X-Kata-Occurrence": {headerText(op.Due.String())},
	}}
	if name := cfg.Functions[f.Name].Token; name != "" {
		token, err := cfg.secret(name)
		if err != nil {
			return nil, err
		}
		if headerText(token) != strings.ReplaceAll(token, "%", "%25") {
			return nil, fmt.Errorf("secret %s holds what no HTTP header can", name)
		}
		call.Header.Set("Authorization", "Bearer "+token)
	}
	if f.State != nil {
		return call, nil // its input is whole only with the cursor that the claim brings
	}
	_, err := call.Body(f, nil)
	return call, err
}

// headerText percent-encodes what is not printable ASCII.
func headerText(s string) string {
	var out strings.Builder
	for _, b := range []byte(s) {
		if b < ' ' || b > '~' || b == '%' {
			fmt.Fprintf(&out, "%%%02X", b)
		} else {
			out.WriteByte(b)
		}
	}
	return out.String()
}

func (r *Runner) newPlan(cfg *settings, d *assignedJob, op *proto.ClaimOp) (*supervisor.Plan, error) {
	job := &d.Job.Definition
	plan := &supervisor.Plan{
		Run:       op.RunUID,
		StateDir:  r.supervisors,
		Steps:     []proto.Step{{Kind: proto.StepCommand, Command: job.Action.Command}},
		Dir:       cfg.Checkouts[job.CheckoutKey],
		Env:       cfg.environment(d, op),
		Paths:     cfg.paths,
		ShareTail: cfg.ShareOutputTail,
		UsageDir:  r.usageDir(),
		AgentName: job.Agent(),
		Detach:    job.Runner.Detach,
		LogBytes:  cfg.RunLogBytes,
	}
	if job.CheckoutKey == "" {
		plan.Dir = r.workDir
	} else if info, err := os.Stat(plan.Dir); err != nil || !info.IsDir() {
		return nil, fmt.Errorf("checkout %s is not a directory on this runner", job.CheckoutKey)
	}
	if d.Workflow != nil {
		plan.Steps = d.Workflow.Definition.Steps
		if d.Workflow.Deleted() {
			return nil, errors.New("its workflow has been deleted")
		}
	}
	secrets := map[string]string{}
	if d.usesAgent() {
		if err := r.addAgent(cfg, plan, d); err != nil {
			return nil, err
		}
		maps.Copy(secrets, cfg.Agents[job.Agent()].Secrets)
	}
	maps.Copy(secrets, job.SecretRefs)
	for variable, name := range secrets {
		value, err := cfg.secret(name)
		if err != nil {
			return nil, err
		}
		plan.Env = append(plan.Env, variable+"="+value)
	}
	plan.Secrets = append(cfg.secretValues(), r.opts.Secrets...)
	return plan, nil
}

// secretValues returns every secret that the runner can read, since a job's output may hold another job's secret.
// A secret of several lines is also masked line by line, because a tool may print it that way.
func (cfg *settings) secretValues() []string {
	const leastLine = 8
	var values []string
	for name := range cfg.Secrets {
		value, _ := cfg.secret(name)
		values = append(values, value)
		for line := range strings.Lines(value) {
			line = strings.TrimSpace(line)
			if len(line) >= leastLine && line != value {
				values = append(values, line)
			}
		}
	}
	return append(values, os.Getenv("KATA_AUTH_TOKEN"))
}

func (r *Runner) addAgent(cfg *settings, plan *supervisor.Plan, d *assignedJob) error {
	job := &d.Job.Definition
	agent := cfg.Agents[job.Agent()]
	program, err := exec.LookPath(agent.Command[0])
	if err != nil {
		return fmt.Errorf("the command of agent %s cannot be run: %s", job.Agent(), supervisor.Pathless(err))
	}
	plan.Agent = append([]string{program}, agent.Command[1:]...)
	plan.MaxTokens = job.Runner.MaxTokenBudget
	if left, limited := r.tokensLeft(d, r.now()); limited {
		plan.Env = append(plan.Env, fmt.Sprint("KATA_DAILY_TOKENS_LEFT=", left))
	}
	if d.Workflow != nil {
		return nil
	}
	prompt := job.Action.Prompt
	if job.Runner.Heartbeat && agent.HeartbeatFile != "" {
		text, err := readText(agent.HeartbeatFile)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			cause := supervisor.Pathless(err)
			return fmt.Errorf("the heartbeat file of agent %s cannot be read: %s", job.Agent(), cause)
		}
		if strings.TrimSpace(text) != "" {
			prompt += "\n\n" + strings.ReplaceAll(text, "\r\n", "\n")
		}
	}
	plan.Steps = []proto.Step{{Kind: proto.StepPrompt, Prompt: prompt}}
	return nil
}

// localPaths returns the paths that the config maps, as written and as a process would see them.
func (c *Config) localPaths() []string {
	paths := append(slices.Collect(maps.Values(c.Checkouts)), c.StateDir)
	for _, secret := range c.Secrets {
		paths = append(paths, secret.File)
	}
	for _, agent := range c.Agents {
		paths = append(paths, agent.HeartbeatFile)
		for _, word := range agent.Command {
			if filepath.IsAbs(word) {
				paths = append(paths, word)
			}
		}
	}
	for _, path := range slices.Clone(paths) {
		resolved, _ := filepath.EvalSymlinks(path)
		paths = append(paths, filepath.Clean(path), cmp.Or(resolved, path))
	}
	return slices.DeleteFunc(paths, func(path string) bool { return len(path) < 2 })
}

// perRunIssue returns the issue to make for an occurrence, if the job has one for each.
func perRunIssue(d *assignedJob, due proto.Due) *proto.CreateIssueRequest {
	policy := d.Job.Definition.Issue
	if policy == nil || policy.Kind != proto.IssuePerRun {
		return nil
	}
	req := &proto.CreateIssueRequest{Title: policy.Title, Body: policy.Body, Metadata: proto.Metadata{}}
	offsets := map[string]*int64{
		proto.KeyScheduledOn: policy.ScheduledOffsetSeconds,
		proto.KeyDeadlineOn:  policy.DeadlineOffsetSeconds,
	}
	for key, offset := range offsets {
		if offset != nil {
			date := scheduledAt(due).Add(time.Duration(*offset) * time.Second)
			req.Metadata[key] = fmt.Appendf(nil, "%q", date.UTC().Format(time.RFC3339))
		}
	}
	return req
}
