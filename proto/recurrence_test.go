package proto_test

import (
	"strings"
	"testing"
	"time"

	"github.com/katacron/katacron/proto"
)

func TestARuleOccursOnItsDates(t *testing.T) {
	for _, c := range []struct{ rule, start, zone, want string }{
		{"FREQ=WEEKLY;BYDAY=MO,FR", "2026-10-06", "", "2026-10-09 2026-10-12 2026-10-16"},
		{"rrule:freq=weekly;interval=2;", "2026-10-06", "", "2026-10-06 2026-10-20 2026-11-03"},
		{"FREQ=MONTHLY", "2026-01-31", "", "2026-01-31 2026-03-31 2026-05-31"},
		{"FREQ=MONTHLY;BYMONTHDAY=-1", "2028-01-01", "", "2028-01-31 2028-02-29 2028-03-31"},
		{"FREQ=MONTHLY;BYDAY=2TU", "2026-10-01", "", "2026-10-13 2026-11-10 2026-12-08"},
		{"FREQ=MONTHLY;BYDAY=MO,TU,WE,TH,FR;BYSETPOS=-1", "2026-10-01", "", "2026-10-30 2026-11-30 2026-12-31"},
		{"FREQ=MONTHLY;BYDAY=MO,1FR", "2027-01-01", "", "2027-01-01 2027-01-04 2027-01-11"},
		{"FREQ=MONTHLY;BYDAY=MO,1MO,-1FR", "2027-01-20", "", "2027-01-25 2027-01-29 2027-02-01"},
		{"FREQ=YEARLY;BYDAY=SU,1MO", "2028-12-20", "", "2028-12-24 2028-12-31 2029-01-01"},
		{"FREQ=WEEKLY;BYDAY=MO,WE,FR;BYSETPOS=2;COUNT=2", "2027-01-06", "", "2027-01-06 2027-01-13"},
		{"FREQ=YEARLY;BYWEEKNO=1;WKST=SU;COUNT=2", "2027-01-01", "", "2027-01-03 2027-01-04"},
		{"FREQ=YEARLY", "2096-02-29", "", "2096-02-29 2104-02-29 2108-02-29"},
		{"FREQ=DAILY", "2026-03-07T02:30", "America/New_York", "2026-03-07T02:30 2026-03-08T02:30 2026-03-09T02:30"},
		{"FREQ=DAILY;COUNT=2", "2026-10-06T09:00:30", "", "2026-10-06T09:00:30 2026-10-07T09:00:30"},
		{"FREQ=DAILY;UNTIL=20261007", "2026-10-06T23:00", "", "2026-10-06T23:00 2026-10-07T23:00"},
		{"FREQ=DAILY;UNTIL=20261007T000000Z", "2026-10-06T09:00", "Asia/Tokyo", "2026-10-06T09:00 2026-10-07T09:00"},
		{"FREQ=DAILY;UNTIL=20261006T235959Z", "2026-10-06T09:00", "Asia/Tokyo", "2026-10-06T09:00"},
	} {
		t.Run(c.rule, func(t *testing.T) {
			template := proto.IssueTemplate{Title: "Review"}
			series := proto.Series{RRule: c.rule, DTStart: c.start, Timezone: c.zone, Template: template}
			must(t, series.Validate())
			var dates []string
			for at, date, ok := series.Next(time.Time{}); ok && len(dates) < 3; at, date, ok = series.Next(at) {
				dates = append(dates, date)
			}
			if got := strings.Join(dates, " "); got != c.want {
				t.Errorf("got %s, want %s", got, c.want)
			}
		})
	}
}

