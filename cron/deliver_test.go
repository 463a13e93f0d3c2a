package cron_test

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/hashicorp/go-hclog"

	"github.com/katacron/katacron/cron"
	"github.com/katacron/katacron/cron/schedule"
	"github.com/katacron/katacron/eventlog"
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/agenda"
	"github.com/katacron/katacron/internal/tracker"
	"github.com/katacron/katacron/proto"
)

func TestResumingAppliesTheCatchupPolicyToWhatAPauseMissed(t *testing.T) {
	for reason, pause := range pauses {
		for catchup, want := range map[schedule.Catchup]struct {
			children []time.Time
			skipped  *proto.Skip
		}{
			schedule.CatchupAll: {children: hours(1, 2, 3, 4, 5)},
			schedule.CatchupLatest: {
				children: hours(1, 5),
				skipped:  &proto.Skip{First: hours(2)[0], Last: hours(4)[0], Reason: proto.SkipSuperseded},
			},
			schedule.CatchupSkip: {
				children: hours(1, 4, 5),
				skipped:  &proto.Skip{First: hours(2)[0], Last: hours(3)[0], Reason: proto.SkipTooLate},
			},
		} {
			t.Run(fmt.Sprintf("%s/%s", reason, catchup), func(t *testing.T) {
				inWorld(t, epoch, func(w *world) {
					job := w.newJob(w.hourly(catchup))
					w.start(agenda.Options{})
					w.pass(time.Hour)
					pause(w, job, true)
					w.pass(4*time.Hour + 30*time.Minute)
					w.wantDelivered(job, hours(1))
					w.wantHolds(job, reason)
					if got := w.status(job).Backlog; got.Missed != 4 || got.Children != len(want.children)-1 {
						w.Errorf("backlog %+v, want 4 missed and %d children", got, len(want.children)-1)
					}

					pause(w, job, false)
					w.wantDelivered(job, want.children)
					w.wantHolds(job)
					if diff := cmp.Diff(want.skipped, w.status(job).LastSkipped); diff != "" {
						w.Errorf("skipped span (-want +got):\n%s", diff)
					}
				})
			})
		}
	}
}

func TestDeliveryWakesWhenDueNotAtTheSweep(t *testing.T) {
	inWorld(t, epoch, func(w *world) {
		job := w.newJob(w.hourly(schedule.CatchupAll))
		w.jump(time.Hour - sweep)
		w.start(agenda.Options{Sweep: 24 * time.Hour})
		w.wantDelivered(job, nil)
		w.pass(sweep)
		w.wantDelivered(job, hours(1))
	})
}

func TestOnlyTheEnabledOwnerDelivers(t *testing.T) {
	for reason, binding := range map[proto.HoldReason]proto.Binding{
		proto.HoldFederationDisabled: {Role: proto.RoleHub, Disabled: true},
		proto.HoldNotOwner: {
			Role:          proto.RoleSpoke,
			Hub:           proto.HubAddress{Instance: proto.NewUID(epoch), URL: "nats://127.0.0.1:1"},
			EnrollmentUID: proto.NewUID(epoch),
			Terms:         proto.Terms{Name: "edge", Actor: "auditor", Grant: proto.GrantWrite, Runs: proto.RunsAll},
		},
	} {
		t.Run(string(reason), func(t *testing.T) {
			inWorld(t, epoch, func(w *world) {
				bind := func(b proto.Binding) {
					b.ProjectUID = w.project
					w.write(func(tx *fold.Tx) error {
						return tx.Emit(fold.Draft{Type: proto.FederationBound, Actor: "auditor", Payload: &b})
					})
				}
				job := w.newJob(w.hourly(schedule.CatchupAll))
				w.start(agenda.Options{})
				bind(binding)
				w.pass(2 * time.Hour)
				w.wantDelivered(job, nil)
				w.wantHolds(job, reason)
				bind(proto.Binding{Role: proto.RoleHub})
				w.wantDelivered(job, hours(1, 2))
			})
		})
	}
}

func TestAChildTakesItsOwnerAndRouteAtDelivery(t *testing.T) {
	inWorld(t, epoch, func(w *world) {
		d := w.hourly(schedule.CatchupAll)
		job := w.newJob(d)
		w.start(agenda.Options{})
		w.pass(time.Hour)
		w.write(func(tx *fold.Tx) error { return errOf(w.issues(tx).Assign(w.parent.String(), "builder")) })
		w.pass(time.Hour)
		d.Action.Recipient, d.Action.Message = "worker/consumer", "Your turn."
		w.write(w.put(job, d))
		w.pass(time.Hour)

		for i, want := range []struct{ title, owner, recipient, message string }{
			{"Review — 2026-06-01T01:00:00Z", "", "auditor", "Recurring work due: 2026-06-01T01:00:00Z"},
			{"Review — 2026-06-01T02:00:00Z", "builder", "builder", "Recurring work due: 2026-06-01T02:00:00Z"},
			{"Review — 2026-06-01T03:00:00Z", "builder", "worker/consumer", "Your turn."},
		} {
			w.read(func(v *fold.View) {
				child, _ := v.Issue(w.project, proto.DeriveUID(job, hours(i + 1)[0]))
				isScheduled := child.Metadata[proto.KeyScheduledOn] != nil
				if child.Title != want.title || child.Owner != want.owner || child.Body != "Check health." ||
					child.Author != "system" || child.ParentUID != w.parent || isScheduled {
					w.Errorf("child %+v, want %+v", child, want)
				}
				inbox := slices.Collect(v.Inbox(w.project, want.recipient, proto.UID{}))
				if len(inbox) != 1 || inbox[0].IssueUID != child.UID || inbox[0].Message != want.message {
					w.Errorf("inbox %+v, want %+v", inbox, want)
				}
			})
		}
	})
}

