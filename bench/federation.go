package main

import (
	"crypto/sha256"
	"fmt"
	"iter"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/katacron/katacron/eventlog"
	"github.com/katacron/katacron/federation"
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/daemon/home"
	"github.com/katacron/katacron/proto"
)

func (b *bench) hubAndSpoke() (hub, spoke *kata, all []proto.Observation) {
	hub, spoke = b.newHub(), b.serve(home.Dir(b.tempDir()))
	all = b.observations(hub, 100)
	invite := must(hub.fleet.Invite(b.ctx, proto.InviteRequest{Name: "edge"}))
	must(spoke.client.Join(b.ctx, proto.JoinRequest{Code: invite.Code}))
	return hub, spoke, all
}

func drainBacklog(b *bench) {
	const backlog = 100_000
	var hubMemory, spokeMemory float64
	drain := func() (drained float64) {
		b.part(func(b *bench) {
			hub, spoke, all := b.hubAndSpoke()
			must(spoke.fleet.DisableFederation(b.ctx, proto.ActorRequest{}))
			b.prepare(spoke, time.Now, func(store *fold.Store, project proto.UID) {
				b.record(store, project, "edge", all, backlog)
			})
			spoke = b.serve(spoke.homeDir)
			syscall.Sync()
			defer b.profile(hub, "-hub")()
			defer b.profile(spoke, "-spoke")()
			hubPeak, spokePeak := hub.peakMemory(), spoke.peakMemory()
			drained = backlog / timed(func() {
				must(spoke.fleet.EnableFederation(b.ctx, proto.ActorRequest{}))
				status := must(spoke.fleet.Sync(b.ctx))
				arrived := status.Pending+status.Quarantined == 0 && status.PullCursor >= backlog
				require(arrived, "the backlog did not arrive: %+v", status)
			}).Seconds()
			hubMemory, spokeMemory = max(hubMemory, hubPeak()), max(spokeMemory, spokePeak())
		})
		return drained
	}
	rates := inTurn(drain, func() (floor float64) {
		b.part(func(b *bench) { floor = b.indexedCommits(backlog) })
		return floor
	})
	report("draining a spoke's backlog of 100,000 runs", rates[0], "a second")
	report("bare bbolt with three indexes, 1,000 a commit", rates[1], "a second")
	atLeast("against bare bbolt", rates[0]/rates[1], "times", 0.5)
	report("the hub's peak memory", hubMemory, "MiB")
	report("the spoke's", spokeMemory, "MiB")
}

func liveObservation(b *bench) {
	hub, spoke, all := b.hubAndSpoke()
	next, stop := iter.Pull2(hub.fleet.Stream(b.ctx, must(spoke.fleet.FederationStatus(b.ctx)).PullCursor))
	defer stop()
	took := make([]time.Duration, 500)
	for i := range took {
		took[i] = timed(func() {
			sent := must(spoke.fleet.Observe(b.ctx, proto.NewUID(time.Now()), all[i%len(all)]))
			event, err, _ := next()
			require(err == nil && event.UID == sent.Events[0].UID, "the stream gave %s, %v", event.UID, err)
		})
	}
	report("from a request on a spoke to the hub's stream, median", millis(median(took)), "ms")
}

// manySpokes runs its spokes in this process, one after another. Each pulls 100 jobs and pushes 10 runs.
func manySpokes(b *bench) {
	const spokes = 500
	hub, dir := b.newHub(), b.tempDir()
	all, peak := b.observations(hub, 100), hub.peakMemory()
	for i := range spokes {
		name := fmt.Sprint("edge-", i)
		log := must(eventlog.Open(filepath.Join(dir, name), eventlog.Options{Scratch: true}))
		store := must(fold.Open(b.ctx, log, fold.Options{Now: time.Now}))
		opts := federation.Options{Store: store, Secret: sha256.Sum256([]byte(name)), Listen: "127.0.0.1:0"}
		node := must(federation.Start(opts))
		b.cleanup(func() { node.Close(); _ = log.Close() })
		invite := must(hub.fleet.Invite(b.ctx, proto.InviteRequest{Name: name, Runs: proto.RunsOwn}))
		allow := func(*fold.View) error { return nil }
		project := must(node.Join(b.ctx, proto.JoinRequest{Code: invite.Code}, allow)).ProjectUID
		b.record(store, project, name, all, 10)
		must(node.Sync(b.ctx, project))
	}
	listed := must(hub.fleet.FederationStatus(b.ctx)).Spokes
	disconnected := func(s proto.SpokeStatus) bool { return !s.Connected }
	require(len(listed) == spokes && !slices.ContainsFunc(listed, disconnected), "not every spoke is connected")
	report("a hub with 500 connected spokes, at its peak", peak(), "MiB")
}
