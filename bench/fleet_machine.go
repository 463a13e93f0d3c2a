package main

import (
	"context"
	"crypto/sha256"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/katacron/katacron/cron"
	"github.com/katacron/katacron/eventlog"
	"github.com/katacron/katacron/federation"
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/dispatch"
	"github.com/katacron/katacron/proto"
)

// machine is a real spoke inside this process. The benchmark takes the part of its runner.
type machine struct {
	name    string
	project proto.UID
	log     *eventlog.Log
	store   *fold.Store
	node    *federation.Node
}

// join starts the machine, joins with a code, and reports a runner.
func (m *machine) join(ctx context.Context, dir, code string) (err error) {
	if m.log, err = eventlog.Open(filepath.Join(dir, m.name), eventlog.Options{Scratch: true}); err != nil {
		return err
	}
	if m.store, err = fold.Open(ctx, m.log, fold.Options{Now: time.Now}); err != nil {
		return err
	}
	runners := dispatch.NewRunners(m.store)
	m.node, err = federation.Start(federation.Options{
		Store: m.store, Secret: sha256.Sum256([]byte(m.name)), Listen: "127.0.0.1:0", Runners: runners,
	})
	if err != nil {
		return err
	}
	allow := func(*fold.View) error { return nil }
	status, err := m.node.Join(ctx, proto.JoinRequest{Code: code, Name: m.name}, allow)
	if err != nil {
		return err
	}
	m.project = status.ProjectUID
	return m.store.Update(ctx, func(tx *fold.Tx) error {
		runner := proto.RunnerInfo{
			Label: m.name, StartUID: tx.NewUID(), State: proto.RunnerUp, OS: runtime.GOOS, Arch: runtime.GOARCH,
			Tags: proto.Tags{"region": "eu"}, Jobs: []string{"*"}, SharesOutput: true,
		}
		checkIn := &dispatch.CheckIn{Project: m.project, Actor: m.name, Runner: runner, BesideDaemon: true}
		_, err := runners.Record(tx, checkIn)
		return err
	})
}

func (m *machine) close() {
	if m.node != nil {
		m.node.Close()
	}
	if m.log != nil {
		_ = m.log.Close() // the file is about to be removed
	}
}

func (m *machine) identity(job *proto.Job, due proto.Due) proto.RunIdentity {
	return proto.RunIdentity{
		Actor: m.name, ExecutorLabel: m.name,
		JobUID: job.UID, DefinitionEventUID: job.DefinitionEventUID, OccurrenceKey: due.String(),
	}
}

// reportRun records a run of this minute's occurrence as running and, a second later, as ended.
func (m *machine) reportRun(ctx context.Context, job *proto.Job) error {
	started := time.Now()
	target := cron.Target{Project: m.project, UID: proto.NewUID(started), Actor: m.name}
	report := proto.Observation{
		RunIdentity: m.identity(job, proto.Due{At: started.Truncate(time.Minute)}),
		Evidence:    proto.Evidence{Status: proto.RunRunning, Summary: proto.Summary{Version: 1}, StartedAt: started},
	}
	observe := func(tx *fold.Tx) error {
		run, _, err := cron.Observe(tx, target, report)
		report.ExpectedRevision = run.Revision
		return err
	}
	if err := m.store.Update(ctx, observe); err != nil {
		return err
	}
	time.Sleep(time.Second)
	report.Status, report.EndedAt, report.Summary.Message = proto.RunSucceeded, time.Now(), "exit status 0"
	return m.store.Update(ctx, observe)
}

// claim asks the hub for an occurrence until it has a verdict that a runner would stop at. It also returns how many
// of its requests failed.
func (m *machine) claim(ctx context.Context, job *proto.Job, due proto.Due) (proto.Verdict, int, error) {
	const retryAfter, mostFailures = 250 * time.Millisecond, 10
	allow := func(*fold.View) (string, error) { return m.name, nil }
	command := federation.Command{Project: m.project, Authorize: allow}
	req := proto.ClaimsRequest{Ops: []proto.ClaimOp{{
		Kind: proto.OpClaim, JobUID: job.UID, DefinitionEventUID: job.DefinitionEventUID, Due: due,
		RunUID: proto.NewUID(time.Now()), Run: m.identity(job, due), LockSeconds: 300, GoesOn: true,
	}}}
	for failures := 0; ; {
		answer, err := m.node.ForwardClaims(ctx, command, req)
		switch {
		case err != nil && failures == mostFailures:
			return "", failures, err
		case err != nil:
			failures++
		case answer.Results[0].Verdict != proto.VerdictDeferred:
			return answer.Results[0].Verdict, failures, nil
		}
		time.Sleep(max(time.Until(due.At.Add(proto.TurnTime)), retryAfter))
	}
}

// bytesReceivedFrom returns what this process's open TCP connections to a port have received, as the kernel counts.
func bytesReceivedFrom(address string) (total uint64) {
	_, portText, err := net.SplitHostPort(address)
	check(err)
	port := must(strconv.Atoi(portText))
	for _, entry := range must(os.ReadDir("/proc/self/fd")) {
		fd := must(strconv.Atoi(entry.Name()))
		peer, _ := unix.Getpeername(fd) // none, for a file
		if peer, ok := peer.(*unix.SockaddrInet4); ok && peer.Port == port {
			total += must(unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO)).Bytes_received
		}
	}
	return total
}

// onEach runs fn for all machines at once, and returns one of the errors.
func onEach(machines []*machine, fn func(i int, m *machine) error) error {
	var group errgroup.Group
	for i, m := range machines {
		group.Go(func() error {
			if err := fn(i, m); err != nil {
				return fmt.Errorf("%s: %w", m.name, err)
			}
			return nil
		})
	}
	return group.Wait()
}
