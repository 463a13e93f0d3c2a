package schedule

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"
)

// DST says what a schedule does when its zone's clocks jump. Empty means DSTOnce.
type DST string

const (
	// DSTOnce makes an expression whose minute and hour do not start with * occur
	// once right after a jump that skipped its time, and once in a repeated hour.
	// Other expressions, and jumps of three hours or more, follow the wall clock.
	DSTOnce DST = "once"
	// DSTLiteral follows the wall clock: never in a skipped hour, twice in a repeated one.
	DSTLiteral DST = "literal"
)

// Options says how to read an expression.
type Options struct {
	// Timezone is an IANA name. The default is the expression's TZ= or CRON_TZ= prefix, or else UTC.
	Timezone string
	// DST is the daylight-saving rule. The default is DSTOnce.
	DST DST
}

const (
	maxExpressionBytes = 1024
	maxQuotedBytes     = 64
)

// Parse reads five fields (minute, hour, day of month, month, day of week), a
// descriptor such as @daily, or an interval such as "@every 90m". A TZ= or
// CRON_TZ= prefix names the zone, and must agree with opts.Timezone if that is set.
//
// Names take any case, Sunday is 0 or 7, a range may wrap (22-2), and 5/20 runs
// to the field's end, which for the week is Saturday. A day matches if either
// day field does, unless one starts with * or ?: then both must. The day of the
// month may be L, LW or 15W, and the day of the week 5L or 5#3.
//
// An error is written for the person who typed the expression.
func Parse(expr string, opts Options) (*Schedule, error) { return parse(expr, opts, Zone) }

// Outline is what an expression says without the rules of its zone.
type Outline struct {
	// Timezone is the zone's name, or empty if neither the expression nor its options give one.
	Timezone string
	// Every says that the expression is an interval.
	Every bool
}

// Check refuses what Parse does, except for a zone that this machine lacks. It therefore gives the same answer
// on every machine.
func Check(expr string, opts Options) (Outline, error) {
	var outline Outline
	s, err := parse(expr, opts, func(name string) (*time.Location, error) {
		outline.Timezone = name
		return time.UTC, CheckZoneName(name)
	})
	outline.Every = err == nil && s.Interval() > 0
	return outline, err
}

func parse(expr string, opts Options, findZone func(string) (*time.Location, error)) (*Schedule, error) {
	if len(expr) > maxExpressionBytes {
		return nil, fmt.Errorf("the expression is %d bytes; the limit is %d, so write ranges and steps for long lists",
			len(expr), maxExpressionBytes)
	}
	if opts.DST != "" && opts.DST != DSTOnce && opts.DST != DSTLiteral {
		return nil, fmt.Errorf("the daylight-saving rule %s must be once or literal", quote(string(opts.DST)))
	}
	words, embedded, hasZone := split(expr)
	if hasZone && embedded == "" {
		return nil, errors.New("the zone is missing after the equals sign; " +
			"write it with no space, as in TZ=Europe/Berlin 0 9 * * *")
	}
	if hasZone && opts.Timezone != "" && opts.Timezone != embedded {
		return nil, fmt.Errorf("the expression's zone %s must agree with the timezone %s; leave one out",
			quote(embedded), quote(opts.Timezone))
	}
	zone, err := findZone(cmp.Or(opts.Timezone, embedded))
	if err != nil {
		return nil, err
	}
	if len(words) > 0 && strings.EqualFold(words[0], "@every") {
		return parseEvery(strings.Join(words[1:], " "), zone)
	}
	c, err := calendars.get(strings.Join(words, " "), parseCalendar)
	if err != nil {
		return nil, err
	}
	return &Schedule{calendar: c, zone: zone, once: c.fixedTime && opts.DST != DSTLiteral}, nil
}

// Extended reports whether expr uses L, W or #, which not every cron reads. It
// looks only at the text, and says nothing about whether Parse would accept it.
func Extended(expr string) bool {
	words, _, _ := split(expr)
	if len(words) != len(fields) {
		return false
	}
	// No weekday's name has an L, and days of the month have no names.
	return strings.ContainsAny(words[dayField], "lLwW") || strings.ContainsAny(words[weekdayField], "lL#")
}

func split(expr string) (words []string, zone string, hasZone bool) {
	words = strings.Fields(expr)
	if len(words) > 0 {
		name, value, ok := strings.Cut(words[0], "=")
		if ok && (strings.EqualFold(name, "TZ") || strings.EqualFold(name, "CRON_TZ")) {
			return words[1:], value, true
		}
	}
	return words, "", false
}

func parseEvery(text string, zone *time.Location) (*Schedule, error) {
	d, err := time.ParseDuration(strings.ToLower(text))
	if err != nil || d <= 0 || d%time.Second != 0 {
		return nil, fmt.Errorf("@every needs a positive whole number of seconds, "+
			"written in h, m and s, such as 90m, 1h30m or 48h, not %s", quote(text))
	}
	return &Schedule{every: int64(d / time.Second), zone: zone}, nil
}

// quote makes a person's text safe and short enough for an error, and shows where it was cut.
func quote(text string) string {
	for i := range text {
		if i >= maxQuotedBytes {
			return strconv.Quote(text[:i]) + "..."
		}
	}
	return strconv.Quote(text)
}
