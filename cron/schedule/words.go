package schedule

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
)

const (
	// A longer list, or a longer sentence, is harder to read than the expression.
	maxListItems     = 6
	maxSentenceBytes = 120
)

// Words describes the schedule in one English sentence without a full stop, such as
// "At 04:30 on weekdays (Europe/Berlin)". Where no short sentence would be true, it
// returns a cron expression for the same times, followed by the zone unless that is UTC.
//
// Both are made from the values that the fields stand for, however those were spelled. They give
// wall-clock times, and leave out the daylight-saving rule and an interval's anchor.
func (s *Schedule) Words() string {
	switch {
	case s.calendar == nil && s.every == 0:
		return "Never"
	case s.calendar == nil:
		return "Every " + strings.TrimPrefix(DurationWords(s.Interval()), "1 ")
	}
	text, ok := s.calendar.sentence()
	if !ok {
		text = s.calendar.expression()
	}
	zoneGoesWithoutSaying := s.Timezone() == "UTC" && (!ok || s.calendar.everyHour())
	if zoneGoesWithoutSaying || s.calendar.sameInEveryZone() {
		return text
	}
	return text + " (" + s.Timezone() + ")"
}

// DurationWords spells d, cut to whole seconds, in the largest unit that divides it: "1 day", "90 minutes".
func DurationWords(d time.Duration) string {
	switch seconds := int64(d / time.Second); {
	case seconds%day == 0:
		return quantity(seconds/day, "day")
	case seconds%hour == 0:
		return quantity(seconds/hour, "hour")
	case seconds%60 == 0:
		return quantity(seconds/60, "minute")
	default:
		return quantity(seconds, "second")
	}
}

func quantity(n int64, unit string) string {
	if n == 1 {
		return "1 " + unit
	}
	return fmt.Sprintf("%d %ss", n, unit)
}

func everyN(n int, unit string) string {
	return "every " + strings.TrimPrefix(quantity(int64(n), unit), "1 ")
}

// everyHour reports whether the minute is the only field that restricts the calendar.
func (c *calendar) everyHour() bool {
	return !slices.ContainsFunc(c.selected[hourField:], func(s selection) bool { return !s.isAll() })
}

// sameInEveryZone reports whether the sentence is only "Every N minutes", which names no time on a clock.
func (c *calendar) sameInEveryZone() bool {
	return c.everyHour() && c.selected[minuteField].evenStep() > 0
}

func (c *calendar) sentence() (text string, ok bool) {
	times, timesOK := c.timeWords()
	days, daysOK := c.dayWords()
	if !timesOK || !daysOK {
		return "", false
	}
	text = times
	if days != "" {
		text += " " + days
	} else if strings.HasPrefix(times, "at ") {
		text = "every day " + times
	}
	if months := c.selected[monthField]; !months.isAll() {
		names := nameSpans(months.values, " to ", func(n int) string { return time.Month(n).String() })
		if len(names) > maxListItems {
			return "", false
		}
		if c.restrictsBothDayFields() {
			text += "," // the months apply to both kinds of day
		}
		text += " in " + list(names)
	}
	return strings.ToUpper(text[:1]) + text[1:], len(text) <= maxSentenceBytes
}

func clockTime(hour, minute int) string { return fmt.Sprintf("%02d:%02d", hour, minute) }

// timeWords describes the times within one day.
func (c *calendar) timeWords() (text string, ok bool) {
	minutes, hours := c.selected[minuteField], c.selected[hourField]
	if len(minutes.values)*len(hours.values) <= maxListItems {
		var times []string
		for _, h := range hours.values {
			for _, m := range minutes.values {
				times = append(times, clockTime(h, m))
			}
		}
		return "at " + list(times), true
	}
	window := func(s span) string {
		return "from " + clockTime(s.first, minutes.first()) + " to " + clockTime(s.last, minutes.last())
	}
	// A window never crosses midnight, since the days that follow it in the sentence apply to each side alone.
	windows := spansOf(hours.values)
	switch minuteStep := minutes.evenStep(); {
	case minuteStep > 0:
		text = everyN(minuteStep, "minute")
	case len(minutes.values) > maxListItems:
		return "", false
	default:
		var pastTheHour []string
		for _, m := range minutes.values {
			pastTheHour = append(pastTheHour, fmt.Sprintf(":%02d", m))
		}
		text = everyN(max(hours.step(), 1), "hour") + " at " + list(pastTheHour)
		if hours.evenStep() > 0 {
			return text, true
		}
		if hours.step() > 0 {
			windows = []span{{hours.first(), hours.last()}}
		}
	}
	switch {
	case hours.isAll():
		return text, true
	case len(windows) == 1:
		return text + " " + window(windows[0]), true
	case len(windows) == 2:
		return text + " " + window(windows[0]) + " and " + window(windows[1]), true
	default:
		return "", false
	}
}

