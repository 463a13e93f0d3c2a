package health

import (
	"maps"
	"slices"
	"time"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/proto"
)

// Follower assesses one job again and again, and reads only the machines that have changed or that bear on the
// result. Its zero value knows nothing, and must take its place when anything changes that is not of one machine.
type Follower struct {
	// unrecorded holds, by actor and label, the machines that have a history and no record. It is true of those that
	// were retired. It is nil before the first assessment.
	unrecorded  map[string]map[string]bool
	sharedNames map[string]bool
	triggers    []proto.Signal

	// expected is some machine of which a run is expected, in a job whose machines are judged one by one.
	expected proto.Machine

	// Where machines take turns, one that has done nothing since the job's last success has no bearing on its health.
	// active holds the others.
	lastSuccess proto.HistoryEntry
	active      []proto.Machine
}

// Assess is AssessFrom, given the machines that have changed since the last call. One without a label stands for
// all of its actor's. The result may be partial, and only its findings are of use.
func (w *Follower) Assess(
	r Rule, v *fold.View, project proto.Project, job *proto.Job, from time.Time, changed []proto.Machine,
) *Assessment {
	if w.unrecorded != nil {
		if a := r.Outline(v, project, job); a.native == nil && w.assessSome(a, from, changed) {
			return a
		}
	}
	a := r.AssessFrom(v, project, job, from)
	*w = Follower{unrecorded: map[string]map[string]bool{}, sharedNames: a.sharedNames()}
	if a.runsOnEach() {
		w.triggers = a.latestTriggers()
	}
	for i := range a.histories {
		machine := a.histories[i].Machine
		if a.hasOwnRecord(machine) {
			continue
		}
		if w.unrecorded[machine.Actor] == nil {
			w.unrecorded[machine.Actor] = map[string]bool{}
		}
		w.unrecorded[machine.Actor][machine.Label] = false
	}
	w.remember(a)
	return a
}

// assessSome reports false if the changed machines are not enough to go by.
func (w *Follower) assessSome(a *Assessment, from time.Time, changed []proto.Machine) bool {
	takesTurns := a.job.Definition.Placement() == proto.PlaceOne
	if !takesTurns && w.expected == (proto.Machine{}) {
		return false
	}
	machines := w.withRelated(a, slices.Concat(changed, w.active))
	var statuses []fold.Status
	var records []*fold.MachineRecord
	for _, machine := range machines {
		if m := a.fleet.Find(machine); m != nil {
			records = append(records, m)
		}
		status := a.view.Status(a.project.UID, a.job.UID, machine)
		if status.LastRun().IsZero() && status.LastSkip().IsZero() {
			continue
		}
		_, known := w.unrecorded[machine.Actor][machine.Label]
		if !known && machine != (proto.Machine{}) && machine.Actor != proto.SystemActor && !a.hasOwnRecord(machine) {
			return false // it may change the names of others
		}
		statuses = append(statuses, status)
	}
	a.sharedNames = func() map[string]bool { return w.sharedNames }
	a.latestTriggers = func() []proto.Signal { return w.triggers }
	a.setStatuses(statuses, records)

	if takesTurns {
		a.findTogether(from)
		if w.lastSuccess.After(a.Findings[0].Status.Last(proto.HistorySucceeded).HistoryEntry) {
			return false // that run's status was corrected
		}
	} else {
		a.findOnEach(from)
		a.Partial, a.Covered = true, machines
		if slices.Contains(machines, w.expected) && !slices.ContainsFunc(a.Findings, Finding.isExpected) {
			return false
		}
	}
	w.remember(a)
	return true
}

// withRelated adds the machines whose findings depend on the given ones, or on which theirs depend.
func (w *Follower) withRelated(a *Assessment, machines []proto.Machine) []proto.Machine {
	all, actors := map[proto.Machine]bool{}, map[string]bool{}
	for _, machine := range machines {
		all[machine] = true
		retired, hasUnlabelled := w.unrecorded[machine.Actor][""]
		sharesRecord := machine.Label == machine.Actor && len(w.unrecorded[machine.Actor]) > 0
		if machine.Label == "" || sharesRecord || hasUnlabelled && !retired && len(w.active) == 0 {
			actors[machine.Actor] = true
		}
	}
	for actor := range actors {
		for label := range w.unrecorded[actor] {
			all[proto.Machine{Actor: actor, Label: label}] = true
		}
		for m := range a.view.MachinesOf(a.project.UID, actor) {
			all[m.Machine] = true
		}
	}
	return slices.Collect(maps.Keys(all))
}

func (w *Follower) remember(a *Assessment) {
	if a.job.Definition.Placement() == proto.PlaceOne {
		w.lastSuccess = a.Findings[0].Status.Last(proto.HistorySucceeded).HistoryEntry
		w.active = []proto.Machine{{}}
		for i := range a.statuses {
			s := &a.statuses[i]
			isOld := w.lastSuccess.After(s.LastRun().HistoryEntry) && s.LastSkip().At.Before(w.lastSuccess.At)
			if !isOld || !s.Last(proto.HistoryRunning).IsZero() {
				w.active = append(w.active, s.Machine)
			}
		}
		return
	}
	for i := range a.Findings {
		f := &a.Findings[i]
		machine := f.Status.Machine
		if _, ok := w.unrecorded[machine.Actor][machine.Label]; ok {
			w.unrecorded[machine.Actor][machine.Label] = f.Retired
		}
		if f.isExpected() {
			w.expected = machine
		}
	}
}
