package cluster

import (
	"context"
	"errors"
	"io"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"

	"github.com/katacron/katacron/eventlog"
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/daemon/home"
)

const retryApplyEvery = 500 * time.Millisecond

// stateMachine applies Raft's entries to the database, which is its only state.
//
// A commit applies if its number is the next, and is void if that number has been used. This one rule drops the work
// of a leader that has missed a commit, the entries that Raft repeats after a restart, and those that a snapshot
// already holds. A commit is never passed over for any other reason: the machine waits until it can be applied.
type stateMachine struct {
	ctx    context.Context
	db     *home.Database
	logger hclog.Logger
	// last is the number of the database's last commit, and applied is raised when it has moved.
	last    atomic.Int64
	applied signal
	failure failure
	// storing times the store of a commit that this member has made.
	storing stopwatch
	// pending is the proposal whose leader, in this process, waits for it. Whoever takes it out answers it.
	pending atomic.Pointer[proposal]
	parts   assembler

	// mu is held to write to the database, and to change who may.
	mu sync.Mutex
	// One of the two is set: the term whose commands write, or the writer of replays.
	term     *Term
	replayer *eventlog.Writer
}

// proposal is a commit whose changes its leader has ready, so that it need not fold them a second time.
type proposal struct {
	id     uint64
	store  func() error
	result chan error
}

func newStateMachine(ctx context.Context, db *home.Database, logger hclog.Logger) (*stateMachine, error) {
	s := &stateMachine{ctx: ctx, db: db, logger: logger}
	s.takeLog()
	return s, s.readLast()
}

// takeLog ends the member's term, if it has one, since the database is about to change under it.
func (s *stateMachine) takeLog() {
	if s.term != nil {
		s.term.end()
	}
	s.term, s.replayer = nil, s.db.Log().NewWriter(nil)
}

// lendLog lets a term's commands write, until a commit arrives that is not one of theirs.
func (s *stateMachine) lendLog(t *Term) *eventlog.Writer {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.term, s.replayer = t, nil
	return s.db.Log().NewWriter(t)
}

func (s *stateMachine) readLast() error {
	defer s.applied.raise()
	return s.db.Store().View(func(v *fold.View) error { s.last.Store(v.CommitNumber()); return nil })
}

// Apply implements raft.FSM.
func (s *stateMachine) Apply(entry *raft.Log) any { return s.ApplyBatch([]*raft.Log{entry})[0] }

// ApplyBatch implements raft.BatchingFSM.
func (s *stateMachine) ApplyBatch(entries []*raft.Log) []any {
	var commits []fold.Commit
	for _, entry := range entries {
		if entry.Type != raft.LogCommand {
			continue
		}
		var commit proposed
		var isWhole bool
		s.insist(func() (err error) { commit, isWhole, err = s.parts.add(entry.Data); return err })
		if !isWhole {
			continue
		}
		if p := s.pending.Load(); p != nil && p.id == commit.id && s.pending.CompareAndSwap(p, nil) {
			p.result <- s.storeOwn(p, commit.Number, len(commits) == 0)
		}
		commits = append(commits, commit.Commit) // it is void by now if it has been stored
	}
	s.insist(func() error { return s.replay(commits) })
	return make([]any, len(entries))
}

func (s *stateMachine) storeOwn(p *proposal, number int64, isFirstInLine bool) error {
	switch {
	case number <= s.last.Load():
		return errNotLeading()
	case number > s.last.Load()+1 || !isFirstInLine:
		return errOutcomeUnknown("other commits came before it")
	}
	defer s.storing.start()()
	if err := p.store(); err != nil {
		return errOutcomeUnknown("the leader cannot store it: " + err.Error())
	}
	s.last.Store(number)
	s.applied.raise()
	return nil
}

// replay applies the commits that are not void.
func (s *stateMachine) replay(commits []fold.Commit) error {
	isUsed := func(c fold.Commit) bool { return c.Number <= s.last.Load() }
	if !slices.ContainsFunc(commits, func(c fold.Commit) bool { return !isUsed(c) }) {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.replayer == nil {
		s.takeLog()
	}
	// A write that has failed may be in the file all the same.
	if err := s.readLast(); err != nil {
		return err
	}
	var due []fold.Commit
	for _, c := range commits {
		if !isUsed(c) && (due == nil || c.Number > due[len(due)-1].Number) {
			due = append(due, c)
		}
	}
	if err := s.db.Store().Replay(s.ctx, s.replayer, due); err != nil {
		return err
	}
	return s.readLast()
}

// insist returns once step has succeeded, or the member is stopping. Nothing is applied after that.
func (s *stateMachine) insist(step func() error) {
	for s.ctx.Err() == nil {
		err := step()
		s.failure.note(err)
		if err == nil {
			return
		}
		pause(s.ctx, retryApplyEvery, nil)
	}
}

// install replaces the database with a file that the leader has sent.
func (s *stateMachine) install(path string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.takeLog()
	err := s.db.Install(s.ctx, path)
	s.takeLog()
	return errors.Join(err, s.readLast())
}

// Snapshot implements raft.FSM. All that was applied is on disk in the database, so there is nothing to save.
func (s *stateMachine) Snapshot() (raft.FSMSnapshot, error) {
	if s.parts.next != 0 {
		return nil, errors.New("the parts of a commit are still arriving")
	}
	return emptySnapshot{}, s.ctx.Err()
}

// Restore implements raft.FSM. The snapshot store has installed the database by now.
func (s *stateMachine) Restore(io.ReadCloser) error {
	s.parts = assembler{}
	return nil
}

type emptySnapshot struct{}

func (emptySnapshot) Persist(raft.SnapshotSink) error { return nil }
func (emptySnapshot) Release()                        {}
