package main

import (
	"crypto/sha256"
	"fmt"
	"iter"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/katacron/katacron/cron"
	"github.com/katacron/katacron/eventlog"
	"github.com/katacron/katacron/federation"
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/proto"
	"github.com/katacron/katacron/proto/client"
)

// peakMemory samples a process until the returned function is called, which
// gives its highest anonymous memory in MiB. The database's mapped pages are
// left out, since the kernel takes them back at need. Without /proc it gives 0.
func peakMemory(p *process) func() float64 {
	stop, result := make(chan struct{}), make(chan float64)
	go func() {
		var peak float64
		for tick := time.Tick(20 * time.Millisecond); ; {
			status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.cmd.Process.Pid))
			if _, rest, ok := strings.Cut(string(status), "RssAnon:"); ok {
				peak = max(peak, must(strconv.ParseFloat(strings.Fields(rest)[0], 64))/1024)
			}
			select {
			case <-tick:
			case <-stop:
				result <- peak
				return
			}
		}
	}()
	return func() float64 { close(stop); return <-result }
}

func check(b *testing.B, err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}

// record writes n runs straight into a store.
func record(b *testing.B, store *fold.Store, project proto.UID, actor string, all []proto.Observation, n int) error {
	return store.Update(b.Context(), func(tx *fold.Tx) error {
		for i := range n {
			if _, _, err := cron.Observe(tx, cron.Target{Project: project, UID: tx.NewUID(), Actor: actor}, all[i%len(all)]); err != nil {
				return err
			}
		}
		return nil
	})
}

type fleet struct {
	hub, spoke     *process
	onHub, onSpoke client.Project
	project        proto.UID
	observations   []proto.Observation
}

func newFleet(b *testing.B) *fleet {
	hub, hubClient := serve(b, filepath.Join(b.TempDir(), "hub"))
	spoke, spokeClient := serve(b, filepath.Join(b.TempDir(), "spoke"))
	f := &fleet{hub: hub, spoke: spoke, onHub: hubClient.Project("fleet"), onSpoke: spokeClient.Project("fleet"), observations: observations(b, hubClient, 100)}
	invite := must(f.onHub.Invite(b.Context(), proto.InviteRequest{Name: "edge"}))
	f.project = must(spokeClient.Join(b.Context(), proto.JoinRequest{Code: invite.Code})).ProjectUID
	return f
}

// BenchmarkDrainBacklog pushes 100,000 runs of 100 jobs from a spoke that was away.
func BenchmarkDrainBacklog(b *testing.B) {
	const backlog = 100_000
	for range b.N {
		b.StopTimer()
		f := newFleet(b)
		must(f.onSpoke.DisableFederation(b.Context(), proto.ActorRequest{}))
		f.spoke.end(syscall.SIGTERM)
		check(b, f.spoke.home.WithStore(b.Context(), func(store *fold.Store) error {
			for range backlog / 200 {
				check(b, record(b, store, f.project, "edge", f.observations, 200))
			}
			return nil
		}))
		spoke, c := serve(b, string(f.spoke.home))
		hubPeak, spokePeak := peakMemory(f.hub), peakMemory(spoke)
		b.StartTimer()
		must(c.Project("fleet").EnableFederation(b.Context(), proto.ActorRequest{}))
		if status := must(c.Project("fleet").Sync(b.Context())); status.Pending+status.Quarantined != 0 || status.PullCursor < backlog {
			b.Fatalf("the backlog did not arrive: %+v", status)
		}
		b.StopTimer()
		b.ReportMetric(hubPeak(), "hub-MiB")
		b.ReportMetric(spokePeak(), "spoke-MiB")
	}
	b.ReportMetric(float64(b.N*backlog)/b.Elapsed().Seconds(), "observations/s")
}

// BenchmarkLiveObservation times a run from its request on a spoke to its event on the hub's stream.
func BenchmarkLiveObservation(b *testing.B) {
	f := newFleet(b)
	next, stop := iter.Pull2(f.onHub.Stream(b.Context(), must(f.onSpoke.FederationStatus(b.Context())).PullCursor))
	defer stop()
	var took []time.Duration
	for b.Loop() {
		start := time.Now()
		sent := must(f.onSpoke.Observe(b.Context(), proto.NewUID(start), f.observations[len(took)%100]))
		if event, err, _ := next(); err != nil || event.UID != sent.Events[0].UID {
			b.Fatalf("got %s, %v", event.UID, err)
		}
		took = append(took, time.Since(start))
	}
	slices.Sort(took)
	b.ReportMetric(took[len(took)/2].Seconds()*1000, "median-ms")
}

// BenchmarkManySpokes connects 500 spokes, which run in this process, to one hub
// process. Each takes a baseline of 100 jobs and pushes 10 runs.
func BenchmarkManySpokes(b *testing.B) {
	const spokes = 500
	for range b.N {
		hub, c := serve(b, filepath.Join(b.TempDir(), "hub"))
		all, peak := observations(b, c, 100), peakMemory(hub)
		for i := range spokes {
			name := fmt.Sprintf("edge-%d", i)
			log := must(eventlog.Open(filepath.Join(b.TempDir(), "kata.db"), eventlog.Options{Scratch: true}))
			store := must(fold.Open(b.Context(), log, fold.Options{Now: time.Now}))
			node := must(federation.Start(federation.Options{Store: store, Secret: sha256.Sum256([]byte(name)), Listen: "127.0.0.1:0"}))
			b.Cleanup(func() { node.Close(); check(b, log.Close()) })
			invite := must(c.Project("fleet").Invite(b.Context(), proto.InviteRequest{Name: name, Runs: proto.RunsOwn}))
			project := must(node.Join(b.Context(), proto.JoinRequest{Code: invite.Code}, func(*fold.View) error { return nil })).ProjectUID
			check(b, record(b, store, project, name, all, 10))
			must(node.Sync(b.Context(), project))
		}
		connected := slices.DeleteFunc(must(c.Project("fleet").FederationStatus(b.Context())).Spokes, func(s proto.SpokeStatus) bool { return !s.Connected })
		b.ReportMetric(float64(len(connected)), "connected")
		b.ReportMetric(peak(), "hub-MiB")
	}
}
