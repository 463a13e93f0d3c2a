package cron_test

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/katacron/katacron/backup"
	"github.com/katacron/katacron/cron"
	"github.com/katacron/katacron/eventlog"
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/testkit"
	"github.com/katacron/katacron/internal/tracker"
	"github.com/katacron/katacron/proto"
)

const (
	fuzzWorkflow = `{"name":"w","definition":{"version":1,"about":"a","input":{"n":1.10},"options":{"k":[1e3]},` +
		`"steps":[{"key":"a","kind":"command","command":"make","retries":2},` +
		`{"key":"b","kind":"prompt","prompt":"p","after":["a"],"options":{}}]}}`
	fuzzJob = `{"name":" j ","definition":{"version":1,"kind":"job","enabled":true,"overlap":"allow",` +
		`"catchup":"all","trigger":%s,"action":%s,"issue":%s%s}}`
	// Inputs name these records by ULIDs that the fuzzer can read, and that outlast any change to how ULIDs are drawn.
	anIssue    = "01ARZ3NDEKTSV4RRFFQ69G5FAA"
	aWorkflow  = "01ARZ3NDEKTSV4RRFFQ69G5FAB"
	itsVersion = "01ARZ3NDEKTSV4RRFFQ69G5FAC"
)

// fixture is a new store whose project has an issue and a workflow.
type fixture struct {
	*testing.T
	store *fold.Store
	at    cron.Target
	names *strings.Replacer
}

func newFixture(t *testing.T) *fixture {
	s := &fixture{T: t, at: cron.Target{Actor: "tester", UID: proto.UID{1}}}
	log, err := eventlog.Open(filepath.Join(t.TempDir(), "kata.db"), eventlog.Options{Scratch: true})
	s.must(err)
	t.Cleanup(func() { s.must(log.Close()) })
	opts := fold.Options{Now: func() time.Time { return epoch }, Entropy: rand.NewChaCha8([32]byte{})}
	s.store, err = fold.Open(t.Context(), log, opts)
	s.must(err)
	s.must(s.store.Update(t.Context(), func(tx *fold.Tx) error {
		project, err := tracker.CreateProject(tx, "tester", "p")
		if err != nil {
			return err
		}
		s.at.Project = project.UID
		issues := tracker.Writer{Reader: tracker.Reader{View: tx.View, Project: project}, Tx: tx, Actor: "tester"}
		issue, err := issues.Create(proto.CreateIssueRequest{Title: "t"}, "")
		if err != nil {
			return err
		}
		req, _ := decodeValid[proto.DefinitionRequest[proto.WorkflowDefinition]](fuzzWorkflow)
		workflow, err := cron.Put(tx, cron.Target{Project: project.UID, UID: tx.NewUID(), Actor: "tester"}, req)
		s.names = strings.NewReplacer(
			anIssue, issue.Issue.UID.String(),
			aWorkflow, workflow.UID.String(),
			itsVersion, workflow.DefinitionEventUID.String(),
		)
		return err
	}))
	return s
}

func (s *fixture) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s *fixture) export() []byte {
	var out bytes.Buffer
	_, err := backup.Export(s.Context(), s.store, &out, backup.ExportOptions{})
	s.must(err)
	return out.Bytes()
}

// try reports whether a command is taken. If so, the store must restore from a backup; if not, be as it was.
func (s *fixture) try(command func(*fold.Tx) error) bool {
	s.Helper()
	before := s.export()
	err := s.store.Update(s.Context(), command)
	testkit.Refusal(s.T, err)
	if err != nil {
		if !bytes.Equal(s.export(), before) {
			s.Fatalf("a refusal changed the store: %v", err)
		}
		return false
	}
	_, err = backup.Rehearse(s.Context(), bytes.NewReader(s.export()), backup.VerifyOptions{})
	s.must(err)
	return true
}

func decodeValid[R any, P interface {
	*R
	Validate() error
}](body string) (req R, err error) {
	if err = proto.Decode([]byte(body), &req); err == nil {
		err = P(&req).Validate()
	}
	return req, err
}

