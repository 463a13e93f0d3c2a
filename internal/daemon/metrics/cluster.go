package metrics

import "github.com/katacron/katacron/proto"

// Cluster is how a member of a cluster stands.
type Cluster struct {
	Leads, HasLeader bool
	Commit, LogBytes int64
	// Members is set on the leader.
	Members []proto.ClusterMember
}

var (
	leaderGauge    = gauge("cluster_leader", "Whether this member leads its cluster.")
	hasLeaderGauge = gauge("cluster_has_leader", "Whether this member knows a leader.")
	commitGauge    = gauge("cluster_commit", "The number of the last commit that this member has applied.")
	logBytesGauge  = gauge("cluster_log_bytes", "The size of the entries in this member's Raft log.")

	memberHealthyGauge = gauge("cluster_member_healthy", "On the leader, whether a member is healthy.", "member")
	memberLagGauge     = gauge("cluster_member_lag_commits",
		"On the leader, commits that a member has yet to apply.", "member")
)

func (m *gauges) collectCluster(out scrape) {
	c := m.sources.Cluster()
	if c == nil {
		return
	}
	out.flag(leaderGauge, c.Leads)
	out.flag(hasLeaderGauge, c.HasLeader)
	out.count(commitGauge, c.Commit)
	out.count(logBytesGauge, c.LogBytes)
	for _, member := range c.Members {
		out.flag(memberHealthyGauge, member.Healthy, member.Name)
		out.count(memberLagGauge, member.Lag, member.Name)
	}
}
