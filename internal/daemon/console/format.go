package console

import (
	"fmt"
	"html/template"
	"regexp"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/katacron/katacron/proto"
)

const day = 24 * time.Hour

func (c *Console) functions() template.FuncMap {
	return template.FuncMap{
		"ago":      func(t time.Time) string { return relative(t.Sub(c.Store.Now())) },
		"why":      func(reason proto.FireSkipReason) string { return skipReasons[reason] },
		"stamp":    c.stamp,
		"span":     span,
		"sentence": sentence,
		"code":     withCode,
		"zone":     c.zoneName,
		"words":    func(word any) string { return strings.ReplaceAll(fmt.Sprint(word), "_", " ") },
		"number":   number,
		"machine":  machineLink,
		"seconds":  func(n int64) string { return span(time.Duration(n) * time.Second) },
		"clip":     clip,
		"count":    count,
	}
}

func (c *Console) stamp(t time.Time) string {
	t = t.In(c.zone)
	if t.Year() != c.Store.Now().Year() {
		return t.Format("2 Jan 2006 15:04:05 MST")
	}
	return t.Format("Mon 2 Jan 15:04:05 MST")
}

// zoneName names the zone that times are shown in.
func (c *Console) zoneName() string {
	if short := c.Store.Now().In(c.zone).Format("MST"); short != c.zone.String() {
		return c.zone.String() + " (" + short + ")"
	}
	return c.zone.String()
}

func relative(d time.Duration) string {
	var size string
	switch abs := d.Abs(); {
	case abs < time.Minute && d > 0:
		return "in under a minute"
	case abs < time.Minute:
		return "just now"
	case abs < 90*time.Minute:
		size = fmt.Sprintf("%d min", abs.Round(time.Minute)/time.Minute)
	case abs < 2*day:
		size = fmt.Sprintf("%d h", abs.Round(time.Hour)/time.Hour)
	default:
		size = count(int(abs/day), "day")
	}
	if d > 0 {
		return "in " + size
	}
	return size + " ago"
}

func span(d time.Duration) string {
	switch {
	case d < time.Second:
		return fmt.Sprintf("%d ms", d.Milliseconds())
	case d < time.Minute:
		return fmt.Sprintf("%.3g s", d.Seconds())
	case d < time.Hour:
		return twoUnits(d, time.Minute, "min", time.Second, "s")
	case d < 2*day:
		return twoUnits(d, time.Hour, "h", time.Minute, "min")
	default:
		return twoUnits(d, day, "days", time.Hour, "h")
	}
}

func twoUnits(d, large time.Duration, largeName string, small time.Duration, smallName string) string {
	text := fmt.Sprintf("%d %s", d/large, largeName)
	if rest := d % large / small; rest != 0 {
		text += fmt.Sprintf(" %d %s", rest, smallName)
	}
	return text
}

// number writes one with commas between its thousands.
func number(n int) string {
	if n < 1000 {
		return strconv.Itoa(n)
	}
	return fmt.Sprintf("%s,%03d", number(n/1000), n%1000)
}

func count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return number(n) + " " + noun + "s"
}

func capitalize(text string) string {
	if text == "" {
		return ""
	}
	first, size := utf8.DecodeRuneInString(text)
	return string(unicode.ToUpper(first)) + text[size:]
}

// sentence turns a message that was written to follow "error: " into a full sentence.
func sentence(text string) string {
	if text == "" {
		return ""
	}
	return capitalize(strings.TrimSuffix(text, ".")) + "."
}

var codePattern = regexp.MustCompile("`([^`\n]+)`")

// withCode shows as code what a message has between backquotes.
func withCode(text string) template.HTML {
	escaped := template.HTMLEscapeString(text)
	return template.HTML(codePattern.ReplaceAllString(escaped, "<code>$1</code>")) //nolint:gosec // it is escaped
}

// joinSome is joinWithAnd for a list that may be long.
func joinSome(items []string) string {
	const most = 5
	if len(items) > most {
		items = append(items[:most:most], number(len(items)-most)+" more")
	}
	return joinWithAnd(items)
}

func clip(runes int, text string) string {
	for i := range text {
		runes--
		if runes < 0 {
			return text[:i] + "…"
		}
	}
	return text
}
