package runner

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/hashicorp/go-hclog"

	"github.com/katacron/katacron/internal/runner/clock"
	"github.com/katacron/katacron/internal/runner/outbox"
	"github.com/katacron/katacron/proto"
	"github.com/katacron/katacron/proto/client"
)

const (
	// This is longer than a spoke waits for its hub, so that the spoke's answer says which of the two is away.
	requestTimeout = 8 * time.Second
	rosterTimeout  = 2 * time.Minute
	// The roster is read again this often, because no event tells of a definition that a spoke's hub refused.
	rereadEvery = 10 * time.Minute
)

// followedEvents are the types of event, or their prefixes, that can change what a runner does.
var followedEvents = []string{
	"cron.job.",
	"cron.workflow.",
	"cron.machine.",
	string(proto.RunCancelRequested),
	"project.",
	string(proto.RecurrenceUpdated),
	string(proto.IssueMetadataUpdated),
	string(proto.IssueClosed),
	string(proto.IssueReopened),
	string(proto.IssueDeleted),
	string(proto.IssueRestored),
	string(proto.IssueDeparted),
	string(proto.IssueArrived),
	string(proto.IssueLeased),
	string(proto.IssueLeaseReleased),
}

// project keeps the runner's tasks in step with one project of its daemon.
type project struct {
	r      *Runner
	uid    proto.UID
	logger hclog.Logger
	claims batcher
	// following says that the runner has begun to follow the project.
	following atomic.Bool
	// onSpoke says that the runner's daemon is a spoke. hubSkew is then how far the hub's clock is ahead of that
	// daemon's, as a time.Duration.
	onSpoke atomic.Bool
	hubSkew atomic.Int64
	// mayHoldStaleLocks says that the owner may keep a lock for a run that this machine does not have.
	mayHoldStaleLocks atomic.Bool

	// daemonIsRecovering says that the daemon has refused a roster for that reason, and given none since.
	daemonIsRecovering atomic.Bool

	// machine is this one, as of the latest roster. It is nil if the daemon does not know it.
	machine atomic.Pointer[proto.RosterMachine]
	// drainEndsIn is how long a drain had left as of the latest whole roster, as a time.Duration, or zero.
	drainEndsIn atomic.Int64
	checkIns    checkIns

	// applying is held from a roster's arrival until its tasks have it.
	applying sync.Mutex
	// fullRoster is the position of the latest roster of all jobs, and jobRosters holds those of single jobs read
	// since. They keep an older answer from replacing a newer one.
	fullRoster rosterPosition
	jobRosters map[proto.UID]rosterPosition

	mu         sync.Mutex
	tasks      map[proto.UID]*task
	dependents map[proto.UID][]proto.UID
	// endRound ends the present reading of the roster and its changes, if one is under way.
	endRound context.CancelFunc
}

func (p *project) api() (client.Project, error) {
	c, err := p.r.client()
	if err != nil {
		return client.Project{}, err
	}
	return c.Project(p.uid.String()), nil
}

func timeoutAsUnavailable(err error) error {
	if errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled) {
		return proto.Errorf(proto.CodeUnavailable, "the daemon did not answer in time")
	}
	return err
}

func (p *project) task(job proto.UID) *task {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.tasks[job]
}

func (p *project) allTasks() []*task {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Collect(maps.Values(p.tasks))
}

