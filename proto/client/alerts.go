package client

import (
	"context"
	"net/http"
	"net/url"

	"github.com/katacron/katacron/proto"
)

// Alerts lists the open alerts of one project. If that is empty, it lists the daemon's own, and those of
// every project that the token sees.
func (c *Client) Alerts(ctx context.Context, project string) (proto.AlertList, error) {
	r := request{method: http.MethodGet, path: "/alerts", query: values("project", project)}
	return send[proto.AlertList](ctx, c, r)
}

// Silence holds back the messages about some jobs, or about a machine.
func (c *Client) Silence(ctx context.Context, req proto.SilenceRequest) (proto.SilenceResponse, error) {
	return send[proto.SilenceResponse](ctx, c, request{method: http.MethodPost, path: "/alerts/silences", body: req})
}

// TestChannel has the daemon send a trial message. A channel that does not take it is no error.
func (c *Client) TestChannel(ctx context.Context, name string) (proto.ChannelTrial, error) {
	r := request{method: http.MethodPost, path: "/alerts/channels/" + url.PathEscape(name) + "/test"}
	return send[proto.ChannelTrial](ctx, c, r)
}
