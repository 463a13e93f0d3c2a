package cron_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/katacron/katacron/cron"
	"github.com/katacron/katacron/cron/schedule"
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/agenda"
	"github.com/katacron/katacron/proto"
)

// executing returns a job that runs a command or, if one is given, a workflow.
func executing(command string, workflow proto.UID) proto.JobDefinition {
	return proto.JobDefinition{
		Version: 1, Kind: "job", Enabled: true, Overlap: proto.OverlapForbid, Catchup: schedule.CatchupLatest,
		Trigger: proto.Trigger{Kind: proto.TriggerManual},
		Action:  proto.Action{Kind: proto.ActionExecute, Command: command, WorkflowUID: workflow},
		Issue:   &proto.IssuePolicy{Kind: proto.IssueOnFailure},
	}
}

func running(command string) proto.JobDefinition { return executing(command, proto.UID{}) }

func steps(command string) proto.WorkflowDefinition {
	return proto.WorkflowDefinition{Version: 1, Steps: []proto.Step{{Key: "only", Kind: "command", Command: command}}}
}

// save creates a job or workflow if uid is zero, and else replaces it, a second later.
func save[D proto.Definition](w *world, uid proto.UID, name string, d D) proto.UID {
	w.Helper()
	w.jump(time.Second)
	w.write(func(tx *fold.Tx) error {
		if uid.IsZero() {
			uid = tx.NewUID()
		}
		current, _ := fold.Definition[D](tx.View, w.project, uid)
		req := proto.DefinitionRequest[D]{Name: name, Definition: &d, ExpectedEventUID: current.DefinitionEventUID}
		return errOf(cron.Put(tx, w.at(uid), req))
	})
	return uid
}

func add[D proto.Definition](w *world, name string, d D) proto.UID {
	w.Helper()
	return save(w, proto.UID{}, name, d)
}

func remove[D proto.Definition](w *world, uid proto.UID) {
	w.Helper()
	w.jump(time.Second)
	w.write(func(tx *fold.Tx) error {
		current, _ := fold.Definition[D](tx.View, w.project, uid)
		return errOf(cron.Delete[D](tx, w.at(uid), current.DefinitionEventUID))
	})
}

var removeJob, removeWorkflow = remove[proto.JobDefinition], remove[proto.WorkflowDefinition]

func liveOf[D proto.Definition](v *fold.View, project proto.UID) (all []string) {
	for record := range fold.Definitions[D](v, project) {
		if document, _ := proto.Encode(record.Document); !record.Deleted() {
			all = append(all, string(document))
		}
	}
	return all
}

// live returns the document of every live job and workflow.
func (w *world) live() (all []string) {
	w.read(func(v *fold.View) {
		all = append(liveOf[proto.JobDefinition](v, w.project), liveOf[proto.WorkflowDefinition](v, w.project)...)
	})
	return all
}

func (w *world) wantLive(want []string) {
	w.Helper()
	if diff := cmp.Diff(want, w.live()); diff != "" {
		w.Errorf("the live definitions (-want +got):\n%s", diff)
	}
}

func (w *world) reverting(req proto.RevertRequest, out *proto.RevertResponse) func(*fold.Tx) error {
	w.jump(time.Second)
	return func(tx *fold.Tx) (err error) {
		project, _ := tx.Project(w.project)
		*out, err = cron.Revert(tx, project, "undoer", req)
		return err
	}
}

// revert requires that a revert makes exactly the given changes, in their order.
func (w *world) revert(req proto.RevertRequest, want ...string) (out proto.RevertResponse) {
	w.Helper()
	w.write(w.reverting(req, &out))
	var got []string
	for _, change := range out.Results {
		got = append(got, fmt.Sprint(change.Action, " ", change.Name))
	}
	if !slices.Equal(got, want) {
		w.Fatalf("the revert made %q, want %q", got, want)
	}
	return out
}

func (w *world) refusesRevert(req proto.RevertRequest, code proto.Code, words string) {
	w.Helper()
	before := w.live()
	w.refuses(code, words, w.reverting(req, new(proto.RevertResponse)))
	w.wantLive(before)
}

func to(at time.Time, jobs ...string) proto.RevertRequest {
	return proto.RevertRequest{To: at, Jobs: jobs}
}

// receive takes in another daemon's version of a job, which that daemon's clock dated.
func (w *world) receive(dated time.Time, clock proto.Clock, job proto.Document[proto.JobDefinition]) {
	w.Helper()
	w.jump(time.Second)
	content := proto.Content{
		UID: proto.NewUID(dated), Origin: w.parent, ProjectUID: w.project, Actor: "edge", CreatedAt: dated,
		Type: either(job.Deleted(), proto.JobDeleted, proto.JobUpdated), HLCPhysicalMS: clock.PhysicalMS,
		HLCCounter: clock.Counter,
	}
	var err error
	content.Payload, err = proto.Encode(&job)
	w.must(err)
	_, hash, err := content.Seal()
	w.must(err)
	event, err := fold.VerifyEvent(content, hash)
	w.must(err)
	w.write(func(tx *fold.Tx) error { return errOf(tx.Ingest(event, fold.Placement{Project: w.project})) })
}

