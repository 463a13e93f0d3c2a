package client

import (
	"context"
	"net/http"
	"time"

	"github.com/katacron/katacron/proto"
)

// Jobs lists jobs.
func (p Project) Jobs(ctx context.Context, opts ListOptions) (proto.JobList, error) {
	r := request{method: http.MethodGet, path: "/cron/jobs", query: opts.query()}
	return sendInProject[proto.JobList](ctx, p, r)
}

// Job reads a job, live or deleted.
func (p Project) Job(ctx context.Context, uid proto.UID) (proto.JobResponse, error) {
	return sendInProject[proto.JobResponse](ctx, p, request{method: http.MethodGet, path: "/cron/jobs/" + uid.String()})
}

// PutJob creates a job with the given UID or, if req names the version it expects, updates it.
func (p Project) PutJob(
	ctx context.Context, uid proto.UID, req proto.DefinitionRequest[proto.JobDefinition],
) (proto.JobResponse, error) {
	r := request{method: http.MethodPut, path: "/cron/jobs/" + uid.String(), body: req}
	return sendInProject[proto.JobResponse](ctx, p, r)
}

// DeleteJob turns a job into a tombstone.
func (p Project) DeleteJob(ctx context.Context, uid proto.UID, req proto.LifecycleRequest) (proto.JobResponse, error) {
	r := request{method: http.MethodDelete, path: "/cron/jobs/" + uid.String(), body: req}
	return sendInProject[proto.JobResponse](ctx, p, r)
}

// RestoreJob brings back a deleted job.
func (p Project) RestoreJob(ctx context.Context, uid proto.UID, req proto.LifecycleRequest) (proto.JobResponse, error) {
	r := request{method: http.MethodPost, path: "/cron/jobs/" + uid.String() + "/restore", body: req}
	return sendInProject[proto.JobResponse](ctx, p, r)
}

// JobHistory lists every version of a job.
func (p Project) JobHistory(ctx context.Context, uid proto.UID) (proto.History, error) {
	r := request{method: http.MethodGet, path: "/cron/jobs/" + uid.String() + "/history"}
	return sendInProject[proto.History](ctx, p, r)
}

// Revert makes jobs and workflows what they were at an instant. It is safe to send again.
func (p Project) Revert(ctx context.Context, req proto.RevertRequest) (proto.RevertResponse, error) {
	r := request{method: http.MethodPost, path: "/cron/revert", body: req}
	return sendInProject[proto.RevertResponse](ctx, p, r)
}

// Workflows lists workflows.
func (p Project) Workflows(ctx context.Context, opts ListOptions) (proto.WorkflowList, error) {
	r := request{method: http.MethodGet, path: "/cron/workflows", query: opts.query()}
	return sendInProject[proto.WorkflowList](ctx, p, r)
}

// Workflow reads a workflow, live or deleted.
func (p Project) Workflow(ctx context.Context, uid proto.UID) (proto.WorkflowResponse, error) {
	r := request{method: http.MethodGet, path: "/cron/workflows/" + uid.String()}
	return sendInProject[proto.WorkflowResponse](ctx, p, r)
}

// PutWorkflow creates a workflow with the given UID or, if req names the version it expects, updates it.
func (p Project) PutWorkflow(
	ctx context.Context, uid proto.UID, req proto.DefinitionRequest[proto.WorkflowDefinition],
) (proto.WorkflowResponse, error) {
	r := request{method: http.MethodPut, path: "/cron/workflows/" + uid.String(), body: req}
	return sendInProject[proto.WorkflowResponse](ctx, p, r)
}

// DeleteWorkflow turns a workflow into a tombstone.
func (p Project) DeleteWorkflow(
	ctx context.Context, uid proto.UID, req proto.LifecycleRequest,
) (proto.WorkflowResponse, error) {
	r := request{method: http.MethodDelete, path: "/cron/workflows/" + uid.String(), body: req}
	return sendInProject[proto.WorkflowResponse](ctx, p, r)
}

// RestoreWorkflow brings back a deleted workflow.
func (p Project) RestoreWorkflow(
	ctx context.Context, uid proto.UID, req proto.LifecycleRequest,
) (proto.WorkflowResponse, error) {
	r := request{method: http.MethodPost, path: "/cron/workflows/" + uid.String() + "/restore", body: req}
	return sendInProject[proto.WorkflowResponse](ctx, p, r)
}

