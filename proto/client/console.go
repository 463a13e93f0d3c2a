package client

import (
	"context"
	"net/http"
	"strings"

	"github.com/katacron/katacron/proto"
)

// ConsoleLink makes a one-use sign-in link for the web console.
func (c *Client) ConsoleLink(ctx context.Context, req proto.ActorRequest) (proto.ConsoleLink, error) {
	link, err := send[proto.ConsoleLink](ctx, c, request{method: http.MethodPost, path: "/console/links", body: req})
	if err == nil {
		link.URL = strings.TrimSuffix(c.base, "/api/v1") + link.Path
	}
	return link, err
}
