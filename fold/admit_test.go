package fold_test

import (
	"errors"
	"slices"
	"testing"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/proto"
)

func codeOf(err error) proto.Code {
	if err == nil {
		return ""
	}
	return proto.AsError(err).Code
}

func TestUnsealTakesAnySpellingAndNoAlteration(t *testing.T) {
	event := newFleet(t, 0, 0)[0].emit(parent, proto.IssueUpdated, &proto.IssueEdit{Title: new("a"), Body: new("b")})
	for payload, want := range map[string]proto.Code{
		`{ "title": "\u0061", "body": "b" }`: "",
		`{"body":"b","title":"A"}`:           proto.CodeValidation,
	} {
		event.Payload = []byte(payload)
		if _, err := fold.VerifyEvent(event.Content, event.ContentHash); codeOf(err) != want {
			t.Errorf("%s: got error %v, want code %q", payload, err, want)
		}
	}
}

func TestAFeatureHeldBackIsNeitherWrittenNorTakenIn(t *testing.T) {
	fleet := newFleet(t, 0, 0, 0)
	event := fleet[0].emit(parent, proto.IssueCheckpointed, checkpointAt(1, 0))
	sealed, err := fold.VerifyEvent(event.Content, event.ContentHash)
	fleet[0].must(err)
	opts := fold.Options{Now: fleet[1].Now, Features: proto.Features{proto.FeatureCron}}
	old, err := fold.Open(t.Context(), fleet[1].log, opts)
	fleet[1].must(err)
	for name, command := range map[string]func(*fold.Tx) error{
		"ingest": func(tx *fold.Tx) error { return errOf(tx.Ingest(sealed, fold.Placement{Project: project})) },
		"emit": func(tx *fold.Tx) error {
			return tx.Emit(fold.Draft{
				Project: project, Issue: parent, Type: event.Type, Actor: "auditor", Payload: checkpointAt(1, 0),
			})
		},
	} {
		if err := old.Update(t.Context(), command); codeOf(err) != proto.CodeUnsupportedFeatures {
			t.Errorf("%s: got error %v, want %s", name, err, proto.CodeUnsupportedFeatures)
		}
	}
}

func TestASpokeWritesOnlyWhatItsGrantAllows(t *testing.T) {
	native := jobDocument(job, "native")
	native.Definition.Trigger = proto.Trigger{Kind: proto.TriggerCron, Cron: "@daily"}
	native.Definition.Action = proto.Action{Kind: proto.ActionNotify, Recipient: "builder"}
	native.Definition.Issue.ParentUID = parent
	grants := []proto.Grant{proto.GrantPull, proto.GrantEvidence, proto.GrantWrite}
	for i, grant := range grants {
		r := newFleet(t, 0, 0)[0]
		version := r.emit(proto.UID{}, proto.JobCreated, native)
		r.write(func(tx *fold.Tx) error {
			return tx.Emit(fold.Draft{Type: proto.FederationBound, Actor: "auditor", Payload: &proto.Binding{
				ProjectUID: project, Role: proto.RoleSpoke, EnrollmentUID: tx.NewUID(),
				Hub:   proto.HubAddress{Instance: tx.NewUID(), URL: "nats://127.0.0.1:1"},
				Terms: proto.Terms{Name: "edge", Actor: "auditor", Grant: grant, Runs: proto.RunsAll},
			}})
		})
		run := runDocument(proto.NewUID(epoch), version, "", epoch)
		creation := &proto.IssueCreation{Title: "Own"}
		for name, c := range map[string]struct {
			draft fold.Draft
			needs proto.Grant
		}{
			"a run": {
				draft: fold.Draft{Type: proto.RunObserved, Payload: run},
				needs: proto.GrantEvidence,
			},
			"an issue": {
				draft: fold.Draft{Issue: proto.NewUID(epoch), Type: proto.IssueCreated, Payload: creation},
				needs: proto.GrantEvidence,
			},
			"an adapter job": {
				draft: fold.Draft{Type: proto.JobCreated, Payload: jobDocument(proto.NewUID(epoch), "own")},
				needs: proto.GrantWrite,
			},
			"a native job":      {draft: fold.Draft{Type: proto.JobUpdated, Payload: native}},
			"over a native job": {draft: fold.Draft{Type: proto.JobUpdated, Payload: jobDocument(job, "own")}},
			"a checkpoint": {
				draft: fold.Draft{Issue: parent, Type: proto.IssueCheckpointed, Payload: checkpointAt(1, 0)},
			},
			"the UID of a child": {
				draft: fold.Draft{Issue: proto.DeriveUID(job, epoch), Type: proto.IssueCreated, Payload: creation},
			},
			"the project's state": {draft: fold.Draft{Type: proto.ProjectArchived, Payload: &proto.Transition{}}},
		} {
			want := proto.CodeFederatedReadOnly
			if slices.Contains(grants[:i+1], c.needs) {
				want = ""
			}
			c.draft.Project, c.draft.Actor = project, "auditor"
			if err := r.Update(t.Context(), func(tx *fold.Tx) error { return tx.Emit(c.draft) }); codeOf(err) != want {
				t.Errorf("%s with the grant %s: got error %v, want code %q", name, grant, err, want)
			}
		}
	}
}

// The hub makes a recurrence's issues in its author's name, with its template's requests.
func TestASpokesRecurrenceSpeaksInNoOtherName(t *testing.T) {
	fleet := newFleet(t, 0, 0, 0)
	hub, spoke := fleet[0], fleet[1]
	recurrence := func(uid proto.UID, author, sender string) *proto.RecurrenceDocument {
		metadata := proto.Metadata{proto.SlotKey("courier"): hub.json(proto.Slot{From: sender, Message: "Look."})}
		return &proto.RecurrenceDocument{UID: uid, Author: author, CreatedAt: epoch, Series: proto.Series{
			RRule:    "FREQ=DAILY",
			DTStart:  "2026-06-01",
			Template: proto.IssueTemplate{Title: "Review", Metadata: metadata},
		}}
	}
	known, fresh := proto.NewUID(epoch), proto.NewUID(epoch)
	hub.emit(proto.UID{}, proto.RecurrenceCreated, recurrence(known, "builder", "builder"))
	for name, c := range map[string]struct {
		document *proto.RecurrenceDocument
		want     proto.Code
	}{
		"its own":                  {recurrence(fresh, "auditor", "auditor"), ""},
		"an edit of another's":     {recurrence(known, "builder", "auditor"), ""},
		"another author":           {recurrence(fresh, "builder", "auditor"), proto.CodeForbidden},
		"a change of author":       {recurrence(known, "courier", "auditor"), proto.CodeForbidden},
		"another request's sender": {recurrence(fresh, "auditor", "builder"), proto.CodeForbidden},
	} {
		event := spoke.emit(proto.UID{}, proto.RecurrenceUpdated, c.document)
		sealed, err := fold.VerifyEvent(event.Content, event.ContentHash)
		hub.must(err)
		if err := hub.View(func(v *fold.View) error {
			terms := proto.Terms{Name: "edge", Actor: "auditor", Grant: proto.GrantWrite}
			return errors.Join(v.CheckSpokeWrite(project, terms, sealed), v.CheckIdentity(project, sealed))
		}); codeOf(err) != c.want {
			t.Errorf("%s: got error %v, want code %q", name, err, c.want)
		}
	}
}
