package client

import (
	"context"
	"net/http"

	"github.com/katacron/katacron/proto"
)

// Join makes the daemon a spoke.
func (c *Client) Join(ctx context.Context, req proto.JoinRequest) (proto.FederationStatus, error) {
	return send[proto.FederationStatus](ctx, c, request{method: http.MethodPost, path: "/federation/join", body: req})
}

// Permissions returns the subjects that the daemon needs on an existing NATS deployment.
func (c *Client) Permissions(ctx context.Context) (proto.Permissions, error) {
	return send[proto.Permissions](ctx, c, request{method: http.MethodGet, path: "/federation/permissions"})
}

// PageOptions selects a page of a list.
type PageOptions struct {
	Cursor proto.UID
	Limit  int
}

// Invite makes the daemon the project's hub, and returns a join code.
func (p Project) Invite(ctx context.Context, req proto.InviteRequest) (proto.Invite, error) {
	return sendInProject[proto.Invite](ctx, p, request{method: http.MethodPost, path: "/federation/invites", body: req})
}

// Sync has a spoke push and pull until nothing is left.
func (p Project) Sync(ctx context.Context) (proto.FederationStatus, error) {
	return sendInProject[proto.FederationStatus](ctx, p, request{method: http.MethodPost, path: "/federation/sync"})
}

// FederationStatus describes the project's federation.
func (p Project) FederationStatus(ctx context.Context) (proto.FederationStatus, error) {
	return sendInProject[proto.FederationStatus](ctx, p, request{method: http.MethodGet, path: "/federation"})
}

// RevokeSpoke ends a spoke's enrollment and unused invites.
func (p Project) RevokeSpoke(ctx context.Context, name string, req proto.ActorRequest) (proto.FederationStatus, error) {
	r := request{method: http.MethodPost, path: "/federation/spokes/" + segment(name) + "/revoke", body: req}
	return sendInProject[proto.FederationStatus](ctx, p, r)
}

// EnableFederation switches the project's federation on.
func (p Project) EnableFederation(ctx context.Context, req proto.ActorRequest) (proto.FederationStatus, error) {
	return p.EnableFederationWith(ctx, proto.EnableRequest{Actor: req.Actor})
}

// EnableFederationWith is EnableFederation with the choice to overrule a replacement, and to discard backlogs.
func (p Project) EnableFederationWith(ctx context.Context, req proto.EnableRequest) (proto.FederationStatus, error) {
	r := request{method: http.MethodPost, path: "/federation/enable", body: req}
	return sendInProject[proto.FederationStatus](ctx, p, r)
}

// DisableFederation switches the project's federation off.
func (p Project) DisableFederation(ctx context.Context, req proto.ActorRequest) (proto.FederationStatus, error) {
	r := request{method: http.MethodPost, path: "/federation/disable", body: req}
	return sendInProject[proto.FederationStatus](ctx, p, r)
}

// LeaveFederation makes the project local, keeping its data.
func (p Project) LeaveFederation(ctx context.Context, req proto.ActorRequest) (proto.FederationStatus, error) {
	r := request{method: http.MethodPost, path: "/federation/leave", body: req}
	return sendInProject[proto.FederationStatus](ctx, p, r)
}

// ResetSpoke drops a spoke's copy of the project, which it then takes anew.
func (p Project) ResetSpoke(ctx context.Context, req proto.ResetRequest) (proto.FederationStatus, error) {
	r := request{method: http.MethodPost, path: "/federation/reset", body: req}
	return sendInProject[proto.FederationStatus](ctx, p, r)
}

// Quarantine lists the events that the hub refused.
func (p Project) Quarantine(ctx context.Context, opts PageOptions) (proto.QuarantineList, error) {
	query := values("cursor", opts.Cursor, "limit", opts.Limit)
	r := request{method: http.MethodGet, path: "/federation/quarantine", query: query}
	return sendInProject[proto.QuarantineList](ctx, p, r)
}

// Quarantined reads one refused event.
func (p Project) Quarantined(ctx context.Context, event proto.UID) (proto.Quarantined, error) {
	r := request{method: http.MethodGet, path: "/federation/quarantine/" + event.String()}
	return sendInProject[proto.Quarantined](ctx, p, r)
}

// RetryQuarantined has the hub judge a refused event again.
func (p Project) RetryQuarantined(
	ctx context.Context, event proto.UID, req proto.ActorRequest,
) (proto.FederationStatus, error) {
	r := request{method: http.MethodPost, path: "/federation/quarantine/" + event.String() + "/retry", body: req}
	return sendInProject[proto.FederationStatus](ctx, p, r)
}

// DiscardQuarantined gives up on a refused event.
func (p Project) DiscardQuarantined(
	ctx context.Context, event proto.UID, req proto.ActorRequest,
) (proto.FederationStatus, error) {
	r := request{method: http.MethodPost, path: "/federation/quarantine/" + event.String() + "/discard", body: req}
	return sendInProject[proto.FederationStatus](ctx, p, r)
}

// Lease takes, renews or releases an issue's lease.
func (p Project) Lease(ctx context.Context, ref string, req proto.LeaseRequest) (proto.LeaseResponse, error) {
	r := request{method: http.MethodPost, path: issuePath(ref) + "/lease", body: req}
	return sendInProject[proto.LeaseResponse](ctx, p, r)
}
