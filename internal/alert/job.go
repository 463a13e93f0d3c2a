package alert

import (
	"cmp"
	"slices"
	"time"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/alert/health"
	"github.com/katacron/katacron/internal/dispatch"
	"github.com/katacron/katacron/internal/instant"
	"github.com/katacron/katacron/proto"
)

// A native job is late while the daemon works off its backlog. That is no trouble unless the work
// stands still for this long.
const deliveryStall = time.Minute

// jobReport is what the alerts need of a job's assessment. Unlike that, it outlasts its transaction.
type jobReport struct {
	uid             proto.UID
	name, recipient string
	hasMonitor      bool
	takesTurns      bool
	paused          bool
	// running says that a run is under way on some machine, and retired that one is no longer expected.
	running, retired bool

	// findings holds the problems of each machine that has any, starting with the one that gives its state.
	findings [][]problem
	// expected says where the job is next due, and from when that occurrence can be called missed.
	expected  []expectation
	gap       *gap
	recheckAt time.Time
}

type expectation struct {
	machine  proto.Machine
	missedAt time.Time
}

// problem is a health.Problem, with what the job's report adds to it.
type problem struct {
	health.Problem
	machineName string
	// onlyBeforeStart says that the job has missed nothing since the daemon began to watch.
	onlyBeforeStart bool
	// unproven keeps an alert open, and opens none.
	unproven bool
	// firstSeen is on the monotonic clock. It is set for a native job that is late.
	firstSeen time.Time
	spoke     spokeNews
}

// spokeNews is as much of a spoke's presence as a problem depends on.
type spokeNews struct {
	state      dispatch.PresenceState
	heardSince bool
}

// gap is the occurrences of a job that a restore has dropped.
type gap struct {
	proto.ListedSkip
	// mended says that the job has succeeded since.
	mended bool
}

// isWatched reports whether a job gets alerts. Any other may belong to an outside adapter that reports nothing.
func isWatched(job *proto.Job) bool {
	return !job.Deleted() && (job.Definition.Watched() || job.Definition.Native())
}

func recipientOf(job *proto.Job) string {
	if monitor := job.Definition.Monitor; monitor != nil {
		return cmp.Or(monitor.Notify, job.Author)
	}
	return job.Author
}

// assessWatched judges a job as its monitor does, which expects nothing of the time before it was set.
func assessWatched(
	v *fold.View, rule health.Rule, project proto.UID, job *proto.Job, from time.Time,
) *health.Assessment {
	p, _ := v.Project(project)
	return rule.AssessFrom(v, p, job, instant.Latest(dispatch.WatchedSince(v, project, job), from))
}

// reportOn returns nil for a job that is not watched, unless the hub keeps a lock of it. A lock whose runner
// falls silent stops any job for good, so that one problem is told of even then.
func (p *project) reportOn(v *fold.View, uid proto.UID) *jobReport {
	job, known := fold.Definition[proto.JobDefinition](v, p.uid, uid)
	if !known {
		return nil
	}
	if !isWatched(&job) {
		return p.reportOnLock(v, &job)
	}
	a := assessWatched(v, p.watcher.rule, p.uid, &job, time.Time{})
	report := newJobReport(&job)
	if a.HeldOnPurpose() {
		report.paused = true
		return report
	}
	sinceStart := a
	missedBeforeStart := func(f health.Finding) bool {
		return slices.ContainsFunc(f.Problems, func(x health.Problem) bool {
			return x.IsLate() && x.Missed.Before(p.started)
		})
	}
	if slices.ContainsFunc(a.Findings, missedBeforeStart) {
		sinceStart = assessWatched(v, p.watcher.rule, p.uid, &job, p.started)
	}
	for i := range a.Findings {
		if problems := p.problemsOf(v, a, &a.Findings[i], &sinceStart.Findings[i]); len(problems) > 0 {
			report.findings = append(report.findings, problems)
		}
		report.noteExpected(&job, &a.Findings[i])
		report.running = report.running || a.Findings[i].Status.IsRunning()
		report.retired = report.retired || a.Findings[i].Retired
	}
	if job.Definition.Native() {
		report.noteStall(p.reports[uid])
	}
	if span, ok := a.Gap(p.issues.restoreToldThrough()); ok {
		lastSuccess := a.Worst().Status.Last(proto.HistorySucceeded)
		report.gap = &gap{ListedSkip: span, mended: lastSuccess.At.After(span.Last)}
	}
	report.recheckAt = instant.Earliest(a.RecheckAt, sinceStart.RecheckAt)
	return report
}

