package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/katacron/katacron/internal/daemon/home"
	"github.com/katacron/katacron/proto"
)

var fleetSize = flag.Int("machines", 2000, "the size of the larger fleet in the scenario fleet")

const (
	smallFleet  = 50
	scrapeEvery = 15 * time.Second
	// This is a whole number of scrapes, and of probes, which reach a quiet spoke every nine seconds.
	idleWindow = 45 * time.Second
	// By then every spoke has reached its longest pause between tries, so a longer outage is no worse.
	hubDowntime = 30 * time.Second
)

// fleet is a hub and its machines.
type fleet struct {
	*bench
	hub      *kata
	address  string // of the hub's broker
	machines []*machine
	// job is placed on each machine, and watched.
	job         proto.Job
	stopScrapes func()
}

// fleetCosts holds the figures that must not grow with the fleet.
type fleetCosts struct {
	bytesPerMinute float64
	// These are in microseconds. The first leaves out what the hub uses for the same fleet at rest.
	netCPUPerRun, grossCPUPerRun float64
}

func fleetScale(b *bench) {
	var small, large fleetCosts
	b.part(func(b *bench) {
		reportIdleMachine := b.idleMachine()
		f := b.newFleet(smallFleet)
		small = f.steadyWork()
		f.restartHub()
		reportIdleMachine()
	})
	b.part(func(b *bench) {
		f := b.newFleet(*fleetSize)
		large = f.steadyWork()
		f.restartHub()
		f.reportAtOnce()
		f.claimAtOnce("all claim one occurrence")
		f.claimAtOnce("all claim another")
	})
	fmt.Printf(" from %d to %d machines\n", smallFleet, *fleetSize)
	atMost("bytes sent to one machine", large.bytesPerMinute/small.bytesPerMinute, "times", 1.5)
	atMost("the hub's CPU for one run, above its idle use", large.netCPUPerRun/small.netCPUPerRun, "times", 1.5)
	atMost("all of the hub's CPU, for one run", large.grossCPUPerRun/small.grossCPUPerRun, "times", 1.5)
}

func (b *bench) newFleet(size int) *fleet {
	fmt.Printf(" %d machines\n", size)
	f := &fleet{bench: b, hub: b.newHub()}
	invite := must(f.hub.fleet.InviteMachines(b.ctx, proto.MachineInviteRequest{Tags: proto.Tags{"role": "web"}}))
	f.address = strings.TrimPrefix(invite.Address, "tls://")
	f.job = f.putJob(proto.PlaceEach, proto.Trigger{Kind: proto.TriggerCron, Cron: "* * * * *"})
	f.startScrapes()
	b.cleanup(func() { f.stopScrapes() })

	// The machines' files are in memory, since real machines do not share the hub's disk.
	dir := must(os.MkdirTemp("/dev/shm", "kata-bench-"))
	b.cleanup(func() { _ = os.RemoveAll(dir) })
	for i := range size {
		f.machines = append(f.machines, &machine{name: fmt.Sprintf("web-%04d", i)})
	}
	b.cleanup(func() { _ = onEach(f.machines, func(_ int, m *machine) error { m.close(); return nil }) })
	syscall.Sync()
	f.measure("all join, 32 at a time", "-join", func() {
		rate(manyClients, size, func(i int) error { return f.machines[i].join(b.ctx, dir, invite.Code) })
		f.awaitAllOnline()
	})
	return f
}

func (f *fleet) putJob(placement proto.Placement, trigger proto.Trigger) proto.Job {
	definition := runnerJob(trigger, proto.Action{Kind: proto.ActionExecute, Command: "true"})
	definition.Runner = proto.RunnerOptions{Placement: placement, Target: "role=web"}
	uid := proto.NewUID(time.Now())
	req := proto.DefinitionRequest[proto.JobDefinition]{Name: "job-" + uid.String(), Definition: definition}
	return must(f.hub.fleet.PutJob(f.ctx, uid, req)).Job
}

