package crontab_test

import (
	"strings"
	"time"
	"unicode"

	"github.com/katacron/katacron/internal/jobfile/crontab"
)

// This file says what each cron does with one line, by asking of each value whether a field matches it. It
// shares no code with the package. It has been compared with the parsers of Debian's cron 3.0pl1-162 and -197,
// cronie 1.7.2 and busybox 1.37.0. It leaves out cronie's random ranges, which have no one right answer.

type referenceLine struct {
	matches [5]map[int]bool
	// bothDays says that a day must match both day fields, and wallClock that cron ignores daylight saving.
	bothDays, wallClock bool
	command, input      string
	// undefined says that the cron writes outside its tables, so the import must leave the line out.
	undefined bool
}

var referenceFields = [5]struct {
	low, high int
	names     string
}{
	{0, 59, ""}, {0, 23, ""}, {1, 31, ""},
	{1, 12, "jan feb mar apr may jun jul aug sep oct nov dec"}, {0, 7, "sun mon tue wed thu fri sat"},
}

var referenceWords = map[string]string{
	"@hourly": "0 * * * *", "@daily": "0 0 * * *", "@midnight": "0 0 * * *", "@weekly": "0 0 * * 0",
	"@monthly": "0 0 1 * *", "@yearly": "0 0 1 1 *", "@annually": "0 0 1 1 *",
}

func (l *referenceLine) firesOn(day time.Time) bool {
	date, weekday := l.matches[2][day.Day()], l.matches[4][int(day.Weekday())]
	return l.matches[3][int(day.Month())] && (date && weekday || !l.bothDays && (date || weekday))
}

// next returns the first minute after the given time at which the line fires.
func (l *referenceLine) next(after time.Time) (time.Time, bool) {
	if len(l.matches[0]) == 0 || len(l.matches[1]) == 0 {
		return time.Time{}, false
	}
	end := after.AddDate(29, 0, 0) // by then every date has fallen on every weekday
	for at := after.Truncate(time.Minute).Add(time.Minute); at.Before(end); {
		switch {
		case !l.firesOn(at):
			at = at.Truncate(24 * time.Hour).Add(24 * time.Hour)
		case !l.matches[1][at.Hour()]:
			at = at.Truncate(time.Hour).Add(time.Hour)
		case !l.matches[0][at.Minute()]:
			at = at.Add(time.Minute)
		default:
			return at, true
		}
	}
	return time.Time{}, false
}

// cursor is the text that is still to be read.
type cursor string

func (c *cursor) skip(prefix string) bool {
	rest, ok := strings.CutPrefix(string(*c), prefix)
	*c = cursor(rest)
	return ok
}

func (c *cursor) takeWhile(belongs func(rune) bool) string {
	rest := strings.TrimLeftFunc(string(*c), belongs)
	taken := strings.TrimSuffix(string(*c), rest)
	*c = cursor(rest)
	return taken
}

func isBlank(r rune) bool { return r == ' ' || r == '\t' }

func (c *cursor) word() string {
	c.takeWhile(isBlank)
	word := c.takeWhile(func(r rune) bool { return !isBlank(r) })
	c.takeWhile(isBlank)
	return word
}

// numberOrName returns -1 for anything else.
func numberOrName(text, names string, firstName int) int {
	for i, name := range strings.Fields(names) {
		if strings.EqualFold(text, name) {
			return firstName + i
		}
	}
	if text == "" || strings.Trim(text, "0123456789") != "" {
		return -1
	}
	n := 0
	for _, digit := range text {
		n = 10*n + int(digit-'0')
	}
	return n
}

// vixieMatches reports whether a field matches a value, and whether the cron accepts the field.
func vixieMatches(d crontab.Dialect, field int, c cursor, value int) (matches, accepted bool) {
	f := referenceFields[field]
	read := func(names string) int {
		return numberOrName(c.takeWhile(func(r rune) bool {
			return r < unicode.MaxASCII && (unicode.IsLetter(r) || unicode.IsDigit(r))
		}), names, f.low)
	}
	for {
		from, to, step, mayStep := f.low, f.high, 1, true
		if !c.skip("*") {
			from = read(f.names)
			if to, mayStep = from, c.skip("-"); mayStep {
				to = read(f.names)
			}
		}
		if c.skip("/") {
			if step = read(""); !mayStep {
				return false, false
			}
		}
		if from < 0 || to < 0 || step < 1 {
			return false, false
		}
		lowest, highest := min(from, to), max(from, to)
		if d == crontab.Cronie {
			lowest, highest = from, to-(to-from)%step
		}
		if (d == crontab.Debian || from <= to) && (lowest < f.low || highest > f.high) {
			return false, false
		}
		matches = matches || from <= value && value <= to && (value-from)%step == 0
		if !c.skip(",") {
			return matches, c == "" || d == crontab.Debian
		}
	}
}

