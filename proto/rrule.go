package proto

import (
	"errors"
	"fmt"
	"iter"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/teambition/rrule-go"
)

// This file reads a series' RFC 5545 rule, and makes up for where the rule library departs from that.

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
	dates, until, err := s.rule()
	if err != nil {
		return time.Time{}, "", false
	}
	start, _ := parseCivil(s.DTStart) // rule has checked it
	for shifted := range dates {
		occurrence = shifted.AddDate(-seriesShiftYears, 0, 0)
		// The library's rule may start earlier than the series.
		if occurrence.After(after) && !occurrence.Before(start) {
			date = occurrence.Format("2006-01-02T15:04:05")[:len(s.DTStart)]
			return occurrence, date, until.IsZero() || !occurrence.After(until)
		}
	}
	return time.Time{}, "", false
}

func (s *Series) rule() (dates iter.Seq[time.Time], until time.Time, err error) {
	start, ok := parseCivil(s.DTStart)
	if !ok || start.Year() < firstSeriesYear || start.Year() > lastSeriesYear {
		return nil, until, invalid("dtstart", "%s must be YYYY-MM-DD or YYYY-MM-DDTHH:MM[:SS], in the years %d to %d",
			quote(s.DTStart), firstSeriesYear, lastSeriesYear)
	}
	text := s.ruleText()
	option, err := rrule.StrToROption(text)
	if err == nil {
		err = checkRuleParts(text, option)
	}
	if err == nil {
		until, err = s.localUntil(text, option.Until)
	}
	if err == nil {
		option.Dtstart, option.Until = start.AddDate(seriesShiftYears, 0, 0), time.Time{}
		option.Byweekday = numberEveryWeekday(option)
		dates, err = datesOf(fromStartOfWeek(*option))
	}
	if err != nil {
		return nil, until, s.unusable(err)
	}
	return dates, until, nil
}

// datesOf returns a rule's dates. The rule library misnumbers some of the weeks that span New Year, so BYWEEKNO is
// applied here, and with it COUNT. Beside BYSETPOS, which picks from what BYWEEKNO leaves, the library must do both.
func datesOf(o rrule.ROption) (iter.Seq[time.Time], error) {
	rule, err := rrule.NewRRule(o)
	weeks, count := []int(nil), 0
	if err == nil && len(o.Byweekno) > 0 && o.Freq == rrule.YEARLY && len(o.Bysetpos) == 0 {
		weeks, count = o.Byweekno, o.Count
		o.Byweekno, o.Count = nil, 0
		if len(o.Byweekday) == 0 {
			o.Byweekday = []rrule.Weekday{rrule.MO, rrule.TU, rrule.WE, rrule.TH, rrule.FR, rrule.SA, rrule.SU}
		}
		rule, err = rrule.NewRRule(o)
	}
	return func(yield func(time.Time) bool) {
		next, found := rule.Iterator(), 0
		for day, ok := next(); ok; day, ok = next() {
			if weeks != nil && !inWeeks(day, o.Wkst, weeks) {
				continue
			}
			found++
			if !yield(day) || found == count {
				return
			}
		}
	}, err
}

// inWeeks reports whether a day is in one of the numbered weeks. A week belongs to the year that has its fourth day.
func inWeeks(day time.Time, weekStart rrule.Weekday, weeks []int) bool {
	fourth := startOfWeek(day, weekStart).AddDate(0, 0, 3)
	yearLength := time.Date(fourth.Year(), time.December, 31, 0, 0, 0, 0, time.UTC).YearDay()
	fromStart, fromEnd := (fourth.YearDay()+6)/7, -1-(yearLength-fourth.YearDay())/7
	return slices.Contains(weeks, fromStart) || slices.Contains(weeks, fromEnd)
}

func startOfWeek(day time.Time, weekStart rrule.Weekday) time.Time {
	sinceMonday := int(day.Weekday()) + 6
	return day.AddDate(0, 0, -(sinceMonday-weekStart.Day()+7)%7)
}

func (s *Series) ruleText() string {
	return strings.ToUpper(strings.TrimSuffix(strings.TrimSpace(s.RRule), ";"))
}

func (s *Series) unusable(why error) error {
	return invalid("rrule", "%s is not a usable rule, such as FREQ=WEEKLY;BYDAY=MO: %v", quote(s.RRule), why)
}

func isNumbered(day rrule.Weekday) bool { return day.N() != 0 }

