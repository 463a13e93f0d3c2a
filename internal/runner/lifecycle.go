package runner

import (
	"context"
	"sync"
	"time"

	"github.com/pelletier/go-toml/v2"

	"github.com/katacron/katacron/eventlog"
	"github.com/katacron/katacron/internal/dispatch/ledger"
	"github.com/katacron/katacron/internal/runner/outbox"
	"github.com/katacron/katacron/proto"
	"github.com/katacron/katacron/proto/client"
)

const (
	// A sweep finds new projects, and notices a wall clock that has moved against the timers, as after a suspend.
	sweepEvery = 5 * time.Second
	// At a stop, the daemon has this long to take what is left.
	flushTimeout = 5 * time.Second
)

// Run takes work until ctx ends, and then waits for the runs in flight.
func (r *Runner) Run(ctx context.Context) error {
	if len(r.cfg.Jobs)+len(r.cfg.OnlyAgents) == 0 {
		return invalid("this runner would take no job").
			WithHint("pass --all, --job NAME or --agent NAME, or set jobs in its config")
	}
	if err := r.saveConfig(); err != nil {
		return err
	}
	// A daemon that is away may come back, but only the operator can put a refusal right.
	projects, err := r.findProjects(ctx)
	if err != nil && !outbox.Unavailable(err) {
		return err
	} else if err != nil {
		r.logger.Warn("waiting for the daemon", "error", err)
	}
	stopServing, err := r.serve()
	if err != nil {
		return err
	}
	defer stopServing()

	// The daemon is followed during the drain too, so that a run can still be cancelled.
	following, stopFollowing := context.WithCancel(context.Background())
	var background sync.WaitGroup
	follow := func(projects []proto.UID) {
		for _, uid := range projects {
			if p := r.project(uid); !p.following {
				p.following = true
				background.Go(func() { p.follow(following) })
			}
		}
	}
	for _, uid := range projects {
		// This keeps the runner from acting on a stored job that is out of date. If it fails, follow tries again.
		_, _ = r.project(uid).readRoster(ctx, proto.UID{})
	}
	r.mu.Lock()
	r.acceptCtx = ctx
	r.accepting = true
	r.mu.Unlock()
	follow(projects)
	r.wakeAll()
	background.Go(func() { r.outbox.Run(following) })
	r.logger.Info("ready", "label", r.cfg.Label, "jobs", len(r.tasks()))
	r.sweep(ctx, len(projects) > 0, follow)

	r.drain()
	stopFollowing()
	defer r.clock.AfterFunc(flushTimeout, r.cancelAPI).Stop()
	background.Wait()
	if !r.outbox.Flush() {
		r.logger.Warn("some records are left on disk, for the next start to send")
	}
	return nil
}

func (r *Runner) saveConfig() error {
	text, err := toml.Marshal(&r.cfg)
	if err != nil {
		return err
	}
	return r.update(func(b ledger.Ledger) {
		metaTable.Put(b.Tx, metaKey, &meta{Version: stateVersion, Config: string(text)})
	})
}

// LastConfig returns what the stopped runner in a directory last ran with, if it ever ran.
func LastConfig(dir string) (cfg Config, err error) {
	state, err := openState(dir, nil)
	if err != nil {
		return cfg, err
	}
	defer state.Close()
	err = state.View(func(tx *eventlog.Tx) error {
		stored, _ := metaTable.Get(tx, metaKey)
		return toml.Unmarshal([]byte(stored.Config), &cfg)
	})
	return cfg, explainDamage(dir, err)
}

func (r *Runner) findProjects(ctx context.Context) ([]proto.UID, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	c, err := r.client()
	if err != nil {
		return nil, err
	}
	var list proto.ProjectList
	if r.cfg.Project == "" {
		list, err = c.Projects(ctx, client.ListOptions{IncludeDeleted: true})
	} else {
		var one proto.ProjectResponse
		one, err = c.Project(r.cfg.Project).Get(ctx)
		list.Projects = []proto.Project{one.Project}
	}
	if err != nil {
		r.disconnect()
		return nil, timeoutAsUnavailable(err)
	}
	uids := make([]proto.UID, len(list.Projects))
	for i, project := range list.Projects {
		uids[i] = project.UID
	}
	return uids, nil
}

func (r *Runner) sweep(ctx context.Context, found bool, follow func([]proto.UID)) {
	for last := r.clock.Now(); ; {
		pause := sweepEvery
		if !found {
			pause = 5 * firstRetry
		}
		if !r.sleep(ctx, pause) {
			return
		}
		now := r.clock.Now()
		// Round(0) drops the monotonic reading, so this compares the wall clock's progress with the timers'.
		if jump := now.Round(0).Sub(last.Round(0)) - now.Sub(last); jump.Abs() > time.Second/4 {
			r.wakeAll()
		}
		last = now
		if r.cfg.Project == "" || !found {
			projects, _ := r.findProjects(ctx) // a project that is followed logs the failure
			follow(projects)
			found = found || len(projects) > 0
		}
	}
}

// drain waits for the runs in flight, and ends those that take too long.
func (r *Runner) drain() {
	r.mu.Lock()
	r.accepting = false
	inFlight := len(r.cancels)
	r.mu.Unlock()
	drainTimeout := time.Duration(r.cfg.DrainSeconds) * time.Second
	r.logger.Info("stopping", "in_flight", inFlight, "waiting_at_most", drainTimeout)
	defer r.clock.AfterFunc(drainTimeout, func() { r.cancelWork(errStopped) }).Stop()
	r.deciding.Wait()
	r.runs.Wait()
	for _, t := range r.tasks() {
		if t.timer != nil {
			t.timer.Stop()
		}
	}
}
