package health

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/katacron/katacron/internal/instant"
	"github.com/katacron/katacron/proto"
)

// This file puts an assessment into the form and the words that people and programs are given.

func severity(state proto.HealthState) int { return slices.Index(proto.HealthStates(), state) }

func (a *Assessment) stateOf(f *Finding) proto.HealthState {
	switch {
	case a.paused():
		return proto.HealthPaused
	case len(f.Problems) > 0:
		return f.Problems[0].State
	case a.native != nil && !a.lastDelivery().IsZero(), !f.Status.LastEnded().IsZero(), a.job.Definition.Swept():
		return proto.HealthOK
	default:
		return proto.HealthNew
	}
}

func (a *Assessment) lastDelivery() time.Time { return a.native.LastDelivery(a.view, a.project.UID) }

// compare puts first the finding that most needs attention and, of two alike, the one that ran last.
func compare(x, y *Finding) int {
	return cmp.Or(
		cmp.Compare(x.remoteness(), y.remoteness()),
		cmp.Compare(x.severity, y.severity),
		y.lastEndedAt.Compare(x.lastEndedAt),
		strings.Compare(x.Status.Machine.Actor, y.Status.Machine.Actor),
		strings.Compare(x.Status.Machine.Label, y.Status.Machine.Label),
	)
}

// remoteness is higher the less a finding says about the job.
func (f *Finding) remoteness() int {
	switch {
	case f.Retired:
		return 2
	case f.Excuse != "" && len(f.Problems) == 0:
		return 1
	default:
		return 0
	}
}

// Worst returns the finding that gives the job its state.
func (a *Assessment) Worst() *Finding {
	worst := &a.Findings[0]
	for i := range a.Findings {
		if compare(&a.Findings[i], worst) < 0 {
			worst = &a.Findings[i]
		}
	}
	return worst
}

// State returns the job's state, which is that of the machine on which it is doing worst.
func (a *Assessment) State() proto.HealthState { return a.stateOf(a.Worst()) }

// NextAfter returns the job's first occurrence after an instant that is expected to run, or zero.
func (a *Assessment) NextAfter(after time.Time) time.Time {
	if a.paused() || a.duty.Unready != "" {
		return time.Time{}
	}
	if a.native == nil {
		return a.expectedAfter(after)
	}
	if a.State() == proto.HealthBlocked {
		return time.Time{}
	}
	return a.expectedAfter(instant.Latest(after, a.native.Through()))
}

// Health returns the assessment as the API shows it, with at most the given number of machines.
func (a *Assessment) Health(maxMachines int) proto.Health {
	worst := a.Worst()
	health := proto.Health{
		Condition:    a.conditionOf(worst),
		NextAt:       a.NextAfter(a.view.Now()),
		MachineCount: len(a.machines),
		NoMachine:    a.shortage().detail != "",
	}
	if due := worst.Expected; a.job.Definition.Period() > 0 && due.After(a.view.Now()) {
		health.NextAt = instant.Earliest(health.NextAt, due)
	}
	lastEnded, troubled := worst.Status.LastEnded(), 0
	for i := range a.Findings {
		f := &a.Findings[i]
		// Of the machines that ran the same occurrence, the one that is doing worst speaks for the job.
		if ended := f.Status.LastEnded(); ended.At.After(lastEnded.At) {
			lastEnded = ended
			health.LastOutcome, health.LastRunUID = proto.FireOutcome(ended.Result), ended.UID
		}
		if !f.Retired {
			health.ConsecutiveFailures = max(health.ConsecutiveFailures, f.Status.Failures)
		}
		if len(f.Problems) > 0 && !f.withoutMachines {
			troubled++
		}
	}
	for i := range a.histories {
		health.LastSuccessAt = instant.Latest(health.LastSuccessAt, a.histories[i].Last(proto.HistorySucceeded).EndedAt)
	}
	health.Detail = a.jobDetail(worst, health, troubled)
	if maxMachines > 0 {
		health.Machines = a.machineHealths(maxMachines)
	}
	return health
}

func (a *Assessment) jobDetail(worst *Finding, health proto.Health, troubled int) string {
	detail := health.Detail
	switch {
	case len(worst.Problems) > 0 && worst.Status.Machine != proto.Machine{} && len(a.machines) > 1:
		detail += fmt.Sprintf(" It is in trouble on %d of %d machines.", troubled, len(a.machines))
	case len(worst.Problems) > 0, a.paused():
	case a.duty.Unready != "":
		detail = strings.TrimSuffix(detail, ".") + "; it waits, since " + a.duty.Unready + "."
	case !health.NextAt.IsZero() && health.State == proto.HealthNew:
		detail = strings.TrimSuffix(detail, ".") + "; it is next due at " + stamp(health.NextAt) + "."
	case !health.NextAt.IsZero():
		detail = strings.TrimSuffix(detail, ".") + "; the next is at " + stamp(health.NextAt) + "."
	}
	if why := a.shortage().detail; !strings.Contains(detail, why) {
		detail += " " + why
	}
	if a.onSpoke() && !a.paused() {
		detail += " This is what a spoke can tell; its hub knows more."
	}
	return detail
}