func (w *world) receiveRename(job proto.UID, name string, dated time.Time) {
	w.Helper()
	next := w.status(job).Job.Document
	next.Name = name
	w.receive(dated, proto.Clock{PhysicalMS: dated.UnixMilli()}, next)
}

func TestARevertBringsBackAllThatWasAndCanBeUndone(t *testing.T) {
	inWorld(t, epoch, func(w *world) {
		build := add(w, "build", steps("make"))
		nightly := add(w, "nightly", executing("", build))
		a, b := add(w, "a", running("a")), add(w, "b", running("b"))
		touched := add(w, "touched", running("true"))
		removeJob(w, add(w, "long gone", running("true")))
		then, good := w.now(), w.live()

		removeJob(w, nightly)
		removeWorkflow(w, build)
		add(w, "nightly", executing("", add(w, "build", steps("make all"))))
		save(w, a, "b", running("edited"))
		save(w, b, "a", running("b"))
		w.write(func(tx *fold.Tx) error { return errOf(cron.PauseFor(tx, w.at(b), &proto.PauseRequest{})) })
		save(w, touched, "touched", running("false"))
		save(w, touched, "touched", running("true"))
		removeJob(w, add(w, "came and went", running("true")))
		bad := w.live()

		done := w.revert(to(then),
			"restored build", "restored nightly", "updated a", "updated b", "deleted nightly", "deleted build")
		w.wantLive(good)
		if again := w.revert(to(then)); !again.UndoTo.IsZero() {
			w.Errorf("a revert that changed nothing can be undone to %s", again.UndoTo)
		}
		w.revert(to(done.UndoTo),
			"restored build", "deleted nightly", "updated b", "updated a", "restored nightly", "deleted build")
		w.wantLive(bad)
	})
}

func TestARevertOfSomeJobsTakesOnlyTheirWorkflows(t *testing.T) {
	inWorld(t, epoch, func(w *world) {
		shared, own, apart := add(w, "shared", steps("1")), add(w, "own", steps("1")), add(w, "apart", steps("1"))
		first, second := add(w, "db-1", executing("", shared)), add(w, "db-2", executing("", own))
		add(w, "web", executing("", shared))
		other := add(w, "other", executing("", apart))
		then := w.now()

		save(w, shared, "shared", steps("2"))
		save(w, apart, "apart", steps("2"))
		save(w, first, "renamed", executing("", shared))
		save(w, second, "db-2", executing("", add(w, "newer", steps("2"))))
		removeWorkflow(w, own)
		add(w, "db-3", executing("", apart))
		save(w, other, "other 2", executing("", apart))

		w.refusesRevert(to(then, "db-*", "dv-*"), proto.CodeNotFound, `no job fits "dv-*"`)
		out := w.revert(to(then, "db-*"),
			"updated shared", "restored own", "updated db-1", "updated db-2", "deleted db-3", "deleted newer")
		if others := out.Results[0].OtherJobs; len(others) != 1 || others[0].Name != "web" {
			w.Errorf("the shared workflow is said to change for %v", others)
		}
		w.revert(to(then, "db-*"))
		w.revert(to(then, other.String()), "updated apart", "updated other")
	})
}

func TestARevertThatCannotBeMadeWholeChangesNothing(t *testing.T) {
	for name, c := range map[string]struct {
		mistake func(w *world, job proto.UID)
		only    []string
		code    proto.Code
		words   string
	}{
		"its issue is deleted": {code: proto.CodeValidation, words: "is not a live issue",
			mistake: func(w *world, job proto.UID) {
				save(w, job, "hard", running("true"))
				w.transition(w.parent, proto.IssueDeleted)
			}},
		"it has become native": {code: proto.CodeValidation, words: "cannot become an adapter job",
			mistake: func(w *world, job proto.UID) { save(w, job, "hard", w.hourly(schedule.CatchupAll)) }},
		"its name is taken": {only: []string{"easy", "renamed"}, code: proto.CodeCronConflict, words: "has that name",
			mistake: func(w *world, job proto.UID) {
				save(w, job, "renamed", running("true"))
				add(w, "hard", running("true"))
			}},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, epoch, func(w *world) {
				onIssue := running("true")
				onIssue.Issue = &proto.IssuePolicy{Kind: proto.IssueExisting, UID: w.parent}
				easy, hard := add(w, "easy", running("true")), add(w, "hard", onIssue)
				then := w.now()
				removeJob(w, easy)
				c.mistake(w, hard)
				w.refusesRevert(to(then, c.only...), c.code, c.words)
				w.refusesRevert(to(then, c.only...), c.code, `because of the job "hard"`)
				w.revert(to(then, "easy"), "restored easy")
			})
		})
	}
}

