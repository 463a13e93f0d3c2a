package proto_test

import (
	"testing"
	"time"

	"github.com/katacron/katacron/proto"
)

const functionJob = `{"version":1,"kind":"job","overlap":"forbid","catchup":"skip","trigger":{"kind":"manual"},
	"issue":{"kind":"on-failure"},"runner":{},
	"action":{"kind":"execute","function":{"name":"digest",
		"state":{"cursor_from":"/next","cursor_into":"/from","store":{}}}}}`

func TestRulesOfAFunctionJob(t *testing.T) {
	const state, field = "action/function/state/", "definition.action.function."
	checkRules(t, acceptJob, functionJob, []rule{
		{"action/command", `"true"`, "definition.action: needs exactly one"},
		{"action/function/name", `"a b"`, field + "name"},
		{"action/function/url", `"http://127.0.0.1"`, field + "url"},
		{"action/function/input", `{"n":1}`, ""},
		{"action/function/input", `[]`, field + "input: must be an object"},
		{state + "cursor_from", "", field + "state.cursor_from: is required"},
		{state + "cursor_from", `""`, ""},
		{state + "cursor_into", `""`, ""},
		{state + "other", `1`, field + "state.other: unknown field"},
		{state + "cursor_from", `"next"`, field + "state.cursor_from: …JSON Pointer"},
		{state + "cursor_into", `"/a~2"`, field + "state.cursor_into: …JSON Pointer"},
		{state + "cursor_into", `"/a~1b/0"`, ""},
		{state + "initial", `0`, ""},
		{state + "initial", text("x", proto.MaxCursorBytes-2), ""},
		{state + "initial", text("x", proto.MaxCursorBytes-1), field + "state.initial: …64 KiB"},
		{state + "store/name", `"a/b"`, field + "state.store.name"},
		{state + "store/key", `"a/b"`, field + "state.store.key"},
		{"checkout_key", `"repo"`, "definition.checkout_key: is not allowed"},
		{"secret_refs", `{"A":"b"}`, "definition.secret_refs: is not allowed"},
		{"issue/title", `"Failing"`, "definition.issue: is not allowed"},
		{"runner/env", `{"A":"b"}`, "definition.runner.env: is not allowed"},
		{"runner/agent", `"scout"`, "definition.runner.agent: is not allowed"},
		{"runner/max_token_budget", `1`, "definition.runner.max_token_budget: is not allowed"},
	})
}

func TestRulesOfRunnerOptions(t *testing.T) {
	const field = "definition.runner."
	sound := set(t, executeJob, "runner", `{"active_hours":{"start":"22:00","end":"06:00"}}`)
	checkRules(t, acceptJob, sound, []rule{
		{"action", `{"kind":"execute","command":"make"}`, ""},
		{"action", `{"kind":"execute","command":"a\u0000"}`, "definition.action.command: is not allowed"},
		{"trigger/dst", `"twice"`, "definition.trigger.dst"},
		{"runner/placement", `"all"`, field + "placement: …one, each, external"},
		{"runner/agent", `"a b"`, field + "agent"},
		{"runner/heartbeat", `true`, field + "heartbeat: is not allowed"},
		{"runner/max_token_budget", `-1`, field + "max_token_budget"},
		{"runner/jitter_seconds", `86400`, ""},
		{"runner/jitter_seconds", `86401`, field + "jitter_seconds"},
		{"runner/jitter_seconds", `-1`, field + "jitter_seconds"},
		{"runner/active_hours/start", `"24:00"`, field + "active_hours.start"},
		{"runner/active_hours/end", `"24:00"`, ""},
		{"runner/active_hours/end", `"6pm"`, field + "active_hours.end"},
		{"runner/active_hours/end", `"22:00"`, field + "active_hours: starts when it ends"},
		{"runner/active_hours/timezone", `"Mars/Olympus"`, field + "active_hours.timezone"},
		{"runner/env", `{"_A1":"b"}`, ""},
		{"runner/env", `{"1A":"b"}`, field + "env: …variable's name"},
		{"runner/env", `{"A=":"b"}`, field + "env: …variable's name"},
		{"runner/env", `{"A":"\u0000"}`, field + "env.A: …NUL"},
		{"runner/env", `{"KATA_JOB":"b"}`, field + "env.KATA_JOB: …the runner's own"},
		{"runner/env", `{"GITHUB_TOKEN":"b"}`, field + "env.GITHUB_TOKEN: is in secret_refs too"},
	})
	must(t, acceptJob(set(t, set(t, sound, "trigger/cron", `"@every 30m"`), "runner/heartbeat", "true")))
	wantRefusal(t, acceptJob(set(t, nativeJob, "runner", `{"reviewed":true}`)), "definition.runner: is not allowed")
	notifyOnFailure := set(t, notifyJob, "issue", `{"kind":"on-failure"}`)
	wantRefusal(t, acceptJob(notifyOnFailure), "definition.issue.kind: is not allowed")
}

