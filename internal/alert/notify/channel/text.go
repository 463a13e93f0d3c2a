package channel

import (
	"sort"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

const (
	ellipsis       = "…"
	zeroWidthSpace = "\u200b"
)

// The units in which services count. Where one says only "characters", utf16Units is safe whichever it means.

func characters(text string) int { return utf8.RuneCountInString(text) }
func utf8Bytes(text string) int  { return len(text) }

func utf16Units(text string) (units int) {
	for _, r := range text {
		units += utf16.RuneLen(r)
	}
	return units
}

// cut shortens a text until its size is within the limit.
func cut(text string, limit int, size func(string) int) string {
	return shorten(text, 0, func(shorter string) bool { return size(shorter) <= limit })
}

// shorten returns the text if it fits, and otherwise its longest start that fits with an ellipsis. It
// keeps at least the given number of characters, even if they do not fit. Callers escape inside fits
// and again afterwards, so a cut never falls inside an escape.
func shorten(text string, keep int, fits func(string) bool) string {
	runes := []rune(text)
	if len(runes) <= keep || fits(text) {
		return text
	}
	tooMany := sort.Search(len(runes), func(n int) bool { return !fits(string(runes[:n]) + ellipsis) })
	return string(runes[:max(tooMany-1, keep)]) + ellipsis
}

// printable returns valid UTF-8 whose only control characters are line feeds and tabs. It also drops the
// marks that reverse the direction of text, with which one name can pose as another.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		switch {
		case r == '\n' || r == '\t':
			return r
		case r == '\r' || r == '\u2028' || r == '\u2029':
			return '\n'
		case unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r):
			return -1
		default:
			return r
		}
	}, strings.ReplaceAll(text, "\r\n", "\n"))
}

func oneLine(text string) string { return strings.Join(strings.Fields(printable(text)), " ") }

// joinLines joins the parts that are not empty.
func joinLines(parts ...string) string {
	var lines []string
	for _, part := range parts {
		if part != "" {
			lines = append(lines, part)
		}
	}
	return strings.Join(lines, "\n")
}