func TestChildRequestAndCheckpointCommitTogether(t *testing.T) {
	inWorld(t, epoch, func(w *world) {
		job := w.newJob(w.hourly(schedule.CatchupAll))
		w.jump(3 * time.Hour)
		counts := func() (n [3]int) {
			if err := w.store.View(func(v *fold.View) error {
				checkpoint, err := v.Checkpoint(w.project, w.parent, job)
				n = [3]int{
					len(slices.Collect(v.Issues(w.project, fold.IssueQuery{Open: true, Parent: w.parent}))),
					len(slices.Collect(v.Inbox(w.project, "auditor", proto.UID{}))),
					int(checkpoint.Progress.Through.Sub(epoch).Hours()),
				}
				return err
			}); err != nil {
				w.Error(err)
			}
			return n
		}

		interrupted := errors.New("interrupted")
		err := w.try(func(tx *fold.Tx) error {
			return errors.Join(errOf(cron.Deliver(tx, w.project, job)), interrupted)
		})
		if got := counts(); !errors.Is(err, interrupted) || got != [3]int{} {
			w.Fatalf("a pass that failed with %v left children, requests and hours of progress %v", err, got)
		}

		// A watcher runs right after each commit, so it sees every state that a crash could leave.
		var states [][3]int
		defer w.store.Watch(func(fold.Change) { states = append(states, counts()) })()
		w.start(agenda.Options{})
		if got := slices.Compact(states); !slices.Equal(got, [][3]int{{3, 3, 3}}) {
			w.Errorf("committed children, requests and hours of progress %v, want all three at once", got)
		}
	})
}

func TestBrokenProgressHoldsThatJobAloneUntilRepaired(t *testing.T) {
	table := eventlog.Table{Name: "fold.metadata"}
	replace := func(from, to string) func([]byte) []byte {
		return func(row []byte) []byte { return bytes.Replace(row, []byte(from), []byte(to), 1) }
	}
	for name, damage := range map[string]func(row []byte) []byte{
		"missing":           func([]byte) []byte { return nil },
		"cut short":         func(row []byte) []byte { return row[:len(row)/2] },
		"unknown version":   replace(`"version":1`, `"version":2`),
		"unknown field":     replace(`"through"`, `"thru"`),
		"not a time":        replace(`"through":"2026`, `"through":"soon`),
		"before its anchor": replace(`"through":"2026`, `"through":"2025`),
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, epoch, func(w *world) {
				d := w.hourly(schedule.CatchupAll)
				d.Trigger = proto.Trigger{Kind: proto.TriggerInterval, IntervalSeconds: 3600}
				before, broken, after := w.newJob(d), w.newJob(d), w.newJob(d)
				var logged bytes.Buffer
				w.start(agenda.Options{Logger: hclog.New(&hclog.LoggerOptions{Output: &logged})})
				w.pass(2 * time.Hour)
				w.must(w.log.Update(t.Context(), func(tx *eventlog.Tx) error {
					key := slices.Concat(w.project[:], w.parent[:], []byte(proto.ProgressKey(broken)))
					if row := damage(bytes.Clone(tx.Get(table, key))); row != nil {
						tx.Put(table, key, row)
					} else {
						tx.Delete(table, key)
					}
					return nil
				}))
				w.pass(time.Hour)
				w.write(w.put(broken, d)) // an edit is no reset
				w.pass(time.Hour + time.Minute)

				w.wantDelivered(broken, hours(1, 2))
				w.wantDelivered(before, hours(1, 2, 3, 4))
				w.wantDelivered(after, hours(1, 2, 3, 4))
				w.wantHolds(broken, proto.HoldProgressBroken)
				if n := strings.Count(logged.String(), "kata cron job repair "+broken.String()); n != 1 {
					w.Errorf("the remedy was logged %d times, want once:\n%s", n, &logged)
				}
				w.refuses(proto.CodeCronConflict, "no backlog to discard", func(tx *fold.Tx) error {
					return errOf(cron.Resume(tx, w.at(broken), true))
				})
				// A broken job does not stand in the way of discarding the backlogs of all its parent's jobs.
				w.write(func(tx *fold.Tx) error { return cron.DiscardBacklogs(tx, w.project, w.parent, "auditor") })

				w.write(func(tx *fold.Tx) error { return errOf(cron.Repair(tx, w.at(broken), proto.RepairRequest{})) })
				w.wantDelivered(broken, hours(1, 2, 3, 4))
				w.wantHolds(broken)
			})
		})
	}
}

