package tracker_test

import (
	"context"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/katacron/katacron/eventlog"
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/agenda"
	"github.com/katacron/katacron/internal/tracker"
	"github.com/katacron/katacron/proto"
)

const daemonZone = "Europe/Berlin"

// desk is a daemon with one project, at which auditor works. Its date sweeper and
// recurrences run, and have finished whenever one of its methods returns.
type desk struct {
	*testing.T
	clock   atomic.Int64
	store   *fold.Store
	project proto.UID
}

func atDesk(t *testing.T, test func(*desk)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		d := &desk{T: t}
		d.passTo("2026-06-01T00:00:00Z")
		log, err := eventlog.Open(filepath.Join(t.TempDir(), "kata.db"), eventlog.Options{Scratch: true})
		d.must(err)
		defer func() { d.must(log.Close()) }()
		now := func() time.Time { return time.Unix(d.clock.Load(), 0) }
		d.store, err = fold.Open(t.Context(), log, fold.Options{Now: now})
		d.must(err)
		d.project = d.newProject("ops").UID

		ctx, cancel := context.WithCancel(t.Context())
		var agendas sync.WaitGroup
		defer agendas.Wait()
		defer cancel()
		for _, work := range []agenda.Work{tracker.DateSweeper{Timezone: daemonZone}, tracker.Recurrences{}} {
			agendas.Go(func() {
				agenda.Run(ctx, agenda.Options{Store: d.store, Sweep: time.Minute, Kinds: []agenda.Kind{{Work: work}}})
			})
		}
		synctest.Wait()
		test(d)
	})
}

func (d *desk) must(err error) {
	d.Helper()
	if err != nil {
		d.Fatal(err)
	}
}

// passTo sets the wall clock, and waits for the sweep that notices.
func (d *desk) passTo(instant string) {
	at, err := time.Parse(time.RFC3339, instant)
	d.must(err)
	d.clock.Store(at.Unix())
	<-time.After(time.Minute)
	synctest.Wait()
}

func try[T any](d *desk, command func(tracker.Writer) (T, error)) (result T, err error) {
	defer synctest.Wait()
	err = d.store.Update(d.Context(), func(tx *fold.Tx) (err error) {
		project, _ := tx.Project(d.project)
		reader := tracker.Reader{View: tx.View, Project: project, Timezone: daemonZone}
		result, err = command(tracker.Writer{Reader: reader, Tx: tx, Actor: "auditor"})
		return err
	})
	return result, err
}

func do[T any](d *desk, command func(tracker.Writer) (T, error)) T {
	d.Helper()
	result, err := try(d, command)
	d.must(err)
	return result
}

// change is a command on an issue.
type change = func(tracker.Writer) (proto.IssueResponse, error)

func (d *desk) refuses(code proto.Code, words string, command change) {
	d.Helper()
	_, err := try(d, command)
	if err == nil || proto.AsError(err).Code != code || !strings.Contains(err.Error(), words) {
		d.Errorf("got error %v, want %s with %q", err, code, words)
	}
}

func (d *desk) newProject(name string) proto.Project {
	d.Helper()
	return do(d, func(w tracker.Writer) (proto.Project, error) { return tracker.CreateProject(w.Tx, w.Actor, name) })
}

// texts makes metadata of alternating keys and string values.
func texts(pairs ...string) proto.Metadata {
	metadata := proto.Metadata{}
	for pair := range slices.Chunk(pairs, 2) {
		metadata[pair[0]] = []byte(strconv.Quote(pair[1]))
	}
	return metadata
}

func creating(req proto.CreateIssueRequest, key string) change {
	return func(w tracker.Writer) (proto.IssueResponse, error) { return w.Create(req, key) }
}

func (d *desk) create(metadata ...string) (ref string) {
	d.Helper()
	req := proto.CreateIssueRequest{Title: "Review", Metadata: texts(metadata...)}
	return do(d, creating(req, "")).Issue.UID.String()
}

func patching(ref string, patch proto.Metadata) change {
	return func(w tracker.Writer) (proto.IssueResponse, error) { return w.Patch(ref, patch) }
}

func transition(ref string, event proto.EventType) change {
	return func(w tracker.Writer) (proto.IssueResponse, error) { return w.Transition(ref, event, "") }
}

func notifying(ref, to, message string) change {
	return func(w tracker.Writer) (proto.IssueResponse, error) {
		return w.Notify(ref, proto.NotifyRequest{To: to, Message: message})
	}
}

func clearing(ref, to string) change {
	return func(w tracker.Writer) (proto.IssueResponse, error) { return w.Clear(ref, proto.ClearRequest{To: to}) }
}

func (d *desk) emit(draft fold.Draft) {
	d.Helper()
	draft.Actor = "auditor"
	do(d, func(w tracker.Writer) (any, error) { return nil, w.Tx.Emit(draft) })
}

func (d *desk) bind(role proto.Role) {
	d.Helper()
	binding := &proto.Binding{ProjectUID: d.project, Role: role}
	if role == proto.RoleSpoke {
		binding.Hub = proto.HubAddress{Instance: d.project, URL: "nats://127.0.0.1:1"}
		binding.EnrollmentUID = d.project
		binding.Terms = proto.Terms{Name: "edge", Actor: "auditor", Grant: proto.GrantWrite, Runs: proto.RunsAll}
	}
	d.emit(fold.Draft{Type: proto.FederationBound, Payload: binding})
}

func (d *desk) inbox(address string) []proto.InboxRequest {
	d.Helper()
	return do(d, func(w tracker.Writer) (proto.Inbox, error) {
		return w.Inbox(address, proto.UID{}, proto.DefaultPageSize)
	}).Requests
}

func (d *desk) wantInbox(address string, want ...string) {
	d.Helper()
	var got []string
	for _, request := range d.inbox(address) {
		got = append(got, request.Message)
	}
	if !slices.Equal(got, want) {
		d.Fatalf("the inbox of %s holds %q, want %q", address, got, want)
	}
}

func (d *desk) list(filter tracker.Filter) []proto.Issue {
	d.Helper()
	filter.Limit = proto.DefaultPageSize
	return do(d, func(w tracker.Writer) (proto.IssueList, error) { return w.List(filter), nil }).Issues
}
