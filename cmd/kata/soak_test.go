package main

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http/httptest"
	"os"
	"testing"
	"time"

	"github.com/katacron/katacron/proto"
)

var (
	soakKills = flag.Int("soak.kills", 0, "run the soak, with at least this many kills")
	soakSeed  = flag.Uint64("soak.seed", 0, "the seed of the soak's faults and writes; 0 draws one")
	soakMount = flag.Bool("soak.mount", true, "give each of the soak's processes a tmpfs, where the system allows it")
)

const (
	// A soak of more kills than this is a long one. Its clients and jobs are longPace times slower, so that its logs
	// stay small enough to restore and check, and it waits as many times longer for work to catch up.
	shortKills, longPace = 50, 3
	// After this many faults the fleet must recover, so that no backlog grows for the whole soak.
	faultsPerRecovery = 100
)

// soak is a fleet of real processes under load and faults. docs/faults.md says what it proves.
type soak struct {
	*testing.T
	dir   string
	began time.Time
	// random and tally are for the test's own goroutine.
	random *rand.Rand
	tally  map[string]int
	ledger ackLedger
	watch  alertWatch
	// pace is 1, or longPace.
	pace      int64
	resources resourceWatch
	archive   archive
	// pruned is what the hub has pruned, once checkRetention has run.
	pruned      []prunable
	restores    []time.Time
	faultsEnded time.Time
	startLog    startLog
	// lateAfter is the seconds that the jobs' monitors wait, and slots each runner's max_concurrent.
	lateAfter, slots int64
	// lock is each runner's lock_seconds.
	lock time.Duration

	// hub is the first of hubs, and the only one unless they are a cluster.
	hub                   *member
	hubs, spokes, runners []*member
	// machine is one of runners too. broker is the NATS server, once the fleet has moved to that.
	machine, broker *member
	function        *httptest.Server

	projectUID proto.UID
	// parent has the native jobs' children. Clients write to contested and edited. Runners take runnerJobs.
	parent     proto.UID
	contested  []proto.UID
	native     []proto.Job
	edited     proto.Job
	runnerJobs map[string]proto.Job
}

func (s *soak) check(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s *soak) paced(d time.Duration) time.Duration { return time.Duration(s.pace) * d }

// isSoon reports whether done comes true in time.
func (s *soak) isSoon(done func() bool) bool {
	for deadline := time.Now().Add(s.paced(patience)); !done(); time.Sleep(s.paced(20 * time.Millisecond)) {
		if time.Now().After(deadline) {
			return false
		}
	}
	return true
}

func (s *soak) await(what string, done func() bool) {
	s.Helper()
	if !s.isSoon(done) {
		s.Fatalf("waited in vain for %s", what)
	}
}

// awaitAnswer repeats a call until it succeeds.
func (s *soak) awaitAnswer(what string, call func(context.Context) error) {
	s.Helper()
	if err := s.repeatUntilAnswered(call); err != nil {
		s.Fatalf("waited in vain for %s: %v", what, err)
	}
}

// repeatUntilAnswered returns a call's last error if it does not succeed in time.
func (s *soak) repeatUntilAnswered(call func(context.Context) error) (err error) {
	s.isSoon(func() bool {
		ctx, cancel := context.WithTimeout(s.Context(), s.paced(patience)/2)
		defer cancel()
		if err = call(ctx); err != nil {
			time.Sleep(50 * time.Millisecond)
		}
		return err == nil
	})
	return err
}

// awaitSync waits up to three times as long for a spoke that is getting further. One that was restored from an old
// backup pulls the whole history again, which grows with the soak.
func (s *soak) awaitSync(spoke *member) {
	s.Helper()
	pullCursor := func() int64 {
		status, _ := spoke.project().FederationStatus(s.Context()) // a spoke that does not answer gets no further
		return status.PullCursor
	}
	for try := 1; ; try++ {
		before := pullCursor()
		err := s.repeatUntilAnswered(func(ctx context.Context) error { return errorOf(spoke.project().Sync(ctx)) })
		if err == nil {
			return
		}
		// The cursor goes back when a pull begins again from the start.
		if try == 3 || pullCursor() == before {
			s.Fatalf("waited in vain for %s to sync: %v", spoke.name, err)
		}
	}
}

// newSoak returns nil if the test has run in a process of its own instead.
func newSoak(t *testing.T) *soak {
	if *soakKills <= 0 {
		t.Skip("it runs with -soak.kills, as in `make soak`")
	}
	if *soakMount && ranIsolated(t, os.Stdout) {
		return nil
	}
	seed := *soakSeed
	if seed == 0 {
		seed = uint64(rand.Uint32()) + 1
	}
	fmt.Printf("soak: -soak.kills=%d -soak.seed=%d\n", *soakKills, seed)
	s := &soak{
		T:      t,
		dir:    must(os.MkdirTemp("", "kata-soak-")),
		began:  time.Now(),
		random: rand.New(rand.NewPCG(seed, 0)),
		tally:  map[string]int{},
		pace:   1,
	}
	if *soakKills > shortKills {
		s.pace = longPace
	}
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("the faults, the jobs' starts and every process's log and files are in %s", s.dir)
		} else {
			s.check(os.RemoveAll(s.dir))
		}
	})
	s.watchResources()
	s.listenForAlerts()
	return s
}

// inflictAll does the faults in their order, and stops at a failure.
func (s *soak) inflictAll(faults []func()) {
	for i, fault := range faults {
		time.Sleep(s.upTo(400 * time.Millisecond))
		if s.Failed() {
			s.FailNow()
		}
		fault()
		if (i+1)%faultsPerRecovery == 0 {
			s.requireRecovery()
			s.printTotals()
		}
	}
}

func TestLoneSoak(t *testing.T) {
	s := newSoak(t)
	if s == nil {
		return
	}
	s.lateAfter, s.slots, s.lock = 3, 10, soakLock
	s.assemble()
	stopWatching := s.startWatching()
	defer stopWatching()
	load := s.startLoad(writersPerDaemon)
	defer load.stop()
	stopPruning := s.startPruning()
	defer stopPruning()
	s.inflictAll(s.plan(*soakKills))
	stopPruning()
	load.stop()
	s.requireRecovery()
	s.provokeAlerts()
	stopWatching()
	s.checkAlerts()
	s.stopWork()
	s.checkReplicas()
	s.checkRetention()
	s.checkLedger()
	s.checkChildren()
	s.checkStarts()
	s.checkOccurrences()
	s.checkChain()
	s.checkSteps()
	// A job that goes back with the clock repeats occurrences, so this comes after those are counted.
	s.stepClocks(*soakKills / 200)
	s.checkSpans()
	s.summarize()
}