func TestRewindingProgressRemakesNoChild(t *testing.T) {
	inWorld(t, epoch, func(w *world) {
		job := w.newJob(w.hourly(schedule.CatchupLatest))
		w.start(agenda.Options{})
		w.pass(2 * time.Hour)
		w.pass(time.Hour)
		w.transition(proto.DeriveUID(job, hours(2)[0]), proto.IssueDeleted)
		w.write(w.put(job, w.hourly(schedule.CatchupAll)))
		repair := func(through time.Time) func(*fold.Tx) error {
			return func(tx *fold.Tx) error {
				return errOf(cron.Repair(tx, w.at(job), proto.RepairRequest{Through: through}))
			}
		}
		w.refuses(proto.CodeCronConflict, "has sound progress", repair(time.Time{}))
		w.write(repair(epoch))
		w.pass(time.Hour)
		w.wantDelivered(job, hours(2, 3, 1, 4))
	})
}

func TestResumeCanDiscardTheBacklog(t *testing.T) {
	inWorld(t, epoch, func(w *world) {
		d := w.hourly(schedule.CatchupAll)
		d.Enabled = false
		job := w.newJob(d)
		w.start(agenda.Options{})
		w.pass(3 * time.Hour)
		w.write(func(tx *fold.Tx) error { return errOf(cron.Resume(tx, w.at(job), true)) })
		w.pass(time.Hour)
		w.wantDelivered(job, hours(4))
		want := &proto.Skip{First: hours(1)[0], Last: hours(3)[0], Reason: proto.SkipDiscarded}
		if diff := cmp.Diff(want, w.status(job).LastSkipped); diff != "" {
			w.Errorf("skipped span (-want +got):\n%s", diff)
		}
	})
}

func TestAJobFollowsItsParentThroughAMergeButNoMove(t *testing.T) {
	inWorld(t, epoch, func(w *world) {
		job := w.newJob(w.hourly(schedule.CatchupAll))
		w.start(agenda.Options{})
		w.pass(time.Hour)
		var target proto.Project
		w.write(func(tx *fold.Tx) (err error) {
			target, err = tracker.CreateProject(tx, "auditor", "platform")
			return err
		})
		pauses[proto.HoldJobDeleted](w, job, true)
		w.refuses(proto.CodeCronConflict, "cannot move without it", func(tx *fold.Tx) error {
			return errOf(w.issues(tx).Move(w.parent.String(), target))
		})
		pauses[proto.HoldJobDeleted](w, job, false)
		w.write(func(tx *fold.Tx) error {
			return errOf(tracker.MergeProjects(tx, w.issues(tx).Project, target, "auditor"))
		})
		w.project = target.UID
		w.pass(time.Hour)
		w.wantDelivered(job, hours(1, 2))
	})
}

func TestAHugeBacklogStarvesNeitherWritesNorOtherJobs(t *testing.T) {
	missed := either(testing.Short(), 5000, 100_000)
	inWorld(t, epoch, func(w *world) {
		d := w.hourly(schedule.CatchupAll)
		d.Trigger = proto.Trigger{Kind: proto.TriggerInterval, IntervalSeconds: 60}
		behind := w.newJob(d)
		w.jump(time.Duration(missed-1) * time.Minute)
		punctual := w.newJob(d)
		punctualChild := proto.DeriveUID(punctual, w.now().Add(time.Minute))

		// The writer is kept at its first commit while the others fall due.
		gate := make(chan struct{})
		var children, beforeWrite, beforePunctual int
		defer w.store.Watch(func(change fold.Change) {
			<-gate
			switch {
			case change.Type == proto.IssueCommented:
				beforeWrite = children
			case change.Subject == punctualChild:
				beforePunctual = children
			case change.Type == proto.IssueCreated:
				children++
			}
		})()
		w.start(agenda.Options{})
		w.jump(time.Minute)
		var writer sync.WaitGroup
		writer.Go(func() {
			if err := w.store.Update(w.Context(), func(tx *fold.Tx) error {
				return errOf(w.issues(tx).Comment(w.parent.String(), proto.CommentRequest{Body: "Still here."}, ""))
			}); err != nil {
				w.Error(err)
			}
		})
		synctest.Wait()
		close(gate)
		writer.Wait()
		synctest.Wait()

		if beforeWrite != 1000 || beforePunctual == 0 || beforePunctual > 2000 {
			w.Errorf("a write waited for %d children and another job for %d, want one pass and at most two",
				beforeWrite, beforePunctual)
		}
		if progress := w.status(behind).Progress; children != missed || !progress.Through.Equal(w.now()) {
			w.Errorf("%d children through %s, want %d through %s", children, progress.Through, missed, w.now())
		}
		w.read(func(v *fold.View) {
			for n := 1; n <= missed; n++ {
				if !v.EverHadIssue(w.project, proto.DeriveUID(behind, epoch.Add(time.Duration(n)*time.Minute))) {
					w.Fatalf("occurrence %d has no child", n)
				}
			}
		})
	})
}
