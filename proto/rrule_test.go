package proto_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/katacron/katacron/proto"
)

// referenceRule is an RFC 5545 rule that is evaluated day by day, without the rule library.
type referenceRule struct {
	frequency                             string
	interval, count                       int
	weekStart                             time.Weekday
	weekdays                              []numberedWeekday
	months, monthDays, yearDays, setPlace []int
}

type numberedWeekday struct {
	number int // zero for every one
	day    time.Weekday
}

func dayCode(day time.Weekday) string { return strings.ToUpper(day.String()[:2]) }

func randomRule(r *rand.Rand) referenceRule {
	some := func(choices ...int) (picked []int) {
		for range r.IntN(3) * r.IntN(2) {
			picked = append(picked, choices[r.IntN(len(choices))])
		}
		return picked
	}
	rule := referenceRule{
		frequency: []string{"DAILY", "WEEKLY", "MONTHLY", "YEARLY"}[r.IntN(4)],
		interval:  1 + r.IntN(3),
		count:     r.IntN(2) * r.IntN(6),
		weekStart: time.Weekday(r.IntN(7)),
		months:    some(1, 2, 6, 12),
	}
	numbers := []int{0}
	if rule.frequency == "MONTHLY" || rule.frequency == "YEARLY" {
		numbers = []int{0, 0, 1, 2, 5, -1, -5}
	}
	if rule.frequency == "YEARLY" && rule.months == nil {
		numbers = append(numbers, 20, 53, -53)
		rule.yearDays = some(1, 60, 366, -1)
	}
	for range r.IntN(4) {
		day := numberedWeekday{numbers[r.IntN(len(numbers))], time.Weekday(r.IntN(7))}
		rule.weekdays = append(rule.weekdays, day)
	}
	if rule.frequency != "WEEKLY" {
		rule.monthDays = some(1, 13, 31, -1, -7)
	}
	if rule.weekdays != nil {
		rule.setPlace = some(1, 2, -1, -2)
	}
	return rule
}

func (rule referenceRule) String() string {
	text := fmt.Sprintf("FREQ=%s;INTERVAL=%d;WKST=%s", rule.frequency, rule.interval, dayCode(rule.weekStart))
	add := func(name string, values any) {
		if list := strings.Trim(fmt.Sprint(values), "[]"); list != "" && list != "0" {
			text += ";" + name + "=" + strings.ReplaceAll(list, " ", ",")
		}
	}
	var weekdays []string
	for _, w := range rule.weekdays {
		weekdays = append(weekdays, strings.TrimPrefix(fmt.Sprint(w.number), "0")+dayCode(w.day))
	}
	add("COUNT", rule.count)
	add("BYDAY", weekdays)
	add("BYMONTH", rule.months)
	add("BYMONTHDAY", rule.monthDays)
	add("BYYEARDAY", rule.yearDays)
	add("BYSETPOS", rule.setPlace)
	return text
}

// listed reports whether a list is empty, or holds a position that counts from 1 at the start or from -1 at the end.
func listed(list []int, position, length int) bool {
	return len(list) == 0 || slices.Contains(list, position) || slices.Contains(list, position-length-1)
}

func (rule referenceRule) matches(day, start time.Time) bool {
	monthLength := time.Date(day.Year(), day.Month()+1, 0, 0, 0, 0, 0, time.UTC).Day()
	yearLength := time.Date(day.Year(), time.December, 31, 0, 0, 0, 0, time.UTC).YearDay()
	position, length := day.Day(), monthLength
	if rule.frequency == "YEARLY" && rule.months == nil {
		position, length = day.YearDay(), yearLength
	}
	onWeekday := rule.weekdays == nil || slices.ContainsFunc(rule.weekdays, func(w numberedWeekday) bool {
		numbers := []int{0, (position + 6) / 7, -(length-position)/7 - 1}
		return w.day == day.Weekday() && slices.Contains(numbers, w.number)
	})
	// What the rule leaves open comes from the start.
	likeStart := true
	if rule.weekdays == nil && rule.monthDays == nil && rule.yearDays == nil {
		likeStart = map[string]bool{
			"DAILY":   true,
			"WEEKLY":  day.Weekday() == start.Weekday(),
			"MONTHLY": day.Day() == start.Day(),
			"YEARLY":  day.Day() == start.Day() && (rule.months != nil || day.Month() == start.Month()),
		}[rule.frequency]
	}
	return likeStart && onWeekday && listed(rule.months, int(day.Month()), 12) &&
		listed(rule.monthDays, day.Day(), monthLength) && listed(rule.yearDays, day.YearDay(), yearLength)
}

