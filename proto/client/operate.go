package client

import (
	"context"
	"net/http"

	"github.com/katacron/katacron/proto"
)

// PauseJobFor is PauseJob for a pause that may end by itself.
func (p Project) PauseJobFor(ctx context.Context, uid proto.UID, req proto.PauseRequest) (proto.JobResponse, error) {
	r := request{method: http.MethodPost, path: "/cron/jobs/" + uid.String() + "/pause", body: req}
	return sendInProject[proto.JobResponse](ctx, p, r)
}

// PauseJobs pauses the jobs that some names and patterns select: all of them, or none.
func (p Project) PauseJobs(ctx context.Context, req proto.PauseJobsRequest) (proto.SwitchedJobs, error) {
	return sendInProject[proto.SwitchedJobs](ctx, p, request{method: http.MethodPost, path: "/cron/pause", body: req})
}

// ResumeJobs resumes the jobs that some names and patterns select: all of them, or none.
func (p Project) ResumeJobs(ctx context.Context, req proto.ResumeJobsRequest) (proto.SwitchedJobs, error) {
	return sendInProject[proto.SwitchedJobs](ctx, p, request{method: http.MethodPost, path: "/cron/resume", body: req})
}

// TriggerStatus says what has become of the trigger with an ID. Only the project's owner can tell.
func (p Project) TriggerStatus(ctx context.Context, job proto.UID, id string) (proto.TriggerStatus, error) {
	r := request{method: http.MethodGet, path: "/cron/jobs/" + job.String() + "/trigger", query: values("id", id)}
	return sendInProject[proto.TriggerStatus](ctx, p, r)
}

func backfillsPath(job proto.UID) string { return "/cron/jobs/" + job.String() + "/backfills" }

// StartBackfill runs past occurrences of a job. Keep req.UID across retries.
func (p Project) StartBackfill(
	ctx context.Context, job proto.UID, req proto.BackfillRequest,
) (proto.BackfillResponse, error) {
	r := request{method: http.MethodPost, path: backfillsPath(job), body: req}
	return sendInProject[proto.BackfillResponse](ctx, p, r)
}

// Backfills lists a job's latest backfills.
func (p Project) Backfills(ctx context.Context, job proto.UID) (proto.BackfillList, error) {
	return sendInProject[proto.BackfillList](ctx, p, request{method: http.MethodGet, path: backfillsPath(job)})
}

// Backfill says how far a backfill has got.
func (p Project) Backfill(ctx context.Context, job, backfill proto.UID) (proto.BackfillProgress, error) {
	r := request{method: http.MethodGet, path: backfillsPath(job) + "/" + backfill.String()}
	return sendInProject[proto.BackfillProgress](ctx, p, r)
}

// CancelBackfills cancels those of a job's backfills that go on, with their runs in flight, and returns them.
func (p Project) CancelBackfills(
	ctx context.Context, job proto.UID, req proto.ActorRequest,
) (proto.BackfillList, error) {
	r := request{method: http.MethodPost, path: backfillsPath(job) + "/cancel", body: req}
	return sendInProject[proto.BackfillList](ctx, p, r)
}
