package dispatch

import (
	"slices"
	"time"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/proto"
)

// fate is what has become of a trigger on one machine or, for a job placed on one, on any. At most one of run, skip
// and pruned is set. With none of them, the trigger waits unless it is dropped.
type fate struct {
	// machine is nil for a job placed on one.
	machine *fold.MachineRecord
	run     *proto.Run
	skip    *proto.ListedSkip
	pruned  bool
	// dropped says that the job, as it is now, will not run it.
	dropped bool
}

func (f *fate) isHandled() bool { return f.run != nil || f.skip != nil || f.pruned }

func (f *fate) waits() bool { return !f.isHandled() && !f.dropped }

// fateReader finds the fates of triggers that one job was given from some instant on.
type fateReader struct {
	view    *fold.View
	project proto.UID
	job     *proto.Job
	// machines are those that the job is for now. takesTurns says that one of them is enough.
	machines   []*fold.MachineRecord
	takesTurns bool
	// placedAt is when the job last got another placement. Triggers from before then do not run.
	placedAt time.Time
	aimedAt  map[proto.Machine]time.Time
	// leftToOthers holds the skips, by key, of machines that could not start a trigger.
	leftToOthers map[string][]proto.ListedSkip
}

func newFateReader(v *fold.View, project proto.UID, job *proto.Job, given time.Time) *fateReader {
	aim, versions := AimOf(v, project, job), versionsOf(v, project, job)
	var duty proto.Duty
	readHistory(&duty, versions)
	r := &fateReader{
		view: v, project: project, job: job,
		machines:     aim.Machines(),
		takesTurns:   job.Definition.Placement() != proto.PlaceEach,
		placedAt:     duty.PlacedAt,
		aimedAt:      map[proto.Machine]time.Time{},
		leftToOthers: map[string][]proto.ListedSkip{},
	}
	changes := aimChanges(v, project, versions)
	for _, m := range r.machines {
		r.aimedAt[m.Machine] = aim.AimedAt(v, m, changes)
	}
	for skip := range v.Skips(project, fold.SkipQuery{Job: job.UID}) {
		if skip.First.Before(given) {
			break
		}
		if skip.LeftToOthers && skip.Key != "" {
			r.leftToOthers[skip.Key] = append(r.leftToOthers[skip.Key], skip)
		}
	}
	return r
}

// fatesOf returns one fate for a job placed on one, and otherwise one for each machine that has handled the trigger
// or has yet to.
func (r *fateReader) fatesOf(trigger *proto.Signal) []fate {
	fates := r.handled(trigger)
	dropped := r.job.Deleted() || trigger.CreatedAt.Before(r.placedAt) ||
		r.view.IsOfCancelledBackfill(r.project, r.job.UID, trigger.Due().Key)
	if r.takesTurns {
		// What all machines have left of a backfill or a chain waits until StrandedTriggers has skipped it for good.
		if len(fates) == 0 && (trigger.Backfill != nil || trigger.After != nil) {
			return []fate{{dropped: dropped}}
		}
		if len(fates) == 0 {
			return []fate{{skip: r.skippedByAll(trigger), dropped: dropped}}
		}
		// A run says more than the gap that a restored hub recorded before the run came back.
		return []fate{fates[max(slices.IndexFunc(fates, func(f fate) bool { return f.run != nil }), 0)]}
	}
	for _, m := range r.machines {
		// A skip that names no machine is the hub's, for all of them.
		hasHandled := func(f fate) bool { return f.isHandled() && (f.machine == nil || f.machine.Machine == m.Machine) }
		isFor := isMeantFor(r.view, trigger, m) && !trigger.CreatedAt.Before(r.aimedAt[m.Machine])
		if isFor && !slices.ContainsFunc(fates, hasHandled) {
			fates = append(fates, fate{machine: m, skip: r.skippedBy(trigger, m), dropped: dropped})
		}
	}
	return fates
}

func (r *fateReader) handled(trigger *proto.Signal) (fates []fate) {
	v := r.view
	for uid := range v.HandlersOf(r.project, r.job.UID, trigger.Due().Key) {
		var found fate
		var machine proto.Machine
		if run, ok := v.Run(r.project, uid); ok {
			found.run, machine = &run, run.Machine()
		} else if skip, ok := v.Skip(r.project, uid); ok {
			found.skip, machine = &skip, proto.Machine{Actor: skip.Actor, Label: skip.Machine}
		} else {
			found.pruned, machine = true, v.SummarizedMachine(r.project, uid)
		}
		if machine.Label != "" {
			if found.machine, _ = v.Machine(r.project, machine); found.machine == nil {
				found.machine = &fold.MachineRecord{Machine: machine}
			}
		}
		fates = append(fates, found)
	}
	return fates
}

func (r *fateReader) skippedBy(trigger *proto.Signal, m *fold.MachineRecord) *proto.ListedSkip {
	for _, skip := range r.leftToOthers[trigger.Due().Key] {
		if skip.Actor == m.Actor && skip.Machine == m.Label {
			return &skip
		}
	}
	return nil
}

// skippedByAll returns a skip if every machine that could run a trigger has left it to the others.
func (r *fateReader) skippedByAll(trigger *proto.Signal) (skip *proto.ListedSkip) {
	for _, m := range r.machines {
		if !matches(trigger.Target, m) {
			continue
		}
		if skip = r.skippedBy(trigger, m); skip == nil {
			return nil
		}
	}
	return skip
}

// checkHasAllRuns refuses to do something on a spoke, which is not sent the runs of other machines.
func checkHasAllRuns(v *fold.View, project proto.UID, what string) error {
	if v.Binding(project).Role != proto.RoleSpoke {
		return nil
	}
	return proto.Errorf(proto.CodeFederatedReadOnly, "a spoke cannot %s, since only the hub sees every run", what).
		WithHint("give the command to the hub, with --server or --daemon")
}

// TriggerStatus says what has become of the trigger that was given to a job with an ID.
func TriggerStatus(v *fold.View, project proto.UID, job *proto.Job, id string) (status proto.TriggerStatus, err error) {
	if err := checkHasAllRuns(v, project, "follow a trigger"); err != nil {
		return status, err
	}
	trigger, ok := TriggerWithID(v, project, job.UID, id)
	if !ok {
		return status, proto.Errorf(proto.CodeNotFound, "job %q has no trigger with the id %.80q", job.Name, id)
	}
	status.Signal, status.Ended = trigger, true
	reader := newFateReader(v, project, job, trigger.CreatedAt)
	for _, f := range reader.fatesOf(&trigger) {
		switch {
		case f.run != nil:
			status.Runs = append(status.Runs, v.WithNames(project, *f.run))
			status.Ended = status.Ended && f.run.Status != proto.RunRunning
		case f.skip != nil:
			status.Skips = append(status.Skips, *f.skip)
		case f.waits():
			status.Ended = false
			if f.machine != nil {
				status.Waiting = append(status.Waiting, f.machine.Name)
			}
		}
	}
	return status, nil
}

// TriggerWithID returns a job's trigger, whether it was given by hand, by a chain or by a backfill.
func TriggerWithID(v *fold.View, project, job proto.UID, id string) (proto.Signal, bool) {
	if trigger, ok := v.Signal(project, proto.TriggerUID(job, proto.ManualKeyPrefix+id)); ok {
		return trigger, true
	}
	trigger, ok := v.Signal(project, proto.TriggerUID(job, id))
	return trigger, ok && trigger.ID == id
}
