package console

import (
	"fmt"
	"html/template"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/katacron/katacron/proto"
)

const (
	day          = 24 * time.Hour
	maxLineRunes = 160
)

func (c *Console) functions() template.FuncMap {
	return template.FuncMap{
		"ago":       func(t time.Time) string { return relative(t.Sub(c.Store.Now())) },
		"why":       func(reason proto.FireSkipReason) string { return skipReasons[reason] },
		"stamp":     c.stamp,
		"span":      span,
		"sentence":  sentence,
		"firstLine": firstLine,
		"clip":      clip,
		"count":     count,
	}
}

func (c *Console) stamp(t time.Time) string {
	t = t.In(c.zone)
	if t.Year() != c.Store.Now().Year() {
		return t.Format("2 Jan 2006 15:04:05 MST")
	}
	return t.Format("Mon 2 Jan 15:04:05 MST")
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
		return fmt.Sprintf("%d min %d s", d/time.Minute, d%time.Minute/time.Second)
	default:
		return fmt.Sprintf("%d h %d min", d/time.Hour, d%time.Hour/time.Minute)
	}
}

func count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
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

func clip(runes int, text string) string {
	for i := range text {
		runes--
		if runes < 0 {
			return text[:i] + "…"
		}
	}
	return text
}

func firstLine(text string) string {
	line, _, _ := strings.Cut(strings.TrimSpace(text), "\n")
	return strings.Clone(clip(maxLineRunes, line)) // the summary must not keep the whole message alive
}
