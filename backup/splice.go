package backup

import (
	"bytes"
	"iter"
	"strconv"
	"time"
	"unicode/utf8"
)

// A backup is nearly all runs and events, and their lines are stored bytes with a few
// members added. Decoding and encoding them would take several times as long.
// Everything here relies on its input being a canonical JSON object.

// members yields the names, which must need no escapes, and the values of an object.
func members(object []byte) iter.Seq2[[]byte, []byte] {
	return func(yield func(name, value []byte) bool) {
		for rest := object[1:]; len(rest) > 1; {
			colon := stringEnd(rest, 0) + 1
			end := valueEnd(rest, colon+1)
			if !yield(rest[1:colon-1], rest[colon+1:end]) {
				return
			}
			rest = rest[end+1:]
		}
	}
}

// inOrder reports whether a compact object's names are in canonical order at every level. It also
// returns false where it cannot tell cheaply: below four levels, in arrays, and for unusual names.
func inOrder(object []byte) bool { return inOrderWithin(object, 4) }

func inOrderWithin(object []byte, levels int) bool {
	var last []byte
	for name, value := range members(object) {
		plain := !bytes.ContainsFunc(name, func(r rune) bool { return r == '\\' || r >= utf8.RuneSelf })
		if !plain || bytes.Compare(last, name) >= 0 || value[0] == '[' && bytes.IndexByte(value, '{') >= 0 ||
			value[0] == '{' && (levels == 1 || !inOrderWithin(value, levels-1)) {
			return false
		}
		last = name
	}
	return true
}

// stringEnd returns the index of the quote that closes the one at start.
func stringEnd(b []byte, start int) int {
	for i := start; ; {
		i += 1 + bytes.IndexByte(b[i+1:], '"')
		escapes := 0
		for b[i-1-escapes] == '\\' {
			escapes++
		}
		if escapes%2 == 0 {
			return i
		}
	}
}

// valueEnd returns the index of the comma or brace after the value at start.
func valueEnd(b []byte, start int) int {
	for i, depth := start, 0; ; i++ {
		switch b[i] {
		case '"':
			i = stringEnd(b, i)
		case '{', '[':
			depth++
		case '}', ']':
			depth--
			if depth < 0 {
				return i
			}
		case ',':
			if depth == 0 {
				return i
			}
		}
	}
}

// depthOf returns how many objects and arrays a value nests.
func depthOf(b []byte) (deepest int) {
	for i, depth := 0, 0; i < len(b); i++ {
		switch b[i] {
		case '"':
			i = stringEnd(b, i)
		case '{', '[':
			depth++
			deepest = max(deepest, depth)
		case '}', ']':
			depth--
		}
	}
	return deepest
}

// splicer reads and sets the members of one object at a time. It walks each object once,
// and reuses its memory from one to the next.
type splicer struct {
	loaded []member
	// The members that were set. Their values lie one after another, and each stops at its end.
	names  []string
	ends   []int
	values []byte

	out []byte
}

type member struct{ name, value []byte }

// load starts on an object, and forgets the members that were set for the one before.
func (s *splicer) load(object []byte) {
	s.loaded, s.names, s.ends, s.values = s.loaded[:0], s.names[:0], s.ends[:0], s.values[:0]
	for name, value := range members(object) {
		s.loaded = append(s.loaded, member{name, value})
	}
}

// get returns the value of a member as it was loaded, or nil.
func (s *splicer) get(name string) []byte {
	for _, m := range s.loaded {
		if string(m.name) == name {
			return m.value
		}
	}
	return nil
}

// set takes a member for the next splice. Names must come in order.
func (s *splicer) set(name string, value []byte) { s.add(name, append(s.values, value...)) }

func (s *splicer) setInt(name string, n int64) { s.add(name, strconv.AppendInt(s.values, n, 10)) }

func (s *splicer) setTime(name string, t time.Time) {
	s.add(name, append(t.AppendFormat(append(s.values, '"'), time.RFC3339Nano), '"'))
}

func (s *splicer) add(name string, values []byte) {
	s.names = append(s.names, name)
	s.ends = append(s.ends, len(values))
	s.values = values
}

// splice returns the loaded object with the members that were set, valid until the next call.
func (s *splicer) splice() []byte {
	out, next, from := s.out[:0], 0, 0
	out = append(out, '{')
	addNext := func() {
		out = append(append(append(out, '"'), s.names[next]...), '"', ':')
		out = append(append(out, s.values[from:s.ends[next]]...), ',')
		from = s.ends[next]
		next++
	}
	for _, m := range s.loaded {
		for next < len(s.names) && s.names[next] < string(m.name) {
			addNext()
		}
		if next < len(s.names) && s.names[next] == string(m.name) {
			addNext()
			continue
		}
		out = append(append(append(out, '"'), m.name...), '"', ':')
		out = append(append(out, m.value...), ',')
	}
	for next < len(s.names) {
		addNext()
	}
	out[len(out)-1] = '}'
	s.out = out
	return out
}
