package federation

import (
	"context"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/katacron/katacron/cron"
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/dispatch"
	"github.com/katacron/katacron/proto"
)

// countedFleet is a hub whose work is counted, with machines that are sent only their own runs, and one full replica.
type countedFleet struct {
	*simulation
	responder *responder
	replica   *simNode
}

// hubWork is what a hub has done for one step.
type hubWork struct {
	eventsRead, bytesSent int64
	// spokesConsidered counts those that the hub looks at in order to wake them.
	spokesConsidered int
}

func newCountedFleet(t *testing.T, size int) *countedFleet {
	s := &simulation{
		t: t, rng: rand.New(rand.NewPCG(1, 0)), now: time.Date(2026, time.June, 1, 0, 0, 0, 0, time.UTC),
		evidence: map[proto.UID]proto.Content{}, happened: map[happening]int{},
	}
	dir := t.TempDir()
	s.hub = s.addNode(dir, "hub")
	s.createProject()
	f := &countedFleet{simulation: s, responder: newResponder(s.hub.core, hclog.NewNullLogger())}
	f.replica = s.addNode(dir, "replica")
	s.enroll(f.replica, proto.InviteRequest{Name: f.replica.name})
	for i := range size {
		n := s.addNode(dir, fmt.Sprintf("web-%03d", i))
		s.enroll(n, proto.InviteRequest{Name: n.name, Runs: proto.RunsOwn})
		s.spokes = append(s.spokes, n)
	}
	f.responder.loadSpokes()
	for _, n := range s.nodes[1:] {
		f.sync(n)
	}
	t.Cleanup(s.hub.store.Watch(f.responder.noteChange))
	return f
}

// sync makes one exchange, and returns the size of the events and revocations in the reply.
func (f *countedFleet) sync(n *simNode) (bytesSent int64) {
	key := public(n.keys.signing)
	_, _, err := f.spokeCore(n).syncOnce(f.t.Context(), func(ctx context.Context, req *request) (*reply, error) {
		out, err := f.hub.core.sync(ctx, key, req)
		f.must(err)
		f.responder.contacts.record(key, req, f.now, out, nil)
		bytesSent = int64(len(f.toWire(out.Events)) + len(out.Revoked)*revocationBytes)
		return out, nil
	})
	f.must(err)
	return bytesSent
}

func (f *countedFleet) count(step func() (bytesSent int64)) (work hubWork) {
	clear(f.responder.wakeReasons)
	before := f.hub.store.EventsRead()
	work.bytesSent = step()
	work.eventsRead = f.hub.store.EventsRead() - before
	for reason := range f.responder.wakeReasons {
		work.spokesConsidered += len(f.responder.concerned(reason))
	}
	return work
}

func (f *countedFleet) reportRunner(n *simNode) int64 {
	f.must(n.store.Update(f.t.Context(), func(tx *fold.Tx) error {
		runner := proto.RunnerInfo{
			Label: n.name, StartUID: tx.NewUID(), State: proto.RunnerUp, OS: "linux", Arch: "arm",
		}
		checkIn := &dispatch.CheckIn{Project: f.project, Actor: n.name, Runner: runner}
		_, err := dispatch.NewRunners(n.store).Record(tx, checkIn)
		return err
	}))
	return f.sync(n)
}

func (f *countedFleet) reportRun(n *simNode) int64 {
	f.must(n.store.Update(f.t.Context(), func(tx *fold.Tx) error {
		job, _ := fold.Definition[proto.JobDefinition](tx.View, f.project, f.jobs[0])
		target := cron.Target{Project: f.project, UID: tx.NewUID(), Actor: n.name}
		_, _, err := cron.Observe(tx, target, proto.Observation{
			RunIdentity: proto.RunIdentity{JobUID: job.UID, DefinitionEventUID: job.DefinitionEventUID},
			Evidence:    proto.Evidence{Status: proto.RunSucceeded, Summary: proto.Summary{Version: 1}},
		})
		return err
	}))
	return f.sync(n)
}

func (f *countedFleet) revoke(n *simNode) int64 {
	enrollment := f.spokeCore(n).binding.EnrollmentUID
	f.must(f.hub.store.Update(f.t.Context(), func(tx *fold.Tx) error {
		_, err := RevokeAgain(tx, []proto.UID{enrollment})
		return err
	}))
	return 0
}

