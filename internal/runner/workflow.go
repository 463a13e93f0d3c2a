package runner

import (
	"context"

	"github.com/katacron/katacron/proto"
)

// WorkflowRequest runs a workflow without a job.
type WorkflowRequest struct {
	Project  proto.UID `json:"project"`
	Workflow proto.UID `json:"workflow"`
	// RunUID is the caller's, so that it can follow the log meanwhile.
	RunUID         proto.UID         `json:"run_uid"`
	Checkout       string            `json:"checkout,omitzero"`
	Agent          string            `json:"agent,omitzero"`
	Secrets        map[string]string `json:"secrets,omitempty"`
	TimeoutSeconds int64             `json:"timeout_seconds,omitzero"`
}

// WorkflowRun is the outcome of a WorkflowRequest.
type WorkflowRun struct {
	RunUID proto.UID `json:"run_uid"`
	proto.Evidence
}

// RunWorkflow runs the workflow as the daemon has it now, and returns once it has ended.
// The operator asks for it by name, so it needs no approval and no slot. If ctx ends, it is cancelled.
func (r *Runner) RunWorkflow(ctx context.Context, req WorkflowRequest) (WorkflowRun, error) {
	p := r.project(req.Project)
	d, err := p.jobForWorkflow(ctx, &req)
	if err != nil {
		return WorkflowRun{}, err
	}
	if missing := r.config().unmapped(d); missing != "" {
		return WorkflowRun{}, invalid("%s", missing)
	}
	if left, limited := r.tokensLeft(d, r.now()); limited && left <= 0 {
		agent := d.Job.Definition.Agent()
		return WorkflowRun{}, proto.Errorf(proto.CodeConflict, "agent %s has used its daily token budget", agent)
	}
	claim := r.newClaim(d, proto.Due{At: r.now()})
	claim.RunUID = req.RunUID
	run, err := p.newRun(d, claim)
	if err != nil {
		return WorkflowRun{}, invalid("%v", err)
	}
	r.mu.Lock()
	stopping := r.serving && !r.accepting
	if !stopping {
		r.runs.Add(1)
		defer r.runs.Done()
	}
	serving := r.serving
	r.mu.Unlock()
	if stopping {
		return WorkflowRun{}, proto.Errorf(proto.CodeUnavailable, "the runner is starting or stopping")
	}
	if !serving {
		// A stopped runner must follow the daemon to hear of a cancellation. A running one does so anyway.
		following, stop := context.WithCancel(r.apiCtx)
		ended := make(chan struct{})
		go func() {
			p.follow(following)
			close(ended)
		}()
		defer func() {
			stop()
			<-ended
			r.outbox.Flush()
		}()
	}
	run.operatorCtx = ctx
	run.execute(r.clock.Now(), nil)
	if run.record.Evidence.Status == "" {
		const message = "the runner could not start the workflow; its log says why"
		return WorkflowRun{}, proto.Errorf(proto.CodeInternal, message)
	}
	if run.record.Evidence.Status == proto.RunRunning {
		return WorkflowRun{}, proto.Errorf(proto.CodeUnavailable, "the runner has stopped, and the workflow goes on").
			WithHint("the next runner records it; `kata runner logs %s --follow` has its output", req.RunUID)
	}
	return WorkflowRun{RunUID: req.RunUID, Evidence: run.record.Evidence}, nil
}

// jobForWorkflow returns a job that runs the workflow as the request says. It has no UID, since no daemon knows
// it.
func (p *project) jobForWorkflow(ctx context.Context, req *WorkflowRequest) (*assignedJob, error) {
	api, err := p.api()
	if err != nil {
		return nil, err
	}
	project, err := api.Get(ctx)
	if err != nil {
		return nil, err
	}
	found, err := api.Workflow(ctx, req.Workflow)
	d := &assignedJob{Workflow: &found.Workflow, ProjectUID: p.uid, ProjectName: project.Project.Name}
	d.Job.Definition = proto.JobDefinition{
		Action:         proto.Action{Kind: proto.ActionExecute, WorkflowUID: req.Workflow},
		Overlap:        proto.OverlapAllow,
		CheckoutKey:    req.Checkout,
		SecretRefs:     req.Secrets,
		TimeoutSeconds: &req.TimeoutSeconds,
		Runner:         proto.RunnerOptions{Agent: req.Agent},
	}
	return d, err
}
