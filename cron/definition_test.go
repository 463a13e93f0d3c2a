package cron_test

import (
	"testing"
	"time"

	"github.com/katacron/katacron/cron"
	"github.com/katacron/katacron/cron/schedule"
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/agenda"
	"github.com/katacron/katacron/proto"
)

func TestADefinitionChangesOnlyFromTheVersionExpected(t *testing.T) {
	inWorld(t, epoch, func(w *world) {
		d := w.hourly(schedule.CatchupAll)
		job := w.newJob(d)
		stale := w.status(job).Job.DefinitionEventUID
		w.write(w.put(job, d))
		current := w.status(job).Job.DefinitionEventUID
		put := func(expected proto.UID) func(*fold.Tx) error {
			return func(tx *fold.Tx) error {
				req := proto.DefinitionRequest[proto.JobDefinition]{
					Name: "other", Definition: &d, ExpectedEventUID: expected,
				}
				return errOf(cron.Put(tx, w.at(job), req))
			}
		}
		remove := func(expected proto.UID) func(*fold.Tx) error {
			return func(tx *fold.Tx) error { return errOf(cron.Delete[proto.JobDefinition](tx, w.at(job), expected)) }
		}
		w.refuses(proto.CodeCronConflict, "exists already", put(proto.UID{}))
		w.refuses(proto.CodeCronConflict, "not the expected", put(stale))
		w.refuses(proto.CodeCronConflict, "not the expected", remove(stale))
		w.refuses(proto.CodeValidation, "expected_event_uid", remove(proto.UID{}))
		w.refuses(proto.CodeCronConflict, "is not deleted", func(tx *fold.Tx) error {
			return errOf(cron.Restore[proto.JobDefinition](tx, w.at(job), current))
		})
		w.write(remove(current))
		w.refuses(proto.CodeCronConflict, "is deleted", w.put(job, d))
	})
}

func TestANativeBindingCannotChange(t *testing.T) {
	inWorld(t, epoch, func(w *world) {
		d := w.hourly(schedule.CatchupAll)
		job := w.newJob(d)
		d.Issue.ParentUID = w.newIssue()
		w.refuses(proto.CodeValidation, "a binding cannot change", w.put(job, d))
		d.Issue = &proto.IssuePolicy{Kind: proto.IssueExisting, UID: w.parent}
		w.refuses(proto.CodeValidation, "cannot become an adapter job", w.put(job, d))
	})
}

func TestAJobMadeNativeOwesNothingFromBeforeItsBinding(t *testing.T) {
	inWorld(t, epoch, func(w *world) {
		d := w.hourly(schedule.CatchupAll)
		d.Issue = &proto.IssuePolicy{Kind: proto.IssueExisting, UID: w.parent}
		job := w.newJob(d)
		w.start(agenda.Options{})
		w.pass(3 * time.Hour)
		w.wantHolds(job, proto.HoldNotNative)
		w.write(w.put(job, w.hourly(schedule.CatchupAll)))
		w.pass(time.Hour)
		w.wantDelivered(job, hours(4))
	})
}

func TestALiveJobAlwaysHasALiveWorkflow(t *testing.T) {
	inWorld(t, epoch, func(w *world) {
		var workflow proto.Workflow
		w.write(func(tx *fold.Tx) (err error) {
			steps := []proto.Step{{Key: "test", Kind: proto.StepCommand, Command: "make test"}}
			workflow, err = cron.Put(tx, w.at(tx.NewUID()), proto.DefinitionRequest[proto.WorkflowDefinition]{
				Name:       "test",
				Definition: &proto.WorkflowDefinition{Version: 1, Steps: steps},
			})
			return err
		})
		d := w.hourly(schedule.CatchupAll)
		d.Action, d.Issue.ParentUID = proto.Action{Kind: proto.ActionExecute, WorkflowUID: workflow.UID}, proto.UID{}
		job := w.newJob(d)
		remove := func(tx *fold.Tx) error {
			return errOf(cron.Delete[proto.WorkflowDefinition](tx, w.at(workflow.UID), workflow.DefinitionEventUID))
		}
		w.refuses(proto.CodeCronConflict, "is used by the live job "+job.String(), remove)
		pauses[proto.HoldJobDeleted](w, job, true)
		w.write(remove)
		w.refuses(proto.CodeValidation, "is not a live workflow", func(tx *fold.Tx) error {
			return errOf(cron.Restore[proto.JobDefinition](tx, w.at(job), w.version(tx, job)))
		})
	})
}

func TestAnObservationIsAReplayARevisionOrAConflict(t *testing.T) {
	inWorld(t, epoch, func(w *world) {
		job := w.status(w.newJob(w.hourly(schedule.CatchupAll))).Job
		pauses[proto.HoldJobDeleted](w, job.UID, true) // a run may cite any version
		uid := proto.NewUID(epoch)
		o := proto.Observation{
			RunIdentity: proto.RunIdentity{JobUID: job.UID, DefinitionEventUID: proto.NewUID(epoch)},
			Evidence:    proto.Evidence{Status: proto.RunRunning, Summary: proto.Summary{Version: 1}, StartedAt: epoch},
		}
		var run proto.Run
		var replayed bool
		var events int
		observe := func(tx *fold.Tx) (err error) {
			run, replayed, err = cron.Observe(tx, w.at(uid), o)
			events = len(tx.Receipts())
			return err
		}
		want := func(revision int64, replay bool) {
			w.Helper()
			w.jump(time.Second)
			w.write(observe)
			keptCreation := run.CreatedAt.Equal(epoch.Add(time.Second))
			if run.Revision != revision || replayed != replay || events != either(replay, 0, 1) || !keptCreation {
				w.Errorf("run %+v, replayed %t, %d events; want revision %d, replayed %t",
					run, replayed, events, revision, replay)
			}
		}
		w.refuses(proto.CodeValidation, "definition_event_uid", observe)
		o.DefinitionEventUID = job.DefinitionEventUID
		want(1, false)
		o.StartedAt = epoch.In(time.FixedZone("", 7200))
		want(1, true)
		o.Status = proto.RunFailed
		w.refuses(proto.CodeCronConflict, "expected_revision", observe)
		o.ExpectedRevision = 1
		want(2, false)
		want(2, true)
		o.ExpectedRevision, o.ExecutorLabel = 2, "another"
		w.refuses(proto.CodeCronConflict, "executor_label", observe)
	})
}
