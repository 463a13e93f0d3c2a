package proto

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/katacron/katacron/cron/schedule"
)

// JobDefinition says when a job is due and what should happen then.
type JobDefinition struct {
	Version        int               `json:"version"`
	Kind           string            `json:"kind" enum:"job"`
	Enabled        bool              `json:"enabled" required:"false"`
	Trigger        Trigger           `json:"trigger"`
	Action         Action            `json:"action"`
	Issue          *IssuePolicy      `json:"issue,omitzero"`
	Overlap        Overlap           `json:"overlap" enum:"forbid,allow"`
	Catchup        schedule.Catchup  `json:"catchup" enum:"skip,latest,all"`
	CheckoutKey    string            `json:"checkout_key,omitzero"`
	GraceSeconds   *int64            `json:"grace_seconds,omitzero"`
	TimeoutSeconds *int64            `json:"timeout_seconds,omitzero"`
	SecretRefs     map[string]string `json:"secret_refs,omitempty"`
	Options        jsontext.Value    `json:"options,omitzero"`
	Runner         RunnerOptions     `json:"runner,omitzero"`
	Monitor        *Monitor          `json:"monitor,omitzero"`
	// PausedUntil is when the pause of a job that is not enabled ends by itself. It needs FeatureFleet.
	PausedUntil time.Time `json:"paused_until,omitzero"`
}

// Overlap says whether a job may start while an earlier run is going.
type Overlap string

// The overlap policies.
const (
	OverlapForbid Overlap = "forbid"
	OverlapAllow  Overlap = "allow"
)

// ActionKind says what a job does.
type ActionKind string

// The kinds of action.
const (
	ActionExecute ActionKind = "execute"
	ActionNotify  ActionKind = "notify"
)

// OwnerOrAuthor is the recipient that means the issue's owner, or its author when it has none.
const OwnerOrAuthor = "current-owner-or-author"

// Action is what a job does when it is due.
type Action struct {
	Kind        ActionKind `json:"kind" enum:"execute,notify"`
	Prompt      string     `json:"prompt,omitzero"`
	WorkflowUID UID        `json:"workflow_uid,omitzero"`
	Command     string     `json:"command,omitzero"`
	Function    *Function  `json:"function,omitzero"`
	Recipient   string     `json:"recipient,omitzero"`
	Message     string     `json:"message,omitzero"`
}

// IssuePolicyKind says which issue a job's work is recorded on.
type IssuePolicyKind string

// The kinds of issue policy.
const (
	IssueExisting IssuePolicyKind = "existing"
	IssuePerRun   IssuePolicyKind = "per-run"
	// IssueOnFailure keeps one issue open while the job is failing.
	IssueOnFailure IssuePolicyKind = "on-failure"
)

// IssuePolicy names the issue of a job, or describes the one made for each occurrence.
type IssuePolicy struct {
	Kind                   IssuePolicyKind `json:"kind" enum:"existing,per-run,on-failure"`
	UID                    UID             `json:"uid,omitzero"`
	Title                  string          `json:"title,omitzero"`
	Body                   string          `json:"body,omitzero"`
	ParentUID              UID             `json:"parent_uid,omitzero"`
	ScheduledOffsetSeconds *int64          `json:"scheduled_offset_seconds,omitzero"`
	DeadlineOffsetSeconds  *int64          `json:"deadline_offset_seconds,omitzero"`
}

// Native reports whether the owning daemon delivers this job itself, as child
// issues. Adapters must leave such a job alone.
func (d JobDefinition) Native() bool {
	return d.Action.Kind == ActionNotify && d.Issue != nil && d.Issue.Kind == IssuePerRun
}

// HasRuns reports whether anything runs the job, as opposed to the daemon delivering it.
func (d JobDefinition) HasRuns() bool { return !d.Native() && !d.Swept() }

// Parent returns the issue that a native job is bound to, and none for any other job.
func (d JobDefinition) Parent() UID {
	if !d.Native() {
		return UID{}
	}
	return d.Issue.ParentUID
}

// Validate checks every rule that needs no stored state, and that this machine knows the job's time zones.
func (d JobDefinition) Validate() error { return cmp.Or(d.checkShape(), d.checkZonesKnown()) }

