package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/katacron/katacron/cron/schedule"
	"github.com/katacron/katacron/proto"
	"github.com/katacron/katacron/proto/client"
)

// functionJobs makes n jobs that call one function on the given trigger.
func functionJobs(b *testing.B, project client.Project, n int, trigger func(int) proto.Trigger) {
	var made atomic.Int64
	var writers sync.WaitGroup
	for range 32 {
		writers.Go(func() {
			for i := int(made.Add(1)); i <= n; i = int(made.Add(1)) {
				must(project.PutJob(b.Context(), proto.NewUID(time.Now()), proto.DefinitionRequest[proto.JobDefinition]{
					Name: fmt.Sprint("job-", i), Definition: &proto.JobDefinition{
						Version: 1, Kind: "job", Enabled: true, Trigger: trigger(i), Overlap: proto.OverlapForbid, Catchup: schedule.CatchupSkip,
						Action: proto.Action{Kind: proto.ActionExecute, Function: &proto.Function{Name: "f"}}, Issue: &proto.IssuePolicy{Kind: proto.IssueOnFailure},
					},
				}))
			}
		})
	}
	writers.Wait()
}

// benchRunner starts a runner process that takes every job, and returns once it has n of them.
func benchRunner(b *testing.B, daemon *process, url string, n int) *process {
	dir := b.TempDir()
	config := filepath.Join(dir, "runner.toml")
	check(b, os.WriteFile(config, fmt.Appendf(nil, "jobs = ['*']\nstate_dir = 'state'\nmax_concurrent = 1000\n[functions.f]\nurl = %q\n", url), 0o600))
	p := &process{cmd: exec.Command("kata", "runner", "--config", config)}
	p.cmd.Env, p.cmd.Stderr = append(os.Environ(), "KATA_HOME="+string(daemon.home)), must(os.Create(filepath.Join(dir, "log")))
	check(b, p.cmd.Start())
	b.Cleanup(func() { _ = p.cmd.Process.Signal(syscall.SIGTERM); _ = p.cmd.Wait() })
	if !eventually(func() bool {
		return strings.Contains(string(must(os.ReadFile(filepath.Join(dir, "log")))), fmt.Sprint("jobs=", n))
	}) {
		b.Fatalf("the runner did not start: %s", must(os.ReadFile(filepath.Join(dir, "log"))))
	}
	return p
}

// BenchmarkFunctionsDueAtOnce times 1,000 function jobs from the instant that they
// are due, through their claims on the daemon, to the last request at their endpoint.
func BenchmarkFunctionsDueAtOnce(b *testing.B) {
	const jobs = 1000
	var worst time.Duration
	for range b.N {
		var arrived atomic.Int64
		last := make(chan time.Time, 1)
		endpoint := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			if arrived.Add(1) == jobs {
				last <- time.Now()
			}
			_, _ = w.Write([]byte("{}"))
		}))
		b.Cleanup(endpoint.Close)
		daemon, c := serve(b, filepath.Join(b.TempDir(), "home"))
		must(c.CreateProject(b.Context(), proto.ProjectRequest{Name: "fleet"}))
		due := time.Now().Add(4 * time.Second)
		functionJobs(b, c.Project("fleet"), jobs, func(int) proto.Trigger { return proto.Trigger{Kind: proto.TriggerOnce, At: due} })
		if benchRunner(b, daemon, endpoint.URL, jobs); time.Now().After(due) {
			b.Fatal("the runner was not ready before the jobs were due")
		}
		select {
		case at := <-last:
			worst = max(worst, at.Sub(due))
		case <-time.After(patience):
			b.Fatalf("only %d of the jobs reached the endpoint", arrived.Load())
		}
	}
	b.ReportMetric(worst.Seconds()*1000, "last-ms")
	b.ReportMetric(0, "ns/op")
}

// cpuTime returns the user and system time of a process, which Linux counts in hundredths of a second.
func cpuTime(p *process) (used time.Duration) {
	_, afterName, _ := strings.Cut(string(must(os.ReadFile(fmt.Sprintf("/proc/%d/stat", p.cmd.Process.Pid)))), ") ")
	for _, ticks := range strings.Fields(afterName)[11:13] {
		used += time.Duration(must(strconv.Atoi(ticks))) * 10 * time.Millisecond
	}
	return used
}

// BenchmarkIdleRunner watches a runner with 10,000 jobs, none of them due, for half a minute.
func BenchmarkIdleRunner(b *testing.B) {
	const jobs, watched = 10_000, 30 * time.Second
	daemon, c := serve(b, filepath.Join(b.TempDir(), "home"))
	must(c.CreateProject(b.Context(), proto.ProjectRequest{Name: "fleet"}))
	hour := time.Now().UTC().Add(12 * time.Hour).Hour()
	functionJobs(b, c.Project("fleet"), jobs, func(i int) proto.Trigger {
		return proto.Trigger{Kind: proto.TriggerCron, Cron: fmt.Sprintf("%d %d * * *", i%60, hour)}
	})
	endpoint := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { b.Error("a job fired") }))
	defer endpoint.Close()
	p := benchRunner(b, daemon, endpoint.URL, jobs)
	time.Sleep(2 * time.Second) // for it to set its timers
	before, peak := cpuTime(p), peakMemory(p)
	time.Sleep(time.Duration(b.N) * watched)
	b.ReportMetric(100*float64(cpuTime(p)-before)/float64(time.Duration(b.N)*watched), "%core")
	b.ReportMetric(peak(), "MiB")
	b.ReportMetric(0, "ns/op")
}