func canonicalOf(t *testing.T, value any) string {
	t.Helper()
	data, err := proto.Encode(value)
	if err == nil {
		data, err = proto.Canonical(data)
	}
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

// putDefinition returns the store that has taken the request, or nil.
func putDefinition[D proto.Definition](t *testing.T, body string) (s *fixture, stored proto.Record[D]) {
	_, err := decodeValid[proto.DefinitionRequest[D]](body)
	testkit.Refusal(t, err)
	if err != nil {
		return nil, stored
	}
	s = newFixture(t)
	req, err := decodeValid[proto.DefinitionRequest[D]](s.names.Replace(body))
	put := func(tx *fold.Tx) (err error) {
		stored, err = cron.Put(tx, s.at, req)
		return err
	}
	if err != nil || !s.try(put) {
		return nil, stored
	}
	want := canonicalOf(t, req.Definition)
	if got := canonicalOf(t, stored.Definition); got != want {
		t.Fatalf("%s was stored as %s", want, got)
	}
	// What a client reads, it can send back.
	update := proto.DefinitionRequest[D]{
		Name: stored.Name, Definition: &stored.Definition, ExpectedEventUID: stored.DefinitionEventUID,
	}
	req, err = decodeValid[proto.DefinitionRequest[D]](canonicalOf(t, update))
	s.must(err)
	s.must(s.store.Update(t.Context(), put))
	if got := canonicalOf(t, stored.Definition); got != want {
		t.Fatalf("sent back, %s became %s", want, got)
	}
	return s, stored
}

func FuzzJobDefinition(f *testing.F) {
	const onFailure = `{"kind":"on-failure"}`
	for _, parts := range [][]any{
		{
			`{"kind":"cron","cron":"30 2 L * *","timezone":"America/New_York","dst":"literal"}`,
			`{"kind":"execute","command":"true"}`,
			onFailure,
			`,"options":{"b":1.10,"a":["\u00e9"]},"secret_refs":{"A":"b"},` +
				`"runner":{"env":{"B":"c"},"jitter_seconds":5},"monitor":{"failures":2},"timeout_seconds":9`,
		},
		{
			`{"kind":"interval","interval_seconds":60}`,
			`{"kind":"notify","recipient":"a/b"}`,
			`{"kind":"per-run","title":"t","parent_uid":"` + anIssue + `"}`,
			`,"grace_seconds":0`,
		},
		{
			`{"kind":"once","at":"2030-01-01T00:00:00.5+05:30"}`,
			`{"kind":"execute","workflow_uid":"` + aWorkflow + `"}`,
			`{"kind":"existing","uid":"` + anIssue + `"}`,
			`,"checkout_key":"k"`,
		},
		{
			`{"kind":"issue-deadline","issue_uid":"` + anIssue + `","lead_seconds":5}`,
			`{"kind":"notify","recipient":"a","message":"m"}`,
			"null",
			"",
		},
		{
			`{"kind":"manual"}`,
			`{"kind":"execute","function":{"name":"f","input":{"a":0},` +
				`"state":{"cursor_from":"/n","cursor_into":"/a","initial":1}}}`,
			onFailure,
			"",
		},
	} {
		f.Add(mustBeValid[proto.DefinitionRequest[proto.JobDefinition]](f, fmt.Sprintf(fuzzJob, parts...)))
	}
	f.Fuzz(func(t *testing.T, body string) {
		s, job := putDefinition[proto.JobDefinition](t, body)
		if s == nil {
			return
		}
		occurrences, err := job.Definition.Trigger.Schedule(epoch)
		s.must(err)
		if occurrences != nil {
			if next, ok := occurrences.Next(epoch); ok && !next.After(epoch) {
				t.Fatalf("it is next due at %s", next)
			}
		}
	})
}

func FuzzWorkflowDefinition(f *testing.F) {
	f.Add(mustBeValid[proto.DefinitionRequest[proto.WorkflowDefinition]](f, fuzzWorkflow))
	f.Fuzz(func(t *testing.T, body string) {
		_, workflow := putDefinition[proto.WorkflowDefinition](t, body)
		steps, done := workflow.Definition.Steps, map[string]bool{}
		for range steps {
			for _, step := range steps {
				ready := true
				for _, key := range step.After {
					ready = ready && done[key]
				}
				if ready {
					done[step.Key] = true
				}
			}
		}
		if len(done) != len(steps) {
			t.Fatalf("only %v of %d steps can ever run", done, len(steps))
		}
	})
}

func FuzzObservation(f *testing.F) {
	const run = `{"workflow_uid":"` + aWorkflow + `","workflow_definition_event_uid":"` + itsVersion + `","status":`
	f.Add(mustBeValid[proto.Observation](f, run+`"running","summary":{"version":1}}`))
	const failed = run + `"failed","issue_uid":"` + anIssue + `","occurrence_key":"é\n","teammate":"t",` +
		`"executor_label":"<e>","expected_revision":0,` +
		`"summary":{"version":1,"message":"\u2028","input_tokens":9007199254740993},` +
		`"started_at":"2026-01-01T09:00:00.123456789+05:30","ended_at":"2026-01-02T00:00:00Z"}`
	f.Add(mustBeValid[proto.Observation](f, failed))
	f.Fuzz(func(t *testing.T, body string) {
		_, err := decodeValid[proto.Observation](body)
		testkit.Refusal(t, err)
		if err != nil {
			return
		}
		s := newFixture(t)
		o, err := decodeValid[proto.Observation](s.names.Replace(body))
		s.must(err)
		var stored proto.Run
		observe := func(tx *fold.Tx) (err error) {
			stored, _, err = cron.Observe(tx, s.at, o)
			return err
		}
		if !s.try(observe) {
			return
		}
		o.Actor = s.at.Actor
		if stored.RunIdentity != o.RunIdentity || stored.UTC() != o.UTC() {
			t.Fatalf("%+v was stored as %+v", o, stored)
		}
		again, err := decodeValid[proto.Observation](canonicalOf(t, o))
		s.must(err)
		var replayed bool
		s.must(s.store.Update(t.Context(), func(tx *fold.Tx) (err error) {
			_, replayed, err = cron.Observe(tx, s.at, again)
			return err
		}))
		if !replayed {
			t.Fatal("sent again, it is no replay")
		}
	})
}

// mustBeValid keeps a seed from testing nothing but a refusal.
func mustBeValid[R any, P interface {
	*R
	Validate() error
}](f *testing.F, body string) string {
	if _, err := decodeValid[R, P](body); err != nil {
		f.Fatalf("%s: %v", body, err)
	}
	return body
}