// measure reports how long a step takes, and what the hub uses for it.
func (f *fleet) measure(what, profileSuffix string, step func()) {
	defer f.profile(f.hub, fmt.Sprint("-", len(f.machines), profileSuffix))()
	before := f.hub.cpuTime()
	report(what, timed(step).Seconds(), "s")
	report("  the hub's CPU for that", (f.hub.cpuTime() - before).Seconds(), "s")
	report("  its highest resident memory so far", f.hub.highestResident(), "MiB")
}

// startScrapes reads the hub's metrics as Prometheus does.
func (f *fleet) startScrapes() {
	ctx, stop := context.WithCancel(f.ctx)
	req := must(http.NewRequestWithContext(ctx, http.MethodGet, f.hub.url+"/metrics", nil))
	req.Header.Set("Authorization", "Bearer "+must(f.hub.homeDir.OwnerToken()))
	var scraping errgroup.Group
	scraping.Go(func() (err error) {
		for ticks := time.Tick(scrapeEvery); err == nil; {
			select {
			case <-ticks:
				err = scrape(req)
			case <-ctx.Done():
				return nil
			}
		}
		if ctx.Err() != nil {
			return nil
		}
		return err
	})
	f.stopScrapes = func() {
		f.stopScrapes = func() {}
		stop()
		if err := scraping.Wait(); err != nil {
			fmt.Println("  FAILED: a scrape:", err)
		}
	}
}

func scrape(req *http.Request) error {
	response, err := http.DefaultClient.Do(req)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("the hub answers %s", response.Status)
	}
	_, err = io.Copy(io.Discard, response.Body)
	return err
}

func (f *fleet) awaitAllOnline() {
	f.await("every machine to be online", 500*time.Millisecond, func() bool {
		online := 0
		for _, m := range must(f.hub.fleet.Machines(f.ctx, "")).Machines {
			if m.State == proto.MachineOnline {
				online++
			}
		}
		return online == len(f.machines)
	})
}

// awaitAllPushed waits until the hub has acknowledged every machine's events. It asks only the machines.
func (f *fleet) awaitAllPushed() {
	for _, m := range f.machines {
		f.await("the hub to take all runs", 20*time.Millisecond, func() bool {
			status := must(m.node.Status(m.project))
			require(status.Quarantined == 0, "the hub has refused an event of %s", m.name)
			return status.Pending == 0
		})
	}
}

// reportForAMinute has each machine report one run, at its own moment of the next minute. Those whose moment has
// not come when ctx ends report none.
func (f *fleet) reportForAMinute(ctx context.Context) error {
	const spread = 58 * time.Second // so that the last run ends within the minute
	return onEach(f.machines, func(i int, m *machine) error {
		select {
		case <-time.After(spread * time.Duration(i) / time.Duration(len(f.machines))):
			return m.reportRun(f.ctx, &f.job)
		case <-ctx.Done():
			return nil
		}
	})
}

// coreShare runs a step, waits out the rest of a window, and returns the hub's share of a core in that time.
func (f *fleet) coreShare(window time.Duration, profileSuffix string, step func()) float64 {
	defer f.profile(f.hub, fmt.Sprint("-", len(f.machines), profileSuffix))()
	before, start := f.hub.cpuTime(), time.Now()
	step()
	f.sleep(window - time.Since(start))
	return (f.hub.cpuTime() - before).Seconds() / time.Since(start).Seconds()
}

func (f *fleet) steadyWork() (costs fleetCosts) {
	size := float64(len(f.machines))
	f.sleep(5 * time.Second)
	idle := f.coreShare(idleWindow, "-idle", func() {})
	received := bytesReceivedFrom(f.address)
	busy := f.coreShare(time.Minute, "-runs", func() { check(f.reportForAMinute(f.ctx)) })
	costs.bytesPerMinute = float64(bytesReceivedFrom(f.address)-received) / size
	costs.netCPUPerRun, costs.grossCPUPerRun = (busy-idle)*60e6/size, busy*60e6/size
	f.awaitAllPushed()

	report("the hub's CPU while they are idle", 100*idle, "% of core")
	atMost("while each reports a run a minute", 100*busy, "% of core", 50)
	report("its CPU for one run, above its idle use", costs.netCPUPerRun, "µs")
	report("all of its CPU, for one run", costs.grossCPUPerRun, "µs")
	report("bytes sent to one machine", costs.bytesPerMinute, "a minute")
	atMost("the hub's highest resident memory", f.hub.highestResident(), "MiB", 500)
	return costs
}

