package console_test

import (
	"fmt"
	"net"
	"strings"
	"testing"

	"github.com/katacron/katacron/internal/daemon"
	"github.com/katacron/katacron/internal/daemon/daemontest"
)

func TestATeammatePastesATokenAndStaysSignedInThroughARestart(t *testing.T) {
	t.Parallel()
	b, s := newBrowser(t), newSite(t)
	job := s.job("backup")
	byName := func() string { return strings.Replace(s.URL, "127.0.0.1", "hub.test", 1) }
	b.visit(byName() + "/ui/p/fleet/" + pageOf(job))
	b.paste("kata_mistyped")
	b.sees("#token .problem", "does not know the token")
	b.paste(s.token("wrapper", "report"))
	b.sees("#token .problem", "needs the read role")
	b.paste(" " + s.token("oncall", "operate") + " ")
	b.sees("h1", "backup")
	b.sees(".account", "oncall")

	page := b.eval("location.pathname")
	s.Stop()
	b.sees("#connection", "stale")
	s.Start()
	b.visit(byName() + page)
	b.follow("#trigger button")
	b.sees("#notice", "The trigger waits for a runner")
}

func freeAddress(t *testing.T) string {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	return listener.Addr().String()
}

func TestASignInSurvivesAFailover(t *testing.T) {
	t.Parallel()
	b := newBrowser(t)
	var members []site
	for i := range 3 {
		config := daemon.Config{ClusterListen: freeAddress(t), ClusterName: fmt.Sprint("member-", i)}
		members = append(members, site{daemontest.New(t, config), t})
	}
	leader, follower := members[0], members[1]
	leader.Do("POST projects", `{"name":"fleet"}`)
	job := leader.job("backup")
	for _, joiner := range members[1:] {
		joiner.Do("POST cluster/join", `{"code":%q}`, leader.Do("POST cluster/invites", "").Text("code"))
	}
	daemontest.Eventually(t, "all three vote", func() bool {
		return strings.Count(leader.Get("cluster").Raw("members"), `"voter":true,"healthy":true`) == 3
	})

	// Each member takes its own owner token, and no other's.
	b.visit(follower.URL + "/ui/")
	b.paste(leader.Token)
	b.sees("#token .problem", "does not know the token")
	b.paste(follower.Token)
	b.awaitSession()
	b.open("daemon")
	b.sees("#mmember-0", "healthy", "leader")
	b.sees("#cluster", "survives the loss of 1 member")

	leader.Stop()
	b.sees("#mmember-0", "unhealthy")
	b.open(pageOf(job))
	b.click("#pausing summary")
	b.follow("#pause button")
	b.sees("#notice", "Paused")

	// Without a majority the page says so, both live and when it is loaded again.
	members[2].Stop()
	b.sees("#stale", "has no leader")
	b.reload()
	b.sees("#why", "member-1 has no leader")
}

func TestSigningOutEndsEverySignInOfTheBrowser(t *testing.T) {
	s, b := start(t)
	first, other := b.base, s.as("oncall", "operate")
	b.signIn(s, s.token("auditor", "read"))
	b.visit(first + "jobs")
	b.sees(".account", "auditor")
	b.sees("h1", "Jobs")

	b.click(".account summary")
	b.follow(".account button")
	b.sees("h1", "Sign in")
	b.back()
	b.sees("h1", "Sign in")
	for _, address := range []string{first, b.base} {
		b.visit(address)
		b.sees("#why", "sign-in has ended")
	}
	other.reload()
	other.sees(".account", "oncall")
}

func TestASharedAddressOpensInTheReadersOwnSession(t *testing.T) {
	s, b := start(t)
	reader := s.as("auditor", "read")
	reader.visit(b.base + "events?actor=owner")
	reader.sees(".account", "auditor")
	reader.holds("[name=actor]", "owner")
}
