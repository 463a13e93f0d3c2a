package federation_test

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/katacron/katacron/eventlog"
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/daemon/daemontest"
	"github.com/katacron/katacron/proto"
)

func TestCodeWorksForOneSpoke(t *testing.T) {
	hub, first, second := newHub(t), newNode(t), newNode(t)
	code := hub.invite(`{"name":"edge"}`)
	first.join(code[:40]+"\r\n  "+code[40:]+"\n").WantStatus(200).Want("role", "spoke")
	second.join(code).Refused(403, "forbidden", "used before")
	second.verify().Want("events", "0")
	first.join(code).WantStatus(200) // as after a lost answer
	hub.status().Want("spokes.0.instance_uid", first.Get("status").Text("instance_uid"))
}

func TestCodeExpiresAndAnEnrollmentDoesNot(t *testing.T) {
	hub := newHub(t)
	code := hub.invite(`{"name":"late","expires_in_seconds":3600}`)
	punctual := hub.spoke(`{"name":"punctual","expires_in_seconds":3600}`)
	hub.Advance(time.Hour)
	newNode(t).join(code).Refused(403, "forbidden", "expired")
	hub.status().Want("spokes.0.state", "expired")
	punctual.restart()
	hub.converge(punctual)
}

func TestJoinThatIsRefusedLocallySparesTheCode(t *testing.T) {
	hub, spoke := newHub(t), newNode(t)
	code := hub.invite(`{"name":"edge"}`)
	r := spoke.join(code[:len(code)-9]).Refused(400, "validation", "whole join code")
	if strings.Contains(r.Body, code[10:40]) {
		t.Errorf("the error shows the code: %s", r.Body)
	}
	hub.join(code).Refused(409, "conflict", "owns")
	spoke.Do("POST projects", `{"name":"p"}`)
	spoke.join(code).Refused(409, "conflict", "another project")
	hub.status().Want("spokes.0.state", "invited")
	spoke.Do("PATCH projects/p", `{"name":"q"}`)
	spoke.join(code).WantStatus(200)
}

func TestRejoiningUnderANameShutsOutItsEarlierHolder(t *testing.T) {
	hub := newHub(t)
	earlier := hub.spoke(`{"name":"edge"}`)
	hub.spoke(`{"name":"edge"}`)
	mine, theirs := earlier.Issue("p", "mine"), hub.Issue("p", "theirs")
	earlier.sync().Refused(403, "forbidden")
	hub.Try("GET projects/p/issues/"+mine, "").Refused(404, "issue_not_found")
	earlier.Try("GET projects/p/issues/"+theirs, "").Refused(404, "issue_not_found")
}

func TestSpokeRefusesLocallyWhatItsGrantForbids(t *testing.T) {
	hub := newHub(t)
	parent := hub.Issue("p", "parent")
	job := hub.Job("p", daemontest.NativeJob(parent))
	native := "cron/jobs/" + job.Text("job.uid")
	grants := []string{"pull", "evidence", "write", "hub alone"}
	for rank, grant := range grants[:3] {
		spoke := hub.spoke(fmt.Sprintf(`{"name":%q,"actor":"enrolled","grant":%[1]q}`, grant))
		for _, c := range []struct{ needs, route, body string }{
			{"evidence", "PUT cron/runs/" + daemontest.UID(), daemontest.Observation(job, `"actor":"mimic"`)},
			{"evidence", "POST issues", `{"actor":"mimic","title":"t"}`},
			{
				"evidence", "POST issues/" + parent + "/actions/notify",
				`{"actor":"mimic","to":"` + grant + `","message":"m"}`,
			},
			{"write", "POST cron/jobs", `{"actor":"mimic","name":"j","definition":` + daemontest.Job + `}`},
			{"write", "POST cron/workflows", `{"actor":"mimic","name":"w","definition":` + daemontest.Workflow + `}`},
			{"write", "POST recurrences", daemontest.Recurrence},
			{"hub alone", "POST cron/jobs", `{"name":"j","definition":` + daemontest.NativeJob(parent) + `}`},
			{"hub alone", "POST " + native + "/pause", ""},
			{"hub alone", "DELETE " + native, `{"expected_event_uid":"` + job.Text("job.definition_event_uid") + `"}`},
			{"hub alone", "POST archive", ""},
			{"hub alone", "POST federation/invites", `{"name":"further"}`},
		} {
			route := strings.Replace(c.route, " ", " projects/p/", 1)
			if rank < slices.Index(grants, c.needs) {
				spoke.Try(route, c.body).Refused(409, "federated_read_only")
				continue
			}
			r := spoke.Do(route, c.body)
			if strings.Contains(r.Body, "mimic") || !strings.Contains(r.Body, `"actor":"enrolled"`) {
				t.Errorf("%s was not written as the enrolled actor: %s", route, r.Body)
			}
		}
		spoke.sync().WantStatus(200).Want("pending", "0")
	}
}

