package mcp

import (
	"cmp"
	"maps"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/katacron/katacron/cron/schedule"
	"github.com/katacron/katacron/internal/jobclient"
	"github.com/katacron/katacron/internal/jobfile"
	"github.com/katacron/katacron/internal/textio"
	"github.com/katacron/katacron/proto"
)

// seconds is a length of time, written as on the command line.
type seconds int64

// noLength is what the empty string stands for. It differs from zero for a grace, whose default is not zero.
const noLength seconds = -1

// UnmarshalText implements encoding.TextUnmarshaler.
func (s *seconds) UnmarshalText(text []byte) error {
	if len(text) == 0 {
		*s = noLength
		return nil
	}
	length, err := textio.ParsePeriod(string(text))
	if err != nil || length < 0 || length%time.Second != 0 {
		return invalid("must be a length of time in whole seconds, %s, not %.40q", aLength, text)
	}
	*s = seconds(length / time.Second)
	return nil
}

// jobFields is what add_job and change_job can say of a job. A field that is nil leaves the definition as it is.
type jobFields struct {
	Cron         *string             `json:"cron,omitzero"`
	Timezone     *string             `json:"timezone,omitzero"`
	Every        *seconds            `json:"every,omitzero"`
	At           *string             `json:"at,omitzero"`
	After        []string            `json:"after,omitzero"`
	AfterOutcome *proto.AfterOutcome `json:"after_outcome,omitzero"`
	Manual       bool                `json:"manual,omitzero"`

	Command  *string            `json:"command,omitzero"`
	Prompt   *string            `json:"prompt,omitzero"`
	Agent    *string            `json:"agent,omitzero"`
	Workflow *string            `json:"workflow,omitzero"`
	Function *string            `json:"function,omitzero"`
	Input    jsontext.Value     `json:"input,omitzero"`
	Checkout *string            `json:"checkout,omitzero"`
	Env      map[string]*string `json:"env,omitzero"`
	Secrets  map[string]*string `json:"secrets,omitzero"`

	Retries      *int64            `json:"retries,omitzero"`
	RetryDelay   *seconds          `json:"retry_delay,omitzero"`
	RetryBackoff *int64            `json:"retry_backoff,omitzero"`
	Timeout      *seconds          `json:"timeout,omitzero"`
	Grace        *seconds          `json:"grace,omitzero"`
	Overlap      *proto.Overlap    `json:"overlap,omitzero"`
	Catchup      *schedule.Catchup `json:"catchup,omitzero"`
	Placement    *proto.Placement  `json:"placement,omitzero"`
	On           *proto.Target     `json:"on,omitzero"`

	Monitor   *bool    `json:"monitor,omitzero"`
	Period    *seconds `json:"period,omitzero"`
	LateAfter *seconds `json:"late_after,omitzero"`
	Failures  *int64   `json:"failures,omitzero"`
	Notify    *string  `json:"notify,omitzero"`

	Paused      *bool     `json:"paused,omitzero"`
	PausedUntil time.Time `json:"paused_until,omitzero"`
}

const (
	triggerFields = "cron, every, at, after and manual"
	actionFields  = "command, prompt, workflow and function"
)

func (f *jobFields) countTriggers() int {
	return countTrue(f.Cron != nil, f.Every != nil, f.At != nil, f.After != nil, f.Manual)
}

func (f *jobFields) countActions() int {
	return countTrue(f.Command != nil, f.Prompt != nil, f.Workflow != nil, f.Function != nil)
}

func countTrue(conditions ...bool) (n int) {
	for _, condition := range conditions {
		if condition {
			n++
		}
	}
	return n
}

func set[T any](field, given *T) {
	if given != nil {
		*field = *given
	}
}

func setSeconds(field *int64, given *seconds) {
	if given != nil {
		*field = int64(max(*given, 0))
	}
}

func setOptionalSeconds(field **int64, given *seconds) {
	switch {
	case given == nil:
	case *given == noLength:
		*field = nil
	default:
		*field = (*int64)(given)
	}
}

// withVariables returns the variables with some set, and with those removed that are nil.
func withVariables(present map[string]string, given map[string]*string) map[string]string {
	all := map[string]string{}
	maps.Copy(all, present)
	for name, value := range given {
		delete(all, name)
		if value != nil {
			all[name] = *value
		}
	}
	return all
}

// applyTo writes the fields into a definition. Whether the result is a valid job is for the daemon to say.
func (f *jobFields) applyTo(c *call, d *proto.JobDefinition) error {
	formerKind, formerDefault := d.Trigger.Kind, jobfile.DefaultCatchup(d)
	if err := f.applyTrigger(c, &d.Trigger); err != nil {
		return err
	}
	if err := f.applyAction(c, &d.Action); err != nil {
		return err
	}
	setOptionalSeconds(&d.TimeoutSeconds, f.Timeout)
	setOptionalSeconds(&d.GraceSeconds, f.Grace)
	if d.Trigger.Kind != formerKind && d.Catchup == formerDefault {
		d.Catchup = jobfile.DefaultCatchup(d)
	}
	set(&d.Catchup, f.Catchup)
	set(&d.Overlap, f.Overlap)
	set(&d.CheckoutKey, f.Checkout)
	d.SecretRefs = withVariables(d.SecretRefs, f.Secrets)
	f.applyRunner(&d.Runner)
	return cmp.Or(f.applyMonitor(d), f.applyPause(c, d))
}

