package cluster_test

import (
	"fmt"
	"io"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/katacron/katacron/internal/daemon"
	"github.com/katacron/katacron/internal/daemon/daemontest"
	"github.com/katacron/katacron/proto"
)

// This file runs clusters of whole daemons in the test's process.

// member is a daemon whose cluster port lies behind a gate.
type member struct {
	*daemontest.Daemon
	name string
	gate *gate
}

// gate passes connections on to a cluster port, unless it is shut to their caller.
type gate struct {
	net.Listener
	to string

	mu sync.Mutex
	// shutTo holds members' names. open holds the connections, each with the first bytes that its caller sent.
	shutTo []string
	open   map[net.Conn]string
}

func listen(t *testing.T, host string) net.Listener {
	t.Helper()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", host+":0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	return listener
}

// newGate leads to its own port on a second loopback address, which no other test takes while the member is stopped.
func newGate(t *testing.T) *gate {
	g := &gate{Listener: listen(t, "127.0.0.1"), open: map[net.Conn]string{}}
	g.to = strings.Replace(g.Addr().String(), "127.0.0.1", "127.0.0.2", 1)
	go func() {
		for {
			conn, err := g.Accept()
			if err != nil {
				return
			}
			go g.carry(conn)
		}
	}()
	return g
}

func (g *gate) carry(caller net.Conn) {
	defer caller.Close()
	hello := make([]byte, 4096)
	n, _ := caller.Read(hello)
	callee, err := net.Dial("tcp", g.to)
	if err != nil {
		return
	}
	defer callee.Close()
	g.mu.Lock()
	g.open[caller] = string(hello[:n])
	g.closeRefused()
	g.mu.Unlock()
	go func() {
		_, _ = io.Copy(caller, callee)
		_ = caller.Close()
	}()
	_, _ = callee.Write(hello[:n])
	_, _ = io.Copy(callee, caller)
}

func (g *gate) closeRefused() {
	for conn, hello := range g.open {
		if slices.ContainsFunc(g.shutTo, func(name string) bool { return strings.Contains(hello, name+".member") }) {
			_ = conn.Close()
		}
	}
}

func (g *gate) shut(to ...string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.shutTo = to
	g.closeRefused()
}

func newMember(t *testing.T, name string, cfg daemon.Config) *member {
	t.Helper()
	g := newGate(t)
	cfg.ClusterListen, cfg.ClusterAdvertise, cfg.ClusterName = g.to, g.Addr().String(), name
	return &member{daemontest.New(t, cfg), name, g}
}

// newHub returns a lone daemon that has the project demo.
func newHub(t *testing.T, cfg daemon.Config) *member {
	t.Helper()
	t.Parallel()
	first := newMember(t, "one", cfg)
	first.Do("POST projects", `{"name":"demo"}`)
	return first
}

func (m *member) invite() string { return m.Do("POST cluster/invites", "").Text("code") }

func (m *member) join(code string) daemontest.Reply {
	return m.Try("POST cluster/join", `{"code":%q}`, code)
}

// grow has two empty daemons join, and returns all three members once they are healthy.
func (m *member) grow(t *testing.T) members {
	t.Helper()
	all := members{m}
	for _, name := range []string{"two", "three"} {
		joiner := newMember(t, name, daemon.Config{})
		joiner.join(m.invite()).WantStatus(200)
		all = append(all, joiner)
	}
	all.awaitHealthy(t)
	// Each member has heard who votes once it has caught up with a later commit.
	m.invite()
	for _, each := range all {
		each.Do("POST verify", "")
	}
	return all
}

type members []*member

func (m *member) status(t *testing.T) (status proto.ClusterStatus) {
	t.Helper()
	if err := proto.Decode([]byte(m.Get("cluster").Body), &status); err != nil {
		t.Fatal(err)
	}
	return status
}

// awaitHealthy returns the leader, once exactly these members vote and are healthy.
func (all members) awaitHealthy(t *testing.T) (leader *member) {
	t.Helper()
	daemontest.Eventually(t, "every member votes and is healthy", func() bool {
		listed := all[0].status(t).Members
		isWell := func(m proto.ClusterMember) bool { return m.Healthy && m.Voter }
		leader = all.leaderAmong(listed)
		return leader != nil && len(listed) == len(all) && len(slices.DeleteFunc(listed, isWell)) == 0
	})
	return leader
}

func (all members) leaderAmong(listed []proto.ClusterMember) *member {
	for _, m := range all {
		if slices.ContainsFunc(listed, func(l proto.ClusterMember) bool { return l.Leader && l.Name == m.name }) {
			return m
		}
	}
	return nil
}

// awaitLeader returns once one of these members leads.
func (all members) awaitLeader(t *testing.T) (leader *member) {
	t.Helper()
	daemontest.Eventually(t, "one of them leads", func() bool {
		leader = all.leaderAmong(all[0].status(t).Members)
		return leader != nil
	})
	return leader
}

func (all members) without(one *member) members {
	return slices.DeleteFunc(slices.Clone(all), func(m *member) bool { return m == one })
}

// cutOff lets no connection through between one member and the others, until heal.
func (all members) cutOff(one *member) {
	var others []string
	for _, m := range all.without(one) {
		m.gate.shut(one.name)
		others = append(others, m.name)
	}
	one.gate.shut(others...)
}

func (all members) heal() {
	for _, m := range all {
		m.gate.shut()
	}
}

// wantSame checks each member's own database, and compares them.
func (all members) wantSame(t *testing.T) {
	t.Helper()
	var digests []string
	for _, m := range all {
		result := m.Do("POST verify", "").Want("ok", "true")
		digests = append(digests, fmt.Sprint(result.Text("events"), result.Each("projects", "digest")))
	}
	if len(slices.Compact(slices.Clone(digests))) != 1 {
		t.Errorf("the members differ: %v", digests)
	}
}

func (m *member) wantTitles(t *testing.T, want ...string) {
	t.Helper()
	got := m.Get("projects/demo/issues").Each("issues", "title")
	if slices.Sort(got); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		t.Errorf("%s has the issues %q, want %q", m.name, got, want)
	}
}

func (m *member) metric(name string) float64 {
	for line := range strings.Lines(m.Get("/metrics").Body) {
		if value, found := strings.CutPrefix(line, name+" "); found {
			n, _ := strconv.ParseFloat(strings.TrimSpace(value), 64)
			return n
		}
	}
	return -1
}
