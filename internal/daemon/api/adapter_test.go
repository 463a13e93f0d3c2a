package api_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/katacron/katacron/internal/daemon/daemontest"
	"github.com/katacron/katacron/proto"
)

// These are the parts of the API that adapters of the cron contract rely on.

func TestRunsNameTheirJobWorkflowAndIssueAsTheyAreNow(t *testing.T) {
	d := start(t)
	job, issue := d.Job("main", daemontest.Job), d.Issue("main", "Work")
	workflow := d.Do("POST projects/main/cron/workflows", `{"name":"checks","definition":%s}`, daemontest.Workflow)
	version, path := workflow.Text("workflow.definition_event_uid"), "projects/main/cron/runs/"+daemontest.UID()
	references := fmt.Sprintf(`"workflow_uid":%q,"workflow_definition_event_uid":%q,"issue_uid":%q`,
		workflow.Text("workflow.uid"), version, issue)
	shortID := d.Get("projects/main/issues/" + issue).Text("issue.short_id")
	d.Do("PUT "+path, daemontest.Observation(job, references)).
		Want("run.job_name", job.Text("job.name")).
		Want("run.workflow_name", "checks").
		Want("run.issue_short_id", shortID)

	d.Do("PUT projects/main/cron/workflows/"+workflow.Text("workflow.uid"),
		`{"name":"renamed","expected_event_uid":%q,"definition":%s}`, version, daemontest.Workflow)
	d.Get("projects/main/cron/runs").Want("runs.0.workflow_name", "renamed").Want("runs.0.issue_short_id", shortID)
	d.Do("POST projects/main/issues/"+issue+"/actions/move", `{"project":"other"}`)
	if moved := d.Get(path).Raw("run.issue_short_id"); moved != "" {
		t.Errorf("the run of an issue that has moved away has the short ID %s", moved)
	}
}

func TestIdempotencyKeyAddsOneCommentWhateverBecomesOfTheIssue(t *testing.T) {
	d := start(t)
	uid := d.Issue("main", "Discussed")
	issue, keyed := "projects/main/issues/"+uid, func() daemontest.Caller { return d.With("Idempotency-Key", "k") }
	revision := `"rev-` + d.Get(issue).Text("issue.revision") + `"`
	first := keyed().With("If-Match", revision).Do("POST "+issue+"/comments", `{"body":"Done."}`).
		Want("changed", "true")
	comment := first.Text("comment")
	d.Get(issue).Want("comments.0", comment)

	d.Do("POST "+issue+"/actions/close", "")
	d.Stop()
	d.Start()
	unchanged(t, d, func() {
		keyed().With("If-Match", revision).Do("POST "+issue+"/comments", `{"body":"Done."}`).
			Want("changed", "false").Want("event", "null").Want("comment", comment)
		keyed().Try("POST "+issue+"/comments", `{"body":"Other."}`).Refused(409, "idempotency_mismatch")
		keyed().Try("POST "+issue+"/comments", `{"body":"Done.","teammate":"b"}`).Refused(409, "idempotency_mismatch")
		d.With("Idempotency-Key", strings.Repeat("k", 257)).Try("POST "+issue+"/comments", `{"body":"Long."}`).
			Refused(400, "validation", "256")
	})

	// A key belongs to one actor and one issue, and a comment without one is never a repeat.
	keyed().Do("POST "+issue+"/comments", `{"actor":"second","body":"Done."}`).Want("changed", "true")
	keyed().Do("POST projects/main/issues/"+d.Issue("main", "Next")+"/comments", `{"body":"Done."}`).
		Want("changed", "true")
	d.Do("POST "+issue+"/comments", `{"body":"Done."}`).Want("changed", "true")

	d.Do("POST "+issue+"/actions/move", `{"project":"other"}`)
	moved := "projects/other/issues/" + uid
	keyed().Do("POST "+moved+"/comments", `{"body":"Done."}`).Want("changed", "false").Want("comment", comment)
	authors := d.Get(moved).Each("comments", "author")
	if !slices.Equal(authors, []string{"owner", "second", "owner"}) {
		t.Errorf("the comments are by %v", authors)
	}
}

func TestIssuesAreFilteredByMetadata(t *testing.T) {
	d := start(t)
	for _, issue := range [][2]string{
		{"none", `{}`},
		{"stuck", `{"work.attention":"stuck","branch":"a=b"}`},
		{"ok", `{"work.attention":"ok"}`},
		{"empty", `{"work.attention":""}`},
		{"number", `{"work.attention":3,"someday":true}`},
	} {
		d.Do("POST projects/main/issues", `{"title":%q,"metadata":%s}`, issue[0], issue[1])
	}
	for query, want := range map[string]string{
		"issues?meta=work.attention":                "number empty ok stuck",
		"issues?meta=work.attention=ok":             "ok",
		"issues?meta=work.attention%3D":             "empty",
		"issues?meta=work.attention=3":              "",
		"issues?meta=work.attention&meta=branch":    "stuck",
		"issues?meta=branch=a=b":                    "stuck",
		"issues?meta=work":                          "",
		"issues?meta=work.attention&limit=1":        "number",
		"issues?meta=work.attention=stuck&limit=0":  "stuck",
		"issues?meta=work.attention=absent&limit=0": "",
		"ready?meta=work.attention":                 "empty ok stuck",
	} {
		if got := strings.Join(d.Get("projects/main/"+query).Each("issues", "title"), " "); got != want {
			t.Errorf("%s gives %q, want %q", query, got, want)
		}
	}
	d.Try("GET projects/main/issues?meta=", "").Refused(400, "validation", "KEY or KEY=VALUE")
}

func TestLimitOfZeroListsEveryIssueInOneReply(t *testing.T) {
	d := start(t)
	var newestFirst []string
	for i := range 2*proto.DefaultPageSize + 1 {
		newestFirst = slices.Insert(newestFirst, 0, d.Issue("main", fmt.Sprint(i)))
	}
	for _, list := range []string{"issues", "ready"} {
		all := d.Get("projects/main/"+list+"?limit=0").WantFields("", "issues")
		if got := all.Each("issues", "uid"); !slices.Equal(got, newestFirst) {
			t.Errorf("%s lists %d issues, or in another order; want %d", list, len(got), len(newestFirst))
		}
	}
	rest := d.Get("projects/main/issues?limit=0&cursor="+newestFirst[0]).Each("issues", "uid")
	if !slices.Equal(rest, newestFirst[1:]) {
		t.Errorf("after a cursor it lists %d issues, want %d", len(rest), len(newestFirst)-1)
	}
	d.Try("GET projects/main/issues?limit=0&status=none", "").Refused(400, "validation", "status")
	d.Try("GET projects/main/issues?limit=-1", "").Refused(400, "validation", "from 0 to 1000")
}
