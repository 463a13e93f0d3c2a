package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	"github.com/katacron/katacron/cron/schedule"
	"github.com/katacron/katacron/proto"
)

// functionRunner makes n jobs that call one function, and returns a runner process that has taken them all.
func (b *bench) functionRunner(n int, trigger func(int) proto.Trigger, called func()) *process {
	endpoint := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		called()
		_, _ = w.Write([]byte("{}"))
	}))
	b.cleanup(endpoint.Close)
	k := b.newHub()
	b.putJobs(k, n, func(i int) *proto.JobDefinition { return runnerJob(trigger(i), callF) })
	return b.startRunner(k, n, endpoint.URL)
}

var callF = proto.Action{Kind: proto.ActionExecute, Function: &proto.Function{Name: "f"}}

func runnerJob(trigger proto.Trigger, action proto.Action) *proto.JobDefinition {
	return &proto.JobDefinition{
		Version: 1, Kind: "job", Enabled: true, Trigger: trigger, Action: action,
		Overlap: proto.OverlapForbid, Catchup: schedule.CatchupSkip,
		Issue: &proto.IssuePolicy{Kind: proto.IssueOnFailure},
	}
}

// startRunner returns a runner process that has taken a daemon's n jobs, and has the function f at a URL.
func (b *bench) startRunner(k *kata, n int, functionURL string) *process {
	config := filepath.Join(b.tempDir(), "runner.toml")
	const settings = "jobs = ['*']\nstate_dir = 'state'\nmax_concurrent = 1000\n[functions.f]\nurl = %q\n"
	check(os.WriteFile(config, fmt.Appendf(nil, settings, functionURL), 0o600))
	p := b.command(k.homeDir, "runner", "--config", config)
	b.await("the runner", 10*time.Millisecond, func() bool {
		p.requireAlive()
		return strings.Contains(p.output(), fmt.Sprint("jobs=", n))
	})
	return p
}

func functionsAtOnce(b *bench) {
	const jobs = 1000
	var arrived, last atomic.Int64
	due := time.Now().Add(4 * time.Second)
	b.functionRunner(jobs, func(int) proto.Trigger { return proto.Trigger{Kind: proto.TriggerOnce, At: due} }, func() {
		if arrived.Add(1) == jobs {
			last.Store(int64(time.Since(due)))
		}
	})
	require(time.Now().Before(due), "the runner was not ready before the jobs were due")
	b.await("the last call", 100*time.Millisecond, func() bool { return last.Load() != 0 })
	atMost("1,000 functions due at once: the last reaches its endpoint", millis(time.Duration(last.Load())), "ms", 500)
}

func idleRunner(b *bench) {
	var fired atomic.Bool
	share, memory := b.idle(b.functionRunner(10_000, halfADayAway, func() { fired.Store(true) }))
	require(!fired.Load(), "a job fired")
	atMost("an idle runner with 10,000 jobs", share, "% of a core", 1)
	report("", memory, "MiB")
}
