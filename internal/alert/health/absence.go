package health

import (
	"slices"
	"time"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/dispatch"
	"github.com/katacron/katacron/internal/instant"
	"github.com/katacron/katacron/proto"
)

// This file says when the absence of a spoke or a runner needs attention, and in which words.

// MayBeAway reports whether a spoke may be offline: it is ephemeral, or has machines that are all draining.
// If it may not, resumedAt is when the last drain of one ended.
func MayBeAway(v *fold.View, project proto.UID, spoke *dispatch.Presence) (may bool, resumedAt time.Time) {
	if spoke.Ephemeral > 0 {
		return true, resumedAt
	}
	machines := []*fold.MachineRecord{EnrolledMachine(v.Machines(project), spoke.Actor)}
	if machines[0] == nil {
		machines = slices.Collect(v.MachinesOf(project, spoke.Actor))
	}
	may = len(machines) > 0
	for _, m := range machines {
		if !m.Settings.IsDraining(v.Now()) {
			may, resumedAt = false, instant.Latest(resumedAt, m.Settings.ResumesAt)
		}
	}
	return may, resumedAt
}

// LacksRunner reports whether a machine has no runner although it should: that died, or the machine joined with
// a machine code. Any other runner may be stopped.
func LacksRunner(m *fold.MachineRecord) bool {
	return m.Report.State == proto.RunnerLost || m.Settings.Enrolled && m.Report.State != proto.RunnerUp
}

// EnrolledMachine returns the record of the machine that a spoke is, if that joined with a machine code, or nil.
func EnrolledMachine(fleet *fold.Machines, actor string) *fold.MachineRecord {
	if m := fleet.Find(proto.Machine{Actor: actor, Label: actor}); m != nil && m.Settings.Enrolled {
		return m
	}
	return nil
}

// CallSpoke returns "spoke NAME" or, for one that joined with a machine code, "machine NAME".
func CallSpoke(fleet *fold.Machines, spoke *dispatch.Presence) string {
	if m := EnrolledMachine(fleet, spoke.Actor); m != nil {
		return "machine " + m.Name
	}
	return "spoke " + spoke.Name
}

// DescribeRunner says what became of the runner of a machine that has none.
func DescribeRunner(m *fold.MachineRecord) string {
	since := stamp(dispatch.RunnerGoneSince(m))
	switch m.Report.State {
	case proto.RunnerStopped:
		return "The runner of the machine " + m.Name + " was stopped at " + since + "."
	case proto.RunnerLost:
		return "The runner of the machine " + m.Name + " has been silent since " + since + "."
	default:
		return "The machine " + m.Name + " has joined, and has never started a runner."
	}
}
