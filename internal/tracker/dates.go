package tracker

import (
	"cmp"
	"time"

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

// date resolves one field, or returns nil if it is unset.
func (r Reader) date(issue *proto.Issue, field string) (*proto.PlanningDate, error) {
	value := issue.Metadata.Text(field)
	if value == "" {
		return nil, nil
	}
	zone := r.zoneOf(issue, field)
	date, err := proto.ResolveDate(field, value, zone)
	switch {
	case err == nil:
		return &date, nil
	case proto.ZoneIsMissing(zone):
		return nil, proto.Errorf(proto.CodeConflict,
			"the %s of issue %s cannot be read: %s", field, issue.ShortID, proto.MissingZoneText(zone))
	default:
		return nil, err
	}
}

// zoneOf returns the zone of a date: the issue's, then its recurrence's (for a scheduled date only), then the daemon's.
func (r Reader) zoneOf(issue *proto.Issue, field string) string {
	var series proto.Recurrence
	if field == proto.KeyScheduledOn {
		series, _ = r.View.Recurrence(r.Project.UID, issue.RecurrenceUID)
	}
	return cmp.Or(issue.Metadata.Text(proto.KeyTimezone), series.Timezone, r.Timezone)
}

// InstantOf returns the instant of one of an issue's dates, or zero if the issue or the date is not there.
// If this machine lacks the date's zone, it returns that zone instead.
func (r Reader) InstantOf(uid proto.UID, field string) (at time.Time, missingZone string) {
	issue := r.Issue(uid)
	date, err := r.date(&issue, field)
	switch {
	case err != nil:
		return at, r.zoneOf(&issue, field)
	case date == nil:
		return at, ""
	default:
		return date.Instant, ""
	}
}

// ready reports whether nothing defers an issue. A deadline never does, and a scheduled date that cannot be read here
// always does.
func (r Reader) ready(issue *proto.Issue) bool {
	scheduled, err := r.date(issue, proto.KeyScheduledOn)
	deferred := err != nil || scheduled != nil && scheduled.Instant.After(r.View.Now())
	return !deferred && issue.Metadata[proto.KeySomeday].Kind() != 't'
}
