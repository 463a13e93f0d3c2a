package cluster

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/hashicorp/raft"

	"github.com/katacron/katacron/internal/daemon/home"
	"github.com/katacron/katacron/proto"
)

// This file makes a home a member's: of a new cluster, or of the one in a code.

// nameFor returns the name that a daemon asks for, and whether that is only its host's.
func nameFor(given string) (name string, isHosts bool) {
	if given != "" {
		return given, false
	}
	host, _ := os.Hostname()
	host, _, _ = strings.Cut(host, ".")
	// The length leaves room for a number.
	if len(host) > 48 || proto.CheckMachineName("", host) != nil {
		host = "member"
	}
	return host, true
}

// NameIn returns the name of the member whose home this is.
func NameIn(h home.Dir) (string, error) {
	id, err := loadIdentity(h)
	return id.Name, err
}

// Found makes a lone daemon's home that of a cluster of one. Its spokes know it at brokerPort, if that is not zero.
func Found(h home.Dir, name string, brokerPort int) error {
	id := identity{ID: proto.NewUID(time.Now()), BrokerPort: brokerPort}
	id.Name, _ = nameFor(name)
	rand.Read(id.Authority[:])
	storage, err := createStorage(h)
	if err != nil {
		return err
	}
	// The log begins after a snapshot, so that every other member is first sent what the database holds by now.
	// The leader fills in its address.
	self := raft.Server{Suffrage: raft.Voter, ID: raftID(id.ID), Address: peer{ID: id.ID}.raftAddress()}
	members := raft.EncodeConfiguration(raft.Configuration{Servers: []raft.Server{self}})
	if err := errors.Join(
		storage.votes.SetUint64([]byte("CurrentTerm"), 1),
		storage.saveSnapshotNote(snapshotNote{Index: 1, Term: 1, Configuration: members, ConfigurationIndex: 1}),
		storage.close(),
	); err != nil {
		return err
	}
	return id.save(h)
}

// Join has the cluster in a code take an empty daemon in, and makes its home a member's. Its hub must be stopped.
func Join(ctx context.Context, opts *Options, codeText string) error {
	reply, err := askToJoin(ctx, opts, codeText)
	if err != nil {
		return err
	}
	h := opts.Database.Home
	storage, err := createStorage(h)
	if err != nil {
		return err
	}
	if err := errors.Join(storage.close(), h.AdoptKey(reply.FederationSecret)); err != nil {
		return err
	}
	id := identity{ID: reply.ID, Name: reply.Name, Authority: reply.Authority, FirstPeers: reply.Peers}
	return id.save(h)
}

func askToJoin(ctx context.Context, opts *Options, codeText string) (*joinReply, error) {
	c, err := parseCode(codeText)
	if err != nil {
		return nil, err
	}
	req := &joinRequest{Secret: c.Secret, memberRow: rowOf(opts, brokerAddress(opts, opts.BrokerListen))}
	req.Name, req.AnyName = nameFor(opts.Name)
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	calls := newCallTransport(&network{ctx: ctx, name: req.Name, authority: c.Authority}, forJoin)
	defer calls.CloseIdleConnections()
	for deadline := time.Now().Add(leaderWait); ; {
		var failures []string
		for _, member := range c.Peers {
			reply, err := call[joinReply](ctx, calls, member, joinPath, req)
			if err == nil {
				return &reply, nil
			}
			if isAnswer(err) && proto.AsError(err).Code != proto.CodeUnavailable {
				return nil, err
			}
			failures = append(failures, fmt.Sprintf("%s: %v", member.Address, err))
		}
		if time.Now().After(deadline) || !pause(ctx, redialEvery, nil) {
			return nil, proto.Errorf(proto.CodeUnavailable,
				"cannot reach the cluster's leader: %s", strings.Join(failures, "; ")).
				WithHint("check that this machine can dial the members' cluster port, and join with the same code")
		}
	}
}
