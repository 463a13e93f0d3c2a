package runner

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/katacron/katacron/internal/dispatch/ledger"
	"github.com/katacron/katacron/internal/instant"
	"github.com/katacron/katacron/proto"
)

// Status is the state of a runner and its jobs. It holds no secret, cursor or path.
type Status struct {
	Label   string `json:"label"`
	Running bool   `json:"running"`
	// Draining says that it was told to stop, and starts nothing more. InFlight counts its runs that have not ended.
	Draining bool `json:"draining"`
	InFlight int  `json:"in_flight"`
	// ConfigError says why the last reload was refused, if it was.
	ConfigError string `json:"config_error,omitzero"`
	// Cached says why the jobs are as they were last seen, rather than as the daemon has them.
	Cached string `json:"cached,omitzero"`
	// Buffered counts the runs that the daemon has not been told all of, and BufferError says why.
	Buffered    int         `json:"buffered"`
	BufferError string      `json:"buffer_error,omitzero"`
	Jobs        []JobStatus `json:"jobs"`
}

// JobStatus is the state of one job.
type JobStatus struct {
	Project   string          `json:"project"`
	Name      string          `json:"name"`
	UID       proto.UID       `json:"uid"`
	Placement proto.Placement `json:"placement"`
	// Action is the function's name, or the kind of work.
	Action    string    `json:"action"`
	Schedule  string    `json:"schedule"`
	Suspended bool      `json:"suspended"`
	CreatedAt time.Time `json:"created_at"`

	NextFireTime time.Time `json:"next_fire_time,omitzero"`
	proto.FireState
	Waiting            *Wait       `json:"waiting,omitzero"`
	VirtualUserID      string      `json:"virtual_user_id,omitzero"`
	Conditions         []Condition `json:"conditions"`
	ObservedGeneration int64       `json:"observed_generation"`
	// Partial says that the hub or the runner's daemon could not be asked, so that its part is missing.
	Partial bool `json:"partial,omitzero"`
}

// Condition is SpecValid or Ready.
type Condition struct {
	Type string `json:"type"`
	// Status is True, False or Unknown.
	Status  string `json:"status"`
	Reason  string `json:"reason,omitzero"`
	Message string `json:"message,omitzero"`
}

// jobTask is a task, with the job that it had when it was found.
type jobTask struct {
	task *task
	job  *assignedJob
}

// findJobs returns the jobs with a name or a ULID, or all, in the order of their projects and names.
func (r *Runner) findJobs(ref string) (found []jobTask, err error) {
	for _, t := range r.tasks() {
		d := t.currentJob()
		if d != nil && (ref == "" || ref == d.Job.Name || strings.EqualFold(ref, d.Job.UID.String())) {
			found = append(found, jobTask{t, d})
		}
	}
	if len(found) == 0 && ref != "" {
		const hint = "`kata runner status` lists those that it takes, " +
			"and `kata cron job status` says why no runner takes one"
		const message = "runner %s takes no job with the name or ULID %q"
		return nil, proto.Errorf(proto.CodeNotFound, message, r.config().Label, ref).WithHint(hint)
	}
	slices.SortFunc(found, func(a, b jobTask) int {
		return cmp.Or(
			cmp.Compare(a.job.ProjectName, b.job.ProjectName),
			cmp.Compare(a.job.Job.Name, b.job.Job.Name),
			a.job.Job.UID.Compare(b.job.Job.UID),
		)
	})
	return found, nil
}

// readAllRosters reads every project's roster, for an operator who asks how things stand now.
func (r *Runner) readAllRosters(ctx context.Context) error {
	projects, err := r.findProjects(ctx)
	for _, uid := range projects {
		if err == nil {
			_, err = r.project(uid).readRoster(ctx, proto.UID{})
		}
	}
	return err
}

// StatusRequest selects a job by its name or ULID, or all.
type StatusRequest struct {
	Job string `json:"job,omitzero"`
}

// Status describes the runner.
func (r *Runner) Status(ctx context.Context, req StatusRequest) (Status, error) {
	status := Status{Label: r.config().Label}
	if err := r.readAllRosters(ctx); err != nil {
		status.Cached = err.Error()
	}
	_ = r.unsentSkips.Flush() // what is left is shown as it is stored
	found, err := r.findJobs(req.Job)
	if err != nil {
		return status, err
	}
	status.Jobs = inParallel(found, func(job jobTask) JobStatus { return job.task.describe(job.job) })
	if req.Job == "" {
		for i := range status.Jobs {
			status.Jobs[i].Skips = status.Jobs[i].Skips[max(len(status.Jobs[i].Skips)-1, 0):]
		}
	}
	r.mu.Lock()
	status.Running, status.Draining = r.serving, r.draining
	r.mu.Unlock()
	status.ConfigError = *cmp.Or(r.reloadFailure.Load(), new(""))
	status.BufferError = r.outbox.LastFailure()
	err = r.view(func(b ledger.Ledger) {
		for rec := range journalTable.Rows(b.Tx, nil, nil) {
			running := rec.Evidence.Status == proto.RunRunning
			if running && (r.tracked(rec.RunUID) || r.supervisors.IsAtWork(rec.RunUID)) {
				status.InFlight++
			} else {
				status.Buffered++
			}
		}
	})
	return status, err
}

