package proto_test

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/katacron/katacron/proto"
)

const (
	uidA = `"01ARZ3NDEKTSV4RRFFQ69G5FAA"`
	uidB = `"01ARZ3NDEKTSV4RRFFQ69G5FAB"`
)

// rule sets one member of a sound document, or removes it if value is empty.
// The error must start with want, up to a "…", and hold the rest; an empty want
// means that the document is accepted.
type rule struct{ path, value, want string }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func text(s string, n int) string { return `"` + strings.Repeat(s, n) + `"` }

func set(t *testing.T, document, path, value string) string {
	t.Helper()
	var members map[string]jsontext.Value
	must(t, proto.Decode([]byte(document), &members))
	name, rest, nested := strings.Cut(path, "/")
	switch {
	case nested:
		members[name] = []byte(set(t, string(members[name]), rest, value))
	case value == "":
		delete(members, name)
	default:
		members[name] = []byte(value)
	}
	data, err := proto.Encode(members)
	must(t, err)
	return string(data)
}

func wantRefusal(t *testing.T, err error, want string) {
	t.Helper()
	if want == "" {
		must(t, err)
		return
	}
	start, rest, _ := strings.Cut(want, "…")
	isValidation := err != nil && proto.AsError(err).Code == proto.CodeValidation
	if !isValidation || !strings.HasPrefix(err.Error(), start) || !strings.Contains(err.Error(), rest) {
		t.Fatalf("got error %v, want a validation error like %q", err, want)
	}
	if n := len(err.Error()); n > 1000 {
		t.Errorf("the message is %d bytes; it must stay short whatever was sent", n)
	}
}

type validator[T any] interface {
	*T
	Validate() error
}

func accept[T any, P validator[T]](document string) error {
	var v T
	if err := proto.Decode([]byte(document), &v); err != nil {
		return err
	}
	return P(&v).Validate()
}

func checkRules(t *testing.T, accept func(string) error, sound string, rules []rule) {
	t.Helper()
	must(t, accept(sound))
	for _, r := range rules {
		t.Run(fmt.Sprintf("%s=%.40s", r.path, r.value), func(t *testing.T) {
			wantRefusal(t, accept(set(t, sound, r.path, r.value)), r.want)
		})
	}
}

func acceptDefinition[D proto.Definition](definition string) error {
	return accept[proto.DefinitionRequest[D]](`{"name":"review","definition":` + definition + `}`)
}

var (
	acceptJob      = acceptDefinition[proto.JobDefinition]
	acceptWorkflow = acceptDefinition[proto.WorkflowDefinition]
)

const (
	executeJob = `{"version":1,"kind":"job","enabled":true,"overlap":"forbid","catchup":"skip",
		"trigger":{"kind":"cron","cron":"0 9 * * 1-5","timezone":"America/New_York"},
		"action":{"kind":"execute","prompt":"Review."},
		"issue":{"kind":"per-run","title":"Review","deadline_offset_seconds":28800},
		"checkout_key":"main-repo","timeout_seconds":3600,"secret_refs":{"GITHUB_TOKEN":"github-review"}}`
	notifyJob = `{"version":1,"kind":"job","overlap":"forbid","catchup":"skip","trigger":{"kind":"manual"},
		"action":{"kind":"notify","recipient":"worker/consumer","message":"Look."},
		"issue":{"kind":"existing","uid":` + uidA + `}}`
	nativeJob = `{"version":1,"kind":"job","overlap":"allow","catchup":"all",
		"trigger":{"kind":"cron","cron":"0 9 1 * *"},
		"action":{"kind":"notify","recipient":"worker"},
		"issue":{"kind":"per-run","title":"Review","parent_uid":` + uidA + `}}`
	workflow    = `{"version":1,"about":"Test.","steps":[{"key":"test","kind":"command","command":"make test"}]}`
	observation = `{"job_uid":` + uidA + `,"definition_event_uid":` + uidB + `,
		"status":"running","summary":{"version":1},
		"started_at":"2026-10-06T09:00:00Z","expected_revision":0}`
)

