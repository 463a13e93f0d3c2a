package cron_test

import (
	"context"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/katacron/katacron/cron"
	"github.com/katacron/katacron/cron/schedule"
	"github.com/katacron/katacron/eventlog"
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/agenda"
	"github.com/katacron/katacron/internal/tracker"
	"github.com/katacron/katacron/proto"
)

const sweep = 30 * time.Second

var epoch = time.Date(2026, time.June, 1, 0, 0, 0, 0, time.UTC)

func hours(offsets ...int) []time.Time {
	instants := make([]time.Time, len(offsets))
	for i, n := range offsets {
		instants[i] = epoch.Add(time.Duration(n) * time.Hour)
	}
	return instants
}

// world is one daemon's file and clock, with a project and an open issue by auditor.
type world struct {
	*testing.T
	path  string
	clock atomic.Int64
	// uptime, if set, is the clock that is never set. Without it, all time that passes is running time.
	uptime  func() time.Duration
	log     *eventlog.Log
	store   *fold.Store
	project proto.UID
	parent  proto.UID
	stop    func()
}

// inWorld runs test in a synctest bubble, where timers take no real time and
// synctest.Wait can tell that delivery has nothing left to do.
func inWorld(t *testing.T, start time.Time, test func(*world)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		w := &world{T: t, path: filepath.Join(t.TempDir(), "kata.db"), stop: func() {}}
		w.clock.Store(start.UnixMilli())
		w.open()
		defer w.close()
		w.write(func(tx *fold.Tx) error {
			project, err := tracker.CreateProject(tx, "auditor", "ops")
			w.project = project.UID
			return err
		})
		w.parent = w.newIssue()
		test(w)
	})
}

func (w *world) must(err error) {
	w.Helper()
	if err != nil {
		w.Fatal(err)
	}
}

func (w *world) now() time.Time { return time.UnixMilli(w.clock.Load()).UTC() }

func (w *world) jump(d time.Duration) { w.clock.Add(d.Milliseconds()) }

// pass moves the wall clock, and waits for the sweep that notices.
func (w *world) pass(d time.Duration) {
	w.jump(d)
	<-time.After(sweep)
	synctest.Wait()
}

func (w *world) open() {
	var err error
	w.log, err = eventlog.Open(w.path, eventlog.Options{Scratch: true})
	w.must(err)
	w.store, err = fold.Open(w.Context(), w.log, fold.Options{Now: w.now, Uptime: w.uptime})
	w.must(err)
}

func (w *world) close() {
	w.stop()
	w.must(w.log.Close())
}

func (w *world) start(opts agenda.Options) {
	ctx, cancel := context.WithCancel(w.Context())
	done := make(chan struct{})
	go func() {
		defer close(done)
		opts.Store = w.store
		opts.Kinds = []agenda.Kind{{Work: cron.Delivery{}}}
		agenda.Run(ctx, opts)
	}()
	w.stop = func() { cancel(); <-done }
	synctest.Wait()
}

func (w *world) try(command func(*fold.Tx) error) error {
	defer synctest.Wait()
	return w.store.Update(w.Context(), command)
}

func (w *world) write(command func(*fold.Tx) error) {
	w.Helper()
	w.must(w.try(command))
}

func (w *world) read(query func(*fold.View)) {
	w.Helper()
	w.must(w.store.View(func(v *fold.View) error { query(v); return nil }))
}

func (w *world) refuses(code proto.Code, words string, command func(*fold.Tx) error) {
	w.Helper()
	if err := w.try(command); err == nil || proto.AsError(err).Code != code || !strings.Contains(err.Error(), words) {
		w.Errorf("got error %v, want %s with %q", err, code, words)
	}
}

func (w *world) issues(tx *fold.Tx) tracker.Writer {
	project, _ := tx.Project(w.project)
	return tracker.Writer{Reader: tracker.Reader{View: tx.View, Project: project}, Tx: tx, Actor: "auditor"}
}

func (w *world) newIssue() (uid proto.UID) {
	w.Helper()
	w.write(func(tx *fold.Tx) error {
		created, err := w.issues(tx).Create(proto.CreateIssueRequest{Title: "Keep the service healthy"}, "")
		uid = created.Issue.UID
		return err
	})
	return uid
}

func (w *world) transition(issue proto.UID, event proto.EventType) {
	w.Helper()
	w.write(func(tx *fold.Tx) error { return errOf(w.issues(tx).Transition(issue.String(), event, "")) })
}

func errOf[T any](_ T, err error) error { return err }

func (w *world) at(uid proto.UID) cron.Target {
	return cron.Target{Project: w.project, UID: uid, Actor: "auditor"}
}

