// Package health holds the one rule that says how a job is doing. It reads the job's definition and
// the status that the fold keeps, and writes nothing. Alerts, the API, the console and the metrics
// all ask it, and have no rule of their own.
package health

import (
	"cmp"
	"slices"
	"time"

	"github.com/katacron/katacron/cron"
	"github.com/katacron/katacron/cron/schedule"
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/dispatch"
	"github.com/katacron/katacron/internal/instant"
	"github.com/katacron/katacron/internal/tracker"
	"github.com/katacron/katacron/proto"
)

// A spoke's connection, and an issue that holds a job back, change with no event of the job. What
// rests on them is looked at again this often.
const recheckEvery = 15 * time.Second

// Rule is the rule, with what it needs to know of the daemon.
type Rule struct {
	// Timezone is the daemon's default, in which an issue's dates are read.
	Timezone string
	dispatch.Fleet
}

// Problem is one thing that is wrong.
type Problem struct {
	State  proto.HealthState
	Detail string
	// WhenConnected is set if State is offline: it is the state that would hold if the spoke were there.
	WhenConnected proto.HealthState
	// Since is when it showed. WellAt is the last time at which it is known to have been absent,
	// which tells a relapse from a problem that has gone on.
	Since, WellAt time.Time
	// SureAt is set if news that would clear the job may be on its way until then.
	SureAt time.Time
	// Machine is where it happened or, for a job that takes turns, where it last ran. It may be empty.
	Machine proto.Machine
	// Run is the run that Detail speaks of, and Skipped the reason of the skip that accounts for the problem.
	Run     proto.UID
	Skipped proto.FireSkipReason
	// CutShort says that Run was ended by what became of its runner, and not by a fault of the job.
	CutShort bool
	// HoldsLock says that Run keeps the job from running, and that its runner has fallen silent.
	HoldsLock bool
	// MayGoOn says that nothing is known of Run but that its runner is silent.
	MayGoOn bool
	// NeedsRepair says that a native job is held until its progress is repaired.
	NeedsRepair bool
	// Missed is the occurrence that a late job has not run. NoMore says that no later one will make up for it,
	// or for the one that a blocked job has skipped.
	Missed time.Time
	NoMore bool
	// AwaitedSince is set if a report from Machine could clear the job, and so may be waiting on its spoke. It is
	// when the job was last heard of.
	AwaitedSince time.Time
}

// IsLate reports whether an occurrence is overdue, whether its spoke is connected or not.
func (p *Problem) IsLate() bool {
	return p.State == proto.HealthLate || p.WhenConnected == proto.HealthLate
}

// Finding is how a job is doing on one machine or, for a job placed on one, on all together.
type Finding struct {
	Status fold.Status
	// Problems starts with the one that gives the state.
	Problems []Problem
	Retired  bool
	// Expected is the first occurrence that has no run yet, whether it is overdue or not.
	Expected time.Time

	// unsuccessful counts the runs that have failed, died or been cut short since the last success.
	unsuccessful int64
}

// Assessment is how a job is doing at one instant.
type Assessment struct {
	// Findings holds one for each machine where each must run the job, and otherwise one for the whole job.
	Findings []Finding
	// RecheckAt is when the assessment could change with no new event, or zero if it cannot.
	RecheckAt time.Time

	rule     Rule
	view     *fold.View
	project  proto.Project
	job      *proto.Job
	duty     proto.Duty
	schedule *schedule.Schedule
	native   *cron.JobState
	// statuses holds all of the job's statuses, and machines only those of machines that have run or skipped it.
	statuses, machines []fold.Status
	// sharedNames counts the machines that go by each name.
	sharedNames map[string]int
}

// Assess applies the rule to a job. The result is of use only while the view lasts.
func (r Rule) Assess(v *fold.View, project proto.Project, job *proto.Job) *Assessment {
	return r.AssessFrom(v, project, job, time.Time{})
}

// AssessFrom is Assess for a reader that expects nothing of the occurrences up to a given time.
func (r Rule) AssessFrom(v *fold.View, project proto.Project, job *proto.Job, from time.Time) *Assessment {
	a := &Assessment{rule: r, view: v, project: project, job: job}
	state := cron.StateOf(v, project.UID, *job)
	a.schedule = state.Schedule
	if job.Definition.Native() {
		a.native = state
		a.Findings = []Finding{a.findNative()}
		return a
	}
	a.duty = dispatch.DutyOf(tracker.Reader{View: v, Project: project, Timezone: r.Timezone}, *job)
	policy := job.Definition.Issue
	if !job.Definition.Trigger.IssueUID.IsZero() || policy != nil && !policy.UID.IsZero() {
		a.recheckAt(v.Now().Add(recheckEvery))
	}
	a.statuses = v.Statuses(project.UID, job.UID)
	a.machines = slices.DeleteFunc(slices.Clone(a.statuses), func(s fold.Status) bool {
		return s.Machine == proto.Machine{} || s.Machine.Actor == proto.SystemActor
	})
	// Until some machine reports, the job is judged as a whole: one that never runs must not pass for healthy.
	if job.Definition.Placement() == proto.PlaceOne || len(a.machines) == 0 {
		a.Findings = []Finding{a.find(v.CombineStatuses(project.UID, job.UID, a.statuses), a.machines, from)}
		return a
	}
	for i, status := range a.machines {
		a.Findings = append(a.Findings, a.find(status, a.machines[i:i+1], from))
	}
	return a
}