// periodStart returns the first day of the nth day, week, month or year, counted from the one that holds start.
func (rule referenceRule) periodStart(start time.Time, n int) time.Time {
	switch rule.frequency {
	case "DAILY":
		return start.AddDate(0, 0, n)
	case "WEEKLY":
		return start.AddDate(0, 0, 7*n-int(start.Weekday()-rule.weekStart+7)%7)
	case "MONTHLY":
		return time.Date(start.Year(), start.Month()+time.Month(n), 1, 0, 0, 0, 0, time.UTC)
	default:
		return time.Date(start.Year()+n, time.January, 1, 0, 0, 0, 0, time.UTC)
	}
}

func (rule referenceRule) dates(start, end time.Time, most int) (dates []string) {
	if rule.count > 0 {
		most = min(most, rule.count)
	}
	for n := 0; len(dates) < most && rule.periodStart(start, n).Before(end); n += rule.interval {
		var set []time.Time
		for day := rule.periodStart(start, n); day.Before(rule.periodStart(start, n+1)); day = day.AddDate(0, 0, 1) {
			if rule.matches(day, start) {
				set = append(set, day)
			}
		}
		for i, day := range set {
			if listed(rule.setPlace, i+1, len(set)) && !day.Before(start) && day.Before(end) && len(dates) < most {
				dates = append(dates, day.Format(time.DateOnly))
			}
		}
	}
	return dates
}

func TestRandomRulesOccurAsTheStandardSays(t *testing.T) {
	const most = 8
	r := rand.New(rand.NewPCG(5545, 1))
	compared := 0
	for range 600 {
		rule := randomRule(r)
		start := time.Date(2027, time.January, 1+r.IntN(800), 0, 0, 0, 0, time.UTC)
		end := start.AddDate(7, 0, 0)
		want := rule.dates(start, end, most)
		if want == nil {
			continue
		}
		series := proto.Series{RRule: rule.String(), DTStart: start.Format(time.DateOnly)}
		series.Template.Title = "Review"
		must(t, series.Validate())
		var got []string
		at, date, ok := series.Next(time.Time{})
		for ; ok && at.Before(end) && len(got) < most; at, date, ok = series.Next(at) {
			got = append(got, date)
		}
		if !slices.Equal(got, want) {
			t.Errorf("%s from %s:\n got %v\nwant %v", rule, series.DTStart, got, want)
		}
		compared++
	}
	if compared < 400 {
		t.Errorf("only %d rules had a date to compare", compared)
	}
}

func TestWeekNumbersAreThoseOfISO8601(t *testing.T) {
	start := time.Date(2027, time.January, 1, 0, 0, 0, 0, time.UTC)
	end := start.AddDate(30, 0, 0)
	for _, week := range []int{1, 2, 52, 53, -1, -52, -53} {
		var want, got []string
		for day := start; day.Before(end); day = day.AddDate(0, 0, 1) {
			year, number := day.ISOWeek()
			_, weeks := time.Date(year, time.December, 28, 0, 0, 0, 0, time.UTC).ISOWeek()
			onWeekday := day.Weekday() == time.Monday || day.Weekday() == time.Saturday
			if onWeekday && listed([]int{week}, number, weeks) {
				want = append(want, day.Format(time.DateOnly))
			}
		}
		series := proto.Series{RRule: fmt.Sprintf("FREQ=YEARLY;BYWEEKNO=%d;BYDAY=MO,SA", week), DTStart: "2027-01-01"}
		for at, date, ok := series.Next(time.Time{}); ok && at.Before(end); at, date, ok = series.Next(at) {
			got = append(got, date)
		}
		if !slices.Equal(got, want) {
			t.Errorf("week %d:\n got %v\nwant %v", week, got, want)
		}
	}
}
