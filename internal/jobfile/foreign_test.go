package jobfile

import (
	"strings"
	"testing"

	"github.com/katacron/katacron/proto"
)

func TestAFileInAnotherFormatIsNamedAsWhatItIs(t *testing.T) {
	for text, want := range map[string]string{
		"[Unit]\r\nDescription=a: b\r\n\r\n[Timer]\r\nOnCalendar=daily\r\n": "f: is a systemd timer",
		"# note\n[Service]\nExecStart=/bin/true\n":                          "f: is a systemd unit",
		"MAILTO=me\n# m h\n*/5 * * * mon-fri echo a: b\n":                   "f: is a crontab",
		"@daily backup\n":                    "f: is a crontab",
		"label = \"a\"\njobs = [\n\"*\"]\n":  "f: holds settings in the form key = value",
		"[[webhooks]]\nname = \"a\"\n":       "f: holds settings in the form key = value",
		"UID   NAME  DEFINITION\n01 a b\n":   "f: is what `show` or `list` prints for a terminal",
		"name: a\nabout: |\n  @daily run\n":  "about: unknown field",
		"[\n{\"name\": \"[Unit]\", \"a\"}\n": "malformed JSON",
	} {
		_, err := Read("f", []byte(text))
		wantRefusal(t, err, want)
	}
}

func TestADefinitionWithMistakesIsNotTakenForAnUnrelatedFile(t *testing.T) {
	for text, want := range map[string]bool{
		"resources: [a.yaml]":                           true,
		`{"name": "site", "scripts": {"a": "trigger"}}`: true,
		"apiVersion: v1\nkind: ConfigMap":               true,
		"name: a\ndefintion: {trigger: {}}":             false,
		"Name: a\nDefinition:":                          false,
		"jobs: {a: {steps: []}}":                        false,
		"kind: ScheduledFunction":                       false,
		"kind: CronJob":                                 false,
		"resources: []\n---\n" + workflowYAML:           false,
		"nam":                                           false,
		"a: [":                                          false,
	} {
		if got := Unrelated("f.yaml", []byte(text)); got != want {
			t.Errorf("%q: got %v", text, got)
		}
	}
}

func TestARefusalPointsAtANoBreakSpace(t *testing.T) {
	_, err := Read("f.yaml", []byte(strings.Replace(workflowYAML, "version: ", "version:\u00a0", 1)))
	if err == nil || !strings.HasPrefix(proto.AsError(err).Hint, "line 3 has a no-break space") {
		t.Errorf("got %#v", err)
	}
}
