package console

import (
	"strings"
	"time"

	"github.com/katacron/katacron/cron/schedule"
	"github.com/katacron/katacron/proto"
)

// jobInWords is inWords for a job, which may have active hours, or a period in place of a schedule.
func jobInWords(d *proto.JobDefinition) string {
	if d.Trigger.Kind == proto.TriggerManual && d.Period() > 0 {
		return "Expected within " + schedule.DurationWords(d.Period()) + " of its last run"
	}
	words := inWords(d.Trigger)
	if hours := d.Runner.ActiveHours; hours != nil {
		words += strings.TrimSuffix(", from "+hours.Start+" to "+hours.End+" "+hours.Timezone, " ")
	}
	return words
}

// inWords says when a trigger is due. One whose schedule cannot be parsed is shown as written.
func inWords(t proto.Trigger) string {
	switch t.Kind {
	case proto.TriggerManual:
		return "Only when triggered"
	case proto.TriggerAfter:
		return "Runs " + t.String()
	case proto.TriggerOnce:
		return "Once, on " + t.At.UTC().Format("2 Jan 2006 at 15:04 UTC")
	case proto.TriggerIssueScheduled:
		return "On its issue's scheduled date"
	case proto.TriggerIssueDeadline:
		if t.LeadSeconds > 0 {
			return schedule.DurationWords(time.Duration(t.LeadSeconds)*time.Second) + " before its issue's deadline"
		}
		return "At its issue's deadline"
	}
	s, err := t.Schedule(time.Time{})
	if err != nil || s == nil {
		return t.String()
	}
	return s.Words()
}

func joinWithAnd(items []string) string {
	if last := len(items) - 1; last > 0 {
		return strings.Join(items[:last], ", ") + " and " + items[last]
	}
	return strings.Join(items, "")
}
