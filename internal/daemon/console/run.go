package console

import (
	"cmp"
	"html/template"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/dispatch"
	"github.com/katacron/katacron/proto"
)

func runPath(uid proto.UID) string { return "/cron/runs/" + uid.String() }

func findRun(v *fold.View, project, uid proto.UID) (proto.Run, error) {
	run, found := v.Run(project, uid)
	switch {
	case found:
		return run, nil
	case v.WasPruned(project, uid):
		return run, proto.Errorf(proto.CodeNotFound, "run %s was pruned by the project's retention", uid)
	case v.Binding(project).Role == proto.RoleSpoke:
		return run, proto.Errorf(proto.CodeNotFound, "this spoke has no run %s", uid).
			WithHint("the hub has the runs of every machine")
	default:
		return run, proto.Errorf(proto.CodeNotFound, "this project has no run %s", uid)
	}
}

// namedRun returns the run that the address names.
func (v *pageRequest) namedRun() (run proto.Run, err error) {
	uid, err := v.uid()
	if err != nil {
		return run, err
	}
	err = v.Store.View(func(view *fold.View) (err error) {
		run, err = findRun(view, v.Project.UID, uid)
		return err
	})
	return run, err
}

type stepRow struct{ Key, State, Outcome, Work string }

type runPage struct {
	runRow
	Message template.HTML
	// Occurrence is set if the run is for one. Otherwise Cause may say what started it.
	Occurrence time.Time
	Cause      string
	Upstream   []link
	Attempts   string
	Origin     string
	// MachineState is set if the machine is not online now.
	MachineState proto.MachineState
	Issue        link
	// Action is that of the job's version that ran, which is Version if the job has changed since.
	Action   proto.Action
	Version  string
	Workflow link
	Graph    graph
	Steps    []stepRow
	// CancelledAt is when somebody asked for its end.
	CancelledAt time.Time

	CanCancel, CanRelease, CanRunAgain, CanReadOutput bool
	// IsOnEach says that each machine runs the job.
	IsOnEach  bool
	TriggerID proto.UID
}

// HasMoreToSay reports whether the run's summary holds anything that the rest of the page does not.
func (p *runPage) HasMoreToSay() bool {
	rest := p.Summary.Message
	for key, outcome := range p.Summary.StepOutcomes() {
		if len(p.Steps) > 0 {
			rest = strings.Replace(rest, proto.StepLine(key, outcome), "", 1)
		}
	}
	isInHeadline := p.Status.KeepsOutputEnd() && rest == p.Headline()
	return strings.TrimSpace(rest) != "" && rest != p.Attempts && !isInHeadline
}

func (v *pageRequest) run() error {
	uid, err := v.uid()
	if err != nil {
		return err
	}
	p := runPage{CanReadOutput: v.can.ReadOutput, TriggerID: proto.NewUID(v.Store.Now())}
	if err := v.Store.View(func(view *fold.View) error {
		run, err := findRun(view, v.Project.UID, uid)
		if err != nil {
			return err
		}
		p.runRow = newRunRow(view, v.Project.UID, run)
		p.Message = v.linker(view, v.Project).typed(run.Summary.Message)
		if m := view.Machines(v.Project.UID).Find(run.Machine()); m != nil {
			if state := v.Health.StatusOf(view, v.Project.UID, m).State; state != proto.MachineOnline {
				p.MachineState = state
			}
		}
		p.addCause(view, v.Project.UID)
		p.addSteps(view, v.Project.UID)
		p.addJob(view, v.Project.UID, v.can)
		return nil
	}); err != nil {
		return err
	}
	v.Section, v.Changing = "jobs", p.Status == proto.RunRunning // its elapsed time goes on
	return v.show("run", "Run of "+p.Of.Text, &p)
}

// triggerOf returns the trigger that a run is for, if it is for one.
func triggerOf(v *fold.View, project proto.UID, run *proto.Run) (proto.Signal, bool) {
	key := run.ClaimKey()
	if !proto.IsTriggerKey(key) {
		return proto.Signal{}, false
	}
	return dispatch.TriggerWithID(v, project, run.JobUID, strings.TrimPrefix(key, proto.ManualKeyPrefix))
}

func (p *runPage) addCause(v *fold.View, project proto.UID) {
	p.Occurrence, _ = time.Parse(time.RFC3339, p.OccurrenceKey) // other keys name no occurrence
	switch trigger, isTriggered := triggerOf(v, project, &p.Run); {
	case !p.BackfillUID.IsZero():
		p.Cause = "A backfill"
	case trigger.After != nil:
		for _, run := range trigger.After.Runs {
			p.Upstream = append(p.Upstream, link{run.JobName, runLink(run.RunUID)})
		}
	case isTriggered:
		p.Cause = "A trigger from " + v.SignalActor(project, trigger.UID)
		if trigger.Env != nil {
			p.Cause += ", which set " + joinSome(slices.Sorted(maps.Keys(*trigger.Env)))
		}
	}
	// A run's ID is that of its first event.
	if record, ok := v.RecordAt(p.ID); ok {
		p.Origin = originName(v, project, new(v.Event(record).Content))
	}
	if !p.IssueUID.IsZero() {
		p.Issue = issueLinkOf(v, project, p.IssueUID)
	}
	if request, asked := v.Signal(project, (&proto.Signal{RunUID: p.UID}).Identify()); asked {
		p.CancelledAt = request.CreatedAt
	}
}

