package cluster

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"
)

// A snapshot is only a note of how far the database holds the log. A member that needs one is sent the database as it
// is by then. That is later than the note says, which does no harm, since the commits in between are void there.

var (
	snapshotKey = []byte("kata.snapshot")
	// installingKey is set from just before a database is installed until its note is stored.
	installingKey = []byte("kata.installing")
)

const (
	// An image keeps the file from reusing its pages, so one that is not being read is given up.
	sendStallTimeout = 30 * time.Second
	catchUpTime      = 2 * time.Minute
	// One sync of a whole database would hold up every other writer on its disk.
	syncEveryBytes = 4 << 20
)

type snapshotNote struct {
	Index              uint64 `json:"index"`
	Term               uint64 `json:"term"`
	Configuration      []byte `json:"configuration"`
	ConfigurationIndex uint64 `json:"configuration_index"`
	// Commit is one that the database held. One that lacks it is not the database that this log belongs to.
	Commit int64 `json:"commit"`
}

func (n snapshotNote) meta() *raft.SnapshotMeta {
	return &raft.SnapshotMeta{
		Version:            raft.SnapshotVersionMax,
		ID:                 fmt.Sprint(n.Term, "-", n.Index),
		Index:              n.Index,
		Term:               n.Term,
		Configuration:      raft.DecodeConfiguration(n.Configuration),
		ConfigurationIndex: n.ConfigurationIndex,
	}
}

// snapshotNote returns the zero note if there is none.
func (s *storage) snapshotNote() (note snapshotNote, err error) {
	data, err := s.votes.Get(snapshotKey)
	if errors.Is(err, raftboltdb.ErrKeyNotFound) {
		return note, nil
	}
	if err == nil {
		err = json.Unmarshal(data, &note)
	}
	return note, err
}

func (s *storage) saveSnapshotNote(note snapshotNote) error {
	data, err := json.Marshal(note)
	if err != nil {
		return err
	}
	return s.votes.Set(snapshotKey, data)
}

// mismatch says why a database that ends at a commit cannot be the one that this directory belongs to, or "". If either
// is an old copy, the member could be elected without a commit that it had helped to make.
func (s *storage) mismatch(last int64) (why string, err error) {
	note, err := s.snapshotNote()
	if err != nil {
		return "", err
	}
	if last < note.Commit {
		return fmt.Sprintf("its database ends at commit %d, and once had %d", last, note.Commit), nil
	}
	highest, parts := note.Commit, assembler{}
	for entry, err := range s.entries.all {
		if err == nil && entry.Type == raft.LogCommand && highest < last {
			var commit proposed
			commit, _, err = parts.add(entry.Data)
			highest = max(highest, commit.Number)
		}
		if err != nil {
			return "its Raft log cannot be read: " + err.Error(), nil
		}
	}
	if installing, _ := s.votes.GetUint64(installingKey); highest < last && installing == 0 {
		return fmt.Sprintf("its Raft log ends at commit %d, and once had %d", highest, last), nil
	}
	return "", nil
}

// snapshots implements raft.SnapshotStore.
type snapshots struct {
	storage *storage
	machine *stateMachine
	// failure is that of the last one that was received.
	failure failure
	sentAt  atomic.Pointer[time.Time]
	saving  sync.Mutex
}

func (s *snapshots) wasSentLately() bool {
	at := s.sentAt.Load()
	return at != nil && time.Since(*at) < catchUpTime
}

func (s *snapshots) List() ([]*raft.SnapshotMeta, error) {
	note, err := s.storage.snapshotNote()
	if err != nil || note.Index == 0 {
		return nil, err
	}
	return []*raft.SnapshotMeta{note.meta()}, nil
}

func (s *snapshots) Open(string) (*raft.SnapshotMeta, io.ReadCloser, error) {
	note, err := s.storage.snapshotNote()
	if err != nil {
		return nil, nil, err
	}
	image, err := s.machine.db.Log().Image()
	if err != nil {
		return nil, nil, err
	}
	meta := note.meta()
	meta.Size = image.Size()
	reader, writer := io.Pipe()
	stalled := time.AfterFunc(sendStallTimeout, func() { _ = reader.Close() })
	go func() {
		defer stalled.Stop()
		_, err := image.WriteTo(writerFunc(func(p []byte) (int, error) {
			stalled.Reset(sendStallTimeout)
			n, err := writer.Write(p)
			if err == nil {
				s.sentAt.Store(new(time.Now()))
			}
			return n, err
		}))
		_ = writer.CloseWithError(errors.Join(err, image.Close()))
	}()
	return meta, reader, nil
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

func (s *snapshots) Create(
	_ raft.SnapshotVersion, index, term uint64, members raft.Configuration, membersIndex uint64, _ raft.Transport,
) (raft.SnapshotSink, error) {
	return &sink{snapshots: s, note: snapshotNote{
		Index: index, Term: term, Configuration: raft.EncodeConfiguration(members), ConfigurationIndex: membersIndex,
	}}, nil
}

// sink takes a snapshot. One of the member's own has no bytes, and one from the leader is a database.
type sink struct {
	*snapshots
	note     snapshotNote
	file     *os.File
	unsynced int
}

func (s *sink) ID() string { return s.note.meta().ID }

func (s *sink) Write(p []byte) (n int, err error) {
	if s.file == nil {
		s.file, err = os.OpenFile(filepath.Join(s.storage.dir, incomingFile), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	}
	if err == nil {
		n, err = s.file.Write(p)
	}
	if s.unsynced += n; err == nil && s.unsynced >= syncEveryBytes {
		s.unsynced, err = 0, s.file.Sync()
	}
	s.failure.note(err)
	return n, err
}

func (s *sink) Cancel() error {
	if s.file == nil {
		return nil
	}
	_ = s.file.Close() // it may be closed already
	return os.Remove(s.file.Name())
}

// Close installs the database before it stores the note, so that the note never claims more than the database holds.
func (s *sink) Close() error {
	if s.file != nil {
		err := errors.Join(s.file.Close(), s.storage.votes.SetUint64(installingKey, 1))
		if err == nil {
			err = s.machine.install(s.file.Name())
		}
		s.failure.note(err)
		if err != nil {
			_ = s.Cancel()
			return err
		}
		s.machine.logger.Info("has received the leader's database", "commit", s.machine.last.Load())
	}
	s.saving.Lock()
	defer s.saving.Unlock()
	stored, err := s.storage.snapshotNote()
	if err != nil || stored.Index > s.note.Index {
		return err
	}
	s.note.Commit = s.machine.last.Load()
	if err := s.storage.saveSnapshotNote(s.note); err != nil || s.file == nil {
		return err
	}
	return s.storage.votes.SetUint64(installingKey, 0)
}
