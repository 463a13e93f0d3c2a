package jobfile

import (
	"strings"
	"testing"
	"time"

	"github.com/katacron/katacron/cron/schedule"
	"github.com/katacron/katacron/internal/jsondiff"
	"github.com/katacron/katacron/proto"
)

const minimal = `apiVersion: omnia.altairalabs.ai/v1alpha1
kind: ScheduledFunction
metadata:
  name: digest
  namespace: team
spec:
  functionRef:
    name: fn
  schedule:
    cron: "@hourly"
  runAs:
    systemUser: {}
`

// edit replaces a part of the minimal manifest or, if old is empty, adds to its spec.
func edit(old, replacement string) string {
	if old == "" {
		return minimal + "  " + replacement + "\n"
	}
	return strings.Replace(minimal, old, replacement, 1)
}

func TestAManifestBecomesAFunctionJob(t *testing.T) {
	d := read(t, "f.yaml", minimal)[0]
	const want = `{"version":1,"kind":"job","enabled":true,` +
		`"trigger":{"kind":"cron","cron":"@hourly","dst":"literal"},` +
		`"action":{"kind":"execute","function":{"name":"fn"}},` +
		`"issue":{"kind":"on-failure"},"overlap":"forbid","catchup":"skip"}`
	base, _ := proto.Encode(d.Job)
	if string(base) != want || d.Name != "digest" || d.Namespace != "team" {
		t.Fatalf("got %s/%s: %s", d.Namespace, d.Name, base)
	}
	const state = "state: {cursorFrom: /a, cursorInto: /b, "
	const cursors = `state.cursor_from="/a" state.cursor_into="/b"`
	for _, c := range []struct{ old, replacement, want string }{
		{"", "suspend: true", "enabled=false"},
		{"", "suspend: false", "runner.reviewed=true"},
		{"", "suspend:", ""},
		{"", "startingDeadlineSeconds: 0", "grace_seconds=0"},
		{"", "timeoutSeconds: 1", "timeout_seconds=1"},
		{"", "suspend: yes", "enabled=false"},
		{"", "suspend: off", "runner.reviewed=true"},
		{"", "timeoutSeconds: 1e2", "timeout_seconds=100"},
		{"", "input: {sha: 12e03456, at: 2026-01-01}", `input.at="2026-01-01" input.sha="12e03456"`},
		{`"@hourly"`, `"*/90 * * * *"`, `trigger.cron="0 * * * *"`},
		{`"@hourly"`, `"? 3 * * *"`, `trigger.cron="* 3 * * *"`},
		{`"@hourly"`, `"@every 1500ms"`, `trigger.cron="@every 1s" trigger.dst=`},
		{`"@hourly"`, `0 0 L * 7`, `trigger.cron="0 0 L * 7"`},
		{"", state + "store: {configMap: {}}}", cursors},
		{
			"", `state: {cursorFrom: "", cursorInto: /b, store: {configMap: {}}}`,
			`state.cursor_from="" state.cursor_into="/b"`,
		},
		{"", state + "initial: 0, store: {configMap: {key: k}}}", cursors + ` state.initial=0 state.store.key="k"`},
		{
			"", state + "initial: [a], store: {configMap: {name: s}}}",
			cursors + ` state.initial[0]="a" state.store.name="s"`,
		},
		{`"@hourly"`, `"@every 90m"`, `trigger.cron="@every 90m" trigger.dst=`},
		{`"@hourly"`, `0 0 30 2 */2`, `trigger.cron="0 0 30 2 0-6/2"`},
		{
			"    cron", "    timezone: Asia/Tokyo\n    concurrencyPolicy: Allow\n    cron",
			`overlap="allow" trigger.timezone="Asia/Tokyo"`,
		},
		{"    cron", "    concurrencyPolicy: Forbid\n    cron", ""},
		{
			"spec:",
			"  uid: x\n  generation: 3\n  labels: {a: b}\n  annotations: {c: d}\n  creationTimestamp: null\n" +
				"status: {lastOutcome: Failed}\nspec:",
			"",
		},
	} {
		job, _ := proto.Encode(read(t, "f.yaml", edit(c.old, c.replacement))[0].Job)
		var got []string
		for _, change := range jsondiff.Changes(base, job) {
			got = append(got, strings.TrimPrefix(change.Field, "action.function.")+"="+change.To)
		}
		if strings.Join(got, " ") != c.want {
			t.Errorf("%q: got %s, want %s", c.replacement, got, c.want)
		}
	}
}

