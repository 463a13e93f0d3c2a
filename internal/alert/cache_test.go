package alert

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/katacron/katacron/cron"
	"github.com/katacron/katacron/eventlog"
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/alert/health"
	"github.com/katacron/katacron/internal/dispatch"
	"github.com/katacron/katacron/internal/tracker"
	"github.com/katacron/katacron/proto"
)

// noSpokes counts how often it is asked, which is at least once for each machine that is assessed.
type noSpokes struct{ asked int }

func (n *noSpokes) PresenceOf(*fold.View, proto.UID, string) dispatch.Presence {
	n.asked++
	return dispatch.Presence{}
}

func (*noSpokes) Spokes(*fold.View, proto.UID) []dispatch.Presence { return nil }

// fleet is a store with one project, and a watcher whose passes the test makes.
type fleet struct {
	testing.TB
	now       time.Time
	store     *fold.Store
	presences noSpokes
	watcher   *Watcher
	project   *project
}

func newFleet(t testing.TB) *fleet {
	f := &fleet{TB: t, now: time.Date(2030, time.January, 7, 0, 0, 0, 0, time.UTC)}
	log, err := eventlog.Open(filepath.Join(t.TempDir(), "kata.db"), eventlog.Options{Scratch: true})
	f.must(err)
	t.Cleanup(func() { f.must(log.Close()) })
	f.store, err = fold.Open(t.Context(), log, fold.Options{Now: func() time.Time { return f.now }})
	f.must(err)
	rule := health.Rule{Fleet: dispatch.Fleet{Presences: &f.presences, Runners: dispatch.NewRunners(f.store)}}
	f.watcher = NewWatcher(f.store, rule, 0)
	t.Cleanup(f.store.Watch(func(change fold.Change) { f.watcher.note(change) }))
	f.write(func(tx *fold.Tx) error {
		created, err := tracker.CreateProject(tx, "ops", "p")
		f.project = newProject(f.watcher, created.UID)
		return err
	})
	return f
}