func newJobReport(job *proto.Job) *jobReport {
	return &jobReport{
		uid:        job.UID,
		name:       job.Name,
		recipient:  recipientOf(job),
		hasMonitor: job.Definition.Monitor != nil,
		takesTurns: job.Definition.Placement() == proto.PlaceOne,
		paused:     !job.Definition.Enabled,
	}
}

func (p *project) reportOnLock(v *fold.View, job *proto.Job) *jobReport {
	_, locked := dispatch.KeptLockOf(v, job.UID)
	if job.Deleted() || !locked {
		return nil
	}
	a := assessWatched(v, p.watcher.rule, p.uid, job, time.Time{})
	report := newJobReport(job)
	if f := a.Worst(); len(f.Problems) > 0 && f.Problems[0].HoldsLock {
		report.findings = [][]problem{p.problemsOf(v, a, f, f)}
	}
	report.recheckAt = a.RecheckAt
	return report
}

func (p *project) problemsOf(v *fold.View, a *health.Assessment, f, sinceStart *health.Finding) (all []problem) {
	lateSinceStart := slices.ContainsFunc(sinceStart.Problems, func(x health.Problem) bool { return x.IsLate() })
	for _, found := range f.Problems {
		all = append(all, problem{
			Problem:         found,
			machineName:     a.NameOf(found.Machine),
			onlyBeforeStart: found.IsLate() && !lateSinceStart,
			spoke:           p.spokeNewsOf(v, &found),
		})
	}
	if machine, until := a.TookItsTurn(f); !until.IsZero() {
		short := health.Problem{State: proto.HealthBlocked, Machine: machine, Skipped: proto.DispatchCapReached}
		all = append(all, problem{Problem: short, machineName: a.NameOf(machine), unproven: true})
	}
	return all
}

func (r *jobReport) noteExpected(job *proto.Job, f *health.Finding) {
	blocked := len(f.Problems) > 0 && f.Problems[0].State == proto.HealthBlocked
	if f.Expected.IsZero() || blocked || job.Definition.Native() {
		return
	}
	slack := time.Second + time.Duration(job.Definition.Runner.JitterSeconds)*time.Second
	r.expected = append(r.expected, expectation{f.Machine(), f.Expected.Add(slack)})
}

// noteStall leaves a native job's lateness unproven until the same occurrence has waited for a while.
func (r *jobReport) noteStall(before *jobReport) {
	if len(r.findings) == 0 || !r.findings[0][0].IsLate() {
		return
	}
	late := &r.findings[0][0]
	late.firstSeen = time.Now()
	if before != nil && len(before.findings) > 0 && before.findings[0][0].Missed.Equal(late.Missed) {
		late.firstSeen = before.findings[0][0].firstSeen
	}
	late.unproven = time.Since(late.firstSeen) < deliveryStall
}

func (p *project) spokeNewsOf(v *fold.View, problem *health.Problem) spokeNews {
	if problem.AwaitedSince.IsZero() {
		return spokeNews{}
	}
	presence := p.watcher.rule.Presences.PresenceOf(v, p.uid, problem.Machine.Actor)
	return spokeNews{state: presence.State, heardSince: presence.LastSeen.After(problem.Since)}
}

// hasNewsOfSpokes reports whether a spoke that one of the job's problems waits for has come, gone or synced.
func (r *jobReport) hasNewsOfSpokes(v *fold.View, p *project) bool {
	return slices.ContainsFunc(r.findings, func(problems []problem) bool {
		return slices.ContainsFunc(problems, func(x problem) bool { return x.spoke != p.spokeNewsOf(v, &x.Problem) })
	})
}
