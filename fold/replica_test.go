package fold_test

import (
	"math/rand/v2"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/katacron/katacron/eventlog"
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/tracker"
	"github.com/katacron/katacron/proto"
)

var (
	epoch   = time.Date(2026, time.June, 1, 0, 0, 0, 0, time.UTC)
	project = proto.DeriveUID(proto.UID{}, epoch, "project")
	parent  = proto.DeriveUID(proto.UID{}, epoch, "parent")
	job     = proto.DeriveUID(proto.UID{}, epoch, "job")
)

// replica is a store on a file of its own. Its clock stands until it is set.
type replica struct {
	*testing.T
	*fold.Store
	log *eventlog.Log
	now time.Time
}

func newReplica(t *testing.T, seed uint64) *replica {
	t.Helper()
	r := &replica{T: t, now: epoch}
	var err error
	r.log, err = eventlog.Open(filepath.Join(t.TempDir(), "kata.db"), eventlog.Options{Scratch: true})
	r.must(err)
	t.Cleanup(func() { r.must(r.log.Close()) })
	entropy := rand.NewChaCha8([32]byte{byte(seed), byte(seed >> 8)})
	r.Store, err = fold.Open(t.Context(), r.log, fold.Options{Now: func() time.Time { return r.now }, Entropy: entropy})
	r.must(err)
	return r
}

// newFleet returns a replica for each clock offset. All hold the project, with one issue.
func newFleet(t *testing.T, seed uint64, skews ...time.Duration) []*replica {
	t.Helper()
	var fleet []*replica
	for i, skew := range skews {
		r := newReplica(t, seed*8+uint64(i))
		fleet = append(fleet, r)
		if i == 0 {
			r.emit(proto.UID{}, proto.ProjectCreated, &proto.ProjectName{Name: "ops"})
			r.emit(parent, proto.IssueCreated, &proto.IssueCreation{Title: "Parent"})
		}
		r.pull(fleet[0])
		r.now = epoch.Add(skew)
	}
	return fleet
}

func (r *replica) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *replica) write(command func(*fold.Tx) error) {
	r.Helper()
	r.must(r.Update(r.Context(), command))
}

func (r *replica) emit(issue proto.UID, event proto.EventType, payload proto.Payload) (emitted proto.Event) {
	r.Helper()
	r.write(func(tx *fold.Tx) error {
		draft := fold.Draft{Project: project, Issue: issue, Type: event, Actor: "auditor", Payload: payload}
		if err := tx.Emit(draft); err != nil {
			return err
		}
		emitted = tx.Receipts()[0].Event
		return nil
	})
	return emitted
}

func query[T any](r *replica, fn func(*fold.View) T) (result T) {
	r.Helper()
	r.must(r.View(func(v *fold.View) error { result = fn(v); return nil }))
	return result
}

func (r *replica) events() []proto.Event {
	return query(r, func(v *fold.View) []proto.Event { return slices.Collect(v.Events(project, 0)) })
}

func (r *replica) ingest(events ...proto.Event) {
	r.Helper()
	r.write(func(tx *fold.Tx) error {
		for _, event := range events {
			sealed, err := fold.VerifyEvent(event.Content, event.ContentHash)
			if err != nil {
				return err
			}
			if _, err := tx.Ingest(sealed, fold.Placement{Project: project}); err != nil {
				return err
			}
		}
		return nil
	})
}

func (r *replica) pull(from *replica) { r.ingest(from.events()...) }

func exchange(a, b *replica) {
	a.pull(b)
	b.pull(a)
}

func (r *replica) digest(uid proto.UID) proto.ProjectDigest {
	return query(r, func(v *fold.View) proto.ProjectDigest {
		p, _ := v.Project(uid)
		return v.Digest(p)
	})
}

func (r *replica) issue(uid proto.UID) proto.Issue {
	return query(r, func(v *fold.View) proto.Issue {
		issue, _ := v.Issue(project, uid)
		return issue
	})
}

func (r *replica) inbox(address string) []proto.InboxRequest {
	return query(r, func(v *fold.View) []proto.InboxRequest {
		return slices.Collect(v.Inbox(project, address, proto.UID{}))
	})
}

