package tracker

import (
	"cmp"

	"github.com/katacron/katacron/proto"
)

// PlanningDates returns an issue's dates with the instants they mean. It reads no clock.
func (r Reader) PlanningDates(ref string) (proto.PlanningDates, error) {
	head, err := r.Find(ref)
	if err != nil {
		return proto.PlanningDates{}, err
	}
	issue := r.Issue(head.UID)
	scheduled, err1 := r.date(&issue, proto.KeyScheduledOn)
	deadline, err2 := r.date(&issue, proto.KeyDeadlineOn)
	return proto.PlanningDates{
		ProjectID:   issue.ProjectID,
		IssueUID:    issue.UID,
		Revision:    issue.Revision,
		ScheduledOn: scheduled,
		DeadlineOn:  deadline,
	}, cmp.Or(err1, err2)
}

// date resolves one field, or returns nil if it is unset. The zone is the
// issue's, then its recurrence's (for a scheduled date only), then the daemon's.
func (r Reader) date(issue *proto.Issue, field string) (*proto.PlanningDate, error) {
	value := issue.Metadata.Text(field)
	if value == "" {
		return nil, nil
	}
	var series proto.Recurrence
	if field == proto.KeyScheduledOn {
		series, _ = r.View.Recurrence(r.Project.UID, issue.RecurrenceUID)
	}
	zone := cmp.Or(issue.Metadata.Text(proto.KeyTimezone), series.Timezone, r.Timezone)
	date, err := proto.ResolveDate(field, value, zone)
	return &date, err
}

// ready reports whether nothing defers an issue. A deadline never does.
func (r Reader) ready(issue *proto.Issue) bool {
	scheduled, err := r.date(issue, proto.KeyScheduledOn)
	later := err == nil && scheduled != nil && scheduled.Instant.After(r.View.Now())
	return !later && issue.Metadata[proto.KeySomeday].Kind() != 't'
}