func TestMalformedJSONIsRefusedWithItsPlace(t *testing.T) {
	for _, c := range []struct{ document, want string }{
		{" ", "malformed JSON: the input is empty"},
		{"{\n  \"name\": oops}", "name: malformed JSON at line 2, column 11"},
		{`{"name":"a"`, "document: …ends before the value does"},
		{`{"name":"a"} {}`, "document: malformed JSON at line 1, column 14"},
		{"{\"name\":\"\xff\"}", "name: …UTF-8"},
		{`{"name":"\ud800"}`, "name: malformed JSON"},
		{`[]`, "document: must be an object, not an array"},
		{`null`, "definition: is required"},
		{`{"Name":"a"}`, "Name: unknown field; the fields here are actor, name, definition, expected_event_uid"},
		{`{"name":"a","name":"b"}`, "name: duplicate field"},
		{`{"definition":{"options":{"a":[{"b":1,"b":2}]}}}`, "definition.options.a[0].b: duplicate field"},
		{`{` + text("x", 5000) + `:1}`, `"xxx…unknown field`},
	} {
		t.Run(fmt.Sprintf("%.40s", c.document), func(t *testing.T) {
			wantRefusal(t, accept[proto.DefinitionRequest[proto.JobDefinition]](c.document), c.want)
		})
	}
}

func TestRulesOfADefinitionRequest(t *testing.T) {
	sound := `{"name":"review","definition":` + workflow + `}`
	checkRules(t, accept[proto.DefinitionRequest[proto.WorkflowDefinition]], sound, []rule{
		{"name", `" \t"`, "name: …blank"},
		{"name", `" ` + strings.Repeat("é", 128) + ` "`, ""},
		{"name", text("x", 257), "name: is 257 bytes; the limit is 256"},
		{"definition", "", "definition: is required"},
		{"expected_event_uid", strings.ToLower(uidA), ""},
		{"expected_event_uid", `"01ARZ3NDEKTSV4RRFFQ69G5FA!"`, "expected_event_uid: …is not a ULID"},
		{"expected_event_uid", `"81ARZ3NDEKTSV4RRFFQ69G5FAA"`, "expected_event_uid: …is not a ULID"},
		{"expected_event_uid", text("0", 26), "expected_event_uid: …is not a ULID"},
		{"expected_event_uid", `7`, "expected_event_uid: must be a string"},
	})
}

func TestRulesOfEveryJob(t *testing.T) {
	checkRules(t, acceptJob, executeJob, []rule{
		{"version", "2", "definition.version: must be 1, not 2"},
		{"version", "", "definition.version: must be 1"},
		{"version", `"1"`, "definition.version: must be a whole number"},
		{"kind", `"workflow"`, "definition.kind: …one of job"},
		{"enabled", "", ""},
		{"enabled", `"yes"`, "definition.enabled: must be true or false"},
		{"enable", "true", "definition.enable: unknown field"},
		{"overlap", "", "definition.overlap: is required…forbid, allow"},
		{"catchup", `"some"`, "definition.catchup: …skip, latest, all"},
		{"grace_seconds", "0", ""},
		{"grace_seconds", "-1", "definition.grace_seconds: -1 is out of range"},
		{"timeout_seconds", "-1", "definition.timeout_seconds: -1 is out of range"},
		{"timeout_seconds", "1.5", "definition.timeout_seconds: must be a whole number"},
		{"timeout_seconds", "9223372036854775807", "definition.timeout_seconds: …out of range"},
		{"timeout_seconds", "9223372036854775808", "definition.timeout_seconds: …64 bits"},
		{"checkout_key", text("x", 256), ""},
		{"checkout_key", text("x", 257), "definition.checkout_key: …portable name"},
		{"checkout_key", `"."`, "definition.checkout_key: …portable name"},
		{"checkout_key", `".."`, "definition.checkout_key: …portable name"},
		{"checkout_key", `"src/repo"`, "definition.checkout_key: …portable name"},
		{"checkout_key", `"prüfen"`, ""},
		{"checkout_key", text("ü", 129), "definition.checkout_key: …256 bytes"},
		{"checkout_key", `"pru\u0308fen"`, "definition.checkout_key: …character U+0308"},
		{"secret_refs", `{"KEY":"schlüssel"}`, ""},
		{"secret_refs", `{"A B":"name"}`, "definition.secret_refs: …portable name"},
		{"secret_refs", `{"KEY":"not a name"}`, "definition.secret_refs.KEY: must be a portable name"},
		{"secret_refs", `{"KEY":null}`, "definition.secret_refs.KEY: must be a portable name"},
		{"options", `[]`, "definition.options: must be an object, not an array"},
		{"options", `{"tokens":"path","list":["token","cwd"]}`, ""},
		{"options", `{"\u0074oken":1}`, "definition.options.token: …not allowed"},
		{"options", strings.Repeat(`{"a":`, 64) + "1" + strings.Repeat("}", 64), ""},
		{
			"options", strings.Repeat(`{"a":`, 65) + "1" + strings.Repeat("}", 65),
			"definition.options: nests deeper than 64",
		},
	})
}

