package jobfile

import (
	"bytes"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/katacron/katacron/internal/testkit"
	"github.com/katacron/katacron/proto"
)

func FuzzManifest(f *testing.F) {
	for _, seed := range []string{
		commandJob("a") + workflowJSON("w"),
		workflowYAML + "---\n" + jobJSON("a", `"workflow":"w"`, `,"options":{"n":1.10}`),
		minimal,
		edit("", "input: &a {b: [0x1F, ~]}\n  state: {cursorFrom: /n, cursorInto: /b, initial: {<<: [*a]}}"),
		`{"kind":"List","items":[null]}`,
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		var plan *Plan
		documents, err := Read("f.yaml", []byte(text))
		if err == nil {
			plan, err = target(nil).Plan(documents)
		}
		testkit.Refusal(t, err)
		if err != nil {
			wantRefusal(t, err, "f.yaml")
			return
		}
		// The daemon takes what is planned, and the same file then changes nothing.
		applied := Target{NewUID: newUID, Prune: true}
		for _, step := range plan.Workflows {
			applied.Workflows = append(applied.Workflows, stored(t, step, step.Document.Workflow))
		}
		for _, step := range plan.Jobs {
			applied.Jobs = append(applied.Jobs, stored(t, step, step.Document.Job))
		}
		if plan, err = applied.Plan(read(t, "f.yaml", text)); err != nil {
			t.Fatal(err)
		}
		for _, stage := range plan.Stages() {
			for _, step := range stage {
				if step.Action != Unchanged {
					t.Fatalf("applied again, %s is %s: %v", step.Name, step.Action, step.Changes)
				}
			}
		}
	})
}

// stored returns the record that a daemon makes of a step.
func stored[D proto.Definition](t *testing.T, step *Step, definition *D) proto.Record[D] {
	t.Helper()
	var req proto.DefinitionRequest[D]
	data, err := proto.Encode(proto.DefinitionRequest[D]{Name: step.Name, Definition: definition})
	if err == nil {
		data, err = proto.Canonical(data)
	}
	if err != nil || proto.Decode(data, &req) != nil || req.Validate() != nil {
		t.Fatalf("the daemon would refuse %s: %v, %v", data, err, req.Validate())
	}
	r := record(req.Name, req.Definition)
	r.UID = step.UID
	return r
}

func FuzzYAML(f *testing.F) {
	for _, seed := range []string{
		minimal,
		"a: &a {x: 1, y: [.5, 1_0, \"\\x00\"]}\nb: {y: 2, <<: *a}\n? c\n: |\n  text\n",
		`{"a":[1.10,1e999,"\u00e9",null,true]}`,
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		out, err := yamlToJSON("f", text)
		testkit.Refusal(t, err)
		if err != nil {
			return
		}
		if _, err := split("f", out); err != nil || !utf8.Valid(out) {
			t.Fatalf("%s is not JSON: %v", out, err)
		}
		// JSON means the same as YAML, but for the line breaks that YAML has beyond JSON's.
		if !jsontext.Value(text).IsValid() || strings.ContainsAny(string(text), "\u0085\u2028\u2029") {
			return
		}
		want, _ := proto.Canonical(text)
		if bytes.Contains(want, []byte(`"apiVersion"`)) {
			return // kubectl respells a manifest's numbers
		}
		if got, err := proto.Canonical(out); err != nil || !bytes.Equal(got, want) {
			t.Fatalf("got %s, %v; want %s", got, err, want)
		}
	})
}
