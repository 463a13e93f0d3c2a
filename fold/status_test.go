package fold_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/proto"
)

var statusMachines = []proto.Machine{
	{Actor: "east", Label: "web-1"},
	{Actor: "east", Label: "web-2"},
	{Actor: "west", Label: "web-1"},
}

// fate is what became of one occurrence.
type fate struct {
	uid     proto.UID
	machine proto.Machine
	kind    proto.HistoryKind
	at      time.Time
	// key is set if the occurrence is that of a trigger.
	key string
	// unfinished is set for a run that may yet get an outcome, which no prune removes.
	unfinished bool
}

// statusFacts is a fold.Status in a form that can be compared.
type statusFacts struct {
	Latest   map[proto.HistoryKind]proto.UID
	Failures int64
}

// jobFacts is all that the fold says of a job's history.
type jobFacts struct {
	ByMachine map[string]statusFacts
	Combined  statusFacts
	Through   time.Time
	Handled   []string
}

var fateKinds = []proto.HistoryKind{
	proto.HistorySucceeded, proto.HistoryFailed, proto.HistoryInterrupted,
	proto.HistoryRunning, proto.HistoryExcused, proto.HistoryBlocked, proto.HistoryMissed,
}

var skipReasons = map[proto.HistoryKind]proto.FireSkipReason{
	proto.HistoryExcused: proto.Suspended,
	proto.HistoryBlocked: proto.Unmapped,
	proto.HistoryMissed:  proto.MissedDeadline,
}

// expectedStatus is the model. It walks the fates in the order of their occurrences.
func expectedStatus(fates []fate) statusFacts {
	facts := statusFacts{Latest: map[proto.HistoryKind]proto.UID{}}
	for _, f := range fates {
		facts.Latest[f.kind] = f.uid
		switch f.kind {
		case proto.HistoryFailed:
			facts.Failures++
		case proto.HistorySucceeded:
			facts.Failures = 0
		}
	}
	return facts
}

func expectedFacts(fates []fate) jobFacts {
	facts := jobFacts{ByMachine: map[string]statusFacts{}, Combined: expectedStatus(fates)}
	byMachine := map[proto.Machine][]fate{}
	for _, f := range fates {
		byMachine[f.machine] = append(byMachine[f.machine], f)
		if f.key == "" {
			facts.Through = f.at
		} else {
			facts.Handled = append(facts.Handled, f.key)
		}
	}
	for machine, own := range byMachine {
		facts.ByMachine[fmt.Sprint(machine)] = expectedStatus(own)
	}
	return facts
}

func factsOf(status fold.Status) statusFacts {
	facts := statusFacts{Latest: map[proto.HistoryKind]proto.UID{}, Failures: status.Failures}
	for _, kind := range fateKinds {
		if entry := status.Last(kind); !entry.IsZero() {
			facts.Latest[kind] = entry.UID
		}
	}
	return facts
}

func (r *replica) jobFacts(fates []fate) jobFacts {
	return query(r, func(v *fold.View) jobFacts {
		statuses := v.Statuses(project, job)
		facts := jobFacts{
			ByMachine: map[string]statusFacts{},
			Combined:  factsOf(v.CombineStatuses(project, job, statuses)),
			Through:   v.ScheduledThrough(project, job),
		}
		for _, status := range statuses {
			facts.ByMachine[fmt.Sprint(status.Machine)] = factsOf(status)
		}
		for _, f := range fates {
			if f.key != "" && v.Handled(project, job, f.key) {
				facts.Handled = append(facts.Handled, f.key)
			}
		}
		return facts
	})
}

func (r *replica) wantFacts(when string, fates []fate, want jobFacts) {
	r.Helper()
	if diff := cmp.Diff(want, r.jobFacts(fates)); diff != "" {
		r.Fatalf("%s, the status differs (-want +got):\n%s", when, diff)
	}
}

func (r *replica) emitAs(actor string, event proto.EventType, payload proto.Payload) (uid proto.UID) {
	r.Helper()
	r.write(func(tx *fold.Tx) error {
		if err := tx.Emit(fold.Draft{Project: project, Type: event, Actor: actor, Payload: payload}); err != nil {
			return err
		}
		uid = tx.Receipts()[0].UID
		return nil
	})
	return uid
}

func (r *replica) recordSkip(f *fate, random *rand.Rand, version proto.UID) {
	span := &proto.SkippedSpan{
		JobUID: job, DefinitionEventUID: version,
		First: f.at, Last: f.at, Count: 1, Key: f.key,
		Reason: skipReasons[f.kind], Machine: f.machine.Label,
	}
	actor := f.machine.Actor
	if random.IntN(3) == 0 {
		f.machine, span.Machine, actor = proto.Machine{}, "", proto.SystemActor
	}
	f.uid = r.emitAs(actor, proto.OccurrenceSkipped, span)
}