func TestRulesOfARecurrence(t *testing.T) {
	const sound = `{"rrule":"FREQ=DAILY","dtstart":"2026-10-06","template":{"title":"Review"}}`
	checkRules(t, accept[proto.Series], sound, []rule{
		{"rrule", "", "rrule: is required"},
		{"rrule", `"every day"`, "rrule: …not a usable rule"},
		{"rrule", `"BYDAY=MO"`, "rrule: …FREQ"},
		{"rrule", `"FREQ=HOURLY"`, "rrule: …use a native job"},
		{"rrule", `"FREQ=DAILY;BYHOUR=9"`, "rrule: …come from dtstart"},
		{"rrule", `"DTSTART:20260101T000000Z\nRRULE:FREQ=DAILY"`, "rrule: …come from dtstart"},
		{"rrule", `"FREQ=YEARLY;BYEASTER=0"`, "rrule: …RFC 5545"},
		{"rrule", `"FREQ=DAILY;INTERVAL=1001"`, "rrule: …1000"},
		{"rrule", `"FREQ=DAILY;INTERVAL=0"`, "rrule: …INTERVAL must be"},
		{"rrule", `"FREQ=DAILY;COUNT=0"`, "rrule: …COUNT positive"},
		{"rrule", `"FREQ=MONTHLY;BYDAY=6MO"`, "rrule: …at most 5 times"},
		{"rrule", `"FREQ=MONTHLY;BYMONTH=13"`, "rrule: …not a usable rule"},
		{"rrule", `"FREQ=YEARLY;BYMONTH=2;BYMONTHDAY=30"`, "rrule: …never occurs"},
		{"rrule", `"FREQ=DAILY;BYDAY=MO;BYSETPOS=2"`, "rrule: …never occurs"},
		{"rrule", `"FREQ=WEEKLY;BYDAY=2MO"`, "rrule: …needs FREQ=MONTHLY or FREQ=YEARLY"},
		{"rrule", `"FREQ=DAILY;BYDAY=TU,-1MO"`, "rrule: …needs FREQ=MONTHLY or FREQ=YEARLY"},
		{"rrule", `"FREQ=MONTHLY;BYDAY=0MO"`, "rrule: …counts from 1"},
		{"rrule", `"FREQ=YEARLY;BYWEEKNO=2;BYDAY=2MO"`, "rrule: …beside BYWEEKNO"},
		{"rrule", `"FREQ=WEEKLY;BYMONTHDAY=1"`, "rrule: …BYMONTHDAY cannot"},
		{"rrule", `"FREQ=MONTHLY;BYYEARDAY=1"`, "rrule: …BYYEARDAY needs"},
		{"rrule", `"FREQ=MONTHLY;BYWEEKNO=1"`, "rrule: …BYWEEKNO needs"},
		{"rrule", `"FREQ=DAILY;BYSETPOS=1"`, "rrule: …BYSETPOS needs"},
		{"rrule", `"FREQ=DAILY;COUNT=3;UNTIL=20270101"`, "rrule: …not both"},
		{"rrule", `"FREQ=WEEKLY;BYDAY=MO;BYDAY=FR"`, "rrule: …BYDAY twice"},
		{"rrule", `"FREQ=DAILY;UNTIL=20260101"`, "rrule: …never occurs"},
		{"dtstart", `"2026-10-06T09:00:00Z"`, "dtstart: …YYYY-MM-DD"},
		{"dtstart", `"1999-12-31"`, "dtstart: …2000 to 2199"},
		{"dtstart", `"2199-12-31"`, ""},
		{"timezone", `"Mars/Olympus"`, "timezone: …Mars/Olympus"},
		{"template/title", "", "template.title: is required"},
		{"template/metadata", `{"cron.occurrence":{}}`, "template.metadata.cron.occurrence: …native delivery"},
		{"template/metadata", `{"scheduled_on":"2026-10-06"}`, "template.metadata.scheduled_on: …the rule sets it"},
	})
}

// A rule is evaluated inside a write, where a panic would be reported as damage.
func TestNoWeekdayNumberMakesARulePanic(t *testing.T) {
	for _, frequency := range []string{"YEARLY", "YEARLY;BYMONTH=1,12", "MONTHLY", "WEEKLY"} {
		for _, nth := range []string{"5", "-5", "52", "-52", "53", "-53", "54"} {
			for day := range strings.FieldsSeq("MO TH SU") {
				series := proto.Series{
					RRule:    "FREQ=" + frequency + ";BYDAY=" + nth + day,
					DTStart:  "2026-10-06",
					Template: proto.IssueTemplate{Title: "Review"},
				}
				t.Run(series.RRule, func(t *testing.T) {
					if series.Validate() != nil {
						return
					}
					after := time.Date(2060, time.January, 1, 0, 0, 0, 0, time.UTC)
					at, _, ok := series.Next(after)
					if !ok || !at.After(after) || !strings.EqualFold(at.Weekday().String()[:2], day) {
						t.Errorf("the next after %s is %s (%t)", after, at, ok)
					}
				})
			}
		}
	}
}
