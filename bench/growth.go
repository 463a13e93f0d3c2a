package main

import (
	"fmt"
	"path/filepath"
	"syscall"
	"time"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/daemon/home"
	"github.com/katacron/katacron/proto"
	"github.com/katacron/katacron/proto/client"
)

// idleDaemon watches the process that took the jobs, not a fresh one.
func idleDaemon(b *bench) {
	for _, size := range []struct {
		jobs   int
		memory float64
	}{{1000, 40}, {100_000, 150}} {
		b.part(func(b *bench) {
			k := b.newHub()
			b.putJobs(k, size.jobs, b.nativeJobs(k, halfADayAway))
			defer b.profile(k, fmt.Sprint("-", size.jobs))()
			share, memory := b.idle(k.process)
			atMost(fmt.Sprintf("idle with %d native jobs", size.jobs), memory, "MiB", size.memory)
			atMost("", share, "% of a core", 0.5)
		})
	}
	if hasPeer("temporal") {
		s := b.startTemporal()
		s.create(1000, cronHalfADayAway)
		share, memory := b.idle(s.process)
		report("Temporal with 1000 schedules", memory, "MiB")
		report("", share, "% of a core")
	}
}

// homeWith returns a stopped daemon's home that holds runs of 100 jobs.
func (b *bench) homeWith(runs int) (home.Dir, []proto.Observation) {
	k := b.newHub()
	all := b.observations(k, 100)
	b.prepare(k, time.Now, func(store *fold.Store, project proto.UID) { b.record(store, project, "worker", all, runs) })
	return k.homeDir, all
}

func scale(b *bench) {
	var starts, pages, writes []func() float64
	var daemons [2]*kata
	for i, runs := range []int{100_000, 1_000_000} {
		homeDir, all := b.homeWith(runs)
		daemons[i] = b.serve(homeDir)
		starts = append(starts, func() float64 {
			took := make([]time.Duration, 5)
			for n := range took {
				daemons[i].end(syscall.SIGTERM)
				took[n] = timed(func() {
					daemons[i] = b.serve(homeDir)
					must(daemons[i].fleet.Get(b.ctx))
				})
			}
			return millis(median(took))
		})
		pages = append(pages, func() float64 {
			return 1000 / rate(1, 200, func(n int) error {
				opts := client.RunsOptions{JobUID: all[n%len(all)].JobUID, Limit: 100}
				page, err := daemons[i].fleet.Runs(b.ctx, opts)
				if err == nil && len(page.Runs) != 100 {
					err = fmt.Errorf("a page has %d runs", len(page.Runs))
				}
				return err
			})
		})
		writes = append(writes, func() float64 { return 1000 / b.observing(daemons[i], all, 1, 3000)() })
	}
	compare := func(what string, sizes []func() float64) {
		took := inTurn(sizes...)
		report(what+", with 100,000 runs", took[0], "ms")
		report("with 1,000,000", took[1], "ms")
		atMost("", took[1]/took[0], "times", 1.5)
	}
	compare("start-up to the first answer", starts)
	compare("a page of 100 runs", pages)
	compare("one write", writes)
}

// exportAndImport times whole commands, through their last fsync. Each run
// is one event, which is the worst case: it has a record's line too.
func exportAndImport(b *bench) {
	for _, runs := range []int{100_000, 1_000_000} {
		b.part(func(b *bench) {
			homeDir, _ := b.homeWith(runs)
			file := filepath.Join(b.tempDir(), "backup.jsonl")
			measure := func(what string, target float64, others func() float64, homeDir home.Dir, args ...string) {
				syscall.Sync()
				start, p := time.Now(), b.command(homeDir, args...)
				peak := p.peakMemory()
				<-p.exited
				took := time.Since(start)
				require(p.cmd.ProcessState.Success(), "%s failed: %s", what, p.output())
				atLeast(fmt.Sprintf("%s, %d runs", what, runs), float64(runs)/took.Seconds(), "a second", target)
				atMost("", peak()+others(), "MiB", 200)
			}
			none := func() float64 { return 0 }
			measure("export from a stopped daemon", 100_000, none, homeDir, "export", "--output", file)
			daemonPeak := b.serve(homeDir).peakMemory()
			measure("export from a running one", 100_000, daemonPeak, homeDir, "export", "--output", file+".live")
			measure("import", 25_000, none, home.Dir(b.tempDir()), "import", "--input", file)
		})
	}
}
