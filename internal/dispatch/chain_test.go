package dispatch_test

import (
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/katacron/katacron/cron"
	"github.com/katacron/katacron/eventlog"
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/daemon/daemontest"
	"github.com/katacron/katacron/internal/dispatch"
	"github.com/katacron/katacron/proto"
)

// chainSite is a store with the jobs a and b, and a job that comes after some of them.
type chainSite struct {
	*testing.T
	store    *fold.Store
	now      time.Time
	project  proto.UID
	upstream map[byte]proto.Job
	follower proto.Job
	// names holds each run as a story spells it.
	names map[proto.UID]string
}

func (s *chainSite) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s *chainSite) open() *fold.Store {
	log, err := eventlog.Open(filepath.Join(s.TempDir(), "kata.db"), eventlog.Options{Scratch: true})
	s.must(err)
	s.Cleanup(func() { s.must(log.Close()) })
	store, err := fold.Open(s.Context(), log, fold.Options{Now: func() time.Time { return s.now }})
	s.must(err)
	return store
}

func (s *chainSite) update(command func(*fold.Tx) error) {
	s.Helper()
	s.now = s.now.Add(time.Millisecond)
	s.must(s.store.Update(s.Context(), command))
}

func jobAfter(outcome proto.AfterOutcome, upstream ...proto.UID) *proto.JobDefinition {
	d := &proto.JobDefinition{
		Version: 1, Kind: "job", Enabled: true, Overlap: proto.OverlapForbid, Catchup: "skip",
		Trigger: proto.Trigger{Kind: proto.TriggerManual},
		Action:  proto.Action{Kind: proto.ActionExecute, Command: "true"},
		Issue:   &proto.IssuePolicy{Kind: proto.IssueOnFailure},
	}
	if len(upstream) > 0 {
		d.Trigger = proto.Trigger{Kind: proto.TriggerAfter, After: &proto.After{JobUIDs: upstream, Outcome: outcome}}
	}
	return d
}

func (s *chainSite) put(name string, old proto.Job, d *proto.JobDefinition) (job proto.Job) {
	s.Helper()
	s.update(func(tx *fold.Tx) (err error) {
		at := cron.Target{Project: s.project, UID: old.UID, Actor: "ops"}
		if at.UID.IsZero() {
			at.UID = tx.NewUID()
		}
		job, err = cron.Put(tx, at, proto.DefinitionRequest[proto.JobDefinition]{
			Name: name, Definition: d, ExpectedEventUID: old.DefinitionEventUID,
		})
		return err
	})
	return job
}

func newChainSite(t *testing.T, after string, outcome proto.AfterOutcome) *chainSite {
	s := &chainSite{T: t, now: time.Date(2026, time.June, 1, 0, 0, 0, 0, time.UTC), names: map[proto.UID]string{}}
	s.store = s.open()
	s.update(func(tx *fold.Tx) error {
		s.project = tx.NewUID()
		name := &proto.ProjectName{Name: "fleet"}
		return tx.Emit(fold.Draft{Project: s.project, Type: proto.ProjectCreated, Actor: "ops", Payload: name})
	})
	s.upstream = map[byte]proto.Job{
		'a': s.put("a", proto.Job{}, jobAfter("")),
		'b': s.put("b", proto.Job{}, jobAfter("")),
	}
	var uids []proto.UID
	for _, name := range []byte(after) {
		uids = append(uids, s.upstream[name].UID)
	}
	s.follower = s.put("follower", proto.Job{}, jobAfter(outcome, uids...))
	return s
}

// runsOf turns a story into runs that have ended a minute apart. In a story, a1 is a success of job a, a1! a failure,
// a1? a run that was cancelled, and a1+ a success that somebody triggered.
func (s *chainSite) runsOf(story string) (runs []proto.RunDocument) {
	for name := range strings.FieldsSeq(story) {
		s.now = s.now.Add(time.Minute)
		job := s.upstream[name[0]]
		run := proto.RunDocument{UID: proto.NewUID(s.now), CreatedAt: s.now}
		run.Actor, run.JobUID, run.DefinitionEventUID = "edge", job.UID, job.DefinitionEventUID
		run.Status, run.Summary.Version, run.EndedAt = proto.RunSucceeded, 1, s.now
		switch name[len(name)-1] {
		case '!':
			run.Status = proto.RunFailed
		case '?':
			run.Status = proto.RunCancelled
		case '+':
			run.OccurrenceKey = proto.ManualKeyPrefix + name
		}
		s.names[run.UID] = name
		runs = append(runs, run)
	}
	return runs
}