// checkShape checks the rules that give the same answer on every machine.
func (d JobDefinition) checkShape() error {
	monitorsNoRuns := d.Monitor != nil && !d.HasRuns()
	return cmp.Or(
		checkVersion("definition.version", d.Version),
		oneOf("definition.kind", d.Kind, "job"),
		checkInstant("definition.paused_until", d.PausedUntil),
		refused("definition.paused_until", d.Enabled && !d.PausedUntil.IsZero(), "on a job that is enabled"),
		d.Trigger.validate(),
		d.validateAction(),
		d.validateIssue(),
		oneOf("definition.overlap", d.Overlap, OverlapForbid, OverlapAllow),
		oneOf("definition.catchup", d.Catchup, schedule.CatchupSkip, schedule.CatchupLatest, schedule.CatchupAll),
		checkOptionalRange("definition.grace_seconds", d.GraceSeconds, 0, maxSeconds),
		checkOptionalRange("definition.timeout_seconds", d.TimeoutSeconds, 0, maxSeconds),
		d.validateNames(),
		checkOptions("definition.options", d.Options),
		d.validateNative(),
		d.validateRunner(),
		d.Monitor.validate(),
		refused("definition.monitor", monitorsNoRuns, "on a job that the daemon delivers itself, which has no runs"),
		refused("definition.monitor.period_seconds", d.Period() != 0 && d.Placement() != PlaceExternal,
			"on a job that runners take, whose schedule says when a run is expected"),
		checkEncodedSize("definition", d, MaxDefinitionBytes),
	)
}

func (d JobDefinition) validateAction() error {
	a := d.Action
	switch a.Kind {
	case ActionExecute:
		const context = "on an execute job"
		works := countTrue(!blank(a.Prompt), !a.WorkflowUID.IsZero(), !blank(a.Command), a.Function != nil)
		if works > 1 || works == 0 && d.Runner.Placement != PlaceExternal {
			return invalid("definition.action",
				"needs exactly one of a non-blank prompt, a workflow_uid, a command and a function")
		}
		if d.Issue == nil {
			return invalid("definition.issue", "is required %s", context)
		}
		badCommand := a.Command != "" && blank(a.Command) || strings.ContainsRune(a.Command, 0)
		return cmp.Or(
			refused("definition.action.prompt", a.Prompt != "" && blank(a.Prompt), "to be blank"),
			refused("definition.action.command", badCommand, "to be blank or to hold a NUL character"),
			a.Function.validate(),
			refused("definition.checkout_key", a.Function != nil && d.CheckoutKey != "", "on a function job"),
			refused("definition.secret_refs", a.Function != nil && len(d.SecretRefs) > 0,
				"on a function job, whose token is in the runner's config"),
			refused("definition.action.recipient", a.Recipient != "", context),
			refused("definition.action.message", a.Message != "", context),
			refused("definition.trigger.kind", d.Trigger.Kind == TriggerIssueDeadline,
				"to be issue-deadline "+context+": a deadline can only notify"),
		)
	case ActionNotify:
		const context = "on a notify job"
		if blank(a.Message) && a.Recipient != OwnerOrAuthor && a.Recipient != "" && !d.Native() {
			return invalid("definition.action.message",
				"is required unless the recipient is %s or the job is native", OwnerOrAuthor)
		}
		if d.Issue == nil && !d.Trigger.onIssueDate() {
			return invalid("definition.issue",
				"is required %s, unless its trigger is issue-scheduled or issue-deadline", context)
		}
		return cmp.Or(
			CheckAddress("definition.action.recipient", a.Recipient),
			checkBytes("definition.action.message", a.Message, maxMessageBytes),
			refused("definition.action.prompt", a.Prompt != "", context),
			refused("definition.action.workflow_uid", !a.WorkflowUID.IsZero(), context),
			refused("definition.action.command", a.Command != "", context),
			refused("definition.action.function", a.Function != nil, context),
			refused("definition.checkout_key", d.CheckoutKey != "", context),
		)
	default:
		return oneOf("definition.action.kind", a.Kind, ActionExecute, ActionNotify)
	}
}