// findingsByMachine judges each machine by its own history, and starts with the one that most needs attention. Where
// machines take turns, none is expected to run.
func (a *Assessment) findingsByMachine() (findings []*Finding) {
	all := a.Findings
	if a.job.Definition.Placement() == proto.PlaceOne {
		all = a.findingsOfMachines(time.Time{})
	}
	for i := range all {
		if all[i].Status.Machine != (proto.Machine{}) {
			findings = append(findings, &all[i])
		}
	}
	slices.SortFunc(findings, compare)
	return findings
}

func (a *Assessment) machineHealths(most int) (healths []proto.MachineHealth) {
	findings := a.findingsByMachine()
	for _, f := range findings[:min(len(findings), most)] {
		machine := f.Status.Machine
		healths = append(healths, proto.MachineHealth{
			Name: a.NameOf(machine), Machine: machine, Condition: a.conditionOf(f), Retired: f.Retired,
		})
	}
	return healths
}

// MachineState is a job's state on one machine.
type MachineState struct {
	Machine proto.Machine
	Name    string
	State   proto.HealthState
	// Excuse is set while no run is expected of the machine.
	Excuse Excuse
}

// MachineStates returns the job's state on each machine that is not retired, without the cost of its sentences.
func (a *Assessment) MachineStates() (states []MachineState) {
	for _, f := range a.findingsByMachine() {
		if machine := f.Status.Machine; !f.Retired {
			states = append(states, MachineState{machine, a.NameOf(machine), a.stateOf(f), f.Excuse})
		}
	}
	return states
}

func (a *Assessment) conditionOf(f *Finding) proto.Condition {
	ended := f.Status.LastEnded()
	c := proto.Condition{
		State:               a.stateOf(f),
		Detail:              a.detailOf(f),
		LastOutcome:         proto.FireOutcome(ended.Result),
		LastRunUID:          ended.UID,
		LastSuccessAt:       f.Status.Last(proto.HistorySucceeded).EndedAt,
		ConsecutiveFailures: f.Status.Failures,
	}
	if a.native != nil {
		c.LastSuccessAt = a.lastDelivery()
		if !c.LastSuccessAt.IsZero() {
			c.LastOutcome = proto.FireSucceeded
		}
	}
	return c
}

var outcomeVerbs = map[proto.FireOutcome]string{
	proto.FireSucceeded: "succeeded",
	proto.FireFailed:    "failed",
	proto.FireTimedOut:  "timed out",
	proto.FireCancelled: "was cancelled",
	proto.FireUnknown:   "ended with an unknown outcome",
}

func (a *Assessment) detailOf(f *Finding) string {
	ended, now := f.Status.LastEnded(), a.view.Now()
	switch {
	case a.job.Deleted():
		return "It is deleted, and does not run until it is restored."
	case !a.project.ArchivedAt.IsZero():
		return "Its project is archived, so it does not run."
	case !a.job.Definition.PausedUntil.IsZero():
		return "It does not run until its pause ends, at " + stamp(a.job.Definition.PausedUntil) + "."
	case a.paused():
		return "It does not run until it is resumed."
	case f.Retired:
		return "Nothing is expected of " + a.NameOf(f.Status.Machine) + " until it reports again."
	case len(f.Problems) > 0:
		return f.Problems[0].Detail
	case f.Excuse != "":
		return fmt.Sprintf("No run is expected of %s, which is %s.", a.NameOf(f.Status.Machine), f.Excuse)
	case a.job.Definition.Swept():
		return "The daemon asks the issue's owner when the date is reached."
	case a.native != nil && a.lastDelivery().IsZero():
		return "Nothing has been delivered yet."
	case a.native != nil:
		return "Last delivery was " + ago(now, a.lastDelivery()) + "."
	case ended.IsZero() && !f.Status.LastRun().IsZero() && !f.withoutMachines:
		return "Its first run is under way" + a.on(f.Status.LastRun().Machine) + "."
	case ended.IsZero() && a.schedule == nil && !f.Status.LastSkip().IsZero():
		return "It has not run, and was skipped: " + a.describeSkip(f.Status.LastSkip())
	case ended.IsZero():
		return "It has not run yet."
	}
	verb := outcomeVerbs[proto.FireOutcome(ended.Result)]
	detail := "Last run " + verb + " " + ago(now, ended.EndedAt) + a.on(ended.Machine)
	if f.unsuccessful > 0 {
		threshold := a.failuresAllowed() + 1
		detail += fmt.Sprintf(" (%d of the %d failures in a row that make it failing)", f.unsuccessful, threshold)
	}
	return detail + "."
}

// on returns the words that say where something happened, or none for the job as a whole and for pings.
func (a *Assessment) on(machine proto.Machine) string {
	if machine == (proto.Machine{}) || machine == proto.PingMachine() {
		return ""
	}
	return " on " + a.NameOf(machine)
}

func stamp(t time.Time) string { return t.UTC().Format(time.RFC3339) }

func ago(now, then time.Time) string {
	passed := now.Sub(then)
	for _, unit := range []struct {
		length time.Duration
		name   string
	}{{24 * time.Hour, "days"}, {time.Hour, "hours"}, {time.Minute, "minutes"}, {time.Second, "seconds"}} {
		if passed >= 2*unit.length {
			return fmt.Sprintf("%d %s ago", passed/unit.length, unit.name)
		}
	}
	return "just now"
}

// firstLine returns the start of a text that a user or a job wrote, short enough for a sentence.
func firstLine(text string) string {
	line, _, _ := strings.Cut(strings.TrimSpace(text), "\n")
	return fmt.Sprintf("%.200s", strings.TrimSpace(line))
}
