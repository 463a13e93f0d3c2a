package client

import (
	"context"
	"net/http"

	"github.com/katacron/katacron/proto"
)

// Cluster describes the members of the daemon's cluster.
func (c *Client) Cluster(ctx context.Context) (proto.ClusterStatus, error) {
	return send[proto.ClusterStatus](ctx, c, request{method: http.MethodGet, path: "/cluster"})
}

// InviteMember makes a code with which one daemon can join the cluster. A lone daemon becomes a cluster of one.
func (c *Client) InviteMember(ctx context.Context) (proto.ClusterInvite, error) {
	return send[proto.ClusterInvite](ctx, c, request{method: http.MethodPost, path: "/cluster/invites"})
}

// JoinCluster makes an empty daemon a member. It does not wait until that has caught up.
func (c *Client) JoinCluster(ctx context.Context, req proto.ClusterJoinRequest) (proto.ClusterJoined, error) {
	return send[proto.ClusterJoined](ctx, c, request{method: http.MethodPost, path: "/cluster/join", body: req})
}

// RemoveMember takes a member out of the cluster for good.
func (c *Client) RemoveMember(ctx context.Context, name string) (proto.ClusterStatus, error) {
	r := request{method: http.MethodDelete, path: "/cluster/members/" + segment(name)}
	return send[proto.ClusterStatus](ctx, c, r)
}

// TransferLeadership makes another member the leader.
func (c *Client) TransferLeadership(
	ctx context.Context, req proto.ClusterTransferRequest,
) (proto.ClusterStatus, error) {
	return send[proto.ClusterStatus](ctx, c, request{method: http.MethodPost, path: "/cluster/transfer", body: req})
}