// steps returns the hub's work for each thing that one machine does, after all the others have done the same.
func (f *countedFleet) steps() map[string]hubWork {
	first, others := f.spokes[0], f.spokes[1:]
	work := map[string]hubWork{}
	for _, n := range others {
		f.reportRunner(n)
	}
	work["a runner's report"] = f.count(func() int64 { return f.reportRunner(first) })
	work["a full replica's pull after the reports"] = f.count(func() int64 { return f.sync(f.replica) })
	for _, n := range others {
		f.reportRun(n)
	}
	work["a status"] = f.count(func() int64 {
		node := &Node{opts: Options{Store: f.hub.store}, hub: f.hub.core, responder: f.responder}
		status, err := node.LiveStatus(f.project)
		f.must(err)
		replica, machine := status.Spokes[0], status.Spokes[1]
		if replica.Lag != int64(len(others)) || machine.Lag != 0 {
			f.t.Errorf("the replica lags by %d runs of %d, and a machine by %d", replica.Lag, len(others), machine.Lag)
		}
		return 0
	})
	work["a run"] = f.count(func() int64 { return f.reportRun(first) })
	work["a revocation"] = f.count(func() int64 { return f.revoke(others[0]) })
	work["a pull after it"] = f.count(func() int64 { return f.sync(first) })

	late := f.addNode(f.t.TempDir(), "late")
	f.enroll(late, proto.InviteRequest{Name: late.name, Runs: proto.RunsOwn})
	work["a baseline"] = f.count(func() int64 { return f.sync(late) })
	return work
}

// recoveryAllocations stands for the work of a request to a recovering hub that has heard from all spokes but one.
func (f *countedFleet) recoveryAllocations() float64 {
	f.must(f.hub.store.Update(f.t.Context(), func(tx *fold.Tx) error {
		return RecoverWholeDaemon(tx, proto.RestoreCopy, f.now)
	}))
	f.must(f.hub.core.startRecovery(f.t.Context()))
	peers := &f.hub.core.peers
	for _, n := range f.spokes {
		peers.hear(f.spokeCore(n).binding.EnrollmentUID, true)
	}
	return testing.AllocsPerRun(10, func() {
		f.read(f.hub, func(v *fold.View) {
			if !peers.isAwaited(v, f.project) {
				f.t.Error("the hub does not wait for the replica")
			}
		})
	})
}

func TestTheHubsWorkForOneMachineDoesNotGrowWithTheFleet(t *testing.T) {
	small, large := newCountedFleet(t, wokenForRevocation+2), newCountedFleet(t, 3*wokenForRevocation)
	few, many := small.steps(), large.steps()
	for step, work := range many {
		if work != few[step] {
			t.Errorf("%s takes %+v in a small fleet, and %+v in a large one", step, few[step], work)
		}
	}
	if many["a baseline"].eventsRead == 0 || many["a run"].spokesConsidered == 0 {
		t.Errorf("the work was not counted: %+v", many)
	}
	if few, many := small.recoveryAllocations(), large.recoveryAllocations(); many > 1.2*few {
		t.Errorf("a request during a recovery allocates %v times in a small fleet, and %v in a large one", few, many)
	}
}

func TestAMachineSupportsTargetsUntilItSaysOtherwise(t *testing.T) {
	f := newCountedFleet(t, 0)
	node := &Node{opts: Options{Store: f.hub.store}}
	node.serving.Store(f.responder)
	wantRefused := func(when string, want bool) {
		t.Helper()
		f.read(f.hub, func(v *fold.View) {
			if err := node.CheckSpokesSupport(v, f.project, proto.FeatureFleet); (err != nil) != want {
				t.Errorf("%s, the check gives %v", when, err)
			}
		})
	}
	n := f.addNode(t.TempDir(), "web")
	f.enroll(n, proto.InviteRequest{Name: n.name, Runs: proto.RunsOwn})
	wantRefused("with a spoke that has never synced", true)

	machine := proto.Machine{Actor: n.name, Label: n.name}
	f.write(f.hub, func(tx *fold.Tx) error {
		settings := &proto.MachineSettings{UID: machine.UID(), Machine: machine, Enrolled: true}
		return tx.Emit(fold.Draft{Project: f.project, Type: proto.MachineConfigured, Actor: "hub", Payload: settings})
	})
	wantRefused("once it is known to have joined with a machine code", false)

	heldBack := &request{Enrollment: f.spokeCore(n).binding.EnrollmentUID}
	heldBack.Features = proto.Features{proto.FeatureCron}
	f.responder.contacts.record(public(n.keys.signing), heldBack, f.now, new(reply), nil)
	wantRefused("once it has listed its features", true)
}
