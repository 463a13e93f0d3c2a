package console

import (
	"cmp"
	"html/template"
	"slices"

	"github.com/katacron/katacron/cron"
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/alert/health"
	"github.com/katacron/katacron/internal/dispatch"
	"github.com/katacron/katacron/proto"
)

const (
	runsPerPage = 20
	plottedRuns = 60
	maxSkips    = 20
	// A job whose machines take turns lists this many, starting with those in trouble.
	maxMachines   = 50
	maxLinkedJobs = 50
)

type skipRow struct {
	proto.ListedSkip
	On link
}

type machineHealthRow struct {
	proto.MachineHealth
	Link link
}

type jobPage struct {
	proto.JobStatus
	Row    jobRow
	Detail template.HTML
	Can    abilities
	// IsRunnable says that runners take the job, and NeedsRunner that starting one is all it takes.
	IsRunnable, NeedsRunner, HasSchedule bool
	TriggerID                            proto.UID

	Alerts, Upstream, Downstream []link
	Issue                        link

	Runs       []runRow
	Older      string
	Paged      bool
	Deliveries []link
	Skips      []skipRow
	Plot       *plot
	Grid       *grid
	Machines   []machineHealthRow
	Workflow   *proto.Workflow
	Graph      graph
	Versions   versionList
}

func (v *pageRequest) job() error {
	uid, err := v.uid()
	before, badCursor := optionalUID(v.query("before"))
	if err = cmp.Or(err, badCursor); err != nil {
		return err
	}
	p := jobPage{TriggerID: proto.NewUID(v.Store.Now()), Paged: !before.IsZero()}
	known, err := v.lastCheckOf(uid)
	if err != nil {
		return err
	}
	if err := v.Store.View(func(view *fold.View) (err error) {
		if p.JobStatus, err = cron.Status(view, v.Project.UID, uid); err != nil {
			return err
		}
		v.addHealth(view, &p, known)
		v.addLinks(view, &p)
		v.addHistory(view, &p, before)
		p.Versions = versionsOf[proto.JobDefinition](v, view, uid, jobLink(uid))
		p.Versions.CanGoBack = p.Can.EditJobs && !p.Job.Deleted()
		return nil
	}); err != nil {
		return err
	}
	v.Section = "jobs"
	return v.show("job", p.Job.Name, &p)
}

// lastCheckOf returns a job's entry in the summary, if its state can be shown.
func (v *pageRequest) lastCheckOf(job proto.UID) (known *entry, err error) {
	if err = v.findTroubles(); err == nil {
		err = v.summary.refreshSome(v.Project.UID, []proto.UID{job})
	}
	now := v.Store.Now()
	var isOutdated bool
	v.summary.read(v.Project.UID, func(p *projectJobs) {
		_, isOutdated = p.outdated[job]
		known = p.stateOf(job, now)
	})
	v.awaitChecks(isOutdated)
	return known, err
}

// healthOf works out a job's health, unless it has so many machines that the background does. Until that has, the
// job and its machines have no state.
func (v *pageRequest) healthOf(view *fold.View, job *proto.Job, known *entry) *healthDetails {
	switch {
	case job.Deleted() || costOf(view, v.Project.UID, job) <= showingBudget:
		return detailsOf(job, v.Health.Assess(view, v.Project, job))
	case known != nil && known.details != nil && known.version == job.DefinitionEventUID:
		return known.details
	}
	v.Changing = true
	unchecked := new(healthDetails)
	unchecked.Detail = "Its health on each machine is being checked."
	if job.Definition.Placement() == proto.PlaceEach {
		for _, m := range dispatch.AimOf(view, v.Project.UID, job).Machines() {
			unchecked.onEach = append(unchecked.onEach, health.MachineState{Machine: m.Machine, Name: m.Name})
		}
	}
	return unchecked
}

