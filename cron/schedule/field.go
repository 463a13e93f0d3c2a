package schedule

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// field is one of an expression's five. We check and expand each ourselves,
// because cronexpr misreads or crashes on much that people write.
type field struct {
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

var fields = [...]field{
	minuteField: {name: "minute", max: 59},
	hourField:   {name: "hour", max: 23},
	dayField:    {name: "day of month", min: 1, max: 31},
	monthField: {name: "month", min: 1, max: 12, names: []string{
		"january", "february", "march", "april", "may", "june",
		"july", "august", "september", "october", "november", "december",
	}},
	weekdayField: {name: "day of week", max: 6, names: []string{
		"sunday", "monday", "tuesday", "wednesday", "thursday", "friday", "saturday",
	}},
}

func (f *field) isWeekday() bool { return f == &fields[weekdayField] }

func (f *field) isDay() bool { return f == &fields[dayField] }

func (f *field) span() int { return f.max - f.min + 1 }

// highest is the largest value that may be written: Sunday is also 7.
func (f *field) highest() int {
	if f.isWeekday() {
		return 7
	}
	return f.max
}

// parse returns what the field's text selects.
func (f *field) parse(text string) (selection, error) {
	values := map[int]bool{}
	var relative []relativeDay
	for typed := range strings.SplitSeq(text, ",") {
		if typed == "" {
			return selection{}, fmt.Errorf("%s %s: a list item is empty; remove the extra comma", f.name, quote(text))
		}
		item := strings.ToLower(typed)
		r, err := f.parseRelative(item)
		if r != nil {
			relative = append(relative, *r)
		} else if err == nil {
			err = f.addRange(item, values)
		}
		if err != nil {
			return selection{}, fmt.Errorf("%s %s: %w", f.name, quote(typed), err)
		}
	}
	return newSelection(f, slices.Sorted(maps.Keys(values)), relative), nil
}

// parseRelative reads the extended forms: L, LW and 15W; 5L and 5#3. It returns nil for any other item.
func (f *field) parseRelative(item string) (*relativeDay, error) {
	withDay := func(text string, r relativeDay) (*relativeDay, error) {
		n, err := f.value(text)
		if err != nil {
			return nil, err
		}
		r.day = f.wrap(n)
		return &r, nil
	}
	day, nth, hasNth := strings.Cut(item, "#")
	switch {
	case f.isDay() && item == "l":
		return &relativeDay{kind: lastDay}, nil
	case f.isDay() && item == "lw":
		return &relativeDay{kind: lastWorkday}, nil
	case f.isDay() && item == "w":
		return nil, errors.New("write a day before W, as in 15W for the weekday nearest the 15th")
	case f.isDay() && strings.HasPrefix(item, "l-"):
		return nil, errors.New("days cannot be counted back from L; write L, LW or the days' numbers")
	case f.isDay() && strings.HasSuffix(item, "w"):
		return withDay(strings.TrimSuffix(item, "w"), relativeDay{kind: nearestWorkday})
	case f.isWeekday() && item == "l":
		return nil, errors.New("write a day before L, as in 5L for the month's last Friday")
	case f.isWeekday() && strings.HasSuffix(item, "l"):
		return withDay(strings.TrimSuffix(item, "l"), relativeDay{kind: lastWeekday})
	case f.isWeekday() && hasNth:
		if len(nth) != 1 || nth < "1" || nth > "5" {
			return nil, errors.New("the week after # must be from 1 to 5, as in FRI#3")
		}
		return withDay(day, relativeDay{kind: nthWeekday, week: int(nth[0] - '0')})
	default:
		return nil, nil
	}
}

func (f *field) addRange(item string, values map[int]bool) error {
	body, stepText, stepped := strings.Cut(item, "/")
	step := 1
	if stepped {
		var ok bool
		step, ok = digits(stepText)
		if !ok || step < 1 || step > f.span() {
			return fmt.Errorf("a step must be one number from 1 to %d; "+
				"for a longer cadence use an interval trigger", f.span())
		}
	}
	first, last, err := f.bounds(body, stepped)
	if err != nil {
		return err
	}
	if last < first {
		last += f.span()
	}
	for n := first; n <= last; n += step {
		values[f.wrap(n)] = true
	}
	return nil
}

func (f *field) bounds(body string, stepped bool) (first, last int, err error) {
	if body == "*" || body == "?" && (f.isDay() || f.isWeekday()) {
		return f.min, f.max, nil
	}
	from, to, ranged := strings.Cut(body, "-")
	if first, err = f.value(from); err != nil {
		return 0, 0, err
	}
	switch {
	case ranged:
		last, err = f.value(to)
	case stepped:
		// The week runs from Sunday to Saturday, so MON/2 is three days and 7/2 is 0/2.
		first, last = f.wrap(first), f.max
	default:
		last = first
	}
	return first, last, err
}

func (f *field) wrap(n int) int { return f.min + (n-f.min)%f.span() }

func (f *field) value(text string) (int, error) {
	if i := slices.IndexFunc(f.names, func(name string) bool { return text == name || text == name[:3] }); i >= 0 {
		return f.min + i, nil
	}
	if n, ok := digits(text); ok && n >= f.min && n <= f.highest() {
		return n, nil
	}
	want := fmt.Sprintf("a number from %d to %d", f.min, f.highest())
	if f.names != nil {
		want += " or a name such as " + strings.ToUpper(f.names[1][:3])
	}
	switch {
	case text == "":
		return 0, fmt.Errorf("a value is missing; write %s", want)
	case text == "h" || strings.HasPrefix(text, "h("):
		return 0, fmt.Errorf("the hashed value H is Jenkins syntax; write %s", want)
	case text == "?":
		return 0, errors.New("? stands only for a whole day field; write * instead")
	default:
		return 0, fmt.Errorf("a value must be %s", want)
	}
}

func digits(text string) (int, bool) {
	n, err := strconv.ParseUint(text, 10, 16)
	return int(n), err == nil
}
