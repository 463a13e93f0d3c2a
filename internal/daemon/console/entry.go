package console

import (
	"strings"
	"time"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/alert/health"
	"github.com/katacron/katacron/internal/dispatch"
	"github.com/katacron/katacron/proto"
)

// entry is what the summary holds about one job. Pages share it, so it is never changed once it is kept.
type entry struct {
	UID, version proto.UID
	Name         string
	jobHealth

	// searchText and cron are in lower case.
	searchText, cron string
	// wantsRunner says that it is not paused, and that any runner would do for it.
	wantsRunner        bool
	native, takesTurns bool
	// cost is that of checking it, and round the summary's when it was read.
	cost      int
	round     int64
	checkedAt time.Time
	isGone    bool
}

// jobHealth is the result of checking a job. It is zero until then.
type jobHealth struct {
	State proto.HealthState
	// Trouble is the detail of a state that needs attention, and Since is when the problem began.
	Trouble string
	Since   time.Time
	// Run is the one that Trouble tells of, if any.
	Run proto.UID
	// recheckAt is when State could change through the passing of time alone, or zero if it cannot.
	recheckAt         time.Time
	dependsOnMachines bool
	// details is set if the job costs more than its own page can afford.
	details *healthDetails
}

// healthDetails is what a job's own page shows of its health.
type healthDetails struct {
	proto.Health
	// onEach takes the place of Health.Machines for a job that each machine runs.
	onEach []health.MachineState
}

func detailsOf(job *proto.Job, assessed *health.Assessment) *healthDetails {
	if job.Definition.Placement() == proto.PlaceEach {
		return &healthDetails{assessed.Health(0), assessed.MachineStates()}
	}
	return &healthDetails{Health: assessed.Health(maxMachines)}
}

// costOf returns what it costs to check a job.
func costOf(v *fold.View, project proto.UID, job *proto.Job) int {
	machines := v.CountStatuses(project, job.UID)
	if job.Definition.Placement() == proto.PlaceEach {
		machines = max(machines, len(v.Machines(project).Matching(job.Definition.Runner.Target)))
	}
	return 1 + machines
}

func newEntry(v *fold.View, project proto.UID, job *proto.Job) *entry {
	d := &job.Definition
	return &entry{
		UID:         job.UID,
		version:     job.DefinitionEventUID,
		Name:        job.Name,
		searchText:  searchTextOf(job),
		cron:        strings.ToLower(strings.Join(strings.Fields(d.Trigger.Cron), " ")),
		wantsRunner: wantsAnyRunner(job),
		native:      d.Native(),
		takesTurns:  d.Placement() == proto.PlaceOne,
		cost:        costOf(v, project, job),
		checkedAt:   v.Now(),
	}
}

func (e *entry) setHealth(job *proto.Job, assessed *health.Assessment) {
	e.State = assessed.State()
	if e.cost > showingBudget {
		e.details = detailsOf(job, assessed)
	}
	if e.State.Troubled() {
		e.Trouble = assessed.Health(0).Detail
		worst := assessed.Worst().Problems[0]
		e.Since, e.Run = worst.Since, worst.Run
	}
	e.recheckAt = assessed.RecheckAt
	// A job whose machines take turns depends on them only for the words of a trouble.
	e.dependsOnMachines = !e.native && (!e.takesTurns || e.State.Troubled())
}

// hasOtherRunThan reports whether the job's trouble is with another run than its alert names, whose text is
// rewritten only now and then. It is false for a nil entry.
func (e *entry) hasOtherRunThan(a *proto.Alert) bool {
	return e != nil && !e.Run.IsZero() && !a.RunUID.IsZero() && e.Run != a.RunUID
}

// wantsAnyRunner reports whether starting a runner, with no tags, is what it takes for a job to run.
func wantsAnyRunner(job *proto.Job) bool {
	d := &job.Definition
	return d.Enabled && !job.Deleted() && d.Runner.Target == "" && dispatch.CheckRunnable(d) == nil
}

// needsOnlyARunner reports whether nothing but the lack of a runner keeps the job from starting.
func (e *entry) needsOnlyARunner() bool { return e.wantsRunner && e.State != proto.HealthBlocked }