// dayWords describes the days within a month, and returns "" for all of them.
func (c *calendar) dayWords() (text string, ok bool) {
	dates, weekdays := dateWords(c.selected[dayField]), weekdayWords(c.selected[weekdayField])
	switch {
	case len(dates) > maxListItems || len(weekdays) > maxListItems:
		return "", false
	case dates == nil && weekdays == nil:
		return "", true
	case dates == nil:
		return "on " + list(weekdays), true
	}
	text = "on " + list(dates) + " of the month"
	switch {
	case weekdays == nil:
		return text, true
	case c.bothDays:
		return text + ", but only on " + list(weekdays), true
	default:
		return text + " and also on " + list(weekdays), true
	}
}

// dateWords names the selected days of the month, and returns nil for all of them.
func dateWords(s selection) []string {
	if s.isAll() {
		return nil
	}
	items := nameSpans(s.values, " to ", strconv.Itoa)
	if len(s.values) == 1 {
		items[0] = "day " + items[0]
	} else if len(s.values) > 1 {
		items[0] = "days " + items[0]
	}
	for _, r := range s.relative {
		switch r.kind {
		case lastDay:
			items = append(items, "the last day")
		case lastWorkday:
			items = append(items, "the last weekday")
		default:
			items = append(items, fmt.Sprintf("the weekday nearest day %d", r.day))
		}
	}
	return items
}

// weekdayWords names the selected days of the week, from Monday on, and returns nil for all of them.
func weekdayWords(s selection) []string {
	if s.isAll() {
		return nil
	}
	name := func(n int) string { return time.Weekday(n % 7).String() }
	fromMonday := s.values
	if slices.Contains(s.values, 0) {
		fromMonday = slices.Concat(s.values[1:], []int{7})
	}
	items := nameSpans(fromMonday, " to ", name)
	if slices.Equal(fromMonday, []int{1, 2, 3, 4, 5}) {
		items = []string{"weekdays"}
	}
	for _, r := range s.relative {
		which := "last"
		if r.kind == nthWeekday {
			which = []string{"first", "second", "third", "fourth", "fifth"}[r.week-1]
		}
		items = append(items, fmt.Sprintf("the %s %s of the month", which, name(r.day)))
	}
	return items
}

func list(items []string) string {
	if last := len(items) - 1; last > 0 {
		return strings.Join(items[:last], ", ") + " and " + items[last]
	}
	return strings.Join(items, "")
}

// expression returns five fields that Parse reads as the same dates and times.
func (c *calendar) expression() string {
	spelled := make([]string, len(fields))
	for i, s := range c.selected {
		// A star at the start of a day field would make both day fields have to match.
		mayStar := i != dayField && i != weekdayField || !c.restrictsBothDayFields() || c.bothDays
		spelled[i] = s.shortSpelling(mayStar)
	}
	if c.restrictsBothDayFields() && c.bothDays && spelled[dayField][0] != '*' && spelled[weekdayField][0] != '*' {
		// One of them was written with a star, so it holds its field's first value.
		// A step as long as the field selects only that value, and brings the star back.
		starred := weekdayField
		if slices.Contains(c.selected[dayField].values, 1) {
			starred = dayField
		}
		spelled[starred] = fmt.Sprintf("*/%d,%s", fields[starred].span(), spelled[starred])
	}
	return strings.Join(spelled, " ")
}