func (s *chainSite) observe(run proto.RunDocument) {
	s.Helper()
	s.update(func(tx *fold.Tx) error {
		return tx.Emit(fold.Draft{Project: s.project, Type: proto.RunObserved, Actor: run.Actor, Payload: &run})
	})
}

func (s *chainSite) follow() {
	s.Helper()
	s.update(func(tx *fold.Tx) error {
		_, err := dispatch.Chains{}.Do(tx, s.project, s.follower.UID)
		return err
	})
}

// links spells each trigger as the runs that it follows, in brackets if it is to be skipped.
func (s *chainSite) links() string {
	s.Helper()
	var triggers []proto.Signal
	s.must(s.store.View(func(v *fold.View) error {
		triggers = slices.Collect(v.Triggers(s.project, s.follower.UID))
		if due, _ := (dispatch.Chains{}).Due(v, s.project, s.follower.UID); !due.IsZero() {
			s.Error("the chain is still due")
		}
		problems, err := v.Audit(s.Context(), s.open())
		if len(problems) > 0 {
			s.Errorf("a rebuild would differ: %q", problems)
		}
		return err
	}))
	slices.SortFunc(triggers, func(a, b proto.Signal) int {
		return a.After.Last().EndedAt.Compare(b.After.Last().EndedAt)
	})
	var links []string
	for _, trigger := range triggers {
		link := ""
		for _, run := range trigger.After.Runs {
			link += s.names[run.RunUID]
		}
		if trigger.After.Unmet != "" {
			link = "[" + link + "]"
		}
		links = append(links, link)
	}
	return strings.Join(links, " ")
}

func TestWhichRunsAJobComesAfter(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		name, after string
		outcome     proto.AfterOutcome
		story, want string
	}{
		{"each success", "a", "", "a1 a2! b1 a3? a4", "a1 a4"},
		{"each failure", "a", proto.AfterFailure, "a1 a2! a3? a4!", "a2! a4!"},
		{"either", "a", proto.AfterEither, "a1 a2! a3?", "a1 a2!"},
		{"all of several, in any order", "ab", "", "a1 b1 b2 a2 a3", "a1b1 b2a2"},
		{"the latest of a job that runs more often", "ab", "", "a1 a2 a3 b1 a4", "a3b1"},
		{"a failure that is mended by hand", "ab", "", "a1 b1! b2+", "a1b2+"},
		{"a failure that is not", "ab", "", "b1! a1 b2 a2 b3 a3", "[b1!a1] b2a2 b3a3"},
		{"a failure after a success", "ab", "", "a1 a2! b1 a3 b2", "[a2!b1] a3b2"},
		{"all failed", "ab", proto.AfterFailure, "a1! b1!", "a1!b1!"},
	} {
		t.Run(c.name, func(t *testing.T) {
			s := newChainSite(t, c.after, c.outcome)
			for _, run := range s.runsOf(c.story) {
				s.observe(run)
				s.follow()
			}
			if got := s.links(); got != c.want {
				t.Errorf("got %q, want %q", got, c.want)
			}
		})
	}
}

