package proto

import (
	"cmp"
	"fmt"
	"time"

	"github.com/katacron/katacron/cron/schedule"
)

// TriggerKind says what makes a job due.
type TriggerKind string

// The kinds of trigger.
const (
	TriggerManual         TriggerKind = "manual"
	TriggerCron           TriggerKind = "cron"
	TriggerInterval       TriggerKind = "interval"
	TriggerOnce           TriggerKind = "once"
	TriggerIssueScheduled TriggerKind = "issue-scheduled"
	TriggerIssueDeadline  TriggerKind = "issue-deadline"
	TriggerAfter          TriggerKind = "after"
)

// Trigger says when a job is due. It holds only the fields of its kind.
type Trigger struct {
	Kind            TriggerKind  `json:"kind" enum:"manual,cron,interval,once,issue-scheduled,issue-deadline,after"`
	Timezone        string       `json:"timezone,omitzero"`
	Cron            string       `json:"cron,omitzero"`
	DST             schedule.DST `json:"dst,omitzero" enum:"once,literal"`
	IntervalSeconds int64        `json:"interval_seconds,omitzero"`
	At              time.Time    `json:"at,omitzero"`
	IssueUID        UID          `json:"issue_uid,omitzero"`
	LeadSeconds     int64        `json:"lead_seconds,omitzero"`
	After           *After       `json:"after,omitzero"`
}

// Equal reports whether the two triggers say the same.
func (t Trigger) Equal(other Trigger) bool {
	same := t.At.Equal(other.At) && t.After.equal(other.After)
	t.At, t.After = other.At, other.After
	return same && t == other
}

// Schedule returns the occurrences of a cron or interval trigger, with
// intervals counted from anchor. For any other kind it returns nil.
func (t Trigger) Schedule(anchor time.Time) (*schedule.Schedule, error) {
	switch t.Kind {
	case TriggerInterval:
		return schedule.Every(time.Duration(t.IntervalSeconds) * time.Second).From(anchor), nil
	case TriggerCron:
		s, err := schedule.Parse(t.Cron, schedule.Options{Timezone: t.Timezone, DST: t.DST})
		if err != nil {
			return nil, invalid("definition.trigger.cron", "%v", err)
		}
		return s.From(anchor), nil
	default:
		return nil, nil
	}
}

// Cadence is Schedule for a job that runners take. An interval keeps in step with the job's creation, but
// also reaches back before it, so that a job which was made under a clock that ran ahead is due all the same.
// The caller leaves out what was due before the job.
func (t Trigger) Cadence(created time.Time) (*schedule.Schedule, error) {
	s, err := t.Schedule(created)
	if s == nil || s.Interval() == 0 {
		return s, err
	}
	return s.From(time.Unix(created.Unix()%int64(s.Interval()/time.Second), 0)), nil
}

func (t Trigger) onIssueDate() bool {
	return t.Kind == TriggerIssueScheduled || t.Kind == TriggerIssueDeadline
}

// outline checks the expression of a cron trigger. It needs none of this machine's zones.
func (t Trigger) outline() (schedule.Outline, error) {
	if t.Kind != TriggerCron {
		return schedule.Outline{}, nil
	}
	outline, err := schedule.Check(t.Cron, schedule.Options{Timezone: t.Timezone, DST: t.DST})
	if err != nil {
		return schedule.Outline{}, invalid("definition.trigger.cron", "%v", err)
	}
	return outline, nil
}

func (t Trigger) usesEvery() bool {
	outline, _ := t.outline() // validate reports a bad expression
	return outline.Every
}

func (t Trigger) hasInterval() bool { return t.Kind == TriggerInterval || t.usesEvery() }

func (t Trigger) validate() error {
	const path = "definition.trigger."
	context := "on a trigger of kind " + string(t.Kind)
	only := func(name string, present, belongs bool) error {
		return refused(path+name, present && !belongs, context)
	}
	if err := cmp.Or(
		oneOf(path+"kind", t.Kind,
			TriggerManual, TriggerCron, TriggerInterval, TriggerOnce, TriggerIssueScheduled, TriggerIssueDeadline,
			TriggerAfter),
		checkZoneName(path+"timezone", t.Timezone),
		only("cron", t.Cron != "", t.Kind == TriggerCron),
		only("dst", t.DST != "", t.Kind == TriggerCron),
		only("interval_seconds", t.IntervalSeconds != 0, t.Kind == TriggerInterval),
		only("at", !t.At.IsZero(), t.Kind == TriggerOnce),
		only("issue_uid", !t.IssueUID.IsZero(), t.onIssueDate()),
		only("lead_seconds", t.LeadSeconds != 0, t.Kind == TriggerIssueDeadline),
		only("after", t.After != nil, t.Kind == TriggerAfter),
	); err != nil {
		return err
	}
	switch t.Kind {
	case TriggerCron:
		_, err := t.outline()
		return cmp.Or(
			checkNotBlank(path+"cron", t.Cron),
			oneOf(path+"dst", cmp.Or(t.DST, schedule.DSTOnce), schedule.DSTOnce, schedule.DSTLiteral),
			err,
		)
	case TriggerInterval:
		return checkRange(path+"interval_seconds", t.IntervalSeconds, 1, maxSeconds)
	case TriggerAfter:
		return t.After.validate(path + "after")
	case TriggerOnce:
		return cmp.Or(required(path+"at", !t.At.IsZero()), checkInstant(path+"at", t.At))
	case TriggerIssueScheduled, TriggerIssueDeadline:
		return cmp.Or(
			required(path+"issue_uid", !t.IssueUID.IsZero()),
			checkRange(path+"lead_seconds", t.LeadSeconds, 0, maxSeconds),
		)
	default:
		return nil
	}
}

// KeyAt returns the occurrence key of a one-shot, or of an issue's date, that lies at the given instant.
func (t Trigger) KeyAt(at time.Time) string {
	return string(t.Kind) + ":" + at.UTC().Format(time.RFC3339Nano)
}

// String says in a few words when the trigger is due.
func (t Trigger) String() string {
	when := cmp.Or(t.Cron, string(t.Kind))
	switch {
	case t.Kind == TriggerInterval:
		return "every " + (time.Duration(t.IntervalSeconds) * time.Second).String()
	case t.Kind == TriggerOnce:
		return t.At.UTC().Format(time.RFC3339)
	case len(t.Upstream()) == 1:
		return "after another job's " + t.After.outcomeNoun()
	case len(t.Upstream()) > 1:
		return fmt.Sprintf("after the %s of %d jobs", t.After.outcomeNoun(), len(t.Upstream()))
	case t.Kind == TriggerCron && t.Timezone != "":
		return when + " " + t.Timezone
	default:
		return when
	}
}

// Grace returns how late a runner may start an occurrence under catchup skip. Even with no grace, an occurrence is
// on time for as long as it takes to notice and claim it.
func (d JobDefinition) Grace() time.Duration {
	const usual, least = 300 * time.Second, 2 * time.Second
	if d.GraceSeconds == nil {
		return usual
	}
	return max(time.Duration(*d.GraceSeconds)*time.Second, least)
}

// When says in a few words when a job is due or, if it has only a period, how often it is expected.
func (d JobDefinition) When() string {
	if d.Trigger.Kind == TriggerManual && d.Period() > 0 {
		return "expected every " + d.Period().String()
	}
	return d.Trigger.String()
}
