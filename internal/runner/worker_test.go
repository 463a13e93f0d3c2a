package runner_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/katacron/katacron/internal/runner"
	"github.com/katacron/katacron/internal/runner/clock"
	"github.com/katacron/katacron/internal/runner/supervisor/supervisortest"
	"github.com/katacron/katacron/proto"
	"github.com/katacron/katacron/proto/client"
)

// untilGo is a script that says that it has started, and runs until the test lets it end.
const untilGo = `echo "$KATA_OCCURRENCE" >>started; while [ ! -e go ]; do sleep 0.02; done`

// worker is a runner that can be stopped and started again.
type worker struct {
	*runner.Runner
	s   *site
	cfg runner.Config
	// dir is its checkout.
	dir string
	// via, if set, is a proxy's URL to reach the daemon by.
	via string
	// clock, if set, replaces the real one.
	clock clock.Clock
	// interrupt begins a stop, and stop waits for its end.
	interrupt, stop func()
	// reloads has the runner take up cfg.
	reloads chan os.Signal
}

// worker returns a runner that takes every job, and has not started.
func (s *site) worker(label string) *worker {
	w := &worker{s: s, dir: s.t.TempDir(), stop: func() {}}
	w.cfg = runner.Config{
		Label:        label,
		StateDir:     s.t.TempDir(),
		Project:      "p",
		Jobs:         []string{"*"},
		LockSeconds:  proto.MaxLockSeconds,
		DrainSeconds: 1,
		Checkouts:    map[string]string{"dir": w.dir},
		Functions:    map[string]runner.Function{"fn": {URL: s.fn.URL}},
	}
	s.t.Cleanup(func() { w.stop(); supervisortest.EndAll(w.cfg.StateDir) })
	return w
}

func (s *site) run(changes ...func(*runner.Config)) *worker {
	s.t.Helper()
	w := s.worker("a")
	for _, change := range changes {
		change(&w.cfg)
	}
	return w.start()
}

func oneSlot(c *runner.Config) { c.MaxConcurrent = 1 }

func (w *worker) connect() (*client.Client, error) {
	opts := *w.s.address.Load()
	if w.via != "" {
		opts.URL = w.via
	}
	return client.New(opts)
}

func (w *worker) start() *worker {
	w.s.t.Helper()
	w.reloads = make(chan os.Signal)
	var ready atomic.Bool
	r, err := runner.Open(runner.Options{
		Config: w.cfg, Connect: w.connect, Clock: w.clock, Ready: func() { ready.Store(true) },
		ReloadSignals: w.reloads, Reload: func() (runner.Config, error) { return w.cfg, nil },
	})
	must(w.s.t, err)
	ctx, cancel := context.WithCancel(context.Background())
	ended := make(chan error, 1)
	go func() { ended <- r.Run(ctx) }()
	w.Runner = r
	w.interrupt = cancel
	w.stop = sync.OnceFunc(func() {
		cancel()
		if runErr, closeErr := <-ended, r.Close(); runErr != nil || closeErr != nil {
			w.s.t.Errorf("stop the runner: %v, %v", runErr, closeErr)
		}
	})
	// The runner answers before its first check-in, when the daemon gives it no job that has a target.
	w.s.await("the runner is ready", ready.Load)
	w.overview()
	return w
}

func (w *worker) restart() { w.stop(); w.start() }

// overview also has the runner read its daemon's jobs and clock.
func (w *worker) overview() runner.Status {
	return given(w.Status(w.s.t.Context(), runner.StatusRequest{}))
}

func (w *worker) taken() (names []string) {
	for _, j := range w.overview().Jobs {
		names = append(names, j.Name)
	}
	return names
}

// advance moves the clock under a running runner.
func (w *worker) advance(by time.Duration) {
	w.s.Advance(by)
	w.overview()
}

func (w *worker) status(j *job) runner.JobStatus {
	w.s.t.Helper()
	status, err := w.Status(w.s.t.Context(), runner.StatusRequest{Job: j.UID.String()})
	must(w.s.t, err)
	return status.Jobs[0]
}

func (w *worker) until(j *job, what string, done func(runner.JobStatus) bool) (status runner.JobStatus) {
	w.s.t.Helper()
	reached := false
	defer func() {
		if !reached {
			w.s.t.Logf("status: %s", given(proto.Encode(&status)))
		}
	}()
	w.s.await(j.Name+": "+what, func() bool { status = w.status(j); return done(status) })
	reached = true
	return status
}

func (w *worker) skipped(j *job, reason proto.FireSkipReason) runner.JobStatus {
	w.s.t.Helper()
	return w.until(j, "it is skipped as "+string(reason), func(s runner.JobStatus) bool {
		return s.LastSkipReason == reason
	})
}

func (w *worker) waits(j *job, reason proto.FireSkipReason) runner.JobStatus {
	w.s.t.Helper()
	return w.until(j, "it waits as "+string(reason), func(s runner.JobStatus) bool {
		return s.Waiting != nil && s.Waiting.Reason == reason
	})
}

// through waits until an hourly job's occurrences up to the nth are handled, and their runs are delivered.
func (w *worker) through(j *job, n int) runner.JobStatus {
	w.s.t.Helper()
	w.until(j, fmt.Sprint("it is through hour ", n), func(s runner.JobStatus) bool {
		return !s.LastScheduleTime.Before(j.hour(n))
	})
	return w.idle(j)
}

func (w *worker) idle(j *job) runner.JobStatus {
	w.s.t.Helper()
	return w.until(j, "nothing is in flight", func(s runner.JobStatus) bool {
		return s.InFlight == nil && w.overview().Buffered == 0
	})
}

// fire triggers a job, and returns its run once the runner is done with it.
func (w *worker) fire(j *job, id string) (run proto.Run) {
	w.s.t.Helper()
	j.trigger(id)
	w.until(j, "manual fire "+id+" has ended", func(runner.JobStatus) bool {
		return slices.ContainsFunc(w.s.runs(j), func(r proto.Run) bool {
			run = r
			return r.OccurrenceKey == proto.ManualKeyPrefix+id && r.ExecutorLabel == w.cfg.Label && r.Status.Finished()
		})
	})
	w.idle(j)
	return run
}

func (w *worker) write(name, text string) {
	must(w.s.t, os.WriteFile(filepath.Join(w.dir, name), []byte(text), 0o600))
}

func (w *worker) read(name string) string {
	text, _ := os.ReadFile(filepath.Join(w.dir, name)) // a file that is not there yet is empty
	return string(text)
}

func (w *worker) started(n int) {
	w.s.t.Helper()
	w.s.await("the script has started", func() bool { return strings.Count(w.read("started"), "\n") >= n })
}

// occupy fills one of the runner's slots until release is called.
func (w *worker) occupy() (release func()) {
	w.s.t.Helper()
	w.s.job("hog", command(untilGo), each).trigger("1")
	w.started(1)
	return func() { w.write("go", "") }
}

// spans describes the skips of an hourly job as "Reason first-last", and checks their counts.
func spans(j *job, status runner.JobStatus) (all []string) {
	j.s.t.Helper()
	for _, skip := range status.Skips {
		if skip.Key != "" {
			all = append(all, fmt.Sprint(skip.Reason, " ", skip.Key))
			continue
		}
		first, last := int64(skip.First.Sub(j.hour(0))/time.Hour), int64(skip.Last.Sub(j.hour(0))/time.Hour)
		want(j.s.t, "the count of a span", skip.Count, last-first+1)
		all = append(all, fmt.Sprintf("%s %d-%d", skip.Reason, first, last))
	}
	return all
}