// restartHub stops the hub for a while, and the machines go on reporting runs.
func (f *fleet) restartHub() {
	ctx, stop := context.WithCancel(f.ctx)
	defer stop()
	var reporting errgroup.Group
	reporting.Go(func() error { return f.reportForAMinute(ctx) })
	f.stopScrapes()
	f.hub.end(syscall.SIGTERM)
	f.sleep(hubDowntime)
	back := timed(func() {
		f.hub = f.serve(f.hub.homeDir)
		defer f.profile(f.hub, fmt.Sprint("-", len(f.machines), "-restart"))()
		f.startScrapes()
		f.awaitAllOnline()
	})
	atMost("all are back after the hub was down for 30 s", back.Seconds(), "s", 30)
	report("  the hub's CPU for that", f.hub.cpuTime().Seconds(), "s")
	stop()
	check(reporting.Wait())
	f.awaitAllPushed()
	alerts := must(f.hub.client.Alerts(f.ctx, projectName)).Alerts
	require(len(alerts) == 0, "a healthy fleet has %d alerts: %.500v", len(alerts), fmt.Sprint(alerts))
}

func (f *fleet) reportAtOnce() {
	f.sleep(time.Until(time.Now().Truncate(time.Minute).Add(time.Minute)))
	f.measure("all run for a second at once, until the hub has it all", "-burst", func() {
		check(onEach(f.machines, func(_ int, m *machine) error { return m.reportRun(f.ctx, &f.job) }))
		f.awaitAllPushed()
	})
}

func (f *fleet) claimAtOnce(what string) {
	// The new job has this long to reach every machine.
	trigger := proto.Trigger{Kind: proto.TriggerOnce, At: time.Now().Add(6 * time.Second).Truncate(time.Second).UTC()}
	job, due := f.putJob(proto.PlaceOne, trigger), proto.Due{At: trigger.At, Key: trigger.KeyAt(trigger.At)}
	f.sleep(time.Until(due.At))
	var granted, failed, grantedAfter atomic.Int64
	f.measure(what, "-claims", func() {
		check(onEach(f.machines, func(_ int, m *machine) error {
			verdict, failures, err := m.claim(f.ctx, &job, due)
			failed.Add(int64(failures))
			if verdict == proto.VerdictDone {
				granted.Add(1)
				grantedAfter.Store(int64(time.Since(due.At)))
			} else if err == nil && verdict != proto.VerdictTaken {
				err = fmt.Errorf("its claim got the verdict %s", verdict)
			}
			return err
		}))
	})
	require(granted.Load() == 1, "%d machines were granted one occurrence", granted.Load())
	report("  the one that is granted it knows so after", time.Duration(grantedAfter.Load()).Seconds(), "s")
	report("  requests that failed, and were sent again", float64(failed.Load()), "")
}

// idleMachine joins a real `kata up` to a hub of its own. The returned function reports its memory after a minute.
func (b *bench) idleMachine() func() {
	f := &fleet{bench: b, hub: b.newHub(), machines: make([]*machine, 1)}
	invite := must(f.hub.fleet.InviteMachines(b.ctx, proto.MachineInviteRequest{}))
	p := b.command(home.Dir(b.tempDir()), "up", "--join", invite.Code, "--name", "idle", "--listen", "127.0.0.1:0")
	f.awaitAllOnline()
	sampled := make(chan [2]float64, 1)
	time.AfterFunc(time.Minute, func() { sampled <- [2]float64{p.resident(), p.memory()} })
	return func() {
		sample := <-sampled
		p.requireAlive()
		fmt.Println(" a joined kata up, after an idle minute")
		atMost("its resident memory", sample[0], "MiB", 30)
		report("  of that, its own, and not pages of files", sample[1], "MiB")
	}
}