func (f *fleet) must(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func (f *fleet) write(command func(*fold.Tx) error) {
	f.Helper()
	f.must(f.store.Update(f.Context(), command))
}

func (f *fleet) review() {
	_, err := f.project.review(f.watcher.takeChanges()[f.project.uid])
	f.must(err)
}

// define makes a job that is due every minute or, given an old one, replaces that.
func (f *fleet) define(old proto.Job, placement proto.Placement, target proto.Target) (job proto.Job) {
	const definition = `{"version":1,"kind":"job","enabled":true,"trigger":{"kind":"interval","interval_seconds":60},` +
		`"action":{"kind":"execute","command":"true"},"issue":{"kind":"on-failure"},"catchup":"skip",` +
		`"overlap":"allow","timeout_seconds":120}`
	req := proto.DefinitionRequest[proto.JobDefinition]{Name: string(placement)}
	req.ExpectedEventUID = old.DefinitionEventUID
	f.must(proto.Decode([]byte(definition), &req.Definition))
	req.Definition.Runner.Placement, req.Definition.Runner.Target = placement, target
	f.write(func(tx *fold.Tx) (err error) {
		at := cron.Target{Project: f.project.uid, UID: old.UID, Actor: "ops"}
		if at.UID.IsZero() {
			at.UID = tx.NewUID()
		}
		job, err = cron.Put(tx, at, req)
		return err
	})
	return job
}

func (f *fleet) checkIn(tx *fold.Tx, machine proto.Machine, role string) error {
	runner := proto.RunnerInfo{
		Label: machine.Label, StartUID: tx.NewUID(), State: proto.RunnerUp, OS: "linux", Arch: "amd64",
		Tags: proto.Tags{"role": role}, Jobs: []string{"*"},
	}
	checkIn := dispatch.CheckIn{Project: f.project.uid, Actor: machine.Actor, Runner: runner}
	_, err := f.watcher.rule.Runners.Record(tx, &checkIn)
	return err
}

func (f *fleet) observe(tx *fold.Tx, job *proto.Job, machine proto.Machine, status proto.RunStatus) error {
	o := proto.Observation{
		RunIdentity: proto.RunIdentity{
			JobUID: job.UID, DefinitionEventUID: job.DefinitionEventUID, ExecutorLabel: machine.Label,
		},
		Evidence: proto.Evidence{Status: status, Summary: proto.Summary{Version: 1}, StartedAt: f.now},
	}
	_, _, err := cron.Observe(tx, cron.Target{Project: f.project.uid, UID: tx.NewUID(), Actor: machine.Actor}, o)
	return err
}

func numbered(i int) proto.Machine {
	return proto.Machine{Actor: "runner", Label: fmt.Sprint("web-", i)}
}

// populate makes machines that have each run a job once.
func (f *fleet) populate(machines int, placement proto.Placement) *proto.Job {
	job := f.define(proto.Job{}, placement, "role=web")
	f.write(func(tx *fold.Tx) error {
		for i := range machines {
			f.must(f.checkIn(tx, numbered(i), "web"))
			f.must(f.observe(tx, &job, numbered(i), proto.RunSucceeded))
		}
		return nil
	})
	f.now = f.now.Add(time.Second)
	f.write(func(tx *fold.Tx) error { return f.observe(tx, &job, numbered(0), proto.RunSucceeded) })
	f.review()
	return &job
}

func TestARunOrAJoinCostsTheSameInAFleetOfAnySize(t *testing.T) {
	for _, placement := range []proto.Placement{proto.PlaceEach, proto.PlaceOne} {
		work := func(machines int) (allocations float64, assessed int) {
			f := newFleet(t)
			job := f.populate(machines, placement)
			f.presences.asked = 0
			f.write(func(tx *fold.Tx) error { return f.checkIn(tx, numbered(machines), "web") })
			f.review()
			assessed = f.presences.asked

			f.write(func(tx *fold.Tx) error { return f.observe(tx, job, numbered(1), proto.RunSucceeded) })
			changed := f.watcher.takeChanges()[f.project.uid]
			return testing.AllocsPerRun(5, func() { _, _ = f.project.review(changed) }), assessed
		}
		fewAllocations, fewAssessed := work(10)
		allocations, assessed := work(200)
		if allocations > 1.5*fewAllocations || assessed != fewAssessed {
			t.Errorf("%s: with 10 and 200 machines, a run takes %v and %v allocations, and a join %d and %d looks",
				placement, fewAllocations, allocations, fewAssessed, assessed)
		}
	}
}

// A spoke hands such an issue back to a restored hub.
func TestAnAlertsIssueThatArrivesFromElsewhereIsNoticed(t *testing.T) {
	f := newFleet(t)
	job := f.populate(1, proto.PlaceEach)
	var issue proto.UID
	f.write(func(tx *fold.Tx) error {
		issue = tx.NewUID()
		return tx.Emit(fold.Draft{
			Project: f.project.uid, Issue: issue, Type: proto.IssueCreated, Actor: proto.SystemActor,
			Payload: &proto.IssueCreation{Title: "It is failing", IdempotencyKey: jobAlertID(job.UID).Key(0)},
		})
	})
	edits, err := f.project.review(f.watcher.takeChanges()[f.project.uid])
	f.must(err)
	if len(edits) != 1 || edits[0].issue.UID != issue || edits[0].record != nil {
		t.Errorf("the job is healthy, so its alert must be closed; the edits are %+v", edits)
	}
}

// said returns what a cache holds, as text.
func said(p *project) (lines []string) {
	for _, job := range p.reports {
		lines = append(lines, fmt.Sprint(job.name, " is running on ", job.running))
		for machine, m := range job.machines {
			lines = append(lines, fmt.Sprint(job.name, machine, m.name, m.excuse, m.retired, m.dueOn, m.missedAt))
			for _, x := range job.problems[machine] {
				lines = append(lines, fmt.Sprint(job.name, machine, x.State, x.Machine, x.Detail))
			}
		}
	}
	slices.Sort(lines)
	return lines
}

func TestTheCacheAgreesWithAFreshReading(t *testing.T) {
	machines := []proto.Machine{
		numbered(0), numbered(1), numbered(2), numbered(3),
		// These get no records.
		{Actor: "runner"}, {Actor: "wrap", Label: "old"}, {Actor: "other", Label: "old"},
	}
	statuses := []proto.RunStatus{
		proto.RunSucceeded, proto.RunSucceeded, proto.RunSucceeded, proto.RunFailed, proto.RunUnknown, proto.RunRunning,
	}
	seen := map[string]bool{}
	for seed := range uint64(4) {
		f, random := newFleet(t), rand.New(rand.NewPCG(seed, 0))
		var jobs []proto.Job
		for _, placement := range []proto.Placement{proto.PlaceEach, proto.PlaceOne, proto.PlaceExternal} {
			jobs = append(jobs, f.define(proto.Job{}, placement, ""))
		}
		for step := range 250 {
			f.now = f.now.Add(time.Duration(1+random.IntN(60)) * time.Second)
			job, machine := &jobs[random.IntN(len(jobs))], machines[random.IntN(4+int(seed))]
			role, choice := []string{"web", "db"}[random.IntN(2)], random.IntN(24)
			if placement := job.Definition.Placement(); choice == 0 && placement != proto.PlaceExternal {
				*job = f.define(*job, placement, []proto.Target{"", "role=web", "role=db"}[random.IntN(3)])
			}
			f.write(func(tx *fold.Tx) error {
				project := f.project.uid
				switch m := tx.Machines(project).Find(machine); {
				case choice <= 3 && strings.HasPrefix(machine.Label, "web"):
					return f.checkIn(tx, machine, role)
				case choice <= 5 && m != nil:
					return dispatch.DrainMachine(tx, project, "ops", m, time.Duration(random.IntN(3))*5*time.Minute)
				case choice == 6 && m != nil:
					return dispatch.ResumeMachine(tx, project, "ops", m)
				case choice == 7 && m != nil:
					return dispatch.RemoveMachine(tx, project, "ops", m)
				case choice == 8 && job.Definition.Placement() != proto.PlaceExternal:
					at := cron.Target{Project: project, UID: job.UID, Actor: "ops"}
					_, err := dispatch.Trigger(tx, at, new(proto.TriggerRequest))
					if len(dispatch.AimOf(tx.View, project, job).Machines()) == 0 {
						return nil // it may be refused for that
					}
					return err
				default:
					return f.observe(tx, job, machine, statuses[random.IntN(len(statuses))])
				}
			})
			f.review()
			fresh := newProject(f.watcher, f.project.uid)
			_, err := fresh.review(nil)
			f.must(err)
			if diff := cmp.Diff(said(fresh), said(f.project)); diff != "" {
				t.Fatalf("seed %d, step %d, choice %d on %v (-fresh +cached):\n%s", seed, step, choice, machine, diff)
			}
			for _, job := range fresh.reports {
				for _, x := range job.allProblems() {
					seen[string(x.State)] = true
				}
			}
		}
	}
	if got := slices.Sorted(maps.Keys(seen)); !slices.Equal(got, []string{"failing", "late", "stuck"}) {
		t.Errorf("the walks met only %q", got)
	}
}

func BenchmarkAFleet(b *testing.B) {
	for _, placement := range []proto.Placement{proto.PlaceEach, proto.PlaceOne} {
		for _, machines := range []int{50, 2000} {
			f := newFleet(b)
			job := f.populate(machines, placement)
			f.write(func(tx *fold.Tx) error { return f.observe(tx, job, numbered(1), proto.RunSucceeded) })
			changed := f.watcher.takeChanges()[f.project.uid]
			b.Run(fmt.Sprintf("%s/%d/run", placement, machines), func(b *testing.B) {
				for b.Loop() {
					_, err := f.project.review(changed)
					f.must(err)
				}
			})
			b.Run(fmt.Sprintf("%s/%d/list", placement, machines), func(b *testing.B) {
				for b.Loop() {
					f.must(f.store.View(func(v *fold.View) error {
						project, _ := v.Project(f.project.uid)
						f.watcher.rule.Assess(v, project, job).Health(10)
						return nil
					}))
				}
			})
		}
	}
}
