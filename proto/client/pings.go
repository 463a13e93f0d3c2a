package client

import (
	"context"
	"net/http"

	"github.com/katacron/katacron/proto"
)

// PingURL returns the URL at which an external job's runs are reported. It is the same until it is rotated.
func (p Project) PingURL(ctx context.Context, job proto.UID, req proto.ActorRequest) (proto.PingURL, error) {
	return p.pingURL(ctx, "/cron/jobs/"+job.String()+"/ping-url", req)
}

// RotatePingURL revokes a job's ping URL, and returns a new one.
func (p Project) RotatePingURL(ctx context.Context, job proto.UID, req proto.ActorRequest) (proto.PingURL, error) {
	return p.pingURL(ctx, "/cron/jobs/"+job.String()+"/ping-url/rotate", req)
}

// PingKey returns the project's ping key, and the URL to which a job's slug is added.
func (p Project) PingKey(ctx context.Context, req proto.ActorRequest) (proto.PingURL, error) {
	return p.pingURL(ctx, "/cron/ping-key", req)
}

// RotatePingKey revokes the project's ping key, and returns a new one. The jobs' own URLs go on working.
func (p Project) RotatePingKey(ctx context.Context, req proto.ActorRequest) (proto.PingURL, error) {
	return p.pingURL(ctx, "/cron/ping-key/rotate", req)
}

// pingURL puts in the client's own address of the daemon, which behind a proxy only the client knows.
func (p Project) pingURL(ctx context.Context, path string, req proto.ActorRequest) (out proto.PingURL, err error) {
	res, err := p.client.open(ctx, request{method: http.MethodPost, path: p.path + path, body: req})
	if err != nil {
		return out, err
	}
	defer res.Body.Close()
	if err := res.decode(ctx, &out); err != nil {
		return out, err
	}
	out.URL = res.from.origin + out.Path
	return out, nil
}
