package health

import (
	"slices"
	"time"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/dispatch"
	"github.com/katacron/katacron/internal/instant"
	"github.com/katacron/katacron/proto"
)

// This file decides which machines a job is judged on, and from when a run is expected of each.

// Excuse says why no run is expected of a machine for the time being. It completes "The machine is".
type Excuse string

// The excuses.
const (
	Draining      Excuse = "draining"
	EphemeralAway Excuse = "ephemeral, and away"
)

// recordOf returns a machine's record, even if it was removed, or nil. An enrolled machine's is also that of its
// other labels.
func (a *Assessment) recordOf(machine proto.Machine) *fold.MachineRecord {
	if m := a.fleet.Find(machine); m != nil || machine == (proto.Machine{}) {
		return m
	}
	m, read := a.otherRecords[machine]
	if !read {
		m, _ = a.view.Machine(a.project.UID, machine)
		a.otherRecords[machine] = m
	}
	return m
}

func (a *Assessment) hasOwnRecord(machine proto.Machine) bool {
	m := a.recordOf(machine)
	return m != nil && m.Machine == machine
}

func (a *Assessment) statusOf(m *fold.MachineRecord) dispatch.MachineStatus {
	return a.rule.StatusOf(a.view, a.project.UID, m)
}

// runsOnEach reports whether runs are expected of machines by their records.
func (a *Assessment) runsOnEach() bool {
	return a.job.Definition.Placement() == proto.PlaceEach && dispatch.CheckRunnable(&a.job.Definition) == nil
}

// isAimedAt reports whether a machine must run the job, whether it ever has or not.
func (a *Assessment) isAimedAt(machine proto.Machine) bool {
	m := a.fleet.Find(machine)
	return m != nil && a.runsOnEach() && a.aim.Includes(m)
}

// hasLeft reports whether a machine that has a history of the job no longer has anything to do with it.
func (a *Assessment) hasLeft(status *fold.Status) bool {
	m, target := a.recordOf(status.Machine), a.job.Definition.Runner.Target
	switch {
	case m == nil:
		return a.runsOnEach() && target != "" && a.hearsFrom(status.Machine)
	case a.job.Definition.Placement() == proto.PlaceExternal:
		return m.Settings.Removed && a.view.IsRevokedActor(a.project.UID, m.Actor)
	case m.Settings.Removed || !a.runsOnEach():
		return m.Settings.Removed
	case m.Machine != status.Machine || target != "" && !target.Matches(m.Tags):
		return !target.Matches(m.Tags)
	default:
		// If it has run the job although its runner does not take that, something else there does, such as a wrapper.
		untakenSince := instant.Latest(m.Report.ChangedAt, a.job.UpdatedAt)
		return !a.aim.IsTakenBy(m) && !status.LastRun().StartedAt.After(untakenSince)
	}
}

// setStatuses takes in the job's statuses. Those of the given records' machines that have none get an empty one, if
// the job is aimed at them.
func (a *Assessment) setStatuses(statuses []fold.Status, records []*fold.MachineRecord) {
	a.statuses, a.histories, a.machines = statuses, nil, nil
	listed := make(map[proto.Machine]bool, len(statuses))
	for _, status := range statuses {
		if status.Machine == (proto.Machine{}) || status.Machine.Actor == proto.SystemActor {
			continue
		}
		a.histories = append(a.histories, status)
		if !a.hasLeft(&status) && !a.isOfPredecessor(&status) {
			a.machines, listed[status.Machine] = append(a.machines, status), true
		}
	}
	if !a.runsOnEach() {
		return
	}
	for _, m := range records {
		if !listed[m.Machine] && a.isAimedAt(m.Machine) {
			a.machines = append(a.machines, fold.Status{Machine: m.Machine})
		}
	}
}

func lastHeard(status *fold.Status) time.Time {
	run := status.LastRun()
	return instant.Latest(run.StartedAt, status.LastEnded().StartedAt, status.LastSkip().EndedAt)
}

// isOfPredecessor reports whether all of a history is that of a machine whose name another has joined under since.
func (a *Assessment) isOfPredecessor(status *fold.Status) bool {
	m := a.recordOf(status.Machine)
	if m == nil || !m.Settings.Enrolled {
		return false
	}
	heard := lastHeard(status)
	if !heard.Before(m.Settings.JoinedAt) {
		return false
	}
	for e := range a.view.RevokedEnrollmentsOf(a.project.UID, m.Actor) {
		if e.Joined() && e.RevokedAt.After(heard) {
			return true
		}
	}
	return false
}

// excuseOf says why a machine need not run the job now and, if it must, since when it has had to.
func (a *Assessment) excuseOf(machine proto.Machine) (excuse Excuse, since time.Time) {
	m := a.recordOf(machine)
	if m == nil || m.Settings.Removed {
		return "", since
	}
	if m.Settings.IsDraining(a.view.Now()) {
		a.recheckAt(m.Settings.ResumesAt)
		return Draining, since
	}
	since = m.Settings.ResumesAt
	if a.isAimedAt(machine) {
		since = instant.Latest(since, a.aim.AimedAt(a.view, m, a.aimChanges()), m.Report.ChangedAt)
	}
	since = a.view.NotAhead(since)
	if !m.Settings.Enrolled {
		return "", since
	}
	switch status := a.statusOf(m); {
	case status.Spoke.Ephemeral == 0:
		return "", since
	case status.State == proto.MachineOffline || m.Report.State == proto.RunnerStopped:
		a.recheckAt(a.view.Now().Add(recheckEvery))
		return EphemeralAway, since
	default:
		return "", instant.Latest(since, status.Spoke.ConnectedAt)
	}
}

// withoutAbsence drops the problems that come of an excused machine's being away. Its other failures still count.
func (a *Assessment) withoutAbsence(f *Finding) []Problem {
	if a.statusOf(a.recordOf(f.Status.Machine)).State == proto.MachineDraining {
		return f.Problems
	}
	return slices.DeleteFunc(f.Problems, func(p Problem) bool {
		isDropped := p.CutShort || !p.AwaitedSince.IsZero()
		if isDropped {
			a.recheckAt(a.view.Now().Add(recheckEvery))
		}
		return isDropped
	})
}

// mayBeAway reports whether nobody need be told that a machine's spoke is offline.
func (a *Assessment) mayBeAway(machine proto.Machine, spoke *dispatch.Presence) bool {
	m := a.recordOf(machine)
	return spoke.Ephemeral > 0 || m != nil && m.Settings.IsDraining(a.view.Now())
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
	if machine.Label == "" && slices.ContainsFunc(a.histories, func(other fold.Status) bool {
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
	return slices.Compact([]string{machine.Actor, machine.Label, machine.QualifiedName()})
}

// NameOf returns the name in a machine's record or, without one, the shortest that tells it from the job's others.
func (a *Assessment) NameOf(machine proto.Machine) string {
	if a.hasOwnRecord(machine) {
		return a.recordOf(machine).Name
	}
	if machine.Label != "" && a.sharedNames()[machine.Label] {
		return machine.QualifiedName()
	}
	return machine.Name()
}

func (a *Assessment) findSharedNames() map[string]bool {
	seen, shared := map[string]bool{}, map[string]bool{}
	for i := range a.machines {
		name := a.machines[i].Machine.Name()
		if seen[name] {
			shared[name] = true
		}
		seen[name] = true
	}
	return shared
}
