package health

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/dispatch"
	"github.com/katacron/katacron/proto"
)

// This file is about a job that no machine can run. It is judged as a whole, so that it does not stop unnoticed.

// shortage says why no machine can run a job. It is zero if one can, or if the daemon cannot tell.
type shortage struct {
	detail string
	// machine is one whose return would end it, and that is not free to go.
	machine proto.Machine
}

var stateWords = []struct {
	state     proto.MachineState
	one, many string
}{
	{proto.MachineOffline, "is offline", "are offline"},
	{proto.MachineNoRunner, "has no runner", "have no runner"},
	{proto.MachineDraining, "is draining", "are draining"},
}

func (a *Assessment) findShortage() (s shortage) {
	if a.paused() || a.onSpoke() || dispatch.CheckRunnable(&a.job.Definition) != nil || a.hasUnlistedRunner() {
		return s
	}
	var last, drained *fold.MachineRecord
	counts, total := map[proto.MachineState]int{}, 0
	for _, m := range a.aim.Matching() {
		if !a.aim.IsTakenBy(m) {
			continue
		}
		status := a.statusOf(m)
		switch {
		case status.State == proto.MachineOnline:
			return shortage{}
		case m.Settings.IsDraining(a.view.Now()):
			status.State, drained = proto.MachineDraining, cmp.Or(drained, m)
		case status.Spoke.Ephemeral == 0:
			s.machine = cmp.Or(s.machine, m.Machine)
		}
		counts[status.State]++
		last, total = m, total+1
	}
	if total == 0 {
		return shortage{detail: a.describeEmptyAim()}
	}
	if drained != nil {
		s.machine = cmp.Or(s.machine, drained.Machine)
	}
	s.detail = a.describeStates(counts, total, last.Name)
	return s
}

func (a *Assessment) describeEmptyAim() string {
	target := a.job.Definition.Runner.Target
	switch {
	case target != "" && len(a.aim.Matching()) == 0:
		return fmt.Sprintf("No machine matches its target %s; `kata machine list` shows their tags.", target)
	case target != "":
		return fmt.Sprintf("No machine that matches its target %s has a runner that takes it; see `kata machine list`.",
			target)
	case len(a.fleet.All()) > 0 || a.recordOf(a.lastRun().Machine) != nil:
		return "No machine has a runner that takes it; see `kata machine list`."
	default:
		return "" // runners of the last release have no records
	}
}

func (a *Assessment) describeStates(counts map[proto.MachineState]int, total int, onlyName string) string {
	var parts []string
	for _, words := range stateWords {
		switch n := counts[words.state]; {
		case n == 0:
		case total == 1:
			parts = append(parts, words.one)
		case n == 1:
			parts = append(parts, "1 "+words.one)
		default:
			parts = append(parts, fmt.Sprint(n, " ", words.many))
		}
	}
	var forTarget string
	if target := a.job.Definition.Runner.Target; target != "" {
		forTarget = " for the target " + string(target)
	}
	subject := fmt.Sprintf("of its %d machines%s", total, forTarget)
	if total == 1 {
		subject = fmt.Sprintf("its only machine%s, %s", forTarget, onlyName)
	}
	return fmt.Sprintf("No machine can run it: %s, %s; see `kata machine list`.", subject, strings.Join(parts, " and "))
}

// lastRun returns the latest run on any machine, also on one that has left the job.
func (a *Assessment) lastRun() (last fold.Entry) {
	for i := range a.histories {
		if run := a.histories[i].LastRun(); run.After(last.HistoryEntry) {
			last = run
		}
	}
	return last
}

// hasUnlistedRunner reports whether the job is run by something of which no record tells, and that may be there.
func (a *Assessment) hasUnlistedRunner() bool {
	if a.runsOnEach() {
		return slices.ContainsFunc(a.machines, func(s fold.Status) bool {
			return !a.isAimedAt(s.Machine) && !a.retired(&s)
		})
	}
	machine := a.lastRun().Machine
	return a.job.Definition.Runner.Target == "" && machine != proto.Machine{} && !a.hasOwnRecord(machine)
}

// needsAMachine reports whether a job placed on each is owed a run although none is expected of any machine. It is
// not where its machines were retired, or were free to go.
func (a *Assessment) needsAMachine() bool {
	if slices.ContainsFunc(a.Findings, func(f Finding) bool { return f.Excuse == Draining }) {
		return true
	}
	if slices.ContainsFunc(a.machines, func(s fold.Status) bool { return a.isAimedAt(s.Machine) }) {
		return false
	}
	last := a.lastRun()
	if slices.ContainsFunc(a.machines, func(s fold.Status) bool { return s.Machine == last.Machine }) {
		return false
	}
	return !a.wasRunByEphemeral(last) && !a.isForEphemeralMachines()
}

// wasRunByEphemeral reports whether the job, as it is aimed now, was last run by an ephemeral machine that has gone.
func (a *Assessment) wasRunByEphemeral(last fold.Entry) bool {
	m := a.recordOf(last.Machine)
	if m == nil || !m.Settings.Removed {
		return false
	}
	for _, change := range a.aimChanges() {
		if change.At.After(last.StartedAt) && change.Target != a.job.Definition.Runner.Target {
			return false
		}
	}
	var ephemeral bool
	for e := range a.view.EnrollmentsOf(a.project.UID, m.Actor) {
		ephemeral = e.EphemeralSeconds > 0
	}
	return ephemeral
}

// isForEphemeralMachines reports whether the job would be for an ephemeral machine that has gone.
func (a *Assessment) isForEphemeralMachines() bool {
	const maxRead = 1000
	read, matches := 0, a.job.Definition.Runner.Target.Matcher()
	for e := range a.view.NewestEnrollments() {
		read++
		if read > maxRead {
			break
		}
		if e.ProjectUID != a.project.UID || e.EphemeralSeconds == 0 || !e.Joined() || !e.Revoked() {
			continue
		}
		m := a.recordOf(proto.Machine{Actor: e.Actor, Label: e.Actor})
		if m == nil || !m.Settings.Removed || !a.aim.IsTakenBy(m) {
			continue
		}
		// Its record has lost the tags that its code gave it.
		tags := maps.Clone(m.Tags)
		if code, _ := a.view.Enrollment(e.CodeUID); code.IsMachineCode() {
			maps.Copy(tags, code.Code.Tags)
		}
		if matches(tags) {
			return true
		}
	}
	return false
}

// machineOwing returns the machine on which an overdue run is looked for, if there is one.
func (a *Assessment) machineOwing(f *Finding) proto.Machine {
	if f.Status.Machine != (proto.Machine{}) {
		return f.Status.Machine
	}
	if len(a.fleet.All()) > 0 {
		a.recheckAt(a.view.Now().Add(recheckEvery))
	}
	last := f.Machine()
	m := a.recordOf(last)
	if m == nil && a.hasUnlistedRunner() {
		return last
	}
	if m != nil && !f.withoutMachines && a.aim.Includes(m) && !m.Settings.IsDraining(a.view.Now()) {
		// One that is down is not the cause while another is there.
		status := a.statusOf(m)
		if status.Spoke.Ephemeral == 0 && (status.State == proto.MachineOnline || a.shortage().detail != "") {
			return last
		}
	}
	return a.shortage().machine
}