func TestOptionsRefuseLocalKeysInAnyCaseAtAnyDepth(t *testing.T) {
	const keys = "TOKEN api_token Api_Key password secret credentials Authorization cwd PATH checkout_path local_path"
	for key := range strings.FieldsSeq(keys) {
		options, want := `{"a":[{},{"b":{},`+strconv.Quote(key)+`:null}]}`, "options.a[1]."+key+": …is not allowed"
		wantRefusal(t, acceptJob(set(t, executeJob, "options", options)), "definition."+want)
		wantRefusal(t, acceptWorkflow(set(t, workflow, "options", options)), "definition."+want)
		steps := `[{"key":"a","kind":"prompt","prompt":"Go.","options":` + options + `}]`
		wantRefusal(t, acceptWorkflow(set(t, workflow, "steps", steps)), "definition.steps[0]."+want)
	}
}

func TestADefinitionIsBoundedTo256KiBOfCompactJSON(t *testing.T) {
	for path, c := range map[string]struct {
		accept func(string) error
		sound  string
	}{"action/prompt": {acceptJob, executeJob}, "about": {acceptWorkflow, workflow}} {
		room := 256<<10 - len(set(t, c.sound, path, `""`))
		checkRules(t, c.accept, c.sound, []rule{
			{path, text("x", room), ""},
			{path, text("x", room+1), "definition: is 262145 bytes as JSON; the limit is 262144"},
		})
	}
}

func TestRulesOfTriggers(t *testing.T) {
	const at = `"at":"2026-10-06T09:00:00+02:00"`
	var rules []rule
	for _, c := range []struct{ members, want string }{
		{``, "kind: is required"},
		{`"kind":"hourly"`, "kind: …manual, cron, interval, once, issue-scheduled, issue-deadline"},
		{`"kind":"manual","timezone":"Asia/Tokyo"`, ""},
		{`"kind":"manual","timezone":"Mars/Olympus"`, "timezone: …Mars/Olympus"},
		{`"kind":"manual","timezone":"Local"`, "timezone: …Local"},
		{`"kind":"manual","cron":"@daily"`, "cron: is not allowed on a trigger of kind manual"},
		{`"kind":"manual","dst":"once"`, "dst: is not allowed"},
		{`"kind":"manual","interval_seconds":60`, "interval_seconds: is not allowed"},
		{`"kind":"manual",` + at, "at: is not allowed"},
		{`"kind":"manual","issue_uid":` + uidA, "issue_uid: is not allowed"},
		{`"kind":"cron"`, "cron: is required"},
		{`"kind":"cron","cron":"@every 90m"`, ""},
		{`"kind":"cron","cron":"0 0 9 * * *"`, "cron: …fields"},
		{`"kind":"cron","cron":"0 0 30 2 *"`, "cron: …never"},
		{`"kind":"cron","cron":"@daily","dst":"twice"`, "dst: …once, literal"},
		{`"kind":"cron","cron":"CRON_TZ=Asia/Tokyo 0 9 * * *","timezone":"Asia/Tokyo"`, ""},
		{`"kind":"cron","cron":"TZ=Asia/Tokyo 0 9 * * *","timezone":"UTC"`, "cron: …Asia/Tokyo"},
		{`"kind":"interval","interval_seconds":1`, ""},
		{`"kind":"interval"`, "interval_seconds: …from 1 to"},
		{`"kind":"interval","interval_seconds":9223372037`, "interval_seconds: …out of range"},
		{`"kind":"once",` + at, ""},
		{`"kind":"once"`, "at: is required"},
		{`"kind":"once","at":"2026-10-06T09:00:00"`, "at: must be an RFC 3339 instant"},
		{`"kind":"once","at":"9999-12-31T23:00:00-05:00"`, "at: …0001 to 9999"},
		{`"kind":"issue-scheduled"`, "issue_uid: is required"},
		{`"kind":"issue-scheduled","lead_seconds":1,"issue_uid":` + uidA, "lead_seconds: is not allowed"},
		{`"kind":"issue-deadline","lead_seconds":1,"issue_uid":` + uidA, ""},
		{`"kind":"issue-deadline","lead_seconds":-1,"issue_uid":` + uidA, "lead_seconds: -1 is out of range"},
	} {
		if c.want != "" {
			c.want = "definition.trigger." + c.want
		}
		rules = append(rules, rule{"trigger", "{" + c.members + "}", c.want})
	}
	checkRules(t, acceptJob, notifyJob, rules)
}

