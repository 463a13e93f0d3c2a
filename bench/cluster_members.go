package main

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	etcd "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"github.com/katacron/katacron/internal/daemon/home"
	"github.com/katacron/katacron/proto"
	"github.com/katacron/katacron/proto/client"
)

const clusterSize = 3

// cluster is what the scenarios need of ours and of etcd's, so that one piece of code measures both.
// Members are numbered from 0.
type cluster interface {
	// start starts a member that has ended, with its old files and addresses.
	start(member int)
	process(member int) *process
	// leader reports false unless every member is healthy and follows the same leader.
	leader() (member int, healthy bool)
	// write makes the nth write of a series, and sends it to this member only.
	write(ctx context.Context, member, n int) error
}

func (b *bench) awaitLeader(c cluster) (leader int) {
	b.await("every member to be healthy", 50*time.Millisecond, func() (healthy bool) {
		leader, healthy = c.leader()
		return healthy
	})
	return leader
}

func allMembers() []int {
	members := make([]int, clusterSize)
	for i := range members {
		members[i] = i
	}
	return members
}

func followersOf(leader int) []int { return slices.Delete(allMembers(), leader, leader+1) }

func memberName(member int) string { return fmt.Sprint("member-", member) }

func freeAddress() string { return "127.0.0.1:" + freePort() }

// kataCluster is a hub of one or more members. Its writes are those of the scenario observe-32.
type kataCluster struct {
	bench        *bench
	members      []*kataMember
	observations []proto.Observation
	workerToken  string
}

type kataMember struct {
	*kata
	flags  []string
	worker client.Project
}

// newKataCluster returns a healthy cluster of three.
func (b *bench) newKataCluster() *kataCluster {
	c := b.firstMember(b.homeWith(0))
	c.grow()
	return c
}

// firstMember starts a lone daemon that others can join. Its home has the jobs of these observations.
func (b *bench) firstMember(homeDir home.Dir, observations []proto.Observation) *kataCluster {
	c := &kataCluster{bench: b, observations: observations}
	first := c.addDaemon(homeDir)
	req := proto.TokenRequest{Actor: "worker", Role: proto.RoleWrite, Project: projectName}
	c.workerToken = must(first.client.CreateToken(b.ctx, req)).Plaintext
	c.connectWorker(first)
	return c
}

// addDaemon starts the daemon that is to be the next member.
func (c *kataCluster) addDaemon(homeDir home.Dir) *kataMember {
	flags := []string{
		"--listen", freeAddress(), "--nats-listen", freeAddress(),
		"--cluster-listen", freeAddress(), "--cluster-name", memberName(len(c.members)),
	}
	m := &kataMember{kata: c.bench.serve(homeDir, flags...), flags: flags}
	c.members = append(c.members, m)
	return m
}

func (c *kataCluster) connectWorker(m *kataMember) {
	worker := must(client.New(client.Options{URL: m.url, Token: c.workerToken}))
	c.bench.cleanup(worker.Close)
	m.worker = worker.Project(projectName)
}

// join makes the newest daemon a member, and waits until it votes.
func (c *kataCluster) join(m *kataMember) {
	invite := must(c.members[0].client.InviteMember(c.bench.ctx))
	must(m.client.JoinCluster(c.bench.ctx, proto.ClusterJoinRequest{Code: invite.Code}))
	c.connectWorker(m)
	c.bench.awaitLeader(c)
}

func (c *kataCluster) grow() {
	for len(c.members) < clusterSize {
		c.join(c.addDaemon(home.Dir(c.bench.tempDir())))
	}
}

func (c *kataCluster) start(member int) {
	m := c.members[member]
	m.kata = c.bench.serve(m.homeDir, m.flags...)
}

func (c *kataCluster) process(member int) *process { return c.members[member].process }

func (c *kataCluster) leader() (int, bool) {
	var leaders []int
	for _, m := range c.members {
		m.requireAlive()
		status, err := m.client.Cluster(c.bench.ctx)
		if err != nil || len(status.Members) != len(c.members) {
			return 0, false
		}
		for _, seen := range status.Members {
			if !seen.Healthy || !seen.Voter {
				return 0, false
			}
			if seen.Leader {
				hasURL := func(m *kataMember) bool { return m.url == seen.URL }
				leaders = append(leaders, slices.IndexFunc(c.members, hasURL))
			}
		}
	}
	if len(leaders) != len(c.members) || slices.Min(leaders) != slices.Max(leaders) {
		return 0, false
	}
	require(leaders[0] >= 0, "the leader has the URL of no member")
	return leaders[0], true
}

func (c *kataCluster) write(ctx context.Context, member, n int) error {
	_, err := c.members[member].worker.Observe(ctx, proto.NewUID(time.Now()), c.observations[n%len(c.observations)])
	return err
}

// etcdCluster is three etcd members with their defaults.
type etcdCluster struct {
	bench   *bench
	members []*etcdMember
}

type etcdMember struct {
	*process
	dir, url, peerURL string
	client            *etcd.Client
}

func (b *bench) newEtcdCluster() *etcdCluster {
	c := &etcdCluster{bench: b}
	for range clusterSize {
		m := &etcdMember{dir: b.tempDir(), url: "http://" + freeAddress(), peerURL: "http://" + freeAddress()}
		c.members = append(c.members, m)
	}
	for member := range c.members {
		c.start(member)
	}
	b.awaitLeader(c)
	return c
}

func (c *etcdCluster) start(member int) {
	var peerURLs []string
	for i, m := range c.members {
		peerURLs = append(peerURLs, memberName(i)+"="+m.peerURL)
	}
	m := c.members[member]
	m.process = c.bench.start(nil, "etcd", "--name", memberName(member), "--data-dir", m.dir,
		"--listen-client-urls", m.url, "--advertise-client-urls", m.url,
		"--listen-peer-urls", m.peerURL, "--initial-advertise-peer-urls", m.peerURL,
		"--initial-cluster", strings.Join(peerURLs, ","))
	if m.client == nil {
		m.client = must(etcd.New(etcd.Config{Endpoints: []string{m.url}, Logger: zap.NewNop()}))
		c.bench.cleanup(func() { _ = m.client.Close() })
	}
}

func (c *etcdCluster) process(member int) *process { return c.members[member].process }

func (c *etcdCluster) leader() (int, bool) {
	ctx, cancel := context.WithTimeout(c.bench.ctx, time.Second)
	defer cancel()
	var ids, leaders []uint64
	for _, m := range c.members {
		m.requireAlive()
		m.client.ActiveConnection().ResetConnectBackoff() // or the client would be slow to find a restarted member
		// A member answers a linearizable read only once it has caught up.
		if _, err := m.client.Get(ctx, "health"); err != nil {
			return 0, false
		}
		status, err := m.client.Status(ctx, m.url)
		if err != nil {
			return 0, false
		}
		ids = append(ids, status.Header.MemberId)
		leaders = append(leaders, status.Leader)
	}
	leader := slices.Index(ids, leaders[0])
	return leader, leader >= 0 && slices.Min(leaders) == slices.Max(leaders)
}

func (c *etcdCluster) write(ctx context.Context, member, _ int) error {
	return etcdPut(ctx, c.members[member].client)
}
