package main

import (
	"fmt"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/katacron/katacron/internal/daemon/home"
	"github.com/katacron/katacron/proto"
)

const failovers = 10

// failOver has each round end the leader, and then starts that member again. It returns the rounds' times in seconds.
func (b *bench) failOver(c cluster, round func(leader int) time.Duration) []float64 {
	syscall.Sync()
	seconds := make([]float64, failovers)
	for i := range seconds {
		leader := b.awaitLeader(c)
		seconds[i] = round(leader).Seconds()
		c.start(leader)
	}
	b.awaitLeader(c)
	return seconds
}

func reportSpread(seconds []float64) {
	report("  the shortest of the ten", slices.Min(seconds), "s")
	report("  the longest", slices.Max(seconds), "s")
}

// settleTime is how long writes flow before a leader is ended, and after a clean stop.
const settleTime = 500 * time.Millisecond

func killLeaders(b *bench) {
	b.part(func(b *bench) {
		seconds := b.writesAfterKills(b.newKataCluster())
		atMost("from the leader's kill to the next acknowledged write", median(seconds), "s", 3)
		reportSpread(seconds)
	})
	if hasPeer("etcd") {
		seconds := b.writesAfterKills(b.newEtcdCluster())
		report("the same for etcd", median(seconds), "s")
		reportSpread(seconds)
	}
}

func (b *bench) writesAfterKills(c cluster) []float64 {
	return b.failOver(c, func(leader int) time.Duration {
		writes := b.writeSteadily(c, followersOf(leader))
		defer writes.stop()
		b.sleep(settleTime)
		killed := time.Now()
		c.process(leader).end(syscall.SIGKILL)
		return writes.awaitOneSentAfter(time.Now()).Sub(killed)
	})
}

func stopLeaders(b *bench) {
	const withoutAnswer = "  writes that got no acknowledgement, in all"
	b.part(func(b *bench) {
		seconds, unacknowledged := b.gapsAtStops(b.newKataCluster())
		atMost("the longest gap in writes at the leader's clean stop", median(seconds), "s", 0.5)
		reportSpread(seconds)
		report(withoutAnswer, float64(unacknowledged), "")
	})
	if hasPeer("etcd") {
		seconds, unacknowledged := b.gapsAtStops(b.newEtcdCluster())
		report("the same for etcd", median(seconds), "s")
		reportSpread(seconds)
		report(withoutAnswer, float64(unacknowledged), "")
	}
}

func (b *bench) gapsAtStops(c cluster) (seconds []float64, unacknowledged int) {
	seconds = b.failOver(c, func(leader int) time.Duration {
		writes := b.writeSteadily(c, followersOf(leader))
		b.sleep(settleTime)
		c.process(leader).end(syscall.SIGTERM)
		ended := time.Now()
		writes.awaitOneSentAfter(ended)
		b.sleep(settleTime)
		gap := writes.finish()
		unacknowledged += writes.unacknowledged(ended)
		return gap
	})
	return seconds, unacknowledged
}

// jobsAfterKills uses a machine that joined a lone daemon, and so has to learn of the other members by itself.
func jobsAfterKills(b *bench) {
	c, line := b.firstMember(b.homeWith(0)), b.newStartLine()
	hub := c.members[0].fleet
	invite := must(hub.InviteMachines(b.ctx, proto.MachineInviteRequest{}))
	// The machine takes only this job, and none of those that the home has for observations.
	const job = "every-second"
	machine := b.command(home.Dir(b.tempDir()),
		"up", "--join", invite.Code, "--name", "web-1", "--job", job, "--listen", "127.0.0.1:0")
	b.cleanup(func() { machine.end(syscall.SIGTERM) }) // which leaves no supervisor behind

	definition := runnerJob(
		proto.Trigger{Kind: proto.TriggerInterval, IntervalSeconds: 1},
		proto.Action{Kind: proto.ActionExecute, Command: fmt.Sprintf("echo $KATA_OCCURRENCE >'%s'", line.path)})
	definition.Runner = proto.RunnerOptions{Placement: proto.PlaceOne}
	req := proto.DefinitionRequest[proto.JobDefinition]{Name: job, Definition: definition}
	must(hub.PutJob(b.ctx, proto.NewUID(time.Now()), req))
	// An earlier occurrence does not count, since it may have been granted before the instant.
	awaitRunDueAfter := func(instant time.Time) {
		for due := instant; !due.After(instant); {
			due = must(time.Parse(time.RFC3339, line.awaitLine()))
		}
	}
	awaitRunDueAfter(time.Now())
	c.grow()

	// The kills are spread evenly over the second between two starts.
	var delay time.Duration
	seconds := b.failOver(c, func(leader int) time.Duration {
		awaitRunDueAfter(time.Now())
		b.sleep(delay)
		delay += time.Second / failovers
		killed := time.Now()
		c.process(leader).end(syscall.SIGKILL)
		awaitRunDueAfter(killed)
		return time.Since(killed)
	})
	atMost("from the leader's kill to a machine's next job", median(seconds), "s", 5)
	reportSpread(seconds)
}

func clusterRate(b *bench) {
	clusters := []cluster{b.newKataCluster()}
	if hasPeer("etcd") {
		clusters = append(clusters, b.newEtcdCluster())
	}
	for _, arrangement := range []struct {
		name    string
		members func(leader int) []int
	}{
		{"32 clients of the leader", func(leader int) []int { return []int{leader} }},
		{"32 clients of all three members", func(int) []int { return allMembers() }},
	} {
		var contenders []func() float64
		for _, c := range clusters {
			contenders = append(contenders, func() float64 {
				const round = 10_000
				members := arrangement.members(b.awaitLeader(c))
				return rate(manyClients, round, func(n int) error { return c.write(b.ctx, members[n%len(members)], n) })
			})
		}
		rates := inTurn(contenders...)
		report("durable observations, "+arrangement.name, rates[0], "a second")
		if len(rates) > 1 {
			report("etcd's puts of 1 KB", rates[1], "a second")
			atLeast("against etcd", rates[0]/rates[1], "times", 0.5)
		}
	}
}

// joinLargeHub grows a hub that has data to three members. Each new one needs a snapshot.
func joinLargeHub(b *bench) {
	const runs = 400_000
	c := b.firstMember(b.homeWith(runs))
	leader := c.members[0]
	size := must(os.Stat(leader.homeDir.Path(home.DatabaseFile))).Size()
	report(fmt.Sprintf("the database, with %d runs", runs), float64(size)/(1<<20), "MiB")
	for _, which := range []string{"second", "third"} {
		joiner := c.addDaemon(home.Dir(b.tempDir()))
		syscall.Sync()
		writes := b.writeSteadily(c, []int{0})
		before, leaderPeak, joinerPeak := leader.memory(), leader.peakMemory(), joiner.peakMemory()
		took := timed(func() { c.join(joiner) })
		joined := time.Now()
		b.sleep(settleTime)
		report("the "+which+" member joins, until it votes", took.Seconds(), "s")
		report("  the leader's memory before", before, "MiB")
		report("  its highest meanwhile", leaderPeak(), "MiB")
		report("  the new member's highest", joinerPeak(), "MiB")
		report("  the longest gap in writes", writes.finish().Seconds(), "s")
		report("  writes that got no acknowledgement", float64(writes.unacknowledged(joined)), "")
	}
}