func (p *runPage) addSteps(v *fold.View, project proto.UID) {
	version := p.WorkflowDefinitionEventUID
	workflow, found := fold.DefinitionAt[proto.WorkflowDefinition](v, project, p.WorkflowUID, version)
	if !found {
		return
	}
	outcomes, states := p.Summary.StepOutcomes(), map[string]string{}
	for _, step := range workflow.Definition.Steps {
		row := stepRow{Key: step.Key, Work: cmp.Or(step.Command, step.Prompt)}
		for _, state := range []string{"succeeded", "failed", "skipped", "not started"} {
			if rest, has := strings.CutPrefix(outcomes[step.Key], state); has {
				row.State, row.Outcome = state, strings.Trim(rest, " ,()")
			}
		}
		p.Steps, states[step.Key] = append(p.Steps, row), row.State
	}
	p.Workflow, p.Graph = link{p.WorkflowName, workflowLink(p.WorkflowUID)}, newGraph(workflow.Definition.Steps, states)
}

func (p *runPage) addJob(v *fold.View, project proto.UID, can abilities) {
	job, _ := fold.Definition[proto.JobDefinition](v, project, p.JobUID)
	ran, _ := fold.DefinitionAt[proto.JobDefinition](v, project, p.JobUID, p.DefinitionEventUID)
	p.Action, p.Attempts = ran.Definition.Action, p.Summary.Attempts()
	if job.DefinitionEventUID != p.DefinitionEventUID {
		p.Version = jobLink(p.JobUID) + "/versions/" + p.DefinitionEventUID.String()
	}
	isRunning := p.Status == proto.RunRunning
	if isRunning && ran.Definition.Runner.Retries > 0 {
		p.Attempts = cmp.Or(p.Summary.Headline(), "attempt 1 of "+number(int(ran.Definition.Runner.Retries)+1))
	}
	hasRunner := p.JobUID.IsZero() || dispatch.CheckRunnable(&ran.Definition) == nil
	p.CanCancel = !p.Status.Finished() && p.CancelledAt.IsZero() && hasRunner && can.mayCancel(&p.Run)
	p.CanRelease = can.OperateHub && dispatch.HasLock(v, &p.Run)
	p.IsOnEach = job.Definition.Placement() == proto.PlaceEach
	isLive := !job.UID.IsZero() && !job.Deleted() && job.Definition.Enabled
	p.CanRunAgain = !isRunning && isLive && can.OperateJobs && dispatch.CheckRunnable(&job.Definition) == nil
}

// whileRunIs returns the condition that a run has a status.
func (v *pageRequest) whileRunIs(uid proto.UID, status proto.RunStatus) condition {
	project := v.Project.UID
	return func(view *fold.View) bool {
		run, _ := view.Run(project, uid)
		return run.Status == status
	}
}

func (v *pageRequest) cancelRun() error {
	run, err := v.namedRun()
	if err != nil {
		return err
	}
	if run.Status.Finished() {
		return v.done(runLink(run.UID), "It had ended already.", nil)
	}
	const consequence = "Its runner asks its processes to end, and then kills them."
	if err := v.confirm("Cancel this run?", consequence, "Cancel the run"); err != nil {
		return err
	}
	if err := v.post(runPath(run.UID)+"/cancel", v.asActor(), nil); err != nil {
		return err
	}
	return v.done(runLink(run.UID), "Its runner has been asked to end it.", v.whileRunIs(run.UID, run.Status))
}

func (v *pageRequest) releaseRun() error {
	run, err := v.namedRun()
	if err != nil {
		return err
	}
	const consequence = "The job's next run may then start. If this run is still going on, the two can overlap, " +
		"so release it only if you know that it is over."
	if err := v.confirm("Release this run's lock?", consequence, "Release the lock"); err != nil {
		return err
	}
	var out proto.ReleaseResponse
	if err := v.post(runPath(run.UID)+"/release", v.asActor(), &out); err != nil {
		return err
	}
	text := "The lock is released."
	if out.StillReporting {
		text += " The run's runner was still reporting, so the run may not be over."
	}
	return v.done(runLink(run.UID), text, v.whileRunIs(run.UID, proto.RunUnknown))
}

// runAgain triggers the run's job with the variables that the run had. Where each machine runs the job, only the
// run's own does so again.
func (v *pageRequest) runAgain() error {
	run, err := v.namedRun()
	if err != nil {
		return err
	}
	var job proto.Job
	var request proto.TriggerRequest
	if err := v.Store.View(func(view *fold.View) error {
		job, _ = fold.Definition[proto.JobDefinition](view, v.Project.UID, run.JobUID)
		trigger, _ := triggerOf(view, v.Project.UID, &run)
		request.Env, request.Target = trigger.Env, trigger.Target
		if job.Definition.Placement() != proto.PlaceEach {
			return nil
		}
		m := view.Machines(v.Project.UID).Find(run.Machine())
		if m == nil {
			return proto.Errorf(proto.CodeNotFound, "%s is not one of this project's machines", run.Machine().Name())
		}
		request.Target = proto.Target(proto.TagName + "=" + m.Tags[proto.TagName])
		return nil
	}); err != nil {
		return err
	}
	return v.sendTrigger(&job, request)
}
