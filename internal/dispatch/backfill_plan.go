package dispatch

import (
	"time"

	"github.com/katacron/katacron/cron/schedule"
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/instant"
	"github.com/katacron/katacron/proto"
)

// This file decides which occurrences a backfill runs. It writes nothing.

// maxBackfillSpan bounds the runs that one plan looks at, those that it leaves out too.
const maxBackfillSpan = 20 * proto.MaxBackfillRuns

// occurrenceOn is one occurrence on one machine. The machine is empty for a job placed on one.
type occurrenceOn struct {
	unix    int64
	machine proto.Machine
}

type backfillPlanner struct {
	view     *fold.View
	project  proto.UID
	job      *proto.Job
	req      *proto.BackfillRequest
	schedule *schedule.Schedule
	// machines has one nil entry for a job placed on one.
	machines            []*fold.MachineRecord
	succeeded, underway map[occurrenceOn]bool
}

func planBackfill(
	v *fold.View, project proto.UID, job *proto.Job, req *proto.BackfillRequest,
) (steps []proto.BackfillStep, plan proto.BackfillPlan, err error) {
	p := &backfillPlanner{
		view: v, project: project, job: job, req: req,
		machines:  []*fold.MachineRecord{nil},
		succeeded: map[occurrenceOn]bool{},
		underway:  map[occurrenceOn]bool{},
	}
	if job.Definition.Placement() == proto.PlaceEach {
		p.machines = AimOf(v, project, job).Machines()
	}
	occurrences, err := p.occurrences()
	if err != nil {
		return nil, plan, err
	}
	p.readRuns()
	p.readEarlierBackfills()
	p.readSchedule()
	for _, at := range occurrences {
		if step, runs := p.stepAt(at, &plan); runs > 0 {
			steps, plan.Occurrences = append(steps, step), append(plan.Occurrences, at)
			plan.Count += runs
		}
	}
	if plan.Count > proto.MaxBackfillRuns {
		return nil, proto.BackfillPlan{}, proto.Errorf(proto.CodeValidation,
			"that span needs %d runs, and a backfill has at most %d", plan.Count, proto.MaxBackfillRuns).
			WithHint("backfill a part of it at a time")
	}
	owner, _ := v.Project(project)
	keptSince := v.Now().Add(-owner.KeepRuns())
	if v.EverPruned(project) && req.From.Before(keptSince) && job.CreatedAt.Before(keptSince) && !req.IncludeSucceeded {
		plan.PrunedBefore = keptSince
	}
	return steps, plan, nil
}

// occurrences returns those of the span that are within the job's active hours, by its present schedule.
func (p *backfillPlanner) occurrences() (all []time.Time, err error) {
	d := &p.job.Definition
	if p.schedule, err = d.Trigger.Cadence(p.job.CreatedAt); err != nil {
		return nil, err
	}
	if p.schedule == nil {
		return nil, proto.Errorf(proto.CodeValidation,
			"job %q has no schedule, and so no occurrences to backfill", p.job.Name).
			WithHint("trigger it or, if it comes after other jobs, backfill those")
	}
	if len(p.machines) == 0 {
		return nil, proto.Errorf(proto.CodeValidation, "job %q is placed on each, and no machine takes it", p.job.Name).
			WithHint("`kata machine list` shows their tags")
	}
	next, ok := d.NextActive(p.schedule, p.req.From.Add(-time.Nanosecond))
	for ; ok && next.Before(p.req.To); next, ok = d.NextActive(p.schedule, next) {
		switch {
		case next.After(p.view.Now()):
			return nil, proto.Errorf(proto.CodeValidation, "to: the span holds %s, which is not due yet",
				next.UTC().Format(time.RFC3339)).WithHint("end it there or earlier, as with --to now")
		case (len(all)+1)*len(p.machines) > maxBackfillSpan:
			return nil, proto.Errorf(proto.CodeValidation,
				"that span holds more than %d runs, and a backfill has at most %d",
				maxBackfillSpan, proto.MaxBackfillRuns).
				WithHint("backfill a part of it at a time")
		}
		all = append(all, next.UTC())
	}
	return all, nil
}