// WorkflowHistory lists every version of a workflow.
func (p Project) WorkflowHistory(ctx context.Context, uid proto.UID) (proto.History, error) {
	r := request{method: http.MethodGet, path: "/cron/workflows/" + uid.String() + "/history"}
	return sendInProject[proto.History](ctx, p, r)
}

// JobStatus says when a job is due, and why the daemon is not delivering it.
func (p Project) JobStatus(ctx context.Context, uid proto.UID) (proto.JobStatus, error) {
	r := request{method: http.MethodGet, path: "/cron/jobs/" + uid.String() + "/status"}
	return sendInProject[proto.JobStatus](ctx, p, r)
}

// SkipsOptions selects a page of a job's skips.
type SkipsOptions struct {
	// BeforeUID is the NextBeforeUID of the page before.
	BeforeUID proto.UID
	Limit     int
}

// Skips reads a page of the spans of a job's occurrences that did not run, newest first. Only the hub has them all.
func (p Project) Skips(ctx context.Context, job proto.UID, opts SkipsOptions) (proto.SkipList, error) {
	query := values("before_uid", opts.BeforeUID, "limit", opts.Limit)
	r := request{method: http.MethodGet, path: "/cron/jobs/" + job.String() + "/skips", query: query}
	return sendInProject[proto.SkipList](ctx, p, r)
}

// PauseJob switches a job off until it is resumed.
func (p Project) PauseJob(ctx context.Context, uid proto.UID, req proto.ActorRequest) (proto.JobResponse, error) {
	r := request{method: http.MethodPost, path: "/cron/jobs/" + uid.String() + "/pause", body: req}
	return sendInProject[proto.JobResponse](ctx, p, r)
}

// ResumeJob switches a paused job on again.
func (p Project) ResumeJob(ctx context.Context, uid proto.UID, req proto.ResumeRequest) (proto.JobResponse, error) {
	r := request{method: http.MethodPost, path: "/cron/jobs/" + uid.String() + "/resume", body: req}
	return sendInProject[proto.JobResponse](ctx, p, r)
}

// RepairJob replaces a native job's progress.
func (p Project) RepairJob(ctx context.Context, uid proto.UID, req proto.RepairRequest) (proto.JobResponse, error) {
	r := request{method: http.MethodPost, path: "/cron/jobs/" + uid.String() + "/repair", body: req}
	return sendInProject[proto.JobResponse](ctx, p, r)
}

// Observe reports a run. Keep uid across retries.
func (p Project) Observe(ctx context.Context, uid proto.UID, o proto.Observation) (proto.ObserveResponse, error) {
	r := request{method: http.MethodPut, path: "/cron/runs/" + uid.String(), body: o}
	return sendInProject[proto.ObserveResponse](ctx, p, r)
}

// Run reads a run.
func (p Project) Run(ctx context.Context, uid proto.UID) (proto.RunResponse, error) {
	return sendInProject[proto.RunResponse](ctx, p, request{method: http.MethodGet, path: "/cron/runs/" + uid.String()})
}

// RunsOptions selects a page of runs.
type RunsOptions struct {
	JobUID, BeforeUID proto.UID
	Limit             int
	// Status holds statuses, separated by commas. Executor is a label or an actor.
	// With either, a page may be short and still have a next one.
	Status, Executor string
	// Since and Until bound the runs' creation.
	Since, Until time.Time
}

// Runs lists runs, newest first.
func (p Project) Runs(ctx context.Context, opts RunsOptions) (proto.RunList, error) {
	query := values(
		"job_uid", opts.JobUID, "before_uid", opts.BeforeUID, "limit", opts.Limit,
		"status", opts.Status, "executor", opts.Executor,
	)
	for name, at := range map[string]time.Time{"since": opts.Since, "until": opts.Until} {
		if !at.IsZero() {
			query.Set(name, at.Format(time.RFC3339Nano))
		}
	}
	return sendInProject[proto.RunList](ctx, p, request{method: http.MethodGet, path: "/cron/runs", query: query})
}

// RetireActor has a job's monitor stop expecting runs from one actor, until it reports again.
func (p Project) RetireActor(
	ctx context.Context, job proto.UID, req proto.RetireRequest,
) (proto.SignalResponse, error) {
	r := request{method: http.MethodPost, path: "/cron/jobs/" + job.String() + "/retire", body: req}
	return sendInProject[proto.SignalResponse](ctx, p, r)
}
