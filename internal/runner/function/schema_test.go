package function

import (
	"strings"
	"testing"
	"time"

	"github.com/katacron/katacron/proto"
)

func compile(t *testing.T, text string) *Schema {
	t.Helper()
	s, err := CompileSchema("s.json", []byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func quoted(text string) string {
	encoded, _ := proto.Encode(text)
	return string(encoded)
}

func TestPatternsAreThoseOfECMA262(t *testing.T) {
	for _, c := range []struct{ pattern, fits, breaks string }{
		{`^(?!x)`, "y", "x"},
		{`(?<=a)b`, "ab", "cb"},
		{`^(?<c>.)\k<c>$`, "aa", "ab"},
		{`^\u00e9\cC$`, "é\x03", "e\x03"},
		{`^a$`, "a", "a\n"},
		{`^\d\w$`, "1a", "٣a"},
		{`^\s$`, "\u00a0", "a"},
		{`^.$`, "😀", "\r"},
		{`^\p{Letter}$`, "é", "1"},
		{`^[^]$`, "\n", ""},
		{`^(?!x)\_$`, "_", "x"},
		{`^([a-z]{4})*$`, strings.Repeat("a", 200_000), "abc"},
		// These are Go's.
		{`(?i)^a$`, "A", "b"},
		{`\A\pL\z`, "é", "ApLz"},
		{`^[[:digit:]]$`, "1", "d]"},
		{`^(?P<c>a)$`, "a", "b"},
	} {
		s := compile(t, `{"pattern":`+quoted(c.pattern)+`}`)
		if err := s.check("input", []byte(quoted(c.fits))); err != nil {
			t.Errorf("%s: %v", c.pattern, err)
		}
		const want = "the input breaks the input schema at #/pattern"
		if err := s.check("input", []byte(quoted(c.breaks))); err == nil || err.Error() != want {
			t.Errorf("%s on %q: got %v", c.pattern, c.breaks, err)
		}
	}
}

func TestAMatchThatIsGivenUpNeverPasses(t *testing.T) {
	const slow = `"^(a|aa)+\\1$"`
	text := quoted(strings.Repeat("a", 80) + "!")
	for schema, value := range map[string]string{
		`{"items":{"pattern":` + slow + `}}`:         "[" + strings.Repeat(text+",", 1000) + text + "]",
		`{"not":{"pattern":` + slow + `}}`:           text,
		`{"patternProperties":{` + slow + `:false}}`: "{" + text + ":1}",
	} {
		s := compile(t, schema)
		s.matchTime = time.Millisecond
		if err := s.check("output", []byte(value)); err == nil || !strings.Contains(err.Error(), "not be checked") {
			t.Errorf("%s: got %v", schema, err)
		}
		s.matchTime = maxMatchTime
		if err := s.check("output", []byte(`"b"`)); err != nil {
			t.Errorf("%s: the next value got %v", schema, err)
		}
	}
}

func TestABrokenSchemaIsRefusedWithItsPlace(t *testing.T) {
	for text, want := range map[string]string{
		"{\n\"type\": object}": "malformed JSON at line 2",
		`{"pattern": "(a"}`:    "is not a valid JSON Schema: at '/pattern'",
	} {
		if _, err := CompileSchema("s.json", []byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v", text, err)
		}
	}
}
