// Package textio reads text as people save it, and writes and matches it as they type it.
package textio

import (
	"bytes"
	"fmt"
	"io"
	"regexp"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// TooLarge is the limit, in bytes, that a text went past.
type TooLarge int

func (t TooLarge) Error() string { return fmt.Sprintf("is larger than the limit of %d bytes", int(t)) }

// Read returns all of r as UTF-8, without a byte-order mark.
func Read(r io.Reader, limit int) ([]byte, error) {
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(r, unicode.BOMOverride(transform.Nop)), int64(limit)+1))
	if len(text) > limit {
		return nil, TooLarge(limit)
	}
	return text, err
}

var misplacedNoBreakSpace = regexp.MustCompile(`(?m)(^ *-?|[:=] *|^ *[\w.-]+)\x{a0}`)

// NoBreakSpaceHint names the first line of a config or a definition that has a no-break space where a plain one
// belongs, as text from a web page may. Nobody can see that in a parser's error. It returns "" if there is none.
func NoBreakSpaceHint(text []byte) string {
	at := misplacedNoBreakSpace.FindIndex(text)
	if at == nil {
		return ""
	}
	line := 1 + bytes.Count(text[:at[1]], []byte("\n"))
	return fmt.Sprintf("line %d has a no-break space (U+00A0); write a plain space there", line)
}
