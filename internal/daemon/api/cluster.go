package api

import (
	"context"
	"net/http"
	"strings"

	"github.com/katacron/katacron/proto"
)

// ClusterPath is the route of a cluster's status.
const ClusterPath = root + "/cluster"

// ChangesCluster reports whether a request may be one for which a leader hands over.
func ChangesCluster(r *http.Request) bool { return strings.HasPrefix(r.URL.Path, ClusterPath+"/") }

// Cluster is a daemon's part in a cluster, which a lone daemon may yet take.
type Cluster interface {
	Status(context.Context) proto.ClusterStatus
	Invite(context.Context) (proto.ClusterInvite, error)
	Join(ctx context.Context, code string) (proto.ClusterJoined, error)
	Remove(ctx context.Context, name string) (proto.ClusterStatus, error)
	Transfer(ctx context.Context, name string) (proto.ClusterStatus, error)
	// MemberReached returns the member that a request's client has connected to, and zero on a lone daemon.
	MemberReached(*http.Request) proto.UID
	// HasLeader is true for a lone daemon.
	HasLeader() bool
}

func (s *server) clusterRoutes() {
	act(s, op{
		id:      "getCluster",
		method:  http.MethodGet,
		path:    ClusterPath,
		need:    readDaemon,
		summary: "Describe the members of the cluster",
	}, func(c *call, _ *none) (proto.ClusterStatus, error) {
		return s.Cluster.Status(c.r.Context()), nil
	})
	act(s, op{
		id:      "inviteMember",
		method:  http.MethodPost,
		path:    ClusterPath + "/invites",
		need:    adminDaemon,
		summary: "Make a code with which a daemon joins the cluster",
	}, func(c *call, _ *none) (proto.ClusterInvite, error) {
		if err := c.checkMayShareKeys(); err != nil {
			return proto.ClusterInvite{}, err
		}
		return s.Cluster.Invite(c.r.Context())
	})
	act(s, op{
		id:      "joinCluster",
		method:  http.MethodPost,
		path:    ClusterPath + "/join",
		need:    adminDaemon,
		summary: "Make an empty daemon a member of a cluster",
	}, func(c *call, in *proto.ClusterJoinRequest) (proto.ClusterJoined, error) {
		return s.Cluster.Join(c.r.Context(), in.Code)
	})
	act(s, op{
		id:      "removeMember",
		method:  http.MethodDelete,
		path:    ClusterPath + "/members/{name}",
		need:    adminDaemon,
		summary: "Take a member out of the cluster",
	}, func(c *call, _ *none) (proto.ClusterStatus, error) {
		return s.Cluster.Remove(c.r.Context(), c.r.PathValue("name"))
	})
	act(s, op{
		id:      "transferLeadership",
		method:  http.MethodPost,
		path:    ClusterPath + "/transfer",
		need:    adminDaemon,
		summary: "Have another member lead",
	}, func(c *call, in *proto.ClusterTransferRequest) (proto.ClusterStatus, error) {
		return s.Cluster.Transfer(c.r.Context(), in.To)
	})
}

func (c *call) checkMayShareKeys() error {
	if c.caller.Token.ExpiresAt.IsZero() {
		return nil
	}
	return proto.Errorf(proto.CodeForbidden, "a token that expires cannot invite a member, which gets the hub's keys")
}
