package cluster

import (
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
)

const (
	rpcTimeout        = 5 * time.Second
	pooledConnections = 2
	redialEvery       = 200 * time.Millisecond
	// Raft reads a snapshot with no deadline, and does nothing else meanwhile.
	raftIdleTimeout = 30 * time.Second
)

// raftStream gives Raft its connections.
type raftStream struct {
	*queue
	network *network
}

func (s raftStream) Dial(address raft.ServerAddress, _ time.Duration) (net.Conn, error) {
	return s.network.dial(s.network.ctx, peerAt(address), forRaft)
}

// impatientConn fails a read for which nothing arrives.
type impatientConn struct{ net.Conn }

func (c impatientConn) Read(p []byte) (int, error) {
	_ = c.SetReadDeadline(time.Now().Add(raftIdleTimeout)) // if it is closed, the read says so
	return c.Conn.Read(p)
}

// transport is Raft's own, and changes no message. It only decides when one is sent again, or not at all.
type transport struct {
	*raft.NetworkTransport
	ctx context.Context
	// isWanted reports whether the member still leads in a term, with that follower at that address.
	isWanted func(term uint64, follower raft.ServerAddress) bool
	// cannotLead says why the member should ask for no vote, if it should not.
	cannotLead func() error
	// checkDisk fails while the member should be silent.
	checkDisk func() error
	// canTake reports whether a follower could store a database of some size.
	canTake func(follower raft.ServerAddress, size int64) bool

	mu   sync.Mutex
	acks map[raft.ServerID]ack
}

// ack is a follower's answer to a heartbeat.
type ack struct {
	term uint64
	// sentAt is when the heartbeat left. An answer that arrives now proves nothing about now: it may have waited in
	// the socket while this process was frozen, and the others elected a new leader.
	sentAt time.Time
}

func newTransport(stream raftStream, logger hclog.Logger) *transport {
	return &transport{
		ctx:  stream.network.ctx,
		acks: map[raft.ServerID]ack{},
		NetworkTransport: raft.NewNetworkTransportWithConfig(&raft.NetworkTransportConfig{
			Stream: stream, Logger: logger, MaxPool: pooledConnections, Timeout: rpcTimeout,
			// One commit is in flight at a time, so a pipeline gains nothing. Raft's also blocks for good if a
			// follower refuses a message while two more are on their way.
			MaxRPCsInFlight: 1,
		}),
	}
}

// hasFollowed reports whether a follower has answered a heartbeat of a term that was sent after a time.
func (t *transport) hasFollowed(id raft.ServerID, term uint64, since time.Time) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.acks[id].term == term && t.acks[id].sentAt.After(since)
}

// AppendEntries keeps trying to deliver entries. After each failure that it saw, Raft would double its pause, up to
// ten seconds, and a member that has restarted would wait that long to catch up.
func (t *transport) AppendEntries(
	id raft.ServerID, to raft.ServerAddress, req *raft.AppendEntriesRequest, res *raft.AppendEntriesResponse,
) error {
	isHeartbeat := req.PrevLogEntry == 0 && req.LeaderCommitIndex == 0 && len(req.Entries) == 0
	if err := t.checkDisk(); err != nil {
		return err
	}
	sentAt := time.Now()
	err := t.NetworkTransport.AppendEntries(id, to, req, res)
	if isHeartbeat && err == nil && res.Success {
		t.mu.Lock()
		t.acks[id] = ack{req.Term, sentAt}
		t.mu.Unlock()
	}
	for !isHeartbeat && err != nil && pause(t.ctx, redialEvery, nil) && t.isWanted(req.Term, to) {
		err = t.NetworkTransport.AppendEntries(id, to, req, res)
	}
	return err
}

var errNoRoom = errors.New("the follower could not store it")

// InstallSnapshot spares the leader from sending its whole database again and again to a follower whose disk is full.
func (t *transport) InstallSnapshot(
	id raft.ServerID, to raft.ServerAddress, req *raft.InstallSnapshotRequest, res *raft.InstallSnapshotResponse,
	data io.Reader,
) error {
	if !t.canTake(to, req.Size) {
		return errNoRoom
	}
	return t.NetworkTransport.InstallSnapshot(id, to, req, res, data)
}

// pastDeadConnections repeats a call that may have met a pooled connection which the other end had closed.
// An election would otherwise lose a whole round to it.
func pastDeadConnections(call func() error) (err error) {
	for range pooledConnections + 1 {
		err = call()
		if _, undialled := errors.AsType[dialError](err); err == nil || undialled {
			break
		}
	}
	return err
}

func (t *transport) RequestPreVote(
	id raft.ServerID, to raft.ServerAddress, req *raft.RequestPreVoteRequest, res *raft.RequestPreVoteResponse,
) error {
	if err := t.cannotLead(); err != nil {
		return err
	}
	return pastDeadConnections(func() error { return t.NetworkTransport.RequestPreVote(id, to, req, res) })
}

func (t *transport) RequestVote(
	id raft.ServerID, to raft.ServerAddress, req *raft.RequestVoteRequest, res *raft.RequestVoteResponse,
) error {
	return pastDeadConnections(func() error { return t.NetworkTransport.RequestVote(id, to, req, res) })
}

func (t *transport) TimeoutNow(
	id raft.ServerID, to raft.ServerAddress, req *raft.TimeoutNowRequest, res *raft.TimeoutNowResponse,
) error {
	return pastDeadConnections(func() error { return t.NetworkTransport.TimeoutNow(id, to, req, res) })
}
