package api_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/katacron/katacron/internal/daemon"
	"github.com/katacron/katacron/internal/daemon/daemontest"
	"github.com/katacron/katacron/proto"
)

const (
	definitionFields = "id uid project_id name definition definition_event_uid definition_hlc " +
		"author revision created_at updated_at"
	issueFields = "id uid project_id project_uid short_id qualified_id title body status " +
		"author metadata revision created_at updated_at"
	eventFields = "id uid origin_instance_uid project_id project_uid project_name type actor payload " +
		"hlc_physical_ms hlc_counter content_hash created_at"
	runFields = "id uid project_id revision created_at updated_at actor job_uid definition_event_uid " +
		"status summary job_name"
)

func TestProjectIsFoundByIDULIDOrName(t *testing.T) {
	d := start(t)
	created := d.Do("POST projects", `{"name":"third"}`).WantStatus(200)
	uid := created.Text("project.uid")
	for _, ref := range []string{created.Text("project.id"), uid, strings.ToLower(uid), "third"} {
		d.Get("projects/"+ref).Want("project.uid", uid)
	}
}

func TestDefinitionLifecycleHasTheContractsStatusesAndShapes(t *testing.T) {
	for noun, definition := range map[string]string{"job": daemontest.Job, "workflow": daemontest.Workflow} {
		t.Run(noun, func(t *testing.T) {
			d, all := start(t), "projects/main/cron/"+noun+"s"
			one := all + "/" + daemontest.UID()
			d.Get(all).Want(noun+"s", "[]")
			d.Try("GET "+one, "").Refused(404, "not_found")

			created := d.Do("PUT "+one, `{"name":" first ","definition":%s}`, definition).WantStatus(200).
				WantFields("", noun+" events").WantFields(noun, definitionFields).WantFields("events.0", eventFields).
				WantFields(noun+".definition_hlc", "version physical_ms counter origin_instance_uid").
				Want(noun+".name", "first").Want("events.0.type", "cron."+noun+".created")
			first := created.Text("events.0.uid")
			d.Get(one).WantFields("", noun).Want(noun, created.Text(noun)).Want(noun+".definition_event_uid", first)
			d.Try("PUT "+one, `{"name":"again","definition":%s}`, definition).
				Refused(409, "cron_conflict").
				Want("error.data.current", created.Text(noun))

			update := `{"name":"second","expected_event_uid":"` + first + `","definition":` + definition + `}`
			updated := d.Do("PUT "+one, update).
				WantStatus(200).
				Want("events.0.type", "cron."+noun+".updated").
				Want(noun+".revision", "2")
			d.Try("PUT "+one, update).Refused(409, "cron_conflict").Want("error.data.current", updated.Text(noun))
			d.Try("DELETE "+one, `{"expected_event_uid":%q}`, first).Refused(409, "cron_conflict")

			deleted := d.Do("DELETE "+one, `{"expected_event_uid":%q}`, updated.Text("events.0.uid")).
				WantFields(noun, definitionFields+" deleted_at")
			d.Get(one).Want(noun, deleted.Text(noun))
			d.Get(all).Want(noun+"s", "[]")
			d.Get(all+"?include_deleted=true").Want(noun+"s.0", deleted.Text(noun))
			d.Do("POST "+one+"/restore", `{"expected_event_uid":%q}`, deleted.Text("events.0.uid")).
				WantStatus(200).WantFields(noun, definitionFields).Want("events.0.type", "cron."+noun+".restored")

			d.Do("POST "+all, `{"name":"posted","definition":%s}`, definition).
				WantStatus(201).
				WantFields("", noun+" events")
		})
	}
}

func TestPayloadIsAStringInAWriteAndTheSameBytesAsAnObjectInFeeds(t *testing.T) {
	d := start(t)
	const options = `{"big":12345678901234567890123,"html":"<&>","price":1.10}`
	written := d.Job("main", daemontest.JobWithOptions(options)).Want("job.definition.options", options)
	payload := written.Text("events.0.payload")
	if !strings.HasPrefix(written.Raw("events.0.payload"), `"`) || !strings.Contains(payload, options) {
		t.Errorf("the write's payload is %s", written.Raw("events.0.payload"))
	}
	feed := d.Get("projects/main/events").WantFields("", "events next_after_id").
		WantFields("events.1", eventFields+" event_id event_uid").
		Want("events.1.event_id", written.Text("events.0.id")).
		Want("events.1.event_uid", written.Text("events.0.uid"))
	if got := feed.Raw("events.1.payload"); got != payload {
		t.Errorf("the feed's payload is %s, want %s", got, payload)
	}
	next := follow(t, d.Caller, "projects/main/events/stream?after_id="+feed.Text("events.0.id"))
	if data, _ := next("data: "); data != feed.Raw("events.1") {
		t.Errorf("the stream gives %s, want %s", data, feed.Raw("events.1"))
	}
}