func TestRulesOfAnExecuteJob(t *testing.T) {
	checkRules(t, acceptJob, executeJob, []rule{
		{"action", "", "definition.action.kind: is required…execute, notify"},
		{"action", `{"kind":"execute","workflow_uid":` + uidA + `}`, ""},
		{
			"action", `{"kind":"execute","prompt":" ","workflow_uid":` + uidA + `}`,
			"definition.action.prompt: is not allowed",
		},
		{"action/prompt", `" "`, "definition.action: needs exactly one"},
		{"action/workflow_uid", uidA, "definition.action: needs exactly one"},
		{"action/recipient", `"worker"`, "definition.action.recipient: is not allowed"},
		{"action/message", `"Look."`, "definition.action.message: is not allowed"},
		{"trigger", `{"kind":"issue-deadline","issue_uid":` + uidA + `}`, "definition.trigger.kind: …can only notify"},
		{"issue", "", "definition.issue: is required"},
		{"issue/kind", `"new"`, "definition.issue.kind: …existing, per-run"},
		{"issue/title", `" "`, "definition.issue.title: …blank"},
		{"issue/title", text("é", 1024), ""},
		{"issue/title", text("é", 1025), "definition.issue.title: is 1025 characters; the limit is 1024"},
		{"issue/uid", uidA, "definition.issue.uid: is not allowed"},
		{"issue/parent_uid", uidA, "definition.issue.parent_uid: is not allowed on an execute job"},
		{"issue/scheduled_offset_seconds", "9223372037", "definition.issue.scheduled_offset_seconds: …out of range"},
		{"issue/deadline_offset_seconds", "-9223372037", "definition.issue.deadline_offset_seconds: …out of range"},
	})
}

func TestRulesOfANotifyJob(t *testing.T) {
	checkRules(t, acceptJob, notifyJob, []rule{
		{"action", `{"kind":"notify","recipient":"current-owner-or-author"}`, ""},
		{"action/recipient", "", "definition.action.recipient: is required"},
		{"action/recipient", text("x", 128), ""},
		{"action/recipient", text("x", 129), "definition.action.recipient: is 129 bytes; the limit is 128"},
		{"action/recipient", `"the worker"`, "definition.action.recipient: …no white space"},
		{"action/recipient", `"a/b/c"`, "definition.action.recipient: …at most one slash"},
		{"action/recipient", `"a/"`, "definition.action.recipient: …between two names"},
		{"action/recipient", `"/b"`, "definition.action.recipient: …between two names"},
		{"action/recipient", `"a\u0000"`, "definition.action.recipient: …control characters"},
		{"action/message", "", "definition.action.message: is required unless"},
		{"action/message", text("x", 1024), ""},
		{"action/message", text("x", 1025), "definition.action.message: is 1025 bytes; the limit is 1024"},
		{"action/prompt", `"Review."`, "definition.action.prompt: is not allowed"},
		{"action/workflow_uid", uidA, "definition.action.workflow_uid: is not allowed"},
		{"checkout_key", `"main"`, "definition.checkout_key: is not allowed"},
		{"issue", "", "definition.issue: is required"},
		{"issue/uid", "", "definition.issue.uid: is required"},
		{"issue/title", `"Review"`, "definition.issue.title: is not allowed"},
		{"issue/body", `"Check."`, "definition.issue.body: is not allowed"},
		{"issue/parent_uid", uidB, "definition.issue.parent_uid: is not allowed"},
		{"issue/deadline_offset_seconds", "0", "definition.issue.deadline_offset_seconds: is not allowed"},
	})
	checkRules(t, acceptJob, set(t, notifyJob, "trigger", `{"kind":"issue-scheduled","issue_uid":`+uidA+`}`), []rule{
		{"issue", "", ""},
		{"issue/uid", uidB, "definition.issue.uid: …differ from trigger.issue_uid"},
	})
}

