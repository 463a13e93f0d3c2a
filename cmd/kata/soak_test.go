package main

import (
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
	// lateAfter is the seconds that the jobs' monitors wait, and slots each runner's max_concurrent.
	lateAfter, slots int64

	// hub is the first of hubs, and the only one unless they are a cluster.
	hub                   *member
	hubs, spokes, runners []*member
	function              *httptest.Server

	projectUID proto.UID
	// parent has the native jobs' children. Clients write to discussed and edited. Runners take runnerJobs.
	parent, discussed proto.UID
	native            []proto.Job
	edited            proto.Job
	runnerJobs        map[string]proto.Job
}

func (s *soak) check(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s *soak) await(what string, done func() bool) {
	s.Helper()
	if !eventually(done) {
		s.Fatalf("waited in vain for %s", what)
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
	}
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("the faults, the jobs' starts and every process's log and files are in %s", s.dir)
		} else {
			s.check(os.RemoveAll(s.dir))
		}
	})
	s.listenForAlerts()
	return s
}

func TestLoneSoak(t *testing.T) {
	s := newSoak(t)
	if s == nil {
		return
	}
	s.lateAfter, s.slots = 3, 10
	s.assemble()
	stopWatching := s.startWatching()
	defer stopWatching()
	load := s.startLoad(writersPerDaemon)
	defer load.stop()
	for _, d := range s.daemons() {
		s.backUp(d)
	}
	for _, fault := range s.plan(*soakKills) {
		time.Sleep(s.upTo(600 * time.Millisecond))
		if t.Failed() {
			return
		}
		fault()
	}
	load.stop()
	s.requireRecovery()
	s.provokeAlerts()
	stopWatching()
	s.checkAlerts()
	s.stopWork()
	s.checkReplicas()
	s.checkLedger()
	s.checkChildren()
	s.checkStarts()
	s.checkOccurrences()
	s.checkChain()
	// A job that goes back with the clock repeats occurrences, so this comes after those are counted.
	s.stepClocks(*soakKills / 30)
	s.checkSpans()
	s.summarize()
}
