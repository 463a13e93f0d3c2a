// Package runner executes jobs. It is a process of its own, which reaches a
// daemon through the public API alone, and keeps its state in one directory.
//
// Nothing runs because a shared definition says so: the local config says what
// is taken, and what each portable name means here.
package runner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/katacron/katacron/eventlog"
	"github.com/katacron/katacron/internal/dispatch/ledger"
	"github.com/katacron/katacron/internal/runner/clock"
	"github.com/katacron/katacron/internal/runner/function"
	"github.com/katacron/katacron/internal/runner/outbox"
	"github.com/katacron/katacron/internal/runner/supervisor"
	"github.com/katacron/katacron/proto"
	"github.com/katacron/katacron/proto/client"
)

// Options says how a Runner runs.
type Options struct {
	Config Config
	// Connect finds the daemon. It is called again after a failure, since a local one may have a new address.
	Connect  func() (*client.Client, error)
	Actor    string
	Teammate proto.Teammate
	Logger   hclog.Logger
	// Clock is the real one by default. Only timeouts of I/O and waits for processes to end do not follow it.
	Clock clock.Clock
}

// Runner is one installation's state, opened.
type Runner struct {
	cfg       Config
	endpoints map[string]*function.Endpoint
	paths     []string
	workDir   string
	actor     string
	teammate  proto.Teammate
	logger    hclog.Logger
	clock     clock.Clock
	connect   func() (*client.Client, error)

	state         *eventlog.Log
	logs          *supervisor.Logs
	functions     *http.Client
	metrics       *metrics
	slots         slots
	deliverySlots chan struct{}
	outbox        *outbox.Flusher
	unsentSkips   *skipQueue
	// statusSlots bounds the requests for a status that are in flight.
	statusSlots chan struct{}
	// queuedForOutbox says that the write in hand has added to a queue. The outbox is told once that is on disk.
	queuedForOutbox atomic.Bool
	serving         bool // Run has been called
	// skew is how far the daemon's clock is ahead.
	skew atomic.Int64
	// skewMu guards skewAskedAt, which is when the daemon was asked for the time that skew was computed from.
	skewMu      sync.Mutex
	skewAskedAt time.Time

	// A stop ends these in turn: accepting new work, the runs in flight, and requests to the daemon.
	acceptCtx, workCtx, apiCtx context.Context
	cancelWork                 context.CancelCauseFunc
	cancelAPI                  context.CancelFunc
	deciding, runs             sync.WaitGroup

	mu        sync.Mutex
	accepting bool // tasks may decide
	daemon    *client.Client
	projects  map[proto.UID]*project
	cancels   map[proto.UID]context.CancelCauseFunc
}

// Open opens a runner's state, and starts nothing.
func Open(opts Options) (*Runner, error) {
	cfg := opts.Config
	cfg.setDefaults()
	if err := cfg.validate(); err != nil {
		return nil, err
	}
	r := &Runner{
		cfg:           cfg,
		paths:         cfg.localPaths(),
		workDir:       "/",
		actor:         opts.Actor,
		teammate:      opts.Teammate,
		logger:        cmp.Or(opts.Logger, hclog.NewNullLogger()),
		connect:       opts.Connect,
		clock:         cmp.Or[clock.Clock](opts.Clock, clock.Real{}),
		functions:     function.NewClient(),
		slots:         newSlots(cfg.MaxConcurrent),
		statusSlots:   make(chan struct{}, maxDeliveries),
		deliverySlots: make(chan struct{}, maxDeliveries),
		projects:      map[proto.UID]*project{},
		cancels:       map[proto.UID]context.CancelCauseFunc{},
	}
	r.unsentSkips = &skipQueue{r: r}
	r.outbox = outbox.NewFlusher(r.clock, r.logger, r.unsentSkips, r.journalQueue(), r.uncheckedJobQueue())
	if info, err := os.Stat(os.Getenv("HOME")); err == nil && info.IsDir() {
		r.workDir = os.Getenv("HOME")
	}
	var err error
	if r.endpoints, err = cfg.endpoints(); err != nil {
		return nil, err
	}
	if r.state, err = openState(cfg.StateDir, r.logger); err != nil {
		return nil, err
	}
	r.acceptCtx = context.Background()
	r.workCtx, r.cancelWork = context.WithCancelCause(context.Background())
	r.apiCtx, r.cancelAPI = context.WithCancel(context.Background())
	if err := r.load(); err != nil {
		return nil, errors.Join(explainDamage(cfg.StateDir, err), r.Close())
	}
	return r, nil
}

func openState(dir string, logger hclog.Logger) (*eventlog.Log, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	state, err := eventlog.Open(filepath.Join(dir, stateFile), eventlog.Options{Logger: logger})
	if errors.Is(err, eventlog.ErrLocked) {
		return nil, proto.Errorf(proto.CodeConflict, "another runner is using %s", dir).
			WithHint("give each runner on a machine its own --label")
	}
	return state, explainDamage(dir, err)
}

func explainDamage(dir string, err error) error {
	if !errors.Is(err, eventlog.ErrDamaged) {
		return err
	}
	const hint = "move %s away to start afresh; " +
		"that loses approvals, unsent runs and skips, and the progress and cursors of jobs placed on each runner"
	return proto.Errorf(proto.CodeInternal, "%v", err).WithHint(hint, filepath.Join(dir, stateFile))
}

