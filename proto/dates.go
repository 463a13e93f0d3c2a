package proto

import (
	"cmp"
	"time"

	"github.com/katacron/katacron/cron/schedule"
)

// PlanningDate is a scheduled or deadline date, with the instant that it means.
type PlanningDate struct {
	Field    string    `json:"field"`
	Value    string    `json:"value"`
	Timezone string    `json:"timezone"`
	Instant  time.Time `json:"instant"`
}

// PlanningDates holds both dates of one revision of an issue; an unset one is null.
type PlanningDates struct {
	ProjectID   int64         `json:"project_id"`
	IssueUID    UID           `json:"issue_uid"`
	Revision    int64         `json:"revision"`
	ScheduledOn *PlanningDate `json:"scheduled_on"`
	DeadlineOn  *PlanningDate `json:"deadline_on"`
}

// ResolveDate reads a date in the zone named timezone ("" is UTC). A value with
// its own offset needs no zone, and resolves to UTC.
func ResolveDate(field, value, timezone string) (PlanningDate, error) {
	if instant, err := time.Parse(time.RFC3339, value); err == nil {
		date := PlanningDate{Field: field, Value: value, Timezone: "UTC", Instant: instant.UTC()}
		return date, checkInstant(field, instant)
	}
	civil, ok := parseCivil(value)
	if !ok {
		return PlanningDate{}, invalid(field,
			"%s must be a real date, as YYYY-MM-DD, YYYY-MM-DDTHH:MM[:SS] or an RFC 3339 instant", quote(value))
	}
	zone, err := schedule.Zone(timezone)
	if err != nil {
		return PlanningDate{}, invalid(KeyTimezone, "%v", err)
	}
	instant := schedule.Instant(civil, zone).UTC()
	return PlanningDate{Field: field, Value: value, Timezone: cmp.Or(timezone, "UTC"), Instant: instant}, nil
}

// parseCivil returns a wall-clock reading, carried in UTC. The first and last
// year are left out so that no zone can move it beyond what RFC 3339 can write.
func parseCivil(value string) (time.Time, bool) {
	for _, layout := range []string{time.DateOnly, "2006-01-02T15:04", "2006-01-02T15:04:05"} {
		if civil, err := time.Parse(layout, value); err == nil && len(value) == len(layout) {
			return civil, civil.Year() > 1 && civil.Year() < 9999
		}
	}
	return time.Time{}, false
}

func checkDate(field, value string) error {
	_, err := ResolveDate(field, value, "")
	return err
}

// DateReached is the payload with which the date sweeper asks for attention.
type DateReached struct {
	Field     string `json:"field"`
	Value     string `json:"value"`
	Recipient string `json:"recipient"`
	Message   string `json:"message"`
}

// RequestUID identifies the request. It is the same whenever the same date is
// reached for the same recipient, so a request that was handled stays handled.
func (d *DateReached) RequestUID(issue UID) UID {
	return DeriveUID(issue, time.Unix(0, 0), d.Field, d.Value, d.Recipient)
}

func (d *DateReached) validate(*Content) error {
	return cmp.Or(
		oneOf("field", d.Field, KeyScheduledOn, KeyDeadlineOn),
		checkDate("value", d.Value),
		CheckActor("recipient", d.Recipient),
		checkText("message", d.Message, maxMessageBytes),
	)
}

// wallClock returns what a clock in the zone reads at the instant, carried in UTC.
func wallClock(instant time.Time, timezone string) (time.Time, error) {
	zone, err := schedule.Zone(timezone)
	if err != nil {
		return time.Time{}, err
	}
	_, offset := instant.In(zone).Zone()
	return instant.UTC().Add(time.Duration(offset) * time.Second), nil
}
