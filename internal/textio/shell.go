package textio

import (
	"regexp"
	"slices"
	"strings"
)

var plainWord = regexp.MustCompile(`^[\w@%+=:,./-]+$`)

// ShellLine returns the line from which a POSIX shell reads exactly these words.
func ShellLine(words ...string) string {
	quoted := slices.Clone(words)
	for i, word := range words {
		// A shell takes a first word with = in it for an assignment.
		if !plainWord.MatchString(word) || i == 0 && strings.Contains(word, "=") {
			quoted[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
	}
	return strings.Join(quoted, " ")
}
