package runner

import (
	"cmp"
	"reflect"
	"slices"
	"time"

	"github.com/katacron/katacron/cron/schedule"
	"github.com/katacron/katacron/internal/dispatch/jobfilter"
	"github.com/katacron/katacron/proto"
)

const (
	defaultFunctionTimeout = 60 * time.Second
	// A function's lock outlasts its timeout by this much, which leaves time to store the cursor.
	functionLockMargin = 5 * time.Second
)

// assignedJob is a job that the runner has taken. It is never changed, only replaced.
type assignedJob struct {
	proto.Duty
	Workflow    *proto.Workflow `json:"workflow,omitzero"`
	ProjectUID  proto.UID       `json:"project_uid"`
	ProjectName string          `json:"project_name"`
	Role        proto.Role      `json:"role"`
	// TakenAt is when this runner first took it.
	TakenAt time.Time `json:"taken_at"`
	// MachineName is this machine's in the project, if the daemon knows it.
	MachineName string `json:"machine_name,omitzero"`
	// Draining says that the hub has drained this machine, and DrainEndedAt is otherwise when its last drain ended.
	// Neither is set for a job placed on one.
	Draining     bool      `json:"draining,omitzero"`
	DrainEndedAt time.Time `json:"drain_ended_at,omitzero"`

	// schedule is nil unless the trigger is cron or interval, and also for an expression in a missing zone.
	schedule *schedule.Schedule
	// missingZone is a time zone that the job needs and that this machine, or its daemon, lacks.
	missingZone string
	// trigger is set only in the copy that a run is started from, if a trigger starts it.
	trigger proto.Signal
}

func (d *assignedJob) key() []byte { return slices.Concat(d.ProjectUID[:], d.Job.UID[:]) }

func (d *assignedJob) compileSchedule() *assignedJob {
	d.schedule, _ = d.Job.Definition.Trigger.Cadence(d.Job.CreatedAt) // it fails only for a missing zone
	d.missingZone = cmp.Or(d.Job.Definition.MissingZone(), d.MissingZone)
	return d
}

// sameVersion reports whether the two agree in everything that decides whether and how the job runs.
func (d *assignedJob) sameVersion(other *assignedJob) bool {
	sameDefinition := d.Job.DefinitionEventUID == other.Job.DefinitionEventUID &&
		d.Job.Revision == other.Job.Revision &&
		d.workflowVersion() == other.workflowVersion()
	sameDates := d.DateAt.Equal(other.DateAt) && d.ReadyAt.Equal(other.ReadyAt) && d.DatedAt.Equal(other.DatedAt) &&
		d.missingZone == other.missingZone
	sameIssue := d.Unready == other.Unready && d.Recipient == other.Recipient && reflect.DeepEqual(d.Lease, other.Lease)
	sameProject := d.ProjectName == other.ProjectName && d.Role == other.Role
	// These change when a clock is set back.
	sameHistory := d.Since.Equal(other.Since) && d.ResumedAt.Equal(other.ResumedAt) && d.TakenAt.Equal(other.TakenAt)
	sameMachine := d.MachineName == other.MachineName && d.AimedAt.Equal(other.AimedAt)
	sameDrain := d.Draining == other.Draining && d.DrainEndedAt.Equal(other.DrainEndedAt)
	sameWork := sameDefinition && sameHistory && slices.Equal(d.CancelledBackfills, other.CancelledBackfills)
	return sameWork && sameDates && sameIssue && sameProject && sameMachine && sameDrain
}

func (d *assignedJob) workflowVersion() proto.UID {
	if d.Workflow == nil {
		return proto.UID{}
	}
	return d.Workflow.DefinitionEventUID
}

// usesSharedLedger reports whether the project's owner, and not this runner, keeps the job's ledger.
func (d *assignedJob) usesSharedLedger() bool { return d.Job.Definition.Placement() == proto.PlaceOne }

func (d *assignedJob) forbidsOverlap() bool { return d.Job.Definition.Overlap == proto.OverlapForbid }

func (d *assignedJob) function() *proto.Function { return d.Job.Definition.Action.Function }

func (d *assignedJob) notifies() bool { return d.Job.Definition.Action.Kind == proto.ActionNotify }

// usesAgent reports whether the job's action, or a step of its workflow, is a prompt.
func (d *assignedJob) usesAgent() bool { return jobfilter.UsesAgent(&d.Job, d.Workflow) }

// issue returns the existing issue that the job's runs belong to, if there is one.
func (d *assignedJob) issue() proto.UID {
	switch policy := d.Job.Definition.Issue; {
	case policy != nil && policy.Kind == proto.IssuePerRun:
		return proto.UID{}
	case policy != nil && policy.Kind == proto.IssueExisting:
		return policy.UID
	default:
		return d.Job.Definition.Trigger.IssueUID
	}
}

// dependencies returns the workflow and the issues that the job refers to. A change to one of them may change how
// the job runs.
func (d *assignedJob) dependencies() []proto.UID {
	all := []proto.UID{d.Job.Definition.Action.WorkflowUID, d.Job.Definition.Trigger.IssueUID, d.issue()}
	return slices.DeleteFunc(all, proto.UID.IsZero)
}

func (d *assignedJob) grace() time.Duration { return d.Job.Definition.Grace() }

// resumedIfDue returns the job as it is once its pause for a time is over, so that a machine which cannot reach the
// hub resumes it too. A job placed on one needs the hub anyway, and waits for that to resume it.
func (d *assignedJob) resumedIfDue(now time.Time) *assignedJob {
	job := &d.Job.Definition
	if job.Enabled || job.IsPausedAt(now) || d.usesSharedLedger() {
		return d
	}
	resumed := *d
	resumed.ResumedAt = job.LastPausedInstant(d.Job.UpdatedAt)
	resumed.Job.Definition.Enabled, resumed.Job.Definition.PausedUntil = true, time.Time{}
	return &resumed
}

// timeout returns zero for none.
func (d *assignedJob) timeout() time.Duration {
	var timeout time.Duration
	if seconds := d.Job.Definition.TimeoutSeconds; seconds != nil {
		timeout = time.Duration(*seconds) * time.Second
	}
	if d.function() == nil {
		return timeout
	}
	return min(cmp.Or(timeout, defaultFunctionTimeout), proto.MaxLockSeconds*time.Second-functionLockMargin)
}
