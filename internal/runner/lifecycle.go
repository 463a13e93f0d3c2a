package runner

import (
	"context"
	"sync"
	"time"

	"github.com/pelletier/go-toml/v2"

	"github.com/katacron/katacron/eventlog"
	"github.com/katacron/katacron/internal/instant"
	"github.com/katacron/katacron/internal/runner/outbox"
	"github.com/katacron/katacron/proto"
	"github.com/katacron/katacron/proto/client"
)

const (
	// A sweep finds new projects, and notices a clock that has moved against the timers, as after a suspend.
	sweepEvery = 5 * time.Second
	// At a stop, the daemon has this long to take what is left.
	flushTimeout = 5 * time.Second
)

// Run takes work until it is told to stop, and then drains.
func (r *Runner) Run(ctx context.Context) error {
	if err := r.config().CheckTakesJobs(); err != nil {
		return err
	}
	if err := r.saveConfig(&r.config().Config); err != nil {
		return err
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	stopServing, err := r.serve()
	if err != nil {
		return err
	}
	defer stopServing()
	if err := r.adoptRuns(); err != nil {
		return err
	}
	// The daemon is followed during the drain too, so that a run can still be cancelled.
	following, stopFollowing := context.WithCancel(context.Background())
	var background sync.WaitGroup
	defer background.Wait()
	defer stopFollowing()
	background.Go(func() { r.stopOnRestartSignal(following, stop) })
	follow := func(projects []proto.UID) {
		for _, uid := range projects {
			if p := r.project(uid); !p.following.Swap(true) {
				background.Go(func() { p.follow(following) })
				background.Go(func() { p.keepCheckingIn(ctx) })
				background.Go(func() { p.serveOutput(following) })
			}
		}
	}
	projects, err := r.readFirstRosters(ctx)
	if err != nil {
		return err
	}
	r.drained.Store(&drainSpan{r.lastDrain().From, instant.Earliest(r.lastDrain().Until, r.now())})
	r.mu.Lock()
	r.acceptCtx = ctx
	r.accepting = true
	r.mu.Unlock()
	follow(projects)
	r.wakeAll()
	background.Go(func() { r.outbox.Run(following) })
	background.Go(func() { r.reloadOnSignal(following) })
	background.Go(func() { r.freeStaleLocks(following) })
	background.Go(func() { r.followNewProjects(ctx, follow) })
	r.logger.Info("ready", "label", r.config().Label, "jobs", len(r.tasks()))
	if r.opts.Ready != nil {
		r.opts.Ready()
	}
	r.sweep(ctx, len(projects) > 0, follow)

	stopLimits := r.drain()
	defer stopLimits()
	stopFollowing()
	if r.isReplaced() {
		r.cancelAPI()
		background.Wait()
		return r.giveWay(stopServing)
	}
	defer r.clock.AfterFunc(flushTimeout, r.cancelAPI).Stop()
	for _, t := range r.tasks() {
		if t.unconfirmedClaim != nil {
			background.Go(func() { t.giveUpUnconfirmedClaim() })
		}
	}
	background.Wait()
	if !r.outbox.Flush() {
		r.logger.Warn("some records are left on disk, for the next start to send")
	}
	return nil
}

// readFirstRosters keeps the runner from acting on a stored job that is out of date. It returns the projects.
func (r *Runner) readFirstRosters(ctx context.Context) ([]proto.UID, error) {
	// A daemon that is away may come back, but only the operator can put a refusal right.
	projects, err := r.findProjects(ctx)
	if outbox.Unavailable(err) {
		r.logger.Warn("waiting for the daemon", "error", err)
		err = nil
	}
	for _, uid := range projects {
		r.project(uid).checkIn(ctx)
		_, _ = r.project(uid).readRoster(ctx, proto.UID{}) // if it fails, follow tries again
	}
	return projects, err
}

// freeStaleLocks has each project look for them, for as long as there may be any.
func (r *Runner) freeStaleLocks(ctx context.Context) {
	for live := true; live; live = r.sleep(ctx, sweepEvery) {
		for _, p := range r.allProjects() {
			p.freeStaleLocks()
		}
	}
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
	if r.config().Project == "" {
		list, err = c.Projects(ctx, client.ListOptions{IncludeDeleted: true})
	} else {
		var one proto.ProjectResponse
		one, err = c.Project(r.config().Project).Get(ctx)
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

func (r *Runner) followNewProjects(ctx context.Context, follow func([]proto.UID)) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-r.opts.NewProjects:
			projects, _ := r.findProjects(ctx) // the next sweep tries again
			follow(projects)
		}
	}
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
		r.askForTimes(ctx)
		if r.config().Project == "" || !found {
			projects, _ := r.findProjects(ctx) // a project that is followed logs the failure
			follow(projects)
			found = found || len(projects) > 0
		}
	}
}