func (w *world) hourly(catchup schedule.Catchup) proto.JobDefinition {
	return proto.JobDefinition{
		Version:      1,
		Kind:         "job",
		Enabled:      true,
		Overlap:      proto.OverlapAllow,
		Catchup:      catchup,
		GraceSeconds: new(int64(5400)),
		Trigger:      proto.Trigger{Kind: proto.TriggerCron, Cron: "0 * * * *"},
		Action:       proto.Action{Kind: proto.ActionNotify, Recipient: proto.OwnerOrAuthor},
		Issue: &proto.IssuePolicy{
			Kind: proto.IssuePerRun, Title: "Review", Body: "Check health.", ParentUID: w.parent,
		},
	}
}

// put creates the job, or replaces its current version.
func (w *world) put(uid proto.UID, d proto.JobDefinition) func(*fold.Tx) error {
	return func(tx *fold.Tx) error {
		req := proto.DefinitionRequest[proto.JobDefinition]{
			Name: "review", Definition: &d, ExpectedEventUID: w.version(tx, uid),
		}
		return errOf(cron.Put(tx, w.at(uid), req))
	}
}

func (w *world) version(tx *fold.Tx, job proto.UID) proto.UID {
	current, _ := fold.Definition[proto.JobDefinition](tx.View, w.project, job)
	return current.DefinitionEventUID
}

func (w *world) newJob(d proto.JobDefinition) proto.UID {
	w.Helper()
	uid := proto.NewUID(w.now())
	w.write(w.put(uid, d))
	return uid
}

func (w *world) status(job proto.UID) (status proto.JobStatus) {
	w.Helper()
	w.must(w.store.View(func(v *fold.View) (err error) {
		status, err = cron.Status(v, w.project, job)
		return err
	}))
	return status
}

func (w *world) wantHolds(job proto.UID, want ...proto.HoldReason) {
	w.Helper()
	status := w.status(job)
	var got []proto.HoldReason
	for _, hold := range status.Holds {
		got = append(got, hold.Reason)
	}
	if !slices.Equal(got, want) || status.Delivering != (len(want) == 0) {
		w.Fatalf("held for %v (delivering: %t), want %v", got, status.Delivering, want)
	}
}

// delivered reads the log, not the issues: two creations of one child fold as
// one issue, and would go unnoticed there.
func (w *world) delivered(job proto.UID) (instants []time.Time) {
	w.Helper()
	w.read(func(v *fold.View) {
		for event := range v.Events(w.project, 0) {
			if event.Type != proto.IssueCreated || event.Actor != proto.SystemActor {
				continue
			}
			var child proto.IssueCreation
			var occurrence proto.Occurrence
			w.must(proto.Decode(event.Payload, &child))
			w.must(proto.Decode(child.Metadata[proto.OccurrenceKey], &occurrence))
			if occurrence.JobUID == job {
				instants = append(instants, occurrence.ScheduledAt)
			}
		}
	})
	return instants
}

func (w *world) wantDelivered(job proto.UID, want []time.Time) {
	w.Helper()
	if diff := cmp.Diff(want, w.delivered(job), cmpopts.EquateEmpty()); diff != "" {
		w.Fatalf("occurrences delivered by %s (-want +got):\n%s", w.now().Format(time.RFC3339Nano), diff)
	}
}

// pauses are the five ways to hold a native job, and to let it go on.
var pauses = map[proto.HoldReason]func(w *world, job proto.UID, on bool){
	proto.HoldJobDisabled: func(w *world, job proto.UID, on bool) {
		w.write(func(tx *fold.Tx) error {
			if on {
				return errOf(cron.PauseFor(tx, w.at(job), &proto.PauseRequest{}))
			}
			return errOf(cron.Resume(tx, w.at(job), false))
		})
	},
	proto.HoldJobDeleted: func(w *world, job proto.UID, on bool) {
		command := either(on, cron.Delete[proto.JobDefinition], cron.Restore[proto.JobDefinition])
		w.write(func(tx *fold.Tx) error { return errOf(command(tx, w.at(job), w.version(tx, job))) })
	},
	proto.HoldParentClosed: func(w *world, _ proto.UID, on bool) {
		w.transition(w.parent, either(on, proto.IssueClosed, proto.IssueReopened))
	},
	proto.HoldParentDeleted: func(w *world, _ proto.UID, on bool) {
		w.transition(w.parent, either(on, proto.IssueDeleted, proto.IssueRestored))
	},
	proto.HoldProjectArchived: func(w *world, _ proto.UID, on bool) {
		w.write(func(tx *fold.Tx) error {
			return errOf(tracker.ArchiveProject(tx, w.issues(tx).Project, "auditor", on))
		})
	},
}

func either[T any](condition bool, yes, no T) T {
	if condition {
		return yes
	}
	return no
}
