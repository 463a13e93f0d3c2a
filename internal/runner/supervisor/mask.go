package supervisor

import (
	"bytes"
	"cmp"
	"io"
	"slices"
)

const masked = "***"

// masker hides values in a stream, also where one is split between writes.
type masker struct {
	w      io.Writer
	values [][]byte // longest first
	starts [256]bool
	// out is kept between writes only so that they make no garbage.
	held, out []byte
}

func newMasker(w io.Writer, values []string) *masker {
	m := &masker{w: w}
	for _, value := range values {
		if value != "" {
			m.values = append(m.values, []byte(value))
			m.starts[value[0]] = true
		}
	}
	slices.SortFunc(m.values, func(a, b []byte) int { return cmp.Compare(len(b), len(a)) })
	return m
}

func (m *masker) Write(p []byte) (int, error) {
	if len(m.values) == 0 {
		return m.w.Write(p)
	}
	m.held = append(m.held, p...)
	return len(p), m.writeDecided(false)
}

// flush ends the stream.
func (m *masker) flush() { _ = m.writeDecided(true) }

// writeDecided masks and writes the held text, except for an end that could still become a value. With last, the
// stream has ended and it holds nothing back.
func (m *masker) writeDecided(last bool) error {
	out := m.out[:0]
	i, hiddenTo := 0, 0
	// Where values overlap, each is looked for at its own start, and one mask covers all.
	for start := 0; i < len(m.held); i++ {
		if i >= hiddenTo {
			start = i
		}
		length, undecided := m.match(m.held[i:], last)
		if undecided {
			if start < i {
				out = out[:len(out)-len(masked)]
			}
			i = start
			break
		}
		if i >= hiddenTo && length > 0 {
			out = append(out, masked...)
		} else if i >= hiddenTo {
			out = append(out, m.held[i])
		}
		if length > 0 {
			hiddenTo = max(hiddenTo, i+length)
		}
	}
	m.held, m.out = append(m.held[:0], m.held[i:]...), out
	_, err := m.w.Write(out)
	return err
}

// match returns the length of the longest value that text starts with.
func (m *masker) match(text []byte, last bool) (length int, undecided bool) {
	if !m.starts[text[0]] {
		return 0, false
	}
	for _, value := range m.values {
		if bytes.HasPrefix(text, value) {
			return len(value), false
		}
		// An endless run of overlapping values must not be held for ever.
		if !last && len(m.held) < maxHeld+len(value) && bytes.HasPrefix(value, text) {
			return 0, true
		}
	}
	return 0, false
}

const (
	maxHeld = 1 << 20
	// A process's output is read in pieces of at most half of this.
	largestWrite = 64 << 10
)

// tail keeps the end of what is written to it.
type tail struct {
	limit   int
	text    []byte
	dropped int64
}

func (t *tail) Write(p []byte) (int, error) {
	// Growing in steps would leave several times the size behind as garbage.
	if t.text == nil && len(p) > 0 {
		t.text = make([]byte, 0, 2*t.limit+largestWrite)
	}
	// Trimming only at twice the size keeps the cost linear.
	t.text = append(t.text, p...)
	if len(t.text) > 2*t.limit {
		t.trim()
	}
	return len(p), nil
}

func (t *tail) trim() []byte {
	cut := max(len(t.text)-t.limit, 0)
	t.text = append(t.text[:0], t.text[cut:]...)
	t.dropped += int64(cut)
	return t.text
}
