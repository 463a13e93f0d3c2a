package jobfile

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/robfig/cron/v3"

	"github.com/katacron/katacron/cron/schedule"
)

// kubernetesSchedule returns an expression that is due here whenever expr is due in Kubernetes, which reads it
// with robfig/cron. It changes as little as it can, and leaves to our parser what neither takes.
func kubernetesSchedule(expr string) string {
	typed := strings.Fields(expr)
	words := slices.Clone(typed)
	fields := words
	if len(words) > 0 && strings.Contains(words[0], "=") {
		fields = words[1:] // after the zone
	}
	switch {
	case len(fields) == 2 && fields[0] == "@every":
		fields[1] = kubernetesInterval(fields[1])
	case len(fields) == cronFields:
		for i := range fields {
			fields[i] = kubernetesField(i, fields[i])
		}
		respellDays(fields)
	}
	if slices.Equal(words, typed) {
		return expr
	}
	return strings.Join(words, " ")
}

const (
	cronFields   = 5
	dayField     = 2
	weekdayField = 4
	// starBit is how robfig/cron marks a field that counts as a star.
	starBit = 1 << 63
)

// onlyKubernetesTakes returns its reading of an expression that we refuse, or nil.
func onlyKubernetesTakes(expr string) cron.Schedule {
	if _, err := schedule.Parse(expr, schedule.Options{}); err == nil {
		return nil
	}
	parsed, _ := cron.ParseStandard(expr)
	return parsed
}

// kubernetesInterval cuts a duration to whole seconds, and at least one.
func kubernetesInterval(duration string) string {
	if every, ok := onlyKubernetesTakes("@every " + duration).(cron.ConstantDelaySchedule); ok {
		return every.Delay.String()
	}
	return duration
}

// kubernetesField lists the values of a field that only Kubernetes takes. Where both take one, they select the same.
func kubernetesField(index int, field string) string {
	alone := slices.Repeat([]string{"*"}, cronFields)
	alone[index] = field
	// The parser can panic on what it takes for a zone.
	if strings.Contains(field, "=") {
		return field
	}
	spec, ok := onlyKubernetesTakes(strings.Join(alone, " ")).(*cron.SpecSchedule)
	if !ok {
		return field
	}
	bits := []uint64{spec.Minute, spec.Hour, spec.Dom, spec.Month, spec.Dow}[index]
	if bits&starBit != 0 {
		return "*"
	}
	var values []string
	for value := range 60 {
		if bits&(1<<value) != 0 {
			values = append(values, strconv.Itoa(value))
		}
	}
	return cmp.Or(strings.Join(values, ","), field)
}

var everyDay = regexp.MustCompile(`^[*?](/0*1)?$`)

// respellDays makes the day fields mean here what they mean to Kubernetes. Both take either field unless one is
// a star, but here a star is a field that starts with *, and there one with an item * that has no step above 1.
func respellDays(fields []string) {
	for at, span := range map[int]string{dayField: "1-31", weekdayField: "0-6"} {
		field := fields[at]
		starHere := field[0] == '*' || field[0] == '?'
		starThere := slices.ContainsFunc(strings.Split(field, ","), everyDay.MatchString)
		switch {
		case starHere && !starThere:
			fields[at] = span + field[1:]
		case starThere && !starHere:
			fields[at] = "*," + field
		}
	}
}
