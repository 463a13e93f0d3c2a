package proto

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/teambition/rrule-go"
)

// IssueTemplate is what each issue of a recurrence starts as.
type IssueTemplate struct {
	Title    string   `json:"title"`
	Body     string   `json:"body,omitzero"`
	Owner    string   `json:"owner,omitzero"`
	Metadata Metadata `json:"metadata,omitempty"`
}

// Series is an RFC 5545 rule and the issue it repeats. DTStart is a local date,
// or date and time, in Timezone.
type Series struct {
	RRule    string        `json:"rrule"`
	DTStart  string        `json:"dtstart"`
	Timezone string        `json:"timezone,omitzero"`
	Template IssueTemplate `json:"template"`
}

const (
	firstSeriesYear = 2000
	lastSeriesYear  = 2199
	maxRuleInterval = 1000
	// The rule library looks for a date that never occurs until the year 9999.
	// The calendar repeats every 400 years, so rules run that many cycles ahead,
	// where the search ends soon.
	seriesShiftYears = 19 * 400
)

// Next returns the first occurrence after the given one (the zero time asks for
// the very first) and its text as a date. An occurrence is a wall-clock reading
// carried in UTC, so that it does not change with the zone's rules.
func (s *Series) Next(after time.Time) (occurrence time.Time, date string, ok bool) {
	rule, until, err := s.rule()
	if err != nil {
		return time.Time{}, "", false
	}
	next := rule.After(after.AddDate(seriesShiftYears, 0, 0), false)
	if next.IsZero() {
		return time.Time{}, "", false
	}
	occurrence = next.AddDate(-seriesShiftYears, 0, 0)
	date = occurrence.Format("2006-01-02T15:04:05")[:len(s.DTStart)]
	return occurrence, date, until.IsZero() || !occurrence.After(until)
}

func (s *Series) rule() (rule *rrule.RRule, until time.Time, err error) {
	start, ok := parseCivil(s.DTStart)
	if !ok || start.Year() < firstSeriesYear || start.Year() > lastSeriesYear {
		return nil, until, invalid("dtstart", "%s must be YYYY-MM-DD or YYYY-MM-DDTHH:MM[:SS], in the years %d to %d",
			quote(s.DTStart), firstSeriesYear, lastSeriesYear)
	}
	text := strings.ToUpper(strings.TrimSuffix(strings.TrimSpace(s.RRule), ";"))
	option, err := rrule.StrToROption(text)
	if err == nil {
		err = checkRuleParts(text, option)
	}
	if err == nil {
		until, err = s.localUntil(text, option.Until)
	}
	if err == nil {
		option.Dtstart, option.Until = start.AddDate(seriesShiftYears, 0, 0), time.Time{}
		rule, err = rrule.NewRRule(*option)
	}
	if err != nil {
		return nil, until, invalid("rrule",
			"%s is not a usable rule, such as FREQ=WEEKLY;BYDAY=MO: %v", quote(s.RRule), err)
	}
	return rule, until, nil
}

// localUntil turns the rule's UNTIL into a wall-clock reading. A date includes its whole day.
func (s *Series) localUntil(text string, until time.Time) (time.Time, error) {
	_, value, _ := strings.Cut(text, "UNTIL=")
	value, _, _ = strings.Cut(value, ";")
	switch {
	case strings.HasSuffix(value, "Z"):
		return wallClock(until, s.Timezone)
	case len(value) == len("20060102"):
		return until.Add(24*time.Hour - time.Second), nil
	default:
		return until, nil
	}
}

