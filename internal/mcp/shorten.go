package mcp

import (
	"bytes"
	"cmp"
	"fmt"
	"math"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// cutMark starts the remark that stands in place of what was left out of a value.
const cutMark = "[cut by kata mcp: "

// bounds says how much of each value is kept.
type bounds struct {
	textBytes int
	// items is for the elements of an array and the members of an object. It does not apply to the data's own
	// members or to the rows of a page, since the cursor has to follow the last row that was sent.
	items int
}

var (
	unbounded = bounds{textBytes: math.MaxInt, items: math.MaxInt}
	// rowBounds is the least that a row of a list is cut to. A page ends early rather than lose more.
	rowBounds = bounds{textBytes: 512, items: 32}
)

// rowDepth is that of the rows in an answer's data: they are in an array, which is a member of an object.
const rowDepth = 2

// shortenToFit returns the data as JSON whose escaped form has at most the given size, cut as little as need be.
func shortenToFit(data any, most int) (short []byte, wasCut bool, err error) {
	whole, err := encode(data)
	if err != nil {
		return nil, false, err
	}
	// Halving from a power of two passes through rowBounds, at which a page is known to fit.
	for b := unbounded; b.items > 0; {
		if short, wasCut, err = b.shorten(whole); err != nil || len(escape(short)) <= most {
			return short, wasCut, err
		}
		b.textBytes = min(b.textBytes/2, maxAnswerBytes/2)
		b.items = b.textBytes * rowBounds.items / rowBounds.textBytes
	}
	return fmt.Appendf(nil, `{"%sall]":true}`, cutMark), true, nil
}

// encode replaces bytes that are not UTF-8, which a run's output and a message that quotes it may hold.
func encode(data any) ([]byte, error) {
	return json.Marshal(data, json.Deterministic(true), jsontext.AllowInvalidUTF8(true))
}

func (b bounds) shorten(whole []byte) (short []byte, wasCut bool, err error) {
	var out bytes.Buffer
	s := &shortener{
		bounds: b,
		from:   jsontext.NewDecoder(bytes.NewReader(whole)),
		// Two long names may be the same once they are cut.
		to: jsontext.NewEncoder(&out, jsontext.AllowDuplicateNames(true)),
	}
	err = s.copyValue()
	return bytes.TrimSpace(out.Bytes()), s.wasCut, err
}

type shortener struct {
	bounds
	from   *jsontext.Decoder
	to     *jsontext.Encoder
	wasCut bool
}

func (s *shortener) copyValue() error {
	token, err := s.from.ReadToken()
	if err != nil {
		return err
	}
	kind := token.Kind()
	if kind == '"' {
		token = jsontext.String(s.shortenText(token.String()))
	}
	if err := s.to.WriteToken(token); err != nil || kind != '[' && kind != '{' {
		return err
	}
	if err := s.copyItems(kind == '{'); err != nil {
		return err
	}
	return s.copyValue() // the closing bracket
}

func (s *shortener) shortenText(text string) string {
	if len(text) <= s.textBytes {
		return text
	}
	kept := strings.ToValidUTF8(text[:s.textBytes], "")
	return kept + s.remark(len(text)-len(kept), "bytes")
}

func (s *shortener) remark(n int, unit string) string {
	s.wasCut = true
	return fmt.Sprintf("%s%d more %s]", cutMark, n, unit)
}

// copyItems copies up to the closing bracket of the array or object that has just begun.
func (s *shortener) copyItems(inObject bool) error {
	valuesPerItem := 1
	if inObject {
		valuesPerItem = 2
	}
	skipped := 0
	for values := 0; s.from.PeekKind() != ']' && s.from.PeekKind() != '}'; values++ {
		next := s.copyValue
		if values/valuesPerItem >= s.items && s.from.StackDepth() > rowDepth {
			next = s.from.SkipValue
			skipped++
		}
		if err := next(); err != nil {
			return err
		}
	}
	if skipped == 0 {
		return nil
	}
	err := s.to.WriteToken(jsontext.String(s.remark(skipped/valuesPerItem, "items")))
	if inObject {
		return cmp.Or(err, s.to.WriteToken(jsontext.Null))
	}
	return err
}
