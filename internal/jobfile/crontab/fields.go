package crontab

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// timeField is one of a schedule's five.
type timeField struct {
	name     string
	min, max int
	names    []string // of the values from min upwards
}

const (
	minuteField = iota
	hourField
	dayField
	monthField
	weekdayField
)

var timeFields = [...]timeField{
	minuteField: {name: "minute", max: 59},
	hourField:   {name: "hour", max: 23},
	dayField:    {name: "day of month", min: 1, max: 31},
	monthField: {name: "month", min: 1, max: 12,
		names: strings.Fields("jan feb mar apr may jun jul aug sep oct nov dec")},
	weekdayField: {name: "day of week", max: 6, names: strings.Fields("sun mon tue wed thu fri sat")},
}

// valueSet has the bit n set if it holds the value n.
type valueSet uint64

func (s valueSet) has(n int) bool { return s&(1<<n) != 0 }

func span(first, last int) valueSet { return 1<<(last+1) - 1<<first }

func (f *timeField) all() valueSet { return span(f.min, f.max) }

// highest is the largest value that Debian's cron and cronie take: Sunday is also 7.
func (f *timeField) highest() int {
	if f == &timeFields[weekdayField] {
		return 7
	}
	return f.max
}

// selection is what a cron makes of one field.
type selection struct {
	values valueSet
	// unrestricted says that cron treats the field as a plain * in its rules for the two day fields and for
	// daylight saving.
	unrestricted bool
	// quirk says why the values are not those that the text suggests, if they are not.
	quirk string
}

// A cron's own arithmetic overflows on a longer number, with results that differ between machines.
const maxNumber = 999_999_999

func number(text string) (int, bool) {
	n, err := strconv.ParseUint(text, 10, 32)
	return int(n), err == nil && n <= maxNumber
}

// value reads a number or a name. It does not check the number's range.
func (f *timeField) value(text string) (int, error) {
	if i := slices.Index(f.names, strings.ToLower(text)); i >= 0 {
		return f.min + i, nil
	}
	if n, ok := number(text); ok {
		return n, nil
	}
	return 0, f.errValue()
}

func (f *timeField) errValue() error {
	if f.names != nil {
		return fmt.Errorf("a value must be a number from %d to %d, or a name of three letters", f.min, f.highest())
	}
	return fmt.Errorf("a value must be a number from %d to %d", f.min, f.max)
}

// vixieItem matches the start of a list's item: a star, or a value and perhaps a second; then perhaps a step.
var vixieItem = regexp.MustCompile(`^(?:\*|([[:alnum:]]*)(-[[:alnum:]]*)?)(/[[:alnum:]]*)?`)

// readVixie reads a field as Debian's cron and cronie do, which both descend from Vixie's.
func (f *timeField) readVixie(text string, d Dialect) (selection, error) {
	s := selection{unrestricted: strings.HasPrefix(text, "*")}
	for item := range strings.SplitSeq(text, ",") {
		parts := vixieItem.FindStringSubmatch(item)
		if err := f.addVixieItem(&s, parts, d); err != nil {
			return s, err
		}
		if len(parts[0]) == len(item) {
			continue
		}
		if d == Cronie {
			return s, fmt.Errorf("nothing but a comma may follow %s", clip(parts[0]))
		}
		s.quirk = "it ignores what follows " + clip(parts[0])
		break
	}
	return s, nil
}

func (f *timeField) addVixieItem(s *selection, parts []string, d Dialect) (err error) {
	item, from, to, stepText := parts[0], parts[1], parts[2], parts[3]
	first, last := f.min, f.highest()
	if !strings.HasPrefix(item, "*") {
		if first, err = f.value(from); err != nil {
			return err
		}
		last = first
		if to != "" {
			last, err = f.value(to[1:])
		} else if stepText != "" {
			err = fmt.Errorf("a step needs * or a range before it, as in %d-%d/2", f.min, f.max)
		}
		if err != nil {
			return err
		}
	}
	step := 1
	if stepText != "" {
		var ok bool
		if step, ok = number(stepText[1:]); !ok || step == 0 {
			return errors.New("a step must be a number from 1 up")
		}
	}
	// Cronie checks only the values that it reaches.
	if d == Debian && (min(first, last) < f.min || max(first, last) > f.highest()) {
		return f.errValue()
	}
	if first > last {
		s.quirk = "it takes nothing from the backward range " + clip(item)
	} else if step > f.max-f.min+1 {
		s.quirk = "it does not carry a step past the end of its field"
	}
	for n := first; n <= last; n += step {
		switch {
		case n < f.min || n > f.highest():
			return f.errValue()
		case n > f.max:
			s.values |= 1 << f.min
		default:
			s.values |= 1 << n
		}
	}
	return nil
}

// clip quotes a field, or the start of a long one.
func clip(text string) string { return fmt.Sprintf("%.40q", text) }
