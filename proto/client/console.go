package client

import (
	"context"
	"net/http"

	"github.com/katacron/katacron/proto"
)

// ConsoleLink makes a one-use sign-in link for the web console. In a cluster, it leads to the member that answered.
func (c *Client) ConsoleLink(ctx context.Context, req proto.ActorRequest) (link proto.ConsoleLink, err error) {
	res, err := c.open(ctx, request{method: http.MethodPost, path: "/console/links", body: req})
	if err != nil {
		return link, err
	}
	defer res.Body.Close()
	if err := res.decode(ctx, &link); err != nil {
		return link, err
	}
	link.URL = res.from.origin + link.Path
	return link, nil
}
