package crontab

import (
	"fmt"
	"math/bits"
	"strconv"
	"strings"
	"time"

	"github.com/katacron/katacron/cron/schedule"
)

// A longer field is written anew, which keeps the expression within the scheduler's limit.
const maxKeptFieldBytes = 200

// schedulerReadings remembers the values that our own scheduler selects for a field's text.
type schedulerReadings map[fieldText]valueSet

type fieldText struct {
	field int
	text  string
}

// expression returns an expression that our scheduler fires when cron fires the fields, and keeps each word
// that means the same to both. If cron never fires them, it returns one that the scheduler refuses.
//
// To the scheduler, a star at a field's start has a meaning beyond its values. With one in either day field, a
// day must match both. With one in the minute or the hour, daylight saving is not allowed for.
func (known schedulerReadings) expression(words []string, selected [len(timeFields)]selection) string {
	day, weekday := selected[dayField], selected[weekdayField]
	needsBothDays := day.unrestricted || weekday.unrestricted
	noDay := day.values|weekday.values == 0 || needsBothDays && (day.values == 0 || weekday.values == 0)
	if noDay || min(selected[minuteField].values, selected[hourField].values, selected[monthField].values) == 0 {
		return ""
	}
	var written [len(timeFields)]string
	for i, s := range selected {
		written[i] = words[i]
		if s.values != known.values(i, words[i]) {
			written[i] = timeFields[i].spell(s.values)
		}
	}
	starred := func(i int) bool { return strings.HasPrefix(written[i], "*") }
	// keepStar gives one of two fields a star at its start, if cron takes either of them for unrestricted.
	keepStar := func(a, b int) {
		for _, i := range []int{a, b} {
			if selected[i].unrestricted && !starred(a) && !starred(b) {
				written[i] = timeFields[i].spellStarred(selected[i].values)
			}
		}
	}
	keepStar(minuteField, hourField)
	switch {
	case needsBothDays:
		keepStar(dayField, weekdayField)
	case day.values == 0:
		written[dayField] = "*"
	case weekday.values == 0:
		written[weekdayField] = "*"
	default:
		for _, i := range []int{dayField, weekdayField} {
			if starred(i) {
				written[i] = timeFields[i].spell(selected[i].values)
			}
		}
	}
	return strings.Join(written[:], " ")
}

// values asks the scheduler which values a field's text selects. It returns none if the scheduler refuses
// the text, or if the answer would differ from month to month.
func (known schedulerReadings) values(field int, text string) valueSet {
	key := fieldText{field, text}
	values, ok := known[key]
	if !ok && len(text) <= maxKeptFieldBytes {
		values = probe(field, text)
		known[key] = values
	}
	return values
}

// probes has, for each field, an expression and a time from probeStart in which it can take each value once.
var probes = [len(timeFields)]struct {
	format string
	length time.Duration
	value  func(time.Time) int
}{
	minuteField:  {"%s * * * *", time.Hour, time.Time.Minute},
	hourField:    {"0 %s * * *", 24 * time.Hour, time.Time.Hour},
	dayField:     {"0 0 %s * *", 31 * 24 * time.Hour, time.Time.Day},
	monthField:   {"0 0 1 %s *", 365 * 24 * time.Hour, func(t time.Time) int { return int(t.Month()) }},
	weekdayField: {"0 0 * * %s", 7 * 24 * time.Hour, func(t time.Time) int { return int(t.Weekday()) }},
}

var probeStart = time.Date(2001, time.January, 1, 0, 0, 0, 0, time.UTC)

func probe(field int, text string) (values valueSet) {
	p := probes[field]
	expression := fmt.Sprintf(p.format, text)
	s, err := schedule.Parse(expression, schedule.Options{})
	if err != nil || schedule.Extended(expression) || strings.Contains(text, "?") {
		return 0
	}
	end := probeStart.Add(p.length)
	for at, ok := s.Next(probeStart.Add(-time.Second)); ok && at.Before(end); at, ok = s.Next(at) {
		values |= 1 << p.value(at)
	}
	return values
}

// spell writes values as a range with a step if they form one, and otherwise as a list of ranges.
func (f *timeField) spell(values valueSet) string {
	const fewestForStep = 4
	if count := bits.OnesCount64(uint64(values)); count >= fewestForStep {
		first, last := bits.TrailingZeros64(uint64(values)), bits.Len64(uint64(values))-1
		step := (last - first) / (count - 1)
		var stepped valueSet
		for n := first; n <= last; n += step {
			stepped |= 1 << n
		}
		if step > 1 && stepped == values {
			return fmt.Sprintf("%d-%d/%d", first, last, step)
		}
	}
	var items []string
	for n := f.min; n <= f.max; n++ {
		if !values.has(n) {
			continue
		}
		first := n
		for values.has(n + 1) {
			n++
		}
		item := strconv.Itoa(first)
		if n > first {
			item += "-" + strconv.Itoa(n)
		}
		items = append(items, item)
	}
	return strings.Join(items, ",")
}

// spellStarred writes values with a star at the start. They hold the field's lowest, as any star selects that.
func (f *timeField) spellStarred(values valueSet) string {
	if values == f.all() {
		return "*"
	}
	lowestAlone := fmt.Sprintf("*/%d", f.max-f.min+1)
	return strings.TrimSuffix(lowestAlone+","+f.spell(values&^(1<<f.min)), ",")
}
