package console

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/katacron/katacron/proto"
)

// More clock times than this read better as a rule.
const maxClockTimes = 6

var descriptors = map[string]string{
	"@hourly": "0 * * * *", "@daily": "0 0 * * *", "@midnight": "0 0 * * *", "@weekly": "0 0 * * 0",
	"@monthly": "0 0 1 * *", "@yearly": "0 0 1 1 *", "@annually": "0 0 1 1 *",
}

// inWords says when a trigger is due. An expression that it cannot put truly in words is shown as written.
func inWords(t proto.Trigger) string {
	switch t.Kind {
	case proto.TriggerManual:
		return "Only when triggered"
	case proto.TriggerOnce:
		return "Once, on " + t.At.UTC().Format("2 Jan 2006 at 15:04 UTC")
	case proto.TriggerIssueScheduled:
		return "On its issue's scheduled date"
	case proto.TriggerIssueDeadline:
		if t.LeadSeconds > 0 {
			return period(time.Duration(t.LeadSeconds)*time.Second) + " before its issue's deadline"
		}
		return "At its issue's deadline"
	}
	s, err := t.Schedule(time.Time{})
	if err != nil || s == nil {
		return t.String()
	}
	if s.Interval() > 0 {
		return "Every " + strings.TrimPrefix(period(s.Interval()), "1 ")
	}
	fields := strings.Fields(strings.ToLower(t.Cron))
	if strings.Contains(fields[0], "=") {
		fields = fields[1:]
	}
	if expr, ok := descriptors[fields[0]]; ok {
		fields = strings.Fields(expr)
	}
	if len(fields) != 5 {
		return t.String()
	}
	times, daily := timesInWords(fields[0], fields[1])
	days, ok := daysInWords(fields[2], fields[3], fields[4])
	switch {
	case times == "" || !ok:
		return t.String()
	case days == "" && daily:
		times = "every day " + times
	case days == "" && fields[1] == "*":
		return capital(times)
	}
	return capital(strings.TrimSpace(times+" "+days)) + " (" + s.Timezone() + ")"
}

func period(d time.Duration) string {
	switch {
	case d%day == 0:
		return count(int(d/day), "day")
	case d%time.Hour == 0:
		return count(int(d/time.Hour), "hour")
	case d%time.Minute == 0:
		return count(int(d/time.Minute), "minute")
	default:
		return count(int(d/time.Second), "second")
	}
}

func numbers(field string) (all []int) {
	for item := range strings.SplitSeq(field, ",") {
		n, err := strconv.Atoi(item)
		if err != nil {
			return nil
		}
		all = append(all, n)
	}
	slices.Sort(all)
	return slices.Compact(all)
}

// evenStep returns the N of */N, if the gaps that it leaves are all the same.
func evenStep(field string, cycle int) int {
	if field == "*" {
		return 1
	}
	digits, ok := strings.CutPrefix(field, "*/")
	if n, _ := strconv.Atoi(digits); ok && n > 0 && cycle%n == 0 {
		return n
	}
	return 0
}

func every(n int, unit string) string { return "every " + strings.TrimPrefix(count(n, unit), "1 ") }

func timesInWords(minute, hour string) (words string, daily bool) {
	minutes, hours := numbers(minute), numbers(hour)
	var clock, past []string
	for _, h := range hours {
		for _, m := range minutes {
			clock = append(clock, fmt.Sprintf("%02d:%02d", h, m))
		}
	}
	if len(clock) > 0 && len(clock) <= maxClockTimes {
		return "at " + list(clock), true
	}
	for _, m := range minutes {
		past = append(past, fmt.Sprintf(":%02d", m))
	}
	first, last := 0, 0
	switch step := evenStep(minute, 60); {
	case step > 0:
		words, last = every(step, "minute"), 60-step
	case minutes == nil:
		return "", false
	case evenStep(hour, 24) > 0:
		return every(evenStep(hour, 24), "hour") + " at " + list(past), false
	default:
		words, first, last = "every hour at "+list(past), minutes[0], minutes[len(minutes)-1]
	}
	from, to, isRange := strings.Cut(hour, "-")
	if !isRange {
		to = from
	}
	switch a, b := numbers(from), numbers(to); {
	case hour == "*":
		return words, false
	case len(a) == 1 && len(b) == 1:
		return fmt.Sprintf("%s from %02d:%02d to %02d:%02d", words, a[0], first, b[0], last), false
	default:
		return "", false
	}
}

func daysInWords(dayOfMonth, month, weekday string) (string, bool) {
	var parts []string
	if dayOfMonth != "*" && dayOfMonth != "?" {
		days, ok := named(dayOfMonth, 31, strconv.Itoa)
		switch {
		case dayOfMonth == "l":
			parts = append(parts, "on the last day of the month")
		case !ok:
			return "", false
		default:
			parts = append(parts, "on day "+days+" of the month")
		}
	}
	if weekday != "*" && weekday != "?" {
		days, ok := named(weekday, 7, func(n int) string { return time.Weekday(n % 7).String() })
		switch {
		case !ok:
			return "", false
		case days == "Monday to Friday":
			days = "weekdays"
		case days == "Sunday to Sunday": // 0-7 is the whole week, and 0-0 one day
			return "", false
		}
		parts = append(parts, "on "+days)
	}
	words := strings.Join(parts, " and ")
	if month == "*" {
		return words, true
	}
	months, ok := named(month, 12, func(n int) string { return time.Month(n).String() })
	return strings.TrimSpace(words + " in " + months), ok
}

// named spells out a list of values and ranges, each a number or a name's first three letters.
func named(field string, most int, name func(int) string) (string, bool) {
	var items []string
	for item := range strings.SplitSeq(field, ",") {
		var ends []string
		for end := range strings.SplitSeq(item, "-") {
			n, err := strconv.Atoi(end)
			for i := 1; err != nil && i <= most; i++ {
				if len(end) >= 3 && strings.HasPrefix(strings.ToLower(name(i)), end) {
					n, err = i, nil
				}
			}
			if err != nil {
				return "", false
			}
			ends = append(ends, name(n))
		}
		items = append(items, strings.Join(ends, " to "))
	}
	return list(items), true
}

func list(items []string) string {
	if last := len(items) - 1; last > 0 {
		return strings.Join(items[:last], ", ") + " and " + items[last]
	}
	return strings.Join(items, "")
}
