package jobfile

import (
	"fmt"
	"strings"
	"testing"

	"github.com/katacron/katacron/proto"
)

func jobJSON(name, action, more string) string {
	return fmt.Sprintf(`{"name":%q,"definition":{"version":1,"kind":"job",`+
		`"trigger":{"kind":"manual"},"action":{"kind":"execute",%s},`+
		`"issue":{"kind":"on-failure"},"overlap":"forbid","catchup":"skip"%s}}`, name, action, more)
}

func commandJob(name string) string { return jobJSON(name, `"command":"true"`, "") }

func workflowJSON(name string) string {
	const definition = `{"version":1,"steps":[{"key":"a","kind":"command","command":"true"}]}`
	return fmt.Sprintf(`{"name":%q,"definition":%s}`, name, definition)
}

const workflowYAML = `name: w
definition:
  version: 1
  steps:
    - key: a
      kind: command
      command: make
`

func read(t *testing.T, file, text string) []*Document {
	t.Helper()
	documents, err := Read(file, []byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return documents
}

func wantRefusal(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) || proto.AsError(err).Code == proto.CodeInternal {
		t.Errorf("got %v, want a refusal with %q", err, want)
	}
}

func TestAFileHoldsAnyNumberOfDocuments(t *testing.T) {
	a, w := commandJob(" a "), workflowJSON("w")
	for _, c := range []struct{ file, text, want string }{
		{"f.json", "", ""},
		{"f.yaml", "# nothing\n---\n---\n", ""},
		{"f.json", a + w, "job a 1, workflow w 1"},
		{"f.JSON", "\r\n" + a + "\r\n\r\n" + w, "job a 2, workflow w 4"},
		{"f.json", "[\n" + a + ",\n" + w + "\n]\n[]", "job a 2, workflow w 3"},
		{"stdin", a + "\n" + w, "job a 1, workflow w 2"},
		{"stdin", "---\n" + workflowYAML + "---\n# empty\n---\n" + a, "workflow w 2, job a 12"},
		{"f.yml", a + "\n---\n" + w, "job a 1, workflow w 3"},
		{
			"f.yaml", "%YAML 1.2\n---\n" + a + "\n...\n%YAML 1.2 # again\r\n\r\n# so\r\n--- " + w,
			"job a 3, workflow w 8",
		},
		{"stdin", "# first\n%YAML 1.1\n---\n" + workflowYAML + "%YAML 1.2\n---\n" + a, "workflow w 4, job a 13"},
		{"f.yaml", "- " + a + "\n- " + w, "job a 1, workflow w 2"},
		{
			"f.yaml", "apiVersion: v1\nitems:\n- " + a + "\n- " + w + "\nkind: List\nmetadata: {}",
			"job a 3, workflow w 4",
		},
	} {
		var got []string
		for _, d := range read(t, c.file, c.text) {
			got = append(got, fmt.Sprint(d.Kind(), " ", d.Name, " ", d.Line))
		}
		if strings.Join(got, ", ") != c.want {
			t.Errorf("%q: got %q, want %q", c.text, got, c.want)
		}
	}
}

func TestARefusalNamesFileLineDocumentAndField(t *testing.T) {
	a := commandJob("a")
	for _, c := range []struct{ file, text, want string }{
		{"f.json", a + "\n{\n\"name\": tru}", "f.json, line 3: malformed JSON at column"},
		{"stdin", `{"name": tru}`, "malformed JSON"},
		{"f.json", "[" + a, "the input ends before"},
		{
			"f.json", a + "\n" + jobJSON("b", `"command":"x"`, ",\n\"overlap\":\"allow\""),
			"f.json, line 3 (document 2): definition.overlap: duplicate field",
		},
		{
			"f.json", jobJSON("b", "\n\"comand\":\"x\"", ""),
			"line 2 (document 1): definition.action.comand: unknown field",
		},
		{"f.json", jobJSON(" ", `"command":"x"`, ""), "name: is required"},
		{"f.json", jobJSON("b", `"workflow":"w","command":"x"`, ""), "definition.action: needs exactly one"},
		{
			"f.json", jobJSON("b", `"workflow":"w","workflow_uid":"01ARZ3NDEKTSV4RRFFQ69G5FAA"`, ""),
			"definition.action.workflow: is not allowed beside",
		},
		{"f.json", `{"version":1,"kind":"job"}`, "version: unknown field; the fields here are name, definition"},
		{"f.json", `{"name":"a"}`, "definition: must be a job"},
		{"f.json", `[[]]`, "(document 1): must be an object"},
		{"f.yaml", "just text", "must be an object"},
		{
			"f.yaml", workflowYAML + "---\n" + workflowYAML + "      retries: 101\n",
			"f.yaml, line 16 (document 2): definition.steps[0].retries: 101 is out of range",
		},
		{
			"f.yaml", workflowYAML + "    - key: b\n      kind: prompt\n",
			"line 8 (document 1): definition.steps[1].prompt: is required",
		},
		{"f.yaml", workflowYAML + "actor: system\n", "line 8 (document 1): actor:"},
		{"f.yaml", "a: 1\nb: @hourly\n", "f.yaml, line 2: malformed YAML"},
	} {
		_, err := Read(c.file, []byte(c.text))
		wantRefusal(t, err, c.want)
	}
}

func TestADirectoryGivesItsVisibleJSONAndYAMLFiles(t *testing.T) {
	for name, want := range map[string]bool{
		"a.json": true, "A.YAML": true, "a.Yml": true,
		".a.yaml": false, "a.yaml~": false, "README.md": false, "json": false,
	} {
		if Takes(name) != want {
			t.Errorf("%s: want %v", name, want)
		}
	}
}

func TestAFileIsRefusedBeforeItCanOutgrowItsSize(t *testing.T) {
	for _, c := range []struct{ file, text, want string }{
		{"f.json", "[" + strings.Repeat("1,", 100_000) + "1]", "limit of 100000 documents"},
		{"f.json", strings.Repeat("{}\n", 100_001), "line 100001: has more than the limit of 100000 documents"},
		{
			"f.json", `{"definition":{"steps":[` + strings.Repeat("{},", 350_000) + "{}]}}",
			"(document 1): is 1050029 bytes without its layout; the limit is 1048576",
		},
		{"f.json", strings.Repeat("[", 10_001), "max depth"},
		{"f.yaml", "a: [" + strings.Repeat("1,", 2_000_000) + "]", "limit of 2000000 of the characters"},
	} {
		_, err := Read(c.file, []byte(c.text))
		wantRefusal(t, err, c.want)
	}
	read(t, "f.json", "{"+strings.Repeat(" ", 2<<20)+commandJob("a")[1:])
}