func TestARevertGoesByWhenEditsWereWrittenAndWhichOfThemWins(t *testing.T) {
	inWorld(t, epoch, func(w *world) {
		job := add(w, "first", running("true"))
		w.jump(time.Hour)
		second := w.now()
		save(w, job, "second", running("true"))
		w.jump(time.Hour)

		// This edit has lost to the second, but was the newest for a while.
		w.receiveRename(job, "offline", second.Add(-time.Minute))
		w.revert(to(second.Add(time.Minute)))
		if out := w.revert(to(second), "updated offline"); len(out.Late) != 1 {
			w.Errorf("the late versions are %v", out.Late)
		}

		// An edit whose clock was ahead counts from its arrival, and so does one that then replaces it.
		w.receiveRename(job, "ahead", w.now().Add(day))
		arrived := w.now()
		save(w, job, "third", running("true"))
		w.revert(to(arrived), "updated ahead")

		// A deletion whose clock was behind does not count from before the version that it replaced.
		other := add(w, "other", running("true"))
		before := w.now()
		save(w, other, "other", running("false"))
		current := w.status(other).Job
		current.DeletedAt = epoch
		w.receive(epoch, current.DefinitionHLC.Next(epoch), current.Document)
		w.revert(to(before, "other"), "restored other")
	})
}

func TestARevertLeavesNoJobWithADeletedWorkflow(t *testing.T) {
	inWorld(t, epoch, func(w *world) {
		build, job := add(w, "build", steps("make")), add(w, "job", running("true"))
		removeWorkflow(w, build)
		crossed := w.status(job).Job.Document
		crossed.Definition = executing("", build)
		w.receive(w.now(), proto.Clock{PhysicalMS: w.now().UnixMilli()}, crossed)
		then := w.now()
		w.revert(to(then))
		save(w, job, "job", running("true"))
		w.revert(to(then), "restored build", "updated job")
		w.revert(to(then))
	})
}

func TestARevertedNativeJobGoesOnFromItsProgress(t *testing.T) {
	for _, discard := range []bool{false, true} {
		inWorld(t, epoch, func(w *world) {
			job := w.newJob(w.hourly(schedule.CatchupAll))
			w.start(agenda.Options{})
			w.pass(time.Hour)
			then := w.now()
			removeJob(w, job)
			w.pass(3 * time.Hour)
			out := w.revert(proto.RevertRequest{To: then, DiscardMissed: discard}, "restored review")
			if b := out.Results[0].Backlog; b.Missed != 3 || b.Children != 3 || !b.Oldest.Equal(hours(2)[0]) {
				w.Errorf("the backlog is %+v", b)
			}
			w.pass(time.Hour)
			w.wantDelivered(job, either(discard, hours(1, 5), hours(1, 2, 3, 4, 5)))
		})
	}
}

func TestARevertSaysWhatARunnerWillCatchUp(t *testing.T) {
	inWorld(t, epoch, func(w *world) {
		onceAt := func(at time.Time) proto.JobDefinition {
			d := running("true")
			d.Trigger = proto.Trigger{Kind: proto.TriggerOnce, At: at}
			return d
		}
		due := hours(1)[0]
		moved, deleted := add(w, "moved", onceAt(due)), add(w, "deleted", onceAt(due))
		asked := add(w, "asked", running("true"))
		w.write(func(tx *fold.Tx) error {
			signal := proto.Signal{JobUID: asked, ID: "by-hand", CreatedAt: tx.Now()}
			signal.UID = signal.Identify()
			return tx.Emit(fold.Draft{Project: w.project, Type: proto.JobTriggered, Actor: "auditor", Payload: &signal})
		})
		then := w.now()
		save(w, moved, "moved", onceAt(hours(9)[0]))
		removeJob(w, deleted)
		removeJob(w, asked)
		w.jump(2 * time.Hour)
		got := w.revert(to(then), "updated moved", "restored deleted", "restored asked").Results
		want := []any{&proto.OverdueOccurrence{At: due}, &proto.OverdueOccurrence{At: due, Skipped: true}, 1}
		if diff := cmp.Diff(want, []any{got[0].Overdue, got[1].Overdue, got[2].PendingTriggers}); diff != "" {
			w.Errorf("(-want +got):\n%s", diff)
		}
	})
}

func TestARevertTakesThousandsOfJobsInOneCommit(t *testing.T) {
	inWorld(t, epoch, func(w *world) {
		jobs, job := make([]proto.UID, 2000), running("true")
		w.write(func(tx *fold.Tx) error {
			for i := range jobs {
				jobs[i] = tx.NewUID()
				req := proto.DefinitionRequest[proto.JobDefinition]{Name: fmt.Sprint(i), Definition: &job}
				w.must(errOf(cron.Put(tx, w.at(jobs[i]), req)))
			}
			return nil
		})
		then, good := w.now(), w.live()
		w.jump(time.Second)
		w.write(func(tx *fold.Tx) error {
			for _, uid := range jobs {
				w.must(errOf(cron.Delete[proto.JobDefinition](tx, w.at(uid), w.version(tx, uid))))
			}
			return nil
		})
		w.write(w.reverting(to(then), new(proto.RevertResponse)))
		w.wantLive(good)
	})
}