// recordRun may report other statuses before the one that counts, as a runner and a hub that gave it up do.
func (r *replica) recordRun(f *fate, random *rand.Rand, version proto.UID) {
	f.uid = proto.DeriveUID(job, epoch, f.at.String())
	run := proto.RunDocument{UID: f.uid, CreatedAt: r.now}
	run.RunIdentity = proto.RunIdentity{
		Actor: f.machine.Actor, ExecutorLabel: f.machine.Label,
		JobUID: job, DefinitionEventUID: version, OccurrenceKey: f.key,
	}
	if f.key == "" {
		run.OccurrenceKey = f.at.Format(time.RFC3339)
	}
	run.StartedAt, run.Summary.Version = f.at, 1
	final := map[proto.HistoryKind]proto.RunStatus{
		proto.HistorySucceeded:   proto.RunSucceeded,
		proto.HistoryFailed:      proto.RunFailed,
		proto.HistoryInterrupted: pick(random, proto.RunCancelled, proto.RunUnknown),
		proto.HistoryRunning:     proto.RunRunning,
	}[f.kind]
	f.unfinished = !final.Finished()
	earlier := pick(random,
		nil,
		[]proto.RunStatus{proto.RunRunning},
		[]proto.RunStatus{proto.RunRunning, proto.RunUnknown},
		[]proto.RunStatus{pick(random, proto.RunSucceeded, proto.RunFailed)})
	for _, status := range append(earlier, final) {
		run.Status = status
		r.emitAs(f.machine.Actor, proto.RunObserved, &run)
	}
}

// recordFates writes what became of some past occurrences, in no order, and returns them oldest first.
func (r *replica) recordFates(random *rand.Rand) []fate {
	version := r.emit(proto.UID{}, proto.JobCreated, jobDocument(job, "review")).UID
	fates := make([]fate, 5+random.IntN(25))
	for _, i := range random.Perm(len(fates)) {
		f := &fates[i]
		f.machine = pick(random, statusMachines...)
		f.kind = pick(random, append(fateKinds, proto.HistoryFailed, proto.HistoryFailed, proto.HistoryFailed)...)
		f.at = epoch.Add(time.Duration(i-len(fates)) * time.Hour)
		if random.IntN(5) == 0 {
			f.key = fmt.Sprint(proto.ManualKeyPrefix, i)
		}
		if skipReasons[f.kind] != "" {
			r.recordSkip(f, random, version)
		} else {
			r.recordRun(f, random, version)
		}
	}
	return fates
}

// ingestShuffled sends the job first, and then each of its runs, skips and prunes twice, in any order.
func (r *replica) ingestShuffled(random *rand.Rand, events []proto.Event) {
	created := 1 + slices.IndexFunc(events, func(e proto.Event) bool { return e.Type == proto.JobCreated })
	r.ingest(events[:created]...)
	arrivals := slices.Concat(events[created:], events[created:])
	random.Shuffle(len(arrivals), func(i, j int) { arrivals[i], arrivals[j] = arrivals[j], arrivals[i] })
	for batch := range slices.Chunk(arrivals, 1+random.IntN(20)) {
		r.now = r.now.Add(time.Minute)
		r.ingest(batch...)
	}
}

func TestRunsAndSkipsFoldToOneStatusInAnyOrder(t *testing.T) {
	forSeeds(t, 40, func(t *testing.T, seed uint64, random *rand.Rand) {
		fleet := newFleet(t, seed, 0, 0, 24*time.Hour)
		author := fleet[0]
		fates := author.recordFates(random)
		want := expectedFacts(fates)
		author.wantFacts("where they were written", fates, want)

		for _, r := range fleet[1:] {
			r.ingestShuffled(random, author.events())
			r.wantFacts("after a shuffle", fates, want)
			r.wantRefoldable(project)
			r.wantFacts("after a rebuild", fates, want)
		}
	})
}

// pruneSome prunes a random part of what may be pruned, and returns how much that was.
func (r *replica) pruneSome(random *rand.Rand, oneIn int) (pruned int) {
	r.write(func(tx *fold.Tx) error {
		chosen := slices.DeleteFunc(slices.Collect(tx.PruneCandidates(project)), func(c fold.PruneCandidate) bool {
			return !c.IsRun && !c.IsSkip || random.IntN(oneIn) != 0
		})
		pruned = len(chosen)
		return tx.Prune(project, chosen)
	})
	return pruned
}

func TestPruningChangesNoMachinesStatus(t *testing.T) {
	forSeeds(t, 40, func(t *testing.T, seed uint64, random *rand.Rand) {
		fleet := newFleet(t, seed, 0, 0)
		owner, other := fleet[0], fleet[1]
		fates := owner.recordFates(random)
		want := expectedFacts(fates)
		// A summary keeps how many of a machine's failures are gone, and not where each lay among the runs
		// of other machines. So the count over all machines may rise, but no failure is ever forgotten.
		check := func(r *replica, when string) {
			t.Helper()
			failures := r.jobFacts(fates).Combined.Failures
			if least := want.Combined.Failures; failures < least || failures > 0 && least == 0 {
				t.Fatalf("%s, %d failures in a row became %d", when, least, failures)
			}
			allowed := want
			allowed.Combined.Failures = failures
			r.wantFacts(when, fates, allowed)
		}

		sent, pruned := owner.events(), 0
		for _, oneIn := range []int{3, 2, 1} {
			pruned += owner.pruneSome(random, oneIn)
			check(owner, "after a prune")
		}
		finished := slices.DeleteFunc(slices.Clone(fates), func(f fate) bool { return f.unfinished })
		if pruned != len(finished) {
			t.Fatalf("%d runs and skips were pruned, want %d", pruned, len(finished))
		}
		owner.wantRefoldable(project)
		check(owner, "after a rebuild")

		other.ingestShuffled(random, slices.Concat(sent, owner.events()))
		check(other, "where the prunes and what they removed came in any order")
	})
}