func TestRulesOfANativeJob(t *testing.T) {
	checkRules(t, acceptJob, nativeJob, []rule{
		{"issue/parent_uid", "", "definition.issue.parent_uid: is required…--parent"},
		{"issue/title", text("é", 991), ""},
		{"issue/title", text("é", 992), "definition.issue.title: is 992 characters; the limit is 991"},
		{"issue/uid", uidB, "definition.issue.uid: is not allowed"},
		{
			"issue/scheduled_offset_seconds", "0",
			"definition.issue.scheduled_offset_seconds: is not allowed on a native job",
		},
		{
			"issue/deadline_offset_seconds", "60",
			"definition.issue.deadline_offset_seconds: is not allowed on a native job",
		},
		{"trigger", `{"kind":"manual"}`, "definition.trigger.kind: must be cron or interval"},
		{"trigger", `{"kind":"interval","interval_seconds":60}`, ""},
		{
			"trigger", `{"kind":"interval","interval_seconds":59}`,
			"definition.trigger.interval_seconds: must be at least 60",
		},
		{"trigger/cron", `"@EVERY 2h"`, "definition.trigger.cron: @every is not allowed"},
		{"trigger/cron", `"TZ=UTC @every 2h"`, "definition.trigger.cron: @every is not allowed"},
		{"overlap", `"forbid"`, "definition.overlap: must be allow"},
		{"catchup", `"skip"`, "definition.grace_seconds: must be positive"},
		{"timeout_seconds", "1", "definition.timeout_seconds: is not allowed"},
		{"secret_refs", `{"KEY":"name"}`, "definition.secret_refs: is not allowed"},
		{"options", `{"a":{}}`, "definition.options: is not allowed"},
		{"options", `{}`, ""},
		{"checkout_key", `"main"`, "definition.checkout_key: is not allowed"},
	})
}

func TestRulesOfAWorkflow(t *testing.T) {
	checkRules(t, acceptWorkflow, workflow, []rule{
		{"version", "0", "definition.version: must be 1"},
		{"steps", "[]", "definition.steps: needs at least one step"},
		{"steps", "{}", "definition.steps: must be an array, not an object"},
		{"input", `{"branch":"main"}`, ""},
		{"input", `{"path":"docs","more":[{"Token":1}]}`, ""},
	})
	asSecondStep := func(step string) error {
		const first = `{"key":"review","kind":"prompt","prompt":"Review."}`
		return acceptWorkflow(`{"version":1,"steps":[` + first + `,` + step + `]}`)
	}
	const step = "definition.steps[1]."
	checkRules(t, asSecondStep, `{"key":"test","kind":"command","command":"make test","after":["review"]}`, []rule{
		{"key", "", step + "key: …portable name"},
		{"key", `"prüfen"`, ""},
		{"key", `"review"`, step + "key: …must be unique"},
		{"kind", `"shell"`, step + "kind: …command, prompt"},
		{"kind", `"prompt"`, step + "command: is not allowed on a prompt step"},
		{"prompt", `"Test."`, step + "prompt: is not allowed on a command step"},
		{"command", `" "`, step + "command: …blank"},
		{"after", `["test"]`, step + "after: …not the key of an earlier step"},
		{"retries", "100", ""},
		{"retries", "101", step + "retries: …from 0 to 100"},
		{"retries", "-1", step + "retries: …from 0 to 100"},
		{"cwd", `"src"`, step + "cwd: unknown field"},
	})
}

