package cluster

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"

	"github.com/katacron/katacron/eventlog"
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/daemon/home"
	"github.com/katacron/katacron/internal/tracker"
	"github.com/katacron/katacron/proto"
)

// recorder is a leader's cluster that stores every commit at once, and keeps its entries.
type recorder struct{ entries []*raft.Log }

func (r *recorder) Confirm() error { return nil }

func (r *recorder) Replicate(number int64, data []byte, store func() error) error {
	for _, entry := range (proposed{fold.Commit{Number: number, Data: data}, 1}).entries() {
		r.entries = append(r.entries, &raft.Log{Type: raft.LogCommand, Data: entry})
	}
	return store()
}

func openDatabase(t *testing.T) *home.Database {
	t.Helper()
	h := home.Dir(t.TempDir())
	db, err := h.OpenDatabase(t.Context(), eventlog.Options{Scratch: true}, fold.Options{Now: time.Now})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = db.Close() })
	return db
}

// entriesOf returns those of a leader that starts from nothing, and creates a project in each commit.
func entriesOf(t *testing.T, projects ...string) []*raft.Log {
	t.Helper()
	db, r := openDatabase(t), new(recorder)
	store, err := db.StoreFor(t.Context(), db.Log().NewWriter(r), nil)
	for _, name := range projects {
		err = errors.Join(err, store.Update(t.Context(), func(tx *fold.Tx) error {
			_, err := tracker.CreateProject(tx, "ops", name)
			return err
		}))
	}
	if err != nil {
		t.Fatal(err)
	}
	return r.entries
}

func newFollower(ctx context.Context, t *testing.T) *stateMachine {
	t.Helper()
	s, err := newStateMachine(ctx, openDatabase(t), hclog.NewNullLogger())
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func (s *stateMachine) wantProjects(t *testing.T, want ...string) {
	t.Helper()
	var got []string
	err := s.db.Store().View(func(v *fold.View) error {
		for project := range v.Projects() {
			got = append(got, project.Name)
		}
		return nil
	})
	if err != nil || !slices.Equal(got, want) || s.last.Load() != int64(len(want)) {
		t.Errorf("has %v at commit %d, want %v: %v", got, s.last.Load(), want, err)
	}
}

func TestStaleAndRepeatedEntriesAreVoid(t *testing.T) {
	current, stale := entriesOf(t, "a", "b", "c"), entriesOf(t, "x", "y")
	log := []*raft.Log{current[0], stale[0], current[1], stale[1], current[0], current[1], current[2]}
	for size := 1; size <= len(log); size++ {
		s := newFollower(t.Context(), t)
		for batch := range slices.Chunk(log, size) {
			s.ApplyBatch(batch)
		}
		s.wantProjects(t, "a", "b", "c")
	}
}

func TestStaleLeaderIsToldThatItsCommitWasNotTaken(t *testing.T) {
	s := newFollower(t.Context(), t)
	s.ApplyBatch(entriesOf(t, "a"))
	p := &proposal{id: 1, result: make(chan error, 1), store: func() error { t.Error("it was stored"); return nil }}
	s.pending.Store(p)
	s.ApplyBatch(entriesOf(t, "x"))
	if err := <-p.result; !proto.WasNotTaken(err) {
		t.Errorf("got %v", err)
	}
	s.wantProjects(t, "a")
}

func TestCommitThatItsLeaderCouldNotStoreIsAppliedAllTheSame(t *testing.T) {
	s := newFollower(t.Context(), t)
	p := &proposal{id: 1, result: make(chan error, 1), store: func() error { return errors.New("the disk is full") }}
	s.pending.Store(p)
	s.ApplyBatch(entriesOf(t, "a"))
	if err := <-p.result; err == nil || proto.WasNotTaken(err) {
		t.Errorf("got %v, and the outcome was not known", err)
	}
	s.wantProjects(t, "a")
}

func TestMachineStopsAtAGapAndAllowsNoSnapshotPastIt(t *testing.T) {
	ctx, stop := context.WithCancel(t.Context())
	s, entries := newFollower(ctx, t), entriesOf(t, "a", "b", "c")
	s.ApplyBatch(entries[:1])
	go func() {
		for s.failure.within(time.Hour) == nil && pause(ctx, time.Millisecond, nil) {
			continue
		}
		stop()
	}()
	s.ApplyBatch(entries[2:])
	s.wantProjects(t, "a")
	if _, err := s.Snapshot(); err == nil {
		t.Error("Raft may drop an entry that was not applied")
	}
}