func checkRuleParts(text string, o *rrule.ROption) error {
	// The rule library reads a zero as a part left out: COUNT=0 would never end.
	notPositive := func(part string, n int) bool { return n < 1 && strings.Contains(text, part+"=") }
	inMonth := o.Freq == rrule.MONTHLY || len(o.Bymonth) > 0
	switch {
	case o.Freq > rrule.DAILY:
		return Errorf(CodeValidation,
			"FREQ must be DAILY, WEEKLY, MONTHLY or YEARLY; use a native job for more than one issue a day")
	case !o.Dtstart.IsZero() || len(o.Byhour)+len(o.Byminute)+len(o.Bysecond) > 0:
		return Errorf(CodeValidation,
			"the start and the time of day come from dtstart, not from DTSTART, BYHOUR, BYMINUTE or BYSECOND")
	case len(o.Byeaster) > 0:
		return Errorf(CodeValidation, "BYEASTER is not part of RFC 5545")
	case o.Interval > maxRuleInterval || notPositive("INTERVAL", o.Interval) || notPositive("COUNT", o.Count):
		return Errorf(CodeValidation, "INTERVAL must be from 1 to %d, and COUNT positive", maxRuleInterval)
	case inMonth && slices.ContainsFunc(o.Byweekday, func(d rrule.Weekday) bool { return d.N() > 5 || d.N() < -5 }):
		return Errorf(CodeValidation, "a month has each weekday at most 5 times")
	default:
		return nil
	}
}

// Validate checks the rule and the template.
func (s *Series) Validate() error {
	if err := cmp.Or(s.checkShape(), s.Template.Metadata.CheckOrdinary("template.metadata")); err != nil {
		return err
	}
	if _, _, ok := s.Next(time.Time{}); !ok {
		return invalid("rrule", "%s never occurs on or after dtstart %s", quote(s.RRule), s.DTStart)
	}
	hasDate := s.Template.Metadata[KeyScheduledOn] != nil
	return refused("template.metadata."+KeyScheduledOn, hasDate, "in a template: the rule sets it")
}

// checkShape leaves out the template's keys. A stored template may predate a
// key's reservation; it stays readable, and is refused when it is materialized.
func (s *Series) checkShape() error {
	if err := cmp.Or(checkText("rrule", s.RRule, maxNameBytes), checkZone("timezone", s.Timezone)); err != nil {
		return err
	}
	for _, value := range s.Template.Metadata {
		if err := checkOpaque("template.metadata", value, nil); err != nil {
			return err
		}
	}
	_, _, err := s.rule()
	return cmp.Or(err,
		checkTitle("template.title", s.Template.Title, maxTitleChars),
		checkOptionalActor("template.owner", s.Template.Owner),
		checkEncodedSize("template", &s.Template, MaxDefinitionBytes),
	)
}

// RecurrenceDocument is one whole version of a recurrence, and the payload of its events.
type RecurrenceDocument struct {
	UID UID `json:"uid"`
	Series
	Author    string    `json:"author"`
	CreatedAt time.Time `json:"created_at"`
	DeletedAt time.Time `json:"deleted_at,omitzero"`
}

func (d *RecurrenceDocument) validate(event *Content) error {
	return cmp.Or(
		required("uid", !d.UID.IsZero()),
		CheckActor("author", d.Author),
		checkTombstone(event.Type == RecurrenceDeleted, d.DeletedAt),
		d.checkShape(),
	)
}

// Recurrence makes its next issue when the current one closes.
type Recurrence struct {
	ID        int64 `json:"id"`
	ProjectID int64 `json:"project_id"`
	RecurrenceDocument
	CurrentIssueUID UID       `json:"current_issue_uid,omitzero"`
	Revision        int64     `json:"revision"`
	UpdatedAt       time.Time `json:"updated_at"`
}

// RecurrenceRequest creates or replaces a recurrence.
type RecurrenceRequest struct {
	Actor string `json:"actor,omitzero"`
	Series
}

// RecurrenceResponse holds one recurrence. Problem says why it makes no next issue.
type RecurrenceResponse struct {
	Recurrence Recurrence `json:"recurrence"`
	Problem    string     `json:"problem,omitzero"`
	Events     []Receipt  `json:"events,omitzero"`
}

// RecurrenceList holds a project's recurrences.
type RecurrenceList struct {
	Recurrences []Recurrence `json:"recurrences"`
}
