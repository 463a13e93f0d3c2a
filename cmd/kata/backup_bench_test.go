package main

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/katacron/katacron/fold"
)

// timeCommand runs kata in a home, and returns its rate in events a second and its peak memory.
func timeCommand(b *testing.B, home string, events int, args ...string) (rate, mebibytes float64) {
	var said bytes.Buffer
	p := &process{cmd: exec.Command("kata", args...)}
	p.cmd.Env, p.cmd.Stderr = append(os.Environ(), "KATA_HOME="+home), &said
	syscall.Sync() // so that it does not wait for what the step before it wrote
	start := time.Now()
	check(b, p.cmd.Start())
	peak := peakMemory(p)
	if err := p.cmd.Wait(); err != nil {
		b.Fatalf("%v: %s", err, &said)
	}
	return float64(events) / time.Since(start).Seconds(), peak()
}

// BenchmarkBackup times whole commands, through their last fsync, on runs of 100
// jobs. Each run is one event, which is the worst case: it has a record's line too.
func BenchmarkBackup(b *testing.B) {
	for _, runs := range []int{100_000, 1_000_000} {
		b.Run(fmt.Sprint("runs=", runs), func(b *testing.B) {
			dir := b.TempDir()
			home, file := filepath.Join(dir, "home"), filepath.Join(dir, "backup.jsonl")
			p, c := serve(b, home)
			all := observations(b, c, 100)
			project := must(c.Project("fleet").Get(b.Context())).Project.UID
			p.end(syscall.SIGTERM)
			check(b, p.home.WithStore(b.Context(), func(store *fold.Store) error {
				for range runs / 2000 {
					check(b, record(b, store, project, "worker", all, 2000))
				}
				return nil
			}))
			report := func(step string, rate, mebibytes float64) {
				b.ReportMetric(rate, step+"-events/s")
				b.ReportMetric(mebibytes, step+"-MiB")
			}
			for range b.N {
				rate, memory := timeCommand(b, home, runs, "export", "--output", file)
				report("export", rate, memory)

				p, _ = serve(b, home)
				daemonPeak := peakMemory(p)
				rate, memory = timeCommand(b, home, runs, "export", "--output", file+".live")
				report("live-export", rate, memory+daemonPeak())
				p.end(syscall.SIGTERM)

				rate, memory = timeCommand(b, filepath.Join(b.TempDir(), "restored"), runs, "import", "--input", file)
				report("import", rate, memory)
			}
			b.ReportMetric(0, "ns/op")
		})
	}
}