// mostOfAWeekday returns how often one weekday can come in the month or year that a number in BYDAY counts within.
func mostOfAWeekday(o *rrule.ROption) int {
	if o.Freq == rrule.MONTHLY || len(o.Bymonth) > 0 {
		return 5
	}
	return 53
}

// numberEveryWeekday returns a BYDAY list such as MO,1FR with its MO spelled out as 1MO,2MO and so on. A list means
// any of its days, but the rule library wants a date to match both a plain and a numbered one.
func numberEveryWeekday(o *rrule.ROption) []rrule.Weekday {
	if o.Freq > rrule.MONTHLY || !slices.ContainsFunc(o.Byweekday, isNumbered) {
		return o.Byweekday
	}
	var days []rrule.Weekday
	for _, day := range o.Byweekday {
		if isNumbered(day) {
			days = append(days, day)
			continue
		}
		for n := range mostOfAWeekday(o) {
			days = append(days, day.Nth(n+1))
		}
	}
	return days
}

// fromStartOfWeek moves the start of a weekly rule with BYSETPOS back to the first day of its week. Positions count
// within the whole week, but the rule library counts those of the first week from the start.
func fromStartOfWeek(o rrule.ROption) rrule.ROption {
	if o.Freq != rrule.WEEKLY || len(o.Bysetpos) == 0 || len(o.Byweekday) == 0 {
		return o
	}
	start, count := o.Dtstart, o.Count
	o.Dtstart = startOfWeek(start, o.Wkst)
	o.Count, o.Until = 0, start.Add(-time.Second)
	if earlier, err := rrule.NewRRule(o); err == nil && count > 0 {
		count += len(earlier.All()) // what comes before the start uses up none of the count
	}
	o.Count, o.Until = count, time.Time{}
	return o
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
	tooHigh := func(d rrule.Weekday) bool { return max(d.N(), -d.N()) > mostOfAWeekday(o) }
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
	case slices.ContainsFunc(o.Byweekday, tooHigh):
		return Errorf(CodeValidation, "a month has each weekday at most 5 times, and a year at most 53")
	default:
		return nil
	}
}

var zeroWeekday = regexp.MustCompile(`[=,][+-]?0+[A-Z]{2}`)

// checkCombination refuses the parts that RFC 5545 does not allow together, which the rule library would ignore or
// read in a way of its own. It applies to new rules only, since stored ones must stay readable.
func (s *Series) checkCombination() error {
	o, err := rrule.StrToROption(s.ruleText())
	if err != nil {
		return s.unusable(err)
	}
	given := map[string]bool{}
	for part := range strings.SplitSeq(strings.TrimPrefix(s.ruleText(), "RRULE:"), ";") {
		name, _, _ := strings.Cut(part, "=")
		if given[name] {
			return s.unusable(fmt.Errorf("it has %s twice; list the values in one part, with commas", name))
		}
		given[name] = true
	}
	numbered := slices.ContainsFunc(o.Byweekday, isNumbered)
	selectsDays := given["BYDAY"] || given["BYMONTHDAY"] || given["BYYEARDAY"] || given["BYWEEKNO"] || given["BYMONTH"]
	for _, rule := range []struct {
		broken bool
		text   string
	}{
		{numbered && o.Freq > rrule.MONTHLY, "a number in BYDAY, as in 2MO, needs FREQ=MONTHLY or FREQ=YEARLY"},
		{zeroWeekday.MatchString(s.ruleText()), "a number in BYDAY counts from 1 or from -1"},
		{numbered && given["BYWEEKNO"], "a number in BYDAY, as in 2MO, cannot stand beside BYWEEKNO"},
		{given["BYMONTHDAY"] && o.Freq == rrule.WEEKLY, "BYMONTHDAY cannot stand beside FREQ=WEEKLY"},
		{given["BYYEARDAY"] && o.Freq != rrule.YEARLY, "BYYEARDAY needs FREQ=YEARLY"},
		{given["BYWEEKNO"] && o.Freq != rrule.YEARLY, "BYWEEKNO needs FREQ=YEARLY"},
		{given["BYSETPOS"] && !selectsDays, "BYSETPOS needs another BY part to pick from"},
		{given["COUNT"] && given["UNTIL"], "it may have COUNT or UNTIL, but not both"},
	} {
		if rule.broken {
			return s.unusable(errors.New(rule.text))
		}
	}
	return nil
}