func (p *backfillPlanner) place(at time.Time, machine proto.Machine) occurrenceOn {
	if p.job.Definition.Placement() != proto.PlaceEach {
		machine = proto.Machine{}
	}
	return occurrenceOn{at.Unix(), machine}
}

func machineOf(m *fold.MachineRecord) proto.Machine {
	if m == nil {
		return proto.Machine{}
	}
	return m.Machine
}

func (p *backfillPlanner) readRuns() {
	for run := range p.view.ScheduledRuns(p.project, p.job.UID, proto.HistorySucceeded, p.req.From, p.req.To) {
		p.succeeded[p.place(run.At, run.Machine)] = true
	}
	for run := range p.view.ScheduledRuns(p.project, p.job.UID, proto.HistoryRunning, p.req.From, p.req.To) {
		p.underway[p.place(run.At, run.Machine)] = true
	}
	for lock := range ledgerOf(p.view).LocksOf(p.job.UID) {
		if lock.Due.Key == "" {
			p.underway[p.place(lock.Due.At, lock.Run.Machine())] = true
		}
	}
}

func (p *backfillPlanner) readEarlierBackfills() {
	inSpan := func(step *proto.BackfillStep) bool {
		return !step.Occurrence.Before(p.req.From) && step.Occurrence.Before(p.req.To)
	}
	for backfill := range p.view.Backfills(p.project, p.job.UID) {
		forEachStep(p.view, p.project, p.job, backfill, inSpan, func(trigger *proto.Signal, fates []fate) {
			for _, f := range fates {
				switch place := p.place(trigger.Backfill.Occurrence, machineOf(f.machine)); {
				case f.waits(), f.run != nil && f.run.Status == proto.RunRunning:
					p.underway[place] = true
				case f.run != nil && f.run.Status == proto.RunSucceeded:
					p.succeeded[place] = true
				}
			}
		})
	}
}

// readSchedule finds the occurrences that no runner has got to yet, and that the job's catchup would still run.
func (p *backfillPlanner) readSchedule() {
	v, d := p.view, &p.job.Definition
	if !d.Enabled {
		return
	}
	versions := versionsOf(v, p.project, p.job)
	duty := proto.Duty{Job: *p.job}
	readHistory(&duty, versions)
	aim, changes := AimOf(v, p.project, p.job), aimChanges(v, p.project, versions)
	for _, m := range p.machines {
		var through time.Time
		if m == nil {
			through = instant.Latest(handledThrough(v, p.project, p.job), fenceFor(v, p.project, p.job))
		} else {
			progress := v.MachineProgress(p.project, p.job.UID, m.Machine, "")
			through = instant.Latest(progress.Through, aim.AimedAt(v, m, changes))
		}
		owed, _ := p.schedule.Due(schedule.Window{
			After:   instant.Latest(through, duty.Since, duty.ResumedAt, p.req.From.Add(-time.Nanosecond)),
			Until:   v.Now(),
			Catchup: d.Catchup,
			Grace:   d.Grace(),
			Limit:   maxBackfillSpan / len(p.machines),
		})
		for _, at := range owed {
			p.underway[p.place(at, machineOf(m))] = true
		}
	}
}

// stepAt returns the step of an occurrence, and how many runs it has. It adds what it leaves out to the plan.
func (p *backfillPlanner) stepAt(at time.Time, plan *proto.BackfillPlan) (step proto.BackfillStep, runs int) {
	step.Occurrence = at
	for _, m := range p.machines {
		switch place := p.place(at, machineOf(m)); {
		case p.succeeded[place] && !p.req.IncludeSucceeded:
			plan.Succeeded++
		case p.underway[place]:
			plan.Underway++
		case m != nil:
			step.Machines = append(step.Machines, m.UID())
			runs++
		default:
			runs++
		}
	}
	return step, runs
}
