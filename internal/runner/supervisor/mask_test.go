package supervisor

import (
	"math/rand/v2"
	"strings"
	"testing"
)

func mask(values []string, writes ...string) string {
	var out strings.Builder
	m := newMasker(&out, values)
	for _, text := range writes {
		_, _ = m.Write([]byte(text))
	}
	m.flush()
	return out.String()
}

func TestMaskCoversEveryValue(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ values, text, want string }{
		{"", "plain", "plain"},
		{"key", "a key, a key", "a ***, a ***"},
		{"key", "keykey", "******"},
		{"key", "ends in ke", "ends in ke"},
		{"key,keyring", "keyring keyrin", "*** ***rin"},
		{"abcd,cdef", "-abcdef-", "-***-"},
		{"abcdef,cd", "abcdef abcde", "*** ab***e"},
		{"aa", "aaaaa", "***"},
		{"one\ntwo", "one\ntwo\none\n", "***\none\n"},
	} {
		values := strings.Split(c.values, ",")
		whole, split := mask(values, c.text), mask(values, strings.Split(c.text, "")...)
		if whole != c.want || split != c.want {
			t.Errorf("%q in %q: got %q whole and %q byte by byte, want %q", values, c.text, whole, split, c.want)
		}
	}
}

func TestMaskIsTheSameHoweverTheStreamIsSplit(t *testing.T) {
	t.Parallel()
	for seed := range uint64(3000) {
		random := rand.New(rand.NewPCG(seed, 0))
		word := func(most int) string {
			letters := make([]byte, 1+random.IntN(most))
			for i := range letters {
				letters[i] = "abc"[random.IntN(3)]
			}
			return string(letters)
		}
		values, text := []string{word(3) + word(3), word(3) + word(3), word(6)}, word(80)
		var writes []string
		for rest := text; rest != ""; {
			n := min(random.IntN(6), len(rest))
			writes, rest = append(writes, rest[:n]), rest[n:]
		}
		// What must be left is each byte that is in no value.
		left := []byte(text)
		for _, value := range values {
			for i := range text {
				if strings.HasPrefix(text[i:], value) {
					copy(left[i:], strings.Repeat("*", len(value)))
				}
			}
		}
		got := mask(values, writes...)
		whole := mask(values, text)
		if got != whole || strings.ReplaceAll(got, "*", "") != strings.ReplaceAll(string(left), "*", "") {
			t.Fatalf("seed %d: %q in %q gives %q, and whole %q; want the letters of %q",
				seed, values, writes, got, whole, left)
		}
		for _, value := range values {
			if strings.Contains(got, value) {
				t.Fatalf("seed %d: %q survives in %q", seed, value, got)
			}
		}
	}
}

func TestMaskHoldsBackOnlyWhatCouldBecomeAValue(t *testing.T) {
	t.Parallel()
	var out strings.Builder
	_, _ = newMasker(&out, []string{"secret"}).Write([]byte("a secret, and a sec"))
	if want := "a ***, and a "; out.String() != want {
		t.Errorf("got %q, want %q", &out, want)
	}
}

func TestMaskHoldsAnEndlessOverlapWithinItsBound(t *testing.T) {
	t.Parallel()
	var out strings.Builder
	m, block := newMasker(&out, []string{"abab"}), []byte(strings.Repeat("ab", maxHeld/4))
	for range 5 {
		_, _ = m.Write(block)
		if len(m.held) > maxHeld+len(block) {
			t.Fatalf("it holds %d bytes", len(m.held))
		}
	}
	m.flush()
	if strings.Contains(out.String(), "abab") {
		t.Errorf("the value survives in %.40q", &out)
	}
}