func TestLateAndRepeatedRunsGiveTheSameTriggers(t *testing.T) {
	t.Parallel()
	const story = "a1 b1 b2 a2 a3 b3 b4 a4 a5 b5"
	for seed := range uint64(20) {
		random := rand.New(rand.NewPCG(seed, 0))
		after, want := "a", "a1 a2 a3 a4 a5"
		if seed%2 == 1 {
			after, want = "ab", "a1b1 b2a2 a3b3 b4a4 a5b5"
		}
		s := newChainSite(t, after, "")
		// Each job's runs come from a spoke of its own, in order, and either spoke may be far behind.
		queues := map[byte][]proto.RunDocument{}
		for _, run := range s.runsOf(story) {
			queues[s.names[run.UID][0]] = append(queues[s.names[run.UID][0]], run)
		}
		var arrived []proto.RunDocument
		for len(queues['a'])+len(queues['b']) > 0 {
			switch from := "aab"[random.IntN(3)]; random.IntN(5) {
			case 0:
				s.follow()
			case 1:
				s.must(s.store.Rebuild(t.Context()))
			case 2:
				if len(arrived) > 0 {
					again := arrived[random.IntN(len(arrived))]
					again.Summary.Message = "reported again"
					s.observe(again)
				}
			default:
				if len(queues[from]) > 0 {
					s.observe(queues[from][0])
					arrived, queues[from] = append(arrived, queues[from][0]), queues[from][1:]
				}
			}
		}
		s.follow()
		if got := s.links(); got != want {
			t.Errorf("seed %d: got %q, want %q", seed, got, want)
		}
	}
}

func TestAChainFollowsNoRunFromBeforeItWasMade(t *testing.T) {
	t.Parallel()
	s := newChainSite(t, "b", "")
	runs := s.runsOf("a1 a2")
	s.observe(runs[0])
	s.now = s.now.Add(time.Minute)
	s.follower = s.put("later", proto.Job{}, jobAfter("", s.upstream['a'].UID))
	runs[0].Summary.Message = "reported again"
	for _, run := range slices.Concat(runs, s.runsOf("a3")) {
		s.observe(run)
	}
	s.follow()
	if got := s.links(); got != "a3" {
		t.Errorf("got %q", got)
	}
}

func TestACycleThatTwoDaemonsHaveClosedStartsNothing(t *testing.T) {
	t.Parallel()
	s := newChainSite(t, "a", "")
	// A spoke's edit is folded as it is, since the spoke did not know of the other half.
	s.update(func(tx *fold.Tx) error {
		edit := s.upstream['a'].Document
		edit.Definition = *jobAfter("", s.follower.UID)
		return tx.Emit(fold.Draft{Project: s.project, Type: proto.JobUpdated, Actor: "edge", Payload: &edit})
	})
	s.observe(s.runsOf("a1")[0])
	s.follow()
	if got := s.links(); got != "[a1]" {
		t.Errorf("got %q", got)
	}
}

func TestASpokeStopsOfferingTheLinksThatOthersHaveRun(t *testing.T) {
	hub := newHub(t)
	code := hub.Do("POST projects/fleet/federation/invites", `{"name":"edge","runs":"own"}`).Text("code")
	spoke := newSite(t)
	spoke.Do("POST federation/join", `{"code":%q}`, code)
	add := func(name string, d *proto.JobDefinition) proto.Job {
		req := proto.DefinitionRequest[proto.JobDefinition]{Actor: "ops", Name: name, Definition: d}
		r, err := hub.p.PutJob(t.Context(), proto.NewUID(time.Now()), req)
		hub.check(err)
		return r.Job
	}
	report := func(job proto.Job, key string) proto.UID {
		var o proto.Observation
		o.Actor, o.JobUID, o.DefinitionEventUID, o.OccurrenceKey = "ops", job.UID, job.DefinitionEventUID, key
		o.Status, o.Summary.Version = proto.RunSucceeded, 1
		r, err := hub.p.Observe(t.Context(), proto.NewUID(time.Now()), o)
		hub.check(err)
		return r.Run.UID
	}
	upstream := add("first", jobAfter(""))
	follower := add("second", jobAfter("", upstream.UID))
	var key string
	for range 3 {
		key = proto.ChainKey(report(upstream, ""))
		daemontest.Eventually(t, "the trigger", func() bool {
			_, err := hub.p.TriggerStatus(t.Context(), follower.UID, key)
			return err == nil
		})
		report(follower, key)
	}
	spoke.sync()
	roster, err := spoke.p.RosterFor(t.Context(), proto.Machine{Label: "edge"}, proto.UID{}, time.Time{})
	spoke.check(err)
	if len(roster.Signals) != 1 || roster.Signals[0].ID != key {
		t.Errorf("the spoke offers %+v", roster.Signals)
	}
}
