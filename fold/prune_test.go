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

func TestPrunesAndObservationsConvergeInAnyOrder(t *testing.T) {
	const versions = 6
	for seed := range uint64(25) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			random, fleet := rand.New(rand.NewPCG(seed, 2)), newFleet(t, seed, 0, time.Minute, 0, 0)
			owner, runner, run := fleet[0], fleet[1], proto.NewUID(epoch)
			version := owner.emit(proto.UID{}, proto.JobCreated, jobDocument(job, "review"))
			for _, r := range fleet[1:] {
				r.pull(owner)
			}
			var events []proto.Event
			for i := range versions {
				document := runDocument(run, version, fmt.Sprint(i), epoch)
				events = append(events, runner.emit(proto.UID{}, proto.RunObserved, document))
			}
			through := -1
			for range 2 {
				i := random.IntN(versions)
				through = max(through, i)
				clock := proto.ClockPair{events[i].HLCPhysicalMS, events[i].HLCCounter}
				prune := &proto.Prune{Actor: "auditor", Runs: map[proto.UID]proto.ClockPair{run: clock}}
				events = append(events, owner.emit(proto.UID{}, proto.RunsPruned, prune))
			}
			left := versions - 1 - through

			for _, r := range fleet[2:] {
				arrivals, revision := slices.Concat(events, events), int64(0)
				random.Shuffle(len(arrivals), func(i, j int) { arrivals[i], arrivals[j] = arrivals[j], arrivals[i] })
				var now proto.Run
				for _, event := range arrivals {
					r.ingest(event)
					now = query(r, func(v *fold.View) proto.Run { found, _ := v.Run(project, run); return found })
					if !now.UID.IsZero() && now.Revision < revision {
						t.Errorf("the revision fell from %d to %d", revision, now.Revision)
					}
					revision = max(revision, now.Revision)
				}
				held := slices.DeleteFunc(r.events(), func(e proto.Event) bool { return e.Type != proto.RunObserved })
				showsLatest := now.Summary.Message == fmt.Sprint(versions-1)
				if len(held) != left || now.UID.IsZero() != (left == 0) || left > 0 && !showsLatest {
					t.Errorf("pruned through observation %d, it holds %d of them and the run %+v",
						through, len(held), now)
				}
				r.wantRefoldable(project)
			}
			if diff := cmp.Diff(fleet[2].digest(project), fleet[3].digest(project)); diff != "" {
				t.Errorf("two orders gave two states:\n%s", diff)
			}
		})
	}
}
