package api_test

import (
	"strings"
	"testing"

	"github.com/katacron/katacron/internal/daemon/daemontest"
)

func TestEveryBodyIsDecodedStrictly(t *testing.T) {
	f := newFixture(t)
	oversized := `{"actor":"` + strings.Repeat("a", 1<<20) + `"}`
	unchanged(t, f.Daemon, func() {
		for _, r := range rules {
			route, _ := f.fill(r)
			takesNone := strings.HasSuffix(route, "/verify") ||
				strings.HasSuffix(route, "/sync") ||
				strings.HasSuffix(route, "/test") ||
				strings.HasSuffix(route, "/cluster/invites") ||
				strings.Contains(route, "/cluster/members/") ||
				strings.Contains(route, "/tokens/")
			if strings.HasPrefix(route, "GET") || takesNone {
				continue
			}
			field := "actor"
			if strings.HasSuffix(route, "/join") {
				field = "code"
			} else if strings.HasSuffix(route, "/transfer") {
				field = "to"
			}
			f.Try(route, "{\n%q:", field).Refused(400, "validation", "malformed JSON", "line 2")
			f.Try(route, `{} {}`).Refused(400, "validation", "malformed JSON")
			f.Try(route, `[]`).Refused(400, "validation", "must be an object")
			f.Try(route, `{"colour":1}`).Refused(400, "validation", "colour", "unknown field", field)
			f.Try(route, `{%q:"a"}`, strings.ToUpper(field)).Refused(400, "validation", "unknown field")
			f.Try(route, `{%[1]q:"a",%[1]q:"b"}`, field).Refused(400, "validation", field, "duplicate")
			f.Try(route, `{%q:7}`, field).Refused(400, "validation", field, "must be a string")
			f.Try(route, "{%q:\"\xff\"}", field).Refused(400, "validation", field, "UTF-8")
			f.Try(route, oversized).Refused(413, "too_large", "body", "limit")
		}
	})
}

func TestBadInputNamesTheFieldAndLeavesNoEvent(t *testing.T) {
	f := newFixture(t)
	job := func(old, replacement string) string {
		return `{"name":"j","definition":` + strings.Replace(daemontest.Job, old, replacement, 1) + `}`
	}
	observation := func(members ...string) string {
		return daemontest.Observation(f.Get("projects/main/cron/jobs/"+f.job), members...)
	}
	run, issue, absent := "PUT cron/runs/"+f.run, "issues/"+f.issue, daemontest.UID()
	unchanged(t, f.Daemon, func() {
		for _, c := range []struct{ route, body, words string }{
			{"POST cron/jobs", ``, "definition required"},
			{"POST cron/jobs", `null`, "definition required"},
			{"POST cron/jobs", `{"name":"  ","definition":` + daemontest.Job + `}`, "name"},
			{"POST cron/jobs", job("America/New_York", "Mars/Olympus"), "trigger.timezone Mars/Olympus"},
			{"POST cron/jobs", job("0 9 * * 1-5", "0 25 * * *"), "trigger.cron 25 hour"},
			{"POST cron/jobs", job("0 9 * * 1-5", "0 0 9 * * *"), "trigger.cron fields"},
			{"POST cron/jobs", job("0 9 * * 1-5", "0 0 30 2 *"), "trigger.cron never"},
			{"POST cron/jobs", job(`"timezone"`, `"zone"`), "definition.trigger.zone unknown timezone"},
			{"POST cron/jobs", job(`"forbid"`, `"queue"`), "overlap queue forbid"},
			{"POST cron/jobs", job(`"overlap"`, `"options":{"a":[{"Password":"x"}]},"overlap"`), "options Password"},
			{"POST cron/jobs", job(`"prompt":"Review."`, `"workflow_uid":"`+absent+`"`), "workflow_uid " + absent},
			{"POST cron/jobs", `{"expected_event_uid":"` + absent + `",` + job("", "")[1:],
				"expected_event_uid update"},
			{"PUT cron/jobs/01ARZ3NDEKTSV4RRFFQ69G5FAU", job("", ""), "cron_uid ULID"},
			{"PUT cron/jobs/00000000000000000000000000", job("", ""), "cron_uid ULID"},
			{"DELETE cron/jobs/" + f.job, ``, "expected_event_uid required"},
			{"DELETE cron/jobs/" + f.job, `{"expected_event_uid":"latest"}`, "expected_event_uid latest ULID"},
			{"GET cron/jobs?include_deleted=maybe", ``, "include_deleted maybe true"},
			{"PUT cron/runs/first", observation(), "run_uid first ULID"},
			{run, observation(`"issue_uid":"` + absent + `"`), "issue_uid " + absent},
			{run, observation(`"teammate":""`), "teammate"},
			{run, observation(`"started_at":"today"`), "started_at 3339"},
			{run, observation(`"started_at":"2026-01-02T00:00:00Z"`, `"ended_at":"2026-01-01T00:00:00Z"`),
				"ended_at started_at"},
			{run, observation(`"created_at":"2026-01-02T00:00:00Z"`), "created_at unknown"},
			{run, strings.Replace(observation(), "running", "done", 1), "status done succeeded"},
			{"GET cron/runs?limit=1001", ``, "limit 1001 1000"},
			{"GET cron/runs?limit=0", ``, "limit"},
			{"GET cron/runs?job_uid=x", ``, "job_uid ULID"},
			{"GET cron/runs?before_uid=" + absent, ``, "before_uid " + absent},
			{"POST issues", `{"title":" "}`, "title"},
			{"POST issues", `{"title":"t","parent":"` + absent + `"}`, "parent " + absent},
			{"GET issues?status=done", ``, "status done closed"},
			{"POST " + issue + "/metadata", `{"patch":{"timezone":"Mars/Olympus"}}`, "timezone Mars/Olympus"},
			{"POST " + issue + "/metadata", `{"patch":{"scheduled_on":"2026-02-30"}}`, "scheduled_on 2026-02-30"},
			{"POST " + issue + "/metadata", `{"patch":{"cron.occurrence":null}}`, "cron."},
			{"GET inbox", ``, "for"},
			{"GET inbox?for=worker&wait_seconds=301", ``, "wait_seconds 300"},
			{"GET events?after_id=-1", ``, "after_id -1"},
			{"GET events/stream?after_id=x", ``, "after_id"},
			{"POST federation/invites", `{"name":"edge","grant":"all"}`, "grant all evidence"},
		} {
			route := strings.Replace(c.route, " ", " projects/main/", 1)
			f.Try(route, c.body).Refused(400, "validation", strings.Fields(c.words)...)
		}
		f.Try("POST tokens", `{"actor":"a","role":"write","issue":"main#%s"}`, f.root).
			Refused(400, "validation", "must expire")
		f.With("If-Match", "3").Try("POST projects/main/"+issue+"/actions/close", "").
			Refused(400, "validation", "If-Match", "rev-")
		f.Try("PUT projects/main/cron/runs/"+f.run, observation()+strings.Repeat(" ", 96<<10)).
			Refused(413, "too_large", "96 KiB")
	})
}

