package textio

import (
	"path"
	"strings"
)

var hideSlashes = strings.NewReplacer("/", "\x00").Replace

// Matches reports whether a name is the pattern, or fits it as a file name would. A slash in the name
// is a character like any other.
func Matches(pattern, name string) bool {
	matched, _ := path.Match(hideSlashes(pattern), hideSlashes(name))
	return matched || pattern == name
}
