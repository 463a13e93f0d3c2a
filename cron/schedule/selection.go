package schedule

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// selection is what one field of an expression stands for, whatever its spelling.
type selection struct {
	field *field
	// Both lists are sorted and have no repeats. Only a day field has relative days, and then may lack values.
	values   []int
	relative []relativeDay
}

// relativeDay is a day whose date depends on the month.
type relativeDay struct {
	kind relativeKind
	day  int // of the month for nearestWorkday, and of the week for nthWeekday and lastWeekday
	week int // from 1 to 5, for nthWeekday
}

type relativeKind int

const (
	nearestWorkday relativeKind = iota // 15W
	lastWorkday                        // LW
	lastDay                            // L
	nthWeekday                         // 5#3
	lastWeekday                        // 5L
)

func (r relativeDay) String() string {
	switch r.kind {
	case nearestWorkday:
		return fmt.Sprintf("%dW", r.day)
	case lastWorkday:
		return "LW"
	case lastDay:
		return "L"
	case nthWeekday:
		return fmt.Sprintf("%d#%d", r.day, r.week)
	default:
		return fmt.Sprintf("%dL", r.day)
	}
}

// newSelection takes sorted values. It sorts the relative days, and drops those that the values cover anyway.
func newSelection(f *field, values []int, relative []relativeDay) selection {
	s := selection{field: f, values: values}
	relative = slices.DeleteFunc(relative, func(r relativeDay) bool {
		return s.isAll() || f.isWeekday() && slices.Contains(s.values, r.day)
	})
	slices.SortFunc(relative, func(a, b relativeDay) int {
		return cmp.Or(cmp.Compare(a.kind, b.kind), cmp.Compare(a.week, b.week), cmp.Compare(a.day, b.day))
	})
	s.relative = slices.Compact(relative)
	return s
}

func selectAll(f *field) selection {
	s := selection{field: f}
	for value := f.min; value <= f.max; value++ {
		s.values = append(s.values, value)
	}
	return s
}

func (s selection) isAll() bool { return len(s.values) == s.field.span() }

func (s selection) first() int { return s.values[0] }

func (s selection) last() int { return s.values[len(s.values)-1] }

// step returns the gap between neighbouring values, or 0 unless there are several and all gaps are equal.
func (s selection) step() int {
	if len(s.values) < 2 {
		return 0
	}
	step := s.values[1] - s.values[0]
	for i, value := range s.values {
		if value != s.first()+i*step {
			return 0
		}
	}
	return step
}

// evenStep returns the N of */N if the gap from the last value round to the first is N too, and else 0.
func (s selection) evenStep() int {
	if step := s.step(); step > 0 && s.first() == s.field.min && step*len(s.values) == s.field.span() {
		return step
	}
	return 0
}

// plainSpelling returns a list without ranges or steps, which cronexpr reads rightly, or "*" for every value.
func (s selection) plainSpelling() string {
	if s.isAll() {
		return "*"
	}
	var items []string
	for _, value := range s.values {
		items = append(items, strconv.Itoa(value))
	}
	return strings.ToLower(s.joinWithRelative(items))
}

// shortSpelling returns the field as a person would write it. It starts a step with * only if mayStar.
func (s selection) shortSpelling(mayStar bool) string {
	var items []string
	switch step := s.step(); {
	case s.isAll():
		return "*"
	case step > 1 && len(s.values) > 2 && mayStar && s.first() == s.field.min && s.last()+step > s.field.max:
		items = []string{fmt.Sprintf("*/%d", step)}
	case step > 1 && len(s.values) > 2:
		items = []string{fmt.Sprintf("%d-%d/%d", s.first(), s.last(), step)}
	default:
		items = nameSpans(s.values, "-", strconv.Itoa)
	}
	return s.joinWithRelative(items)
}

func (s selection) joinWithRelative(items []string) string {
	for _, r := range s.relative {
		items = append(items, r.String())
	}
	return strings.Join(items, ",")
}

// span is consecutive values, from first to last.
type span struct{ first, last int }

// nameSpans names each value, but three or more in a row by the first and the last, with through between them.
func nameSpans(sorted []int, through string, name func(int) string) (items []string) {
	for _, s := range spansOf(sorted) {
		switch s.last - s.first {
		case 0:
			items = append(items, name(s.first))
		case 1:
			items = append(items, name(s.first), name(s.last))
		default:
			items = append(items, name(s.first)+through+name(s.last))
		}
	}
	return items
}

func spansOf(sorted []int) (spans []span) {
	for _, value := range sorted {
		if n := len(spans); n > 0 && spans[n-1].last == value-1 {
			spans[n-1].last = value
		} else {
			spans = append(spans, span{value, value})
		}
	}
	return spans
}