// busyboxMatches reports whether a field matches a value, and whether the answer is defined.
func busyboxMatches(field int, c cursor, value int) (matches, defined bool) {
	f := referenceFields[field]
	size, base := []int{60, 24, 32, 12, 7}[field], []int{0, 0, 0, 1, 0}[field]
	for {
		var ends []int
		for len(ends) == 0 || len(ends) == 1 && c.skip("-") {
			if c.skip("*") {
				ends = []int{0, size - 1}
				continue
			}
			text := c.takeWhile(unicode.IsDigit)
			if text == "" && len(c) >= 3 && f.names != "" {
				text, c = string(c[:3]), c[3:]
			}
			n := numberOrName(text, f.names, f.low)
			if n < base {
				return matches, n < 0
			}
			ends = append(ends, n-base)
		}
		from, to, step := ends[0], ends[len(ends)-1], 1
		if c.skip("/") {
			signed := c
			negative := signed.skip("-")
			if !negative {
				signed.skip("+")
			}
			if step = numberOrName(signed.takeWhile(unicode.IsDigit), "", 0); step >= 0 {
				c = signed
			}
			if negative || step < 1 {
				step = 1 << 20
			}
		}
		distance := func(to int) int { return ((to-from)%size + size) % size }
		furthest := distance(to)
		if to >= size {
			furthest = 1023
		}
		for d := distance(value - base); d <= furthest; d += size {
			matches = matches || d%step == 0
		}
		if to >= size || !c.skip(",") {
			return matches, true
		}
	}
}

// readReference returns nil for a line that the cron does not accept.
func readReference(d crontab.Dialect, line string) *referenceLine {
	c := cursor(strings.TrimLeft(line, " \t"))
	if d == crontab.Cronie {
		c.skip("-")
	}
	fields := &c
	if strings.HasPrefix(string(c), "@") {
		fields = new(cursor(referenceWords[c.word()]))
	} else if d == crontab.Busybox {
		uncommented, _, _ := strings.Cut(string(c), "#")
		c = cursor(strings.TrimRight(uncommented, " \t"))
	}
	l := &referenceLine{wallClock: d == crontab.Busybox}
	for i, f := range referenceFields {
		text := cursor(fields.word())
		if text == "" {
			return nil
		}
		l.matches[i] = map[int]bool{}
		for value := f.low; value <= f.high; value++ {
			matches, ok := vixieMatches(d, i, text, value)
			if d == crontab.Busybox {
				matches, ok = busyboxMatches(i, text, value%[]int{60, 24, 32, 13, 7}[i])
				l.undefined = l.undefined || !ok
			} else if !ok {
				return nil
			}
			if matches && i == 4 {
				l.matches[i][value%7] = true
			} else if matches {
				l.matches[i][value] = true
			}
		}
		switch {
		case d != crontab.Busybox && text[0] == '*':
			l.wallClock = l.wallClock || i <= 1
			l.bothDays = l.bothDays || i == 2 || i == 4
		case d == crontab.Busybox && i == 2:
			dayZero, _ := busyboxMatches(i, text, 0)
			l.bothDays = dayZero && len(l.matches[i]) == 31
		case d == crontab.Busybox && i == 4:
			l.bothDays = l.bothDays || len(l.matches[i]) == 7
		}
	}
	if d == crontab.Cronie && c.skip("-n ") {
		c.takeWhile(isBlank)
	}
	if c == "" || d == crontab.Cronie && c[0] == '-' {
		return nil
	}
	l.readCommand(d, c)
	return l
}

func (l *referenceLine) readCommand(d crontab.Dialect, c cursor) {
	if d == crontab.Busybox {
		l.command = string(c)
		return
	}
	for c != "" && !c.skip("%") {
		switch {
		case c.skip(`\%`):
			l.command += "%"
		case d == crontab.Debian && c.skip(`\\`):
			l.command += `\`
		case c.skip(`\\`):
			l.command += `\\`
		default:
			l.command, c = l.command+string(c[:1]), c[1:]
		}
	}
	lineIsOpen := false
	for c != "" {
		switch {
		case c.skip(`\%`):
			l.input, lineIsOpen = l.input+"%", true
		case c.skip("%"):
			l.input, lineIsOpen = l.input+"\n", false
		case c.skip(`\`):
			l.input += `\`
		default:
			l.input, c, lineIsOpen = l.input+string(c[:1]), c[1:], true
		}
	}
	if lineIsOpen {
		l.input += "\n"
	}
}