func TestObservationReplaysUpdatesAndConflicts(t *testing.T) {
	d := start(t)
	job, path := d.Job("main", daemontest.Job), "projects/main/cron/runs/"+daemontest.UID()
	first := daemontest.Observation(job, `"teammate":null`, `"expected_revision":0`)
	run := d.Do("PUT "+path, first).
		WantStatus(200).
		WantFields("", "run events replayed").
		Want("replayed", "false").
		Want("events.0.type", "cron.run.observed").
		WantFields("run", runFields).Text("run")
	unchanged(t, d, func() {
		d.Do("PUT "+path, first).Want("replayed", "true").Want("events", "[]").Want("run", run)
		d.Try("PUT "+path, strings.Replace(first, "running", "failed", 1)).
			Refused(409, "cron_conflict").
			Want("error.data.current", run)
		d.Try("PUT "+path, daemontest.Observation(job, `"occurrence_key":"other"`, `"expected_revision":1`)).
			Refused(409, "cron_conflict", "occurrence_key")
	})
	failed := strings.Replace(daemontest.Observation(job, `"expected_revision":1`), "running", "failed", 1)
	d.Do("PUT "+path, failed).Want("run.revision", "2")
	d.Get(path).WantFields("", "run").Want("run.status", "failed")
}

func TestIssueWritesHaveTheContractsShapes(t *testing.T) {
	d := start(t)
	created := d.Do("POST projects/main/issues", `{"title":"t"}`).WantStatus(200).
		WantFields("", "issue event changed").
		WantFields("issue", issueFields).
		WantFields("event", eventFields+" issue_uid").
		Want("issue.metadata", "{}")
	issue := "projects/main/issues/" + created.Text("issue.short_id")
	d.Get("projects/main/issues/main%23"+created.Text("issue.short_id")).
		WantFields("", "issue comments").
		Want("comments", "[]")
	d.Try("GET projects/main/issues/"+daemontest.UID(), "").Refused(404, "issue_not_found")

	d.Do("POST "+issue+"/actions/claim", `{"actor":"builder"}`).Want("issue.owner", "builder").Want("changed", "true")
	d.Do("POST "+issue+"/actions/claim", `{"actor":"builder"}`).
		WantFields("", "issue event changed").
		Want("changed", "false")
	d.Try("POST "+issue+"/actions/claim", `{"actor":"editor"}`).Refused(409, "already_claimed", "builder")

	d.Do("POST "+issue+"/metadata", `{"patch":{"scheduled_on":"2100-07-01","timezone":"Europe/Paris"}}`)
	dates := d.Get(issue+"/planning-dates").WantFields("", "project_id issue_uid revision scheduled_on deadline_on").
		Want("scheduled_on", `{"field":"scheduled_on","value":"2100-07-01",`+
			`"timezone":"Europe/Paris","instant":"2100-06-30T22:00:00Z"}`)
	if got := dates.Raw("deadline_on"); got != "null" {
		t.Errorf("deadline_on is %q, want null", got)
	}
	d.Get("projects/main/ready").Want("issues", "[]")

	d.Do("POST "+issue+"/actions/notify", `{"actor":"editor","to":"worker/a","message":"look"}`)
	d.Get("projects/main/inbox?for=worker/a").WantFields("", "recipient requests").
		Want("requests.0.ref", created.Text("issue.short_id")).
		Want("requests.0.title", "t").
		Want("requests.0.from", "editor").
		Want("requests.0.message", "look")
	d.Get("projects/main/inbox?for=worker").Want("requests", "[]")
}

func TestStaleIfMatchIsRefused(t *testing.T) {
	d := start(t)
	route := "POST projects/main/issues/" + d.Issue("main", "t") + "/metadata"
	d.With("If-Match", `"rev-1"`).Do(route, `{"patch":{"k":1}}`).Want("issue.revision", "2")
	unchanged(t, d, func() {
		d.With("If-Match", `"rev-1"`).Try(route, `{"patch":{"k":2}}`).Refused(412, "revision_conflict")
	})
	d.With("If-Match", `"rev-2"`).Do(route, `{"patch":{"k":null}}`).Want("issue.metadata", "{}")
}