func TestBodyFromAnEditorReadsLikeACleanOne(t *testing.T) {
	d := start(t)
	clean := `{"name":"café","definition":` + daemontest.Job + "}"
	want := d.Do("POST projects/main/cron/jobs", clean).Text("job.definition")
	utf16 := []byte{0xff, 0xfe}
	for _, r := range clean {
		utf16 = append(utf16, string([]byte{byte(r & 0xff), 0})...)
	}
	crlf := strings.ReplaceAll(clean, `,"`, ",\r\n\t\"") + "\r\n"
	for _, body := range []string{"\ufeff" + clean, crlf, string(utf16)} {
		d.Do("POST projects/main/cron/jobs", body).Want("job.name", "café").Want("job.definition", want)
	}
}

func TestByteOrderMarkDoesNotHideBrokenText(t *testing.T) {
	start(t).Try("POST projects/main/issues", "\ufeff{\"title\":\"caf\xe9\"}").
		Refused(400, "validation", "title", "UTF-8")
}

func TestUnknownRouteAndMethodAnswerInTheErrorShape(t *testing.T) {
	d := start(t)
	d.Try("GET projects/main/cron/nothing", "").Refused(404, "not_found", "cron/nothing")
	refusal := d.Try("PATCH projects/main/cron/jobs", "").Refused(405, "method_not_allowed")
	if allow := refusal.Header.Values("Allow"); strings.Join(allow, " ") != "GET POST" {
		t.Errorf("Allow is %v", allow)
	}
}

func TestEveryRouteRefusesAQueryParameterThatItDoesNotKnow(t *testing.T) {
	f := newFixture(t)
	unchanged(t, f.Daemon, func() {
		for _, r := range rules {
			route, body := f.fill(r)
			route, _, _ = strings.Cut(route, "?")
			f.Try(route+"?colour=red", body).Refused(400, "validation", `"colour" is not a query parameter`)
			f.As("").Try(route+"?colour=red", body).Refused(401, "auth_required")
		}
	})
	d := f.Daemon
	d.Try("GET projects/main/ready?status=closed", "").Refused(400, "validation", "cursor, limit, meta, owner, parent")
	d.Try("GET projects/main/issues?Status=closed", "").Refused(400, "validation", "Status")
	d.Try("GET projects/main/issues?owner=a&owner=b", "").Refused(400, "validation", "owner", "more than once")
}