func (r *replica) audit() []string {
	scratch := newReplica(r.T, 0)
	return query(r, func(v *fold.View) []string {
		problems, err := v.Audit(r.Context(), scratch.Store)
		r.must(err)
		return problems
	})
}

// wantRefoldable checks that the projections are what the log folds to.
func (r *replica) wantRefoldable(uid proto.UID) {
	r.Helper()
	if problems := r.audit(); len(problems) > 0 {
		r.Fatalf("the audit found %q", problems)
	}
	before := r.digest(uid)
	r.must(r.Rebuild(r.Context()))
	if diff := cmp.Diff(before, r.digest(uid)); diff != "" {
		r.Fatalf("a rebuild changed the digest (-before +after):\n%s", diff)
	}
}

func (r *replica) json(value any) []byte {
	data, err := proto.Encode(value)
	r.must(err)
	return data
}

func (r *replica) request(address, message string) proto.Metadata {
	return proto.Metadata{proto.SlotKey(address): r.json(proto.Slot{From: "auditor", Message: message})}
}

func (r *replica) notify(issue proto.UID, address, message string) {
	r.emit(issue, proto.IssueMetadataUpdated, &proto.MetadataPatch{Patch: r.request(address, message)})
}

func (r *replica) clear(address string, request proto.InboxRequest) {
	cleared := map[string]proto.UID{proto.SlotKey(address): request.RequestUID}
	r.emit(request.IssueUID, proto.IssueMetadataUpdated, &proto.MetadataPatch{Cleared: cleared})
}

// deliver creates the child of one occurrence, as each incarnation of a hub would.
func (r *replica) deliver(hour int, title string) proto.UID {
	at := epoch.Add(time.Duration(hour) * time.Hour)
	child, metadata := proto.DeriveUID(job, at), r.request("builder", title)
	occurrence := proto.Occurrence{Version: 1, JobUID: job, DefinitionEventUID: job, ScheduledAt: at}
	metadata[proto.OccurrenceKey] = r.json(occurrence)
	r.emit(child, proto.IssueCreated, &proto.IssueCreation{Title: title, ParentUID: parent, Metadata: metadata})
	return child
}

func checkpointAt(hour int, generation int64) *proto.Checkpoint {
	progress := proto.Progress{Version: 1, Anchor: epoch, Through: epoch.Add(time.Duration(hour) * time.Hour)}
	return &proto.Checkpoint{JobUID: job, Progress: progress, Generation: generation}
}

func jobDocument(uid proto.UID, name string) *proto.Document[proto.JobDefinition] {
	definition := proto.JobDefinition{
		Version: 1, Kind: "job", Overlap: proto.OverlapAllow, Catchup: "all",
		Trigger: proto.Trigger{Kind: proto.TriggerManual},
		Action:  proto.Action{Kind: proto.ActionExecute, Prompt: "Review."},
		Issue:   &proto.IssuePolicy{Kind: proto.IssuePerRun, Title: "Review"},
	}
	return &proto.Document[proto.JobDefinition]{
		UID: uid, Name: name, Author: "auditor", CreatedAt: epoch, Definition: definition,
	}
}

func runDocument(uid proto.UID, version proto.Event, message string, created time.Time) *proto.RunDocument {
	return &proto.RunDocument{
		UID: uid, CreatedAt: created,
		RunIdentity: proto.RunIdentity{Actor: "auditor", JobUID: job, DefinitionEventUID: version.UID},
		Evidence:    proto.Evidence{Status: proto.RunRunning, Summary: proto.Summary{Version: 1, Message: message}},
	}
}

func issuesOf(tx *fold.Tx, uid proto.UID) tracker.Writer {
	p, _ := tx.Project(uid)
	return tracker.Writer{Reader: tracker.Reader{View: tx.View, Project: p}, Tx: tx, Actor: "auditor"}
}

func errOf[T any](_ T, err error) error { return err }

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

var everyIssue = fold.IssueQuery{Open: true, Closed: true, Deleted: true}