// plant puts an event in a spoke's log past the spoke's own checks, as an altered
// program could. What the event leaves out is filled in truthfully.
func (n node) plant(event proto.Content, payload string, tag eventlog.Tag) {
	n.t.Helper()
	n.Stop()
	if err := n.Config.Home.WithStore(n.t.Context(), func(store *fold.Store) error {
		return store.Update(n.t.Context(), func(tx *fold.Tx) error {
			project := tx.FindProjects("p")[0].UID
			event.UID = tx.NewUID()
			event.CreatedAt = tx.Now()
			event.HLCPhysicalMS = tx.Now().UnixMilli()
			event.Payload = []byte(payload)
			event.Actor = cmp.Or(event.Actor, "edge")
			event.Origin = cmp.Or(event.Origin, tx.Instance())
			event.ProjectUID = cmp.Or(event.ProjectUID, project)
			_, hash, sealErr := event.Seal()
			sealed, err := fold.VerifyEvent(event, hash)
			if err == nil {
				_, err = tx.Ingest(sealed, fold.Placement{Project: project, Tag: tag})
			}
			return errors.Join(sealErr, err)
		})
	}); err != nil {
		n.t.Fatal(err)
	}
	n.Start()
}

func parseUID(t *testing.T, text string) proto.UID {
	t.Helper()
	uid, err := proto.ParseUID(text)
	if err != nil {
		t.Fatal(err)
	}
	return uid
}

func TestHubChecksAgainWhatASpokePushes(t *testing.T) {
	hub := newHub(t)
	parentText := hub.Issue("p", "parent")
	job := hub.Job("p", daemontest.NativeJob(parentText)).Text("job.uid")
	parent, fresh := parseUID(t, parentText), proto.NewUID(time.Now())
	hubInstance := parseUID(t, hub.Get("status").Text("instance_uid"))
	other := parseUID(t, hub.Do("POST projects", `{"name":"q"}`).Text("project.uid"))
	document := func(uid, author, definition string) string {
		const format = `{"uid":%q,"name":"j","author":%q,"created_at":"2026-01-01T00:00:00Z","definition":%s}`
		return fmt.Sprintf(format, uid, author, definition)
	}
	const title = `{"title":"planted"}`
	type event = proto.Content
	before := hub.events("uid")
	for _, c := range []struct {
		name, grant      string
		event            event
		payload, refusal string
	}{
		{"beyond pull", "pull", event{Type: proto.IssueCreated, IssueUID: fresh}, title, "needs evidence"},
		{
			"beyond evidence", "evidence", event{Type: proto.JobCreated},
			document(fresh.String(), "edge", daemontest.Job), "needs write",
		},
		{
			"another actor", "write", event{Type: proto.IssueCreated, IssueUID: fresh, Actor: "analyst"},
			title, "no other name",
		},
		{
			"another author", "write", event{Type: proto.JobCreated},
			document(fresh.String(), "analyst", daemontest.Job), "author",
		},
		{
			"another sender", "write", event{Type: proto.IssueMetadataUpdated, IssueUID: parent},
			`{"patch":{"` + proto.SlotKey("worker") + `":{"from":"analyst","message":"m"}}}`, "no other name",
		},
		{
			"another origin", "write", event{Type: proto.IssueCreated, IssueUID: fresh, Origin: hubInstance},
			title, "only its own events",
		},
		{
			"another project", "write", event{Type: proto.IssueCreated, IssueUID: fresh, ProjectUID: other},
			title, "only its own events",
		},
		{"an issue again", "write", event{Type: proto.IssueCreated, IssueUID: parent}, title, "exists already"},
		{
			"a native job", "write", event{Type: proto.JobCreated},
			document(fresh.String(), "edge", daemontest.NativeJob(parentText)), "native job",
		},
		{
			"a native job made ordinary", "write", event{Type: proto.JobUpdated},
			document(job, "owner", daemontest.Job), "native job",
		},
		{
			"a future child's UID", "write",
			event{Type: proto.IssueCreated, IssueUID: proto.DeriveUID(parent, time.Now())},
			title, "scheduled issue",
		},
		{
			"a checkpoint", "write", event{Type: proto.IssueCheckpointed, IssueUID: parent},
			`{"job_uid":"` + job + `",` +
				`"progress":{"version":1,"anchor":"2026-01-01T00:00:00Z","through":"2100-01-01T00:00:00Z"}}`,
			"progress",
		},
		{"the project itself", "write", event{Type: proto.ProjectArchived}, `{}`, "project itself"},
	} {
		spoke := hub.spoke(fmt.Sprintf(`{"name":"edge","grant":%q}`, c.grant))
		spoke.plant(c.event, c.payload, eventlog.Tag{})
		spoke.sync().Want("quarantined", "1")
		uid := spoke.Get("projects/p/federation/quarantine").Text("events.0.uid")
		for _, side := range []node{hub, spoke} {
			reason := side.Get("projects/p/federation/quarantine/" + uid).Text("reason.message")
			if !strings.Contains(reason, c.refusal) {
				t.Errorf("%s: got %q, want a refusal with %q", c.name, reason, c.refusal)
			}
		}
		spoke.Stop()
	}
	// The hub's own alert of the quarantine is all that may have been added.
	if added := hub.events("actor")[len(before):]; slices.ContainsFunc(added, isNotSystem) {
		t.Errorf("the hub has taken events of %q", added)
	}

	honest := hub.spoke(`{"name":"edge"}`)
	honest.plant(event{Type: proto.IssueCreated, IssueUID: fresh}, title, eventlog.Tag{})
	hub.converge(honest)
	hub.Get("projects/p/issues/"+fresh.String()).Want("issue.title", "planted")
}

func isNotSystem(actor string) bool { return actor != proto.SystemActor }
