// Package testkit alters JSON for the fuzz targets that need a whole database for each
// input. Those run too few inputs a second to come upon well-formed ones by chance.
package testkit

import (
	"bytes"
	"slices"
	"testing"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/katacron/katacron/proto"
)

// Seed adds inputs for a target that takes Graft's last three arguments. The first changes nothing.
func Seed(f *testing.F) {
	f.Add(uint16(0), uint16(0), "")
	texts := []string{"", "", "null", "-1", "9223372036854775807", `""`, `"9999-12-31T23:59:59-23:59"`, "{}", "[{}]"}
	for i, text := range texts {
		f.Add(uint16(7+53*i), uint16(31*i), text)
	}
}

type span struct{ start, end int }

// Graft replaces one of the values in a series of JSON documents with text. If that is not JSON, it
// takes another value of the same sort from them, such as a ULID that names something else.
func Graft(documents []byte, at, from uint16, text string) []byte {
	spans := valuesIn(documents)
	old := spans[int(at)%len(spans)]
	replacement := jsontext.Value(text)
	if replacement.Compact() != nil {
		sortOf := func(s span) [2]any {
			value := jsontext.Value(documents[s.start:s.end])
			_, err := proto.ParseUID(string(bytes.Trim(value, `"`)))
			return [2]any{value.Kind(), err == nil}
		}
		spans = slices.DeleteFunc(spans, func(s span) bool { return sortOf(s) != sortOf(old) })
		other := spans[int(from)%len(spans)]
		replacement = documents[other.start:other.end]
	}
	return slices.Concat(documents[:old.start], replacement, documents[old.end:])
}

// valuesIn lists the values at every depth, in the order in which they end.
func valuesIn(documents []byte) (spans []span) {
	decoder := jsontext.NewDecoder(bytes.NewReader(documents))
	var open []int
	for {
		container, length := decoder.StackIndex(decoder.StackDepth())
		start := len(documents) - len(bytes.TrimLeft(documents[decoder.InputOffset():], " \t\r\n,:"))
		token, err := decoder.ReadToken()
		switch kind := token.Kind(); {
		case err != nil:
			return spans
		case kind == '{' || kind == '[':
			open = append(open, start)
		case kind == '}' || kind == ']':
			spans = append(spans, span{open[len(open)-1], int(decoder.InputOffset())})
			open = open[:len(open)-1]
		case container != '{' || length%2 == 1:
			spans = append(spans, span{start, int(decoder.InputOffset())})
		}
	}
}

// Refusal checks that err, if there is one, blames the input in a message of bounded length that can be sent.
func Refusal(t *testing.T, err error) {
	t.Helper()
	if err == nil {
		return
	}
	e := proto.AsError(err)
	_, encodeErr := proto.Encode(e)
	if encodeErr != nil || e.Code == proto.CodeInternal || e.Message == "" || len(e.Message) > 2000 {
		t.Fatalf("this is no clear refusal: %s: %q (%v)", e.Code, e.Message, encodeErr)
	}
}
