package client

import (
	"context"
	"net/http"

	"github.com/katacron/katacron/proto"
)

// Roster reads what the project has for runners to do: all of it or, if job is not zero, that job.
func (p Project) Roster(ctx context.Context, job proto.UID) (proto.Roster, error) {
	r := request{method: http.MethodGet, path: "/cron/roster", query: values("job_uid", job)}
	return sendInProject[proto.Roster](ctx, p, r)
}

// Claims does operations on the claims that the project's owner keeps.
func (p Project) Claims(ctx context.Context, req proto.ClaimsRequest) (proto.ClaimsResponse, error) {
	r := request{method: http.MethodPost, path: "/cron/claims", body: req}
	return sendInProject[proto.ClaimsResponse](ctx, p, r)
}

// TriggerJob has runners fire a job now, once for each distinct ID.
func (p Project) TriggerJob(
	ctx context.Context, uid proto.UID, req proto.TriggerRequest,
) (proto.SignalResponse, error) {
	r := request{method: http.MethodPost, path: "/cron/jobs/" + uid.String() + "/trigger", body: req}
	return sendInProject[proto.SignalResponse](ctx, p, r)
}

// CancelRun has a run's runner end it.
func (p Project) CancelRun(ctx context.Context, uid proto.UID, req proto.ActorRequest) (proto.SignalResponse, error) {
	r := request{method: http.MethodPost, path: "/cron/runs/" + uid.String() + "/cancel", body: req}
	return sendInProject[proto.SignalResponse](ctx, p, r)
}
