package console

import (
	"math"
	"strings"
	"unicode"

	"github.com/katacron/katacron/proto"
)

const (
	// This many characters are shown on each side of what has changed in a long value.
	diffContext = 120
	// In a list of versions, a longer change is shown by its two ends.
	longestListedChange = 2000
	noLimit             = math.MaxInt
)

// change is how one field has changed. A side is nil if the field was, or is, absent.
type change struct {
	Field    string
	From, To *excerpt
	IsCut    bool
}

// excerpt is the part of a value that differs, with some of what is around it.
type excerpt struct{ Before, Differs, After string }

func diffOf(fields []proto.FieldChange, longest int) (all []change) {
	for _, field := range fields {
		from, to := readable(field.From, field.To)
		start, end := sharedEnds(from, to)
		c := change{Field: strings.TrimPrefix(field.Field, "definition.")}
		if field.From != "" {
			c.From = excerptOf(from, start, end, longest)
		}
		if field.To != "" {
			c.To = excerptOf(to, start, end, longest)
		}
		c.IsCut = max(len(from), len(to))-start-end > longest
		all = append(all, c)
	}
	return all
}

// readable returns two values of JSON as they are shown. Strings lose their quotes and get their line breaks back,
// unless that would hide the difference.
func readable(fromJSON, toJSON string) (from, to []rune) {
	unquoted := func(value string) string {
		var text string
		if strings.HasPrefix(value, `"`) && proto.Decode([]byte(value), &text) == nil && text != "" {
			return text
		}
		return value
	}
	if strings.TrimSpace(unquoted(fromJSON)) == strings.TrimSpace(unquoted(toJSON)) {
		return []rune(fromJSON), []rune(toJSON)
	}
	return []rune(unquoted(fromJSON)), []rune(unquoted(toJSON))
}

// sharedEnds returns how many characters two texts share at their start, and then at their end. Where it is near, it
// stops at the edge of a word.
func sharedEnds(a, b []rune) (start, end int) {
	const longestWord = 20
	inWord := func(r rune) bool { return unicode.IsLetter(r) || unicode.IsDigit(r) }
	shorter := min(len(a), len(b))
	for start < shorter && a[start] == b[start] {
		start++
	}
	for start+end < shorter && a[len(a)-1-end] == b[len(b)-1-end] {
		end++
	}
	for least := max(0, start-longestWord); start > least && inWord(a[start-1]); {
		start--
	}
	for least := max(0, end-longestWord); end > least && inWord(a[len(a)-end]); {
		end--
	}
	return start, end
}

func excerptOf(value []rune, start, end, longest int) *excerpt {
	before, differs, after := value[:start], value[start:len(value)-end], value[len(value)-end:]
	e := &excerpt{Before: string(before), Differs: string(differs), After: clip(diffContext, string(after))}
	if len(before) > diffContext {
		e.Before = "…" + string(before[len(before)-diffContext:])
	}
	if len(differs) > longest {
		e.Differs = string(differs[:longest/2]) + " … " + string(differs[len(differs)-longest/2:])
	}
	return e
}
