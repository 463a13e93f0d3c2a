package schedule

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/gorhill/cronexpr"
)

// calendar matches wall-clock readings, which it carries as Unix seconds in
// UTC. It knows no zone: given one, cronexpr can return a time before its input.
type calendar struct {
	selected [len(fields)]selection
	// bothDays says that a day must match both day fields, and not just either.
	// It matters only if both fields leave out some days.
	bothDays bool
	// A reading must match all. There are two when both day fields must hold,
	// since cronexpr itself takes either.
	all []*cronexpr.Expression
	// fixedTime says that neither the minute nor the hour starts with *.
	fixedTime bool
}

var calendars cache[*calendar]

var descriptors = map[string]string{
	"@hourly": "0 * * * *", "@daily": "0 0 * * *", "@midnight": "0 0 * * *", "@weekly": "0 0 * * 0",
	"@monthly": "0 0 1 * *", "@yearly": "0 0 1 1 *", "@annually": "0 0 1 1 *",
}

func parseCalendar(text string) (*calendar, error) {
	words, err := fiveFields(text)
	if err != nil {
		return nil, err
	}
	starred := func(i int) bool { return words[i][0] == '*' || words[i][0] == '?' }
	c := &calendar{
		bothDays:  starred(dayField) || starred(weekdayField),
		fixedTime: !starred(minuteField) && !starred(hourField),
	}
	for i := range fields {
		if c.selected[i], err = fields[i].parse(words[i]); err != nil {
			return nil, err
		}
	}
	if !c.bothDays && !c.restrictsBothDayFields() {
		// Either field is enough, and one of them matches every day.
		c.selected[dayField] = selectAll(&fields[dayField])
		c.selected[weekdayField] = selectAll(&fields[weekdayField])
	}
	for _, line := range c.cronexprLines() {
		expr, err := cronexpr.Parse(strings.Join(line, " "))
		if err != nil {
			return nil, fmt.Errorf("%s cannot be read: %w", quote(text), err)
		}
		c.all = append(c.all, expr)
	}
	if _, ok := c.atOrAfter(0); ok {
		return c, nil
	}
	date := fmt.Sprintf("day of month %s in month %s", quote(words[dayField]), quote(words[monthField]))
	if len(c.all) > 1 {
		return nil, fmt.Errorf("%s never occurs on day of week %s; "+
			"when one day field starts with *, both must match, so write a plain * for one",
			date, quote(words[weekdayField]))
	}
	return nil, fmt.Errorf("%s never occurs; for the last day of a month, write L as the day", date)
}

// fiveFields splits an expression, or the one that a descriptor stands for.
func fiveFields(text string) ([]string, error) {
	if strings.EqualFold(text, "@reboot") {
		return nil, errors.New("@reboot is not a time; start such work from a service manager")
	}
	if strings.Contains(text, "@") {
		spelled, ok := descriptors[strings.ToLower(text)]
		if !ok {
			return nil, fmt.Errorf("%s is not a descriptor; write just one of @hourly, @daily, @midnight, "+
				"@weekly, @monthly, @yearly, @annually and @every 90m, or five fields", quote(text))
		}
		text = spelled
	}
	words := strings.Fields(text)
	if len(words) == len(fields) {
		return words, nil
	}
	advice := "write them as in 0 9 * * 1-5"
	if len(words) > len(fields) {
		advice = "leave out seconds, years and any command"
	}
	return nil, fmt.Errorf("%s must have five fields (minute, hour, day of month, month, day of week), not %d; %s",
		quote(text), len(words), advice)
}

func (c *calendar) restrictsBothDayFields() bool {
	return !c.selected[dayField].isAll() && !c.selected[weekdayField].isAll()
}

// cronexprLines spells the calendar for cronexpr, as one expression or as two that must both match.
func (c *calendar) cronexprLines() [][]string {
	plain := make([]string, len(fields))
	for i, s := range c.selected {
		plain[i] = s.plainSpelling()
	}
	if !c.bothDays || !c.restrictsBothDayFields() {
		return [][]string{plain}
	}
	anyDay, anyWeekday := slices.Clone(plain), slices.Clone(plain)
	anyDay[dayField] = "*"
	anyWeekday[weekdayField] = "*"
	return [][]string{anyDay, anyWeekday}
}

// atOrAfter returns the first matching reading that is not before the given one.
func (c *calendar) atOrAfter(reading int64) (int64, bool) {
	reading = max(reading, 0)
	for i, agreed := 0, 0; agreed < len(c.all); i++ {
		expr := *c.all[i%len(c.all)] // Next writes to its receiver
		next := expr.Next(utc(reading - 1))
		if next.IsZero() {
			return 0, false
		}
		agreed++
		if next.Unix() != reading {
			reading, agreed = next.Unix(), 1
		}
	}
	return reading, true
}
