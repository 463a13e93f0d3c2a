package client

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"net/http"

	"github.com/katacron/katacron/proto"
)

// Status describes the daemon.
func (c *Client) Status(ctx context.Context) (proto.DaemonStatus, error) {
	return send[proto.DaemonStatus](ctx, c, request{method: http.MethodGet, path: "/status"})
}

// Whoami describes the client's token.
func (c *Client) Whoami(ctx context.Context) (proto.Identity, error) {
	return send[proto.Identity](ctx, c, request{method: http.MethodGet, path: "/whoami"})
}

// Projects lists the projects that the token may see. An archived one counts as deleted.
func (c *Client) Projects(ctx context.Context, opts ListOptions) (proto.ProjectList, error) {
	return send[proto.ProjectList](ctx, c, request{method: http.MethodGet, path: "/projects", query: values("include_archived", opts.IncludeDeleted)})
}

// CreateProject creates a project.
func (c *Client) CreateProject(ctx context.Context, req proto.ProjectRequest) (proto.ProjectResponse, error) {
	return send[proto.ProjectResponse](ctx, c, request{method: http.MethodPost, path: "/projects", body: req})
}

// CreateToken creates a token. Its secret is in this response only.
func (c *Client) CreateToken(ctx context.Context, req proto.TokenRequest) (proto.TokenResponse, error) {
	return send[proto.TokenResponse](ctx, c, request{method: http.MethodPost, path: "/tokens", body: req})
}

// Tokens lists tokens, ended ones too.
func (c *Client) Tokens(ctx context.Context) (proto.TokenList, error) {
	return send[proto.TokenList](ctx, c, request{method: http.MethodGet, path: "/tokens"})
}

// RevokeToken ends a token, and the streams that it has open.
func (c *Client) RevokeToken(ctx context.Context, id proto.UID) (proto.TokenResponse, error) {
	return send[proto.TokenResponse](ctx, c, request{method: http.MethodDelete, path: "/tokens/" + id.String()})
}

// Verify has the daemon check its log against its hashes and projections.
func (c *Client) Verify(ctx context.Context) (proto.Verification, error) {
	return send[proto.Verification](ctx, c, request{method: http.MethodPost, path: "/verify"})
}

// Export writes a backup of the whole daemon to w.
func (c *Client) Export(ctx context.Context, w io.Writer) error {
	res, err := c.open(ctx, request{method: http.MethodGet, path: "/export"})
	if err != nil {
		return err
	}
	defer res.Body.Close()
	if _, err := io.Copy(w, res.Body); err != nil {
		if _, local := errors.AsType[*fs.PathError](err); local {
			return proto.AsError(err)
		}
		return proto.Errorf(proto.CodeUnavailable, "the export was cut short: %v", err)
	}
	return nil
}