// load recovers from a crash, and takes up the jobs as they were last seen.
func (r *Runner) load() (err error) {
	usage := filepath.Join(r.cfg.StateDir, usageDir)
	leftoverTokens := supervisor.LeftoverUsage(usage)
	if err := cmp.Or(os.RemoveAll(usage), os.Mkdir(usage, 0o700)); err != nil {
		return err
	}
	r.logs, err = supervisor.OpenLogs(LogDir(r.cfg.StateDir), r.cfg.RunLogBytes, r.cfg.AllLogBytes)
	if err != nil {
		return err
	}
	var stored meta
	byProject := map[proto.UID][]*assignedJob{}
	if err := r.update(func(b ledger.Ledger) {
		stored, _ = metaTable.Get(b.Tx, metaKey)
		if stored.Version > stateVersion {
			const tooNew = "the runner's state has format version %d and this kata reads version %d; upgrade kata"
			b.Tx.Fail(fmt.Errorf(tooNew, stored.Version, stateVersion))
		}
		stored.Version = stateVersion
		metaTable.Put(b.Tx, metaKey, &stored)
		r.upgradeLedger(b)
		r.recoverInFlight(b)
		for agent, tokens := range leftoverTokens {
			r.addTokensUsed(b, agent, tokens)
		}
		clear(byProject)
		for d := range assignedJobsTable.Rows(b.Tx, nil, nil) {
			inProject := r.cfg.Project == "" || r.cfg.Project == d.ProjectName || r.cfg.Project == d.ProjectUID.String()
			if r.cfg.takes(&d) && inProject {
				byProject[d.ProjectUID] = append(byProject[d.ProjectUID], d.compileSchedule())
			}
		}
	}); err != nil {
		return err
	}
	for uid, jobs := range byProject {
		r.project(uid).assignToTasks(jobs)
	}
	return nil
}

// LogDir returns where a runner with the given state directory keeps its runs' output.
func LogDir(stateDir string) string { return filepath.Join(stateDir, logsDir) }

// Close releases the state.
func (r *Runner) Close() error {
	r.cancelWork(errStopped)
	r.cancelAPI()
	r.disconnect()
	r.functions.CloseIdleConnections()
	return r.state.Close()
}

// now reads the daemon's clock, so that the runner agrees with it on what is due.
func (r *Runner) now() time.Time {
	return r.clock.Now().Add(time.Duration(r.skew.Load())).UTC().Truncate(time.Millisecond)
}

// sleep waits until d has passed or ctx has ended, and reports whether ctx is still live.
func (r *Runner) sleep(ctx context.Context, d time.Duration) bool {
	return clock.Sleep(ctx, r.clock, d)
}

// updateSkew takes a reading of the daemon's clock that was made between sent and answered. It ignores a
// difference that the duration of the request could explain, give or take a second.
func (r *Runner) updateSkew(reading, sent, answered time.Time) {
	const tolerance = time.Second
	r.skewMu.Lock()
	defer r.skewMu.Unlock()
	// A slow answer must not undo a later one.
	if sent.Before(r.skewAskedAt) {
		return
	}
	r.skewAskedAt = sent
	within := func(skew time.Duration) bool {
		return reading.After(sent.Add(skew-tolerance)) && reading.Before(answered.Add(skew+tolerance))
	}
	skew := reading.Sub(sent.Round(0))
	if within(time.Duration(r.skew.Load())) {
		return
	} else if within(0) {
		skew = 0
	}
	r.skew.Store(int64(skew))
	r.logger.Warn("the daemon's clock differs from this machine's, and is the one followed",
		"ahead_by", skew.Round(time.Second))
	r.wakeAll()
}

func (r *Runner) client() (_ *client.Client, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.daemon == nil {
		r.daemon, err = r.connect()
	}
	if outbox.Unavailable(err) {
		// The original error names the daemon's home, and this one may be shared.
		err = proto.Errorf(proto.CodeUnavailable, "the runner's daemon is not running")
	}
	return r.daemon, err
}

func (r *Runner) disconnect() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.daemon != nil {
		r.daemon.Close()
		r.daemon = nil
	}
}

func (r *Runner) project(uid proto.UID) *project {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.projects[uid] == nil {
		p := &project{
			r:          r,
			uid:        uid,
			logger:     r.logger,
			jobRosters: map[proto.UID]rosterPosition{},
			tasks:      map[proto.UID]*task{},
			dependents: map[proto.UID][]proto.UID{},
		}
		p.claims.p = p
		r.projects[uid] = p
	}
	return r.projects[uid]
}

func (r *Runner) tasks() (all []*task) {
	r.mu.Lock()
	projects := slices.Collect(maps.Values(r.projects))
	r.mu.Unlock()
	for _, p := range projects {
		all = append(all, p.allTasks()...)
	}
	return all
}

func (r *Runner) wakeAll() {
	for _, t := range r.tasks() {
		t.wake()
	}
}

// spawn starts a task's goroutine, unless the runner is not taking work.
func (r *Runner) spawn(fn func()) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.accepting {
		r.deciding.Go(fn)
	}
	return r.accepting
}

// track notes how to cancel a run in flight. The outbox leaves the run's record alone until untrack is called.
func (r *Runner) track(run proto.UID, cancel context.CancelCauseFunc) (untrack func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.cancels[run] = cancel
	return func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.cancels, run)
	}
}

func (r *Runner) tracked(run proto.UID) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.cancels[run] != nil
}

func (r *Runner) cancel(run proto.UID) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if cancel := r.cancels[run]; cancel != nil {
		cancel(errCancelled)
	}
}
