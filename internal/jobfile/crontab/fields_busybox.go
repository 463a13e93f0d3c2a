package crontab

import (
	"errors"
	"regexp"
	"slices"
	"strings"
)

// Busybox walks round a field until it meets a range's end, and gives up after this many values.
const busyboxMaxWalk = 1024

var (
	busyboxValue = regexp.MustCompile(`^(?:\*|\d+|[[:alpha:]]{3})`)
	busyboxStep  = regexp.MustCompile(`^/(?:([+-]?)(\d+))?`)

	errBusyboxGivesUp = errors.New("it logs a parse error, and keeps what it had read by then")
)

// busyboxField is a field being read as busybox does. Its values lie on a ring that starts at 0, also for the
// day of the month.
type busyboxField struct {
	*timeField
	selection
	// lowest is the value at the ring's start.
	lowest int
	rest   string
}

// readBusybox reads a field as busybox does, which refuses none: at a mistake it keeps the values so far.
func (f *timeField) readBusybox(text string) (selection, error) {
	b := &busyboxField{timeField: f, rest: text}
	if f == &timeFields[monthField] {
		b.lowest = 1
	}
	err := b.readItem()
	for err == nil && b.rest != "" {
		var more bool
		if b.rest, more = strings.CutPrefix(b.rest, ","); more {
			err = b.readItem()
		} else {
			err = errBusyboxGivesUp
		}
	}
	if errors.Is(err, errBusyboxGivesUp) {
		if b.quirk == "" {
			b.quirk = err.Error()
		}
		err = nil
	}
	b.unrestricted = b.values == span(b.lowest, f.max)
	b.values &= f.all()
	return b.selection, err
}

func (b *busyboxField) readItem() error {
	first, last, err := b.readBound()
	if err == nil && last < 0 && strings.HasPrefix(b.rest, "-") {
		b.rest = b.rest[1:]
		var end int
		if end, last, err = b.readBound(); last < 0 {
			last = end
		} else {
			first = end // a star at a range's end stands for the whole field
		}
	}
	if err != nil {
		return err
	}
	if last < 0 {
		last = first
	}
	step, err := b.readStep()
	if err != nil {
		return err
	}
	size := b.max - b.lowest + 1
	for i := range busyboxMaxWalk {
		n := b.lowest + (first-b.lowest+i)%size
		if i == 0 || step > 0 && i%step == 0 {
			b.values |= 1 << n
		}
		if n == last {
			if step > 1 && first < b.min {
				b.quirk = "it counts the days of a month from 0"
			}
			return nil
		}
	}
	b.quirk = "a value past the end of its field, such as 7 for Sunday, makes it go round the whole field"
	return errBusyboxGivesUp
}

// readBound reads a star, as the ring's two ends, or one value. For one value, last is negative.
func (b *busyboxField) readBound() (first, last int, err error) {
	text := busyboxValue.FindString(b.rest)
	b.rest = b.rest[len(text):]
	if text == "*" {
		return b.lowest, b.max, nil
	}
	isNumber := text != "" && text[0] <= '9'
	if !isNumber && !slices.Contains(b.names, strings.ToLower(text)) {
		return 0, 0, errBusyboxGivesUp
	}
	// For the month 0, busybox writes outside its table of months.
	if first, err = b.value(text); err == nil && first < b.lowest {
		err = b.errValue()
	}
	return first, -1, err
}

// readStep returns 0 for a step that selects only the first value.
func (b *busyboxField) readStep() (int, error) {
	parts := busyboxStep.FindStringSubmatch(b.rest)
	if parts == nil {
		return 1, nil
	}
	b.rest = b.rest[len(parts[0]):]
	if parts[1] == "-" || parts[2] == "" {
		return 0, nil
	}
	step, ok := number(parts[2])
	if !ok {
		return 0, errors.New("the step is too large")
	}
	return step, nil
}