// follow reads the roster and then its changes, and starts over whenever that breaks off.
func (p *project) follow(ctx context.Context) {
	var lastErr string
	pauses := clock.OutagePauses(firstRetry, longestRetry)
	for ctx.Err() == nil {
		round := p.startRound(ctx)
		p.checkIn(ctx)
		after, err := p.readRoster(ctx, proto.UID{})
		if err == nil {
			if lastErr != "" {
				p.logger.Info("following the daemon again")
			}
			lastErr = ""
			pauses.Reset()
			p.r.outbox.Wake()
			err = p.streamEvents(round, after)
		}
		switch {
		case err == nil || ctx.Err() != nil:
			continue
		case proto.AsError(err).Code == proto.CodeNotFound, mustStartNothing(err):
			p.applyRoster(&proto.Roster{}, proto.UID{}, p.r.clock.Now())
		}
		if err.Error() != lastErr {
			lastErr = err.Error()
			p.logger.Warn("cannot follow the daemon, and will keep trying", "error", err)
		}
		p.r.disconnect()
		p.r.sleep(ctx, pauses.NextBackOff())
	}
}

// mustStartNothing reports whether a daemon has refused because it no longer has a say in the project.
func mustStartNothing(err error) bool {
	holding := proto.HoldingState(err)
	return holding == proto.StateReplaced || holding == proto.StateCloned || holding == proto.StateRemoved
}

func (p *project) startRound(ctx context.Context) context.Context {
	p.reread()
	p.mu.Lock()
	defer p.mu.Unlock()
	ctx, p.endRound = context.WithCancel(ctx)
	return ctx
}

// reread has the whole roster read again.
func (p *project) reread() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.endRound != nil {
		p.endRound()
	}
}