func TestIdempotencyKeyCreatesOneIssueEvenAcrossARestart(t *testing.T) {
	d := start(t)
	uid := d.With("Idempotency-Key", "k").Do("POST projects/main/issues", `{"title":"t"}`).
		Want("changed", "true").Text("issue.uid")
	d.Stop()
	d.Start()
	keyed := d.With("Idempotency-Key", "k")
	unchanged(t, d, func() {
		keyed.Do("POST projects/main/issues", `{"title":"t"}`).Want("changed", "false").Want("issue.uid", uid)
		keyed.Try("POST projects/main/issues", `{"title":"another"}`).Refused(409, "idempotency_mismatch")
	})
	keyed.Do("POST projects/other/issues", `{"title":"t"}`).Want("changed", "true")
}

func TestPagesHoldEveryRecordOnceAndInOrder(t *testing.T) {
	d := start(t)
	job, otherJob := d.Job("main", daemontest.Job), d.Job("main", daemontest.Job)
	var issues, runs []string
	for range 6 {
		issues = slices.Insert(issues, 0, d.Issue("main", "t"))
		observed := d.Do("PUT projects/main/cron/runs/"+daemontest.UID(), daemontest.Observation(job))
		runs = slices.Insert(runs, 0, observed.Text("run.uid"))
		d.Do("PUT projects/main/cron/runs/"+daemontest.UID(), daemontest.Observation(otherJob))
	}
	for _, c := range []struct {
		path, list, next, param string
		want                    []string
	}{
		{"issues?limit=2", "issues", "next_cursor", "cursor", issues},
		{"ready?limit=4", "issues", "next_cursor", "cursor", issues},
		{"cron/runs?limit=3&job_uid=" + job.Text("job.uid"), "runs", "next_before_uid", "before_uid", runs},
		{"events?limit=4", "events", "next_after_id", "after_id", d.Get("projects/main/events").Each("events", "uid")},
	} {
		var got []string
		for cursor := ""; len(got) <= len(c.want); {
			page := d.Get("projects/main/" + c.path + cursor)
			uids := page.Each(c.list, "uid")
			got = append(got, uids...)
			if len(uids) == 0 || page.Raw(c.next) == "" {
				break
			}
			cursor = "&" + c.param + "=" + page.Text(c.next)
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%s pages through %v, want %v", c.path, got, c.want)
		}
	}
}

func TestStreamResumesFollowsARenameAndShowsOneProject(t *testing.T) {
	d := start(t)
	seen := d.Do("POST projects/main/issues", `{"title":"seen"}`).Text("event.id")
	next := follow(t, d.With("Last-Event-ID", seen), "projects/main/events/stream")
	next(": alive")
	d.Do("PATCH projects/main", `{"name":"renamed"}`)
	d.Do("PATCH projects/other", `{"name":"main"}`)
	d.Issue("main", "elsewhere")
	d.Issue("renamed", "live")
	for _, want := range []string{`"name":"renamed"`, `"title":"live"`} {
		if data, _ := next("data: "); !strings.Contains(data, want) {
			t.Errorf("the stream gives %s, want %s", data, want)
		}
	}
	d.Stop()
	if data, more := next("data: "); more {
		t.Errorf("the stream went on with %s", data)
	}
}

func TestFeatureThatIsHeldBackIsNeitherAdvertisedNorWritten(t *testing.T) {
	t.Parallel()
	d := daemontest.New(t, daemon.Config{Features: proto.Features{proto.FeatureCron}})
	uid := d.Do("POST projects", `{"name":"main"}`).Text("project.uid")
	r := d.Get("projects/main/cron/capabilities").
		WantFields("", "project_uid event_features").
		Want("project_uid", uid).
		Want("event_features", `["cron_v1"]`)
	if got := r.Header.Get("X-Kata-Event-Features"); got != "cron_v1" {
		t.Errorf("the header is %q", got)
	}
	native := daemontest.NativeJob(d.Issue("main", "parent"))
	d.Try("POST projects/main/cron/jobs", `{"name":"n","definition":%s}`, native).
		Refused(409, "unsupported_event_features").Want("error.data.missing", `["cron_notify_children_v1"]`)
}
