// Package textio reads text as people save it, and writes and matches it as they type it.
package textio

import (
	"fmt"
	"io"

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
