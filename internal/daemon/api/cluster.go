package api

import (
	"context"
	"net/http"
	"strings"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/proto"
)

// The routes of a cluster's status, and of a join.
const (
	ClusterPath     = root + "/cluster"
	JoinClusterPath = ClusterPath + "/join"
)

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
	// MemberName is empty for a lone daemon.
	MemberName() string
	// WhyBehind says why a member that answers a request for itself may lack some commits, and is otherwise empty.
	WhyBehind(*http.Request) string
	// MayJoin reports whether the daemon has a cluster port, and is no member.
	MayJoin() bool
}

// waitsToJoin reports whether the daemon may stand in a lost member's place, where that one's clients still come.
func (s *server) waitsToJoin(v *fold.View) bool { return v.Head().Seq == 0 && s.Cluster.MayJoin() }

func errWaitsToJoin() error {
	return proto.Errorf(proto.CodeUnavailable, "this daemon is empty, and has yet to join a cluster").NotTaken().
		WithHint("until then it knows only its owner's token; run `kata cluster join CODE` on its machine")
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
		path:    JoinClusterPath,
		need:    adminDaemon,
		summary: "Make an empty daemon a member of a cluster",
	}, func(c *call, in *proto.ClusterJoinRequest) (proto.ClusterJoined, error) {
		if err := c.authorizeNow(); err != nil {
			return proto.ClusterJoined{}, err // it was revoked while the body was sent
		}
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
		if err := c.authorizeNow(); err != nil {
			return proto.ClusterStatus{}, err
		}
		return s.Cluster.Transfer(c.r.Context(), in.To)
	})
}

func (c *call) checkMayShareKeys() error {
	if c.caller.Token.ExpiresAt.IsZero() {
		return nil
	}
	return proto.Errorf(proto.CodeForbidden, "a token that expires cannot invite a member, which gets the hub's keys")
}