func (f *jobFields) applyTrigger(c *call, t *proto.Trigger) (err error) {
	become := func(kind proto.TriggerKind) {
		if t.Kind != kind {
			*t = proto.Trigger{Kind: kind, Timezone: t.Timezone}
		}
	}
	switch {
	case f.countTriggers() > 1:
		return invalid("give only one of %s", triggerFields)
	case f.Manual:
		become(proto.TriggerManual)
	case f.Cron != nil:
		become(proto.TriggerCron)
		t.Cron = *f.Cron
	case f.Every != nil:
		become(proto.TriggerInterval)
		setSeconds(&t.IntervalSeconds, f.Every)
	case f.At != nil:
		become(proto.TriggerOnce)
		t.At, err = c.instantOrNow(*f.At)
	case f.After != nil:
		become(proto.TriggerAfter)
		t.After = cmp.Or(t.After, new(proto.After))
		t.After.JobUIDs, err = c.findJobs(f.After)
	}
	set(&t.Timezone, f.Timezone)
	if f.AfterOutcome != nil {
		if t.After == nil {
			return invalid("after_outcome: goes with after")
		}
		t.After.Outcome = *f.AfterOutcome
	}
	return err
}

func (c *call) instantOrNow(at string) (time.Time, error) {
	if at == "now" {
		return jobclient.DueNow(c.ctx, c.daemon)
	}
	instant, err := time.Parse(time.RFC3339, at)
	if err != nil {
		return instant, invalid("at: must be now or %s, not %.40q", anInstant, at)
	}
	return instant, c.checkAhead("at", instant)
}

// checkAhead refuses an instant that has passed. A model is often wrong about the date, and the job would run at once.
func (c *call) checkAhead(field string, instant time.Time) error {
	status, err := c.daemon.Status(c.ctx)
	if err == nil && !instant.After(status.Now) {
		return invalid("%s: %s has passed; the daemon's time is %s",
			field, instant.Format(time.RFC3339), status.Now.UTC().Format(time.RFC3339))
	}
	return err
}

func (c *call) findJobs(refs []string) (uids []proto.UID, err error) {
	if len(refs) > proto.MaxUpstreamJobs {
		return nil, invalid("after: may name at most %d jobs, not %d", proto.MaxUpstreamJobs, len(refs))
	}
	uids = make([]proto.UID, len(refs))
	for i, ref := range refs {
		if uids[i], err = c.findJob(ref); err != nil {
			return nil, err
		}
	}
	return uids, nil
}

func (f *jobFields) applyAction(c *call, a *proto.Action) (err error) {
	if f.countActions() > 1 {
		return invalid("give only one of %s", actionFields)
	}
	function := cmp.Or(a.Function, new(proto.Function))
	if f.countActions() == 1 {
		*a = proto.Action{Kind: proto.ActionExecute}
	}
	set(&a.Command, f.Command)
	set(&a.Prompt, f.Prompt)
	if f.Workflow != nil {
		a.WorkflowUID, err = jobclient.FindWorkflow(c.ctx, c.project, *f.Workflow)
	}
	if f.Function != nil {
		function.Name = *f.Function
		a.Function = function
	}
	if f.Input != nil {
		if a.Function == nil {
			return invalid("input: goes with function")
		}
		a.Function.Input = f.Input
	}
	return err
}

func (f *jobFields) applyRunner(r *proto.RunnerOptions) {
	set(&r.Placement, f.Placement)
	set(&r.Target, f.On)
	set(&r.Agent, f.Agent)
	r.Env = withVariables(r.Env, f.Env)
	set(&r.Retries, f.Retries)
	if r.Retries == 0 {
		r.RetryDelaySeconds, r.RetryBackoff = 0, 0
	}
	setSeconds(&r.RetryDelaySeconds, f.RetryDelay)
	set(&r.RetryBackoff, f.RetryBackoff)
}

func (f *jobFields) applyMonitor(d *proto.JobDefinition) error {
	implied := f.Period != nil || f.LateAfter != nil || f.Failures != nil || f.Notify != nil
	switch off := f.Monitor != nil && !*f.Monitor; {
	case off && implied:
		return invalid("monitor: cannot be false beside period, late_after, failures or notify")
	case off:
		d.Monitor = nil
	case implied || f.Monitor != nil:
		d.Monitor = cmp.Or(d.Monitor, new(proto.Monitor))
		setSeconds(&d.Monitor.PeriodSeconds, f.Period)
		setSeconds(&d.Monitor.LateAfterSeconds, f.LateAfter)
		set(&d.Monitor.Failures, f.Failures)
		set(&d.Monitor.Notify, f.Notify)
	}
	if d.Period() > 0 && f.Grace != nil && *f.Grace != noLength {
		return invalid("grace: has no effect on a job with a period; late_after says how late its report may be")
	}
	return nil
}

func (f *jobFields) applyPause(c *call, d *proto.JobDefinition) error {
	timed := !f.PausedUntil.IsZero()
	switch {
	case timed && f.Paused != nil && !*f.Paused:
		return invalid("paused: cannot be false beside paused_until")
	case timed:
		d.Enabled, d.PausedUntil = false, f.PausedUntil
		return c.checkAhead("paused_until", f.PausedUntil)
	case f.Paused != nil:
		d.Enabled, d.PausedUntil = !*f.Paused, time.Time{}
	}
	return nil
}