func (d JobDefinition) validateIssue() error {
	p := d.Issue
	if p == nil {
		return nil
	}
	switch p.Kind {
	case IssueExisting:
		const context = "in an existing issue policy"
		other := d.Action.Kind == ActionNotify && d.Trigger.onIssueDate() && p.UID != d.Trigger.IssueUID
		return cmp.Or(
			required("definition.issue.uid", !p.UID.IsZero()),
			refused("definition.issue.uid", other, "to differ from trigger.issue_uid, which this job notifies"),
			refused("definition.issue.title", p.Title != "", context),
			refused("definition.issue.body", p.Body != "", context),
			refused("definition.issue.parent_uid", !p.ParentUID.IsZero(), context),
			p.refuseOffsets(context),
		)
	case IssuePerRun:
		titleChars := maxTitleChars
		if d.Native() {
			titleChars = maxNativeTitleChars
		}
		return cmp.Or(
			checkTitle("definition.issue.title", p.Title, titleChars),
			refused("definition.issue.uid", !p.UID.IsZero(), "in a per-run issue policy"),
			refused("definition.issue.parent_uid", !d.Native() && !p.ParentUID.IsZero(), "on an execute job"),
			checkOffset("definition.issue.scheduled_offset_seconds", p.ScheduledOffsetSeconds),
			checkOffset("definition.issue.deadline_offset_seconds", p.DeadlineOffsetSeconds),
		)
	case IssueOnFailure:
		hasOtherFields := *p != IssuePolicy{Kind: IssueOnFailure}
		return cmp.Or(
			refused("definition.issue.kind", d.Action.Kind == ActionNotify, "to be on-failure on a notify job"),
			refused("definition.issue", hasOtherFields, "to have any field but kind in an on-failure issue policy"),
		)
	default:
		return oneOf("definition.issue.kind", p.Kind, IssueExisting, IssuePerRun, IssueOnFailure)
	}
}

func checkOffset(field string, seconds *int64) error {
	return checkOptionalRange(field, seconds, -maxSeconds, maxSeconds)
}

func (p *IssuePolicy) refuseOffsets(context string) error {
	return cmp.Or(
		refused("definition.issue.scheduled_offset_seconds", p.ScheduledOffsetSeconds != nil, context),
		refused("definition.issue.deadline_offset_seconds", p.DeadlineOffsetSeconds != nil, context),
	)
}

func (d JobDefinition) validateNames() error {
	for _, variable := range slices.Sorted(maps.Keys(d.SecretRefs)) {
		if err := checkPortable("definition.secret_refs", variable); err != nil {
			return err
		}
		// The value is not shown: it may be the secret itself, pasted by mistake.
		if !portable(d.SecretRefs[variable]) {
			return invalid("definition.secret_refs."+variable, portableRule)
		}
	}
	if d.CheckoutKey == "" {
		return nil
	}
	return checkPortable("definition.checkout_key", d.CheckoutKey)
}

func (d JobDefinition) validateNative() error {
	if !d.Native() {
		return nil
	}
	const context = "on a native job (notify with a per-run issue)"
	t := d.Trigger
	switch {
	case d.Issue.ParentUID.IsZero():
		return invalid("definition.issue.parent_uid", "is required %s; with the CLI, pass --parent REF", context)
	case t.Kind != TriggerCron && t.Kind != TriggerInterval:
		return invalid("definition.trigger.kind", "must be cron or interval %s, not %s", context, quote(t.Kind))
	case t.Kind == TriggerInterval && t.IntervalSeconds < minNativeInterval:
		return invalid("definition.trigger.interval_seconds",
			"must be at least %d %s, not %d", minNativeInterval, context, t.IntervalSeconds)
	case t.usesEvery():
		return invalid("definition.trigger.cron", "@every is not allowed %s; use an interval trigger", context)
	case d.Overlap != OverlapAllow:
		return invalid("definition.overlap", "must be allow %s, not %s", context, quote(d.Overlap))
	case d.Catchup == schedule.CatchupSkip && !positive(d.GraceSeconds):
		return invalid("definition.grace_seconds",
			"must be positive %s when catchup is skip, or every occurrence would be too old to deliver", context)
	}
	return cmp.Or(
		d.Issue.refuseOffsets(context),
		refused("definition.timeout_seconds", positive(d.TimeoutSeconds), context),
		refused("definition.secret_refs", len(d.SecretRefs) > 0, context),
		refused("definition.options", !absent(d.Options) && !emptyObject(d.Options), context),
	)
}

func positive(n *int64) bool { return n != nil && *n > 0 }

func countTrue(conditions ...bool) (n int) {
	for _, condition := range conditions {
		if condition {
			n++
		}
	}
	return n
}