func TestRulesOfAnObservation(t *testing.T) {
	acceptObservation := accept[proto.Observation]
	room := 64<<10 - len(`{"version":1,"message":""}`)
	checkRules(t, acceptObservation, observation, []rule{
		{"job_uid", "", "job_uid: is required with definition_event_uid"},
		{"definition_event_uid", "", "definition_event_uid: is required with job_uid"},
		{"workflow_uid", uidA, "workflow_definition_event_uid: is required with workflow_uid"},
		{"issue_uid", `"abc4"`, "issue_uid: …is not a ULID"},
		{"created_at", `"2026-10-06T09:00:00Z"`, "created_at: unknown field"},
		{"status", "", "status: is required"},
		{"status", `"canceled"`, "status: …running, succeeded, failed, cancelled, unknown"},
		{"summary", "", "summary.version: must be 1"},
		{"summary/cost", "1", "summary.cost: unknown field"},
		{"summary/input_tokens", "9223372036854775807", ""},
		{"summary/input_tokens", "-1", "summary.input_tokens: -1 is out of range"},
		{"summary/output_tokens", "-1", "summary.output_tokens: -1 is out of range"},
		{"summary/output_tokens", "1.5", "summary.output_tokens: must be a whole number"},
		{"summary/message", text("x", room), ""},
		{"summary/message", text("x", room+1), "summary: is 65537 bytes as JSON; the limit is 65536"},
		{"ended_at", `"2026-10-06T04:00:00-05:00"`, ""},
		{"ended_at", `"2026-10-06T10:59:59.999+02:00"`, "ended_at: …is before started_at"},
		{"started_at", `"2026-10-06"`, "started_at: must be an RFC 3339 instant"},
		{"occurrence_key", text("é", 1024), ""},
		{"occurrence_key", text("é", 1025), "occurrence_key: is 1025 characters; the limit is 1024"},
		{"actor", text("é", 128), ""},
		{"actor", text("x", 257), "actor: is 257 bytes; the limit is 256"},
		{"executor_label", text("é", 128), ""},
		{"executor_label", text("x", 257), "executor_label: is 257 bytes; the limit is 256"},
		{"teammate", "null", ""},
		{"teammate", text("x", 64), ""},
		{"teammate", text("x", 65), "teammate: …1 to 64 ASCII"},
		{"teammate", `"zoë"`, "teammate: …1 to 64 ASCII"},
		{"teammate", `""`, "teammate: must not be an empty string"},
		{"expected_revision", "-1", "expected_revision: -1 is out of range"},
	})
	wantRefusal(t, acceptObservation(`{"status":"running","summary":{"version":1}}`), "job_uid: a run needs")
	const workflowPair = `"workflow_uid":` + uidA + `,"workflow_definition_event_uid":` + uidB
	must(t, acceptObservation(`{"status":"unknown","summary":{"version":1},`+workflowPair+`}`))
}

func TestRulesOfMetadata(t *testing.T) {
	acceptPatch := func(document string) error {
		var patch proto.Metadata
		must(t, proto.Decode([]byte(document), &patch))
		return patch.CheckPatch("patch")
	}
	slot := proto.SlotKey("worker/consumer")
	checkRules(t, acceptPatch, `{"own":{"path":"any key will do"},"gone":null}`, []rule{
		{"cron.occurrence", "null", "patch.cron.occurrence: …native delivery"},
		{"cron.anything", "1", "patch.cron.anything: …native delivery"},
		{"", "1", "patch: the key"},
		{"own", text("x", 64<<10-1), "patch.own: is 65537 bytes; the limit is 65536"},
		{"scheduled_on", `"2026-02-29"`, "patch.scheduled_on: …real date"},
		{"scheduled_on", `"2026-10-06T9:00"`, "patch.scheduled_on: …real date"},
		{"deadline_on", "20261006", "patch.deadline_on: must be a string"},
		{"timezone", `"Mars/Olympus"`, "patch.timezone: …Mars/Olympus"},
		{"someday", `"yes"`, "patch.someday: must be true or false"},
		{slot, `{"from":"auditor","message":"Look."}`, ""},
		{slot, `{"from":"auditor"}`, "patch." + slot + ": message: is required"},
		{"notify.Ym8=", `{"from":"auditor","message":"Look."}`, "patch.notify.Ym8=: …unpadded base64url"},
	})
}
