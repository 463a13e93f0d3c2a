package main

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http/httptest"
	"os"
	"strings"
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
	dir string
	// random and tally are for the test's own goroutine.
	random *rand.Rand
	tally  map[string]int
	ledger ackLedger

	hub             *member
	spokes, runners []*member
	function        *httptest.Server

	projectUID proto.UID
	// parent has the native jobs' children. Clients write to discussed and edited, and runners take the fired jobs.
	parent, discussed proto.UID
	native            []proto.Job
	edited            proto.Job
	fired             map[string]proto.Job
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

func TestSoak(t *testing.T) {
	if *soakKills <= 0 {
		t.Skip("it runs with -soak.kills, as in `make soak`")
	}
	if *soakMount && ranIsolated(t, os.Stdout) {
		return
	}
	seed, began := *soakSeed, time.Now()
	if seed == 0 {
		seed = uint64(rand.Uint32()) + 1
	}
	fmt.Printf("soak: -soak.kills=%d -soak.seed=%d\n", *soakKills, seed)
	s := &soak{T: t, dir: must(os.MkdirTemp("", "kata-soak-")), random: rand.New(rand.NewPCG(seed, 0)), tally: map[string]int{}}
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("the faults, the jobs' starts and every process's log are in %s", s.dir)
		} else {
			s.check(os.RemoveAll(s.dir))
		}
	})
	s.assemble()
	stopLoad := s.startLoad()
	defer stopLoad()
	for _, d := range s.daemons() {
		s.backUp(d)
	}
	for _, fault := range s.plan(*soakKills) {
		if time.Sleep(s.upTo(700 * time.Millisecond)); t.Failed() {
			return
		}
		fault()
	}
	stopLoad()
	s.recover()
	s.checkReplicas()
	s.checkLedger()
	s.checkChildren()
	s.checkFires()
	s.summarize(time.Since(began))
}

func (s *soak) summarize(took time.Duration) {
	line := func(name, format string, args ...any) { fmt.Printf("  %-10s %s\n", name, fmt.Sprintf(format, args...)) }
	fmt.Printf("soak: took %s\n", took.Round(time.Second))
	for _, fault := range []string{"kill", "cut", "stall", "fill", "backup", "restore"} {
		total, parts := 0, []string(nil)
		for _, role := range []string{"hub", "spoke", "runner"} {
			if n := s.tally[fault+" "+role]; n > 0 {
				total, parts = total+n, append(parts, fmt.Sprint(role, " ", n))
			}
		}
		line(fault+"s", "%d (%s)", total, strings.Join(parts, ", "))
	}
	switch {
	case s.hub.disk.mounted:
		line("full disk", "ENOSPC, on a tmpfs")
	case canFillDisks:
		line("full disk", "EFBIG, from RLIMIT_FSIZE")
	default:
		line("full disk", "NOT TESTED on this system")
	}
	line("writes", "%d acknowledged, %d in doubt, %d refused", s.ledger.count(fateAcknowledged), s.ledger.count(fateInDoubt), s.ledger.count(fateRefused))
	line("restored", "%d events rolled back; no peer held %d, which cost %d acknowledged writes", s.tally["rolled back"], len(s.ledger.lost), s.tally["excused"])
	line("events", "%d on each daemon", s.tally["events"])
	line("children", "%d", s.tally["children"])
	line("fires", "%d started; %d runs ended as unknown", s.tally["fires"], s.tally["unknown"])
}
