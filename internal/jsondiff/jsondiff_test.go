package jsondiff_test

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/katacron/katacron/internal/jsondiff"
	"github.com/katacron/katacron/proto"
)

func TestEachChangeIsNamedByAPathOfItsOwn(t *testing.T) {
	for _, c := range []struct{ from, to, want string }{
		{`{"a":{"b":[1,2]}}`, `{"a":{"b":[1,2]}}`, ``},
		{`{"a":{"b-c d":[1,{"é":2}]}}`, `{"a":{"b-c d":[1,{"é":3}]}}`, `a.b-c d[1].é: 2>3`},
		{`{"o":{"log":{"level":1}}}`, `{"o":{"log.level":1}}`, `o.log.level: 1>; o["log.level"]: >1`},
		{`{"a":["x"]}`, `{"a[0]":"x"}`, `["a[0]"]: >"x"; a[0]: "x">`},
		{`{"a":["x"]}`, `{"a":{"0":"x"}}`, `a.0: >"x"; a[0]: "x">`},
		{`{"a":1}`, `{"":{"a":1}}`, `[""].a: >1; a: 1>`},
		{`{}`, `{"":{}}`, `: {}>; [""]: >{}`},
		{`{"a\"b":1}`, `{"a\nb":1}`, `["a\"b"]: 1>; ["a\nb"]: >1`},
		{``, `{}`, `: >{}`},
		{``, `{"a":null}`, `a: >null`},
		{`{"a":{}}`, `{"a":[]}`, `a: {}>[]`},
	} {
		var got []string
		for _, change := range jsondiff.Changes(jsontext.Value(c.from), jsontext.Value(c.to)) {
			got = append(got, fmt.Sprintf("%s: %s>%s", change.Field, change.From, change.To))
		}
		if strings.Join(got, "; ") != c.want {
			t.Errorf("%s to %s: got %q, want %s", c.from, c.to, got, c.want)
		}
	}
}

// These names are few, and spell each other's paths, so that any ambiguity soon shows.
var awkwardNames = []string{"a", "0", "", ".", "a.a", "a.", "a[0]", "[0]", `"`, `[""]`, `["a.a"]`, `a"]["a`, `\`}

// randomValue returns a value and the number of its leaves.
func randomValue(random *rand.Rand, depth int) (value any, leaves int) {
	if depth == 0 || random.IntN(4) == 0 {
		return []any{1, nil, map[string]any{}, []any{}}[random.IntN(4)], 1
	}
	object, array := map[string]any{}, []any{}
	for _, i := range random.Perm(len(awkwardNames))[:1+random.IntN(2)] {
		inner, innerLeaves := randomValue(random, depth-1)
		object[awkwardNames[i]] = inner
		array = append(array, inner)
		leaves += innerLeaves
	}
	if random.IntN(4) == 0 {
		return array, leaves
	}
	return object, leaves
}

func TestDifferentDocumentsAlwaysDiffer(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	// Two documents with the same changes from nothing would have none between them.
	byChanges := map[string][]byte{}
	var previous []byte
	for range 20_000 {
		value, leaves := randomValue(random, 1+random.IntN(3))
		document, err := proto.Encode(value)
		if err == nil {
			document, err = proto.Canonical(document)
		}
		if err != nil {
			t.Fatal(err)
		}
		changes := jsondiff.Changes(nil, document)
		if len(changes) != leaves {
			t.Fatalf("%s has %d leaves, and the paths are %v", document, leaves, changes)
		}
		key := fmt.Sprintf("%q", changes)
		if other, seen := byChanges[key]; seen && !bytes.Equal(other, document) {
			t.Fatalf("%s and %s both have the leaves %v", other, document, changes)
		}
		byChanges[key] = document
		if between := jsondiff.Changes(previous, document); (len(between) == 0) != bytes.Equal(previous, document) {
			t.Fatalf("%s to %s: got %v", previous, document, between)
		}
		previous = document
	}
}