// streamEvents returns nil when the whole roster should be read again.
func (p *project) streamEvents(ctx context.Context, after int64) error {
	// No event tells of a drain that ends by itself.
	longest := min(cmp.Or(time.Duration(p.drainEndsIn.Load()), rereadEvery), rereadEvery)
	ctx, stop := clock.WithTimeout(ctx, p.r.clock, longest, nil)
	defer stop()
	api, err := p.api()
	if err != nil {
		return err
	}
	readThrough := map[proto.UID]int64{}
	for event, err := range api.Stream(ctx, after, followedEvents...) {
		affectsAllJobs := strings.HasPrefix(string(event.Type), "project.") || event.Type == proto.RecurrenceUpdated
		if ctx.Err() != nil || affectsAllJobs {
			return nil
		}
		if err == nil {
			err = p.handleEvent(&event, readThrough)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// handleEvent keeps in readThrough, for each job that it has read, the last event of the stream that the reading
// covered. If it read a job again for each of those, a runner would never catch up with edits that come faster than
// its daemon answers, and triggers and cancellations would wait behind them.
func (p *project) handleEvent(event *proto.Event, readThrough map[proto.UID]int64) error {
	if event.Type.Triggers() || event.Type == proto.RunCancelRequested || event.Type == proto.JobBackfillCancelled {
		return p.handleSignalEvent(event)
	}
	var document struct {
		UID proto.UID `json:"uid"`
	}
	if err := json.Unmarshal(event.Payload, &document); err != nil {
		return err
	}
	if event.Type.AboutMachine() {
		if m := p.machine.Load(); m == nil || m.UID == document.UID {
			p.reread()
		}
		return nil
	}
	jobs := []proto.UID{document.UID}
	if !strings.HasPrefix(string(event.Type), "cron.job.") {
		p.mu.Lock()
		jobs = slices.Clone(p.dependents[cmp.Or(event.IssueUID, document.UID)])
		p.mu.Unlock()
	}
	for _, job := range jobs {
		if event.ID <= readThrough[job] {
			continue
		}
		through, err := p.readJob(job)
		if err != nil {
			return err
		}
		readThrough[job] = through
	}
	return nil
}

func (p *project) handleSignalEvent(event *proto.Event) error {
	var signal proto.Signal
	if err := json.Unmarshal(event.Payload, &signal); err != nil {
		return err
	}
	if !signal.CancelledBackfill.IsZero() {
		return p.refreshJob(signal.JobUID)
	}
	p.handleSignal(signal)
	// Counting it spares the next roster a reading of all the job's triggers, which a chain has many of.
	if t := p.task(signal.JobUID); t != nil && t.currentJob() != nil {
		t.triggersRead.Add(1)
	}
	return nil
}

func (p *project) handleSignal(s proto.Signal) {
	m := cmp.Or(p.machine.Load(), new(proto.RosterMachine))
	missesTarget := s.Target != "" && (m.UID.IsZero() || !s.Target.Matches(m.Tags))
	if missesTarget || s.Backfill != nil && !s.Backfill.IsFor(m.UID) {
		return
	}
	if t := p.task(s.JobUID); t != nil {
		t.addTrigger(s)
	} else if !s.RunUID.IsZero() {
		p.r.cancel(s.RunUID)
	}
}

// goesOnDespite reports whether a job runs as it was last seen when the daemon cannot be asked. It does if it has its
// own ledger and the daemon is a hub that is away. One that is recovering or replaced has said that what was last
// seen may be out of date.
func (p *project) goesOnDespite(d *assignedJob, err error) bool {
	isAway := outbox.Unavailable(err) && proto.HoldingState(err) == "" && !p.daemonIsRecovering.Load()
	return !d.usesSharedLedger() && d.Role == proto.RoleHub && isAway
}

// refreshJob reads one job anew.
func (p *project) refreshJob(job proto.UID) error {
	_, err := p.readJob(job)
	return err
}

// readJob reads one job anew, and returns the last event that the reading covers.
func (p *project) readJob(job proto.UID) (int64, error) {
	ctx, cancel := context.WithTimeout(p.r.apiCtx, requestTimeout)
	defer cancel()
	return p.readRoster(ctx, job)
}

// readRoster reads the roster of one job or of all, and returns where the event stream goes on from it.
func (p *project) readRoster(ctx context.Context, only proto.UID) (int64, error) {
	ctx, cancel := context.WithTimeout(ctx, rosterTimeout)
	defer cancel()
	api, err := p.api()
	if err != nil {
		return 0, err
	}
	sent := p.r.clock.Now()
	roster, err := api.RosterFor(ctx, p.r.machine(), only, time.Time{})
	if recovering := proto.HoldingState(err) == proto.StateRecovering; recovering || err == nil {
		p.daemonIsRecovering.Store(recovering)
	}
	if err != nil {
		return 0, timeoutAsUnavailable(err)
	}
	if p.takeClocks(&roster, sent) {
		defer p.r.rereadRosters()
	}
	p.applyRoster(&roster, only, sent)
	handledElsewhere, counts, err := p.readOwnTriggers(ctx, api, roster.Duties)
	if err != nil {
		return 0, timeoutAsUnavailable(err)
	}
	signals := slices.Concat(roster.Signals, handledElsewhere)
	slices.SortFunc(signals, compareTriggers)
	for _, s := range signals {
		p.handleSignal(s)
	}
	for t, count := range counts {
		t.triggersRead.Store(count)
	}
	return roster.AfterID, nil
}

// readOwnTriggers returns the triggers of jobs placed on each that this runner has yet to handle. A
// trigger leaves the roster once any machine has handled it, so they are asked for whenever a job's
// count of them has changed. It returns those counts too.
func (p *project) readOwnTriggers(
	ctx context.Context, api client.Project, duties []proto.Duty,
) (signals []proto.Signal, counts map[*task]int64, err error) {
	counts = map[*task]int64{}
	for _, duty := range duties {
		t := p.task(duty.Job.UID)
		if duty.Triggers == 0 || t == nil || t.triggersRead.Load() == int64(duty.Triggers) {
			continue
		}
		d := t.currentJob()
		if d == nil {
			continue
		}
		own, err := api.RosterFor(ctx, p.r.machine(), d.Job.UID, d.heldSince())
		if err != nil {
			return nil, nil, err
		}
		for _, s := range own.Signals {
			if !t.handledLocally(d, s.Due()) {
				signals = append(signals, s)
			}
		}
		counts[t] = int64(duty.Triggers)
	}
	return signals, counts, nil
}
