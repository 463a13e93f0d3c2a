package console

import (
	"cmp"
	"slices"
	"time"

	"github.com/katacron/katacron/cron"
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/alert/health"
	"github.com/katacron/katacron/internal/dispatch"
	"github.com/katacron/katacron/proto"
)

const (
	runsPerPage          = 20
	plottedRuns          = 60
	maxVersions          = 20
	maxSkips             = 50
	maxMachines          = 300
	maxJobsUsingWorkflow = 50
)

type runRow struct {
	proto.Run
	Job, Machine, Origin string
	Start                time.Time
	// Took is set if Timed.
	Took  time.Duration
	Timed bool
}

// origins names the daemons that a project's events come from.
type origins map[proto.UID]string

func originsOf(v *fold.View, project proto.UID) origins {
	names, fleet := origins{v.Instance(): "this daemon"}, v.Machines(project)
	for e := range v.Enrollments() {
		if e.ProjectUID == project && e.Joined() {
			names[e.SpokeInstance] = health.CallSpoke(fleet, &dispatch.Presence{Name: e.Name, Actor: e.Actor})
		}
	}
	return names
}

func (o origins) name(instance proto.UID) string {
	return cmp.Or(o[instance], "daemon …"+instance.String()[20:])
}

func runRows(v *fold.View, project proto.UID, runs []proto.Run) []runRow {
	names, rows := originsOf(v, project), make([]runRow, len(runs))
	for i, run := range runs {
		row := runRow{
			Run:     run,
			Machine: machineOf(v, project, &run),
			Start:   startOf(&run),
			Timed:   !run.StartedAt.IsZero() && !run.EndedAt.IsZero(),
		}
		if row.Timed {
			row.Took = run.EndedAt.Sub(run.StartedAt)
		}
		// A run's ID is that of its first event.
		if record, ok := v.RecordAt(run.ID); ok {
			row.Origin = names.name(v.Event(record).Origin)
		}
		rows[i] = row
	}
	return rows
}

type version struct {
	proto.Version
	Number int
	From   string
}

func versionsOf[D proto.Definition](v *fold.View, project, uid proto.UID) (newest []version, err error) {
	history, err := cron.History[D](v, project, uid)
	names := originsOf(v, project)
	for i := len(history.Versions) - 1; i >= 0 && len(newest) < maxVersions; i-- {
		newest = append(newest, version{history.Versions[i], i + 1, names.name(history.Versions[i].Origin)})
	}
	return newest, err
}

type jobPage struct {
	proto.JobStatus
	Row                              jobRow
	CanOperate, CanWrite, CanTrigger bool
	// HasMachines says that the project lists any.
	HasMachines bool
	TriggerID   proto.UID
	Runs        []runRow
	Older       string
	Paged       bool
	Skips       []proto.ListedSkip
	Plot        *plot
	Workflow    *proto.Workflow
	Graph       graph
	Versions    []version
}

func (v *pageRequest) job() error {
	uid, err := v.uid()
	before, badCursor := optionalUID(v.query("before"))
	if err = cmp.Or(err, badCursor); err != nil {
		return err
	}
	project, p := v.Project.UID, jobPage{TriggerID: proto.NewUID(v.Store.Now()), Paged: !before.IsZero()}
	if err := v.Store.View(func(view *fold.View) (err error) {
		if p.JobStatus, err = cron.Status(view, project, uid); err != nil {
			return err
		}
		job := &p.Job
		assessed := v.Health.Assess(view, v.Project, job)
		p.Row = rowOf(view, project, newEntry(job, assessed), assessed)
		p.Health = assessed.Health(maxMachines)
		p.HasMachines = len(view.Machines(project).All()) > 0
		p.CanOperate = v.CanOperate && !job.Deleted()
		p.CanWrite = v.CanWrite && !job.Deleted()
		p.CanTrigger = job.Definition.Enabled && dispatch.CheckRunnable(&job.Definition) == nil
		p.Skips = dispatch.ListSkips(view, project, job, fold.SkipQuery{}, maxSkips).Skips
		runs := view.Runs(project, fold.RunQuery{Job: uid, Before: before})
		rows := runRows(view, project, slices.Collect(atMost(plottedRuns, runs)))
		p.Plot = newPlot(rows)
		p.Runs = rows[:min(len(rows), runsPerPage)]
		if len(rows) > runsPerPage {
			p.Older = v.link("before", rows[runsPerPage-1].UID.String())
		}
		workflowUID := job.Definition.Action.WorkflowUID
		if workflow, ok := fold.Definition[proto.WorkflowDefinition](view, project, workflowUID); ok {
			p.Workflow, p.Graph = &workflow, newGraph(workflow.Definition.Steps)
		}
		p.Versions, err = versionsOf[proto.JobDefinition](view, project, uid)
		return err
	}); err != nil {
		return err
	}
	v.Section = "jobs"
	return v.show("job", p.Job.Name, &p)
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
		Versions []version
	}
	if err := v.Store.View(func(view *fold.View) (err error) {
		if p.Workflow, err = cron.Get[proto.WorkflowDefinition](view, v.Project.UID, uid); err != nil {
			return err
		}
		p.Graph = newGraph(p.Definition.Steps)
		p.Jobs = slices.Collect(atMost(maxJobsUsingWorkflow, view.JobsUsing(v.Project.UID, uid)))
		p.Versions, err = versionsOf[proto.WorkflowDefinition](view, v.Project.UID, uid)
		return err
	}); err != nil {
		return err
	}
	v.Section = "jobs"
	return v.show("workflow", p.Name, &p)
}