func (v *pageRequest) addHealth(view *fold.View, p *jobPage, known *entry) {
	project, job := v.Project.UID, &p.Job
	details, outline := v.healthOf(view, job, known), v.Health.Outline(view, v.Project, job)
	p.Health, p.Row = details.Health, newJobRow(view, job, outline, details.State)
	p.Can = v.can.withJob(job)
	p.IsRunnable = dispatch.CheckRunnable(&job.Definition) == nil
	p.HasSchedule = slices.Contains(
		[]proto.TriggerKind{proto.TriggerCron, proto.TriggerInterval}, job.Definition.Trigger.Kind)
	hasMachines := v.can.OnSpoke || len(view.Machines(project).All()) > 0
	p.NeedsRunner = !hasMachines && wantsAnyRunner(job) && p.Row.State != proto.HealthBlocked
	p.Grid = v.newGrid(view, job, outline, slices.Clone(details.onEach))
	for _, m := range p.Health.Machines {
		p.Machines = append(p.Machines, machineHealthRow{m, link{m.Name, machineLinkOf(view, project, m.Machine).To}})
	}
	p.Detail = v.linker(view, v.Project).prose(p.Health.Detail)
}

func (v *pageRequest) addLinks(view *fold.View, p *jobPage) {
	project, d := v.Project.UID, &p.Job.Definition
	for issue := range view.OpenAlerts(project, p.Job.UID) {
		p.Alerts = append(p.Alerts, issueLinkOf(view, project, issue))
	}
	for _, job := range d.Trigger.Upstream() {
		p.Upstream = append(p.Upstream, jobLinkOf(view, project, job))
	}
	for job := range atMost(maxLinkedJobs, view.JobsAfter(project, p.Job.UID)) {
		p.Downstream = append(p.Downstream, jobLinkOf(view, project, job))
	}
	policy := cmp.Or(d.Issue, new(proto.IssuePolicy))
	if issue := cmp.Or(policy.ParentUID, policy.UID, d.Trigger.IssueUID); !issue.IsZero() {
		p.Issue = issueLinkOf(view, project, issue)
	}
	if workflow, ok := fold.Definition[proto.WorkflowDefinition](view, project, d.Action.WorkflowUID); ok {
		p.Workflow, p.Graph = &workflow, newGraph(workflow.Definition.Steps, nil)
	}
}

func (v *pageRequest) addHistory(view *fold.View, p *jobPage, before proto.UID) {
	project, job := v.Project.UID, &p.Job
	p.Row.addStrip(view, project)
	if p.Native {
		for _, o := range slices.Backward(p.Row.Strip) {
			p.Deliveries = append(p.Deliveries, issueLinkOf(view, project, o.UID))
		}
	}
	for _, skip := range dispatch.ListSkips(view, project, job, fold.SkipQuery{}, maxSkips).Skips {
		row := skipRow{ListedSkip: skip}
		if skip.Machine != "" {
			row.On = machineLinkOf(view, project, proto.Machine{Actor: skip.Actor, Label: skip.Machine})
		}
		p.Skips = append(p.Skips, row)
	}
	rows := runRows(view, project, atMost(plottedRuns, view.Runs(project, fold.RunQuery{Job: job.UID, Before: before})))
	p.Plot = newPlot(rows)
	p.Runs = rows[:min(len(rows), runsPerPage)]
	if len(rows) > runsPerPage {
		p.Older = v.link("before", rows[runsPerPage-1].UID.String()) + "#runs"
	}
}

func (v *pageRequest) workflow() error {
	uid, err := v.uid()
	if err != nil {
		return err
	}
	var p struct {
		proto.Workflow
		Graph    graph
		Jobs     []proto.Job
		Versions versionList
	}
	if err := v.Store.View(func(view *fold.View) (err error) {
		if p.Workflow, err = cron.Get[proto.WorkflowDefinition](view, v.Project.UID, uid); err != nil {
			return err
		}
		p.Graph = newGraph(p.Definition.Steps, nil)
		p.Jobs = slices.Collect(atMost(maxLinkedJobs, view.JobsUsing(v.Project.UID, uid)))
		p.Versions = versionsOf[proto.WorkflowDefinition](v, view, uid, workflowLink(uid))
		return nil
	}); err != nil {
		return err
	}
	v.Section = "jobs"
	return v.show("workflow", p.Name, &p)
}