// inParallel calls ask for all jobs at once, so that their requests to the hub are batched.
func inParallel[T any](found []jobTask, ask func(jobTask) T) []T {
	all := make([]T, len(found))
	var asking sync.WaitGroup
	for i, job := range found {
		asking.Go(func() { all[i] = ask(job) })
	}
	asking.Wait()
	return all
}

func (t *task) describe(d *assignedJob) JobStatus {
	job, r := &d.Job.Definition, t.p.r
	s := JobStatus{
		Project:            d.ProjectName,
		Name:               d.Job.Name,
		UID:                d.Job.UID,
		Placement:          job.Placement(),
		Action:             d.actionName(),
		Schedule:           job.Trigger.String(),
		Suspended:          !job.Enabled,
		CreatedAt:          d.Job.CreatedAt,
		ObservedGeneration: d.Job.Revision,
	}
	if d.function() != nil {
		s.VirtualUserID = proto.FunctionPrincipal(d.ProjectName, d.Job.Name)
	}
	due, dated := d.datedOccurrence()
	done := dated && t.handledLocally(d, due)
	var handledOnHub bool
	s.FireState, handledOnHub, s.Partial = t.readFireState(d)
	done = done || handledOnHub
	t.addPredictedSkips(d, &s, done)
	s.Conditions = []Condition{r.specValid(d), ready(&s.FireState)}
	if s.Partial {
		s.Conditions[1].Reason = string(proto.HubUnreachable)
	}
	return s
}

func (d *assignedJob) actionName() string {
	switch action := d.Job.Definition.Action; {
	case action.Function != nil:
		return action.Function.Name
	case d.Workflow != nil:
		return "(workflow)"
	case action.Prompt != "":
		return "(prompt)"
	case action.Command != "":
		return "(command)"
	default:
		return "(notify)"
	}
}

// addPredictedSkips adds the next occurrence, and the skips that are certain but not yet recorded: those of a
// paused job, and those missed while the hub or every runner is away. done says that the occurrence of a dated
// trigger has been handled.
func (t *task) addPredictedSkips(d *assignedJob, s *JobStatus, done bool) {
	now := t.now()
	t.mu.Lock()
	defer t.mu.Unlock()
	p := t.progress
	p.drain = t.p.r.lastDrain()
	p.handledThrough = instant.Latest(p.handledThrough, s.LastScheduleTime)
	s.Waiting = p.waiting
	for !done {
		next := t.planScheduled(d, &p, now)
		if next.skip == nil {
			s.NextFireTime = next.wake
			if due, dated := d.datedOccurrence(); dated && (next.due != nil || !next.wake.IsZero()) {
				s.NextFireTime, _ = d.Job.Definition.OneShotStart(cmp.Or(next.wake, due.At))
			} else if next.due != nil {
				s.NextFireTime = next.due.At
			} else if d.schedule != nil && !next.wake.IsZero() {
				s.NextFireTime = nextActiveWake(d, &p, next.wake)
			}
			break
		}
		reason := next.skip.Reason
		if reason == proto.HubUnreachable || !s.Partial && (s.Suspended || reason == proto.MissedDeadline) {
			next.skip.SkippedAt = next.skip.Last
			s.Skips = append(s.Skips, *next.skip)
			s.LastSkipTime, s.LastSkipReason = next.skip.Last, reason
		}
		p.handledThrough = next.skip.Last
		done = next.skip.Key != ""
	}
	if s.Suspended {
		s.NextFireTime = time.Time{}
	}
}

// nextActiveWake returns when the first occurrence from a wake time on is due that is within the job's active hours.
func nextActiveWake(d *assignedJob, p *progress, wake time.Time) time.Time {
	next, ok := d.Job.Definition.NextActive(d.schedule, wake.Add(-p.jitter-time.Nanosecond))
	if !ok {
		return time.Time{}
	}
	return next.Add(p.jitter)
}

// specValid checks what the job refers to, as the start of a run would.
func (r *Runner) specValid(d *assignedJob) Condition {
	c := Condition{Type: "SpecValid", Status: "False", Reason: string(proto.Unmapped), Message: r.config().unmapped(d)}
	if c.Message != "" {
		return c
	}
	run, err := r.project(d.ProjectUID).newRun(d, r.newClaim(d, proto.Due{At: r.now()}))
	function := d.function()
	if err == nil && function != nil && function.State != nil && len(function.State.Initial) > 0 {
		_, err = run.call.Body(function, nil)
	}
	if err != nil {
		c.Reason = string(proto.DispatchStartFailed)
		c.Message = err.Error()
		return c
	}
	return Condition{Type: "SpecValid", Status: "True"}
}

func ready(state *proto.FireState) Condition {
	switch state.LastOutcome {
	case "":
		return Condition{Type: "Ready", Status: "Unknown", Reason: "NeverFired"}
	case proto.FireSucceeded:
		return Condition{Type: "Ready", Status: "True"}
	default:
		return Condition{Type: "Ready", Status: "False", Reason: string(state.LastOutcome)}
	}
}

// Hints holds the prompts that budgets have held back.
type Hints struct {
	Hints []Hint `json:"hints"`
}

// Hints lists them.
func (r *Runner) Hints(context.Context, struct{}) (hints Hints, err error) {
	err = r.view(func(b ledger.Ledger) { hints.Hints = slices.Collect(hintsTable.Rows(b.Tx, nil, nil)) })
	return hints, err
}