func TestActiveHoursHoldTheirStartAndNotTheirEnd(t *testing.T) {
	for _, c := range []struct {
		start, end, zone, jobZone, utc string
		want                           bool
	}{
		{"09:00", "17:00", "", "", "08:59", false},
		{"09:00", "17:00", "", "", "09:00", true},
		{"09:00", "17:00", "", "", "17:00", false},
		{"09:00", "24:00", "", "", "23:59", true},
		{"22:00", "06:00", "", "", "21:59", false},
		{"22:00", "06:00", "", "", "22:00", true},
		{"22:00", "06:00", "", "", "00:00", true},
		{"22:00", "06:00", "", "", "06:00", false},
		{"22:00", "06:00", "", "Asia/Tokyo", "13:00", true},
		{"22:00", "06:00", "Asia/Kolkata", "Asia/Tokyo", "13:00", false},
		{"22:00", "06:00", "Asia/Kolkata", "", "16:30", true},
	} {
		at, err := time.Parse(time.RFC3339, "2026-01-15T"+c.utc+":00Z")
		must(t, err)
		if (&proto.ActiveHours{Start: c.start, End: c.end, Timezone: c.zone}).Contains(at, c.jobZone) != c.want {
			t.Errorf("%+v does not hold", c)
		}
	}
}

func TestRulesOfAClaim(t *testing.T) {
	const pair = `"job_uid":` + uidA + `,"definition_event_uid":` + uidB
	acceptOp := func(op string) error { return accept[proto.ClaimsRequest](`{"ops":[` + op + `]}`) }
	claim := `{"kind":"claim",` + pair + `,"run":{` + pair + `},"run_uid":` + uidA +
		`,"due":{"at":"2026-01-01T00:00:00Z"},"lock_seconds":30}`
	checkRules(t, acceptOp, claim, []rule{
		{"run_uid", "", "ops[0].run_uid: is required"},
		{"due", "", "ops[0].due.at: is required"},
		{"lock_seconds", "0", "ops[0].lock_seconds"},
		{"lock_seconds", "604801", "ops[0].lock_seconds"},
		{"run/job_uid", uidB, "ops[0].run: is not allowed"},
		{"kind", `"advance"`, "ops[0].cursor: is required"},
		{"kind", `"skip"`, "ops[0].skip: is required"},
		{"kind", `"settle"`, "ops[0].outcome"},
		{
			"skip", `{"first":"2026-01-02T00:00:00Z","last":"2026-01-01T00:00:00Z","count":1,"reason":"Unmapped"}`,
			"ops[0].skip.last",
		},
	})
	wantRefusal(t, acceptOp(""), "ops")
	report := set(t, set(t, claim, "kind", `"report"`), "outcome", `"Failed"`)
	wantRefusal(t, acceptOp(claim+","+report), "ops[1].kind: is not allowed")
}