func (a *Assessment) recheckAt(at time.Time) { a.RecheckAt = instant.Earliest(a.RecheckAt, at) }

// passed reports whether a deadline has, and otherwise has the job looked at again then.
func (a *Assessment) passed(deadline time.Time) bool {
	if a.view.Now().Before(deadline) {
		a.recheckAt(deadline)
		return false
	}
	return true
}

func (a *Assessment) paused() bool {
	return !a.job.Definition.Enabled || a.job.Deleted() || !a.project.ArchivedAt.IsZero()
}

func (a *Assessment) presence(actor string) dispatch.Presence {
	return a.rule.Presences.PresenceOf(a.view, a.project.UID, actor)
}

// find looks for the problems in a status, which is made of the given machines' histories.
func (a *Assessment) find(status fold.Status, machines []fold.Status, from time.Time) Finding {
	f := Finding{Status: status, Retired: a.retired(&status)}
	if f.Retired || a.paused() || a.job.Definition.Swept() {
		return f
	}
	// The lock explains whatever else is wrong, and nothing can change that until it is freed.
	if silent := a.silentHolder(&f); silent != nil {
		f.Problems = []Problem{*silent}
		return f
	}
	if zone := cmp.Or(a.job.Definition.MissingZone(), a.duty.MissingZone); zone != "" {
		f.Problems = append(f.Problems, a.lacksZone(&f, zone))
	}
	late, blocked := a.late(&f, from), a.blocked(&f)
	// A job stays blocked for as long as its machine goes on saying so. Once that falls silent too, it is late.
	ordered := []*Problem{blocked, late}
	if late != nil && blocked != nil && a.overdueAfter(status.Last(proto.HistoryBlocked).At) {
		ordered = []*Problem{late, blocked}
	}
	// Stuck comes last, so that a run whose end was never reported hides nothing newer.
	for _, problem := range append(ordered, a.failing(&f, machines), a.stuck(&f, machines)) {
		if problem != nil {
			f.Problems = append(f.Problems, *problem)
		}
	}
	return f
}

// retired reports whether a machine's spoke was revoked, or the machine has not been heard from since it was retired.
func (a *Assessment) retired(status *fold.Status) bool {
	machine := status.Machine
	if machine == (proto.Machine{}) {
		return false
	}
	if a.presence(machine.Actor).State == dispatch.Revoked {
		return true
	}
	run, skip := status.LastRun(), status.LastSkip()
	heard := instant.Latest(run.StartedAt, run.EndedAt, skip.EndedAt)
	// A report without a label may be from any of its actor's machines, so it stands only until one of those runs.
	if machine.Label == "" && slices.ContainsFunc(a.machines, func(other fold.Status) bool {
		return other.Machine.Actor == machine.Actor && other.LastRun().After(run.HistoryEntry)
	}) {
		return true
	}
	return slices.ContainsFunc(NamesOf(machine), func(name string) bool {
		signal, ok := a.view.Signal(a.project.UID, (&proto.Signal{JobUID: a.job.UID, Retiree: name}).Identify())
		return ok && !signal.CreatedAt.Before(heard)
	})
}

// NamesOf returns the names by which a machine can be retired.
func NamesOf(machine proto.Machine) []string {
	if machine.Label == "" {
		return []string{machine.Actor}
	}
	return []string{machine.Actor, machine.Label, qualifiedName(machine)}
}

func qualifiedName(machine proto.Machine) string { return machine.Actor + "/" + machine.Label }

// NameOf returns the shortest name that tells a machine from the job's others.
func (a *Assessment) NameOf(machine proto.Machine) string {
	if a.sharedNames == nil {
		a.sharedNames = map[string]int{}
		for _, status := range a.machines {
			a.sharedNames[status.Machine.Name()]++
		}
	}
	if machine.Label != "" && a.sharedNames[machine.Label] > 1 {
		return qualifiedName(machine)
	}
	return machine.Name()
}