func TestAManifestIsRefusedInItsOwnWords(t *testing.T) {
	const state = "state: {cursorFrom: /a, cursorInto: /b"
	for _, c := range []struct{ old, replacement, want string }{
		{"v1alpha1", "v2", "line 1 (document 1): apiVersion: must be omnia.altairalabs.ai/v1alpha1"},
		{
			"kind: ScheduledFunction", "kind: ConfigMap\ndata: {}",
			`line 2 (document 1): kind: must be ScheduledFunction, not "ConfigMap"`,
		},
		{"  name: digest\n", "", "line 3 (document 1): metadata.name: is required"},
		{"namespace", "namspace", "line 5 (document 1): metadata.namspace: unknown field"},
		{"name: fn", "name: a/b", "line 8 (document 1): spec.functionRef.name:"},
		{"name: fn", "name:", "spec.functionRef.name: is required"},
		{`"@hourly"`, `""`, "spec.schedule.cron: is required"},
		{`"@hourly"`, `0 0 */0 * *`, `line 10 (document 1): spec.schedule.cron: day of month "*/0"`},
		{`"@hourly"`, `TZ=UTC`, "spec.schedule.cron:"},
		{"kind: ScheduledFunction", "kind: CronJob", "line 2 (document 1): kind: this is a Kubernetes CronJob"},
		{"", "input: {a: .inf}", `line 13: Kubernetes cannot take ".inf" here`},
		{"", "input: {n: 1, no: 2}", `line 13: duplicate key "false"`},
		{"    cron", "    timezone: Mars/Base\n    cron", "spec.schedule.timezone:"},
		{
			"    cron", "    concurrencyPolicy: Replace\n    cron",
			"spec.schedule.concurrencyPolicy: there is no Replace",
		},
		{"    cron", "    concurrencyPolicy: allow\n    cron", "must be Forbid or Allow"},
		{"systemUser: {}", "systemUser:", "line 12 (document 1): spec.runAs.systemUser: is required"},
		{"systemUser: {}", "systemUser: {name: x}", "has no fields"},
		{"", "suspend: 'yes'", "line 13 (document 1): spec.suspend: must be true or false"},
		{"", "startingDeadlineSeconds: -1", "spec.startingDeadlineSeconds: -1 is out of range"},
		{"", "timeoutSeconds: 0", "spec.timeoutSeconds: 0 is out of range"},
		{"", "input: [1]", "spec.input: must be an object"},
		{"", state + "}", "spec.state.store.configMap: is required"},
		{"", state + ", store: {configMap: {name: a b}}}", "spec.state.store.configMap.name:"},
		{"", "state: {cursorFrom: a, cursorInto: /b, store: {configMap: {}}}", "spec.state.cursorFrom:"},
		{"", "state: {cursorFrom: /a, store: {configMap: {}}}", "spec.state.cursorInto:"},
		{
			"spec:", "  annotations:\n    " + triggerAnnotation + ": [a]\nspec:",
			"line 7 (document 1): metadata.annotations." + triggerAnnotation + ": must be a string",
		},
	} {
		_, err := Read("f.yaml", []byte(edit(c.old, c.replacement)))
		wantRefusal(t, err, c.want)
	}
}

func TestTheTriggerAnnotationKeepsItsSpelling(t *testing.T) {
	for value, want := range map[string]string{
		"a": "a", "12e03": "12e03", "no": "no", "1.10": "1.10", "2026-01-01T00:00:00Z": "2026-01-01T00:00:00Z",
		`""`: "", "": "",
	} {
		manifest := edit("spec:", "  annotations:\n    "+triggerAnnotation+": "+value+"\nspec:")
		if got := read(t, "f.yaml", manifest)[0].TriggerID; got != want {
			t.Errorf("%s: got %q", value, got)
		}
	}
}

func TestDayFieldsKeepTheirKubernetesReading(t *testing.T) {
	odd := func(d time.Time) bool { return d.Day()%2 == 1 }
	monday := func(d time.Time) bool { return d.Weekday() == time.Monday }
	for expr, due := range map[string]func(time.Time) bool{
		"0 0 */2 * MON":        func(d time.Time) bool { return odd(d) || monday(d) },
		"TZ=UTC 0 0 ?/2,4 * 1": func(d time.Time) bool { return odd(d) || d.Day() == 4 || monday(d) },
		"0 0 15 * */3":         func(d time.Time) bool { return d.Day() == 15 || d.Weekday()%3 == 0 },
		"0 0 */2 * */3":        func(d time.Time) bool { return odd(d) || d.Weekday()%3 == 0 },
		"0 0 */2 * *":          odd,
		"0 0 */1 * MON":        monday,
		"0 0 5,* * MON":        monday,
		"0 0 ? * MON":          monday,
	} {
		s, err := schedule.Parse(kubernetesSchedule(expr), schedule.Options{})
		if err != nil {
			t.Fatal(err)
		}
		for day := time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC); day.Year() == 2026; day = day.AddDate(0, 0, 1) {
			if next, _ := s.Next(day.Add(-time.Second)); next.Equal(day) != due(day) {
				t.Fatalf("%s, as %s, is wrong on %s", expr, kubernetesSchedule(expr), day)
			}
		}
	}
}

func TestANamespaceCannotSelectAProjectByID(t *testing.T) {
	for _, name := range []string{`"1"`, "01ARZ3NDEKTSV4RRFFQ69G5FAA", "a/b", ".."} {
		d := read(t, "f.yaml", edit("team", name))[0]
		wantRefusal(t, d.CheckNamespace(), "line 5 (document 1): metadata.namespace:")
	}
}
