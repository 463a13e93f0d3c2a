package function

import (
	"testing"

	"github.com/go-json-experiment/json/jsontext"
)

func TestResolveFollowsRFC6901(t *testing.T) {
	t.Parallel()
	const document = `{"foo":["bar","baz"],"":0,"a/b":1,"c%d":2,"e^f":3,"g|h":4,"i\\j":5,"k\"l":6," ":7,"m~n":8,` +
		`"~1":9,"no":null,"big":{"0":12345678901234567890.10}}`
	for pointer, want := range map[string]string{
		"": document, "/foo": `["bar","baz"]`, "/foo/0": `"bar"`, "/": "0", "/a~1b": "1", "/c%d": "2", "/e^f": "3",
		"/g|h": "4", `/i\j`: "5", `/k"l`: "6", "/" + " ": "7", "/m~0n": "8",
		"/~01": "9", "/no": "null", "/big/0": "12345678901234567890.10",
		// These lead to nothing.
		"/foo/2": "", "/foo/-": "", "/foo/01": "", "/foo/+1": "", "/foo/-1": "", "/foo/": "", "/foo/0/0": "",
		"/no/x": "", "/FOO": "", "/gone/x": "",
	} {
		if got := resolve(jsontext.Value(document), pointer); string(got) != want {
			t.Errorf("%q: got %s, want %s", pointer, got, want)
		}
	}
}

func TestSpliceChangesOnlyItsPlace(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ document, pointer, want string }{
		{`{}`, "/a", `{"a":1.50}`},
		{`{"a":{"old":1},"n":12345678901234567890}`, "/a", `{"a":1.50,"n":12345678901234567890}`},
		{`{}`, "/a/0/c", `{"a":{"0":{"c":1.50}}}`},
		{`{"a":null}`, "/a/b", `{"a":{"b":1.50}}`},
		{`{}`, "/a~1b/~01/", `{"a/b":{"~1":{"":1.50}}}`},
		{`{"a":[1,2]}`, "/a/1", `{"a":[1,1.50]}`},
		{`{"a":[1]}`, "/a/-", `{"a":[1,1.50]}`},
		{`{"a":[{"k":0}]}`, "/a/0/z", `{"a":[{"k":0,"z":1.50}]}`},
		// These have no such place.
		{`{"a":[1]}`, "/a/1", ""},
		{`{"a":[1]}`, "/a/00", ""},
		{`{"a":[1]}`, "/a/x", ""},
		{`{"a":"text"}`, "/a/b", ""},
	} {
		got, err := splice(jsontext.Value(c.document), c.pointer, jsontext.Value("1.50"))
		if string(got) != c.want || (err != nil) != (c.want == "") {
			t.Errorf("%q in %s: got %s (%v), want %s", c.pointer, c.document, got, err, c.want)
		}
	}
}
